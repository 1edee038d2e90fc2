"""Directories in which each subdirectory's name labels all the audio under it."""

from collections.abc import Sequence
from pathlib import Path

from edge_ser.corpus.clips import EMOTIONS, Clip, SkippedFile, normalize_label
from edge_ser.errors import SerError
from edge_ser.results import UNCERTAIN


def list_directory_clips(
    name: str, directory: Path, paths: Sequence[Path]
) -> tuple[list[Clip], list[SkippedFile]]:
    """Return the audio `paths` under `directory` as clips of `name`, and those without a label."""
    if not has_emotion_directories(directory, paths):
        _reject_nested_emotions(directory, paths)
    clips, unlabelled = [], []
    for path in paths:
        if path.parent == directory:
            unlabelled.append((path, "not in a label's directory"))
            continue
        subdirectory = path.relative_to(directory).parts[0]
        label = normalize_label(subdirectory)
        if label == UNCERTAIN:
            raise SerError(
                f"{directory / subdirectory}: the label '{UNCERTAIN}' is reserved for predictions "
                "below the threshold. Rename it, or remove those clips"
            )
        clips.append(Clip(path, label, None, name))
    return clips, unlabelled


def has_emotion_directories(directory: Path, paths: Sequence[Path]) -> bool:
    return any(normalize_label(parts[0]) in EMOTIONS for parts in _list_parents(directory, paths))


def _list_parents(directory: Path, paths: Sequence[Path]) -> set[tuple[str, ...]]:
    return {path.parent.relative_to(directory).parts for path in paths} - {()}


def _reject_nested_emotions(directory: Path, paths: Sequence[Path]) -> None:
    """Reject layouts that would turn speaker or split names, such as `train`, into labels."""
    parents = _list_parents(directory, paths)
    top_names = {parts[0] for parts in parents}
    # An emotion that is nested under every top-level directory is the real label.
    for emotion in EMOTIONS:
        matches = {parts[0] for parts in parents if emotion in map(normalize_label, parts[1:])}
        if matches and matches == top_names:
            raise SerError(
                f"{directory}: labels are its direct subdirectories, but the emotions are nested "
                f"deeper, as in {directory / min(matches)}. Pass that directory, or list the clips "
                "in a manifest"
            )
