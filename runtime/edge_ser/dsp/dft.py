"""The DFT as one Cooley-Tukey step, which is two matrix products over all frames at once.

It takes a sixth of the operations of a full DFT matrix. It is faster than numpy's FFT when frames
are zero-padded and only the low bins are used, and far faster than ONNX Runtime's STFT.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from edge_ser.typing import FloatArray, IntArray


class DftPlan(NamedTuple):
    """The matrices for sample `radix * n1 + n2` and bin `k1 + k2 * fft_size / radix`."""

    # Maps n1 to (k1, real or imaginary).
    first_matrix: FloatArray
    # For each k1, maps (real or imaginary, n2) to (real or imaginary, k2).
    second_matrices: FloatArray
    # Each bin's index in the flattened (k1, k2).
    bin_rows: IntArray


@cache
def get_dft_plan(frame_length: int, fft_size: int, bin_count: int, radix: int) -> DftPlan:
    """Plan the first `bin_count` bins. `radix` must divide `frame_length` and `fft_size`."""
    sub_size = fft_size // radix
    n1, n2 = np.arange(frame_length // radix), np.arange(radix)
    # The input is real, so negative k2 give the magnitudes of the bins with higher k1.
    k2_limit = min(-(-bin_count // sub_size), radix // 2)
    k1, k2 = np.arange(sub_size // 2 + 1), np.arange(-k2_limit, k2_limit)
    bins = k1[:, None] + sub_size * k2
    first = np.exp(-2j * np.pi / sub_size * np.outer(k1, n1))
    second = np.exp(-2j * np.pi / fft_size * bins[:, :, None] * n2)
    return DftPlan(
        np.stack((first.real, first.imag), axis=1).reshape(-1, len(n1)).astype(np.float32),
        np.block([[second.real, -second.imag], [second.imag, second.real]]).astype(np.float32),
        np.unique(np.abs(bins), return_index=True)[1][:bin_count],
    )


def compute_dft_power(frames: FloatArray, plan: DftPlan) -> FloatArray:
    """Map windowed frames, shape (frame_length, frame_count), to shape (bin_count, frame_count)."""
    first_matrix, second_matrices, bin_rows = plan
    k1_count, frame_count = len(second_matrices), frames.shape[1]
    sub_spectra = first_matrix.dot(frames.reshape(first_matrix.shape[1], -1))
    parts = second_matrices @ sub_spectra.reshape(k1_count, -1, frame_count)
    squares = np.square(parts, out=parts).reshape(k1_count, 2, -1)
    power: FloatArray = (squares[:, 0] + squares[:, 1]).reshape(-1, frame_count).take(bin_rows, 0)
    return power
