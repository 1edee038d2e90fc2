"""Asterisk's headerless Master.csv, which is read as a stream because it grows without limit.

Users cannot edit the log, so a torn line is skipped and an invalid byte is replaced.
"""

import csv
import re
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from edge_ser.calls.inputs.dates import UNIQUE_ID
from edge_ser.errors import SerError
from edge_ser.tables import Table, TableRow

_CALL_COLUMNS = [
    *["channel", "dstchannel", "lastapp", "lastdata", "start", "answer", "end"],
    *["duration", "billsec", "disposition", "amaflags"],
]
_STANDARD_COLUMNS = ["accountcode", "src", "dst", "dcontext", "clid", *_CALL_COLUMNS]
_NEW_COLUMNS = ["peeraccount", "linkedid", "sequence"]
_ALL_COLUMNS = [*_STANDARD_COLUMNS, "uniqueid", "userfield", *_NEW_COLUMNS]
# The sample mapping of cdr_custom.conf.
_CUSTOM_COLUMNS = [
    *["clid", "src", "dst", "dcontext", *_CALL_COLUMNS],
    *["accountcode", "uniqueid", "userfield", "sequence"],
]
_KEY_COLUMNS = ("uniqueid", "userfield", "linkedid")
# The cells `end`, `duration`, `billsec` and `disposition`.
_RECORD = re.compile(r':\d\d"?(,"?[\d.]+"?){2},"?[A-Z ]+"?,')


def read_asterisk_log(path: Path, is_key: Callable[[str], bool]) -> Table | None:
    """Return the rows that have a key that `is_key` accepts, or None if `path` is another table."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            first_number, first_line = next(lines, (0, ""))
            is_torn = first_line.startswith('"') and not first_line.endswith("\n")
            if first_line and not is_torn and not _RECORD.search(first_line):
                return None
            records, columns = {}, set[str]()
            for line_number, line in chain([(first_number, first_line)], lines):
                record = _parse_record(line)
                columns.update(record)
                if any(is_key(record[column]) for column in _KEY_COLUMNS if record.get(column)):
                    records[line_number] = record
    except OSError as error:
        raise SerError(f"{path}: cannot be read: {error.strerror}") from error
    if first_line and not is_torn and not columns:
        raise SerError(
            f"{path}: has neither the layout of cdr_csv nor that of cdr_custom.conf's sample. "
            "Add a header line that names its columns"
        )
    if columns and columns.isdisjoint(_KEY_COLUMNS):
        raise SerError(f"{path}: no column identifies a recording. Set loguniqueid=yes in cdr.conf")
    header = [column for column in _ALL_COLUMNS if column in columns]
    rows = [
        TableRow(line_number, [record.get(column, "").strip() for column in header])
        for line_number, record in records.items()
    ]
    return Table(header, rows)


def _parse_record(line: str) -> dict[str, str]:
    """Return a line's cells by column, or nothing if it has no known layout."""
    try:
        cells = next(csv.reader([line], strict=True))
    except csv.Error:
        return {}
    # cdr.conf's loguniqueid, loguserfield and newcdrcolumns each append columns.
    extra_cells = cells[len(_STANDARD_COLUMNS) :]
    new_columns = _NEW_COLUMNS if len(extra_cells) >= len(_NEW_COLUMNS) else []
    key_columns = ["uniqueid", "userfield"][: len(extra_cells) - len(new_columns)]
    if len(key_columns) == 1 and not UNIQUE_ID.search(extra_cells[0]):
        key_columns = ["userfield"]
    for columns in (_STANDARD_COLUMNS + key_columns + new_columns, _CUSTOM_COLUMNS):
        if len(columns) == len(cells):
            record = dict(zip(columns, cells, strict=True))
            if record["billsec"][:1].isdecimal() and record["disposition"].isupper():
                return record
    return {}
