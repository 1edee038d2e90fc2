"""Decoding with FFmpeg, through PyAV. A file's audio tracks become its channels, in order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, pairwise, zip_longest
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from edge_ser.audio.recording import BLOCK_FRAMES, AudioError, MissingAudio, Recording
from edge_ser.audio.source import AudioSource, RangeReader
from edge_ser.audio.timestamps import get_declared_seconds, iter_timed_frames
from edge_ser.typing import FloatArray

# A smaller jump in the timestamps is jitter, and a larger one is a clock reset.
_MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 0.1, 3600
_MAX_FIRST_PAGE_SECONDS = 3.0
# Codecs pad or trim the end by less than this.
_MIN_TRUNCATION_SECONDS = 0.5


@dataclass(frozen=True)
class FileSection:
    """A byte range that FFmpeg opens as if it were a complete file."""

    path: AudioSource
    span: range
    ignore_length: bool = False  # read a WAV file beyond its declared size
    starts_at_zero: bool = False  # a positive first timestamp means that the start was lost
    fast_seek: bool = False  # seek in MP3 by estimating the byte offset, as Chromium does

    @contextmanager
    def open(self) -> Iterator[InputContainer]:
        # With no protocol allowed, a playlist with an audio suffix cannot open other resources.
        options = {"protocol_whitelist": "none"}
        if self.ignore_length:
            options["ignore_length"] = "1"
        if self.fast_seek:
            options["fflags"] = "+fastseek"
        with self.path.open("rb") as file:
            reader = RangeReader(file, self.span, self.path.name)
            try:
                container = av.open(reader, "r", container_options=options)
            except (av.FFmpegError, OSError) as error:
                raise AudioError(self.path, "is damaged, or not in a known audio format") from error
            with container:
                yield container


def open_sections(sections: Sequence[FileSection]) -> Recording:
    """Concatenate the sections. Each track gets the most channels that it has in any of them."""
    section_formats = [_read_track_formats(section) for section in sections]
    if len({len(track_formats) for track_formats in section_formats}) > 1:
        raise AudioError(
            sections[0].path, "joins recordings with different numbers of audio tracks"
        )
    sample_rate = max(track_formats[0][0] for track_formats in section_formats)
    layouts = [
        max((layout for _, layout in formats), key=lambda layout: layout.nb_channels)
        for formats in zip(*section_formats, strict=True)
    ]
    channel_counts = [layout.nb_channels for layout in layouts]
    missing_seconds: dict[MissingAudio, float] = {}

    def iter_blocks() -> Iterator[FloatArray]:
        tracks = [_TrackReader(index, layout, sample_rate) for index, layout in enumerate(layouts)]
        iterators = [_group_into_blocks(track.iter_chunks(sections)) for track in tracks]
        for chunks in zip_longest(*iterators, fillvalue=np.empty((0, 0), np.float32)):
            block = np.zeros((max(map(len, chunks)), sum(channel_counts)), np.float32)
            for chunk, column in zip(chunks, np.cumsum([0, *channel_counts]), strict=False):
                block[: len(chunk), column : column + chunk.shape[1]] = chunk
            yield block
        for cause in MissingAudio:
            if seconds := max(track.missing_seconds[cause] for track in tracks):
                missing_seconds[cause] = seconds

    return Recording(sample_rate, sum(channel_counts), iter_blocks, missing_seconds)


def is_contiguous(section: FileSection) -> bool:
    """Check, without decoding, that there is one track and that its packets are contiguous."""
    with section.open() as container:
        if len(container.streams) != 1:
            return False
        try:
            times = ((p.pts, p.duration or 0) for p in container.demux() if p.pts is not None)
            return all(pts + ticks == next_pts for (pts, ticks), (next_pts, _) in pairwise(times))
        except av.FFmpegError:
            return False


def _get_decodable_tracks(container: InputContainer) -> list[av.AudioStream]:
    return [
        track
        for track in container.streams.audio
        if (codec := track.codec_context) and codec.rate and codec.channels
    ]


def _read_track_formats(section: FileSection) -> list[tuple[int, av.AudioLayout]]:
    with section.open() as container:
        if not container.streams.audio:
            raise AudioError(section.path, "has no audio track")
        codecs = [track.codec_context for track in _get_decodable_tracks(container)]
        if not codecs:
            raise AudioError(section.path, "its codec or sample width is not supported")
        return [(codec.rate, codec.layout) for codec in codecs]


class _TrackReader:
    """Decodes one track, filling gaps with silence so that times match a media player's."""

    def __init__(self, track_index: int, layout: av.AudioLayout, sample_rate: int) -> None:
        self._track_index, self._layout, self._sample_rate = track_index, layout, sample_rate
        self._frame_count = 0
        self.missing_seconds = dict.fromkeys(MissingAudio, 0.0)

    def iter_chunks(self, sections: Sequence[FileSection]) -> Iterator[FloatArray]:
        for section in sections:
            with section.open() as container, section.path.open("rb") as file:
                try:
                    for chunk in self._decode_section(section, container, file):
                        self._frame_count += len(chunk)
                        yield chunk
                except (av.FFmpegError, OSError) as error:
                    cause = f"is damaged or cut short after {self._position_seconds:.0f} s"
                    raise AudioError(section.path, f"{cause} ({error.strerror})") from error

    @property
    def _position_seconds(self) -> float:
        return self._frame_count / self._sample_rate

    def _decode_section(
        self, section: FileSection, container: InputContainer, file: BinaryIO
    ) -> Iterator[FloatArray]:
        track = _get_decodable_tracks(container)[self._track_index]
        section_start = self._position_seconds
        declared_end = section_start + get_declared_seconds(container, track, len(section.span))
        # A track that starts later than the video or another track is padded, but not damaged.
        time_offset = (container.start_time or 0) / av.time_base
        track_start = float((track.start_time or 0) * (track.time_base or 0))
        if section.starts_at_zero:
            time_offset = track_start = 0.0
        time_offset -= section_start
        # FFmpeg puts the first page of Ogg Vorbis at zero, even if the stream starts later.
        is_vorbis = (container.format.name, track.codec_context.name) == ("ogg", "vorbis")
        may_start_late = is_vorbis and not section.starts_at_zero
        frames = iter_timed_frames(container, track, file)
        for frame in _convert_frames(frames, self._layout, self._sample_rate):
            expected_time = time_offset + self._position_seconds
            gap = 0.0 if frame.time is None else frame.time - expected_time
            is_first_page = self._position_seconds - section_start < _MAX_FIRST_PAGE_SECONDS
            is_late_start = may_start_late and is_first_page and gap > _MIN_GAP_SECONDS
            if abs(gap) > _MAX_GAP_SECONDS or is_late_start:
                time_offset += gap
            elif gap > _MIN_GAP_SECONDS:
                lost_seconds = expected_time + gap - max(expected_time, track_start)
                if lost_seconds > _MIN_GAP_SECONDS:
                    self.missing_seconds[MissingAudio.GAPS] += lost_seconds
                yield from _iter_silence(round(gap * self._sample_rate), self._layout.nb_channels)
            yield np.asarray(frame.to_ndarray(), np.float32).reshape(frame.samples, -1)
        # Gap durations can be estimates, whose error must not count as truncation.
        tolerance = _MIN_TRUNCATION_SECONDS + self.missing_seconds[MissingAudio.GAPS] / 2
        if (truncated_seconds := declared_end - self._position_seconds) > tolerance:
            self.missing_seconds[MissingAudio.TRUNCATED] += truncated_seconds


def _iter_silence(frame_count: int, channel_count: int) -> Iterator[FloatArray]:
    for start in range(0, frame_count, BLOCK_FRAMES):
        yield np.zeros((min(BLOCK_FRAMES, frame_count - start), channel_count), np.float32)


def _convert_frames(
    frames: Iterable[av.AudioFrame], layout: av.AudioLayout, sample_rate: int
) -> Iterator[av.AudioFrame]:
    """Convert to interleaved float at a fixed layout and rate, even if the input's change."""
    for _, group in groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate)):
        resampler = av.AudioResampler("flt", layout, sample_rate)
        for frame in group:
            yield from resampler.resample(frame)
        yield from resampler.resample(None)


def _group_into_blocks(chunks: Iterable[FloatArray]) -> Iterator[FloatArray]:
    pending: list[FloatArray] = []
    frame_count = 0
    for chunk in chunks:
        pending.append(chunk)
        frame_count += len(chunk)
        while frame_count >= BLOCK_FRAMES:
            samples = np.concatenate(pending)
            yield samples[:BLOCK_FRAMES]
            pending, frame_count = [samples[BLOCK_FRAMES:]], frame_count - BLOCK_FRAMES
    if frame_count:
        yield np.concatenate(pending)
