"""Text output, with a level meter on the terminal's last line."""

import math
import os
import time
from typing import TextIO

from edge_ser.listen.levels import Level
from edge_ser.listen.output import Printer
from edge_ser.results import Event
from edge_ser.tracking.state import IDLE

BAR_WIDTH, METER_WIDTH = 24, 12
MAX_DISPLAYED_LABELS = 3
METER_FLOOR_DB = -72.0
REDRAW_INTERVAL_SECONDS = 0.08


def get_erase_sequence(stream: TextIO) -> str:
    """Return the escape sequence that erases the current line, or "" if `stream` has none."""
    return "\r\x1b[K" if stream.isatty() and os.getenv("TERM") != "dumb" else ""


def _format_bar(fraction: float, width: int = BAR_WIDTH) -> str:
    filled_width = round(width * min(max(fraction, 0.0), 1.0))
    return "█" * filled_width + "·" * (width - filled_width)


def _format_time(timestamp: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(timestamp))


def _format_dimensions(result: Event | Level) -> str:
    values = {"arousal": result.arousal, "valence": result.valence}
    return "".join(f"  {name} {value:+.2f}" for name, value in values.items() if value is not None)


def _format_level(level: Level) -> str:
    if not level.probabilities:
        return "no speech"
    label, probability = max(level.probabilities.items(), key=lambda item: item[1])
    width = max(map(len, level.probabilities))
    return f"{label:{width}} {probability:4.0%}{_format_dimensions(level)}"


class TextPrinter(Printer):
    """Draws the meter only if the stream is a terminal that can erase a line."""

    def __init__(self, stream: TextIO, show: str) -> None:
        super().__init__(stream, show)
        self._erase = get_erase_sequence(stream)
        self.needs_levels |= bool(self._erase)
        self._state, self._level = IDLE, Level()
        self._peak_db = self._last_draw_time = -math.inf

    def on_event(self, event: Event, state: str, timestamp: float) -> None:
        if not self._shows_events:
            return
        span = f"({event.start:.1f} to {event.end:.1f} s)"
        lines = [f"{_format_time(timestamp)}  {event.label}  {span}{_format_dimensions(event)}"]
        width = max(map(len, event.probabilities))
        ranked = sorted(event.probabilities.items(), key=lambda item: -item[1])
        for label, probability in ranked[:MAX_DISPLAYED_LABELS]:
            lines.append(f"          {label:{width}} {_format_bar(probability)} {probability:4.0%}")
        self._write(self._erase + "\n".join(lines) + "\n")

    def on_level(self, level: Level, timestamp: float) -> None:
        self._level = level
        if self._shows_levels:
            self._write(f"{self._erase}{_format_time(timestamp)}  {_format_level(level)}\n")

    def on_state(self, state: str, timestamp: float) -> None:
        self._state = state
        if self._shows_states:
            self._write(f"{self._erase}{_format_time(timestamp)}  state: {state}\n")

    def on_tick(self, level_db: float) -> None:
        self._peak_db = max(self._peak_db, level_db)
        if not self._erase or time.monotonic() - self._last_draw_time < REDRAW_INTERVAL_SECONDS:
            return
        bar = _format_bar(1 - self._peak_db / METER_FLOOR_DB, METER_WIDTH)
        peak = f"{self._peak_db:4.0f} dB" if self._peak_db > -math.inf else " silent"
        status = _format_level(self._level) if self._level.speech else f"state: {self._state}"
        # A wrapped line cannot be erased.
        column_count = os.get_terminal_size(self._stream.fileno()).columns or 80
        self._write(self._erase + f"level {bar} {peak}  {status}"[: column_count - 1])
        self._peak_db, self._last_draw_time = -math.inf, time.monotonic()

    def close(self) -> None:
        self._write(self._erase)
