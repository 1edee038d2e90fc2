"""Pitch and voicing from the autocorrelation of 40 ms windows, after decimation to 4 kHz."""

from functools import cache
from typing import NamedTuple

import numpy as np

from edge_ser.dsp.dft import DftPlan, compute_dft_power, get_dft_plan
from edge_ser.dsp.framing import FRAME_LENGTH, HOP_LENGTH, SAMPLE_RATE, split_frames
from edge_ser.typing import BoolArray, FloatArray

DECIMATION = 4
DECIMATED_RATE = SAMPLE_RATE // DECIMATION
WINDOW_LENGTH = 160
FFT_SIZE = 256
BIN_HZ = DECIMATED_RATE / FFT_SIZE
BIN_COUNT = 96
DFT_RADIX = 8
# Candidate periods in decimated samples, from 800 Hz to 60 Hz. The two lags at each end only serve
# interpolation, and round the count up to 128, for which the matrix product is faster.
LAG_STEP = 0.5
LAGS = np.arange(4, 68, LAG_STEP, dtype=np.float32)
CANDIDATE_LAGS = slice(2, -2)
# Costs per octave: of a longer period, and of the distance from the median beyond the tolerance.
OCTAVE_COST = 0.04
DISTANCE_COST = 0.25
TOLERANCE_OCTAVES = 0.4
VOICING_THRESHOLD = 0.42
# As fractions of the loudest frame's level, and of the frame's F0.
MIN_VOICED_LEVEL = 0.03
MAX_PITCH_STEP = 0.1
NEIGHBOUR_OFFSETS = np.array([[-1], [0], [1]])
# Maps three neighbours to the numerator and denominator of their parabola's vertex, in samples.
PARABOLA_MATRIX = np.array([[LAG_STEP / 2, 0, -LAG_STEP / 2], [1, -2, 1]], np.float32)


class PitchTrack(NamedTuple):
    """Each frame's best F0 candidate, its normalised autocorrelation and its voicing decision."""

    f0_hz: FloatArray
    periodicity: FloatArray
    voiced: BoolArray
    # Magnitudes that resolve the harmonics, shape (BIN_COUNT, frame_count), in steps of BIN_HZ.
    spectrum: FloatArray


class PitchTables(NamedTuple):
    """The tracker's constants."""

    # The decimation filter, one row per DECIMATION samples of delay.
    lowpass_taps: FloatArray
    # Shape (WINDOW_LENGTH, 1).
    window: FloatArray
    dft_plan: DftPlan
    # These map a magnitude spectrum to its autocorrelation, at lag 0 and at LAGS.
    level_weights: FloatArray
    autocorrelation_matrix: FloatArray
    # Row i has each lag's cost when the median lag is i. Row 0 has no distance cost.
    lag_costs: FloatArray


def _compute_lag_costs() -> FloatArray:
    octaves = np.log2(LAGS / LAGS[1])
    costs = np.full((len(LAGS), len(LAGS)), 9, np.float32)
    costs[:, CANDIDATE_LAGS] = OCTAVE_COST * octaves[CANDIDATE_LAGS]
    distances = np.abs(octaves - octaves[1:, None])
    costs[1:] += DISTANCE_COST * np.maximum(distances - TOLERANCE_OCTAVES, 0)
    return costs


@cache
def get_pitch_tables() -> PitchTables:
    taps = np.sinc((np.arange(16) - 7.5) / 4.4) * np.hamming(16)
    window = np.hanning(WINDOW_LENGTH + 2)[1:-1]
    bin_hz = np.arange(BIN_COUNT) * BIN_HZ
    cosines = np.cos(2 * np.pi / FFT_SIZE * np.outer(np.arange(BIN_COUNT), [0.0, *LAGS.tolist()]))
    bandpass = np.clip((bin_hz - 30) / 40, 0, 1) * np.clip(
        (BIN_COUNT * BIN_HZ - bin_hz) / 900, 0, 1
    )
    # Dividing by the window's autocorrelation removes the bias to short lags (Boersma, 1993).
    window_spectrum = np.abs(np.fft.rfft(window, FFT_SIZE))[:BIN_COUNT]
    window_spectrum[0] /= 2
    lag_bias = window_spectrum @ cosines
    matrix = bandpass[:, None] * cosines / np.maximum(lag_bias / lag_bias[0], 0.6)
    return PitchTables(
        (taps / taps.sum()).reshape(-1, DECIMATION).astype(np.float32),
        window[:, None].astype(np.float32),
        get_dft_plan(WINDOW_LENGTH, FFT_SIZE, BIN_COUNT, DFT_RADIX),
        matrix[:, 0].astype(np.float32),
        matrix[:, 1:].astype(np.float32),
        _compute_lag_costs(),
    )


