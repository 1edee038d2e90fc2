"""The smoothed state: a moving average of the events' probabilities, with hysteresis."""

from edge_ser.results import NEUTRAL, UNCERTAIN, Event

IDLE = "idle"
DEFAULT_IDLE_SECONDS = 15.0

# In seconds of speech, excluding pauses.
HALF_LIFE_SECONDS = 4.0
MIN_SPEECH_SECONDS = 1.0
# The average starts from this much neutral speech, so that a first false alarm does not set it.
NEUTRAL_PRIOR_SECONDS = 1.0
# The label changes only when its probability is this far below the highest one or the threshold.
HYSTERESIS = 0.1


class SmoothedState:
    """`label` is an emotion, `uncertain` or `idle`. Times are in stream seconds."""

    def __init__(self, threshold: float, idle_seconds: float = DEFAULT_IDLE_SECONDS) -> None:
        self._threshold = threshold
        self._idle_seconds = idle_seconds
        self._last_speech_time = 0.0
        self.reset()

    def reset(self) -> None:
        self.label = IDLE
        self._moving_averages: dict[str, float] = {}
        self._speech_seconds = 0.0

    def reset_if_idle(self, now: float) -> None:
        if now - self._last_speech_time >= self._idle_seconds:
            self.reset()

    def add_event(self, event: Event) -> None:
        duration_seconds = event.end - event.start
        self._last_speech_time = event.end
        self._speech_seconds += duration_seconds
        if not self._moving_averages and NEUTRAL in event.probabilities:
            self._moving_averages[NEUTRAL] = 1 - 0.5 ** (NEUTRAL_PRIOR_SECONDS / HALF_LIFE_SECONDS)
        decay = 0.5 ** (duration_seconds / HALF_LIFE_SECONDS)
        self._moving_averages = {
            label: decay * self._moving_averages.get(label, 0.0) + (1 - decay) * probability
            for label, probability in event.probabilities.items()
        }
        if self._speech_seconds >= MIN_SPEECH_SECONDS:
            self.label = self._select_label()

    def _select_label(self) -> str:
        if not self._moving_averages:
            return UNCERTAIN
        total = sum(self._moving_averages.values())
        probabilities = {label: value / total for label, value in self._moving_averages.items()}
        top_label = max(probabilities, key=probabilities.__getitem__)
        reference = max(probabilities[top_label], self._threshold)
        current_label = NEUTRAL if self.label == IDLE else self.label
        if probabilities.get(current_label, -1) + HYSTERESIS >= reference:
            return current_label
        return top_label if probabilities[top_label] >= self._threshold else UNCERTAIN
