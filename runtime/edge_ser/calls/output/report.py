"""report.html: a self-contained page that plays the recordings from their original paths."""

import os
from collections.abc import Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from statistics import median
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from edge_ser.calls.config import ReportConfig
from edge_ser.calls.output.playback import BrowserSupport, probe_browser_support
from edge_ser.calls.output.rows import get_format_cells
from edge_ser.calls.records import Call, CallScores, Status
from edge_ser.calls.summary import CallSummary, rank_calls
from edge_ser.io.files import replace_atomically
from edge_ser.model.header import ModelInfo
from edge_ser.results import UNCERTAIN, Event

# The clip of each (call, channel).
ClipPaths = Mapping[tuple[Call, int | None], Path]

# The page receives each channel as an array of the summary fields followed by the audio fields.
_SUMMARY_FIELDS = [
    *["channel", "speaker", "status", "flag", "reason", "priority", "worth_hearing"],
    *["negativity", "quarter_negativities", "trend", "direction", "talk_time", "worst_start"],
]
_AUDIO_FIELDS = ["segments", "url", "file_channel", "playable", "seek_table", "clip_url"]
_get_summary_fields = attrgetter(*_SUMMARY_FIELDS)


class Report:
    """Collects each call's segments in packed form, and renders the page at `path`."""

    def __init__(self, path: Path, config: ReportConfig) -> None:
        self.path, self._config, self._labels = path, config, (*config.labels, UNCERTAIN)
        self._audio_fields: dict[tuple[Call, int | None], list[object]] = {}
        self._build_directory_url = cache(partial(_build_directory_url, start=path.parent))

    def add_call(self, call: Call, scores: CallScores) -> None:
        starts = [event.start for channel in scores.channels for event in channel.segments]
        files: dict[Path, tuple[str, BrowserSupport]] = {}
        for channel, events, *_ in scores.channels:
            if events:
                path, file_channel = call.locate_channel(channel, scores)
                if path not in files:
                    files[path] = self._build_url(path), probe_browser_support(path, starts)
                url, (channel_count, seek_table) = files[path]
                self._audio_fields[call, channel] = [
                    _pack_segments(events, self._labels),
                    url,
                    file_channel,
                    int(channel_count > (file_channel or 0)),
                    seek_table and [seek_table[event.start] for event in events],
                ]

    def write(
        self, summaries: Sequence[CallSummary], model: ModelInfo, clip_paths: ClipPaths
    ) -> None:
        """Render the page. Each of `summaries` must have been passed to `add_call`."""
        environment = Environment(
            loader=PackageLoader(__package__, "page"), autoescape=True, undefined=StrictUndefined
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        config = self._config
        top_channels = [summary.top_channel for summary in summaries]
        priorities = [channel.priority for channel in top_channels if channel.priority is not None]
        ranking = config.ranking
        criterion_words = ("angry", "agitated") if ranking.by_agitation else ranking.negative_labels
        page = environment.get_template("report.html").stream(
            calls=(self._pack_call(summary, clip_paths) for summary in rank_calls(summaries)),
            call_count=len(summaries),
            failure_count=sum(channel.status is Status.FAILED for channel in top_channels),
            duration_seconds=sum(channel.duration or 0 for channel in top_channels),
            median_priority=median(priorities) if priorities else None,
            priority_threshold=ranking.threshold,
            can_rank=ranking.can_rank,
            model=model,
            config={
                "labels": self._labels,
                "negativeLabels": ranking.negative_labels,
                "criterion": " or ".join(criterion_words),
                "detailColumns": config.detail_columns,
                "rawFormat": get_format_cells(config).get("raw_format"),
                "channelFields": _SUMMARY_FIELDS + _AUDIO_FIELDS,
            },
        )
        with replace_atomically(self.path) as temporary_path:
            page.dump(str(temporary_path), "utf-8", "backslashreplace")

    def _pack_call(self, summary: CallSummary, clip_paths: ClipPaths) -> list[object]:
        call, channels = summary.call, []
        for row in summary.channels:
            fields = list(_get_summary_fields(row))
            if audio_fields := self._audio_fields.get((call, row.channel)):
                clip_path = clip_paths.get((call, row.channel))
                fields += *audio_fields, clip_path and self._build_url(clip_path)
            channels.append(fields)
        duration_seconds = summary.channels[0].duration
        return [call.name, str(call.date or ""), duration_seconds, call.details, channels]

    def _build_url(self, path: Path) -> str:
        directory, name = os.path.split(path)
        # Corrections are stored by URL, so a file beside the report has no "./" prefix.
        return f"{self._build_directory_url(directory)}/{quote(os.fsencode(name))}".removeprefix(
            "./"
        )


def _build_directory_url(directory: str, start: Path) -> str:
    """Return a relative URL, which stays valid when report and recordings are moved together."""
    try:
        return quote(os.fsencode(os.path.relpath(directory, start).replace(os.sep, "/")))
    except ValueError:  # On Windows, there is no relative path to another drive.
        return Path(directory).as_uri()


def _pack_segments(events: Sequence[Event], labels: Sequence[str]) -> str:
    """Encode each segment as pause, duration (both in centiseconds), label index and percent."""
    values: list[int] = []
    previous_end = 0
    for event in events:
        # Rounding an end up could put a correction past the end of its recording.
        start, end = round(event.start * 100), round(event.end * 1000) // 10
        label_index, percent = labels.index(event.label), round(event.confidence * 100)
        values += start - previous_end, end - start, label_index, percent
        previous_end = end
    return ",".join(map(str, values))
