"""Finding the calls in the input paths. A call is one file, or one file per side."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from os.path import isdir  # Path.is_dir raises for an unreadable parent before Python 3.14.
from pathlib import Path

from edge_ser.audio import find_audio
from edge_ser.calls.inputs.dates import find_date_in_name
from edge_ser.calls.inputs.sides import pair_sides
from edge_ser.calls.records import (
    CLIPS_DIRECTORY,
    JOURNAL_FILE,
    Call,
    CallDirection,
    CallPaths,
    format_path,
)
from edge_ser.errors import SerError

# FreePBX starts a name with its kind of call, such as out-NUMBER-EXTENSION-DATE-TIME-ID.
_DIRECTION_PATTERNS = {
    CallDirection.OUTBOUND: re.compile(r"(?i)/out[-_/][^/]*$|(?<![a-z])out(bound|going)(?![a-z])"),
    CallDirection.INTERNAL: re.compile(r"/internal-\d{1,6}-\d{1,6}-\d{8}-"),
}


def find_calls(
    inputs: Sequence[Path], side_words: Sequence[str] = ()
) -> tuple[list[Call], Counter[str]]:
    """Return each call once, in input order, and the counts of skipped files by suffix."""
    paths: dict[str, Path] = {}
    skipped_suffixes: Counter[str] = Counter()
    for input_path in inputs:
        is_directory = isdir(input_path)  # noqa: PTH112
        for path in find_audio(input_path, skipped_suffixes) if is_directory else [input_path]:
            if not (is_directory and _is_generated_clip(path)):
                paths.setdefault(os.path.realpath(path), path)
    calls = [_create_call(sides) for sides in pair_sides(list(paths.values()), side_words)]
    if not any(call.stamp for call in calls):
        cause = "holds no audio files" if isdir(inputs[0]) else "no such file or directory"  # noqa: PTH112
        if skipped_suffixes:
            cause += f", only {format_suffix_counts(skipped_suffixes)}"
        raise SerError(f"{inputs[0]}: {cause}")
    return calls, skipped_suffixes


def format_suffix_counts(counts: Counter[str]) -> str:
    """Return text such as "2 .dss, 1 with no extension"."""
    return ", ".join(
        f"{count} {suffix or 'with no extension'}" for suffix, count in counts.most_common()
    )


def _is_generated_clip(path: Path) -> bool:
    """Detect the clips of an output directory that lies among the recordings."""
    return bool(re.search(r"\.\d\d?\.mp3$", path.name)) and any(
        parent.name == CLIPS_DIRECTORY and parent.with_name(JOURNAL_FILE).exists()
        for parent in path.parents
    )


def _create_call(paths: CallPaths) -> Call:
    first_path = next(filter(None, paths))
    name, absolute_paths = format_path(first_path), tuple(p and p.absolute() for p in paths)
    try:
        stats = {path: path.stat() for path in paths if path}
    except OSError:
        return Call(name, absolute_paths)  # Scoring will report the cause.
    # A copy can preserve a file's size and modification time, but never its change time.
    stamps = {path: f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for path, s in stats.items()}
    stamp = " ".join(stamps[path] if path else "-" for path in paths)
    size_bytes = sum(stat.st_size for stat in stats.values())
    modified = datetime.fromtimestamp(int(stats[first_path].st_mtime))
    date = find_date_in_name(first_path.name, modified)
    direction = _infer_direction(first_path.absolute())
    return Call(name, absolute_paths, size_bytes, stamp, date or modified, (), direction, not date)


def _infer_direction(path: Path) -> CallDirection:
    for direction, pattern in _DIRECTION_PATTERNS.items():
        if pattern.search(f"/{path.parent.name}/{path.name}"):
            return direction
    return CallDirection.INBOUND
