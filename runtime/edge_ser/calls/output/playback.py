"""Which recordings a browser plays and seeks correctly, and substitutes for the others."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_ser.audio import AudioError, RawFormat, open_audio
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.resample import resample
from edge_ser.typing import FloatArray

_ALL_CHANNELS = 1 << 16
# PCM, float, A-law, mu-law, and the extensible header, which recorders use for the first two.
_PLAYABLE_WAV_TAGS = (1, 3, 6, 7, 0xFFFE)
_PLAYABLE_CODECS = ("aac", "mp3", "opus", "vorbis", "flac", "pcm_s16le", "pcm_s24le", "pcm_f32le")
_TELEPHONE_SAMPLE_RATE = 8000
_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
# Half of full scale makes quiet channels audible, and leaves the encoder headroom.
_CLIP_PEAK = 0.5
_CLIP_PADDING_LENGTH = 32
_CLIP_BITS_PER_SECOND = 32_000
# This level skips LAME's noise shaping, which takes three quarters of the time at the default.
_LAME_OPTIONS = {"compression_level": "7"}


class BrowserSupport(NamedTuple):
    """How many of a file's channels a browser plays at the right time."""

    channel_count: int = 0
    # For variable-rate MP3, the result of `iter_seek_table` by start time.
    seek_table: dict[float, tuple[float, float]] | None = None


def probe_browser_support(path: Path, starts: Sequence[float]) -> BrowserSupport:
    """A browser plays no channel, all, or those of the first audio track, from `starts` seconds."""
    try:
        with path.open("rb") as file:
            header, size_bytes = file.read(4096), path.stat().st_size
    except OSError:
        return BrowserSupport()
    if header.startswith((b"RIFF", b"RF64")):
        format_chunk = header.partition(b"fmt ")[2][4:20]
        format_tag = int.from_bytes(format_chunk[:2], "little")
        bits_per_sample = int.from_bytes(format_chunk[14:], "little")
        is_playable = format_tag in _PLAYABLE_WAV_TAGS and bits_per_sample <= 32
        return BrowserSupport(_ALL_CHANNELS if is_playable else 0)
    if header.startswith(b"fLaC"):
        return BrowserSupport(_ALL_CHANNELS)
    is_container = header.startswith((b"OggS", _MATROSKA_MAGIC)) or header[4:8] == b"ftyp"
    if is_container or path.suffix.lower() in (".mp3", ".aac"):
        return _probe_packets(path, size_bytes, starts)
    return BrowserSupport()


class Excerpt(NamedTuple):
    """A file's `channel`, or for None its downmix, from `start` to `end` seconds."""

    path: Path
    channel: int | None
    start: float
    end: float


class ClipEncoder:
    """Encodes any of `excerpts` on request, and decodes each of their files at most once."""

    def __init__(self, excerpts: Collection[Excerpt], raw_format: RawFormat | None) -> None:
        self._excerpts, self._raw_format = excerpts, raw_format
        self._decoded: dict[Excerpt, tuple[FloatArray, int]] = {}

    def encode(self, excerpt: Excerpt) -> bytes:
        """Return `excerpt` as MP3. Raises `AudioError` if its file can no longer be read."""
        import av

        if excerpt not in self._decoded:
            self._decode_file(excerpt.path)
        samples, sample_rate = self._decoded[excerpt]
        # Encoding dominates the cost, and takes half as long at 8 kHz as at 16 kHz.
        if sample_rate != _TELEPHONE_SAMPLE_RATE:
            samples, sample_rate = resample(samples, sample_rate), SAMPLE_RATE
        samples = samples * np.float32(_CLIP_PEAK / np.abs(samples).max(initial=1e-6))
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        codec = av.CodecContext.create("libmp3lame", "w")
        codec.format, codec.layout = frame.format, frame.layout
        codec.sample_rate = frame.sample_rate = sample_rate
        codec.bit_rate, codec.options = _CLIP_BITS_PER_SECOND, dict(_LAME_OPTIONS)
        return b"".join(map(bytes, codec.encode(frame) + codec.encode(None)))

    def _decode_file(self, path: Path) -> None:
        # The padding keeps an excerpt that lies past the end of the file from being empty.
        chunks = {
            e: [np.zeros(_CLIP_PADDING_LENGTH, np.float32)]
            for e in self._excerpts
            if e.path == path
        }
        with open_audio(path, self._raw_format) as recording:
            sample_rate, position = recording.sample_rate, 0
            for block in recording.iter_blocks():
                for (_, channel, *span), excerpt_chunks in chunks.items():
                    start, end = (max(round(time * sample_rate) - position, 0) for time in span)
                    if len(chunk := block[start:end]):
                        excerpt_chunks.append(
                            chunk.mean(1) if channel is None else chunk[:, channel]
                        )
                position += len(block)
                if all(position >= excerpt.end * sample_rate for excerpt in chunks):
                    break
        for excerpt, excerpt_chunks in chunks.items():
            self._decoded[excerpt] = np.nan_to_num(np.concatenate(excerpt_chunks)), sample_rate


def _probe_packets(path: Path, size_bytes: int, starts: Sequence[float]) -> BrowserSupport:
    import av

    from edge_ser.audio.ffmpeg import FileSection
    from edge_ser.audio.seeking import iter_seek_table, read_frame_times

    section = FileSection(path, range(size_bytes), fast_seek=True)
    try:
        with section.open() as container:
            track = container.streams.audio[0]
            codec = track.codec_context
            if not codec or codec.codec.canonical_name not in _PLAYABLE_CODECS:
                return BrowserSupport()
            channel_count, frame_times = codec.channels, read_frame_times(container)
        if frame_times is None:
            return BrowserSupport(channel_count)
        with section.open() as container:
            seek_table = iter_seek_table(container, frame_times, starts)
            return BrowserSupport(channel_count, dict(zip(starts, seek_table, strict=True)))
    except (av.FFmpegError, AudioError, OSError, IndexError, ValueError):
        return BrowserSupport()
