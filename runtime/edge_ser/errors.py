"""The exception for errors that the user can correct."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class SerError(Exception):
    """Invalid input or a missing dependency. The message names the file or setting and why."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to a SerError that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        # pip resolves an installed package's extras by name, whatever its origin.
        raise SerError(
            f"this needs {error.name}, which is not installed. "
            f'Run: {sys.executable} -m pip install "edge-ser[{extra}]"'
        ) from error
