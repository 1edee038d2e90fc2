"""Opening a file: probe its header, then use the first decoder in `_DECODERS` that accepts it."""

import io
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from edge_ser.audio import headerless, ogg, wav
from edge_ser.audio.discovery import AUDIO_SUFFIXES
from edge_ser.audio.pcm import iter_pcm_blocks
from edge_ser.audio.recording import AudioError, MissingAudio, Recording
from edge_ser.audio.source import AudioInput, AudioSource, resolve_source
from edge_ser.errors import require_extra
from edge_ser.raw_format import BYTES_PER_SAMPLE, RawFormat
from edge_ser.typing import FloatArray

_CONTAINER_SIGNATURES = (
    *(ogg.SIGNATURE, b"fLaC", b"ID3\x03", b"ID3\x04", b"FORM", b".snd", b"RIFX", b"#!AMR", b"caff"),
    b"\x1aE\xdf\xa3",  # Matroska and WebM
)
_GIT_LFS_SIGNATURE = b"version https://git-lfs"
# Some WAV writers declare a size that is off by the size of the header.
_SIZE_TOLERANCE_BYTES = 64


@contextmanager
def open_audio(path: AudioInput, raw_format: RawFormat | None = None) -> Iterator[Recording]:
    """Open an audio or video file for decoding in blocks, or raise `AudioError`.

    `path` may be an open binary file, which is read from its start and left open. `raw_format`
    applies only if the file has no header.
    """
    source = resolve_source(path)
    with ExitStack() as stack:
        try:
            recording = _open_recording(_scan_file(source, raw_format, stack))
        except OSError as error:
            raise AudioError(source, f"cannot be read: {error.strerror}") from error
        yield recording


def read_audio(path: AudioInput, raw_format: RawFormat | None = None) -> tuple[FloatArray, int]:
    """Return all samples, shape (frame_count, channel_count), and the sample rate in Hz."""
    with open_audio(path, raw_format) as recording:
        empty = np.empty((0, recording.channel_count), np.float32)
        return np.concatenate([empty, *recording.iter_blocks()]), recording.sample_rate


def is_container(signature: bytes) -> bool:
    """Check whether the first 12 bytes identify a container other than WAV."""
    is_mp4_or_avi = signature[4:8] == b"ftyp" or signature[8:12] == b"AVI "
    return is_mp4_or_avi or signature.startswith(_CONTAINER_SIGNATURES)


@dataclass
class _Probe:
    """An open file, and the properties that select its decoder."""

    path: AudioSource
    file: BinaryIO
    stack: ExitStack
    signature: bytes
    span: range  # the bytes of the samples in WAV, otherwise of the entire file
    wav_format: RawFormat | None = None
    headerless_format: RawFormat | None = None
    assumed_format: RawFormat | None = None
    ogg_structure: ogg.OggStructure | None = None
    is_unfinalised_wav: bool = False
    truncated_seconds: float | None = None  # 0 if the amount is unknown


def _scan_file(path: AudioSource, user_format: RawFormat | None, stack: ExitStack) -> _Probe:
    mode = path.stat().st_mode if isinstance(path, Path) else stat.S_IFREG
    if stat.S_ISDIR(mode):
        raise AudioError(path, "is a directory, and no audio can be read from it")
    if not stat.S_ISREG(mode):
        raise AudioError(path, "is a pipe or device, not a file")
    file = stack.enter_context(path.open("rb"))
    signature, suffix = file.read(32), path.suffix.lower()
    if not signature:
        raise AudioError(path, "the file is empty")
    if signature.startswith(_GIT_LFS_SIGNATURE):
        raise AudioError(path, "is a Git LFS pointer, not audio: run git lfs pull")

    size_bytes = file.seek(0, io.SEEK_END)
    probe = _Probe(path, file, stack, signature, range(size_bytes))
    has_raw_suffix = suffix in headerless.FORMAT_BY_SUFFIX or (
        user_format is not None and suffix not in AUDIO_SUFFIXES
    )
    if wav.is_wav(signature):
        _scan_wav(probe, size_bytes)
    elif signature.startswith(ogg.SIGNATURE):
        probe.ogg_structure = ogg.scan_pages(file)
        probe.truncated_seconds = 0.0 if probe.ogg_structure.is_truncated else None
    elif has_raw_suffix and not is_container(signature):
        probe.headerless_format = headerless.infer_format(path, file, size_bytes, user_format)
        if user_format is None and suffix in headerless.GENERIC_SUFFIXES:
            probe.assumed_format = probe.headerless_format
    return probe


