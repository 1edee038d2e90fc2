"""The files of `--out DIR`."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from edge_ser.audio import AudioError
from edge_ser.calls.config import ReportConfig, ScoringConfig
from edge_ser.calls.journal.database import Journal, JournalRecordStore
from edge_ser.calls.journal.history import History
from edge_ser.calls.journal.migrations import migrate_journal
from edge_ser.calls.output import rows
from edge_ser.calls.output.console import escape_controls, print_notice
from edge_ser.calls.output.playback import ClipEncoder, Excerpt
from edge_ser.calls.records import CLIPS_DIRECTORY, JOURNAL_FILE, LABELS_DIRECTORY, Call, CallScores
from edge_ser.calls.summary import CallSummary, summarise_call
from edge_ser.errors import SerError, require_extra
from edge_ser.io.generated_files import GeneratedFiles
from edge_ser.model.header import ModelInfo
from edge_ser.results import Event
from edge_ser.tables import open_csv, write_csv

with require_extra("score"):
    from edge_ser.calls.output.report import ClipPaths, Report

SEGMENTS_FILE = "segments.csv"
CALLS_FILE = "calls.csv"
REPORT_FILE = "report.html"
# The temporary files of `replace_atomically`, which a killed run leaves behind.
_TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 12}.part"
_BATCH_SECONDS = 0.2

Result = tuple[Call, CallScores]


def prepare_directory(path: Path) -> Path:
    """Create the output directory and return its journal's path. Refuses another program's."""
    if not (path / JOURNAL_FILE).exists():
        for name in (SEGMENTS_FILE, CALLS_FILE, REPORT_FILE, LABELS_DIRECTORY):
            if (path / name).exists():
                raise SerError(f"{path / name}: would be overwritten; choose another --out")
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SerError(f"{path}: cannot create the directory: {error.strerror}") from error
    return path / JOURNAL_FILE


class OutputDirectory:
    """Writes the output files, with only a few calls' segments in memory at a time.

    Opening it migrates the journal and, for a single-speaker run, erases all other speakers.
    """

    def __init__(
        self, path: Path, journal: Journal, scoring: ScoringConfig, config: ReportConfig
    ) -> None:
        self._path, self._journal, self._scoring, self._config = path, journal, scoring, config
        migrate_journal(journal, path)
        self._tracks, self._clips = (
            GeneratedFiles(path / name, JournalRecordStore(journal, name))
            for name in (LABELS_DIRECTORY, CLIPS_DIRECTORY)
        )
        self._history = History(journal)
        self._history.record_missing_calls()
        for temporary_path in path.glob(_TEMPORARY_FILE_PATTERN):
            temporary_path.unlink()
        if scoring.single_speaker:
            self._erase_other_speakers()

    def write_outputs(
        self,
        results: Iterable[Result],
        model: ModelInfo,
        *,
        audacity: bool = False,
        clips: bool = False,
    ) -> list[CallSummary]:
        """Write the history, the tables, the report, and optionally label tracks and clips.

        The journal must hold each of `results` by the time that it is yielded.
        """
        config, journal, summaries = self._config, self._journal, []
        report = Report(self._path / REPORT_FILE, config)
        with open_csv(self._path / SEGMENTS_FILE, rows.build_segment_header(config)) as stream:
            # With a loop per step, each step's code stays in the CPU cache, which halves the time.
            for batch in _iter_timed_batches(results):
                new = [CallSummary(call, summarise_call(scores, config)) for call, scores in batch]
                summaries += new
                for summary, (call, scores) in zip(new, batch, strict=True):
                    if call.path not in journal.unsaved_results:
                        key = journal.find_key(call.path)
                        self._history.record(key, summary, scores, config, model.name)
                stream.writelines(rows.format_segment_rows(*result, config) for result in batch)
                for call, scores in batch:
                    report.add_call(call, scores)
            # From here on, each statement commits, so a file's record precedes the file on disk.
            journal.database.commit()
        call_rows = (row for summary in summaries for row in rows.iter_call_rows(summary, config))
        write_csv(self._path / CALLS_FILE, rows.build_call_header(config), call_rows)
        report.write(summaries, model, self._write_clips(summaries if clips else []))
        if audacity:
            self._write_label_tracks(summaries)
        print_notice(f"Wrote {report.path}, {CALLS_FILE} and {SEGMENTS_FILE}")
        return summaries

    def _erase_other_speakers(self) -> None:
        if call_count := self._history.erase_other_speakers(self._scoring):
            print_notice(f"Erased the other speakers' scores from {call_count} earlier calls")
        for files in (self._tracks, self._clips):
            current_names = [
                name
                for name, record in files.records.items()
                if record.source.startswith(self._journal.fingerprint)
            ]
            _remove_stale_files(files, current_names)

    def _write_label_tracks(self, summaries: Sequence[CallSummary]) -> None:
        """Write an Audacity label track per channel, and remove the earlier tracks."""
        names = []
        for (call, _), stem in zip(summaries, _get_relative_paths(summaries), strict=True):
            source = self._journal.get_call_fingerprint(call)
            for channel, events, *_ in self._journal.read_scores(call.path).channels:
                names.append(Path(f"{stem}.{channel}.txt"))
                _update_file(self._tracks, names[-1], source, partial(_format_label_track, events))
        _remove_stale_files(self._tracks, names)

    def _write_clips(self, summaries: Sequence[CallSummary]) -> ClipPaths:
        """Write each channel's worst segment, and remove the earlier clips."""
        if summaries:
            self._clips.directory.mkdir(0o700, exist_ok=True)
        names = {}
        for (call, channels), stem in zip(summaries, _get_relative_paths(summaries), strict=True):
            scores = self._journal.read_scores(call.path)
            excerpts = {
                row.channel: Excerpt(*call.locate_channel(row.channel, scores), start, end)
                for row in channels
                if row.channel is not None
                and (start := row.worst_start) is not None
                and (end := row.worst_end) is not None
            }
            encoder = ClipEncoder(excerpts.values(), self._scoring.raw_format)
            for channel, excerpt in excerpts.items():
                name = Path(f"{stem}.{channel}.mp3")
                source = f"{self._journal.get_call_fingerprint(call)} {excerpt.start}"
                try:
                    if _update_file(self._clips, name, source, partial(encoder.encode, excerpt)):
                        names[call, channel] = name
                except AudioError as error:
                    print_notice(f"No clip was made of {error}")
        _remove_stale_files(self._clips, names.values())
        return {key: self._clips.directory / name for key, name in names.items()}


