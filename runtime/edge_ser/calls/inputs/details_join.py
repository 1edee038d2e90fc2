"""Joining calls to their rows in the details table, by the longest common path suffix."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge_ser.audio import AUDIO_SUFFIXES
from edge_ser.calls.inputs.dates import UNIQUE_ID
from edge_ser.calls.inputs.details_table import DetailsTable
from edge_ser.calls.records import Call, format_path
from edge_ser.errors import SerError
from edge_ser.tables import TableRow

# A path's components, case-folded and without the extension, which changes on conversion.
PathKey = tuple[str, ...]

# The identifiers of Asterisk, of Twilio, and of systems that use UUIDs.
_CALL_ID = re.compile(
    rf"{UNIQUE_ID.pattern}|(ca|re)[0-9a-f]{{32}}|[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}"
)


def join_details(
    path: Path, calls: Sequence[Call], side_words: Sequence[str] = ()
) -> tuple[DetailsTable, list[Call]]:
    """Return the table at `path`, and the calls with the details of their rows."""
    call_keys = [list(_iter_call_keys(call, side_words)) for call in calls]
    directories_by_suffix: dict[PathKey, set[PathKey]] = defaultdict(set)
    for keys in call_keys:
        for key in keys:
            for suffix in _iter_suffixes(key):
                directories_by_suffix[suffix].add(key[:-1])

    table = DetailsTable(
        path, lambda cell: any(key[-1:] in directories_by_suffix for key in _iter_path_keys(cell))
    )
    call_rows: list[list[TableRow]] = [[] for _ in calls]
    for column in table.key_columns:
        index = _ColumnIndex(table, column, directories_by_suffix)
        call_rows = [
            rows or index.find_rows(keys) for rows, keys in zip(call_rows, call_keys, strict=True)
        ]
        # In the less reliable columns that follow, a plain number could match by chance.
        call_keys = [[key for key in keys if not key[-1].isdecimal()] for keys in call_keys]

    pairs = zip(calls, call_rows, strict=True)
    return table, [table.apply_rows(call, rows) if rows else call for call, rows in pairs]


class _ColumnIndex:
    """The table's rows, indexed by each suffix that their path in `column` shares with a call."""

    def __init__(
        self, table: DetailsTable, column: int, directories_by_suffix: dict[PathKey, set[PathKey]]
    ) -> None:
        self._path, self._directories_by_suffix = table.path, directories_by_suffix
        self._column = column
        self._rows: dict[PathKey, dict[PathKey, list[TableRow]]] = {}
        for row in table.rows:
            for key in _iter_path_keys(row.cells[column]):
                for suffix in filter(directories_by_suffix.__contains__, _iter_suffixes(key)):
                    self._rows.setdefault(suffix, {}).setdefault(key, []).append(row)

    def find_rows(self, keys: list[PathKey]) -> list[TableRow]:
        """Return the rows that share the longest suffix with a key, if the match is unambiguous."""
        for key in keys:
            suffix = next((suffix for suffix in _iter_suffixes(key) if suffix in self._rows), None)
            if suffix is None:
                continue
            rows_by_key = self._rows[suffix]
            exact_rows = rows_by_key.get(suffix)
            if len(self._directories_by_suffix[suffix]) > 1 and not _CALL_ID.search(suffix[-1]):
                if exact_rows:
                    raise SerError(
                        f"{self._path}, line {exact_rows[0].line_number}: recordings in several "
                        f"directories are named '{suffix[-1]}'. Write the directory before the name"
                    )
            elif exact_rows or len(rows_by_key) == 1:
                row_key = suffix if exact_rows else next(iter(rows_by_key))
                rows = rows_by_key[row_key]
                if not _is_other_directory(rows[0].cells[self._column], row_key, key, len(suffix)):
                    return rows
        return []


def _is_other_directory(cell: str, row_key: PathKey, call_key: PathKey, shared_count: int) -> bool:
    """Return whether a row names another recording, and not this one before it was moved."""
    if shared_count == min(len(row_key), len(call_key)):
        return False
    is_relative = not re.match(r"[/\\~]|\w+:", cell)
    are_numbered = all(re.search(r"\d", key[-1 - shared_count]) for key in (row_key, call_key))
    return are_numbered or (is_relative and shared_count == 1)


def _iter_call_keys(call: Call, side_words: Sequence[str]) -> Iterator[PathKey]:
    """Yield the keys of each side's path, and of that path without its side word."""
    for side, path in enumerate(call.paths):
        if path and (keys := list(_iter_path_keys(format_path(Path(os.path.normpath(path)))))):
            yield keys[0]
            if len(call.paths) > 1:
                word = re.escape(side_words[side].casefold())
                for pattern in (rf"[\W_]*{word}$", rf"^{word}[\W_]*"):
                    yield *keys[0][:-1], re.sub(pattern, "", keys[0][-1])
            yield from keys[1:]


def _iter_path_keys(path: str) -> Iterator[PathKey]:
    """Yield the key of `path`, and that key with each call ID in its name as the name."""
    folded = unicodedata.normalize("NFC", path).casefold()
    stem, dot, extension = folded.rpartition(".")
    parts = re.split(r"[/\\]", stem if dot + extension in AUDIO_SUFFIXES else folded)
    # A spreadsheet saves the name 007 as 7.
    if key := tuple(re.sub(r"^0+(?=\d+$)", "", part) for part in parts if part.strip(".")):
        yield key
        call_ids = (match[0] for match in _CALL_ID.finditer(key[-1]))
        yield from ((*key[:-1], call_id) for call_id in call_ids if call_id != key[-1])


def _iter_suffixes(key: PathKey) -> Iterator[PathKey]:
    return (key[start:] for start in range(len(key)))
