"""Checking clips, and caching their digests so that a corpus is decoded only on its first load."""

import hashlib
import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from edge_ser.corpus.audio import ReadFailure, get_file_version, read_clip
from edge_ser.corpus.clips import Clip
from edge_ser.dsp.resample import resample
from edge_ser.dsp.samples import replace_non_finite
from edge_ser.errors import SerError
from edge_ser.io.files import write_atomically
from edge_ser.typing import FloatArray
from edge_ser_train.augment.effects import compute_active_level
from edge_ser_train.data.cache import get_cache_directory

_Summary = tuple[str, float]  # a clip's digest, and its active level in dB


def read_resampled_clip(clip: Clip) -> FloatArray:
    """Return the clip's mono samples at 16 kHz."""
    samples, sample_rate = read_clip(clip)
    return resample(replace_non_finite(samples), sample_rate)


def select_readable_clips(
    candidate_groups: Sequence[Sequence[Clip]], source: Path, *, include_levels: bool = False
) -> tuple[list[Clip], list[ReadFailure]]:
    """Return the first decodable clip of each group, with its digest, and the failures.

    `source` is the corpus's directory or manifest, and identifies its digest cache.
    """
    source_hash = hashlib.sha256(os.fsencode(source)).hexdigest()
    cache_path = get_cache_directory() / "digests" / f"{source_hash}.json"
    cached_summaries = _load_summaries(cache_path)
    summaries: dict[str, _Summary] = {}
    clips, failures = [], []
    description = f"reading {source.name}"
    for candidates in tqdm(candidate_groups, description, unit="clip", delay=2, disable=None):
        for clip in candidates:
            try:
                version = get_file_version(clip.path)
                key = f"{clip.path} {version} {clip.start} {clip.end} {clip.channel}"
                if clip.raw_format:
                    key += f" {clip.raw_format}"
                if key not in summaries:
                    summaries[key] = cached_summaries.get(key) or _summarise_clip(clip)
            except SerError as error:
                # Without its traceback and causes, the error keeps no decoded samples alive.
                error.__cause__ = error.__context__ = None
                failures.append(ReadFailure(clip, error.with_traceback(None)))
                continue
            digest, level_db = summaries[key]
            level = level_db if include_levels else None
            clips.append(replace(clip, digest=digest, level_db=level))
            break
    # The keys contain the recordings' paths, so only the owner may read the cache.
    if summaries != cached_summaries:
        write_atomically(cache_path, json.dumps(summaries).encode(), private=True)
    with suppress(OSError):  # This also protects files that earlier releases left readable.
        cache_path.parent.chmod(0o700)
    return clips, failures


def _summarise_clip(clip: Clip) -> _Summary:
    samples, sample_rate = read_clip(clip)
    digest = hashlib.sha256(f"{sample_rate} ".encode())
    digest.update(samples.data)
    level_db = 20 * math.log10(compute_active_level(replace_non_finite(samples)) + 1e-9)
    return digest.hexdigest()[:32], level_db


def _load_summaries(path: Path) -> dict[str, _Summary]:
    """Treat a missing or corrupt cache as empty."""
    try:
        entries = dict(json.loads(path.read_bytes()))
        return {key: (digest, level_db) for key, (digest, level_db) in entries.items()}
    except (OSError, ValueError, TypeError):
        return {}
