"""The tables behind the journal's SQL views of calls and segments, across all runs."""

import hashlib
import json
import os
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from pathlib import Path

from edge_ser.calls.config import MIXED_SPEAKER, ReportConfig, ScoringConfig
from edge_ser.calls.inputs.dates import find_date_in_name
from edge_ser.calls.journal.database import Journal
from edge_ser.calls.records import Call, CallScores, format_path, get_segment_values
from edge_ser.calls.summary import CallSummary, summarise_call
from edge_ser.errors import SerError
from edge_ser.tracking.priority import Ranking

# The columns of history_channels, in the order of schema.sql.
_get_channel_values = attrgetter(
    *["channel", "speaker", "status.value", "duration", "talk_time", "turns", "priority"],
    *["worth_hearing", "negativity", "trend", "arousal", "valence", "worst_start", "worst_end"],
    *["flag", "reason"],
)

# A run without details for a call preserves the earlier details and their date.
_UPSERT_CALL = """
INSERT INTO history_calls (key, path, file, date, details) VALUES (?, ?, ?, ?, ?)
ON CONFLICT (key) DO UPDATE SET
    path = excluded.path,
    file = excluded.file,
    date = CASE WHEN excluded.details IS NULL AND details IS NOT NULL THEN date
        ELSE coalesce(excluded.date, date) END,
    details = coalesce(excluded.details, details)
"""


class History:
    """Writes the history tables of a journal that `migrate_journal` has brought up to date."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._database = journal, journal.database

    def record(
        self,
        key: bytes | None,
        summary: CallSummary,
        scores: CallScores,
        config: ReportConfig,
        model_name: str | None,
    ) -> None:
        """Replace the rows of the call at `key`, unless they are unchanged."""
        call = summary.call
        path = self._journal.encode_real_path(call.path).decode(errors="backslashreplace")
        cells = dict(zip(config.detail_columns, call.details, strict=False))
        details = json.dumps(cells, ensure_ascii=False) if cells or call.has_details_row else None
        call_row = key, path, call.name, call.date and str(call.date), details
        channel_rows = list(map(_get_channel_values, summary.channels))
        digest = hashlib.sha256(repr((call_row, model_name, channel_rows)).encode()).digest()[:12]
        query = "SELECT 1 FROM history_scorings WHERE key = ? AND digest = ?"
        if self._database.execute(query, (key, digest)).fetchone():
            return
        with self._journal.start_transaction() as database:
            database.execute(_UPSERT_CALL, call_row)
            database.execute("DELETE FROM history_scorings WHERE key = ?", (key,))
            scoring_id = database.execute(
                "INSERT INTO history_scorings VALUES (NULL, ?, ?, ?)", (key, model_name, digest)
            ).lastrowid
            database.executemany(
                f"INSERT INTO history_channels VALUES (?{', ?' * len(channel_rows[0])})",
                [(scoring_id, *row) for row in channel_rows],
            )
            for channel, segments, *_ in scores.channels:
                database.executemany(
                    "INSERT INTO history_segments VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    [(scoring_id, channel, *row) for row in map(get_segment_values, segments)],
                )

    def record_missing_calls(self) -> None:
        """Add the calls that have scores but no history, as a killed run or an upgrade leaves."""
        query = (
            "SELECT key, min(files.path), basis FROM files JOIN calls ON calls.path = key "
            "WHERE key NOT IN (SELECT key FROM history_scorings) GROUP BY key"
        )
        config = ReportConfig(labels=(), ranking=Ranking(negative_labels=()))
        for key, encoded_path, fingerprint in self._database.execute(query).fetchall():
            path, date = Path(os.fsdecode(encoded_path)), None
            # The stamp ends with the modification and change times in ns, or "-" per missing side.
            fields = (fingerprint or "").rstrip(" -").split()
            if len(fields) > 1 and fields[-2].isdecimal():
                modified = datetime.fromtimestamp(int(fields[-2]) // 10**9)
                date = find_date_in_name(path.name, modified) or modified
            call = Call(format_path(path), (path,), date=date)
            scores = self._journal.read_stored_scores(key)
            summary = CallSummary(call, summarise_call(scores, config))
            self.record(key, summary, scores, config, None)

    def erase_other_speakers(self, config: ScoringConfig) -> int:
        """Erase mixed audio's scores and all sides' but `config.channel`. Returns the call count.

        Raises SerError, and erases nothing, if a side to erase may be that one by another name.
        """
        speakers_by_call: dict[tuple[int, bytes], dict[int, str]] = defaultdict(dict)
        for scoring_id, key, channel, speaker in self._database.execute(
            "SELECT scoring, key, channel, speaker FROM history_channels "
            "JOIN history_scorings ON id = scoring WHERE channel IS NOT NULL"
        ):
            speakers_by_call[scoring_id, key][channel] = speaker
        channels_to_erase = {
            call_key: channels
            for call_key, speakers in speakers_by_call.items()
            if (channels := _select_other_sides(speakers, config))
        }
        for (scoring_id, key), channels in channels_to_erase.items():
            self._erase_channels(scoring_id, key, channels)
        self._database.commit()
        if channels_to_erase:
            self._database.execute("VACUUM")  # Release 0.1.0 left replaced scores in free pages.
        return len(channels_to_erase)

    def _erase_channels(self, scoring_id: int, key: bytes, channels: set[int]) -> None:
        scores = self._journal.read_stored_scores(key)
        remaining = [entry for entry in scores.channels if entry.channel not in channels]
        with self._journal.start_transaction() as database:
            row = replace(scores, channels=remaining).to_json(), key
            database.execute("UPDATE calls SET basis = NULL, scores = ? WHERE path = ?", row)
            for table in ("history_channels", "history_segments"):
                database.executemany(
                    f"DELETE FROM {table} WHERE scoring = ? AND channel = ?",
                    [(scoring_id, channel) for channel in channels],
                )


def _select_other_sides(speakers: dict[int, str], config: ScoringConfig) -> set[int]:
    """Return the channels, among one call's named `speakers`, that are not `config.channel`."""
    sides = {channel: config.find_side(speaker) for channel, speaker in speakers.items()}
    if config.channel in sides.values():
        return {channel for channel, side in sides.items() if side != config.channel}
    channels = set()
    for channel, speaker in speakers.items():
        if speaker == MIXED_SPEAKER or sides[channel] is not None:
            channels.add(channel)
        elif channel != config.channel:
            if speaker:
                raise SerError(
                    f"--names {','.join(config.channel_names)}: the output directory has scores of "
                    f"'{speaker}', which --channel would erase. Use that name, or another --out"
                )
            channels.add(channel)
    return channels
