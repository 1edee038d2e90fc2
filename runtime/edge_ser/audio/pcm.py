"""PCM and G.711 decoding in numpy, for pipes, microphones and headerless files."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from edge_ser.audio.recording import BLOCK_FRAMES
from edge_ser.dsp.samples import to_float32, validate_mono
from edge_ser.raw_format import BYTES_PER_SAMPLE, RawFormat, normalize_encoding
from edge_ser.typing import Array, FloatArray

_DTYPES = {"u8": "u1", "s16": "<i2", "s32": "<i4", "f32": "<f4", "f64": "<f8"}


def _build_g711_tables() -> dict[str, FloatArray]:
    """Expand all 256 codes of ITU-T G.711: a sign, a 3-bit exponent and a 4-bit mantissa."""
    codes = np.arange(256)
    signs = np.where(codes & 0x80, 1, -1)
    exponent, mantissa = np.divmod(~codes & 0x7F, 16)
    ulaw = ((8 * mantissa + 132) << exponent) - 132
    exponent, mantissa = np.divmod((codes ^ 0x55) & 0x7F, 16)
    alaw = np.where(exponent, (8 * mantissa + 132) << exponent, 16 * mantissa + 8)
    return {
        encoding: to_float32((signs * magnitudes).astype(np.int16))
        for encoding, magnitudes in {"ulaw": ulaw, "alaw": alaw}.items()
    }


_G711_TABLES = _build_g711_tables()


def decode_pcm(content: bytes, raw_format: RawFormat) -> FloatArray:
    """Decode the complete frames of `content` to float32, shape (frame_count, channel_count)."""
    encoding = raw_format.encoding
    byte_count = len(content) - len(content) % raw_format.bytes_per_frame
    octets = np.frombuffer(content, np.uint8, byte_count)
    if encoding in _G711_TABLES:
        samples = _G711_TABLES[encoding].take(octets)
    elif encoding in _DTYPES:
        samples = to_float32(octets.view(_DTYPES[encoding]))
    else:  # 24 bits, shifted into the upper bytes of an int32
        widened = np.zeros((byte_count // BYTES_PER_SAMPLE[encoding], 4), np.uint8)
        widened[:, 1:] = octets.reshape(-1, BYTES_PER_SAMPLE[encoding])[:, :3]
        samples = to_float32(widened.view("<i4"))
    return samples.reshape(-1, raw_format.channel_count)


class ChunkDecoder:
    """Extracts one channel from a stream's chunks, which can end in the middle of a frame."""

    def __init__(self, encoding: str | None, channel_count: int = 1, channel: int = 0) -> None:
        self._format: RawFormat | None = None
        if encoding is not None:
            encoding = normalize_encoding(encoding)
            self._format = RawFormat(channel_count=channel_count, encoding=encoding)
        self._channel = channel
        self.reset()

    def reset(self) -> None:
        """Discard an incomplete frame."""
        self._remainder = b""

    def decode(self, chunk: ArrayLike | bytes) -> Array:
        """Decode bytes, or an array of uint8, in the encoding. Other chunks are already samples."""
        if self._format is None or not _is_bytes(chunk):
            return validate_mono(chunk)
        content = self._remainder + bytes(chunk)  # type: ignore[arg-type]
        self._remainder = content[len(content) - len(content) % self._format.bytes_per_frame :]
        return decode_pcm(content, self._format)[:, self._channel]


def _is_bytes(chunk: object) -> bool:
    is_buffer = isinstance(chunk, bytes | bytearray | memoryview)
    return is_buffer or (isinstance(chunk, np.ndarray) and chunk.dtype == np.uint8)


def iter_pcm_blocks(file: BinaryIO, raw_format: RawFormat, span: range) -> Iterator[FloatArray]:
    """Decode the byte range `span` of a file, in blocks."""
    block_bytes = BLOCK_FRAMES * raw_format.bytes_per_frame
    file.seek(span.start)
    for offset in range(span.start, span.stop - raw_format.bytes_per_frame + 1, block_bytes):
        yield decode_pcm(file.read(min(block_bytes, span.stop - offset)), raw_format)
