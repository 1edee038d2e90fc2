"""Frames, spectra and filter banks. Audio is float32 at 16 kHz, and lengths are in samples."""

from functools import cache, lru_cache

import numpy as np

from edge_ser.typing import FloatArray

SAMPLE_RATE = 16000
FRAME_LENGTH = 400
HOP_LENGTH = 160
FFT_SIZE = 512
PRE_EMPHASIS = 0.97


def apply_pre_emphasis(samples: FloatArray) -> FloatArray:
    """Return y[n] = x[n] - PRE_EMPHASIS * x[n - 1], with x[-1] = x[0]."""
    emphasised = np.empty_like(samples)
    emphasised[0] = samples[0] * (1 - PRE_EMPHASIS)
    np.multiply(samples[:-1], -PRE_EMPHASIS, out=emphasised[1:])
    emphasised[1:] += samples[1:]
    return emphasised


def split_frames(samples: FloatArray, frame_length: int, hop_length: int) -> FloatArray:
    """Return a view of the complete frames, shape (frame_count, frame_length)."""
    samples = np.ascontiguousarray(samples)
    frame_count = max(0, 1 + (len(samples) - frame_length) // hop_length)
    strides = (hop_length * samples.itemsize, samples.itemsize)
    # The constructor checks bounds, and is ten times as fast as numpy.lib.stride_tricks.
    return np.ndarray((frame_count, frame_length), samples.dtype, samples, 0, strides)


@lru_cache(maxsize=1024)
def get_mean_weights(count: int) -> FloatArray:
    """Return the vector whose dot product is a mean, which is twice as fast as a reduction."""
    return np.full(count, 1 / count, np.float32)


@cache
def get_hamming_window(length: int) -> FloatArray:
    """Return the periodic Hamming window."""
    return np.hamming(length + 1)[:-1].astype(np.float32)


def compute_magnitude_spectrum(frames: FloatArray, window: FloatArray, fft_size: int) -> FloatArray:
    """Return the unscaled DFT's magnitudes, shape (frame_count, fft_size // 2 + 1)."""
    allocate = np.empty if fft_size == len(window) else np.zeros
    padded = allocate((len(frames), fft_size), np.float32)
    # Only norm="forward" keeps numpy's FFT in float32, so the window cancels its 1 / fft_size.
    # On overlapping frames, einsum is twice as fast as multiply.
    np.einsum(
        "ij,j->ij", frames, window * fft_size, out=padded[:, : len(window)], casting="same_kind"
    )
    spectrum = np.fft.rfft(padded, norm="forward")
    del padded  # The result then reuses its memory, which is still in the CPU cache.
    magnitudes: FloatArray = np.abs(spectrum.astype(np.complex64, copy=False))
    return magnitudes


def compute_power_spectrum(frames: FloatArray, window: FloatArray, fft_size: int) -> FloatArray:
    """Return the squared magnitudes, shape (frame_count, fft_size // 2 + 1)."""
    magnitudes = compute_magnitude_spectrum(frames, window, fft_size)
    return np.multiply(magnitudes, magnitudes, out=magnitudes)


@cache
def get_mel_filterbank(band_count: int, fft_size: int, min_hz: float, max_hz: float) -> FloatArray:
    """Return Slaney's triangular filters of unit area, shape (fft_size // 2 + 1, band_count)."""
    # The scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
    log_step = np.log(6.4) / 27
    min_mel, max_mel = (
        hz * 0.015 if hz < 1000 else 15 + np.log(hz / 1000) / log_step for hz in (min_hz, max_hz)
    )
    edges_mel = np.linspace(min_mel, max_mel, band_count + 2)
    edges_hz = np.where(
        edges_mel < 15, edges_mel / 0.015, 1000 * np.exp(log_step * (edges_mel - 15))
    )
    left, centre, right = edges_hz[:-2], edges_hz[1:-1], edges_hz[2:]
    bin_hz = np.arange(fft_size // 2 + 1)[:, None] * SAMPLE_RATE / fft_size
    triangles = np.minimum((bin_hz - left) / (centre - left), (right - bin_hz) / (right - centre))
    filters: FloatArray = (np.maximum(triangles, 0) * 2 / (right - left)).astype(np.float32)
    return filters


@cache
def get_dct_matrix(band_count: int, coefficient_count: int) -> FloatArray:
    """Return the orthonormal DCT-II basis, shape (band_count, coefficient_count)."""
    phases = np.outer(np.arange(band_count) + 0.5, np.arange(coefficient_count))
    basis = np.cos(np.pi / band_count * phases)
    basis[:, 0] *= np.sqrt(0.5)
    matrix: FloatArray = (basis * np.sqrt(2 / band_count)).astype(np.float32)
    return matrix
