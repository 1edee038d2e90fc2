"""Reads a call from one multichannel file, or from one file for each side."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

import numpy as np

from edge_ser.audio import AudioError, RawFormat, Recording, open_audio
from edge_ser.calls.channels.segmentation import ChannelSegmenter
from edge_ser.calls.channels.single_source import (
    SingleSource,
    find_side_mismatch,
    find_single_source,
)
from edge_ser.calls.channels.windows import Window, iter_windows
from edge_ser.calls.records import CallPaths, Flag
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.resample import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Resampler
from edge_ser.dsp.samples import replace_non_finite
from edge_ser.typing import FloatArray

MAX_CHANNELS = 32


class CallReader:
    """An open call, whose files `stack` closes.

    `channels` maps each row of a window to its channel number; they differ if a side's file is
    missing. `segmenters` has one per row, to be fed with `iter_windows`. `single_source` is set,
    before any scoring, if all channels derive from one signal.
    `side_mismatch` is the reason, if any, why the side files cannot be from one call.
    """

    def __init__(self, paths: CallPaths, raw_format: RawFormat | None, stack: ExitStack) -> None:
        self._paths, self._raw_format, self._stack = paths, raw_format, stack
        self._has_side_files = len(paths) > 1
        sides = [self._inspect_side(path) for path in paths if path and self._has_side_files]
        self._side_channels = [channel for channel, _ in sides]
        recording = self._open_recording()
        self.sample_rate = recording.sample_rate
        self.duration_seconds = 0.0
        side_indices = [index for index, path in enumerate(paths) if path]
        self.channel_count = len(paths) if self._has_side_files else recording.channel_count
        rows = range(recording.channel_count)
        self.channels = side_indices if self._has_side_files else list(rows)
        self.segmenters = [ChannelSegmenter(row, self.sample_rate) for row in rows]
        self._windows = iter_windows(recording)
        self.side_mismatch = ""
        source = self._find_source() if recording.channel_count > 1 else SingleSource(0, set())
        self._source = self.single_source = source
        # A side's file belongs to that side even if the other side never speaks.
        if source and (source.is_empty or (self._has_side_files and not source.duplicates)):
            self.single_source = None
        if len(sides) > 1 and not self.single_source and (window := next(self._windows, None)):
            self._windows = chain([window], self._windows)
            self.side_mismatch = find_side_mismatch(
                window, self.segmenters, [duration for _, duration in sides]
            )

    def iter_windows(self) -> Iterator[Window]:
        """Yield each window once. Afterwards, `duration_seconds` and the flags are final."""
        for window in self._windows:
            self.duration_seconds = round((window.offset + window.core.stop) / self.sample_rate, 3)
            yield window

    def get_flags(self) -> dict[str, str]:
        """Return the reason for each flag that concerns the call's files."""
        flags: dict[str, str] = {}
        if None in self._paths:
            flags[Flag.LONE_SIDE] = f"no file was found for channel {self._paths.index(None)}"
        if reasons := [file.describe_missing() for file in self._files if file.missing_seconds]:
            flags[Flag.MISSING_AUDIO] = "; ".join(reasons)
        if formats := [file.assumed_format for file in self._files if file.assumed_format]:
            flags[Flag.ASSUMED_FORMAT] = f"has no header, and was read as {formats[0]}"
        return flags

    def _find_source(self) -> SingleSource | None:
        # The first window decides most calls, and is reused. Reading further reopens the files.
        first_window = list(islice(self._windows, 1))
        later_windows, self._windows = self._windows, chain(first_window, self._windows)

        def iter_later_windows() -> Iterator[Window]:
            self._windows = iter_windows(self._open_recording())
            yield from later_windows

        is_complete = all(window.is_complete for window in first_window)
        windows = first_window if is_complete else chain(first_window, iter_later_windows())
        return find_single_source(windows, self.segmenters)

    def _open_recording(self) -> Recording:
        self._files = [self._open_file(path) for path in self._paths if path]
        if self._has_side_files:
            return _merge_sides(list(zip(self._files, self._side_channels, strict=True)))
        return self._files[0]

    def _open_file(self, path: Path) -> Recording:
        file = self._stack.enter_context(open_audio(path, self._raw_format))
        if file.channel_count > MAX_CHANNELS:
            cause = f"has {file.channel_count} channels, expected at most {MAX_CHANNELS}"
            raise AudioError(path, cause)
        if not MIN_SAMPLE_RATE <= file.sample_rate <= MAX_SAMPLE_RATE:
            expected = f"from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
            raise AudioError(path, f"the sample rate must be {expected}, not {file.sample_rate}")
        return file

    def _inspect_side(self, path: Path) -> tuple[int, float]:
        """Return the side's channel, since it may be saved as stereo, and its duration."""
        reader = CallReader((path,), self._raw_format, self._stack)
        if reader._source is None:
            raise AudioError(path, "has a side's name, but its channels are not one signal")
        deque(reader.iter_windows(), maxlen=0)
        return reader._source.channel, reader.duration_seconds


def _merge_sides(sides: Sequence[tuple[Recording, int]]) -> Recording:
    """Combine one channel of each recording, resampling to 16 kHz if their rates differ."""
    sample_rates = {recording.sample_rate for recording, _ in sides}
    sample_rate = sample_rates.pop() if len(sample_rates) == 1 else SAMPLE_RATE

    def iter_blocks() -> Iterator[FloatArray]:
        return _stack_streams([_iter_channel_blocks(*side, sample_rate) for side in sides])

    return Recording(sample_rate, len(sides), iter_blocks)


def _iter_channel_blocks(
    recording: Recording, channel: int, sample_rate: int
) -> Iterator[FloatArray]:
    blocks = (block[:, channel] for block in recording.iter_blocks())
    if recording.sample_rate == sample_rate:
        yield from blocks
    else:
        resampler = Resampler(recording.sample_rate)
        yield from (resampler.feed(replace_non_finite(block)) for block in blocks)
        yield resampler.flush()


def _stack_streams(streams: Sequence[Iterator[FloatArray]]) -> Iterator[FloatArray]:
    """Yield blocks with a column per stream, padding the shorter streams with zeros."""
    empty = np.empty(0, np.float32)
    buffers: list[FloatArray] = [empty] * len(streams)
    while True:
        for index, stream in enumerate(streams):
            if not len(buffers[index]):
                buffers[index] = next((block for block in stream if len(block)), empty)
        length = min((len(buffer) for buffer in buffers if len(buffer)), default=0)
        if not length:
            return
        silence = np.zeros(length, np.float32)
        yield np.column_stack([buffer[:length] if len(buffer) else silence for buffer in buffers])
        buffers = [buffer[length:] for buffer in buffers]
