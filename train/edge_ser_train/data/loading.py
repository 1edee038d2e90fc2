"""Resolving `--corpus` arguments, downloading and reading the corpora, and deduplicating them."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from edge_ser import SerError, __version__
from edge_ser.corpus.clips import Clip, describe_skipped_clip
from edge_ser.io.files import expand_user_path
from edge_ser_train.data.cache import get_cache_directory
from edge_ser_train.data.corpus import Corpus
from edge_ser_train.data.named import NAMED_CORPORA, Archive
from edge_ser_train.data.readers import (
    read_label_directories,
    read_manifest,
    read_named_corpus,
    read_ordinary_speech,
)

# Zenodo rejects a library's default user agent, and asks for the tool's name and version.
USER_AGENT = f"edge-ser/{__version__} (speech emotion recognition; train-ser)"


def load_corpora(specs: Sequence[str], ordinary: Sequence[str] = ()) -> list[Corpus]:
    """Read each NAME, NAME=PATH, manifest or directory. No audio appears twice in the result.

    The specs in `ordinary` are read as unlabelled ordinary speech.
    """
    sources: dict[str, Path] = {}
    ordinary_paths = set()
    for spec in [*specs, *ordinary]:
        name, path = _resolve_spec(spec)
        if spec in ordinary:
            if name in NAMED_CORPORA and not NAMED_CORPORA[name].ordinary:
                raise SerError(f"{spec}: its emotions are acted, so it is not ordinary speech")
            ordinary_paths.add(path)
        if path in sources.values() and (name in sources or name not in NAMED_CORPORA):
            continue
        if name in sources:
            if name in NAMED_CORPORA:
                raise SerError(f"{name} is specified twice: as {sources[name]} and as {path}")
            suffixed_names = (f"{name}-{suffix}" for suffix in itertools.count(2))
            name = next(itertools.filterfalse(sources.__contains__, suffixed_names))
        sources[name] = path
    corpora = _deduplicate_corpora(
        [_read_corpus(name, path, path in ordinary_paths) for name, path in sources.items()]
    )
    for corpus, path in zip(corpora, sources.values(), strict=True):
        if not corpus.clips:
            message = f"{path}: contains no usable clips"
            if corpus.skipped:
                skipped_path, reason = corpus.skipped[0]
                message += f". {skipped_path}: {reason}"
            raise SerError(message)
    return corpora


def _resolve_spec(spec: str) -> tuple[str, Path]:
    """Return the corpus's name and path. Only a public corpus gets a name in `NAMED_CORPORA`."""
    if re.fullmatch(r"[\w'-]+", spec) and (public_name := _match_public_name(spec)):
        return public_name, _locate_public_corpus(public_name)
    name, separator, location = spec.partition("=")
    if not separator or Path(spec).exists():
        name, location = "", spec
    path = expand_user_path(location)
    if not location or not path.exists():
        raise SerError(
            f"{location or spec}: no such manifest or directory. "
            f"The named corpora are {', '.join(NAMED_CORPORA)}"
        )
    # A symlinked manifest is not resolved, because its relative paths start beside the link.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    name = name or (path.name if path.is_dir() else path.stem)
    if public_name := _match_public_name(name):
        return (public_name if path.is_dir() else f"{public_name} manifest"), path
    return name, path


def _match_public_name(text: str) -> str | None:
    """Accept the publishers' spellings too, such as CREMA-D and eNTERFACE'05."""
    name = re.sub(r"[\W_]|05$", "", text.lower())
    return name if name in NAMED_CORPORA else None


def _locate_public_corpus(name: str) -> Path:
    download_directory = get_cache_directory() / name
    search_path = [download_directory]
    if data_location := os.environ.get("SER_DATA"):
        data_directory = expand_user_path(data_location)
        search_path = [data_directory / name, data_directory / "everyday" / name, *search_path]
    for directory in search_path:
        if directory.is_dir():
            return directory.resolve()
    archive = NAMED_CORPORA[name].archive
    if archive is None:
        raise SerError(
            f"{name} is not in {' or '.join(map(str, search_path))}. "
            f"Put it there, or pass --corpus {name}=DIRECTORY"
        )
    _download_archive(archive, download_directory)
    return download_directory.resolve()


def _download_archive(archive: Archive, directory: Path) -> None:
    """Download, verify and unpack `archive`, creating `directory` atomically."""
    import pooch

    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory.parent, prefix=".download-") as temporary_directory:
            pooch.retrieve(
                archive.url,
                archive.known_hash,
                fname="corpus.zip",
                path=temporary_directory,
                processor=pooch.Unzip(extract_dir="unpacked"),
                downloader=pooch.HTTPDownloader(
                    progressbar=True, headers={"User-Agent": USER_AGENT}
                ),
            )
            if not directory.exists():  # A concurrent run may have finished first.
                Path(temporary_directory, "unpacked").rename(directory)
    except (OSError, ValueError) as error:  # pooch raises ValueError on a hash mismatch.
        raise SerError(
            f"{directory.name} could not be downloaded. Fetch {archive.url} yourself and unpack it "
            f"into {directory}, or anywhere and pass --corpus {directory.name}=DIRECTORY. "
            f"The cause: {error}"
        ) from error


def _read_corpus(name: str, path: Path, is_ordinary: bool) -> Corpus:
    if name in NAMED_CORPORA:
        return read_named_corpus(name, path)
    if is_ordinary:
        return read_ordinary_speech(name, path)
    return read_label_directories(name, path) if path.is_dir() else read_manifest(name, path)


def _deduplicate_corpora(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Keep one of each set of identical clips, or none if their labels conflict."""
    # Duplicates would leak across a split. Prefer a clip with a label, licence and speaker.
    clips_by_digest: dict[str, list[Clip]] = defaultdict(list)
    for clip in sorted(
        (clip for corpus in corpora for clip in corpus.clips),
        key=lambda clip: (not clip.label, clip.corpus not in NAMED_CORPORA, clip.speaker is None),
    ):
        clips_by_digest[clip.digest].append(clip)
    conflicting_clips = {
        digest: clip
        for digest, duplicates in clips_by_digest.items()
        for clip in duplicates
        if clip.label and clip.label != duplicates[0].label
    }

    def prune_corpus(corpus: Corpus) -> Corpus:
        unique_clips, skipped = [], list(corpus.skipped)
        for clip in corpus.clips:
            preferred = clips_by_digest[clip.digest][0]
            if conflicting := conflicting_clips.get(clip.digest):
                other = conflicting if clip.label == preferred.label else preferred
                reason = (
                    f"labelled {clip.label}, but the same audio is {other.label} in {other.path}"
                )
                skipped.append(describe_skipped_clip(clip, reason))
            elif clip is not preferred:
                skipped.append(describe_skipped_clip(clip, f"the same audio as {preferred.path}"))
            else:
                unique_clips.append(clip)
        return replace(corpus, clips=tuple(unique_clips), skipped=tuple(skipped))

    return [prune_corpus(corpus) for corpus in corpora]
