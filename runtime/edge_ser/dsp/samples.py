"""Validation of input samples, and conversion to float32 with a full scale of 1."""

from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from edge_ser.errors import SerError
from edge_ser.typing import Array, FloatArray

# Far above unscaled 32-bit PCM, yet small enough that a segment's energy is finite in float32.
MAX_SAMPLE_MAGNITUDE = 1e12


def validate_mono(samples: ArrayLike) -> Array:
    """Return `samples` as a 1-D array, or raise a SerError that says what to pass."""
    # Fast path: the checks below would add a tenth to the time that a silent stream takes.
    if type(samples) is np.ndarray and samples.ndim == 1:
        return samples
    if isinstance(samples, str | PathLike):
        raise SerError("samples must be numbers, not a path: read a file with predict_file(path)")
    if isinstance(samples, bytes | bytearray | memoryview) and memoryview(samples).format == "B":
        raise SerError(
            'samples must be numbers, not bytes: for 16-bit PCM, pass numpy.frombuffer(pcm, "<i2")'
        )
    try:
        array = np.asarray(samples)
    except ValueError as error:
        raise SerError("samples must be one clip: pass each clip of a list separately") from error
    if array.ndim == 1 or (array.ndim == 2 and 1 in array.shape):
        return array.ravel()
    raise SerError(
        f"samples must be one channel of one clip, not an array of shape {array.shape}: "
        "pass each separately, such as samples[:, 0]"
    )


def to_float32(array: Array) -> FloatArray:
    """Return a float32 copy of integer or float samples."""
    kind = array.dtype.kind
    if kind == "f":
        if array.itemsize > 4:
            array = replace_non_finite(array)
        return array.astype(np.float32)
    if kind not in "iu":
        raise SerError(f"samples must be integers or floats, not {array.dtype}")
    converted = array.astype(np.float32)
    # Wide integers, such as a list's int64, often hold 16-bit samples. Scaling by the full width
    # would underflow their power, and subtracting the unsigned offset would round them away.
    converted *= 2.0 ** (1 - 8 * min(array.itemsize, 4))
    if kind == "u" and array.itemsize <= 2:
        converted -= 1
    return converted


def replace_non_finite(samples: FloatArray) -> FloatArray:
    """Return `samples` with 0 for NaN, infinity and magnitudes from MAX_SAMPLE_MAGNITUDE up."""
    if float(np.vdot(samples, samples)) < MAX_SAMPLE_MAGNITUDE**2:
        return samples
    return np.where(np.abs(samples) < MAX_SAMPLE_MAGNITUDE, samples, samples.dtype.type(0))
