"""The table of --details: a spreadsheet, or the call detail records of a telephone system."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from edge_ser.calls.inputs.asterisk_log import read_asterisk_log
from edge_ser.calls.inputs.dates import UNIQUE_ID, infer_date_orders, parse_date
from edge_ser.calls.records import Call, CallDirection
from edge_ser.errors import SerError
from edge_ser.tables import TableRow, normalise_heading, read_table

# Patterns of normalised headings. Key columns identify a recording, the most reliable first.
_FILE_HEADING = (
    "(call)?(audio|wav|rec|record|recording|sound)?(file|path|filename|filepath)s?"
    "|(call)?(audio|wav|recording)(name|url|location)?"
)
_KEY_HEADINGS = (
    _FILE_HEADING,
    "(unique|linked|call|contact|recording)(id|sid)|uuid|sid|userfield",
    "id|name|call",
)
_DATE_OR_TIME_HEADING = (
    "(call|recording|recorded|start|started|created|creation|initiation|when|of|and|at|on|local"
    "|utc|gmt|date|day|time|stamp|datum|zeit|uhrzeit|tijd|heure|fecha|hora|data|ora)+"
)
_DIRECTION_HEADING = "(call)?(direction|type)|initiationmethod"
# Patterns of cell values.
_CONTAINS_DATE = r".*(\d[-/.].+[-/.]\d|\d{4}.*:|[A-Za-z]{3}.* \d{4}).*|[12]\d{9}(\.\d+)?"
_STARTS_WITH_DATE = r"\d{1,4}([-/.])\d\d?\1\d{2,4}\b.*"
_CONTAINS_TIME = r".*\d:\d\d.*"
_TIME_OF_DAY = r"(?i)\d\d?:\d\d(:\d\d)?\s?([ap]\.?m\.?)?"
_MAX_MATCH_LENGTH = 99  # Bounds the backtracking of these patterns.


class DetailsTable:
    """A table of calls. `key_columns` may identify a recording; `output_columns` are reported.

    Rows in which `is_key` accepts no key may be omitted. If no heading names the call's date,
    `unused_date_headings` lists the columns that hold dates.
    """

    def __init__(self, path: Path, is_key: Callable[[str], bool]) -> None:
        self.path = path
        self.header, self.rows = read_asterisk_log(path, is_key) or read_table(
            path, _is_header, "a column 'file' for the recordings' names"
        )
        self.key_columns = _find_columns(self.header, *_KEY_HEADINGS)
        self._date_columns = self._find_date_columns()
        self._date_orders = infer_date_orders(map(self._get_date_text, self.rows))
        date_headings = " ".join(self.header[column] for column in self._date_columns)
        self._zone = UTC if re.search("(?i)utc|gmt", date_headings) else None
        # The standard columns `file` and `date` already hold these.
        omitted = _find_columns(self.header, _FILE_HEADING)[:1]
        omitted += set(_find_columns(self.header, "date")) & set(self._date_columns)
        self.output_columns = [
            column for column, name in enumerate(self.header) if name and column not in omitted
        ]
        candidates = [] if self._date_columns else self.output_columns
        self.unused_date_headings = [
            self.header[column] for column in self._filter_columns(candidates, _STARTS_WITH_DATE)
        ]

    def apply_rows(self, call: Call, rows: Sequence[TableRow]) -> Call:
        """Return `call` with the cells, the earliest date and the direction of its `rows`."""
        if date := min(filter(None, map(self._parse_row_date, rows)), default=None):
            call = call._replace(date=date, is_dated_by_mtime=False)
        if self._is_outbound(rows[0]):
            call = call._replace(direction=CallDirection.OUTBOUND)
        # Call detail records have a row per telephone that rang. Use the one that talked longest.
        rows = [row for row in rows if self._get_cell(row, "disposition") == "answered"] or rows
        if _find_columns(self.header, "billsec"):
            rows = [max(rows, key=lambda row: self._get_cell(row, "billsec").zfill(20))]
        columns = ([row.cells[column] for row in rows] for column in self.output_columns)
        details = ("; ".join(dict.fromkeys(filter(None, cells))) for cells in columns)
        return call._replace(details=tuple(details), has_details_row=True)

    def _get_cell(self, row: TableRow, heading_pattern: str) -> str:
        """Return the matching columns' cells, case-folded and separated by spaces."""
        columns = _find_columns(self.header, heading_pattern)
        return " ".join(row.cells[column] for column in columns).casefold()

    def _is_outbound(self, row: TableRow) -> bool:
        if re.search(r"\bout(bound|going)?\b", self._get_cell(row, _DIRECTION_HEADING)):
            return True
        # An extension dialled a number that is too long to be another extension.
        is_from_extension = re.search("internal|outbound|outgoing", self._get_cell(row, "dcontext"))
        return bool(is_from_extension and re.search(r"\d{7}", self._get_cell(row, "dst")))

    def _find_date_columns(self) -> list[int]:
        """Return the date column, followed by the time column if the table has a separate one."""
        candidates = _find_columns(self.header, _DATE_OR_TIME_HEADING)
        date_columns = _find_columns(self.header, "(call)?date(time)?") or [
            column for column in candidates if re.search("(?i)date|datum", self.header[column])
        ]
        # A column named "day" or "start" may hold a weekday or an offset instead.
        date_columns = (date_columns or self._filter_columns(candidates, _CONTAINS_DATE))[:1]
        if not date_columns or self._filter_columns(date_columns, _CONTAINS_TIME):
            return date_columns
        return date_columns + self._filter_columns(candidates, _TIME_OF_DAY)[:1]

    def _filter_columns(self, columns: list[int], pattern: str) -> list[int]:
        """Return the columns whose first non-empty cell matches `pattern`."""
        matching_columns = []
        for column in columns:
            first_cell = next((row.cells[column] for row in self.rows if row.cells[column]), "")
            if re.fullmatch(pattern, first_cell[:_MAX_MATCH_LENGTH]):
                matching_columns.append(column)
        return matching_columns

    def _get_date_text(self, row: TableRow) -> str:
        cells = [row.cells[column] for column in self._date_columns]
        return " ".join(cells).strip() if cells and re.search(r"\d", cells[0]) else ""

    def _parse_row_date(self, row: TableRow) -> datetime | None:
        if not (text := self._get_date_text(row)):
            return None
        try:
            date = parse_date(text, self._date_orders, self._zone)
        except ValueError as error:
            raise SerError(f"{self.path}, line {row.line_number}: {error}") from error
        # Asterisk's logs do not state their time zone, but a unique ID is in Unix time.
        if match := UNIQUE_ID.search(self._get_cell(row, "(unique|linked)id")):
            start = parse_date(match[0])
            return start if abs(start - date) <= timedelta(days=1) else date
        return date


def _is_header(cells: list[str]) -> bool:
    heading_count = sum(bool(normalise_heading(cell)) for cell in cells)
    return heading_count > 1 and bool(_find_columns(cells, *_KEY_HEADINGS))


def _find_columns(header: Sequence[str], *patterns: str) -> list[int]:
    names = [normalise_heading(heading) for heading in header]
    return [
        column
        for pattern in patterns
        for column, name in enumerate(names)
        if name and re.fullmatch(pattern, name)
    ]
