"""Linear predictive coding (LPC) and formant estimation. Frames are rows."""

import numpy as np

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.typing import FloatArray

MIN_FORMANT_HZ = 90
MAX_BANDWIDTH_HZ = 700


def compute_lpc(power_spectra: FloatArray, order: int) -> FloatArray:
    """Return a1 to a_order of A(z) = 1 + a1/z + ..., by the Levinson-Durbin recursion."""
    autocorrelation = np.fft.irfft(power_spectra.astype(np.float64))[:, : order + 1]
    # White-noise correction keeps the recursion stable on silence and on pure tones.
    error = autocorrelation[:, 0] * (1 + 1e-6) + 1e-12
    coefficients = np.zeros((len(power_spectra), order))
    for step in range(order):
        previous = coefficients[:, :step]
        prediction = (previous * autocorrelation[:, step:0:-1]).sum(axis=1)
        reflection = -(autocorrelation[:, step + 1] + prediction) / error
        previous += reflection[:, None] * previous[:, ::-1]
        coefficients[:, step] = reflection
        error *= 1 - reflection**2
    return coefficients


def estimate_formants(coefficients: FloatArray, formant_count: int) -> FloatArray:
    """Return the lowest formants' frequencies, then bandwidths, in Hz; skip frames with too few."""
    frame_count, order = coefficients.shape
    companions = np.tile(np.eye(order, k=-1), (frame_count, 1, 1))
    companions[:, 0] = -coefficients
    poles = np.linalg.eigvals(companions)
    frequencies = np.angle(poles) * SAMPLE_RATE / (2 * np.pi)
    bandwidths = -np.log(np.abs(poles) + 1e-12) * SAMPLE_RATE / np.pi
    is_formant = (poles.imag > 0) & (frequencies > MIN_FORMANT_HZ) & (bandwidths < MAX_BANDWIDTH_HZ)
    indices = np.where(is_formant, frequencies, np.inf).argsort(axis=1)[:, :formant_count]
    columns = [np.take_along_axis(values, indices, axis=1) for values in (frequencies, bandwidths)]
    formants: FloatArray = np.hstack(columns)[is_formant.sum(axis=1) >= formant_count]
    return formants
