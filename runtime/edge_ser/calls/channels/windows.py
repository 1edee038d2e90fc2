"""Splits a recording into windows of about 30 s, with context on both sides."""

from collections.abc import Iterator

import numpy as np

from edge_ser.audio import Recording
from edge_ser.typing import FloatArray

# Levels are measured on a signal decimated to about 4 kHz, in frames of about 10 ms.
_DECIMATED_RATE = 4000
_DECIMATED_FRAME_LENGTH = 40
_CORE_FRAMES = 3000
# Longer than a segment and its closing pause, so that a window contains every segment it ends.
_CONTEXT_FRAMES = 600
_POWER_EPSILON = 1e-14


class Window:
    """Samples of shape (channel_count, sample_count), from sample `offset` of a recording.

    The slices `core` (samples) and `core_frames` exclude the context. `frames` holds the decimated
    first differences, and `powers` their energies, shape (channel_count, frame_count).
    `is_complete` means that the window holds the whole recording.
    """

    is_complete = False

    def __init__(self, samples: FloatArray, sample_rate: int, offset: int, core: slice) -> None:
        self.samples = samples
        self.sample_rate = sample_rate
        self.offset = offset
        self.core = core
        self.hop_length = hop_length = _get_hop_length(sample_rate)
        self.core_frames = slice(core.start // hop_length, core.stop // hop_length)
        frame_count = samples.shape[1] // hop_length
        decimated = samples[:, : frame_count * hop_length : hop_length // _DECIMATED_FRAME_LENGTH]
        # Differencing removes DC offset and hum, which mask quiet sound and correlate across lines.
        differences = np.zeros(decimated.shape, np.float32)
        np.subtract(decimated[:, 1:], decimated[:, :-1], out=differences[:, 1:])
        self.frames = differences.reshape(len(samples), frame_count, _DECIMATED_FRAME_LENGTH)
        self.powers: FloatArray = (
            np.einsum("cfs,cfs->cf", self.frames, self.frames) + _POWER_EPSILON
        )

    def get_slice(self, start_seconds: float, end_seconds: float, hop_length: int = 1) -> slice:
        """Convert times in the recording to indices in this window, in units of `hop_length`."""
        start = max(0, round(start_seconds * self.sample_rate) - self.offset)
        end = max(0, round(end_seconds * self.sample_rate) - self.offset)
        return slice(start // hop_length, end // hop_length)


def iter_windows(recording: Recording) -> Iterator[Window]:
    """Yield windows whose cores tile the recording, independently of the decoder's block size."""
    sample_rate = recording.sample_rate
    core_length = _CORE_FRAMES * _get_hop_length(sample_rate)
    context_length = _CONTEXT_FRAMES * _get_hop_length(sample_rate)
    buffer = np.empty((recording.channel_count, core_length + 2 * context_length), np.float32)
    offset = core_start = filled_length = 0
    for block in recording.iter_blocks():
        if not np.isfinite(block).all():
            block = np.nan_to_num(block, nan=0, posinf=0, neginf=0)
        while len(block):
            core = slice(core_start, core_start + core_length)
            copy_length = min(len(block), core.stop + context_length - filled_length)
            buffer[:, filled_length : filled_length + copy_length] = block[:copy_length].T
            block, filled_length = block[copy_length:], filled_length + copy_length
            if filled_length == core.stop + context_length:
                yield Window(buffer[:, :filled_length], sample_rate, offset, core)
                overlap = buffer[:, core.stop - context_length : filled_length]
                buffer = np.empty_like(buffer)
                buffer[:, : 2 * context_length] = overlap
                offset += core.stop - context_length
                core_start, filled_length = context_length, 2 * context_length
    if filled_length > core_start:
        core = slice(core_start, filled_length)
        window = Window(buffer[:, :filled_length], sample_rate, offset, core)
        window.is_complete = not core_start
        yield window


def _get_hop_length(sample_rate: int) -> int:
    return _DECIMATED_FRAME_LENGTH * max(1, sample_rate // _DECIMATED_RATE)
