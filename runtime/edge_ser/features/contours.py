"""The contours and statistics that the two papers' feature sets share. Frames are rows."""

from collections.abc import Callable, Sequence

import numpy as np

from edge_ser.dsp import framing
from edge_ser.dsp.framing import FFT_SIZE, FRAME_LENGTH, SAMPLE_RATE
from edge_ser.dsp.pitch import PitchTrack
from edge_ser.dsp.segment import Segment
from edge_ser.features.group import Extractor, FeatureGroup, SharedAnalysis
from edge_ser.typing import BoolArray, FloatArray, IntArray

MEL_BAND_COUNT = 26
# Keeps the logarithm of digital silence finite, far below any band of speech at RMS 1.
POWER_FLOOR = 1e-8
STATISTICS: dict[str, Callable[..., FloatArray]] = {
    "max": np.max,
    "min": np.min,
    "median": np.median,
    "mean": np.mean,
    "variance": np.var,
}


def make_statistics_group(
    group_id: str,
    title: str,
    column_names: Sequence[str],
    compute_contour: Extractor,
    statistics: tuple[str, ...] = tuple(STATISTICS),
    *,
    requires_pitch: bool = False,
) -> FeatureGroup:
    """Return a group of `statistics` of each contour column, all zero for an empty contour."""
    names = tuple(f"{column}_{statistic}" for column in column_names for statistic in statistics)

    def compute(segment: Segment) -> FloatArray:
        contour = compute_contour(segment)
        if not len(contour):
            return np.zeros(len(names))
        return np.array([STATISTICS[name](contour, axis=0) for name in statistics]).T.ravel()

    subgroups = tuple(column for column in column_names for _ in statistics)
    requires = {SharedAnalysis.PITCH: requires_pitch}
    return FeatureGroup(group_id, title, names, compute, subgroups, requires)


def compute_spectrogram(segment: Segment, hop_length: int) -> FloatArray:
    """Return power spectra of pre-emphasised 25 ms Hamming frames, shape (frames, bins)."""
    samples = framing.apply_pre_emphasis(segment.samples)
    frames = framing.split_frames(samples, FRAME_LENGTH, hop_length)
    window = framing.get_hamming_window(FRAME_LENGTH)
    return framing.compute_power_spectrum(frames, window, FFT_SIZE)


def compute_mfccs(spectrogram: FloatArray, mfcc_count: int) -> FloatArray:
    """Return the first `mfcc_count` MFCCs (Yue et al., equation 2, with an orthonormal DCT)."""
    mel = spectrogram @ framing.get_mel_filterbank(MEL_BAND_COUNT, FFT_SIZE, 0.0, SAMPLE_RATE / 2)
    dct = framing.get_dct_matrix(MEL_BAND_COUNT, mfcc_count)
    mfccs: FloatArray = np.log(mel + POWER_FLOOR) @ dct
    return mfccs


def compute_deltas(contour: FloatArray) -> FloatArray:
    """Return the least-squares slope over five frames, with the edge frames repeated."""
    padded = contour[np.arange(-2, len(contour) + 2).clip(0, len(contour) - 1)]
    deltas: FloatArray = (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10
    return deltas


def get_voiced_f0(track: PitchTrack) -> FloatArray:
    return track.f0_hz[track.voiced]


def compute_f0_deltas(track: PitchTrack) -> FloatArray:
    """Return the F0 difference in Hz between each pair of adjacent voiced frames."""
    return np.diff(track.f0_hz)[track.voiced[1:] & track.voiced[:-1]]


def compute_run_lengths(mask: BoolArray) -> IntArray:
    """Return the length of each run of consecutive true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[1::2] - edges[::2]


def compute_mean_run_length(mask: BoolArray) -> float:
    return int(mask.sum()) / max(1, len(compute_run_lengths(mask)))
