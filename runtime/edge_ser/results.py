"""Result types, and the labels, dimensions and priors that they refer to.

`dataclasses.asdict` of a result gives the keys of a JSON line.
"""

from dataclasses import dataclass, field
from enum import StrEnum

NEUTRAL = "neutral"
UNCERTAIN = "uncertain"
DEFAULT_FALSE_ALARM_RATE = 0.1
DIMENSIONS = ("arousal", "valence")
# Each emotion's (arousal, valence), after Russell's circumplex model.
CIRCUMPLEX_COORDINATES = {
    "angry": (0.8, -0.7),
    "bored": (-0.6, -0.3),
    "calm": (-0.5, 0.4),
    "disgust": (0.2, -0.6),
    "fearful": (0.6, -0.6),
    "happy": (0.6, 0.8),
    "neutral": (0.0, 0.0),
    "sad": (-0.4, -0.6),
    "surprised": (0.7, 0.3),
}


class Prior(StrEnum):
    """The class prior: mostly neutral as in conversation (ORDINARY), or uniform (EVEN)."""

    ORDINARY = "ordinary"
    EVEN = "even"


@dataclass(frozen=True)
class Prediction:
    """The predicted emotion of an utterance.

    Attributes
    ----------
    label : str
        The most probable emotion, or "uncertain" if `confidence` is below the threshold.
    confidence : float
        The highest probability.
    probabilities : dict of str to float
        The probability of each emotion.
    arousal, valence : float or None
        From -1 to 1, or None if the model does not predict that dimension.
    """

    label: str
    confidence: float
    probabilities: dict[str, float]
    arousal: float | None = field(default=None, kw_only=True)
    valence: float | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Event(Prediction):
    """A `Prediction` for one speech segment.

    Attributes
    ----------
    start, end : float
        The segment's boundaries, in seconds from the start of the stream or file.
    """

    start: float
    end: float


@dataclass(frozen=True)
class CallEvent(Event):
    """An `Event` of a `CallTracker`.

    Attributes
    ----------
    state : str
        The smoothed state after this segment.
    priority : float or None
        The call's priority after this segment.
    """

    state: str
    priority: float | None


@dataclass(frozen=True)
class StateChange:
    """The smoothed state became `state`, at `seconds` into the call."""

    seconds: float
    state: str


@dataclass(frozen=True)
class Alert:
    """The call became worth hearing, with the speech that ended at `seconds`."""

    seconds: float
    state: str
    priority: float


CallResult = CallEvent | StateChange | Alert
