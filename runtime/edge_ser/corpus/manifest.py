"""Manifests: tables with one row per clip, saved by a spreadsheet or by ser-score."""

import os
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from edge_ser.corpus import cells
from edge_ser.corpus.clips import Clip, SkippedFile, normalize_label, normalize_text
from edge_ser.corpus.columns import EXPECTED_HEADER, is_header, resolve_columns
from edge_ser.errors import SerError
from edge_ser.results import DIMENSIONS, UNCERTAIN
from edge_ser.tables import TableRow, normalise_heading, read_table

# A role is not a speaker identity: it is a different person in each call.
_ROLES = re.compile(
    "customer|client|caller|callee|user|agent|operator|advis[eo]r|rep|representative|staff|mixed|"
    "both|unknown|other|left|right|local|remote|patient|doctor|interviewer|interviewee|host|guest"
)

Value = TypeVar("Value")


def list_manifest_clips(name: str, manifest: Path) -> tuple[list[Clip], list[SkippedFile]]:
    """Return the clips that `manifest` lists, as the corpus `name`, and the rows that it skips."""
    clips, skipped_rows = _ManifestParser(manifest).parse_clips(name)
    # Sorted, each recording is decoded once, and the result does not depend on the row order.
    clips.sort(key=lambda clip: (clip.path, clip.start or 0, clip.end or 0, clip.channel or 0))
    return clips, skipped_rows


