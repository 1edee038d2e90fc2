"""Upgrading a journal by its SQLite `user_version`.

Release 0.1.0 wrote version 0, which is also that of a new journal. Release 0.2.0 wrote version 1.
A migration must not use the current serialization code, because that may change.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

from edge_ser.calls.journal.database import Journal, JournalRecordStore
from edge_ser.calls.records import JOURNAL_FILE, LABELS_DIRECTORY
from edge_ser.errors import SerError
from edge_ser.io.generated_files import FileRecord

_INHERIT_DETAILS = """
UPDATE history_calls
SET (date, details) = (SELECT date, details FROM history_calls WHERE key = :earlier)
WHERE key = :later AND details IS NULL
    AND EXISTS (SELECT 1 FROM history_calls WHERE key = :earlier AND details IS NOT NULL)
"""


def migrate_journal(journal: Journal, directory: Path) -> None:
    """Bring the journal of the output `directory` to the current version."""
    (version,) = journal.database.execute("PRAGMA user_version").fetchone()
    if version > len(_MIGRATIONS):
        raise SerError(
            f"{directory / JOURNAL_FILE}: has version {version}, but this release reads up to "
            f"{len(_MIGRATIONS)}. Upgrade edge-ser, or score into a new directory"
        )
    journal.database.executescript(files(__package__).joinpath("schema.sql").read_text("utf-8"))
    for new_version, migrate in enumerate(_MIGRATIONS[version:], version + 1):
        with journal.start_transaction() as database:
            migrate(journal, directory)
            database.execute(f"PRAGMA user_version = {new_version}")
    journal.database.commit()


def _record_label_tracks(journal: Journal, directory: Path) -> None:
    """Version 1: record the digests of the label tracks, by regenerating them from the scores."""
    digests: dict[str, dict[str, list[str]]] = {}
    for path, scores in journal.database.execute("SELECT path, scores FROM calls"):
        by_channel = digests.setdefault(Path(os.fsdecode(path)).name, defaultdict(list))
        for channel, segments, *_ in json.loads(scores)[2]:
            track = "".join(
                f"{start:.3f}\t{end:.3f}\t{label} {confidence:.2f}\n"
                for start, end, label, confidence, *_ in segments
            )
            by_channel[str(channel)].append(hashlib.sha256(track.encode()).hexdigest())

    store = JournalRecordStore(journal, LABELS_DIRECTORY)
    for track_path in (directory / LABELS_DIRECTORY).rglob("*.[0-9]*.txt"):
        recording_name, channel, _ = track_path.name.rsplit(".", 2)
        # A track that differs from its scores is recorded too, so that it is reported as edited.
        if recording_name in digests:
            record = FileRecord(tuple(digests[recording_name][channel]), source="")
            store.save_record(track_path.relative_to(directory / LABELS_DIRECTORY), record)


def _upgrade_scores(journal: Journal, directory: Path) -> None:
    """Version 2: add the fields that scores from release 0.1.0 lack. Labels are named by index."""
    updates = []
    for path, text in journal.database.execute("SELECT path, scores FROM calls"):
        duration, mixed, channels, failure, *later_fields = json.loads(text)
        if later_fields:
            continue
        labels = []
        for _, segments, *_ in channels:
            for segment in segments:
                labels = [str(index) for index in range(len(segment[4]))]
                segment += [None, None]  # Arousal and valence.
        scores: list[object] = [duration, mixed, channels, failure, {}, False, labels]
        updates.append((json.dumps(scores, separators=(",", ":")), path))
    journal.database.executemany("UPDATE calls SET scores = ? WHERE path = ?", updates)


def _index_files(journal: Journal, directory: Path) -> None:
    """Version 3: identify calls by real path, and merge those stored under several paths."""
    database = journal.database
    # A call keeps its latest scores, in preference to a later failure.
    query = "SELECT path, basis FROM calls ORDER BY scores NOT LIKE '[0.0,false,[],%', rowid"
    for key, fingerprint in database.execute(query).fetchall():
        real_path = journal.encode_real_path(Path(os.fsdecode(key)))
        # A file's stamp is its size, and its modification and change times in ns.
        stamp = re.search(r"(\d+) \d{18,} \d{18,}", fingerprint or "")
        size = int(stamp[1]) if stamp else None
        # Files of different sizes are different recordings under a reused name.
        query = "SELECT key FROM files WHERE path = ? AND coalesce(size = ?, TRUE)"
        for (earlier_key,) in database.execute(query, (real_path, size)).fetchall():
            database.execute(_INHERIT_DETAILS, {"earlier": earlier_key, "later": key})
            database.execute("DELETE FROM calls WHERE path = ?", (earlier_key,))
            database.execute("DELETE FROM history_calls WHERE key = ?", (earlier_key,))
        database.execute("REPLACE INTO files VALUES (?, ?, ?, NULL)", (real_path, key, size))


# The migration at index N upgrades version N.
_MIGRATIONS = (_record_label_tracks, _upgrade_scores, _index_files)
