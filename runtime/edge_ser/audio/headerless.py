"""Inferring the format of a headerless file from its suffix and its samples."""

from typing import BinaryIO

import numpy as np

from edge_ser.audio.pcm import decode_pcm
from edge_ser.audio.recording import AmbiguousFormatError
from edge_ser.audio.source import AudioSource
from edge_ser.raw_format import COMPRESSED_ENCODINGS, RawFormat
from edge_ser.typing import FloatArray

# The conventions of Asterisk and FreeSWITCH.
FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".sln", ".slin", ".raw", ".r8"], RawFormat()),
    **{f".sln{khz}": RawFormat(khz * 1000) for khz in (12, 16, 24, 32, 48, 96, 192)},
    ".sln44": RawFormat(44100),
    ".r16": RawFormat(16000),
    **dict.fromkeys([".ulaw", ".ul", ".ulw", ".mu", ".pcm", ".pcmu"], RawFormat(encoding="ulaw")),
    **dict.fromkeys([".alaw", ".al", ".alw", ".pcma"], RawFormat(encoding="alaw")),
    ".gsm": RawFormat(encoding="gsm"),
    ".vox": RawFormat(encoding="vox"),
}
# Other programs use these suffixes for any encoding and sample rate.
GENERIC_SUFFIXES = (".raw", ".pcm")

_MAX_EXCERPT_COUNT, _EXCERPT_LENGTH = 600, 320
# The level imbalance of even and odd samples is under 0.1 in mono, and near 1 in a stereo call.
_MAX_MONO_IMBALANCE, _MIN_STEREO_IMBALANCE = 0.12, 0.3
# Duplicated channels differ far less within a frame than between frames.
_MAX_DUPLICATE_DIFFERENCE_RATIO = 0.7
# The wrong encoding gives noise near full scale, or samples of a single sign. The first difference
# of loud telephone speech has a standard deviation of 0.15.
_MAX_DIFFERENCE_STD = 0.25
# The first difference relative to the level: over 0.25 for speech at 8 kHz, about 0.1 at 48 kHz.
_MIN_DIFFERENCE_RATIO = 0.2


def infer_format(
    path: AudioSource, file: BinaryIO, size_bytes: int, user_format: RawFormat | None
) -> RawFormat:
    """Return `user_format` unless it is None or the suffix specifies another encoding."""
    suffix = path.suffix.lower()
    is_generic = suffix in GENERIC_SUFFIXES or suffix not in FORMAT_BY_SUFFIX
    if user_format and (is_generic or user_format.encoding == FORMAT_BY_SUFFIX[suffix].encoding):
        return user_format
    raw_format = FORMAT_BY_SUFFIX[suffix]
    if raw_format.encoding in COMPRESSED_ENCODINGS:
        return raw_format
    excerpts = _read_excerpts(file, size_bytes, raw_format)
    as_stereo = _split_channels(excerpts, 2)
    if not np.ptp(as_stereo, axis=2).any():
        return raw_format
    channel_count = _count_channels(*as_stereo)
    if channel_count is None:
        raise AmbiguousFormatError(path, "has no header, and it could hold one channel or two")
    if is_generic:
        _check_resembles_speech(path, _split_channels(excerpts, channel_count), raw_format)
    return raw_format._replace(channel_count=channel_count)


def _read_excerpts(file: BinaryIO, size_bytes: int, raw_format: RawFormat) -> FloatArray:
    """Return evenly spaced excerpts, shape (excerpt_count, _EXCERPT_LENGTH)."""
    excerpt_bytes = _EXCERPT_LENGTH * raw_format.bytes_per_frame
    stride_bytes = excerpt_bytes * (1 + size_bytes // (_MAX_EXCERPT_COUNT * excerpt_bytes))
    excerpts = []
    for offset in range(0, size_bytes - excerpt_bytes + 1, stride_bytes):
        file.seek(offset)
        excerpts.append(file.read(excerpt_bytes))
    return decode_pcm(b"".join(excerpts), raw_format).reshape(-1, _EXCERPT_LENGTH)


def _split_channels(excerpts: FloatArray, channel_count: int) -> FloatArray:
    return np.stack([excerpts[:, channel::channel_count] for channel in range(channel_count)])


def _count_channels(even: FloatArray, odd: FloatArray) -> int | None:
    if (even * odd).sum() < 0:  # inverted polarity
        odd = -odd
    levels = even.std(axis=1), odd.std(axis=1)
    imbalance = np.abs(levels[0] - levels[1]).sum() / np.sum(levels)
    within_frames = np.abs(odd - even).mean()
    between_frames = np.abs(even[:, 1:] - odd[:, :-1]).mean()
    is_duplicated = within_frames < _MAX_DUPLICATE_DIFFERENCE_RATIO * between_frames
    if imbalance > _MIN_STEREO_IMBALANCE or is_duplicated:
        return 2
    return 1 if imbalance < _MAX_MONO_IMBALANCE else None


def _check_resembles_speech(path: AudioSource, channels: FloatArray, raw_format: RawFormat) -> None:
    differences = np.diff(channels)
    has_single_sign = channels.min() * channels.max() > 0
    if differences.std(axis=(1, 2)).max() > _MAX_DIFFERENCE_STD or has_single_sign:
        raise AmbiguousFormatError(
            path, f"has no header, and as {raw_format.encoding} it is only noise"
        )
    if differences.std(axis=2).sum() < _MIN_DIFFERENCE_RATIO * channels.std(axis=2).sum():
        raise AmbiguousFormatError(
            path, f"has no header, and at {raw_format.sample_rate} Hz it is too slow for speech"
        )
