"""Statistical functionals of each descriptor's distribution and dynamics."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np

from edge_ser.dsp.framing import HOP_LENGTH, SAMPLE_RATE, compute_power_spectrum
from edge_ser.features.group import FeatureGroup, SharedAnalysis, Subset
from edge_ser.features.voice.descriptors import (
    NAMES,
    PITCH_DEPENDENT,
    ROWS,
    SUBGROUPS,
    Descriptors,
    get_descriptors,
    get_row_indices,
)
from edge_ser.typing import BoolArray, FloatArray, IntArray

PERCENTILE_RANKS = (5, 25, 50, 75, 95)
LOUDNESS_LEVELS = ("quiet", "middling", "loud")
DCT_TERM_COUNT = 4
MODULATION_HZ = (0.7, 1.4, 2.8, 4.5, 7, 11, 18, 30)
MODULATION_FFT_SIZE = 512
FADE_FRAMES = 6
VOICED_STATISTICS = ("voiced_mean", "voiced_deviation", "roughness")


@lru_cache(maxsize=1024)
def get_percentile_indices(count: int) -> IntArray:
    """Return the index of each of PERCENTILE_RANKS among `count` sorted values."""
    return np.array([round(rank * (count - 1) / 100) for rank in PERCENTILE_RANKS])


def compute_moments(descriptors: Descriptors, rows: IntArray) -> FloatArray:
    """Return means and log standard deviations, over all frames and over voiced frames."""
    centred, voiced_indices = descriptors.centred.take(rows, 0), descriptors.voiced_indices
    weights = np.zeros((2, centred.shape[1]), np.float32)
    weights[0] = 1 / centred.shape[1]
    weights[1].put(voiced_indices, 1 / len(voiced_indices))
    voiced_means = centred.dot(weights[1])
    variances = weights.dot(np.square(centred, out=centred).T)
    variances[1] -= voiced_means * voiced_means
    log_deviations = np.log(np.abs(variances.ravel()) + 1e-3) / 2
    return np.concatenate((descriptors.means.take(rows), voiced_means, log_deviations))


def compute_percentiles(descriptors: Descriptors, rows: IntArray) -> FloatArray:
    """Return percentiles relative to the mean."""
    ordered = descriptors.centred.take(rows, 0)
    ordered.sort()
    return ordered.take(get_percentile_indices(ordered.shape[1]), 1).ravel()


def compute_changes(descriptors: Descriptors, rows: IntArray) -> FloatArray:
    """Return the log RMS of the 20 ms difference, and of the voiced frames' second difference."""
    centred = descriptors.centred[rows]
    deltas = centred[:, 1:] - centred[:, :-1]
    change, roughness = deltas[:, 1:] + deltas[:, :-1], deltas[:, 1:] - deltas[:, :-1]
    weights = descriptors.voicing[1:-1] + 1e-3
    change_power = np.add.reduce(change * change, axis=1) / len(weights)
    roughness_power = (roughness * roughness) @ weights / weights.sum()
    log_rms: FloatArray = np.log(np.concatenate((change_power, roughness_power)) + 1e-4) / 2
    return log_rms


