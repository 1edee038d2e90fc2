"""Protection for users' files in an output directory.

A command records the SHA-256 digest of each file that it writes. A file with no record, or with
another digest, was added or edited by the user, and must be neither replaced nor removed.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from edge_ser.errors import SerError
from edge_ser.io.files import write_atomically

RECORD_FILE_NAME = ".edge-ser-files.json"


class FileRecord(NamedTuple):
    """The hexadecimal digests that a generated file may have, and what it was generated from.

    `source` is the name of a command, or any text that changes when the file's content would.
    """

    digests: tuple[str, ...]
    source: str


class RecordStore(Protocol):
    """Persistent storage for the records of one directory, keyed by relative path."""

    def load_records(self) -> Mapping[Path, FileRecord]: ...

    def save_record(self, name: Path, record: FileRecord | None) -> None:
        """Store `record`, or delete the stored one if it is None."""


class JsonRecordStore:
    """Records in a JSON file. A missing or damaged file holds none, which protects every file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def load_records(self) -> dict[Path, FileRecord]:
        try:
            entries = json.loads(self._path.read_bytes())
            return {
                Path(name): FileRecord(tuple(entry["digests"]), entry["source"])
                for name, entry in entries.items()
            }
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return {}

    def save_record(self, name: Path, record: FileRecord | None) -> None:
        # Reload first: another instance may have written to the same directory.
        records = self.load_records() | {name: record}
        entries = {path.as_posix(): entry._asdict() for path, entry in records.items() if entry}
        write_atomically(self._path, json.dumps(entries, indent=1).encode())


class GeneratedFiles:
    """The files that commands wrote in `directory`. Each `name` is a path relative to it.

    The records are in `store`, which defaults to the file `RECORD_FILE_NAME` in `directory`.
    """

    def __init__(self, directory: Path, store: RecordStore | None = None) -> None:
        self.directory = directory
        self._store = store or JsonRecordStore(directory / RECORD_FILE_NAME)
        self.records = dict(self._store.load_records())

    def get_source(self, name: str | Path) -> str | None:
        """Return the recorded source, or None if the file is absent, unrecorded or edited."""
        record, path = self.records.get(Path(name)), self.directory / name
        if record and path.is_file() and _hash_file(path) in record.digests:
            return record.source
        return None

    def check_overwrite(self, name: str | Path, source: str, remedy: str) -> None:
        """Raise `SerError`, ending with `remedy`, unless the file is absent or from `source`."""
        path, recorded_source = self.directory / name, self.get_source(name)
        if not path.exists() or recorded_source == source:
            return
        if recorded_source is None:
            cause = f"was not written by {source}, or has been edited"
        else:
            cause = f"holds the results of {recorded_source}"
        raise SerError(f"{path}: {cause}, and would be replaced. {remedy}")

    def write(
        self, name: str | Path, content: bytes, source: str, *, private: bool = False
    ) -> None:
        """Write a file atomically and record it. The caller has checked that it may do so."""
        name, path = Path(name), self.directory / name
        digests = (hashlib.sha256(content).hexdigest(),)
        # If the process is killed during the write, either version must count as generated.
        previous_source = self.get_source(name)
        if previous_source is None:
            self._set_record(name, FileRecord(digests, source))
        else:
            self._set_record(name, FileRecord((_hash_file(path), *digests), previous_source))
        write_atomically(path, content, private=private)
        self._set_record(name, FileRecord(digests, source))

    def record(self, name: str | Path, source: str) -> None:
        """Record a file that the caller has just written."""
        self._set_record(Path(name), FileRecord((_hash_file(self.directory / name),), source))

    def remove(self, name: str | Path) -> bool:
        """Delete a generated file, its record and any subdirectories that become empty.

        Returns False if the file was kept because it is edited or unrecorded.
        """
        name, path = Path(name), self.directory / name
        if self.get_source(name) is not None:
            path.unlink()
            with suppress(OSError):
                for parent in name.parents[:-1]:
                    (self.directory / parent).rmdir()
        self._set_record(name, None)
        return not path.exists()

    def _set_record(self, name: Path, record: FileRecord | None) -> None:
        if record == self.records.get(name):
            return
        self._store.save_record(name, record)
        if record is None:
            del self.records[name]
        else:
            self.records[name] = record


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