def _iter_timed_batches(results: Iterable[Result]) -> Iterator[list[Result]]:
    """Group the results that arrive within `_BATCH_SECONDS`."""
    batch, deadline = [], time.monotonic() + _BATCH_SECONDS
    for result in results:
        batch.append(result)
        if time.monotonic() > deadline:
            yield batch
            batch, deadline = [], time.monotonic() + _BATCH_SECONDS
    yield batch


def _update_file(
    files: GeneratedFiles, name: Path, source: str, generate: Callable[[], bytes]
) -> bool:
    """Write the file unless it is up to date. Returns False if a user's file has its name."""
    path, recorded_source = files.directory / name, files.get_source(name)
    if recorded_source is None and path.exists():
        print_notice(f"{path}: was not written by ser-score or has been edited, so it was kept")
        return False
    if recorded_source != source:
        content = generate()
        files.directory.mkdir(exist_ok=True)
        is_private = not files.directory.stat().st_mode & 0o077
        files.write(name, content, source, private=is_private)
    return True


def _remove_stale_files(files: GeneratedFiles, current_names: Collection[Path]) -> None:
    for temporary_path in files.directory.rglob(_TEMPORARY_FILE_PATTERN):
        temporary_path.unlink()
    for name in sorted(files.records.keys() - set(current_names)):
        if not files.remove(name):
            print_notice(f"{files.directory / name}: may have been edited, so it was not removed")


def _format_label_track(events: Sequence[Event]) -> bytes:
    return "".join(
        f"{e.start:.3f}\t{e.end:.3f}\t{escape_controls(e.label)} {e.confidence:.2f}\n"
        for e in events
    ).encode()


def _get_relative_paths(summaries: Sequence[CallSummary]) -> list[Path]:
    """Return each call's path relative to the common parent directory of all calls."""
    paths = [Path(os.path.normpath(call.path)) for call, _ in summaries]
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [path.relative_to(root) for path in paths]
