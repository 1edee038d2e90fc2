"""Reading and writing CSV files that users also open in spreadsheets.

The reader accepts several delimiters, title lines above the header, empty rows and JSON Lines.
The writer escapes text that a spreadsheet would evaluate as a formula.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from edge_ser.errors import SerError
from edge_ser.io.files import replace_atomically

MAX_TABLE_BYTES = 100_000_000
MAX_HEADER_LINE = 50
MAX_JSON_KEYS = 1000
DELIMITERS = ",;\t|"
FORMULA_PREFIXES = ("=", "+", "-", "@")

Cells = Sequence[object]
# For each column name, a regular expression that matches its normalised alternative headings.
HeadingPatterns = Mapping[str, str]


class TableRow(NamedTuple):
    line_number: int
    cells: list[str]


class Table(NamedTuple):
    """Each row has one stripped cell per heading. Empty rows and repeated headers are omitted."""

    header: list[str]
    rows: list[TableRow]


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_PREFIXES):
        return "'" + cell
    return cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `write_rows` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _escape_formula(cell[1:]) == cell else cell


def write_rows(stream: TextIO, rows: Iterable[Cells]) -> None:
    """Write CSV rows, with an apostrophe before text that starts like a formula.

    Parameters
    ----------
    stream : text file
        The destination.
    rows : iterable of sequences
        The cells of each row. Pass numbers as numbers, and None for an empty cell.
    """
    # All text is quoted, because some spreadsheets also split at semicolons and tabs.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_escape_formula(cell) for cell in row] for row in rows)


@contextmanager
def open_csv(path: Path, header: Cells) -> Iterator[TextIO]:
    """Yield a stream for the rows of a CSV file, which replaces `path` atomically."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        stream.write("\ufeff")  # Excel needs the byte-order mark to detect UTF-8.
        write_rows(stream, [header])
        yield stream


def write_csv(path: Path, header: Cells, rows: Iterable[Cells]) -> None:
    """Write a CSV file atomically."""
    with open_csv(path, header) as stream:
        write_rows(stream, rows)


def read_table(path: Path, is_header: Callable[[list[str]], bool], expected_header: str) -> Table:
    """Read the table that starts at the first line that `is_header` accepts.

    `expected_header` describes that line in the error message.
    """
    lines = read_lines(path)
    if re.match(r'\s*{\s*"', next(filter(str.strip, lines), "")):
        table = _parse_json_lines(path, lines)
        if not is_header(table.header):
            raise SerError(f"{path}: its JSON keys do not include {expected_header}")
        return table
    for line_index, line in enumerate(lines[:MAX_HEADER_LINE]):
        for delimiter in DELIMITERS:
            if is_header(line.split(delimiter)):
                rows = parse_rows(path, lines, line_index, delimiter)
                header = next(rows).cells
                return Table(header, list(_align_rows(header, rows, path, delimiter)))
    raise SerError(
        f"{path}: has no header with {expected_header}, separated by commas, semicolons or tabs"
    )


def read_lines(path: Path) -> list[str]:
    """Return the lines of a UTF-8 file. Raise SerError for any other encoding."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise SerError(f"{path}: a table may be {MAX_TABLE_BYTES // 10**6} MB at most")
        text = path.read_text("utf-8-sig")
        if "\0" not in text:
            return io.StringIO(text).readlines()
    except OSError as error:
        raise SerError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError:
        pass
    raise SerError(f'{path}: is not UTF-8 text. Save the table as "CSV UTF-8"')


def parse_rows(
    path: Path, lines: Sequence[str], start_index: int, delimiter: str
) -> Iterator[TableRow]:
    """Yield the records of `lines[start_index:]`, each with the number of its first line."""
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in islice(lines, start_index, None)),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    line_number = start_index + 1
    try:
        for cells in reader:
            yield TableRow(line_number, [unescape_formula(cell.strip()) for cell in cells])
            line_number = start_index + reader.line_num + 1
    except csv.Error as error:
        raise SerError(
            f"{path}, line {line_number}: check its quotation marks ({error})"
        ) from error


def _parse_json_lines(path: Path, lines: Sequence[str]) -> Table:
    """Read one object per line. The keys of all objects form the header."""
    records, keys = {}, dict[str, str]()
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            records[line_number] = _parse_json_record(line)
        except (ValueError, RecursionError) as error:
            raise SerError(
                f"{path}, line {line_number}: expected one JSON object per line ({error})"
            ) from error
        keys |= records[line_number]
        if len(keys) > MAX_JSON_KEYS:
            raise SerError(f"{path}: a table may have {MAX_JSON_KEYS} distinct keys at most")
    rows = [
        TableRow(line_number, [record.get(key, "") for key in keys])
        for line_number, record in records.items()
    ]
    return Table(list(keys), rows)


def _parse_json_record(line: str) -> dict[str, str]:
    """Return an object's scalar values as text, and omit its nested values."""
    values = json.loads(line)
    if not isinstance(values, dict):
        raise ValueError(f"got {type(values).__name__}")
    record = {
        key: "" if value is None else str(value).strip()
        for key, value in values.items()
        if not isinstance(value, list | dict)
    }
    # JSON can escape NUL and lone surrogates, which no path or label may contain.
    if b"\0" in "".join(record.values()).encode():
        raise ValueError("a value contains NUL")
    return record


def _align_rows(
    header: list[str], rows: Iterator[TableRow], path: Path, delimiter: str
) -> Iterator[TableRow]:
    """Pad or trim each row to the header's length, and skip empty rows and repeated headers."""
    for line_number, cells in rows:
        if any(cells[len(header) :]):
            raise SerError(
                f"{path}, line {line_number}: has more cells than the header. "
                f"Put quotes around a cell that holds {delimiter!r}"
            )
        cells = cells[: len(header)] + [""] * (len(header) - len(cells))
        if any(cells) and cells != header:
            yield TableRow(line_number, cells)


def normalise_heading(heading: str) -> str:
    """Return `heading` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading.lower())


def match_columns(header: Sequence[str], patterns: HeadingPatterns) -> dict[str, list[int]]:
    """Return the indices of each column's matching headings. An exact name overrides a pattern."""
    headings = [normalise_heading(heading) for heading in header]
    matches = {}
    for column, pattern in patterns.items():
        if normalise_heading(column) in headings:
            pattern = normalise_heading(column)
        indices = [index for index, name in enumerate(headings) if re.fullmatch(pattern, name)]
        if indices:
            matches[column] = indices
    return matches


def find_columns(path: Path, header: Sequence[str], patterns: HeadingPatterns) -> dict[str, int]:
    """Return the index of each column in `header`. Raise SerError if one is ambiguous."""
    matches = match_columns(header, patterns)
    for column, indices in matches.items():
        if len(indices) > 1:
            headings = " and ".join(f"'{header[index]}'" for index in indices)
            raise SerError(f"{path}: both {headings} may be the {column} column. Rename one")
    return {column: indices[0] for column, indices in matches.items()}
