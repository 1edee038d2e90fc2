"""Frame timestamps and track durations from FFmpeg, corrected for damaged data."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from edge_ser.audio.recording import seek_marker

# These store no timestamps. FFmpeg counts frames, so undecodable data shifts all later times.
_FORMATS_WITHOUT_TIMESTAMPS = ("mp3", "aac")
_MAX_FRAME_BYTES, _MARKER_BYTES = 4096, 32
# Tags between concatenated files. ID3v1 has 128 bytes; ID3v2 stores its size in 7-bit digits.
_ID3_TAGS = re.compile(rb"(?:TAG.{125})?ID3[\x02-\x04]\x00.([\x00-\x7f]{4})|TAG.{125}", re.DOTALL)
_ID3_HEADER_BYTES = 138
# AMR encodes 20 ms of silence as a short packet, which some builds of FFmpeg cannot decode.
_MAX_AMR_SILENCE_BYTES = 6
_FORMATS_WITH_OPTIONAL_DURATION = ("mp3", "aiff", "au")
_MIN_PLACEHOLDER_BYTES = 2e9  # streaming writers declare at least this size


def iter_timed_frames(
    container: InputContainer, track: av.AudioStream, file: BinaryIO
) -> Iterator[av.AudioFrame]:
    """Yield the decodable frames, with timestamps that account for the undecodable ones."""
    clock = _ByteClock(file) if container.format.name in _FORMATS_WITHOUT_TIMESTAMPS else None
    last_error, has_frames, lost_ticks = None, False, 0
    for packet in container.demux(track):
        try:
            frames = track.decode(packet)
        except av.FFmpegError as error:
            frames, last_error = [], error
            if track.codec_context.name.startswith("amr") and packet.size <= _MAX_AMR_SILENCE_BYTES:
                frames = [_make_silent_frame(packet, track)]
        has_frames |= bool(frames)
        if clock:
            lost_ticks = clock.update(bytes(packet), packet.duration or 0, bool(frames))
        for frame in frames:
            if lost_ticks and frame.pts is not None:
                frame.pts += lost_ticks
            yield frame
    if last_error and not has_frames:
        raise last_error


def _make_silent_frame(packet: "av.Packet[av.AudioStream]", track: av.AudioStream) -> av.AudioFrame:
    sample_rate = track.codec_context.rate
    frame = av.AudioFrame.from_ndarray(np.zeros((1, sample_rate // 50), np.float32), "fltp", "mono")
    frame.rate, frame.pts, frame.time_base = sample_rate, packet.pts, packet.time_base
    return frame


class _ByteClock:
    """Estimates the duration of undecodable bytes from the mean bit rate of the decoded ones."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tags_end = self._decoded_bytes = self._decoded_ticks = 0
        self._lost_ticks = 0.0

    def update(self, packet: bytes, ticks: int, is_decoded: bool) -> int:
        """Consume one packet, and return the total ticks that FFmpeg's timestamps lack."""
        # Search for the packet, because its `pos` excludes the bytes that the demuxer skipped.
        start = self._file.tell()
        tags = _ID3_TAGS.match(self._file.read(_ID3_HEADER_BYTES))
        self._file.seek(start)
        seek_marker(self._file, packet[:_MARKER_BYTES])
        byte_count = self._file.seek(len(packet), 1) - start
        if is_decoded and byte_count == len(packet) <= _MAX_FRAME_BYTES:
            self._decoded_bytes += byte_count
            self._decoded_ticks += ticks
        elif self._decoded_bytes:
            if tags:
                digits = reversed(tags[1] or b"")
                tag_size = sum(digit << 7 * index for index, digit in enumerate(digits))
                self._tags_end = start + tags.end() + tag_size
            if start >= self._tags_end:
                self._lost_ticks += byte_count * self._decoded_ticks / self._decoded_bytes - ticks
            elif not is_decoded:
                self._lost_ticks -= ticks
        return round(self._lost_ticks)


def get_declared_seconds(container: InputContainer, track: av.AudioStream, size: int) -> float:
    """Return the track's duration in the header, or 0 if FFmpeg estimated it from `size` bytes."""
    name = container.format.name
    if name.startswith("matroska"):  # declares only the end of its longest track
        ticks = (container.duration or 0) - (container.start_time or 0)
        return ticks / av.time_base if len(container.streams) == 1 else 0.0
    duration_seconds = float((track.duration or 0) * (track.time_base or 0))
    # An estimate is size / bit rate, so a duration that needs more bytes came from the header.
    required_bytes = (track.codec_context.bit_rate or 0) * duration_seconds / 8
    exceeds_size = 1.01 * size < required_bytes < _MIN_PLACEHOLDER_BYTES
    is_declared = name in _FORMATS_WITH_OPTIONAL_DURATION and exceeds_size
    return duration_seconds if is_declared or name.startswith("mov") else 0.0
