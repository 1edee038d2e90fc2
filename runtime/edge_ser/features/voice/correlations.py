"""Normalised cross-correlations between descriptor contours, at fixed lags.

They are invariant to a microphone's frequency response and to a speaker's dynamic range.
"""

from functools import partial

import numpy as np

from edge_ser.dsp.framing import HOP_LENGTH, SAMPLE_RATE, get_mean_weights, split_frames
from edge_ser.dsp.segment import Segment
from edge_ser.features.group import FeatureGroup, SharedAnalysis, Subset
from edge_ser.features.voice import descriptors
from edge_ser.features.voice.descriptors import MFCC_NAMES, PITCH_DEPENDENT, SUBGROUPS
from edge_ser.typing import BoolArray, FloatArray, IntArray

DELTA_FRAMES = 2
MAX_LAG_FRAMES = 12
NORM_EPSILON = 1e-4

# The descriptors that contribute their level, their delta and their half-wave rectified delta.
# Each tuple is a prefix of the next.
_PROSODY = ("pitch", "loudness", "periodicity")
RECTIFIED_SOURCES = _PROSODY + MFCC_NAMES[:3]
DELTA_SOURCES = _PROSODY + MFCC_NAMES[:6]
LEVEL_SOURCES = (*DELTA_SOURCES, "h1_h2", "flux", *MFCC_NAMES[6:13])
LEVEL_ROWS = descriptors.get_row_indices(*LEVEL_SOURCES)

# Each maps a contour's name to its descriptor. `_SOURCES` is in the row order of unit contours.
_DELTAS = {f"{name}_change": name for name in DELTA_SOURCES}
_RECTIFIED = {f"{name}_{sign}": name for sign in ("rise", "fall") for name in RECTIFIED_SOURCES}
_SOURCES = {name: name for name in LEVEL_SOURCES} | _DELTAS | _RECTIFIED


def compute_unit_contours(tracks_pitch: bool, segment: Segment) -> FloatArray:
    """Return unit-norm contours, zero-padded by MAX_LAG_FRAMES columns and by one row."""
    levels = descriptors.get_descriptors(segment, tracks_pitch).centred.take(LEVEL_ROWS, axis=0)
    delta_row, frame_count = levels.shape
    rise_row = delta_row + len(DELTA_SOURCES)
    fall_row = rise_row + len(RECTIFIED_SOURCES)
    delta_count = frame_count - DELTA_FRAMES

    contours = np.zeros((len(_SOURCES) + 1, frame_count + MAX_LAG_FRAMES), np.float32)
    contours[:delta_row, :frame_count] = levels
    inputs = levels[: len(DELTA_SOURCES)]
    np.subtract(
        inputs[:, DELTA_FRAMES:],
        inputs[:, :delta_count],
        out=contours[delta_row:rise_row, :delta_count],
    )
    deltas = contours[delta_row : delta_row + len(RECTIFIED_SOURCES)]
    rises = np.maximum(deltas, 0, out=contours[rise_row:fall_row])
    np.subtract(rises, deltas, out=contours[fall_row:-1])
    rectified = contours[rise_row:-1, :delta_count]
    rectified -= (rectified @ get_mean_weights(delta_count))[:, None]
    mean_squares = np.square(contours).dot(get_mean_weights(contours.shape[1]))
    contours /= np.sqrt(mean_squares * contours.shape[1] + NORM_EPSILON)[:, None]
    return contours


# Keyed by `tracks_pitch`. Segments cache by function identity, so these are created once.
_UNIT_CONTOURS = {flag: partial(compute_unit_contours, flag) for flag in (False, True)}


class Correlations:
    """Correlations of every pair of contours at `lags` frames. Their rows must be contiguous."""

    def __init__(
        self, group_id: str, title: str, contour_names: tuple[str, ...], lags: tuple[int, ...]
    ) -> None:
        rows = {name: list(_SOURCES).index(name) for name in contour_names}
        first_row, row_count = min(rows.values()), len(rows)
        self.rows, self._lags = slice(first_row, first_row + row_count), np.array(lags)
        indices, names, subgroups, pitch_mask = [], [], [], []
        for lag_index, lag in enumerate(lags):
            relation = f"{1000 * HOP_LENGTH * lag // SAMPLE_RATE}ms_after" if lag else "with"
            for later_index, later in enumerate(contour_names):
                product_row = lag_index * row_count + rows[later] - first_row
                # At lag 0, the matrix is symmetric and its diagonal is 1.
                for earlier in contour_names if lag else contour_names[:later_index]:
                    indices.append(product_row * row_count + rows[earlier] - first_row)
                    names.append(f"{later}_{relation}_{earlier}")
                    subgroups.append(SUBGROUPS[_SOURCES[earlier]])
                    pitch_mask.append(
                        _SOURCES[later] in PITCH_DEPENDENT or _SOURCES[earlier] in PITCH_DEPENDENT
                    )
        # Each feature's index in the flattened (lag, later, earlier) products.
        self._flat_indices = np.array(indices)
        self.group = FeatureGroup(
            group_id,
            title,
            tuple(names),
            self._select_subset(np.ones(len(names), bool), tracks_pitch=True)[0],
            tuple(subgroups),
            {SharedAnalysis.PITCH: np.array(pitch_mask), SharedAnalysis.UNIT_CONTOURS: True},
            self._select_subset,
        )

    def get_products(self, indices: IntArray) -> tuple[IntArray, IntArray]:
        """Return the lags that the features at `indices` use, and their flat indices for those."""
        product_size = (self.rows.stop - self.rows.start) ** 2
        lag_indices, offsets = np.divmod(self._flat_indices[indices], product_size)
        is_used = np.bincount(lag_indices, minlength=len(self._lags)) > 0
        return self._lags[is_used], (is_used.cumsum() - 1)[lag_indices] * product_size + offsets

    def _select_subset(self, selected: BoolArray, tracks_pitch: bool) -> Subset:
        indices = np.flatnonzero(selected)
        return partial(self._compute, *self.get_products(indices), tracks_pitch), indices

    def _compute(
        self, lags: IntArray, flat_indices: IntArray, tracks_pitch: bool, segment: Segment
    ) -> FloatArray:
        contours = segment.compute_once(_UNIT_CONTOURS[tracks_pitch])
        earlier = contours[self.rows]
        # Zero padding makes a lag a shift of the flattened array, so one product covers all lags.
        later = split_frames(contours[self.rows.start :].ravel(), earlier.size, 1)[lags]
        products: FloatArray = later.reshape(-1, contours.shape[1]).dot(earlier.T)
        return products.take(flat_indices)


SIMULTANEOUS = Correlations(
    "correlations", "correlations", (*_PROSODY, "h1_h2", "flux", *MFCC_NAMES[:13]), (0,)
)
LAGGED = (
    Correlations(
        "lagged_correlations", "lagged correlations", DELTA_SOURCES, (2, 5, MAX_LAG_FRAMES)
    ),
    Correlations(
        "change_correlations", "correlations of changes", tuple(_DELTAS), (0, 1, 3, 6, 10)
    ),
    Correlations(
        "rise_fall_correlations", "correlations of rises and falls", tuple(_RECTIFIED), (0, 3, 7)
    ),
)
