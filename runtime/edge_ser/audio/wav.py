"""WAV header parsing, for streams on a pipe and for files whose declared length is wrong."""

import struct
from dataclasses import dataclass
from typing import BinaryIO

from edge_ser.raw_format import MAX_CHANNEL_COUNT, RawFormat

# Metadata that may follow the end of a finalised file.
TRAILER_SIGNATURES = (b"ID3", b"id3 ", b"TAG", b"LIST", b"APETAGEX")

_WAVE_FORMAT_EXTENSIBLE = 0xFFFE
# Keyed by format tag, bytes per sample, and declared bits per sample.
_ENCODINGS = {
    (1, 1, 8): "u8",
    (1, 2, 16): "s16",
    (1, 3, 24): "s24",
    (1, 4, 24): "s24_32",  # arecord -f S24_LE
    (1, 4, 32): "s32",
    (3, 4, 32): "f32",
    (3, 8, 64): "f64",
    (6, 1, 8): "alaw",
    (7, 1, 8): "ulaw",
}
# A streaming writer declares a size of 0, or one close to the maximum of its integer type.
_PLACEHOLDER_SIZES = (2**31, 2**32, 2**63, 2**64)
_PLACEHOLDER_TOLERANCE_BYTES = 1 << 16
_MAX_CHUNK_COUNT = 1000


@dataclass(frozen=True)
class WavHeader:
    """Declared offsets and sizes, in bytes.

    `raw_format` is None unless the data is PCM or G.711. `data_size` is None if it is unknown.
    """

    raw_format: RawFormat | None
    bytes_per_second: int
    data_start: int
    data_size: int | None
    riff_end: int


def is_wav(signature: bytes | bytearray) -> bool:
    return signature[:4] in (b"RIFF", b"RF64") and signature[8:12] == b"WAVE"


def read_header(file: BinaryIO) -> WavHeader | None:
    """Parse the header of a file for which `is_wav` holds. Return None if it is incomplete."""
    file.seek(4)
    riff_size = int.from_bytes(file.read(4), "little")
    offset, format_chunk, rf64_data_size = 12, b"", None
    for _ in range(_MAX_CHUNK_COUNT):
        file.seek(offset)
        if len(chunk_header := file.read(8)) < 8:
            break
        chunk_id, size = struct.unpack("<4sI", chunk_header)
        offset += 8
        if chunk_id == b"fmt ":
            format_chunk = file.read(min(size, 26)).ljust(26, b"\0")
        elif chunk_id == b"ds64":
            riff_size = int.from_bytes(file.read(8), "little")
            rf64_data_size = int.from_bytes(file.read(8), "little")
        elif chunk_id == b"data" and format_chunk:
            size = size if rf64_data_size is None else rf64_data_size
            data_size = None if _is_placeholder(size) else size
            return WavHeader(*_parse_format_chunk(format_chunk), offset, data_size, 8 + riff_size)
        offset += size + size % 2
    return None


def _is_placeholder(size: int) -> bool:
    distance = min(abs(size - placeholder) for placeholder in _PLACEHOLDER_SIZES)
    return size == 0 or distance <= _PLACEHOLDER_TOLERANCE_BYTES


def _parse_format_chunk(chunk: bytes) -> tuple[RawFormat | None, int]:
    fields = struct.unpack("<HHIIHH8xH", chunk)
    tag, channel_count, sample_rate, bytes_per_second, block_align, bit_depth, subformat = fields
    if not 1 <= channel_count <= MAX_CHANNEL_COUNT:
        return None, bytes_per_second
    if tag == _WAVE_FORMAT_EXTENSIBLE:
        tag = subformat
    encoding = _ENCODINGS.get((tag, block_align / channel_count, bit_depth))
    return RawFormat(sample_rate, channel_count, encoding) if encoding else None, bytes_per_second
