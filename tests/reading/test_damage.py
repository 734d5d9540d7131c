"""Every checksum is verified, and no reader ends early without an error."""

import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
NUMBERS = [str(number) for number in range(150)]


def streams(ending):
    """Compress a table of 150 rows as three streams."""
    lines = ["x,y\n", *(f"{number},a\n" for number in NUMBERS)]
    parts = lines[:51], lines[51:101], lines[101:]
    return [COMPRESSORS[ending]("".join(part).encode()) for part in parts]


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :]


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_every_stream_is_read(read, ending):
    first, *later = streams(ending)
    assert read("t.csv", b"".join([first, COMPRESSORS[ending](b""), *later]))["x"] == NUMBERS


@pytest.mark.parametrize("size", [4, 1 << 17])
def test_xz_streams_may_be_padded(read, size):
    assert read("t.csv.xz", bytes(size).join([*streams("xz"), b""]))["x"] == NUMBERS


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_later_stream_that_is_cut_anywhere(read, ending):
    first, second, _ = streams(ending)
    for size in range(1, len(second)):
        with pytest.raises(ValueError, match=r"t\.csv cannot be read"):
            read("t.csv", first + second[:size], only=["y"])


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz"])
def test_no_damaged_byte_of_a_later_stream_changes_a_row(read, ending):
    first, second, third = streams(ending)
    outcomes = []
    for place in range(len(second)):
        try:
            outcomes.append(read("t.csv", first + flipped(second, place) + third)["x"] == NUMBERS)
        except ValueError as error:
            outcomes.append("t.csv cannot be read" in str(error))
    assert all(outcomes)


def test_zstd_s_checksum_is_verified(read):
    # Arrow writes no checksum, so this is a frame of one raw block with a wrong one.
    text = b"x,y\n1,a\n"
    block = (len(text) << 3 | 1).to_bytes(3, "little") + text
    assert read("t.csv", b"\x28\xb5\x2f\xfd\x20\x08" + block)["x"] == ["1"]
    with pytest.raises(ValueError, match="checksum"):
        read("t.csv", b"\x28\xb5\x2f\xfd\x24\x08" + block + b"\1\2\3\4")


@pytest.mark.parametrize("ending", COMPRESSORS)
@pytest.mark.parametrize("garbage", [b"\n", b"150,a\n" * 9])
def test_nothing_may_follow_the_last_stream(read, ending, garbage):
    with pytest.raises(ValueError, match=r"t\.csv cannot be read"):
        read("t.csv", b"".join(streams(ending)) + garbage)


def test_damage_is_not_blamed_on_the_encoding(read):
    stored = gzip.compress(b"x,y\n1,QQ\n" + b"2,b\n" * 100_000, 0)
    with pytest.raises(ValueError, match="CRC check failed"):
        read("t.csv.gz", stored.replace(b"QQ", b"\xffQ"))


def parquet_bytes(**settings):
    table = pa.table({"x": np.arange(1_000) + 0.5, "y": np.arange(1_000)})
    pa.parquet.write_table(table, "t.parquet", compression=None, use_dictionary=False, **settings)
    return Path("t.parquet").read_bytes()


@pytest.mark.parametrize("only", [None, ["x"]])
def test_a_parquet_page_that_fails_its_checksum(read, only):
    data = parquet_bytes(write_page_checksum=True)
    with pytest.raises(ValueError, match=r"t\.parquet cannot be read.*checksum"):
        read("t.parquet", flipped(data, data.index(np.float64(500.5).tobytes())), only=only)


def test_a_parquet_page_that_arrow_would_pass_over(read):
    data = parquet_bytes(data_page_version="1.0")
    assert data[4:6] == b"\x15\x00"  # The first page's header starts with its type.
    with pytest.raises(ValueError, match=r"t\.parquet cannot be read"):
        read("t.parquet", data[:5] + b"\x02" + data[6:], only=["x"])


def test_an_array_file_holds_one_whole_array(read):
    np.save("t.npy", np.ones((9, 2)))
    data = Path("t.npy").read_bytes()
    with pytest.raises(ValueError, match=r"t\.npy cannot be read"):
        read("t.npy", data[:-8], only=["0"])
    with pytest.raises(ValueError, match="goes on after its array"):
        read("t.npy", data + data)


def test_a_workbook_that_fails_its_checksum(read):
    pd.DataFrame({"x": [12345, 2], "y": [3, 4]}).to_excel("packed.xlsx", index=False)
    with zipfile.ZipFile("packed.xlsx") as packed, zipfile.ZipFile("t.xlsx", "w") as stored:
        for name in packed.namelist():
            stored.writestr(name, packed.read(name))
    assert read("t.xlsx")["x"] == ["12345", "2"]
    with pytest.raises(ValueError, match="fails its checksum"):
        read("t.xlsx", Path("t.xlsx").read_bytes().replace(b"12345", b"92345"), only=["y"])