def _decimate(samples: FloatArray, taps: FloatArray) -> FloatArray:
    """Decimate to 4 kHz, and pad so that the windows are centred on the 25 ms frames."""
    length = len(samples) // DECIMATION
    padding = (WINDOW_LENGTH - FRAME_LENGTH // DECIMATION) // 2
    row_length = length + 2 * padding + len(taps)
    partial_sums = np.zeros((len(taps), row_length), np.float32)
    blocks = samples[: length * DECIMATION].reshape(length, DECIMATION)
    np.matmul(taps, blocks.T, out=partial_sums[:, padding + 1 : padding + 1 + length])
    # A hop of one more than `row_length` advances each row by its delay.
    aligned = split_frames(partial_sums.ravel(), length + 2 * padding, row_length + 1)
    decimated: FloatArray = np.add.reduce(aligned)
    return decimated


def _interpolate_parabolic_peak(neighbours: FloatArray) -> FloatArray:
    """Return the vertex's offset from the middle row of `neighbours`, within half of LAG_STEP."""
    fraction = PARABOLA_MATRIX.dot(neighbours)
    offset = fraction[0] / np.minimum(fraction[1], -1e-6)
    clipped: FloatArray = np.minimum(np.maximum(offset, -LAG_STEP / 2), LAG_STEP / 2)
    return clipped


def _remove_isolated_frames(voiced: BoolArray, f0_hz: FloatArray) -> BoolArray:
    """Keep the voiced frames that have a voiced neighbour with a similar F0."""
    is_close = np.abs(f0_hz[1:] - f0_hz[:-1]) < MAX_PITCH_STEP * f0_hz[1:]
    is_continuous = np.zeros(len(f0_hz) + 1, bool)
    is_continuous[1:-1] = is_close & voiced[1:] & voiced[:-1]
    return is_continuous[1:] | is_continuous[:-1]


def track_pitch(samples: FloatArray, hop_length: int = HOP_LENGTH) -> PitchTrack:
    """Track an utterance's F0, reliably from 75 to 800 Hz. `hop_length` is a multiple of 4."""
    taps, window, dft_plan, level_weights, autocorrelation_matrix, lag_costs = get_pitch_tables()
    frames = split_frames(_decimate(samples, taps), WINDOW_LENGTH, hop_length // DECIMATION)
    # Magnitude instead of power flattens the formants, whose peaks would be mistaken for F0.
    spectrum = compute_dft_power(np.multiply(frames.T, window, order="C"), dft_plan)
    np.sqrt(spectrum, out=spectrum)
    level = level_weights.dot(spectrum) + 1e-12
    autocorrelation = (spectrum / level).T.dot(autocorrelation_matrix)
    row_offsets = np.arange(0, autocorrelation.size, len(LAGS))

    # Pass 1 finds the weighted median lag. Pass 2 penalises distance from it: fewer octave errors.
    scores = autocorrelation - lag_costs[0]
    peak_indices = scores.argmax(1)
    peaks = autocorrelation.take(row_offsets + peak_indices)
    frame_weights = level * np.maximum(peaks - VOICING_THRESHOLD, 1e-3)
    cumulative_weights = np.add.accumulate(np.bincount(peak_indices, frame_weights))
    median_index = cumulative_weights.searchsorted(cumulative_weights[-1] / 2)
    peak_indices = np.subtract(autocorrelation, lag_costs[median_index], out=scores).argmax(1)

    neighbours = autocorrelation.take(row_offsets + peak_indices + NEIGHBOUR_OFFSETS)
    f0_hz = DECIMATED_RATE / (LAGS.take(peak_indices) + _interpolate_parabolic_peak(neighbours))
    peaks, max_level = neighbours[1], level.item(level.argmax())
    voiced = (peaks > VOICING_THRESHOLD) & (level > MIN_VOICED_LEVEL * max_level)
    return PitchTrack(f0_hz, peaks, _remove_isolated_frames(voiced, f0_hz), spectrum)
