"""Dates in tables and file names. All results are naive local times, in whole seconds."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from enum import Enum, auto

from edge_ser.errors import require_extra

# Asterisk's identifier of a call: its start in Unix time, and a serial number.
UNIQUE_ID = re.compile(r"(?<!\d)([12]\d{9})\.\d+")

# Asterisk's one-touch recordings are named auto-TIME-CALLER-CALLEE.
_UNIX_TIME_IN_NAME = re.compile(r"(?<!\d)[12]\d{9}(?=\.\d)|(?<=auto-)[12]\d{9}(?=-)")
_DATE_IN_NAME = re.compile(
    r"""(?<!\d)(20\d\d)([-_.]?)(\d\d)\2(\d\d)
    (?: (?:[-_T\ ]|\ at\ |(?=\d{6})) ([01]\d|2[0-3]|\d(?=[-_:.]\d\d\D)) [-_:.]?([0-5]\d)
        (?:[-_:.]?([0-5]\d)(?:\.\d{3}|\.\d{6})?)?
        (?:[-_\s]?([AaPp])[Mm](?![a-z]))?
        # After a minus sign, four digits may be an extension, except in ISO 8601's basic format.
        (?:[_\ ]?(Z(?![a-z])|UTC|\+[01]\d[_:]?\d\d|-[01]\d:\d\d|(?<=T\d{6})-[01]\d[03]0))?
    )?(?!\d)""",
    re.VERBOSE,
)
_NUMERIC_DATE = re.compile(r"(?<![\d:.])(\d\d?|\d{4})([-/. ]) ?(\d\d?)\2 ?(\d\d?|\d{4})(?![\d:])")
_MONTH_NAME = re.compile(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")
# dateutil fills missing fields from a default, so an incomplete date parses differently with these.
_DEFAULT_DATES = datetime(2000, 1, 1), datetime(2004, 3, 3)


class DateOrder(Enum):
    """How to read a date such as 01/02/2027."""

    DAY_FIRST = auto()
    MONTH_FIRST = auto()


def infer_date_orders(texts: Iterable[str]) -> list[DateOrder]:
    """Return the orders that are consistent with a column of dates, or both if neither is."""
    matches = [m for text in texts if (m := _NUMERIC_DATE.search(text)) and len(m[1]) < 4]
    orders = []
    if all(int(match[3]) <= 12 for match in matches):
        orders.append(DateOrder.DAY_FIRST)
    if all(int(match[1]) <= 12 for match in matches):
        orders.append(DateOrder.MONTH_FIRST)
    if matches and orders and all(match[2] == "." for match in matches):
        return orders[:1]  # Every locale that uses dots puts the day first.
    return orders or list(DateOrder)


def parse_date(text: str, orders: Sequence[DateOrder] = (), zone: tzinfo | None = None) -> datetime:
    """Parse Unix time, ISO 8601, or a complete date that dateutil reads.

    `zone` applies to a time that has no UTC offset. Raises ValueError if `text` is not a date, or
    is ambiguous among `orders`, which by default are inferred from `text`.
    """
    if re.fullmatch(r"[12]\d{9}(\.\d+)?", text):
        return datetime.fromtimestamp(int(text[:10]))
    zone = zone if re.search(r":|\dT\d", text) else None
    with suppress(ValueError, OverflowError):
        return _to_local_time(datetime.fromisoformat(text), zone)
    if re.match(r"\D*\d{4}", text):
        orders = [DateOrder.MONTH_FIRST]  # Year, month, day.
    orders = orders or infer_date_orders([text])
    dates = {date for order in orders if (date := _parse_free_form(text, order, zone))}
    if _may_start_with_year(text):
        cause = "may have the year first"
    elif len(dates) == 1:
        return dates.pop()
    else:
        cause = "may have the day or the month first" if dates else "is not understood"
    raise ValueError(f"the date '{text}' {cause}. Write it as 2027-01-31 or 2027-01-31 14:05")


def find_date_in_name(name: str, modified: datetime) -> datetime | None:
    """Return the date in a file's name. `modified` supplies a missing time on the same day."""
    for year, separator, month, day, *time_fields in _DATE_IN_NAME.findall(name):
        hour, minute, second, meridiem, zone = time_fields
        with suppress(ValueError):
            if hour:
                hour = int(hour) % 12 + 12 * (meridiem in "Pp") if meridiem else int(hour)
                offset = zone.replace("UTC", "Z").replace("_", ":")
                return parse_date(f"{year}-{month}-{day} {hour:02}:{minute}:{second:0>2}{offset}")
            if separator:  # Eight digits without separators may be a telephone number.
                midnight = parse_date(f"{year}-{month}-{day}")
                return modified if modified.date() == midnight.date() else midnight
    # A start time after the modification time shows that the number is not Unix time.
    if (match := _UNIX_TIME_IN_NAME.search(name)) and (date := parse_date(match[0])) <= modified:
        return date
    return None


def _may_start_with_year(text: str) -> bool:
    """Detect a date such as 27-01-04, whose first field is nearer this year than its last."""
    match = _NUMERIC_DATE.search(text)
    if not match or not len(match[1]) == len(match[4]) == 2:
        return False
    first, month, last = int(match[1]), int(match[3]), int(match[4])
    year = datetime.now().year % 100
    return month <= 12 and last <= 31 and first <= year and abs(first - year) < abs(last - year)


def _parse_free_form(text: str, order: DateOrder, zone: tzinfo | None) -> datetime | None:
    with require_extra("score"):
        from dateutil.parser import parse

    # dateutil would invert the sign of GMT+1, as POSIX does, and read the M of P.M. as a zone.
    text = re.sub(r"(?:UTC|GMT)(?=[+-])|(?<=[AP])\.(?=M)", "", text.upper().replace("_", " "))
    # dateutil takes any number as a field, such as the 21 of "25/03 21.05" as the year.
    has_date = _NUMERIC_DATE.search(text) or _MONTH_NAME.search(text)
    if not has_date or re.search(r"(?<![\d:])\d+\.\d", _NUMERIC_DATE.sub("", text, count=1)):
        return None
    day_first = order is DateOrder.DAY_FIRST
    try:
        first, second = (
            parse(text, default=default, dayfirst=day_first, tzinfos=_require_utc_offset)
            for default in _DEFAULT_DATES
        )
        return _to_local_time(first, zone) if first == second else None
    except (ValueError, ArithmeticError):
        return None


def _require_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int | None:
    """Reject abbreviations such as CST, which are ambiguous and which dateutil would ignore."""
    if zone_name and offset_seconds is None:
        raise ValueError(f"unknown time zone {zone_name}")
    return offset_seconds


def _to_local_time(date: datetime, default_zone: tzinfo | None) -> datetime:
    if zone := date.tzinfo or default_zone:
        date = date.replace(tzinfo=zone).astimezone()
    return date.replace(tzinfo=None, microsecond=0)