class _ManifestParser:
    """Parses rows with the conventions, such as decimal marks, inferred from entire columns."""

    def __init__(self, manifest: Path) -> None:
        self._manifest = manifest
        self._header, self._rows = read_table(manifest, is_header, EXPECTED_HEADER)
        columns = resolve_columns(manifest, self._header)
        self._indices, self._is_scorer_output, self._end_is_duration = columns
        self._reject_unrecognised_spans()
        self._reject_ambiguous_channels()
        self._has_folds = any(self._get_column("fold"))
        self._has_speakers = not self._is_scorer_output or self._has_edited_speakers()
        marks = cells.detect_decimal_marks(self._get_column("start") + self._get_column("end"))
        self._parse_time = partial(cells.parse_time, decimal_marks=marks)
        self._rating_parsers = {}
        for dimension in DIMENSIONS:
            if dimension in self._indices:
                heading = self._header[self._indices[dimension]]
                location = f"{manifest}: the column '{heading}'"
                if scale := cells.infer_rating_scale(
                    heading, self._get_column(dimension), location
                ):
                    self._rating_parsers[dimension] = partial(cells.parse_rating, scale=scale)

    def parse_clips(self, corpus_name: str) -> tuple[list[Clip], list[SkippedFile]]:
        """Return the usable rows as clips, and the reasons for skipping the others."""
        clips, reasons, uncertain_count = [], [], 0
        for row in self._rows:
            label = normalize_label(self._get_cell(row, "label"))
            if label == UNCERTAIN:
                uncertain_count += 1
            elif not self._get_cell(row, "path"):
                reasons.append(f"line {row.line_number} has no path")
            elif not label and not any(self._get_cell(row, name) for name in self._rating_parsers):
                reasons.append(f"line {row.line_number} has no label")
            else:
                clips.append(self._parse_row(row, label, corpus_name))
        if uncertain_count:
            reasons.append(f"rows labelled {UNCERTAIN}: {uncertain_count}")
        return clips, [(self._manifest, reason) for reason in reasons]

    def _parse_row(self, row: TableRow, label: str, corpus_name: str) -> Clip:
        location = f"{self._manifest}, line {row.line_number}"

        def parse_cell(column: str, parser: Callable[[str, str], Value] | None) -> Value | None:
            text = self._get_cell(row, column)
            return parser(text, f"{location}: {column}") if text and parser else None

        start, end = self._parse_span(row, location)
        clip = Clip(
            path=self._resolve_audio_path(self._get_cell(row, "path")),
            label=label,
            speaker=_parse_speaker(self._get_cell(row, "speaker")) if self._has_speakers else None,
            corpus=corpus_name,
            start=start,
            end=end,
            fold=parse_cell("fold", cells.parse_index),
            channel=parse_cell("channel", cells.parse_channel),
            arousal=parse_cell("arousal", self._rating_parsers.get("arousal")),
            valence=parse_cell("valence", self._rating_parsers.get("valence")),
            raw_format=parse_cell("raw_format", cells.parse_raw_format),
        )
        if self._has_folds and clip.fold is None:
            raise SerError(f"{location}: has no fold. Give every clip a fold, or none")
        return clip

    def _parse_span(self, row: TableRow, location: str) -> tuple[float | None, float | None]:
        start_text, end_text = self._get_cell(row, "start"), self._get_cell(row, "end")
        start = self._parse_time(start_text, f"{location}: start") if start_text else None
        end = self._parse_time(end_text, f"{location}: end") if end_text else None
        if self._end_is_duration:
            end = end and round((start or 0) + end, 9)
        # In audformat, a missing end is the end of the file.
        elif (start is None) != (end is None) and not cells.is_timedelta(start_text):
            raise SerError(f"{location}: needs both a start and an end, or neither")
        if end is not None and end <= (start or 0):
            raise SerError(f"{location}: the end, {end_text}, is not after the start")
        return start, end

    def _get_cell(self, row: TableRow, column: str) -> str:
        return cells.clean_cell(row.cells[self._indices[column]]) if column in self._indices else ""

    def _get_column(self, column: str) -> list[str]:
        return [self._get_cell(row, column) for row in self._rows]

    def _resolve_audio_path(self, text: str) -> Path:
        name = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (never raises)
        directories = [self._manifest.parent]
        if self._is_scorer_output:  # Its `file` is relative to ser-score's working directory.
            directories.append(Path.cwd())
        # macOS decomposes accented letters in file names, while text usually composes them.
        spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        paths = [directory / spelling for directory in directories for spelling in spellings]
        return next(filter(os.path.exists, paths), paths[0])

    def _has_edited_speakers(self) -> bool:
        """ser-score writes one name per channel, so several names mean that a user edited them."""
        names = list(map(normalise_heading, self._header))
        channel_index = names.index("channel" if "channel" in names else "pathchannel")
        pairs = {
            (row.cells[channel_index], speaker)
            for row in self._rows
            if (speaker := _parse_speaker(self._get_cell(row, "speaker")))
        }
        return len(pairs) > len({channel for channel, _ in pairs})

    def _reject_ambiguous_channels(self) -> None:
        """Only `channel` is documented as zero-based; a `channel_id` is often one-based."""
        channels = {cells.try_parse_time(text) for text in self._get_column("channel")} - {None}
        if channels and 0 not in channels:
            heading = self._header[self._indices["channel"]]
            if normalise_heading(heading) not in ("channel", "pathchannel"):
                raise SerError(
                    f"{self._manifest}: '{heading}' may count from 0 or from 1. "
                    "Write left and right, or name the column 'channel' and count from 0"
                )

    def _reject_unrecognised_spans(self) -> None:
        """Detect spans under unknown headings: repeated paths, and adjacent increasing times."""
        rows = [row for row in self._rows if self._get_cell(row, "path")]
        paths = {self._get_cell(row, "path") for row in rows}
        if "start" in self._indices or len(paths) == len(rows):
            return
        unused_indices = sorted(set(range(len(self._header))) - set(self._indices.values()))
        for pair in pairwise(unused_indices):
            spans = ([cells.try_parse_time(row.cells[index]) for index in pair] for row in rows)
            if all(start is not None and end is not None and start < end for start, end in spans):
                first, second = (self._header[index] for index in pair)
                raise SerError(
                    f"{self._manifest}: a recording is listed twice, and '{first}' and '{second}' "
                    "look like times. Name them 'start' and 'end', in seconds, or delete them"
                )


def _parse_speaker(text: str) -> str | None:
    """Return a speaker id that is the same in every manifest, or None for a role."""
    name = normalize_text(text)
    if not name or _ROLES.fullmatch(name):
        return None
    # Spreadsheets convert speaker 07 to 7, and pandas to 7.0.
    numeric_match = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name)
    return f"own/{numeric_match[1] if numeric_match else name}"
