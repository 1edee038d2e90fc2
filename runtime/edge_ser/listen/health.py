"""Measuring the input level, and detecting silent, clipped and non-finite input."""

import math
from enum import Enum

import numpy as np

from edge_ser.listen.source import Block

CLIPPING_AMPLITUDE = 0.99
MAX_CLIPPED_FRACTION = 0.005  # of each second's samples
MIN_PEAK_TO_PEAK = 1e-4  # about three quantisation steps at 16 bits
SILENCE_TIMEOUT_SECONDS = 15.0
# An intermittent fault is reported again only after it has been absent for this long.
FAULT_EXPIRY_SECONDS = 3600.0


class InputFault(Enum):
    """The value is the message for the user."""

    MUTED = (
        "the input is perfectly silent. If the microphone is muted, unmute it (in alsamixer: F4, "
        "then Space); otherwise try another --device or --channel"
    )
    LOW_LEVEL = (
        "the input is almost silent. Check the microphone's wiring, raise its capture level "
        "(in alsamixer: F4), or try another --channel"
    )
    CLIPPING = (
        "the input is clipping. Lower the capture level (in alsamixer: F4), or move the "
        "microphone further away"
    )
    NON_FINITE = "the input holds NaN or infinite samples, which count as silence. Check --encoding"


class InputMonitor:
    """Tracks the peak level and the faults of consecutive blocks. Times are in stream seconds."""

    def __init__(self) -> None:
        self.level_db = -math.inf
        self._stream_time = self._last_varying_time = self._last_audible_time = 0.0
        self._clipped_seconds = 0.0
        self._last_fault_times: dict[InputFault, float] = {}

    def check_block(self, block: Block) -> InputFault | None:
        """Return the block's fault, unless it has already been reported."""
        start_time = self._stream_time
        self._stream_time += len(block.samples) / block.sample_rate
        if (fault := self._detect_fault(block, start_time)) is None:
            return None
        previous_time = self._last_fault_times.get(fault, -math.inf)
        self._last_fault_times[fault] = self._stream_time
        return fault if start_time - previous_time > FAULT_EXPIRY_SECONDS else None

    def _detect_fault(self, block: Block, start_time: float) -> InputFault | None:
        # Peak to peak within each channel, so that a DC offset does not count as signal.
        extremes = [(float(channel.min()), float(channel.max())) for channel in block.samples.T]
        if not all(math.isfinite(high - low) for low, high in extremes):
            return InputFault.NON_FINITE
        peak_to_peak = max(high - low for low, high in extremes)
        self.level_db = 20 * math.log10(peak_to_peak / 2) if peak_to_peak else -math.inf
        if peak_to_peak:
            self._last_varying_time = self._stream_time
        if peak_to_peak > MIN_PEAK_TO_PEAK:
            self._last_audible_time = self._stream_time
        if self._stream_time - self._last_varying_time >= SILENCE_TIMEOUT_SECONDS:
            return InputFault.MUTED
        if peak_to_peak and self._stream_time - self._last_audible_time >= SILENCE_TIMEOUT_SECONDS:
            return InputFault.LOW_LEVEL

        if int(start_time) != int(self._stream_time):
            self._clipped_seconds = 0.0
        if any(max(high, -low) >= CLIPPING_AMPLITUDE for low, high in extremes):
            clipped_counts = np.count_nonzero(np.abs(block.samples) >= CLIPPING_AMPLITUDE, axis=0)
            self._clipped_seconds += int(clipped_counts.max()) / block.sample_rate
            window_seconds = max(1.0, self._stream_time - start_time)
            if self._clipped_seconds >= MAX_CLIPPED_FRACTION * window_seconds:
                return InputFault.CLIPPING
        return None
