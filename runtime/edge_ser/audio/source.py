"""Paths and open binary files behind one interface, so that decoders need not tell them apart."""

import io
from os import PathLike
from pathlib import Path
from typing import BinaryIO, cast

from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path

AudioInput = str | Path | BinaryIO


class RangeReader(io.RawIOBase):
    """Reads the byte range `span` of `file` as a complete file, with a separate position."""

    def __init__(self, file: BinaryIO, span: range, name: str) -> None:
        self._file, self._span, self._position = file, span, 0
        self.name = name  # FFmpeg detects some formats only by suffix

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._file.seek(self._span.start + self._position)
        content = self._file.read(max(0, min(len(buffer), len(self._span) - self._position)))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, (0, self._position, len(self._span))[whence] + offset)
        return self._position


class BorrowedFile:
    """The part of `Path` that decoders use, for the whole of a file that the caller will close."""

    def __init__(self, file: BinaryIO) -> None:
        name = getattr(file, "name", None)
        self.name = name if isinstance(name, str) else "the open file"
        self.suffix = Path(self.name).suffix
        try:
            is_binary = isinstance(file.read(0), bytes)
        except (AttributeError, OSError, ValueError):
            is_binary = False
        if not is_binary:
            raise SerError(f"expected a path or a file that is open in mode 'rb', not {file!r:.80}")
        # Decoders seek, so a pipe or an HTTP response is buffered.
        self._file = file if file.seekable() else io.BytesIO(file.read())
        self._file.seek(0, io.SEEK_END)
        self._span = range(self._file.tell())

    def open(self, _mode: str) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(RangeReader(self._file, self._span, self.name)))

    def __str__(self) -> str:
        return self.name


AudioSource = Path | BorrowedFile


def resolve_source(audio_input: AudioInput) -> AudioSource:
    if isinstance(audio_input, str | PathLike):
        return expand_user_path(audio_input)
    return BorrowedFile(audio_input)
