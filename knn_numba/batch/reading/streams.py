"""Opening a file or a pipe as text, through whichever compression its first bytes declare."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

MAX_LINE_CHARS = 16 << 20
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst", ".zstd", ".xz")

_DECOMPRESSORS: dict[re.Pattern[bytes], Callable[[IO[bytes]], Any]] = {
    re.compile(rb"\x1f\x8b"): gzip.open,
    re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"): bz2.open,
    re.compile(rb"\xfd7zXZ"): lzma.open,
    re.compile(rb"\x28\xb5\x2f\xfd|[P-_]\x2a\x4d\x18"): lambda file: pa.CompressedInputStream(
        file, "zstd"
    ),
}


class Text(NamedTuple):
    """An open table's lines, and a function that gives the share of it read, if that is known."""

    lines: IO[str]
    source: str
    share_read: Callable[[], float | None]

    def line(self) -> str:
        """Read to the end of a line, and return "" at the end of the file."""
        line = self.lines.readline(MAX_LINE_CHARS)
        if len(line) == MAX_LINE_CHARS:
            raise ValueError(f"{self.source} has a line over the limit of 16 million characters.")
        return line


@contextmanager
def open_text(path: Path | None, source: str, encoding: str, size: int | None) -> Iterator[Text]:
    """Open ``path``, which has ``size`` bytes unless it is a pipe, or else standard input."""
    with path.open("rb") if path else open(sys.stdin.fileno(), "rb", closefd=False) as stored:
        start = stored.peek(16)
        found = [opener for magic, opener in _DECOMPRESSORS.items() if magic.match(start)]
        try:
            lines = _as_text(io.BufferedReader(found[0](stored)) if found else stored, encoding)
            yield Text(lines, source, lambda: stored.tell() / size if size else None)
        except (zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{source} cannot be read: {error}.") from error


def _as_text(file: Any, encoding: str) -> IO[str]:
    start = file.peek(16)
    if re.match(rb"[^\r\n]*\r\r\n", start):
        return _Undoubled(file, _codec(encoding, start), newline="\n")
    return io.TextIOWrapper(file, _codec(encoding, start), newline="")


class _Undoubled(io.TextIOWrapper):
    """Reads CR CR LF as one line end. It is what CSV becomes in a text-mode file on Windows."""

    def read(self, size: int | None = -1, /) -> str:
        text = super().read(size)
        if text.endswith("\r"):
            text += super().readline(2)
        return text.replace("\r\r\n", "\r\n")

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return super().readline(size).replace("\r\r\n", "\r\n")


def _codec(encoding: str, start: bytes) -> str:
    """Let a byte order mark overrule the default. Windows PowerShell's ``>`` writes UTF-16."""
    if codecs.lookup(encoding).name != "utf-8":
        return encoding
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
