"""Corpus readers: public corpora, manifests, label directories and ordinary speech."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from edge_ser.audio import find_audio
from edge_ser.corpus.audio import MissingChannelError
from edge_ser.corpus.clips import Clip
from edge_ser.corpus.directories import has_emotion_directories, list_directory_clips
from edge_ser.corpus.manifest import list_manifest_clips
from edge_ser.errors import SerError
from edge_ser.results import NEUTRAL
from edge_ser_train.data.audio import select_readable_clips
from edge_ser_train.data.corpus import Corpus
from edge_ser_train.data.named import NAMED_CORPORA, UtteranceId


def read_named_corpus(name: str, directory: Path) -> Corpus:
    """Read a public corpus, identifying its clips by file name at any depth."""
    definition = NAMED_CORPORA[name]
    paths_by_utterance: dict[UtteranceId, list[Path]] = defaultdict(list)
    unmatched = []
    for path in sorted(find_audio(directory), key=_rank_path):
        if utterance := definition.parse_path(path):
            paths_by_utterance[utterance].append(path)
        else:
            reason = f"not named like a clip of {name}, such as {definition.example}"
            unmatched.append((path, reason))
    folds = definition.assign_folds(list({utterance.speaker for utterance in paths_by_utterance}))
    candidate_groups = [
        [
            Clip(
                path,
                utterance.label,
                f"{name}/{utterance.speaker}",
                name,
                fold=folds.get(utterance.speaker),
                ordinary=definition.ordinary,
                intensity=definition.get_intensity(utterance),
            )
            for path in paths
        ]
        for utterance, paths in sorted(paths_by_utterance.items())
    ]
    clips, failures = select_readable_clips(
        candidate_groups, directory, include_levels=definition.preserves_levels
    )
    skipped = (*(failure.describe() for failure in failures), *unmatched)
    return Corpus(name, tuple(clips), definition.licence, definition.credit, skipped)


def read_manifest(name: str, manifest: Path) -> Corpus:
    """Read the clips that `manifest` lists, as the corpus `name`."""
    listed, skipped_rows = list_manifest_clips(name, manifest)
    clips, failures = select_readable_clips([[clip] for clip in listed], manifest)
    if all(clip.channel != 0 for clip in listed):
        # With one-based channels, every readable row would select the wrong side of the call.
        for failure in failures:
            if isinstance(failure.error, MissingChannelError):
                path, reason = failure.describe()
                raise SerError(f"{manifest}: seems to count channels from 1. {path}: {reason}")
    skipped = (*(failure.describe() for failure in failures), *skipped_rows)
    return Corpus(name, tuple(clips), skipped=skipped)


def read_label_directories(name: str, directory: Path) -> Corpus:
    """Read a corpus in which each subdirectory's name labels all the audio under it."""
    paths = sorted(find_audio(directory))
    _reject_public_layout(directory, paths)
    listed, unlabelled = list_directory_clips(name, directory, paths)
    clips, failures = select_readable_clips([[clip] for clip in listed], directory)
    skipped = (*(failure.describe() for failure in failures), *unlabelled)
    return Corpus(name, tuple(clips), skipped=skipped)


def read_ordinary_speech(name: str, source: Path) -> Corpus:
    """Read one file, or all the audio under a directory, as unlabelled ordinary speech."""
    paths = sorted(find_audio(source)) if source.is_dir() else [source]
    candidate_groups = [[Clip(path, NEUTRAL, None, name, ordinary=True)] for path in paths]
    clips, failures = select_readable_clips(candidate_groups, source)
    return Corpus(name, tuple(clips), skipped=tuple(failure.describe() for failure in failures))


def _rank_path(path: Path) -> tuple[bool, int, Path]:
    """Prefer lossless, then shallow files: CREMA-D ships each clip as WAV, MP3 and video."""
    return path.suffix.lower() not in (".wav", ".flac"), len(path.parts), path


def _reject_public_layout(directory: Path, paths: Sequence[Path]) -> None:
    """Reject a public corpus, whose actor directories would become labels."""
    if has_emotion_directories(directory, paths):
        return
    # RAVDESS and BanglaSER share a layout but not their codes, so offer every match.
    if names := [
        name
        for name, definition in NAMED_CORPORA.items()
        if sum(definition.parse_path(path) is not None for path in paths) > len(paths) / 2
    ]:
        options = " or ".join(f"--corpus {name}={directory}" for name in names)
        raise SerError(
            f"{directory}: its files are named like those of {' and '.join(names)}. "
            f"Pass {options}, or label them in a manifest"
        )
