"""Live recognition: from chunks of one channel to events."""

from collections.abc import Callable, Iterable

from numpy.typing import ArrayLike

from edge_ser.audio.pcm import ChunkDecoder
from edge_ser.dsp.segment import Segment
from edge_ser.results import Event
from edge_ser.vad.stream import SegmentStream


class Stream:
    """One channel of live audio, from `Recognizer.stream`. Events are independent of chunking."""

    def __init__(
        self,
        predict_segments: Callable[[Iterable[Segment]], list[Event]],
        segments: SegmentStream,
        encoding: str | None = None,
    ) -> None:
        self._predict_segments, self._segments = predict_segments, segments
        self._decoder = ChunkDecoder(encoding)
        self._provisional: tuple[Segment, Event] | None = None

    def feed(self, chunk: ArrayLike | bytes) -> list[Event]:
        """Process the next samples.

        Parameters
        ----------
        chunk : array_like of shape (sample_count,), or bytes
            Any number of integers or floats, or of bytes if the stream has an encoding. NaN and
            infinite samples count as silence.

        Returns
        -------
        list of Event
            The segments that this chunk completes.
        """
        return self._predict_segments(self._segments.feed(self._decoder.decode(chunk)))

    def current(self) -> Event | None:
        """Return a provisional event for the open segment, or None. Final events are unaffected."""
        segment = self._segments.get_open_segment()
        if segment is None:
            return None
        if self._provisional is None or self._provisional[0] is not segment:
            self._provisional = segment, self._predict_segments([segment])[0]
        return self._provisional[1]

    def skip(self, sample_count: int) -> list[Event]:
        """Mark a gap in the input.

        Parameters
        ----------
        sample_count : int
            The number of lost samples, by which the stream's clock advances.

        Returns
        -------
        list of Event
            The segments that were open before the gap.
        """
        self._decoder.reset()
        return self._predict_segments(self._segments.flush(sample_count))

    def flush(self) -> list[Event]:
        """Close the open segment at the end of the input, and return the remaining events."""
        return self.skip(0)
