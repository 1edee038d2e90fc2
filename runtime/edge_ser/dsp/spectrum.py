"""A segment's spectrogram in 25 ms frames, used by the detector and the default features."""

from functools import cache
from typing import NamedTuple

import numpy as np

from edge_ser.dsp import framing
from edge_ser.dsp.framing import FRAME_LENGTH, HOP_LENGTH, SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.typing import FloatArray

MEL_BAND_COUNT = 40
MEL_RANGE_HZ = (60.0, 7400.0)
# 20 dB below the mean power. It masks noise and reverberation, which a model would otherwise fit.
MEL_FLOOR = 0.01
# From 200 Hz to 2.8 kHz, in bins of 40 Hz.
PARTIAL_BINS = slice(5, 71)
MEL_BLOCK_BANDS = 16


class Spectrum(NamedTuple):
    # Power normalised to a mean of 1, shape (MEL_BAND_COUNT, frame_count).
    mel: FloatArray
    # log(mel + MEL_FLOOR).
    log_mel: FloatArray
    # Magnitudes of PARTIAL_BINS on the same scale, one row for every second frame.
    partials: FloatArray


@cache
def _get_mel_blocks() -> list[tuple[slice, slice, FloatArray]]:
    """Return the filter bank as blocks of (bands, bins, filters), which omit most of its zeros."""
    filters = framing.get_mel_filterbank(MEL_BAND_COUNT, FRAME_LENGTH, *MEL_RANGE_HZ).T
    blocks = []
    for start in range(0, MEL_BAND_COUNT, MEL_BLOCK_BANDS):
        bands = slice(start, start + MEL_BLOCK_BANDS)
        used_bins = np.flatnonzero(filters[bands].any(axis=0)).tolist()
        bins = slice(used_bins[0], used_bins[-1] + 1)
        blocks.append((bands, bins, filters[bands, bins].copy()))
    return blocks


def compute_spectrum(segment: Segment) -> Spectrum:
    emphasised = framing.apply_pre_emphasis(segment.samples)
    frames = framing.split_frames(emphasised, FRAME_LENGTH, HOP_LENGTH)
    window = framing.get_hamming_window(FRAME_LENGTH)
    magnitudes = framing.compute_magnitude_spectrum(frames, window, FRAME_LENGTH)
    partials = magnitudes[::2, PARTIAL_BINS].copy()
    power = np.square(magnitudes, out=magnitudes).T
    mel = np.empty((MEL_BAND_COUNT, len(frames)), np.float32)
    for bands, bins, filters in _get_mel_blocks():
        np.matmul(filters, power[bins], out=mel[bands])
    gain = mel.size / (float(np.add.reduce(mel, axis=None)) + 1e-20)
    mel *= gain
    partials *= (gain / (SAMPLE_RATE / FRAME_LENGTH)) ** 0.5
    log_mel = mel + MEL_FLOOR
    return Spectrum(mel, np.log(log_mel, out=log_mel), partials)