@lru_cache(maxsize=512)
def _get_frame_weights(frame_count: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return triangular weights for LOUDNESS_LEVELS, a DCT basis and a trapezoidal window."""
    positions = (np.arange(frame_count, dtype=np.float32)[:, None] + 0.5) / frame_count
    levels = np.arange(len(LOUDNESS_LEVELS), dtype=np.float32)
    triangles = np.maximum(0, 1 - np.abs(positions * (len(levels) - 1) - levels))
    cosines = np.cos(np.pi * positions * np.arange(1, DCT_TERM_COUNT + 1, dtype=np.float32))
    window = np.minimum(1, np.minimum(positions, 1 - positions)[:, 0] * (frame_count / FADE_FRAMES))
    return triangles / triangles.sum(axis=0), cosines / frame_count, window[:MODULATION_FFT_SIZE]


def compute_means_by_loudness(descriptors: Descriptors, rows: IntArray) -> FloatArray:
    """Return means at each of LOUDNESS_LEVELS. Noise and reverberation spare the loud frames."""
    order = descriptors.centred[ROWS["loudness"]].argsort(kind="stable")
    level_weights, _, _ = _get_frame_weights(len(order))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    means: FloatArray = descriptors.centred.take(rows, 0).dot(level_weights.take(ranks, 0)).ravel()
    return means


def compute_contour_dct(descriptors: Descriptors, rows: IntArray) -> FloatArray:
    """Return low-order DCT terms, which describe each contour's trend over the segment."""
    centred = descriptors.centred[rows]
    _, dct_basis, _ = _get_frame_weights(centred.shape[1])
    return (centred @ dct_basis).ravel()


@cache
def get_modulation_filterbank() -> FloatArray:
    """Return triangular filters centred on MODULATION_HZ, shape (bins, bands)."""
    bin_hz = SAMPLE_RATE / HOP_LENGTH / MODULATION_FFT_SIZE
    octaves = np.log2(np.arange(MODULATION_FFT_SIZE // 2 + 1) * bin_hz + 1e-3)
    centres = np.log2(MODULATION_HZ)
    filters = [np.interp(octaves, centres, one_hot) for one_hot in np.eye(len(centres))]
    return np.array(filters, np.float32).T / MODULATION_FFT_SIZE


def compute_modulations(descriptors: Descriptors, rows: IntArray) -> FloatArray:
    """Return each contour's log modulation spectrum, from the phrase rate up to tremor."""
    contours = descriptors.centred[rows, :MODULATION_FFT_SIZE]
    frame_count = contours.shape[1]
    _, _, window = _get_frame_weights(frame_count)
    power = compute_power_spectrum(contours, window, MODULATION_FFT_SIZE)
    levels: FloatArray = np.log(power @ get_modulation_filterbank() / frame_count + 1e-5).ravel()
    return levels


def _make_group(
    group_id: str,
    title: str,
    functional: Callable[[Descriptors, IntArray], FloatArray],
    descriptor_names: Sequence[str],
    statistics: Sequence[str],
    *,
    order_by_statistic: bool = False,
) -> FeatureGroup:
    """Return a group with one feature per descriptor and statistic."""
    pairs = [(name, statistic) for name in descriptor_names for statistic in statistics]
    if order_by_statistic:
        pairs.sort(key=lambda pair: statistics.index(pair[1]))
    feature_rows = get_row_indices(*(name for name, _ in pairs))

    def select_subset(selected: BoolArray, tracks_pitch: bool) -> Subset:
        rows = np.array(sorted(set(feature_rows[selected].tolist())))
        indices = np.flatnonzero((feature_rows[:, None] == rows).any(axis=1))
        return lambda segment: functional(get_descriptors(segment, tracks_pitch), rows), indices

    compute, _ = select_subset(np.ones(len(pairs), bool), tracks_pitch=True)
    pitch_mask = [name in PITCH_DEPENDENT or kind in VOICED_STATISTICS for name, kind in pairs]
    return FeatureGroup(
        group_id,
        title,
        tuple(map("_".join, pairs)),
        compute,
        subgroups=tuple(SUBGROUPS[name] for name, _ in pairs),
        requires={SharedAnalysis.PITCH: np.array(pitch_mask)},
        select_subset=select_subset,
    )


_COARSE_NAMES = NAMES[: ROWS["mfcc5"]]

MOMENTS = _make_group(
    "moments",
    "moments",
    compute_moments,
    NAMES,
    ("mean", "voiced_mean", "deviation", "voiced_deviation"),
    order_by_statistic=True,
)
PERCENTILES = _make_group(
    "percentiles",
    "percentiles",
    compute_percentiles,
    [name for name in NAMES if name != "voicing"],  # voicing is binary
    [f"p{rank}" for rank in PERCENTILE_RANKS],
)
CHANGES = _make_group(
    "changes", "changes", compute_changes, NAMES, ("change", "roughness"), order_by_statistic=True
)
MEANS_BY_LOUDNESS = _make_group(
    "means_by_loudness",
    "means by loudness",
    compute_means_by_loudness,
    NAMES,
    [f"when_{level}" for level in LOUDNESS_LEVELS],
)
CONTOURS = _make_group(
    "contours",
    "contours",
    compute_contour_dct,
    _COARSE_NAMES,
    [f"contour{index + 1}" for index in range(DCT_TERM_COUNT)],
)
MODULATIONS = _make_group(
    "modulations",
    "modulations",
    compute_modulations,
    [name for name in _COARSE_NAMES if name not in ("h1_h2", "h2_h3", "flux", "voicing", "mfcc0")],
    [f"modulation_{hz}hz" for hz in MODULATION_HZ],
)
