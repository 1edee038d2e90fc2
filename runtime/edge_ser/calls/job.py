"""One run of ser-score: select the calls, score them, and print or write the results."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from edge_ser.calls.batch.run import score_calls
from edge_ser.calls.batch.scorer import CallScorer
from edge_ser.calls.inputs.dates import parse_date
from edge_ser.calls.inputs.discovery import find_calls, format_suffix_counts
from edge_ser.calls.journal.database import open_journal
from edge_ser.calls.output.console import Printer, print_notice
from edge_ser.calls.records import Call, Status
from edge_ser.calls.summary import CallSummary, summarise_call
from edge_ser.errors import SerError


def select_calls(
    inputs: Sequence[Path],
    side_words: Sequence[str],
    details_path: Path | None,
    since: str | None,
    *,
    shows_dates: bool,
) -> tuple[list[Call], list[str]]:
    """Return the calls to score and the headings of their details. Omissions go to stderr."""
    try:
        min_date = None if since is None else parse_date(since.strip())
    except ValueError as error:
        raise SerError(f"--since: {error}") from error
    calls, skipped_suffixes = find_calls(inputs, side_words)
    if skipped_suffixes:
        print_notice(f"Skipped files that are not audio: {format_suffix_counts(skipped_suffixes)}")
    headings: list[str] = []
    if details_path:
        from edge_ser.calls.inputs.details_join import join_details

        table, calls = join_details(details_path, calls, side_words)
        headings = [table.header[column] for column in table.output_columns]
        for heading in table.unused_date_headings[:1]:
            print_notice(f"{details_path}: to date the calls by '{heading}', rename it to 'date'")
    if (min_date or shows_dates) and (names := [c.name for c in calls if c.is_dated_by_mtime]):
        print_notice(
            f"{len(names)} of {len(calls)} calls are dated by the file's modification time, "
            f"which copying may reset, such as {names[0]}"
        )
    if min_date:
        total_count = len(calls)
        calls = [call for call in calls if call.date is None or call.date >= min_date]
        print_notice(f"{len(calls)} of {total_count} calls are from {min_date} or later")
    if details_path and (unmatched := [c.name for c in calls if not c.has_details_row]):
        print_notice(
            f"{details_path}: has no row for {len(unmatched)} of {len(calls)} calls, "
            f"such as {unmatched[0]}"
        )
    return calls, headings


@dataclass(frozen=True)
class ScoringJob:
    """Scores `calls` in `process_count` processes, or on the Dask cluster at `scheduler`."""

    calls: Sequence[Call]
    scorer: CallScorer
    printer: Printer
    process_count: int | None = None
    scheduler: str | None = None

    def score_and_print(self) -> list[CallSummary]:
        """Print each call's rows as soon as it and the calls before it are scored."""
        summaries = []
        with open_journal(None, self.scorer.fingerprint) as journal:
            run = score_calls(self.calls, self.scorer, journal, self.process_count, self.scheduler)
            self.printer.print_header()
            with closing(run):
                for call, scores in run:
                    summaries.append(CallSummary(call, summarise_call(scores, self.printer.config)))
                    self.printer.print_call(summaries[-1], scores)
        self.printer.print_ranking(summaries)
        return summaries

    def score_to_directory(self, path: Path, *, audacity: bool, clips: bool) -> list[CallSummary]:
        """Score the calls that the journal in `path` lacks, and write the output files."""
        from edge_ser.calls.output.directory import OutputDirectory, prepare_directory

        model = self.scorer.recognizer.info
        with open_journal(prepare_directory(path), self.scorer.fingerprint) as journal:
            directory = OutputDirectory(path, journal, self.scorer.config, self.printer.config)
            run = score_calls(self.calls, self.scorer, journal, self.process_count, self.scheduler)
            with closing(run):
                summaries = directory.write_outputs(run, model, audacity=audacity, clips=clips)
            # Printing comes last, because a closed pipe ends the run.
            self.printer.print_header()
            if self.printer.prints_each_call:
                for summary in summaries:
                    self.printer.print_call(summary, journal.read_scores(summary.call.path))
        self.printer.print_ranking(summaries)
        return summaries


def report_unscored_calls(summaries: Sequence[CallSummary]) -> int:
    """Name each call that has no scores on stderr, and return the number of failed calls."""
    for summary in summaries:
        if summary.top_channel.status is not Status.OK:
            print_notice(f"{summary.call.name}: {summary.top_channel.reason}")
    failure_count = sum(summary.top_channel.status is Status.FAILED for summary in summaries)
    if failure_count and len(summaries) > 1:
        print_notice(f"{failure_count} of {len(summaries)} files could not be scored")
    return failure_count
