"""Parallel, cached feature extraction from the speech segments of clips."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from edge_ser.corpus.clips import Clip
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.features.registry import FeatureSet
from edge_ser.typing import BoolArray, FloatArray, IntArray
from edge_ser.vad.background import BACKGROUND_CONFIG
from edge_ser.vad.detector import load_speech_detector
from edge_ser.vad.segmenter import SEGMENTER_CONFIG
from edge_ser.vad.stream import detect_speech
from edge_ser_train.augment.augmentations import (
    CLEAN,
    CONDITIONS,
    CONFOUNDERS,
    Augmentation,
    build_test_condition,
    build_training_augmentations,
)
from edge_ser_train.data.audio import read_resampled_clip
from edge_ser_train.data.cache import open_feature_cache
from edge_ser_train.progress import track_progress

BATCH_SIZE = 24
# Shorter clips contain no segment, and are too short for the effects.
MIN_AUGMENTED_SAMPLES = SAMPLE_RATE // 10
# Large enough that the probe takes every random branch of the augmentations.
PROBE_AUGMENTATION_COUNT = 24

# A clip, and its uncached augmentations by cache key.
_Task = tuple[Clip, dict[str, Augmentation]]

load_feature_set = cache(FeatureSet)


@dataclass(frozen=True)
class FeatureTable:
    """One row per segment. The indices refer to the arguments of `extract_features`."""

    features: FloatArray  # shape (segment_count, feature_count)
    duration_seconds: FloatArray
    clip_indices: IntArray
    augmentation_indices: IntArray
    confounders: BoolArray  # shape (segment_count, len(CONFOUNDERS))

    def __getitem__(self, rows: BoolArray | IntArray) -> "FeatureTable":
        return FeatureTable(*(column[rows] for column in vars(self).values()))


def extract_features(
    clips: Sequence[Clip],
    feature_set: str,
    augmentations: Sequence[Augmentation] = (CLEAN,),
    *,
    jobs: int = 1,
    use_detector: bool = True,
) -> FeatureTable:
    """Extract the features of each clip's segments under each augmentation, in clip order.

    Without `use_detector`, segmentation uses energy alone, so any sound counts as speech.
    """
    key_prefix = f"{compute_pipeline_digest(feature_set)} {use_detector}"
    column_count = 1 + len(load_feature_set(feature_set).names)
    keys: dict[tuple[int, int], str] = {}
    tasks: list[_Task] = []
    with open_feature_cache() as feature_cache:
        for clip_index, clip in enumerate(clips):
            uncached = {}
            for augmentation_index, augmentation in enumerate(augmentations):
                if augmentation.ordinary_only and not clip.ordinary:
                    continue
                key = f"{key_prefix} {augmentation.key} {clip.digest}"
                keys[clip_index, augmentation_index] = key
                if key not in feature_cache:
                    uncached[key] = augmentation
            if uncached:
                tasks.append((clip, uncached))
        if tasks:
            starts = range(0, len(tasks), BATCH_SIZE)
            batches = [tasks[start : start + BATCH_SIZE] for start in starts]
            results = Parallel(jobs, return_as="generator")(
                delayed(_extract_batch)(batch, feature_set, use_detector) for batch in batches
            )
            for entries in track_progress(results, len(batches), "Extracting features"):
                feature_cache.update(entries)
        blocks = [feature_cache[key].reshape(-1, column_count) for key in keys.values()]
    rows = np.concatenate([np.empty((0, column_count), np.float32), *blocks])
    index_pairs = np.array(list(keys), int).reshape(-1, 2)
    indices = np.repeat(index_pairs.T, [len(block) for block in blocks], axis=1)
    confounders = np.equal.outer([augmentation.kind for augmentation in augmentations], CONFOUNDERS)
    return FeatureTable(rows[:, 1:], rows[:, 0], indices[0], indices[1], confounders[indices[1]])


def average_by_clip(table: FeatureTable, clip_count: int) -> tuple[FloatArray, BoolArray]:
    """Return each clip's duration-weighted mean features, and whether it has any segment."""
    sums = np.zeros((clip_count, table.features.shape[1]), np.float32)
    np.add.at(sums, table.clip_indices, table.features * table.duration_seconds[:, None])
    total_seconds = np.bincount(table.clip_indices, table.duration_seconds, clip_count)
    means = sums / np.maximum(total_seconds, 1e-9)[:, None]
    return means.astype(np.float32), total_seconds > 0


def extract_clip_features(
    clips: Sequence[Clip], feature_set: str, jobs: int = 1
) -> tuple[FloatArray, BoolArray]:
    """Return `average_by_clip` without augmentation or the speech detector, as in the papers."""
    table = extract_features(clips, feature_set, jobs=jobs, use_detector=False)
    return average_by_clip(table, len(clips))


def apply_augmentation(
    samples: FloatArray, augmentation: Augmentation, clip_digest: str
) -> FloatArray:
    """Augment 16 kHz samples, seeded only by `clip_digest` and the augmentation's key."""
    if augmentation.apply is None or len(samples) < MIN_AUGMENTED_SAMPLES:
        return samples
    seed = hashlib.sha256(f"{clip_digest} {augmentation.key}".encode()).digest()
    return augmentation.apply(samples, np.random.default_rng(list(seed)))


@cache
def compute_pipeline_digest(feature_set: str) -> str:
    """Hash what augmentation, segmentation and `feature_set` make of a synthetic probe signal.

    The digest prefixes every cache key, so a change in any of the three invalidates the cache.
    """
    times = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    sawtooth = (120 * times + 30 * times**2) % 1 - 0.5
    probe = np.pad(sawtooth * np.sin(3 * np.pi * times) ** 2, SAMPLE_RATE // 2).astype(np.float32)
    features = load_feature_set(feature_set)
    config = (features.names, SEGMENTER_CONFIG, BACKGROUND_CONFIG, load_speech_detector().checksum)
    digest = hashlib.sha256(repr(config).encode())
    with threadpool_limits(1):
        digest.update(features.extract(Segment(probe)).tobytes())
        for augmentation in _list_probe_augmentations():
            augmented = apply_augmentation(probe, augmentation, "")
            digest.update(augmented.tobytes())
            for segment in detect_speech(augmented, SAMPLE_RATE, use_detector=False):
                digest.update(segment.samples.tobytes())
    return digest.hexdigest()[:16]


def _list_probe_augmentations() -> list[Augmentation]:
    """List every kind of training augmentation and test condition, with synthetic recordings."""
    noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE // 4, np.float32)
    noises, rooms = (noise,), (noise * np.geomspace(1, 1e-3, len(noise), dtype=np.float32),)
    conditions = [build_test_condition(name, [noises], rooms) for name in CONDITIONS]
    return [*build_training_augmentations(PROBE_AUGMENTATION_COUNT, noises, rooms), *conditions]


def _extract_batch(
    batch: Sequence[_Task], feature_set: str, use_detector: bool
) -> list[tuple[str, FloatArray]]:
    """Return cache entries, whose rows hold a segment's duration and then its features."""
    features = load_feature_set(feature_set)
    entries = []
    # With one thread, rounding does not depend on the number of jobs.
    with threadpool_limits(1):
        for clip, augmentations in batch:
            samples = read_resampled_clip(clip)
            for key, augmentation in augmentations.items():
                augmented = apply_augmentation(samples, augmentation, clip.digest)
                rows = [
                    np.append(segment.duration_seconds, features.extract(segment))
                    for segment in detect_speech(augmented, SAMPLE_RATE, use_detector=use_detector)
                ]
                entries.append((key, np.array(rows, np.float32)))
    return entries
