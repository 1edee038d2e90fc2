"""A channel's priority for review, computed from the negativity of its segments."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple, Self

import numpy as np

from edge_ser.errors import SerError
from edge_ser.model.agitation import NEUTRAL_AGITATION, PRIORITY_THRESHOLD, compute_agitation
from edge_ser.model.header import ModelInfo
from edge_ser.results import DIMENSIONS, Event

WINDOW_SECONDS = 15.0
# Less speech than this is padded with neutral speech, so that a brief sound cannot rank first.
MIN_SPEECH_SECONDS = 1.0
AGITATED_EMOTIONS = ("angry", "disgust", "fearful")
NEGATIVE_EMOTIONS = (*AGITATED_EMOTIONS, "sad")


class Ranking(NamedTuple):
    """How an event's negativity is computed, and from which priority a call is worth hearing.

    With `by_agitation`, negativity comes from arousal and valence, not `negative_labels`.
    """

    negative_labels: tuple[str, ...]
    by_agitation: bool = False
    threshold: float = PRIORITY_THRESHOLD

    @classmethod
    def from_model(
        cls,
        info: ModelInfo,
        negative_labels: Collection[str] = (),
        agitation_threshold: float = PRIORITY_THRESHOLD,
    ) -> Self:
        """Without `negative_labels`, rank by agitation if the model has arousal and valence."""
        model_labels = {label.casefold() for label in info.labels}
        for label in negative_labels:
            if label.casefold() not in model_labels:
                labels = ", ".join(info.labels)
                raise SerError(f"--negative {label}: the model's labels are {labels}")
        by_agitation = not negative_labels and set(info.dimensions) == set(DIMENSIONS)
        default_labels = AGITATED_EMOTIONS if by_agitation else NEGATIVE_EMOTIONS
        requested = {label.casefold() for label in negative_labels or default_labels}
        selected = tuple(label for label in info.labels if label.casefold() in requested)
        threshold = agitation_threshold if by_agitation else PRIORITY_THRESHOLD
        return cls(selected, by_agitation, threshold)

    @property
    def can_rank(self) -> bool:
        return self.by_agitation or bool(self.negative_labels)

    def compute_negativity(self, event: Event) -> float:
        """Return a segment's negativity, from 0 to 1."""
        if self.by_agitation:
            return compute_agitation(event)
        # Most labels are negative, so a sum would score a uniform distribution as negative.
        return max(event.probabilities[label] for label in self.negative_labels)


class SegmentNegativity(NamedTuple):
    """A segment's edges in seconds, and its negativity from 0 to 1."""

    start: float
    end: float
    negativity: float


def compute_priority(segments: Sequence[SegmentNegativity]) -> tuple[float, SegmentNegativity]:
    """Return a channel's priority from 0 to 1, and its worst segment.

    The priority is the highest mean negativity in a sliding window over the concatenated speech,
    so an outburst counts the same however long the rest of the call is.
    """
    edges, integrals = [0.0], [0.0]
    for start, end, negativity in segments:
        edges.append(edges[-1] + (end - start))
        integrals.append(integrals[-1] + (end - start) * (negativity - NEUTRAL_AGITATION))
    window_seconds = min(max(edges[-1], MIN_SPEECH_SECONDS), WINDOW_SECONDS)
    total, candidates = integrals[-1], segments
    if edges[-1] > window_seconds:
        # The mean is piecewise linear, so it peaks where one end of the window meets an edge.
        ends = [edge for edge in edges if edge >= window_seconds]
        starts = [edge for edge in edges if edge <= edges[-1] - window_seconds]
        starts += [end - window_seconds for end in ends]
        bounds = np.interp(np.add.outer((0, window_seconds), starts), edges, integrals)
        totals = bounds[1] - bounds[0]
        total, start = totals[index := totals.argmax()], starts[index]
        first_index = bisect_right(edges, start) - 1
        candidates = segments[first_index : bisect_left(edges, start + window_seconds)]
    # Within the worst window, segments under 1 s are weighted down so that a noise is not selected.
    worst = max(
        candidates, key=lambda segment: segment.negativity * min(segment.end - segment.start, 1)
    )
    return round(float(NEUTRAL_AGITATION + total / window_seconds), 4), worst


class _Prefix(NamedTuple):
    """A segment, with the total speech and the priority of the call up to its end."""

    segment: SegmentNegativity
    speech_seconds: float
    priority: float


class RunningPriority:
    """`compute_priority` of a growing call, in bounded memory and constant time per segment.

    A segment can be retracted until `retraction_seconds` after its start.
    """

    def __init__(self, retraction_seconds: float) -> None:
        self._retraction_seconds = retraction_seconds
        self._prefixes: deque[_Prefix] = deque()
        self.last_end = 0.0

    @property
    def value(self) -> float | None:
        return self._prefixes[-1].priority if self._prefixes else None

    @property
    def padded_value(self) -> float:
        """The priority if neutral speech filled the rest of the first window."""
        if not self._prefixes:
            return NEUTRAL_AGITATION
        _, speech_seconds, priority = self._prefixes[-1]
        fraction = min(max(speech_seconds, MIN_SPEECH_SECONDS) / WINDOW_SECONDS, 1)
        return priority - (1 - fraction) * (priority - NEUTRAL_AGITATION)

    def add_segment(self, segment: SegmentNegativity, retracted_starts: Collection[float]) -> None:
        """Append `segment`, and remove the segments that begin at `retracted_starts`."""
        prefixes, pending = self._prefixes, [segment]
        if retracted_starts:
            stale_starts = [
                p.segment.start for p in prefixes if p.segment.start in retracted_starts
            ]
            while stale_starts and prefixes and prefixes[-1].segment.start >= stale_starts[0]:
                pending.append(prefixes.pop().segment)
        for candidate in reversed(pending):
            if candidate.start not in retracted_starts:
                self._append_prefix(candidate)
        self.last_end = segment.end
        self._discard_history(segment.start - self._retraction_seconds)

    def _append_prefix(self, segment: SegmentNegativity) -> None:
        previous = self._prefixes[-1] if self._prefixes else _Prefix(segment, 0, 0)
        # Only the windows that overlap `segment` are new.
        window_start = previous.speech_seconds - WINDOW_SECONDS
        recent = takewhile(lambda p: p.speech_seconds > window_start, reversed(self._prefixes))
        priority, _ = compute_priority([segment, *(prefix.segment for prefix in recent)][::-1])
        if window_start >= 0:
            priority = max(priority, previous.priority)
        speech_seconds = previous.speech_seconds + segment.end - segment.start
        self._prefixes.append(_Prefix(segment, speech_seconds, priority))

    def _discard_history(self, final_before: float) -> None:
        """Keep one window of the speech that starts before `final_before`, and all later speech."""
        prefixes = self._prefixes
        final = list(takewhile(lambda prefix: prefix.segment.start <= final_before, prefixes))
        while final and prefixes[0].speech_seconds <= final[-1].speech_seconds - WINDOW_SECONDS:
            prefixes.popleft()
