"""Predicts Chromium's seeks with its demuxer, FFmpeg. Open containers with `fast_seek`."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain

import av
import numpy as np
from av.container import InputContainer

# Above MP3's encoder delay plus padding, which reach 0.21 s at 8 kHz.
_TIMING_TOLERANCE_SECONDS = 0.25
_MAX_SEEK_ERROR_FRAMES = 3
# Frames that Chromium reads while loading enter the seek index, which is unpredictable up to here.
_READ_AHEAD_SECONDS = 10
# Keeps a request inside its entry of the table of contents, despite rounding and encoder delay.
_REQUEST_MARGIN_SECONDS = 0.25


def read_frame_times(container: InputContainer) -> dict[int, float] | None:
    """Return the seconds at each byte offset of an MP3 that needs a seek table, without decoding.

    Returns None if seeking is exact. Raises `ValueError` if no seek table can correct it.
    """
    track = container.streams.audio[0]
    packets = (packet for packet in container.demux(track) if packet.pts is not None)
    fields = (
        (packet.pts, packet.duration or 0, packet.pos or 0, packet.size) for packet in packets
    )
    values = np.fromiter(chain.from_iterable(fields), np.int64)
    times, durations, offsets, sizes = values.reshape(-1, 4).T
    # A stream dump starts late, and concatenated files declare only one part's duration.
    start_seconds = (container.start_time or 0) / av.time_base
    declared_seconds = (container.duration or 0) / av.time_base
    tick_seconds = float(track.time_base or 0)
    excess_seconds = float(durations.sum()) * tick_seconds - declared_seconds
    jump_seconds = abs(np.diff(times) - durations[:-1]).max(initial=0) * tick_seconds
    is_mp3 = container.format.name == "mp3"
    if is_mp3 and not start_seconds:  # Without a LAME tag, the duration is only an estimate.
        excess_seconds = 0
    is_irregular = max(start_seconds, excess_seconds, jump_seconds) > _TIMING_TOLERANCE_SECONDS
    if is_irregular or container.format.name == "aac":
        raise ValueError("the timestamps are missing or irregular")
    if not is_mp3:
        return None
    # Frames at a constant bit rate differ by a padding byte. The last one may be truncated.
    if (abs(sizes[:-1] - sizes[0]) <= 1).all():
        # Seeking also relies on the header, which may describe only the start of the file.
        middle_index = len(times) // 2
        error_bytes = _seek_packet(container, int(times[middle_index]))[0] - offsets[middle_index]
        if abs(error_bytes) <= _MAX_SEEK_ERROR_FRAMES * sizes[0]:
            return None
    if start_seconds and excess_seconds < 0:
        raise ValueError("the LAME tag describes a concatenated or truncated file")
    return dict(zip(offsets.tolist(), (times * tick_seconds - start_seconds).tolist(), strict=True))


def iter_seek_table(
    container: InputContainer, frame_times: Mapping[int, float], starts: Iterable[float]
) -> Iterator[tuple[float, float]]:
    """Yield for each of `starts` the position to request, and the seconds to skip from there.

    The position is a fraction of the duration, whose estimate may differ between FFmpeg versions.
    Skipping is needed because an MP3's table of contents has only 100 entries.
    `container` must be unread, since reading extends its seek index.
    """
    tick_seconds = float(container.streams.audio[0].time_base or 1)

    @cache
    def measure_seek(centiseconds: int) -> tuple[float, float]:
        """Return the true time and the timestamp of the first frame after the seek."""
        offset, timestamp = _seek_packet(container, round(centiseconds / 100 / tick_seconds))
        return frame_times.get(offset, np.inf), timestamp * tick_seconds

    duration_seconds = (container.duration or 0) / av.time_base
    requests = range(int(duration_seconds * 100))
    for start in starts:
        # Find the last request whose first frame is not after the start.
        index = bisect_right(requests, start, lo=1, key=lambda time: measure_seek(time)[0]) - 1
        true_seconds, timestamp_seconds = measure_seek(index)
        clock_seconds = timestamp_seconds + start - true_seconds
        latest_seconds = max(index / 100 - _REQUEST_MARGIN_SECONDS, timestamp_seconds)
        request_seconds = min(latest_seconds, clock_seconds)
        if request_seconds > _READ_AHEAD_SECONDS:
            skip_seconds = clock_seconds - request_seconds
            yield round(request_seconds / duration_seconds, 7), round(skip_seconds, 2)
        else:
            yield 0, round(start, 2)


def _seek_packet(container: InputContainer, timestamp: int) -> tuple[int, int]:
    """Seek to `timestamp`, and return the next packet's byte offset and timestamp."""
    track = container.streams.audio[0]
    container.seek(timestamp, stream=track)
    packet = next(container.demux(track))
    return packet.pos or 0, packet.pts or 0
