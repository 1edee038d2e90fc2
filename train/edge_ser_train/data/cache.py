"""The cache and data directories, and the SQLite cache of extracted features."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path
from edge_ser.typing import FloatArray


def get_cache_directory() -> Path:
    """Return `$SER_CACHE`, or the user's cache directory. It may not exist yet."""
    if directory := os.environ.get("SER_CACHE"):
        return expand_user_path(directory)
    import pooch

    return Path(pooch.os_cache("edge-ser"))


def get_data_directory() -> Path:
    """Return `$SER_DATA`, which the recipes and benchmarks require."""
    if "SER_DATA" not in os.environ:
        raise SerError("set SER_DATA to the directory that contains the corpora")
    return expand_user_path(os.environ["SER_DATA"])


class FeatureCache:
    """Flat float32 arrays by key. Each `update` is one transaction, so a killed run resumes."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def __contains__(self, key: str) -> bool:
        cursor = self._connection.execute("SELECT 1 FROM features WHERE key = ?", [key])
        return cursor.fetchone() is not None

    def __getitem__(self, key: str) -> FloatArray:
        cursor = self._connection.execute("SELECT value FROM features WHERE key = ?", [key])
        return np.frombuffer(cursor.fetchone()[0], np.float32)

    def update(self, entries: Iterable[tuple[str, FloatArray]]) -> None:
        with self._connection:
            self._connection.executemany(
                "REPLACE INTO features VALUES (?, ?)",
                ((key, values.tobytes()) for key, values in entries),
            )


@contextmanager
def open_feature_cache() -> Iterator[FeatureCache]:
    """Open the feature cache, creating it if necessary."""
    path = get_cache_directory() / "features.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    # Features can identify a speaker, so only the owner may read them.
    path.touch(0o600)
    path.chmod(0o600)
    try:
        with closing(sqlite3.connect(path, timeout=120)) as connection:
            connection.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value)")
            yield FeatureCache(connection)
    except sqlite3.Error as error:
        raise SerError(
            f"{path}: the feature cache failed: {error}. It is safe to delete"
        ) from error
