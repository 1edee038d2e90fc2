"""Random convolutional kernels over the contours, after ROCKET (Dempster et al., 2020).

Each fixed pseudo-random kernel spans a few descriptors and detects a shape, such as rising pitch
with falling loudness. Its two features pool the response above a threshold and below its negative.
They depend neither on a corpus nor on the segment's duration; MDE selects the useful kernels.
"""

from functools import cache, partial

import numpy as np

from edge_ser.dsp.framing import get_mean_weights
from edge_ser.dsp.segment import Segment
from edge_ser.features.group import FeatureGroup, SharedAnalysis, Subset
from edge_ser.features.voice.descriptors import (
    NAMES,
    PITCH_DEPENDENT,
    get_descriptors,
    get_row_indices,
)
from edge_ser.typing import BoolArray, FloatArray, IntArray

THRESHOLD = 0.4
# Keeps the square root from amplifying rounding errors when no response exceeds THRESHOLD.
POOLING_EPSILON = 0.002
MAX_DESCRIPTORS_PER_KERNEL = 3
KERNELS_PER_SUBGROUP = 32
# Each descriptor's typical standard deviation within a segment.
MELODY_SCALES = {"pitch": 2.5, "loudness": 0.6, "energy": 1.7}
PROSODY_SCALES = {**MELODY_SCALES, "periodicity": 0.2, "mfcc1": 4.0}
TIMBRE_SCALES = {
    **{"loudness": 0.6, "periodicity": 0.2, "h1_h2": 0.7, "mfcc1": 4.0, "mfcc2": 3.0},
    **{"mfcc3": 2.8, "mfcc4": 2.2, "mfcc5": 1.8, "mfcc6": 1.5, "mfcc7": 1.4},
}
BAND_SCALES = {
    **{"pitch": 2.5, "periodicity": 0.2, "band0": 1.2, "band1": 1.7, "band2": 1.6, "band3": 1.5},
    **{"band4": 1.3, "band5": 1.3, "band6": 1.0, "band7": 0.9},
}
QUALITY_SCALES = {
    **MELODY_SCALES,
    **{"periodicity": 0.2, "voicing": 0.45, "h1_h2": 0.7, "centroid": 1.6, "flux": 0.06},
}


def _draw_uniform(seed: int, *shape: int) -> FloatArray:
    """Draw from SplitMix64, which unlike numpy's generators is the same in every release."""
    state = np.arange(1, np.prod(shape) + 1, dtype=np.uint64) + np.uint64(seed << 32)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(11)).reshape(shape) / 2.0**53


@cache
def _get_window_indices(tap_count: int, step_count: int) -> IntArray:
    """Return the steps of each step's centred window, shape (step_count, tap_count)."""
    return np.arange(step_count)[:, None] + np.arange(tap_count) - tap_count // 2


