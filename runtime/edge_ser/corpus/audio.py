"""Decoding a clip: an entire file, or a span of one channel."""

from copy import copy
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from edge_ser.audio import AmbiguousFormatError, RawFormat, open_audio
from edge_ser.audio.downmix import Downmixer
from edge_ser.corpus.clips import Clip, SkippedFile, describe_skipped_clip
from edge_ser.errors import SerError
from edge_ser.typing import FloatArray

MAX_CLIP_SECONDS = 3600
END_TOLERANCE_SECONDS = 1  # Annotations often round the last span's end up.


class MissingChannelError(SerError):
    """A clip names a channel that its recording does not have."""


class ReadFailure(NamedTuple):
    """A clip that could not be decoded."""

    clip: Clip
    error: SerError

    def describe(self) -> SkippedFile:
        reason = str(self.error).removeprefix(f"{self.clip.path}: ")
        if isinstance(self.error, AmbiguousFormatError):
            reason += ". Specify its format in a manifest's column 'raw_format', as in s16,16000,1"
        return describe_skipped_clip(self.clip, reason)


def read_clip(clip: Clip) -> tuple[FloatArray, int]:
    """Return mono float32 samples and their sample rate."""
    frames, sample_rate = read_clip_channels(clip)
    return np.ascontiguousarray(Downmixer().downmix(frames, sample_rate)), sample_rate


def read_clip_channels(clip: Clip) -> tuple[FloatArray, int]:
    """Return samples, shape (frame_count, channel_count), and their sample rate.

    Consecutive calls for spans of the same recording decode it only once.
    """
    if clip.start is None and clip.end is None:
        frames, sample_rate = _read_file(clip.path, clip.raw_format)
    else:
        frames, sample_rate = _read_span(clip.path, clip.raw_format, clip.start or 0.0, clip.end)
    if not len(frames):
        raise SerError(f"{clip.path}: contains no samples")
    if clip.channel is not None:
        if clip.channel >= frames.shape[1]:
            raise MissingChannelError(
                f"{clip.path}: has no channel {clip.channel}; channels count from 0"
            )
        frames = frames[:, clip.channel, None]
    return np.where(np.isfinite(frames), frames, np.float32(0)), sample_rate


def get_file_version(path: Path) -> str:
    """Return a string that changes whenever the file does."""
    try:
        status = path.stat()
    except OSError as error:
        raise SerError(f"{path}: {error.strerror}") from error
    except UnicodeEncodeError as error:
        raise SerError(f"{path}: this locale cannot encode the name; set PYTHONUTF8=1") from error
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _check_duration(path: Path, duration_seconds: float) -> None:
    if duration_seconds > MAX_CLIP_SECONDS:
        raise SerError(f"{path}: the maximum clip duration is an hour; list spans in a manifest")


def _read_file(path: Path, raw_format: RawFormat | None) -> tuple[FloatArray, int]:
    with open_audio(path, raw_format) as recording:
        blocks: list[FloatArray] = [np.empty((0, recording.channel_count), np.float32)]
        frame_count = 0
        for block in recording.iter_blocks():
            frame_count += len(block)
            _check_duration(path, frame_count / recording.sample_rate)
            blocks.append(block)
        return np.concatenate(blocks), recording.sample_rate


def _read_span(
    path: Path, raw_format: RawFormat | None, start: float, end: float | None
) -> tuple[FloatArray, int]:
    decoded = _decode_to_memmap(path, raw_format, get_file_version(path))
    if isinstance(decoded, SerError):
        raise copy(decoded)  # Raising the cached error would add a traceback to it.
    frames, sample_rate = decoded
    duration_seconds = len(frames) / sample_rate
    end = duration_seconds if end is None else end
    if start >= duration_seconds or end > duration_seconds + END_TOLERANCE_SECONDS:
        raise SerError(f"{path}: the recording ends at {duration_seconds:.2f} s")
    _check_duration(path, end - start)
    return frames[round(start * sample_rate) : round(end * sample_rate)], sample_rate


@lru_cache(maxsize=2)
def _decode_to_memmap(
    path: Path, raw_format: RawFormat | None, file_version: str
) -> tuple[FloatArray, int] | SerError:
    """Decode an entire recording. An error is returned, so that it is cached too."""
    # Seeking is inexact in compressed formats, and hours of samples would exhaust memory.
    try:
        with open_audio(path, raw_format) as recording, TemporaryFile() as temporary_file:
            temporary_file.writelines(block.tobytes() for block in recording.iter_blocks())
            if not temporary_file.tell():
                return SerError(f"{path}: contains no samples")
            temporary_file.flush()
            samples = np.memmap(temporary_file, np.float32, "r")
            return samples.reshape(-1, recording.channel_count), recording.sample_rate
    except SerError as error:
        return error
