"""A call and its scores. Times are in seconds from the start of the recording."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Self

from edge_ser.results import Event

JOURNAL_FILE = "journal.sqlite"
LABELS_DIRECTORY = "labels"
CLIPS_DIRECTORY = "clips"

# One path for a whole recording, or one per side, with None for a side whose file is missing.
CallPaths = tuple[Path | None, ...]
# The columns of a segment in every output, apart from its probabilities.
get_segment_values = attrgetter("start", "end", "label", "confidence", "arousal", "valence")
_JSON_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Status(StrEnum):
    """The outcome of scoring a channel."""

    OK = "ok"
    NO_SPEECH = "no_speech"
    DUPLICATE = "duplicate"
    FAILED = "failed"
    NOT_SCORED = "not_scored"


class CallDirection(StrEnum):
    """Who dialled. A call is taken as inbound unless its name or its details say otherwise."""

    INBOUND = "inbound"
    OUTBOUND = "outbound"
    INTERNAL = "internal"


class Flag(StrEnum):
    """A reason to distrust a channel's scores. Diarization defines further flags."""

    NOISY = "noisy"
    CLIPPED = "clipped"
    SHORT = "short"
    MISSING_AUDIO = "missing_audio"
    ASSUMED_FORMAT = "assumed_format"
    LONE_SIDE = "lone_side"
    UNRELATED_SIDES = "unrelated_sides"
    INTERNAL_CALL = "internal_call"


class ChannelScores(NamedTuple):
    """A channel's events. `duplicate_of` is the channel with the same signal, if there is one."""

    channel: int
    segments: list[Event]
    noisy_seconds: float = 0.0
    clipped_seconds: float = 0.0
    duplicate_of: int | None = None


@dataclass(frozen=True)
class CallScores:
    """The scores of a call's channels, or in `failure` the reason why there are none.

    `mixed` means that any channel may hold either speaker, and `diarized` that the channels are
    voices separated from one signal. `flags` maps each flag of the whole call to its explanation.
    """

    duration_seconds: float = 0.0
    mixed: bool = False
    channels: list[ChannelScores] = field(default_factory=list)
    failure: str | None = None
    flags: dict[str, str] = field(default_factory=dict)
    diarized: bool = False

    def to_json(self) -> str:
        """Serialize for the journal, as nested arrays that name the labels only once."""
        labels: list[str] = []
        channels = []
        for channel, events, *quality in self.channels:
            channels.append([channel, list(map(_pack_event, events)), *quality])
            if events:
                labels = list(events[0].probabilities)
        fields = [self.duration_seconds, self.mixed, channels, self.failure]
        return _JSON_ENCODER.encode([*fields, self.flags, self.diarized, labels])

    @classmethod
    def from_json(cls, text: str) -> Self:
        duration_seconds, mixed, packed, failure, flags, diarized, labels = json.loads(text)
        channels = [
            ChannelScores(channel, [_unpack_event(event, labels) for event in events], *quality)
            for channel, events, *quality in packed
        ]
        return cls(duration_seconds, mixed, channels, failure, flags, diarized)


class Call(NamedTuple):
    """A call to score. `name` is its first path as the user typed it.

    `stamp` holds the sizes and timestamps of its files, and is empty if one cannot be read.
    `details` has a cell per `ReportConfig.detail_columns`, or none if the table lacks the call.
    """

    name: str
    paths: CallPaths
    size_bytes: int = 0
    stamp: str = ""
    date: datetime | None = None
    details: tuple[str, ...] = ()
    direction: CallDirection = CallDirection.INBOUND
    is_dated_by_mtime: bool = False
    has_details_row: bool = False

    @property
    def path(self) -> Path:
        """The first file, which identifies the call."""
        return next(filter(None, self.paths))

    def locate_channel(self, channel: int, scores: CallScores) -> tuple[Path, int | None]:
        """Return the file that holds `channel`, and its index there or None for the whole file."""
        if len(self.paths) > 1 and (side_path := self.paths[channel]):
            return side_path, None
        return self.path, None if scores.diarized else channel


def format_path(path: Path) -> str:
    """Return `path` as text, with backslash escapes for bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _pack_event(event: Event) -> tuple[Any, ...]:
    start, end, label, confidence, arousal, valence = get_segment_values(event)
    return start, end, label, confidence, [*event.probabilities.values()], arousal, valence


def _unpack_event(packed: list[Any], labels: Sequence[str]) -> Event:
    start, end, label, confidence, probabilities, arousal, valence = packed
    by_label = dict(zip(labels, probabilities, strict=True))
    return Event(label, confidence, by_label, start, end, arousal=arousal, valence=valence)
