"""Reading one cell's text as a date or as a time of day, or saying why it is neither."""

import re
from datetime import UTC, datetime, timedelta

from knn_numba.batch.errors import BadCell
from knn_numba.batch.reading.chunk import Column

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_NAME = "|".join([*_MONTHS, *(month[:3] for month in _MONTHS), "sept"])
_YEAR, _MONTH = r"[12]\d{3}", "0?[1-9]|1[0-2]"

# These patterns suit Arrow. LOOSE_DATE matches what was meant as a date, whether or not it can be
# read. A PERIOD is a month or a quarter.
LOOSE_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    r"|\d\d?[- ][A-Za-z]{3,9}[-, ]+\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})([T ,].*)?$"
)
NUMERIC_DATE = r"^(?P<date>\d\d?[-/.]\d\d?[-/.]\d+)"  # The order of its parts is not evident.
PERIOD = (
    rf"(?i)^(?:({_YEAR})(?:[-/M]({_MONTH})|[-/ ]({_NAME})|[- ]?(Q[1-4]))"
    rf"|(?:({_MONTH})[-/]|({_NAME})[-/., ]*|(Q[1-4])[-/ ]?)({_YEAR})|({_NAME})(?:-| ?')(\d\d))$"
)
DOTTED_TIME = r"^([01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d$"  # Some dates are written so too.
TIME_OF_DAY = r"(?i)^(-?\d{1,3}(:[0-5]\d){1,2}([.,]\d+)?|\d\d?(:[0-5]\d){0,2}\pZ?[AP]\.?M\.?)$"
LAST_HOUR = 29  # Timetables go on past midnight, but not beyond this hour.
# This is the unit of a column that has only cells such as 58:30. Whether they are hours or minutes
# changes no neighbour, until a cell such as 1:02:10 is compared with them.
UNSURE = "h:mm"
TWO_PARTS = "could be hours and minutes, or minutes and seconds (say --times hm or --times ms)"

_DATE = re.compile(r"(\w+?)[-/. ]+(\w+?)[-/., ]+(\d+)(?:[T, ]+(\d\d?)(.*?)\s*([AP]M)?)?", re.I)
_TIME = re.compile(
    r"(-?)(\d{1,3})(?::([0-5]\d)(?::([0-5]\d))?([.,]\d+)?)?\s?(?:([AP])\.?M\.?)?", re.I
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FIRST_YEAR = 1969  # As in POSIX, two digits stand for a year from 1969 to 2068.


def date(text: str, column: Column) -> float:
    """Read a date, with or without a time, as seconds since 1970. A month is its first moment."""
    first_year = column.options.first_year or FIRST_YEAR
    if period := re.match(PERIOD, text):
        first, second = filter(None, period.groups())
        year, month = (first, second) if period[1] else (second, first)
        return _seconds(year, month, "1", "", first_year)
    if not (parts := _DATE.fullmatch(text)):
        raise BadCell("is not a date")
    first, second, last, hour, rest, half = parts.groups()
    order = column.options.dates
    if first.isdigit() and (len(first) == 4 or (order == "ymd" and len(last) <= 2)):
        year, month, day = first, second, last
    elif first.isalpha() or (order == "mdy" and second.isdigit()):
        month, day, year = first, second, last
    elif second.isalpha() or order == "dmy":
        day, month, year = first, second, last
    else:
        orders = "--dates dmy or --dates mdy" + (", or --dates ymd" if len(last) <= 2 else "")
        raise BadCell(f"could have the day or the month first (say {orders})", "--dates")
    time = ""
    if hour:
        time = f"T{_hours(hour, half):02}{rest.replace('UTC', 'Z').replace(' ', '')}"
    try:
        return _seconds(year, month, day, time, first_year)
    except ValueError:
        in_order = f" with --dates {order}" if order and re.match(NUMERIC_DATE, text) else ""
        raise BadCell(f"is not a date{in_order}") from None


def time_of_day(text: str, column: Column) -> float:
    """Read a time as seconds since midnight. Hours may pass 23, as they do in timetables."""
    parts = _TIME.fullmatch(text.replace(".", ":") if re.match(DOTTED_TIME, text) else text)
    if not (parts and (parts[3] or parts[6])) or (parts[6] and int(parts[2]) > 12):
        raise BadCell("is not a time of day")
    sign, hour, minute, second, fraction, half = parts.groups()
    if second and column.unit == UNSURE:
        raise BadCell("has three parts, where training had two (fit with --times hm or --times ms)")
    if not (second or half):
        if fraction or column.options.times == "ms":
            hour, minute, second = "0", hour, minute
        elif column.options.times is None and int(hour) > LAST_HOUR:
            raise BadCell(TWO_PARTS, "--times")
    seconds = float(f"{second or 0}{fraction or ''}".replace(",", "."))
    return (-1 if sign else 1) * (3600 * _hours(hour, half) + 60 * int(minute or 0) + seconds)


def _hours(hour: str, half: str | None) -> int:
    return int(hour) % 12 + 12 * (half[0] in "Pp") if half else int(hour)


def _seconds(year: str, month: str, day: str, time: str, first_year: int) -> float:
    if len(year) == 2:
        year = str(first_year + (int(year) - first_year) % 100)
    moment = datetime.fromisoformat(f"{year}-{_month_number(month):02}-{int(day):02}{time}")
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return float(since // timedelta(microseconds=1)) / 1e6


def _month_number(month: str) -> int:
    if month.isdigit():
        return int(month)
    if re.fullmatch("[Qq][1-4]", month):
        return 3 * int(month[1]) - 2
    (found,) = (n for n, name in enumerate(_MONTHS, 1) if name.startswith(month.lower()))
    return found
