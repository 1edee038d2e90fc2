"""Finding audio files in a directory tree."""

import os
from collections import Counter
from pathlib import Path

from edge_ser.audio.headerless import FORMAT_BY_SUFFIX
from edge_ser.io.files import expand_user_path

AUDIO_SUFFIXES = frozenset(FORMAT_BY_SUFFIX).union(
    [".wav", ".wave", ".wav16", ".wav49", ".bwf", ".rf64", ".w64", ".flac", ".caf", ".sph"],
    [".aif", ".aifc", ".aiff", ".au", ".snd", ".g722", ".g729", ".amr", ".awb", ".wma"],
    [".mp2", ".mp3", ".mpga", ".ogg", ".oga", ".ogx", ".opus", ".spx", ".aac", ".weba", ".mka"],
    [".m4a", ".m4b", ".3ga", ".3gp", ".3gpp", ".3g2", ".3gpp2", ".ac3", ".wv"],
    [".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".flv", ".wmv", ".mpg", ".mpeg", ".ogv"],
)


def find_audio(directory: str | Path, skipped_suffixes: Counter[str] | None = None) -> list[Path]:
    """Find audio and video files recursively, following symbolic links and skipping hidden names.

    Parameters
    ----------
    directory : str or Path
        The root of the search. A leading ``~`` is expanded.
    skipped_suffixes : Counter, optional
        Updated with the lower-case suffix of every other file.

    Returns
    -------
    list of Path
        Sorted paths. A directory that cannot be listed is included, so that opening it reports
        the error.
    """
    paths: list[Path] = []
    visited: set[str] = set()
    for parent, subdirectories, file_names in os.walk(
        expand_user_path(directory),
        onerror=lambda error: paths.append(Path(error.filename)),
        followlinks=True,
    ):
        if (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for path in (Path(parent, name) for name in file_names if not name.startswith(".")):
            if (suffix := path.suffix.lower()) in AUDIO_SUFFIXES:
                paths.append(path)
            elif skipped_suffixes is not None:
                skipped_suffixes[suffix] += 1
    return sorted(paths)
