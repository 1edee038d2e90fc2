"""From chunks of input samples to speech segments, for training, files and the microphone."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from edge_ser.dsp.resample import Resampler
from edge_ser.dsp.samples import replace_non_finite, to_float32, validate_mono
from edge_ser.dsp.segment import Segment
from edge_ser.typing import FloatArray
from edge_ser.vad.background import BackgroundGate
from edge_ser.vad.detector import estimate_vocal_effort, load_speech_detector
from edge_ser.vad.segmenter import Segmenter, Span

# Longer input is split, so that it stays in the CPU cache.
MAX_CHUNK_LENGTH = 1 << 17
# The open segment is analysed again once its length has grown by this factor.
PROVISIONAL_GROWTH = 1.7


class SegmentStream:
    """Resamples one channel, segments it, and drops background and non-speech.

    `feed` and `flush` are generators, which the caller must exhaust. Unless the stream is `live`,
    `retracted_starts` collects the `start` of each yielded segment that later proved to be
    background. Without `use_detector`, every sound is yielded.
    """

    # The start sample, length and result of the last span that `get_open_segment` analysed.
    _provisional: tuple[int, int, Segment | None]

    def __init__(self, rate: float, *, live: bool = True, use_detector: bool = True) -> None:
        self._detector = load_speech_detector() if use_detector else None
        self._background = BackgroundGate(live)
        self.retracted_starts = self._background.retracted_starts
        self._rate = rate
        self._resampler = Resampler(rate)
        self._sample_count = 0
        self._restart()

    def feed(self, chunk: ArrayLike) -> Iterator[Segment]:
        """Yield the segments that `chunk` completes."""
        samples = validate_mono(chunk)
        for start in range(0, len(samples), MAX_CHUNK_LENGTH):
            part = samples[start : start + MAX_CHUNK_LENGTH]
            self._pending.append(to_float32(part))
            self._sample_count += len(part)
            if self._sample_count < self._next_block_end:
                continue
            if spans := self._segmenter.feed(self._resample_pending()):
                yield from self._select_speech(spans)

    def flush(self, gap_length: int = 0) -> Iterator[Segment]:
        """Close the open segment. Further input starts `gap_length` samples later."""
        remainder = self._resample_pending()
        if len(tail := self._resampler.flush()):
            remainder = np.concatenate((remainder, tail))
        yield from self._select_speech(self._segmenter.feed(remainder) + self._segmenter.flush())
        self._sample_count += gap_length
        self._restart()

    def get_open_segment(self) -> Segment | None:
        """Return the speech in progress, or None. This does not affect the final segments."""
        span = self._segmenter.get_open_span()
        if span is None:
            return None
        start_sample, length, segment = self._provisional
        if span.start_sample != start_sample or len(span.samples) >= length * PROVISIONAL_GROWTH:
            segment = self._make_speech_segment(span)
            self._provisional = span.start_sample, len(span.samples), segment
        return segment

    def _restart(self) -> None:
        self._segmenter = Segmenter()
        self._provisional = (-1, 0, None)
        self._pending: list[FloatArray] = []
        self._offset_seconds = self._sample_count / self._rate
        self._next_block_end = (
            self._sample_count + self._resampler.block_length + self._resampler.lookahead_length
        )

    def _resample_pending(self) -> FloatArray:
        if not self._pending:
            return np.empty(0, np.float32)
        samples = self._pending[0] if len(self._pending) == 1 else np.concatenate(self._pending)
        self._pending = []
        block_length = self._resampler.block_length
        block_count = (self._sample_count - self._next_block_end) // block_length + 1
        self._next_block_end += block_count * block_length
        return self._resampler.feed(replace_non_finite(samples))

    def _select_speech(self, spans: list[Span]) -> list[Segment]:
        segments = []
        for span in spans:
            if segment := self._make_speech_segment(span):
                if self._detector:
                    effort = estimate_vocal_effort(segment)
                    self._background.add_foreground(
                        segment.start, segment.duration_seconds, span.power, effort
                    )
                segments.append(segment)
        return sorted(segments, key=lambda segment: segment.start)

    def _make_speech_segment(self, span: Span) -> Segment | None:
        """Return the span as a Segment, or None if it is background or non-speech."""
        start = self._offset_seconds + span.start_sample / self._resampler.output_rate
        end = self._offset_seconds + span.end_sample / self._resampler.output_rate
        if self._background.is_background(start, span.power):
            return None
        segment = Segment(span.samples, start, end)
        if self._detector and not self._detector.is_speech(segment):
            return None
        return segment


def detect_speech(samples: ArrayLike, rate: float, *, use_detector: bool = True) -> list[Segment]:
    """Return a complete recording's speech segments; without `use_detector`, those of any sound."""
    stream = SegmentStream(rate, live=False, use_detector=use_detector)
    segments = [*stream.feed(samples), *stream.flush()]
    return [segment for segment in segments if segment.start not in stream.retracted_starts]