def _scan_wav(probe: _Probe, size_bytes: int) -> None:
    if (header := wav.read_header(probe.file)) is None:
        return
    # A recorder that was killed leaves samples beyond the declared end.
    if size_bytes - header.riff_end > _SIZE_TOLERANCE_BYTES:
        probe.file.seek(header.riff_end)
        probe.is_unfinalised_wav = not probe.file.read(8).startswith(wav.TRAILER_SIGNATURES)
    data_end = size_bytes
    if header.data_size is not None and not probe.is_unfinalised_wav:
        data_end = header.data_start + header.data_size
    if data_end - size_bytes > _SIZE_TOLERANCE_BYTES and header.bytes_per_second:
        probe.truncated_seconds = (data_end - size_bytes) / header.bytes_per_second
    probe.wav_format = header.raw_format
    probe.span = range(header.data_start, min(data_end, size_bytes))


def _is_headerless_pcm(probe: _Probe) -> bool:
    raw_format = probe.headerless_format
    return raw_format is not None and raw_format.encoding in BYTES_PER_SAMPLE


def _is_padded_24_bit_wav(probe: _Probe) -> bool:
    return probe.wav_format is not None and probe.wav_format.encoding == "s24_32"


def _is_mp3(probe: _Probe) -> bool:
    has_signature = probe.signature.startswith((b"ID3", b"\xff")) and not probe.headerless_format
    return has_signature or probe.path.suffix.lower() == ".mp3"


def _has_wrong_aiff_or_au_size(probe: _Probe) -> bool:
    tag, first_field, second_field = struct.unpack(">4sii", probe.signature[:12].ljust(12))
    if tag == b"FORM" and probe.signature[8:12] in (b"AIFF", b"AIFC"):
        return bool(8 + first_field != len(probe.span))  # the size of the FORM chunk
    return bool(tag == b".snd" and first_field + second_field > len(probe.span))  # offset + size


def _open_pcm(probe: _Probe) -> Recording:
    raw_format = probe.headerless_format or probe.wav_format
    assert raw_format is not None
    iter_blocks = partial(iter_pcm_blocks, probe.file, raw_format, probe.span)
    sample_rate, channel_count, _ = raw_format
    return Recording(sample_rate, channel_count, iter_blocks, assumed_format=probe.assumed_format)


def _open_irregular_ogg(probe: _Probe) -> Recording | None:
    from edge_ser.audio import ffmpeg

    assert probe.ogg_structure is not None
    links, is_damaged = probe.ogg_structure.links, probe.ogg_structure.is_damaged
    sections = [ffmpeg.FileSection(probe.path, link, starts_at_zero=is_damaged) for link in links]
    if len(sections) == 1 and not is_damaged and ffmpeg.is_contiguous(sections[0]):
        return None
    return ffmpeg.open_sections(sections)


def _open_with_libsndfile(probe: _Probe) -> Recording | None:
    from edge_ser.audio import libsndfile

    return libsndfile.try_open(probe.path, probe.headerless_format, probe.stack)


def _open_with_ffmpeg(probe: _Probe) -> Recording:
    from edge_ser.audio import ffmpeg

    span = range(probe.file.seek(0, io.SEEK_END))
    section = ffmpeg.FileSection(probe.path, span, ignore_length=probe.is_unfinalised_wav)
    return ffmpeg.open_sections([section])


# (condition, decoder), in order of precedence. A decoder returns None to defer to the later rows.
_DECODERS: tuple[tuple[Callable[[_Probe], bool], Callable[[_Probe], Recording | None]], ...] = (
    (_is_headerless_pcm, _open_pcm),
    # Both libraries decode this incorrectly.
    (_is_padded_24_bit_wav, _open_pcm),
    # libsndfile stops at the declared end.
    (lambda probe: probe.is_unfinalised_wav, _open_with_ffmpeg),
    # libsndfile reads only the first chained stream, drops gaps, and stops at timestamp jitter.
    (lambda probe: probe.ogg_structure is not None, _open_irregular_ogg),
    # libsndfile stops at an estimated length, and prints warnings.
    (_is_mp3, _open_with_ffmpeg),
    # libsndfile does not report the truncation.
    (_has_wrong_aiff_or_au_size, _open_with_ffmpeg),
    (lambda probe: True, _open_with_libsndfile),
    (lambda probe: True, _open_with_ffmpeg),
)


def _open_recording(probe: _Probe) -> Recording:
    with require_extra("score"):
        candidates = (decoder(probe) for condition, decoder in _DECODERS if condition(probe))
        recording = next(filter(None, candidates))
    if probe.truncated_seconds is not None:
        recording.missing_seconds[MissingAudio.TRUNCATED] = probe.truncated_seconds
    return recording
