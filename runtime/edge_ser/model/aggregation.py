"""Summaries of a user's audio that contain no single clip's features.

Labelled clips are microaggregated into the means of small groups of similar clips. A site's
ordinary speech becomes synthetic feature vectors with the same distribution.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_ser.results import DIMENSIONS
from edge_ser.typing import FloatArray, IntArray

MIN_GROUP_CLIPS = 2
# Each segment of a recording with more speech than this counts as a clip.
MAX_CLIP_SECONDS = 10.0
# Groups grow so that there are about this many at most, which bounds file size and prediction time.
MAX_GROUP_COUNT = 128
MAX_BASELINE_ROWS = 128
# They sum to 1 and so do their squares, so a mixture keeps its terms' mean and covariance.
MIXING_WEIGHTS = np.array([0.5, 0.5, -0.5, 0.5], np.float32)


@dataclass(frozen=True, eq=False)
class ClipGroup:
    """One or more clips with the same label, which is empty if they have only ratings.

    `features` is their mean feature vector, and `ratings` their mean for each rated dimension.
    """

    label: str
    features: FloatArray
    clip_hashes: list[str]
    ratings: dict[str, float]

    @property
    def clip_count(self) -> int:
        return len(self.clip_hashes)


@dataclass(frozen=True, eq=False)
class Baseline:
    """A site's ordinary speech: synthetic feature vectors, shape (row_count, feature_count).

    For the model with `model_checksum`, `logit_residuals` undo the mixing's effect on the logits.
    """

    features: FloatArray
    logit_residuals: FloatArray
    model_checksum: str
    duration_seconds: float


def summarise_recording(
    label: str,
    features: FloatArray,
    durations_seconds: FloatArray,
    digest: str,
    ratings: dict[str, float],
) -> list[ClipGroup]:
    """Return a group for each clip of one recording, whose segments are the rows of `features`."""
    if 0 < durations_seconds.sum() <= MAX_CLIP_SECONDS:
        features = np.average(features, 0, durations_seconds)[None].astype(np.float32)
    return [ClipGroup(label, row, [digest], ratings) for row in features]


def aggregate_groups(groups: Sequence[ClipGroup]) -> list[ClipGroup]:
    """Merge similar groups of each label. A label with fewer than MIN_GROUP_CLIPS is omitted."""
    if not groups:
        return []
    X, counts = np.array([group.features for group in groups]), _count_clips(groups)
    X -= X.mean(axis=0)
    X /= X.std(axis=0) + 1e-9
    X /= np.linalg.norm(X, axis=1, keepdims=True) + 1e-9
    group_size = max(MIN_GROUP_CLIPS, math.ceil(counts.sum() / MAX_GROUP_COUNT))
    labels, merged = np.array([group.label for group in groups]), []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        if counts[rows].sum() >= MIN_GROUP_CLIPS:
            for cluster in _cluster_rows(X[rows], counts[rows], group_size):
                merged.append(_merge_groups([groups[row] for row in rows[cluster]]))
    return merged


def _count_clips(groups: Sequence[ClipGroup]) -> IntArray:
    return np.array([group.clip_count for group in groups])


def _cluster_rows(X: FloatArray, counts: IntArray, min_count: int) -> list[IntArray]:
    """Cluster unit vectors by maximum distance to average vector (MDAV), outliers first."""
    remaining = np.argsort(X @ X.sum(axis=0), kind="stable")
    clusters: list[IntArray] = []
    while counts[remaining].sum() >= min_count:
        neighbours = np.argsort(-(X @ X[remaining[0]])[remaining], kind="stable")
        size = counts[remaining[neighbours]].cumsum().searchsorted(min_count) + 1
        clusters.append(remaining[neighbours[:size]])
        remaining = np.delete(remaining, neighbours[:size])
    if not clusters:
        return [remaining]
    for row in remaining:
        nearest = int(np.argmax([(X[cluster] @ X[row]).mean() for cluster in clusters]))
        clusters[nearest] = np.append(clusters[nearest], row)
    return clusters


def _merge_groups(groups: Sequence[ClipGroup]) -> ClipGroup:
    features = np.average([group.features for group in groups], 0, _count_clips(groups))
    hashes = sorted(digest for group in groups for digest in group.clip_hashes)
    ratings = {}
    for name in DIMENSIONS:
        if rated := [group for group in groups if name in group.ratings]:
            values = [group.ratings[name] for group in rated]
            ratings[name] = float(np.average(values, weights=_count_clips(rated)))
    return ClipGroup(groups[0].label, features.astype(np.float32), hashes, ratings)


def mix_segments(
    features: FloatArray, durations_seconds: FloatArray, margins: FloatArray
) -> tuple[FloatArray, IntArray]:
    """Return vectors that are distributed like the segments' `features`, and their source rows.

    They represent the segments at evenly spaced quantiles of `margins`, and each mixes four
    segments with adjacent margins. With half as many rows as segments, this cannot be inverted.
    """
    order, term_count = margins.argsort(kind="stable"), len(MIXING_WEIGHTS)
    row_count = min(len(order) // 2, MAX_BASELINE_ROWS)
    cumulative_seconds = durations_seconds[order].cumsum()
    quantiles = (np.arange(row_count) + 0.5) / row_count
    ranks = cumulative_seconds.searchsorted(quantiles * cumulative_seconds[-1])
    starts = (ranks - 1).clip(0, len(order) - term_count)
    return MIXING_WEIGHTS @ features[order[starts[:, None] + np.arange(term_count)]], order[ranks]