class KernelBank:
    """`kernel_count` kernels of `tap_count` steps, where a step averages `stride` frames."""

    def __init__(
        self, name: str, scales: dict[str, float], stride: int, tap_count: int, kernel_count: int
    ) -> None:
        self.rows, self.stride, self.tap_count = get_row_indices(*scales), stride, tap_count
        kernels = self._draw_kernels(list(scales.values()), kernel_count)
        # One column per feature: `down` is `up` for the negated kernel.
        self.weights = np.hstack((kernels, -kernels))
        self._ones = np.ones(stride, np.float32)
        pitch_taps = np.tile([descriptor in PITCH_DEPENDENT for descriptor in scales], tap_count)
        pitch_mask = np.count_nonzero(kernels[pitch_taps], axis=0) > 0
        # Kernels that do not require the pitch tracker form separate subgroups.
        ranks = np.where(pitch_mask, pitch_mask.cumsum(), (~pitch_mask).cumsum()) - 1
        subgroups = tuple(
            f"{'pitch' if pitch else 'spectral'} kernels, part {1 + rank // KERNELS_PER_SUBGROUP}"
            for pitch, rank in zip(pitch_mask.tolist(), ranks.tolist(), strict=True)
        )
        names = [
            f"{name}{index}_{sign}" for sign in ("up", "down") for index in range(kernel_count)
        ]
        self.group = FeatureGroup(
            f"{name}s",
            f"{name.replace('_', ' ')}s",
            tuple(names),
            self._select_subset(np.ones(len(names), bool), tracks_pitch=True)[0],
            subgroups * 2,
            {SharedAnalysis.PITCH: np.tile(pitch_mask, 2)},
            self._select_subset,
        )

    def list_contours(self, feature_index: int) -> list[str]:
        """Return the names of the descriptors that one feature's kernel spans."""
        is_used = self.weights[:, feature_index].reshape(self.tap_count, -1).any(axis=0)
        return [NAMES[row] for row in self.rows[is_used]]

    def _draw_kernels(self, scales: list[float], kernel_count: int) -> FloatArray:
        """Return weights, shape (tap_count * len(scales), kernel_count)."""
        seed = self.stride * 100 + self.tap_count
        draws = _draw_uniform(seed, self.tap_count + 3, len(scales), kernel_count)
        kernels = draws[: self.tap_count] - 0.5
        order_draws, count_draws, centring_draws = draws[self.tap_count :]
        # Most kernels have zero mean, so they respond to change and not to level.
        kernels -= kernels.mean(axis=0) * (centring_draws < 0.7)
        kernels *= order_draws.argsort(axis=0) < count_draws[0] * MAX_DESCRIPTORS_PER_KERNEL
        kernels /= np.sqrt((kernels**2).sum(axis=(0, 1)))
        kernels /= np.array(scales)[:, None] * self.stride
        return kernels.reshape(-1, kernel_count).astype(np.float32)

    def _select_subset(self, selected: BoolArray, tracks_pitch: bool) -> Subset:
        weights = self.weights.compress(selected, axis=1)
        # numpy compares with a vector twice as fast as with a scalar.
        thresholds = np.full(weights.shape[1], THRESHOLD, np.float32)
        compute = partial(self._pool_responses, weights, thresholds, tracks_pitch)
        return compute, np.flatnonzero(selected)

    def _pool_responses(
        self, weights: FloatArray, thresholds: FloatArray, tracks_pitch: bool, segment: Segment
    ) -> FloatArray:
        steps = get_descriptors(segment, tracks_pitch).centred.take(self.rows, 0)
        step_count = steps.shape[1] // self.stride
        if self.stride > 1:
            # On so short an axis, a matrix product sums several times as fast as a reduction.
            blocks = steps[:, : step_count * self.stride].reshape(-1, self.stride)
            steps = blocks.dot(self._ones).reshape(-1, step_count)
        # Rounding `step_count` up keeps the cache small, and clipping repeats the edge steps.
        indices = _get_window_indices(self.tap_count, step_count | 511)[:step_count]
        responses = steps.T.take(indices, 0, mode="clip").reshape(step_count, -1).dot(weights)
        means = get_mean_weights(step_count).dot(np.maximum(responses, thresholds, out=responses))
        pooled: FloatArray = np.sqrt(means - (THRESHOLD - POOLING_EPSILON))
        return pooled


SYLLABLE_SHAPES = KernelBank(
    "syllable_shape", PROSODY_SCALES, stride=3, tap_count=7, kernel_count=160
)
WORD_SHAPES = KernelBank("word_shape", PROSODY_SCALES, stride=5, tap_count=11, kernel_count=256)
MELODY_SHAPES = KernelBank("melody_shape", MELODY_SCALES, stride=6, tap_count=7, kernel_count=96)
TIMBRE_SHAPES = KernelBank("timbre_shape", TIMBRE_SCALES, stride=2, tap_count=5, kernel_count=128)
BAND_SHAPES = KernelBank("band_shape", BAND_SCALES, stride=2, tap_count=5, kernel_count=128)
FINE_SHAPES = KernelBank("fine_shape", QUALITY_SCALES, stride=1, tap_count=5, kernel_count=128)
BANKS = (SYLLABLE_SHAPES, WORD_SHAPES, MELODY_SHAPES, TIMBRE_SHAPES, BAND_SHAPES, FINE_SHAPES)
