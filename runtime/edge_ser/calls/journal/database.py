"""The journal, which stores each call's scores as they arrive so that a stopped run can resume.

A call is one recording at one real path. Its rows share a key, which stays the same when the file
is reached by another path, grows, or gains its other side. Another recording at that path gets a
new key, and the earlier call stays in the history.
"""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from edge_ser.calls.records import Call, CallScores
from edge_ser.errors import SerError
from edge_ser.io.generated_files import FileRecord

# Increment this when the same audio, model and settings would give different scores.
_SCORING_REVISION = 3
_LOCK_TIMEOUT_SECONDS = 2
# Beyond this mean rate, several calls share a commit, which costs more than writing a call.
_MAX_COMMITS_PER_SECOND = 4
_DIGEST_BYTES = 32
# A file's content is identified by blocks after its header, which a recorder updates at the end.
_HEADER_BYTES, _BLOCK_BYTES, _BLOCK_COUNT = 1024, 1024, 16

# The exclusive lock excludes a second run, and lets the write-ahead log work on network storage.
# `basis` is the fingerprint of the settings and files for which `scores` are valid.
# `calls.path` is the call's key, which was its path until version 3.
_SETUP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS calls (path BLOB PRIMARY KEY, basis TEXT, scores TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS files (
    path BLOB PRIMARY KEY,
    key BLOB NOT NULL REFERENCES calls (path) ON DELETE CASCADE,
    size INTEGER,
    digest BLOB
);
CREATE INDEX IF NOT EXISTS files_by_key ON files (key);
"""
_ERROR_CAUSES = {
    sqlite3.SQLITE_BUSY: "another ser-score is writing to this directory, or a query is running",
    sqlite3.SQLITE_NOTADB: "is damaged; score into a new directory",
    sqlite3.SQLITE_CORRUPT: "is damaged; score into a new directory",
}


class Journal:
    """Scores by call. They are valid while the call's files and `fingerprint` are unchanged."""

    def __init__(self, database: sqlite3.Connection, scorer_fingerprint: str) -> None:
        self.database = database
        self.fingerprint = f"{_SCORING_REVISION} {scorer_fingerprint}"
        # This run's results for the calls that keep their earlier scores.
        self.unsaved_results: dict[Path, CallScores] = {}
        self.encode_real_path = cache(partial(_encode_real_path, cache(os.path.realpath)))
        self._next_commit_time = time.monotonic()

    def get_call_fingerprint(self, call: Call) -> str:
        return f"{self.fingerprint} {call.direction} {call.stamp}"

    def find_key(self, path: Path) -> bytes | None:
        """Return the key of the latest call that had a file at `path`."""
        query = "SELECT key FROM files WHERE path = ?"
        row = self.database.execute(query, (self.encode_real_path(path),)).fetchone()
        return bytes(row[0]) if row else None

    def has_valid_scores(self, call: Call) -> bool:
        query = "SELECT 1 FROM calls WHERE path = ? AND basis = ?"
        parameters = self.find_key(call.path), self.get_call_fingerprint(call)
        return self.database.execute(query, parameters).fetchone() is not None

    def write_scores(self, call: Call, scores: CallScores) -> None:
        """Store `scores`, unless they have no channel and would replace earlier scores."""
        paths = [path for path in call.paths if path]
        if not scores.channels and any(self._must_keep_scores(path, scores) for path in paths):
            self.unsaved_results[call.path] = scores
            return
        # Each side may have been stored as a call by itself.
        keys = [key for path in paths if (key := self._find_same_recording(path))]
        # Ascending keys are appended to the indices, and random ones would touch every page.
        key = keys[0] if keys else time.time_ns().to_bytes(8) + os.urandom(8)
        # A failure gets no fingerprint, so the next run retries the call.
        fingerprint = self.get_call_fingerprint(call) if scores.failure is None else None
        files = [(self.encode_real_path(path), key, *_identify_content(path)) for path in paths]
        with self.start_transaction() as database:
            database.executemany("DELETE FROM calls WHERE path = ?", zip(keys))
            row = key, fingerprint, scores.to_json()
            database.execute("INSERT INTO calls VALUES (?, ?, ?)", row)
            database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", files)

    def read_scores(self, path: Path) -> CallScores:
        """Return the latest result of the call whose first file is at `path`."""
        return self.unsaved_results.get(path) or self.read_stored_scores(self.find_key(path))

    def read_stored_scores(self, key: bytes | None) -> CallScores:
        query = "SELECT scores FROM calls WHERE path = ?"
        return CallScores.from_json(self.database.execute(query, (key,)).fetchone()[0])

    @contextmanager
    def start_transaction(self) -> Iterator[sqlite3.Connection]:
        """Make the block's writes atomic. Their commit may be deferred to a later block's."""
        if not self.database.in_transaction:
            self.database.execute("BEGIN")
        try:
            yield self.database
        except BaseException:
            self.database.rollback()
            raise
        if time.monotonic() >= self._next_commit_time:
            self.database.commit()
            self._next_commit_time += 1 / _MAX_COMMITS_PER_SECOND

    def _must_keep_scores(self, path: Path, result: CallScores) -> bool:
        """Return whether the call at `path` has scores that the empty `result` may not replace."""
        query = "SELECT basis, scores FROM calls WHERE path = ?"
        if not (row := self.database.execute(query, (self.find_key(path),)).fetchone()):
            return False
        # Where there is now doubt about the speakers, an earlier revision may have swapped them.
        if result.mixed and row[0] and not row[0].startswith(f"{_SCORING_REVISION} "):
            return False
        return bool(CallScores.from_json(row[1]).channels)

    def _find_same_recording(self, path: Path) -> bytes | None:
        """Return the key of the call at `path`, unless the file now holds another recording."""
        query = "SELECT key, size, digest FROM files WHERE path = ?"
        if not (row := self.database.execute(query, (self.encode_real_path(path),)).fetchone()):
            return None
        key, stored_size, stored_digest = row
        size, digest = _identify_content(path, stored_size)
        # Before version 3, a journal had no digests, and sizes only for valid scores.
        is_same = digest == stored_digest if stored_digest else stored_size in (None, size)
        return bytes(key) if is_same or size is None else None


def _encode_real_path(resolve: Callable[[str], str], path: Path) -> bytes:
    """`resolve` is a cached `os.path.realpath`, which the files of one directory share."""
    directory, name = os.path.split(path)
    if os.path.islink(path):  # noqa: PTH114 (Path's raises for an unreadable parent)
        directory, name = os.path.split(resolve(str(path)))
    return os.fsencode(os.path.join(resolve(directory), name))  # noqa: PTH118


def _identify_content(path: Path, length: int | None = None) -> tuple[int | None, bytes | None]:
    """Return a readable file's size, and a digest of blocks from its first `length` bytes."""
    with suppress(OSError):
        if path.is_file():
            size, digest = path.stat().st_size, hashlib.sha256()
            end = size if length is None else length
            with path.open("rb", buffering=0) as file:
                for start in range(_HEADER_BYTES, end, max(end // _BLOCK_COUNT, _BLOCK_BYTES)):
                    file.seek(start)
                    digest.update(file.read(min(_BLOCK_BYTES, end - start)))
            return size, digest.digest()
    return None, None


class JournalRecordStore:
    """The `GeneratedFiles` records of one subdirectory, in the journal's table `written`."""

    def __init__(self, journal: Journal, subdirectory: str) -> None:
        self._database, self._subdirectory = journal.database, subdirectory

    def load_records(self) -> dict[Path, FileRecord]:
        query = "SELECT name, digest, source FROM written WHERE folder = ?"
        return {
            # The column `digest` holds the concatenated digests.
            Path(os.fsdecode(name)): FileRecord(tuple(blob.hex(" ", _DIGEST_BYTES).split()), source)
            for name, blob, source in self._database.execute(query, (self._subdirectory,))
        }

    def save_record(self, name: Path, record: FileRecord | None) -> None:
        key = self._subdirectory, os.fsencode(name)
        if record is None:
            self._database.execute("DELETE FROM written WHERE folder = ? AND name = ?", key)
        else:
            row = *key, bytes.fromhex("".join(record.digests)), record.source
            self._database.execute("REPLACE INTO written VALUES (?, ?, ?, ?)", row)


@contextmanager
def open_journal(path: Path | None, scorer_fingerprint: str) -> Iterator[Journal]:
    """Open and lock the journal at `path`. For None, open a temporary one."""
    try:
        if path and not path.exists():
            path.touch(0o600)
        database = sqlite3.connect(path or "", timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
        with closing(database):
            database.executescript(_SETUP)
            try:
                yield Journal(database, scorer_fingerprint)
            finally:
                database.commit()
                # In WAL mode, even an idle reader would hold a lock against the next run.
                with suppress(sqlite3.DatabaseError):
                    database.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.DatabaseError as error:
        cause = _ERROR_CAUSES.get(
            error.sqlite_errorcode,
            f"cannot be written ({error}); free disk space or allow writing, then rerun to resume",
        )
        raise SerError(f"{path or 'the temporary directory'}: {cause}") from error
