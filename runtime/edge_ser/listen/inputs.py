"""The sources for --input: standard input and files."""

import io
import logging
import math
import os
import time
from collections.abc import Generator
from pathlib import Path

from edge_ser.audio import AmbiguousFormatError, open_audio, wav
from edge_ser.audio.decoders import is_container
from edge_ser.audio.pcm import decode_pcm
from edge_ser.errors import SerError
from edge_ser.listen.devices import InputOptions
from edge_ser.listen.source import Block, Outage, PipeReader, Source, select_channel
from edge_ser.raw_format import RawFormat

logger = logging.getLogger(__name__)

STALL_TIMEOUT_SECONDS = 5.0
STALL_OUTAGE = Outage(
    "standard input has stalled. Check the program that writes to it", loses_audio=False
)
SIGNATURE_BYTES = 12
MAX_WAV_METADATA_BYTES = 1 << 20  # before the samples, or after them


class PipeInput:
    """Reads raw PCM or WAV until the writer closes the pipe."""

    def __init__(self, descriptor: int, options: InputOptions) -> None:
        self._pipe = PipeReader(descriptor)
        if os.isatty(descriptor):
            raise SerError(
                "--input - reads audio from a pipe, as in: "
                "arecord -t raw -f S16_LE -r 48000 | ser-listen --input - --rate 48000"
            )
        self._options = options

    def iter_blocks(self) -> Source:
        yield from self._wait_for_bytes(SIGNATURE_BYTES)
        buffer, raw_format = self._pipe.buffer, self._options.to_raw_format()
        if is_container(bytes(buffer[:SIGNATURE_BYTES])):
            raise SerError("standard input is an audio file, not PCM or WAV. Use --input FILE")
        while wav.is_wav(buffer):  # concatenated files each have a header
            raw_format = yield from self._read_wav()
            yield from self._wait_for_bytes(SIGNATURE_BYTES)
            if buffer.startswith(wav.TRAILER_SIGNATURES):
                return
        if buffer and raw_format is None:
            raise SerError("raw audio on standard input needs --rate, such as --rate 48000")
        if raw_format:  # raw PCM, or samples beyond a WAV header's declared size
            yield from self._read_samples(raw_format, math.inf)

    def _read_wav(self) -> Generator[Block | Outage | None, None, RawFormat]:
        buffer = self._pipe.buffer
        while (header := wav.read_header(io.BytesIO(buffer))) is None:
            if self._pipe.at_eof or len(buffer) > MAX_WAV_METADATA_BYTES:
                raise SerError("standard input has a damaged or incomplete WAV header")
            yield from self._wait_for_bytes(len(buffer) + 1)
        if (raw_format := header.raw_format) is None:
            raise SerError("standard input is WAV, but not plain PCM. Use --input FILE")
        self._check_options(raw_format)
        self._pipe.pop_bytes(header.data_start)
        if header.data_size is None:
            return raw_format
        sample_bytes = header.data_size - header.data_size % raw_format.bytes_per_frame
        missing_bytes = yield from self._read_samples(raw_format, sample_bytes)
        if missing_bytes:
            missing_seconds = missing_bytes / raw_format.bytes_per_frame / raw_format.sample_rate
            logger.warning(
                "standard input ended %.1f s before its WAV header says", missing_seconds
            )
        elif 0 < header.riff_end - header.data_start - header.data_size <= MAX_WAV_METADATA_BYTES:
            trailing_bytes = header.riff_end - header.data_start - sample_bytes
            yield from self._wait_for_bytes(trailing_bytes)
            self._pipe.pop_bytes(trailing_bytes)
        return raw_format

    def _check_options(self, header_format: RawFormat) -> None:
        for flag, value, header_value in (
            ("--rate", self._options.sample_rate, header_format.sample_rate),
            ("--channels", self._options.channel_count, header_format.channel_count),
            ("--encoding", self._options.encoding, header_format.encoding),
        ):
            if value not in (None, header_value):
                raise SerError(
                    f"the WAV header on standard input says {header_format}, "
                    f"but {flag} says {value}"
                )

    def _read_samples(
        self, raw_format: RawFormat, remaining_bytes: float
    ) -> Generator[Block | Outage | None, None, float]:
        """Yield blocks, and return how many of `remaining_bytes` did not arrive."""
        buffer = self._pipe.buffer
        while remaining_bytes:
            yield from self._wait_for_bytes(raw_format.bytes_per_frame)
            available_bytes = len(buffer) - len(buffer) % raw_format.bytes_per_frame
            if not (byte_count := int(min(remaining_bytes, available_bytes))):
                break
            remaining_bytes -= byte_count
            samples = decode_pcm(self._pipe.pop_bytes(byte_count), raw_format)
            samples = select_channel(samples, self._options.channel, "standard input")
            yield Block(samples, raw_format.sample_rate, time.time())
        return remaining_bytes

    def _wait_for_bytes(self, byte_count: int) -> Source:
        deadline = time.monotonic() + STALL_TIMEOUT_SECONDS
        while len(self._pipe.buffer) < byte_count and not self._pipe.at_eof:
            if not self._pipe.poll() and not self._pipe.at_eof:
                yield STALL_OUTAGE if time.monotonic() > deadline else None


def iter_file_blocks(path: Path, options: InputOptions) -> Source:
    """Yield an audio file's blocks as fast as they can be decoded."""
    try:
        with open_audio(path, options.to_raw_format()) as recording:
            if recording.assumed_format:
                logger.info("%s has no header, and is read as %s", path, recording.assumed_format)
            for samples in recording.iter_blocks():
                selected = select_channel(samples, options.channel, path)
                yield Block(selected, recording.sample_rate, time.time())
    except AmbiguousFormatError as error:
        raise SerError(f"{error}. Specify its --rate, with --channels and --encoding") from error
    if recording.missing_seconds:
        logger.warning("%s: %s", path, recording.describe_missing())
