"""Levels: exponentially smoothed provisional predictions, produced at a fixed interval."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from edge_ser.results import Event

LEVEL_INTERVAL_SECONDS = 0.25
HALF_LIFE_SECONDS = 0.25
# After the end of speech. It covers a breath, and the delay of the next segment's first prediction.
HOLD_SECONDS = 0.8
# Provisional predictions are rate-limited, so that a slow model cannot delay the audio loop.
MAX_CPU_FRACTION = 0.25
MAX_CREDIT_SECONDS = 2.0  # of unused budget, so that a single slow prediction causes no skip


@dataclass(frozen=True)
class Level:
    """A reading at `seconds` into the stream. Without speech, the last three fields are None."""

    seconds: float = 0.0
    speech: bool = False
    arousal: float | None = None
    valence: float | None = None
    probabilities: dict[str, float] | None = None


class LevelTracker:
    """Smooths the results of `predict_provisional`. Times are in stream seconds."""

    def __init__(self, predict_provisional: Callable[[], Event | None]) -> None:
        self._predict_provisional = predict_provisional
        self._level = Level()
        self._latest_event: Event | None = None
        self._next_prediction_time = -math.inf

    def add_event(self, event: Event) -> None:
        """Use a final result too, since a short word can begin and end between two updates."""
        self._latest_event = event

    def update_level(self, now: float) -> Level | None:
        """Return a level during speech and once after it, and None otherwise."""
        if now >= self._next_prediction_time:
            start_cpu_time = time.thread_time()
            provisional = self._predict_provisional()
            cost_seconds = (time.thread_time() - start_cpu_time) / MAX_CPU_FRACTION
            budget_start = max(self._next_prediction_time, now - MAX_CREDIT_SECONDS)
            self._next_prediction_time = budget_start + cost_seconds
            if provisional:
                self.add_event(provisional)
            elif self._latest_event and now > self._latest_event.end + HOLD_SECONDS:
                return self.finish_speech(now)
        if (event := self._latest_event) is None:
            return None
        previous = self._level
        self._level = Level(
            seconds=now,
            speech=True,
            arousal=None if event.arousal is None else _smooth(previous.arousal, event.arousal),
            valence=None if event.valence is None else _smooth(previous.valence, event.valence),
            probabilities={
                label: _smooth((previous.probabilities or {}).get(label), probability)
                for label, probability in event.probabilities.items()
            },
        )
        return self._level

    def finish_speech(self, now: float) -> Level | None:
        """Return the end-of-speech level, or None if no speech was in progress."""
        was_speech = self._level.speech
        self._level, self._latest_event = Level(now), None
        return self._level if was_speech else None


def _smooth(previous: float | None, value: float) -> float:
    decay: float = 0.5 ** (LEVEL_INTERVAL_SECONDS / HALF_LIFE_SECONDS)
    return value if previous is None else value + (previous - value) * decay
