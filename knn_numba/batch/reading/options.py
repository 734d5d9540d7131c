"""What a reader is told before it opens a file: by the user, and by the model or the command."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.wording import as_names, check_choice

WHITESPACE = "whitespace"
DATE_ORDERS = ("dmy", "mdy", "ymd")
_SEPARATOR = re.compile(rf"[\t !#-~]|{WHITESPACE}")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Settles what a file leaves ambiguous. A clean file needs none of it.

    Parameters
    ----------
    encoding : str, default="utf-8"
        With the default, a byte order mark may also declare UTF-16 or UTF-32.
    separator : str, optional
        One character, or "whitespace" for any run of spaces and tabs. By default whichever of
        comma, semicolon, tab and bar divides the header.
    decimal : {".", ","}, optional
        The decimal mark. The other one may then group thousands.
    dates : {"dmy", "mdy", "ymd"}, optional
        The order in dates such as 01/02/2024 or 01/02/24.
    first_year : int, optional
        The first of the hundred years that a year of two digits stands for. By default 1969.
    times : {"hm", "ms"}, optional
        Whether 58:30 is hours and minutes, or minutes and seconds.
    timezone : str, optional
        The zone of times that state none, such as "Europe/Paris", "+02:00" or "UTC". It is needed
        only beside times that do state one. A model remembers it.
    case : {"keep", "ignore"}, optional
        Whether letter case tells apart the levels of categories, and the keys of filters. By
        default levels merge, and keys that differ only in case are refused. A model remembers it.
    totals : {"drop", "keep"}, optional
        What to do with last rows that may be totals or footnotes.
    missing : sequence of str
        More words for a missing cell. "age=999" applies a number to one column alone. A model
        remembers those that it was fitted with.
    header : bool, optional
        False if the first row is data: the columns are then called 0, 1, 2 and so on. True if it
        is a header, even though it looks like data.
    header_rows : int, optional
        How many rows the header takes, where the second could be names or data.
    sheet : str, optional
        The name of a workbook's sheet, or its number from 1. By default the first that has cells.
    """

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    first_year: int | None = None
    times: str | None = None
    timezone: str | None = None
    case: str | None = None
    totals: str | None = None
    missing: Sequence[str] = ()
    header: bool | None = None
    header_rows: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_choice("--decimal", self.decimal, (None, ".", ","))
        check_choice("--dates", self.dates, (None, *DATE_ORDERS))
        check_choice("--times", self.times, (None, "hm", "ms"))
        check_choice("--header-rows", self.header_rows, (None, 1, 2, 3))
        if self.first_year is not None and self.first_year not in range(1000, 9901):
            raise ValueError(f"--first-year must be a year such as 1930, got {self.first_year!r}.")
        check_choice("--case", self.case, (None, "keep", "ignore"))
        if self.timezone is not None:
            _check_timezone(self.timezone)
        check_choice("--totals", self.totals, (None, "drop", "keep"))
        if not (self.header is None or isinstance(self.header, bool)):
            raise ValueError(f"header must be True, False or None, got {self.header!r}.")
        if self.separator is not None and not _SEPARATOR.fullmatch(self.separator):
            raise ValueError(
                f"--separator must be one ASCII character or {WHITESPACE}, got {self.separator!r}."
            )
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"--encoding {self.encoding!r} is not a text encoding.") from None
        object.__setattr__(self, "missing", tuple(as_names(self.missing)))


def fixed_offset(zone: str) -> int | None:
    """Return the seconds by which a zone such as +02:00 is ahead of UTC, or None for a region."""
    if not (parts := re.fullmatch(r"([+-])([01]\d):?([0-5]\d)?", zone)):
        return 0 if zone.upper() == "UTC" else None
    return int(f"{parts[1]}60") * (60 * int(parts[2]) + int(parts[3] or 0))


def _check_timezone(zone: str) -> None:
    try:
        if fixed_offset(zone) is None:
            pc.assume_timezone(pa.array([0], pa.timestamp("s")), zone)
    except (pa.ArrowException, TypeError):
        raise ValueError(
            f"--timezone must be like Europe/Paris, +02:00 or UTC, but {zone!r} is not known."
        ) from None


@dataclass(frozen=True)
class Expected:
    """The columns that will be asked of a table, which help to find its header.

    A model also says how its training table was laid out. ``orders`` are the lists of names that
    a file without a header may have, and ``separator`` is tried as well as the usual ones.
    """

    names: Sequence[str] = ()
    from_model: bool = False
    header: bool = True
    orders: Sequence[Sequence[str]] = ()
    separator: str | None = None
