"""Parsers for a manifest's times, integers and ratings, in the notations that spreadsheets use.

Each `parse_` function takes a non-empty cell, and the `location` for its error message.
"""

import re
from collections.abc import Iterable, Sequence

from edge_ser.errors import SerError
from edge_ser.raw_format import RawFormat

_NUMBER = r"(?:\d{1,9}\.?|\.\d)\d{0,20}(?:[eE][+-]?\d\d?)?"
_TIME = re.compile(rf"(?:(?:(\d{{1,3}}):)?(\d{{1,4}}):)?({_NUMBER}) ?s?")
# pandas, and so audformat, writes "0 days 00:00:01.5", or "0 days" alone.
_TIMEDELTA = re.compile(r"(\d{1,3})\sdays?(?:\s(\d\d:\d\d:[\d.]+))?")
_GROUPED_THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3}\.|\.\d{3},|\s\d{3}[.,]?)\d*")
_AMBIGUOUS_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_MISSING_VALUES = ("", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null")
_CHANNEL_BY_SIDE = {"left": 0, "l": 0, "right": 1, "r": 1}
_BOUND = r"[+-]?\d{1,9}(?:\.\d{1,9})?"
_HEADING_SCALE = re.compile(
    rf"[^\d+-]*({_BOUND})[ _]*(?:to|[-_\N{{EN DASH}}]|\.\.)[ _]*({_BOUND})\W*"
)


def clean_cell(cell: str) -> str:
    """Return the cell's text, or "" for a missing-value marker such as R's NA."""
    return "" if cell in _MISSING_VALUES else cell


def detect_decimal_marks(times: Iterable[str]) -> set[str]:
    """Return the decimal marks that the unambiguous times use."""
    unambiguous = (time for time in times if not _AMBIGUOUS_THOUSANDS.fullmatch(time))
    return set("".join(map(_remove_thousands_mark, unambiguous))) & {".", ","}


def parse_time(text: str, location: str, decimal_marks: set[str]) -> float:
    """Parse a time in seconds. `decimal_marks` disambiguates a value such as 1,234."""
    if _AMBIGUOUS_THOUSANDS.fullmatch(text):
        mark = text[-4]
        if (decimal_marks or {"."}) != {mark}:
            raise SerError(
                f"{location} '{text}' may contain a decimal mark or a thousands mark. "
                "Write all times with a decimal point, and no thousands mark"
            )
    if (seconds := try_parse_time(text)) is None:
        raise SerError(f"{location} '{text}' is not a time such as 83.5 or 1:23.5")
    return seconds


def try_parse_time(text: str) -> float | None:
    """Parse seconds, m:ss, h:mm:ss or a timedelta into seconds, or return None."""
    day_count = 0
    if timedelta := _TIMEDELTA.fullmatch(text):
        day_count, text = int(timedelta[1]), timedelta[2] or "0"
    match = _TIME.fullmatch(_remove_thousands_mark(text).replace(",", "."))
    if not match:
        return None
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return round(3600 * (24 * day_count + hours) + 60 * minutes + seconds, 9)


def is_timedelta(text: str) -> bool:
    return bool(_TIMEDELTA.fullmatch(text))


def parse_index(text: str, location: str) -> int:
    """Parse a non-negative integer, which may be written as 2.0."""
    match = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", text)
    if not match:
        raise SerError(f"{location} '{text}' is not an integer such as 0, 1 or 2")
    return int(match[1])


def parse_channel(text: str, location: str) -> int:
    """Parse left, right or a zero-based channel index."""
    if text.lower() in _CHANNEL_BY_SIDE:
        return _CHANNEL_BY_SIDE[text.lower()]
    return parse_index(text, location)


def parse_raw_format(text: str, location: str) -> RawFormat:
    """Parse the same text as --raw-format."""
    try:
        return RawFormat.parse(text)
    except SerError as error:
        raise SerError(f"{location} {error}") from error


def infer_rating_scale(
    heading: str, texts: Sequence[str], location: str
) -> tuple[float, float] | None:
    """Return a rating column's (low, high) bounds, or None if it contains no number.

    The values cannot distinguish 1 to 5 from 1 to 7, so only -1 to 1 is inferred from them.
    """
    ratings = [rating for rating in map(_try_parse_number, texts) if rating is not None]
    if not ratings:
        return None
    match = _HEADING_SCALE.fullmatch(heading.lower().replace("\N{MINUS SIGN}", "-"))
    if match and float(match[1]) < float(match[2]):
        return float(match[1]), float(match[2])
    if -1 <= min(ratings) < 0 and max(ratings) <= 1 and not re.search(r"\d", heading):
        return -1, 1
    raise SerError(
        f"{location} ranges from {min(ratings):g} to {max(ratings):g}, and its scale is ambiguous. "
        "Add the scale to the heading, as in 'arousal (1 to 5)', 'arousal (0 to 1)' or "
        "'valence (-1 to 1)'"
    )


def parse_rating(text: str, location: str, scale: tuple[float, float]) -> float:
    """Parse a rating on `scale`, and map it linearly to the range from -1 to 1."""
    low, high = scale
    rating = _try_parse_number(text)
    if rating is None or not low <= rating <= high:
        raise SerError(f"{location} '{text}' is not a number from {low:g} to {high:g}")
    return (2 * rating - (low + high)) / (high - low)


def _try_parse_number(text: str) -> float | None:
    text = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(text) if re.fullmatch(f"[+-]?{_NUMBER}", text) else None


def _remove_thousands_mark(time: str) -> str:
    """Remove an unambiguous thousands mark, as in 1,201.5 or 1 201."""
    return re.sub(r"\D", "", time, count=1) if _GROUPED_THOUSANDS.fullmatch(time) else time
