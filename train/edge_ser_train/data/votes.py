"""Listeners' votes: a table with a `clip` column and a vote count for each label."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from edge_ser.audio import AUDIO_SUFFIXES
from edge_ser.corpus.cells import clean_cell
from edge_ser.corpus.clips import Votes, normalize_label
from edge_ser.errors import SerError
from edge_ser.tables import find_columns, match_columns, read_table
from edge_ser_train.data.corpus import Corpus

_CLIP_HEADINGS = {"clip": "(audio|clip)?(path|file|name|filename)|audio"}


def attach_votes(corpora: Sequence[Corpus], path: Path) -> list[Corpus]:
    """Return the corpora with the votes in `path`, matched to the clips by file name.

    The count of rows that match no clip is added to the first corpus's `skipped`.
    """
    clips = [clip for corpus in corpora for clip in corpus.clips]
    votes, row_counts = _read_votes(path, {clip.label for clip in clips if clip.label})
    matched_paths: dict[str, Path] = {}
    for clip in clips:
        stem = clip.path.stem
        if stem in votes and matched_paths.setdefault(stem, clip.path) != clip.path:
            raise SerError(
                f"{path}: {stem} may be {matched_paths[stem]} or {clip.path}. Rename one"
            )
    if not matched_paths:
        raise SerError(f"{path}: names none of the clips. Its clip column must contain file names")

    def update_corpus(corpus: Corpus) -> Corpus:
        updated = (replace(clip, votes=votes.get(clip.path.stem, ())) for clip in corpus.clips)
        return replace(corpus, clips=tuple(updated))

    first, *others = map(update_corpus, corpora)
    if unmatched_stems := [stem for stem in votes if stem not in matched_paths]:
        unmatched_count = sum(row_counts[stem] for stem in unmatched_stems)
        reason = (
            f"{unmatched_count} of {row_counts.total()} rows match no clip, "
            f"such as '{unmatched_stems[0]}'"
        )
        first = replace(first, skipped=((path, reason), *first.skipped))
    return [first, *others]


def _is_header(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and bool(match_columns(cells, _CLIP_HEADINGS))


def _read_votes(path: Path, labels: set[str]) -> tuple[dict[str, Votes], Counter[str]]:
    """Return each clip's summed votes and its row count: a table may have a row per listener."""
    header, rows = read_table(path, _is_header, "a clip column")
    clip_column = find_columns(path, header, _CLIP_HEADINGS)["clip"]
    headings = [normalize_label(heading) for heading in header]
    columns = {heading: index for index, heading in enumerate(headings) if heading in labels}
    for label in columns:
        if headings.count(label) > 1:
            raise SerError(f"{path}: has two columns for {label}. Delete one")
    if len(columns) < 2:
        raise SerError(f"{path}: needs a column for each label: {', '.join(sorted(labels))}")
    totals: dict[str, dict[str, float]] = {}
    row_counts: Counter[str] = Counter()
    for line_number, cells in rows:
        clip_path = PureWindowsPath(cells[clip_column])
        stem = clip_path.stem if clip_path.suffix.lower() in AUDIO_SUFFIXES else clip_path.name
        row_counts[stem] += 1
        counts = totals.setdefault(stem, dict.fromkeys(columns, 0.0))
        for label, index in columns.items():
            counts[label] += _parse_vote_count(cells[index], f"{path}, line {line_number}")
    return {stem: tuple(counts.items()) for stem, counts in totals.items()}, row_counts


def _parse_vote_count(cell: str, location: str) -> float:
    try:
        count = float(clean_cell(cell).replace(",", ".") or 0)
    except ValueError:
        count = math.nan
    if not 0 <= count < math.inf:
        raise SerError(f"{location}: each label's votes must be a number from 0 up, got '{cell}'")
    return count
