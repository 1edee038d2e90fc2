"""Console output: rows as each call is scored, the final ranking, and notices on stderr."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from edge_ser.calls.config import ReportConfig
from edge_ser.calls.output import rows
from edge_ser.calls.records import CallScores, Status
from edge_ser.calls.summary import CallSummary, rank_calls
from edge_ser.tables import write_rows

_CALL_LINE = "{:>8}  {:>10}  {:<9}  {:>8}  {:>7}  {:>7}  {:<10}  {}"
_SEGMENT_LINE = "{:>9}  {:>9}  {:<10}  {:<10}  {:>10}"


class OutputFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"


@dataclass(frozen=True)
class Printer:
    """Prints a row per segment or per channel. A table ends with the top `max_calls` calls."""

    config: ReportConfig
    output_format: OutputFormat
    show_segments: bool
    max_calls: int | None = None

    @property
    def prints_each_call(self) -> bool:
        return self.show_segments or self.output_format is not OutputFormat.TABLE

    def print_header(self) -> None:
        if self.output_format is OutputFormat.CSV:
            build = rows.build_segment_header if self.show_segments else rows.build_call_header
            write_rows(sys.stdout, [build(self.config)])

    def print_call(self, summary: CallSummary, scores: CallScores) -> None:
        call, config = summary.call, self.config
        match self.output_format:
            case OutputFormat.JSONL if self.show_segments:
                _print_lines(map(json.dumps, rows.iter_segment_records(call, scores, config)))
            case OutputFormat.JSONL:
                for channel in summary.channels:
                    print(json.dumps(rows.build_call_record(call, channel, config)))
            case OutputFormat.CSV if self.show_segments:
                sys.stdout.write(rows.format_segment_rows(call, scores, config))
            case OutputFormat.CSV:
                write_rows(sys.stdout, rows.iter_call_rows(summary, config))
            case OutputFormat.TABLE if self.show_segments:
                _print_lines(_format_segment_table(call.name, scores, config))
        sys.stdout.flush()

    def print_ranking(self, summaries: Sequence[CallSummary]) -> None:
        if self.output_format is OutputFormat.TABLE:
            _print_lines(_format_call_table(summaries, self.max_calls))


def print_notice(text: str) -> None:
    print(escape_controls(text), file=sys.stderr)


def escape_controls(text: str) -> str:
    """Replace the control characters in `text`, which a terminal would interpret, by escapes."""
    return "".join(repr(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


def _print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(line + "\n" for line in lines)


def _format_segment_table(name: str, scores: CallScores, config: ReportConfig) -> Iterator[str]:
    """Yield a line per segment of one call, in time order."""
    segments = [(event, channel) for channel, events, *_ in scores.channels for event in events]
    if not segments:
        return
    yield escape_controls(name)
    yield _SEGMENT_LINE.format("start", "end", "channel", "label", "confidence")
    for event, channel in sorted(segments, key=lambda pair: pair[0].start):
        yield _SEGMENT_LINE.format(
            _format_time(event.start, show_tenths=True),
            _format_time(event.end, show_tenths=True),
            _format_channel(channel, config.get_speaker(channel, scores.mixed)),
            escape_controls(event.label),
            _format_score(event.confidence),
        )
    yield ""


def _format_call_table(summaries: Sequence[CallSummary], max_calls: int | None) -> Iterator[str]:
    """Yield a line per channel, with the calls in descending priority."""
    yield _CALL_LINE.format(
        "priority", "negativity", "trend", "worst at", "talk", "length", "channel", "file"
    )
    top_calls = rank_calls(summaries)[:max_calls]
    for call, channels in top_calls:
        for summary in channels:
            remark = summary.flag if summary.status is Status.OK else summary.reason
            yield _CALL_LINE.format(
                _format_score(summary.priority),
                _format_score(summary.negativity),
                summary.direction or "-",
                _format_time(summary.worst_start),
                _format_time(summary.talk_time),
                _format_time(summary.duration),
                _format_channel(summary.channel, summary.speaker),
                escape_controls(f"{call.name}  ({remark})" if remark else call.name),
            )
    if len(top_calls) < len(summaries):
        yield f"and {len(summaries) - len(top_calls)} more calls"


def _format_channel(channel: int | None, speaker: str) -> str:
    return "-" if channel is None else escape_controls(f"{channel} {speaker}".strip())


def _format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def _format_time(time_seconds: float | None, *, show_tenths: bool = False) -> str:
    if time_seconds is None:
        return "-"
    total_seconds, tenths = divmod(int(time_seconds * 10), 10)
    total_minutes, seconds = divmod(total_seconds, 60)
    hours, minutes = divmod(total_minutes, 60)
    text = f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
    return f"{text}.{tenths}" if show_tenths else text
