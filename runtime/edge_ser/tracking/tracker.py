"""The public object that follows one side of a call."""

from collections.abc import Collection

from numpy.typing import ArrayLike

from edge_ser.audio.pcm import ChunkDecoder
from edge_ser.recognizer import Recognizer
from edge_ser.results import Alert, CallEvent, CallResult, Event, StateChange
from edge_ser.stream import Stream
from edge_ser.tracking.priority import Ranking, RunningPriority, SegmentNegativity
from edge_ser.tracking.state import DEFAULT_IDLE_SECONDS, SmoothedState
from edge_ser.vad.background import BACKGROUND_CONFIG
from edge_ser.vad.stream import SegmentStream

# The idle timeout is checked on this grid, so that the state is independent of chunking.
IDLE_CHECK_SECONDS = 0.5


class CallTracker:
    """Follows one side of a call in bounded memory: its events, state, priority and alert.

    Parameters
    ----------
    recognizer : Recognizer
        Any number of trackers can share one.
    rate : float
        The sample rate in Hz.
    encoding : str, optional
        The encoding of chunks that are bytes: "ulaw", "alaw", "u8", "s16", "s24", "s24_32", "s32",
        "f32" or "f64".
    negative_labels : collection of str, optional
        Rank by these labels instead of by agitation, as `ser-score --negative` does.
    idle_seconds : float
        The state returns to "idle" after this long without speech.
    single_speaker : bool
        By default, background speech is detected as in a recording, so the priority equals that
        of `ser-score`. Pass False for a room, where a quiet speaker can follow a loud one.

    Attributes
    ----------
    priority : float or None
        The priority of the call so far, from 0 to 1. It is None before any speech, and if no label
        of the model is negative.
    alert : Alert or None
        The call's only alert, once it has been raised.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        rate: float,
        encoding: str | None = None,
        *,
        negative_labels: Collection[str] = (),
        idle_seconds: float = DEFAULT_IDLE_SECONDS,
        single_speaker: bool = True,
    ) -> None:
        self._segments = SegmentStream(rate, live=not single_speaker)
        self._stream = Stream(recognizer.predict_segments, self._segments)
        self._decoder = ChunkDecoder(encoding)
        self._state = SmoothedState(recognizer.threshold, idle_seconds)
        self._ranking = Ranking.from_model(
            recognizer.info, negative_labels, recognizer.priority_threshold
        )
        # Twice the gate's window, since the gate does not see segments in strict time order.
        retraction_seconds = 2 * BACKGROUND_CONFIG.offline_window_seconds if single_speaker else 0
        self._running_priority = RunningPriority(retraction_seconds)
        self._rate, self._sample_count = rate, 0
        self._check_length = round(IDLE_CHECK_SECONDS * rate)
        self.priority: float | None = None
        self.alert: Alert | None = None

    @property
    def state(self) -> str:
        """The smoothed state: an emotion, "uncertain" or "idle"."""
        return self._state.label

    @property
    def seconds(self) -> float:
        """The duration of the input so far, including gaps."""
        return self._sample_count / self._rate

    @property
    def worth_hearing(self) -> bool:
        """Whether `priority` has reached the recognizer's `priority_threshold`."""
        return self.priority is not None and self.priority >= self._ranking.threshold

    def feed(self, chunk: ArrayLike | bytes) -> list[CallResult]:
        """Process the next audio.

        Parameters
        ----------
        chunk : array_like of shape (sample_count,), or bytes
            Any number of samples, or of bytes in `encoding`.

        Returns
        -------
        list of CallEvent, StateChange and Alert
            The results that this chunk completes, in order.
        """
        samples, results = self._decoder.decode(chunk), []
        while len(samples):
            length = self._check_length - self._sample_count % self._check_length
            part, samples = samples[:length], samples[length:]
            self._sample_count += len(part)
            if events := self._stream.feed(part):
                results += self._add_events(events)
            if len(part) == length:
                results += self._check_idle()
        return results

    def current(self) -> Event | None:
        """Return a provisional event for the speech in progress, or None."""
        return self._stream.current()

    def skip(self, sample_count: int) -> list[CallResult]:
        """Close the open segment at a gap of `sample_count` lost samples, as for `Stream.skip`."""
        self._decoder.reset()
        results = self._add_events(self._stream.skip(sample_count))
        self._sample_count += sample_count
        return results + self._check_idle()

    def flush(self) -> list[CallResult]:
        """End the call. One that is worth hearing has an alert after this."""
        return self.skip(0) + self._check_alert(self._running_priority.last_end)

    def reset_state(self) -> None:
        """Return the state to "idle", such as when the audio stops. The priority is unchanged."""
        self._state.reset()

    def _add_events(self, events: list[Event]) -> list[CallResult]:
        results: list[CallResult] = []
        for event in events:
            previous_state = self.state
            self._state.add_event(event)
            if self._ranking.can_rank:
                negativity = self._ranking.compute_negativity(event)
                segment = SegmentNegativity(event.start, event.end, negativity)
                self._running_priority.add_segment(segment, self._segments.retracted_starts)
                self.priority = self._running_priority.value
            results.append(CallEvent(**vars(event), state=self.state, priority=self.priority))
            if self.state != previous_state:
                results.append(StateChange(event.end, self.state))
            # The first words often exceed the threshold alone, so they are not enough to alert.
            if self._running_priority.padded_value >= self._ranking.threshold:
                results += self._check_alert(event.end)
        self._segments.retracted_starts.clear()
        return results

    def _check_idle(self) -> list[CallResult]:
        previous_state = self.state
        self._state.reset_if_idle(self.seconds)
        return [] if self.state == previous_state else [StateChange(self.seconds, self.state)]

    def _check_alert(self, seconds: float) -> list[CallResult]:
        if self.alert or self.priority is None or not self.worth_hearing:
            return []
        self.alert = Alert(seconds, self.state, self.priority)
        return [self.alert]
