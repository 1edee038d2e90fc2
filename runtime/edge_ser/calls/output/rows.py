"""Segments and channel summaries as flat rows, for CSV and JSON Lines."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest

from edge_ser.calls.config import ReportConfig
from edge_ser.calls.records import Call, CallScores, Status, format_path, get_segment_values
from edge_ser.calls.summary import CallSummary, ChannelSummary
from edge_ser.results import UNCERTAIN, Event
from edge_ser.tables import Cells, normalise_heading, write_rows

Record = dict[str, object]


def build_segment_header(config: ReportConfig) -> list[str]:
    speaker = ["speaker"] if config.channel_names else []
    return [
        *["file", "channel", *speaker, "start", "end", "label", "confidence"],
        *[f"p_{label}" for label in config.labels],
        *["arousal", "valence", "path", "path_channel", *get_format_cells(config)],
        *["date", *config.detail_columns],
    ]


def get_format_cells(config: ReportConfig) -> dict[str, str]:
    """Return the manifest column, if any, with which train-ser decodes files as this run did."""
    if config.raw_format is None:
        return {}
    sample_rate, channel_count, encoding = config.raw_format
    return {"raw_format": f"{encoding},{sample_rate},{channel_count}"}


def format_segment_rows(call: Call, scores: CallScores, config: ReportConfig) -> str:
    """Return a CSV line per segment, by channel and then by time.

    The cells that a channel repeats are formatted once, which is far faster than `write_rows`.
    """
    # Probabilities have six decimals, which %g writes exactly in half the time of repr.
    template = "%s,%s,%s,%s,%g" + ",%g" * len(config.labels) + ",%s,%s,%s\n"
    lines = []
    for prefix, events, suffix in _iter_channel_cells(call, scores, config):
        before, after = _format_cells(prefix), _format_cells(suffix)
        for event in events:
            start, end, label, confidence, arousal, valence = get_segment_values(event)
            prediction = _format_label(label), confidence, *event.probabilities.values()
            dimensions = "" if arousal is None else arousal, "" if valence is None else valence
            lines.append(template % (before, start, end, *prediction, *dimensions, after))
    return "".join(lines)


def iter_segment_records(call: Call, scores: CallScores, config: ReportConfig) -> Iterator[Record]:
    """Yield the same rows as dictionaries, with the probabilities nested as in an `Event`."""
    header = build_segment_header(replace(config, labels=()))
    for prefix, events, suffix in _iter_channel_cells(call, scores, config):
        for event in events:
            row = *prefix, *get_segment_values(event), *suffix
            yield dict(zip(header, row, strict=True), probabilities=event.probabilities)


def _iter_channel_cells(
    call: Call, scores: CallScores, config: ReportConfig
) -> Iterator[tuple[Cells, list[Event], Cells]]:
    """Yield each channel's events, between the cells that precede and follow an event's."""
    common_cells = *get_format_cells(config).values(), *_get_details(call, config).values()
    for channel, events, *_ in scores.channels:
        speaker = [config.get_speaker(channel, scores.mixed)] if config.channel_names else []
        path, path_channel = call.locate_channel(channel, scores)
        yield (
            (call.name, channel, *speaker),
            events,
            (format_path(path), path_channel, *common_cells),
        )


def _format_cells(cells: Cells) -> str:
    write_rows(line := io.StringIO(), [cells])
    return line.getvalue()[:-1]


@cache
def _format_label(label: str) -> str:
    return _format_cells([label])


def build_call_header(config: ReportConfig) -> list[str]:
    return list(build_call_record(Call("", ()), ChannelSummary(Status.OK), config))


def iter_call_rows(summary: CallSummary, config: ReportConfig) -> Iterator[list[object]]:
    """Yield a row of calls.csv per channel."""
    for channel in summary.channels:
        yield list(build_call_record(summary.call, channel, config).values())


def build_call_record(call: Call, summary: ChannelSummary, config: ReportConfig) -> Record:
    quarters = enumerate(summary.quarter_negativities, 1)
    labels = *config.labels, UNCERTAIN
    return {
        "file": call.name,
        "channel": summary.channel,
        "speaker": summary.speaker,
        "status": summary.status,
        "duration": summary.duration,
        "talk_time": summary.talk_time,
        "turns": summary.turns,
        "priority": summary.priority,
        "negativity": summary.negativity,
        **{f"negativity_q{quarter}": negativity for quarter, negativity in quarters},
        "trend": summary.trend,
        "worst_start": summary.worst_start,
        "worst_end": summary.worst_end,
        "worst_negativity": summary.worst_negativity,
        **{f"share_{label}": summary.label_fractions.get(label) for label in labels},
        "flag": summary.flag,
        "reason": summary.reason,
        "arousal": summary.arousal,
        "valence": summary.valence,
        **_get_details(call, config),
    }


def rename_detail_columns(headings: Sequence[str], config: ReportConfig) -> tuple[str, ...]:
    """Return `headings`, with the prefix "details_" on each that clashes with another column."""
    standard_columns = [*build_call_header(config), *build_segment_header(config), "probabilities"]
    used_names = set(map(normalise_heading, [*standard_columns, "raw_format"]))
    columns = []
    for heading in headings:
        # train-ser would read such a column of segments.csv as corrected labels.
        if any(word in normalise_heading(heading) for word in ("label", "correct")):
            heading = f"details_{heading}"
        while normalise_heading(heading) in used_names:
            heading = f"details_{heading}"
        used_names.add(normalise_heading(heading))
        columns.append(heading)
    return tuple(columns)


def _get_details(call: Call, config: ReportConfig) -> Record:
    cells = dict(zip_longest(config.detail_columns, call.details))
    return {"date": call.date and str(call.date), **cells}
