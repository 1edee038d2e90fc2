"""Streaming polyphase resampling to 16 kHz with a Kaiser-windowed sinc, as small matrix products.

A period is a run of output samples after which the filter phases repeat. It is split into groups,
so that each product skips most of the zero taps. Every product has the same shape and covers the
same samples for any chunking of the input, so the output is bit-identical.
"""

from functools import lru_cache

import numpy as np

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.errors import SerError
from edge_ser.typing import FloatArray

MIN_SAMPLE_RATE = 1000
MAX_SAMPLE_RATE = 384_000
# Lengths in output samples.
OUTPUT_BLOCK_LENGTH = 1600
GROUP_LENGTH = 32
ZERO_CROSSINGS = 16
# As a fraction of the lower Nyquist frequency.
CUTOFF = 0.96
KAISER_BETA = 6.0


@lru_cache(maxsize=16)
def _build_filters(input_period: int, output_period: int) -> tuple[FloatArray, int, int]:
    """Return the filters (groups, taps, GROUP_LENGTH), the group hop and the half width."""
    ratio = input_period / output_period
    stretch = max(ratio, 1.0)
    half_width = int(np.ceil(ZERO_CROSSINGS * stretch))
    group_hop = int(GROUP_LENGTH * ratio)
    groups = np.arange(output_period // GROUP_LENGTH)[:, None, None]
    output_indices = groups * GROUP_LENGTH + np.arange(GROUP_LENGTH)
    centres = output_indices * ratio - groups * group_hop + half_width
    offsets = np.arange(int(centres.max()) + half_width + 1)[:, None] - centres
    taper = 1 - (offsets / half_width) ** 2
    window = np.i0(KAISER_BETA * np.sqrt(np.maximum(taper, 0))) * (taper > 0)
    filters = np.sinc(offsets * CUTOFF / stretch) * window
    return (filters / filters.sum(axis=1, keepdims=True)).astype(np.float32), group_hop, half_width


class Resampler:
    """Resamples one stream. `output_rate` is 16 kHz, or within 0.1% of it for an unusual rate.

    Output comes in blocks. Each needs `block_length` input samples, plus `lookahead_length`.
    """

    def __init__(self, rate: float) -> None:
        if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
            raise SerError(
                f"sample rate must be from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz, not {rate}"
            )
        exact_periods = (period for period in (160, 320, 640) if rate * period % SAMPLE_RATE == 0)
        self._output_period = next(exact_periods, OUTPUT_BLOCK_LENGTH)
        self._input_period = round(rate * self._output_period / SAMPLE_RATE)
        self._periods_per_block = OUTPUT_BLOCK_LENGTH // self._output_period
        self._buffer: FloatArray | None = None
        self.output_rate = rate * self._output_period / self._input_period
        self.block_length = self._input_period * self._periods_per_block
        self.lookahead_length = 0
        if self._input_period != self._output_period:
            self._filters, self._group_hop, self._half_width = _build_filters(
                self._input_period, self._output_period
            )
            group_count, tap_count, _ = self._filters.shape
            self._overlap = (group_count - 1) * self._group_hop + tap_count - self._input_period
            self.lookahead_length = self._overlap - self._half_width

    def feed(self, samples: FloatArray) -> FloatArray:
        """Return the output blocks that these float32 samples complete."""
        if not self.lookahead_length or not len(samples):
            return samples
        if self._buffer is None:
            # Edge padding prevents a DC offset from causing a click.
            self._buffer = np.full(self._half_width, samples[0], np.float32)
        buffer = np.concatenate((self._buffer, samples))
        block_count = max(0, (len(buffer) - self._overlap) // self.block_length)
        group_count, tap_count, _ = self._filters.shape
        shape = (block_count, group_count, self._periods_per_block, tap_count)
        strides = (4 * self.block_length, 4 * self._group_hop, 4 * self._input_period, 4)
        windows: FloatArray = np.ndarray(shape, np.float32, buffer, 0, strides)
        output_shape = (block_count, self._periods_per_block, group_count, GROUP_LENGTH)
        output = np.empty(output_shape, np.float32)
        np.matmul(windows, self._filters, out=output.transpose(0, 2, 1, 3))
        self._buffer = buffer[block_count * self.block_length :]
        return output.ravel()

    def flush(self) -> FloatArray:
        """Return the remaining output. The next call of `feed` starts a new stream."""
        if self._buffer is None:
            return np.empty(0, np.float32)
        input_length = len(self._buffer) - self._half_width
        output = self.feed(np.full(self.block_length + self._overlap, self._buffer[-1], np.float32))
        self._buffer = None
        return output[: input_length * self._output_period // self._input_period]


def resample(samples: FloatArray, rate: float) -> FloatArray:
    """Resample a complete float32 signal from `rate` Hz to 16 kHz."""
    resampler = Resampler(rate)
    return np.concatenate((resampler.feed(samples), resampler.flush()))
