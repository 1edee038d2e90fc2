"""Paths, size-limited reads and atomic writes.

This module does not import numpy, so commands can use it while they parse their options.
"""

import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_ser.errors import SerError

MAX_FILE_BYTES = 64 << 20
CHECKSUM_DIGITS = 8


def expand_user_path(path: str | Path) -> Path:
    """Return `path` with a leading `~` expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for an unknown user)


def compute_checksum(content: bytes) -> str:
    """Return the CRC-32 of `content` in hexadecimal."""
    return f"{zlib.crc32(content):0{CHECKSUM_DIGITS}x}"


def read_bounded(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Read a model or profile file. Raise SerError if it is larger than `max_bytes`."""
    try:
        with path.open("rb") as stream:
            if path.stat().st_size > max_bytes:
                raise SerError(f"{path}: over {max_bytes >> 20} MB, so not an edge-ser file")
            return stream.read(max_bytes)
    except OSError as error:
        raise SerError(f"{path}: cannot be read: {error.strerror}") from error


@contextmanager
def replace_atomically(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write to, then sync that file and rename it to `path`.

    A replaced file keeps its permissions. A new `private` file has mode 0600.
    """
    temporary_path = path.with_name(f".{os.urandom(6).hex()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            # The temporary file must never be more readable than the file that it replaces.
            temporary_path.touch(0o600 if private or path.exists() else 0o666, exist_ok=False)
            yield temporary_path
            with temporary_path.open("r+b") as stream:
                os.fsync(stream.fileno())
            if path.exists():
                temporary_path.chmod(stat.S_IMODE(path.stat().st_mode))
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise SerError(f"{path}: cannot be written: {error.strerror or error}") from error


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    with replace_atomically(path, private=private) as temporary_path:
        temporary_path.write_bytes(content)
