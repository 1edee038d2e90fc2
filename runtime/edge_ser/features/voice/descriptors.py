"""Low-level descriptors, with one row per descriptor and one column per 10 ms frame."""

from functools import cache
from typing import NamedTuple

import numpy as np

from edge_ser.dsp.framing import get_dct_matrix, get_mean_weights
from edge_ser.dsp.pitch import BIN_COUNT, BIN_HZ, track_pitch
from edge_ser.dsp.segment import Segment
from edge_ser.dsp.spectrum import MEL_BAND_COUNT, MEL_FLOOR, compute_spectrum
from edge_ser.typing import FloatArray, IntArray

MFCC_COUNT = 20
BAND_COUNT = 8
TELEPHONE_BAND_COUNT = 30  # mel bands
HEARING_FLOOR = 0.002
MIN_VOICED_FRAMES = 3
MIN_ENERGY_BIN = 12  # 190 Hz, which every microphone passes
_PASSBAND_WEIGHTS = np.ones(BIN_COUNT - MIN_ENERGY_BIN, np.float32)
# Multiplied by F0 in Hz, these give the spectrum bins of the first three harmonics.
HARMONIC_BINS_PER_HZ = np.array([[1], [2], [3]], np.float32) / BIN_HZ

PROSODY_NAMES = ("pitch", "loudness", "energy", "periodicity", "voicing")
QUALITY_NAMES = ("h1_h2", "h2_h3", "centroid", "flux")
BAND_NAMES = tuple(f"band{index}" for index in range(BAND_COUNT))
MFCC_NAMES = tuple(f"mfcc{index}" for index in range(MFCC_COUNT))
NAMES = PROSODY_NAMES + QUALITY_NAMES + BAND_NAMES + MFCC_NAMES
ROWS = {name: row for row, name in enumerate(NAMES)}
# These come from the pitch tracker or from its spectrum.
PITCH_DEPENDENT = ("pitch", "energy", "periodicity", "voicing", "h1_h2", "h2_h3")
SUBGROUPS = {
    **dict.fromkeys(("pitch", "periodicity", "voicing"), "pitch and voicing"),
    **dict.fromkeys(("energy", "h1_h2", "h2_h3"), "harmonics"),
    **dict.fromkeys(("loudness", "centroid", "flux"), "loudness and brightness"),
    **dict.fromkeys(BAND_NAMES, "band levels"),
    **dict.fromkeys(MFCC_NAMES[:8], "low MFCCs"),
    **dict.fromkeys(MFCC_NAMES[8:], "high MFCCs"),
}


class Descriptors(NamedTuple):
    """`centred` holds the contours of NAMES minus `means`. Pitch is in semitones above 100 Hz."""

    centred: FloatArray
    means: FloatArray
    voicing: FloatArray  # 1 for a voiced frame, else 0
    voiced_indices: IntArray


def get_row_indices(*names: str) -> IntArray:
    return np.array([ROWS[name] for name in names])


@cache
def get_mel_projections() -> tuple[FloatArray, FloatArray]:
    """Return matrices from log-mel to band levels and MFCCs, and from mel to moments 0 and 1."""
    width = MEL_BAND_COUNT // BAND_COUNT
    band_means = np.repeat(np.eye(BAND_COUNT, dtype=np.float32), width, axis=1) / width
    offsets = np.arange(TELEPHONE_BAND_COUNT) - TELEPHONE_BAND_COUNT / 2
    moments = np.array([np.ones_like(offsets), offsets], np.float32)
    return np.vstack((band_means, get_dct_matrix(MEL_BAND_COUNT, MFCC_COUNT).T)), moments


def _compute_spectral_contours(segment: Segment) -> FloatArray:
    """Return the contours of NAMES, with zeros for those in PITCH_DEPENDENT."""
    envelope_matrix, moment_matrix = get_mel_projections()
    mel, log_mel, _ = segment.compute_once(compute_spectrum)
    frame_count = mel.shape[1]
    contours = np.zeros((len(NAMES), frame_count), np.float32)
    envelope_matrix.dot(log_mel, contours[ROWS["band0"] :])

    # The fourth root of power approximates perceived loudness, and is far faster than a cube root.
    compressed_mel = mel[:TELEPHONE_BAND_COUNT] + HEARING_FLOOR
    np.sqrt(np.sqrt(compressed_mel, out=compressed_mel), out=compressed_mel)
    compressed_mel -= HEARING_FLOOR**0.25
    moments = moment_matrix.dot(compressed_mel)
    total, first_moment = moments[0], moments[1]
    mean_total = float(total.dot(get_mean_weights(frame_count))) + 1e-4
    np.divide(total, mean_total, out=contours[ROWS["loudness"]])
    # The centroid is relative to the middle band, and this term shrinks it in quiet frames.
    total += 0.2 * mean_total
    np.divide(first_moment, total, out=contours[ROWS["centroid"]])
    compressed_mel /= total
    flux = contours[ROWS["flux"]]
    # Differencing the flattened array is faster. It is wrong only in column 0, which is replaced.
    flattened = compressed_mel.ravel()
    np.abs(flattened[1:] - flattened[:-1], out=flattened[1:])
    moment_matrix[0].dot(compressed_mel, flux)
    flux[0] = flux[1]
    return contours


def _centre_contours(contours: FloatArray, voiced_indices: IntArray) -> Descriptors:
    means = contours.dot(get_mean_weights(contours.shape[1]))
    return Descriptors(contours - means[:, None], means, contours[ROWS["voicing"]], voiced_indices)


def _compute_without_pitch(segment: Segment) -> Descriptors:
    return _centre_contours(_compute_spectral_contours(segment), np.zeros(1, np.intp))


def _compute_with_pitch(segment: Segment) -> Descriptors:
    contours = _compute_spectral_contours(segment)
    track = track_pitch(segment.samples)
    contours[ROWS["periodicity"]], contours[ROWS["voicing"]] = track.periodicity, track.voiced
    voiced_indices = track.voiced.nonzero()[0]
    if len(voiced_indices) < MIN_VOICED_FRAMES:
        voiced_indices = np.sort(track.periodicity.argsort(kind="stable")[-MIN_VOICED_FRAMES:])
    frame_count = contours.shape[1]
    frame_indices = np.arange(frame_count)
    semitones = 12 * np.log2(track.f0_hz.take(voiced_indices) / 100)
    contours[ROWS["pitch"]] = np.interp(frame_indices, voiced_indices, semitones)

    power = _PASSBAND_WEIGHTS.dot(np.square(track.spectrum[MIN_ENERGY_BIN:]))
    mean_power = float(power.dot(get_mean_weights(frame_count))) + 1e-22
    np.log(power / mean_power + MEL_FLOOR, out=contours[ROWS["energy"]])
    bins = np.minimum(HARMONIC_BINS_PER_HZ * track.f0_hz + 0.5, BIN_COUNT - 1).astype(np.intp)
    harmonics = track.spectrum.take(bins * frame_count + frame_indices)
    levels = np.log(harmonics + (0.01 * np.sqrt(power) + 1e-9))
    ratios = contours[ROWS["h1_h2"] : ROWS["h2_h3"] + 1]
    np.multiply(levels[:-1] - levels[1:], contours[ROWS["voicing"]], out=ratios)
    return _centre_contours(contours, voiced_indices)


def get_descriptors(segment: Segment, tracks_pitch: bool) -> Descriptors:
    """Return the cached descriptors. Without `tracks_pitch`, PITCH_DEPENDENT rows are zero."""
    return segment.compute_once(_compute_with_pitch if tracks_pitch else _compute_without_pitch)
