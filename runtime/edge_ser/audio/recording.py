"""The result type and the exceptions that all decoders share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import BinaryIO

from edge_ser.audio.source import AudioSource
from edge_ser.errors import SerError
from edge_ser.raw_format import RawFormat
from edge_ser.typing import FloatArray

BLOCK_FRAMES = 1 << 16


class MissingAudio(Enum):
    GAPS = "in gaps or damaged stretches"
    TRUNCATED = "at the end, where the file is cut short"


@dataclass(frozen=True)
class Recording:
    """An open file. `iter_blocks()` decodes it once, in blocks of at most `BLOCK_FRAMES` frames.

    After decoding, `missing_seconds` has the duration lost to each cause, or 0 if it is unknown.
    Gaps are filled with silence, which keeps later timestamps correct. `assumed_format` is set
    if neither a header, the suffix nor the user specified the sample rate.
    """

    sample_rate: int
    channel_count: int
    iter_blocks: Callable[[], Iterator[FloatArray]]
    missing_seconds: dict[MissingAudio, float] = field(default_factory=dict)
    assumed_format: RawFormat | None = None

    def describe_missing(self) -> str:
        """Return text such as "20.0 s missing in gaps...", or "" for a complete file."""
        return "; ".join(
            f"{seconds:.1f} s missing {cause.value}" if seconds else f"audio missing {cause.value}"
            for cause, seconds in self.missing_seconds.items()
        )


class AudioError(SerError):
    """A file cannot be decoded. `cause` is the message without the path."""

    def __init__(self, path: AudioSource, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class AmbiguousFormatError(AudioError):
    """A headerless file's format cannot be inferred. Each command appends its option for that."""


def seek_marker(file: BinaryIO, marker: bytes) -> bool:
    """Seek to the next occurrence of `marker`, or to the end and return False."""
    buffer = b""
    while chunk := file.read(256):
        buffer = buffer[-len(marker) :] + chunk
        if (index := buffer.find(marker)) >= 0:
            file.seek(index - len(buffer), 1)
            return True
    return False
