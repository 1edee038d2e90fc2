"""Decoding with libsndfile, which starts quickly and reads most recorders' files."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from edge_ser.audio.recording import BLOCK_FRAMES, AudioError, Recording
from edge_ser.audio.source import AudioSource
from edge_ser.raw_format import RawFormat
from edge_ser.typing import FloatArray

_COMPRESSED_SUBTYPES = {"gsm": "GSM610", "vox": "VOX_ADPCM"}
# These fit int16, which numpy converts to float several times faster than libsndfile does.
_INT16_SUBTYPES = ("PCM_16", "ULAW", "ALAW")
_INT16_SCALE = np.float32(2**-15)
_UNKNOWN_FRAME_COUNT = 2**62


class _SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which fails on FLAC of unknown length.
        return False


def try_open(path: AudioSource, raw_format: RawFormat | None, stack: ExitStack) -> Recording | None:
    """Open the file until `stack` closes. Return None if libsndfile cannot decode it correctly."""
    name: object
    if isinstance(path, Path):
        name = os.fsencode(path) if os.name == "posix" else path
    else:
        name = stack.enter_context(path.open("rb"))
    try:
        if raw_format:
            sample_rate, channel_count, encoding = raw_format
            subtype = _COMPRESSED_SUBTYPES[encoding]
            file = _SequentialFile(name, "r", sample_rate, channel_count, subtype, "LITTLE", "RAW")
        else:
            file = _SequentialFile(name)
    except (soundfile.LibsndfileError, TypeError):  # TypeError: a header in a file named .raw
        return None
    stack.enter_context(file)
    # libsndfile decodes the padding byte of GSM in WAV as a loud burst.
    is_padded_gsm = (file.format, file.subtype) == ("WAV", "GSM610")
    if file.subtype.startswith("MPEG") or is_padded_gsm or not file.frames:
        return None
    return Recording(file.samplerate, file.channels, lambda: _iter_blocks(path, file))


def _iter_blocks(path: AudioSource, file: _SequentialFile) -> Iterator[FloatArray]:
    frame_count, is_int16 = 0, file.subtype in _INT16_SUBTYPES
    dtype = "int16" if is_int16 else "float32"
    try:
        while len(block := file.read(BLOCK_FRAMES, dtype, always_2d=True)):
            frame_count += len(block)
            yield block * _INT16_SCALE if is_int16 else block
        # Older builds reach the end of a truncated FLAC file without an error.
        is_damaged = file.format == "FLAC" and frame_count < file.frames < _UNKNOWN_FRAME_COUNT
    except soundfile.LibsndfileError:
        is_damaged = True
    if is_damaged:
        decoded_seconds = frame_count / file.samplerate
        raise AudioError(path, f"is damaged or cut short after {decoded_seconds:.0f} s")
