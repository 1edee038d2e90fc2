"""The interface between the audio loop and its outputs, and the JSON Lines output."""

import json
from datetime import datetime
from typing import Any, TextIO

from edge_ser.listen.levels import Level
from edge_ser.results import Event


class Output:
    """Callbacks that do nothing by default. `timestamp` is in seconds since the epoch."""

    needs_levels = False  # levels cost more than events, so they are computed only on demand

    def on_event(self, event: Event, state: str, timestamp: float) -> None:
        """A segment was scored. `state` is the smoothed state after it."""

    def on_level(self, level: Level, timestamp: float) -> None:
        """Speech is in progress, or has just ended."""

    def on_state(self, state: str, timestamp: float) -> None:
        """The smoothed state changed."""

    def on_availability(self, is_online: bool) -> None:
        """Audio started or stopped arriving."""

    def on_tick(self, level_db: float) -> None:
        """The loop completed an iteration, with or without audio."""

    def close(self) -> None:
        """The loop has ended."""


def format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="milliseconds")


def serialize_event(event: Event, state: str, timestamp: float) -> str:
    fields = {"time": format_timestamp(timestamp), **vars(event), "state": state}
    fields.pop("priority", None)  # a maximum over a call, so meaningless in an endless stream
    return json.dumps(_round_floats(fields, 6))


def serialize_level(level: Level, timestamp: float) -> str:
    return json.dumps(_round_floats({"time": format_timestamp(timestamp), **vars(level)}, 3))


def _round_floats(value: Any, digits: int) -> Any:
    if isinstance(value, dict):
        return {key: _round_floats(item, digits) for key, item in value.items()}
    return round(value, digits) if isinstance(value, float) else value


class Printer(Output):
    """Writes the result types that `show`, the value of --show, selects."""

    def __init__(self, stream: TextIO, show: str) -> None:
        self._stream = stream
        self._shows_events = show in ("events", "both")
        self._shows_states = show in ("states", "both")
        self._shows_levels = self.needs_levels = show == "levels"

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


class JsonLinesPrinter(Printer):
    def on_event(self, event: Event, state: str, timestamp: float) -> None:
        if self._shows_events:
            self._write(serialize_event(event, state, timestamp) + "\n")

    def on_level(self, level: Level, timestamp: float) -> None:
        if self._shows_levels:
            self._write(serialize_level(level, timestamp) + "\n")

    def on_state(self, state: str, timestamp: float) -> None:
        if self._shows_states:
            self._write(json.dumps({"time": format_timestamp(timestamp), "state": state}) + "\n")
