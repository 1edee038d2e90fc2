"""Voice activity detection on one echo-suppressed channel, and each segment's audio quality."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from edge_ser.calls.channels.echo import suppress_echo
from edge_ser.calls.channels.windows import Window
from edge_ser.dsp.segment import Segment
from edge_ser.typing import FloatArray
from edge_ser.vad.stream import SegmentStream, detect_speech

_LEAD_IN_SECONDS = 8
_MIN_SNR_DB = 15
_NOISE_CONTEXT_SECONDS = 0.3
# Clipping may precede a gain change, so it is measured against the segment's peak.
_CLIPPING_PEAK_RATIO = 0.97
_MAX_CLIPPED_FRACTION = 0.005
# Quieter audio has so few quantisation levels that many samples equal the peak.
_MIN_CLIPPING_RANGE = 0.02


class SegmentQuality(NamedTuple):
    is_noisy: bool
    is_clipped: bool


class ChannelSegmenter:
    """Detects the speech on one channel. Every returned iterator must be exhausted.

    `qualities` and `retracted_starts` (segments later reclassified as background) identify a
    segment by its start time.
    """

    def __init__(self, channel: int, sample_rate: int) -> None:
        self.channel, self._sample_rate = channel, sample_rate
        self._stream = SegmentStream(sample_rate, live=False)
        self._window: Window | None = None
        self._lead_in: FloatArray | None = None
        self._previewed: list[Segment] | None = None
        self.retracted_starts = self._stream.retracted_starts
        self.qualities: dict[float, SegmentQuality] = {}

    def iter_segments(self, windows: Iterable[Window]) -> Iterator[Segment]:
        for window in windows:
            yield from self.feed(window)
        yield from self.flush()

    def preview_segments(self, window: Window) -> list[Segment]:
        """Return the foreground segments that end in the first `window`. `feed` reuses them."""
        if self._previewed is None:
            self._previewed = [*self.feed(window), *(self.flush() if window.is_complete else ())]
        return [
            segment for segment in self._previewed if segment.start not in self.retracted_starts
        ]

    def feed(self, window: Window, *, skip: bool = False) -> Iterator[Segment]:
        """Yield the segments that end in `window`. With `skip`, treat the window as a gap."""
        previewed, self._previewed = self._previewed, None
        if previewed is not None:
            if not skip:
                return iter(previewed)
            self._stream = SegmentStream(self._sample_rate, live=False)
            self.retracted_starts = self._stream.retracted_starts
        self._window = window
        if skip:
            return self._record_quality(self._stream.flush(window.core.stop - window.core.start))
        return self._record_quality(self._stream.feed(suppress_echo(window, self.channel)))

    def flush(self) -> Iterator[Segment]:
        return self._record_quality(self._stream.flush())

    def find_lead_in_sounds(self) -> list[Segment]:
        """Return the segments that the speech detector rejected just before the first speech."""
        assert self._lead_in is not None
        return detect_speech(self._lead_in, self._sample_rate, use_detector=False)

    def _record_quality(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        for segment in segments:
            window, channel = self._window, self.channel
            assert window is not None
            if self._lead_in is None:
                lead_in = window.get_slice(segment.start - _LEAD_IN_SECONDS, segment.start)
                self._lead_in = window.samples[channel, lead_in].copy()
            samples = window.samples[channel, window.get_slice(segment.start, segment.end)]
            is_noisy = _is_noisy(window, channel, segment.start, segment.end)
            self.qualities[segment.start] = SegmentQuality(is_noisy, _is_clipped(samples))
            yield segment


def _is_noisy(window: Window, channel: int, start: float, end: float) -> bool:
    """Compare the mean power with the 10th percentile in and around the segment."""
    powers, hop_length = window.powers[channel], window.hop_length
    speech_powers = powers[window.get_slice(start, end, hop_length)]
    if not len(speech_powers):
        return False
    context = window.get_slice(
        start - _NOISE_CONTEXT_SECONDS, end + _NOISE_CONTEXT_SECONDS, hop_length
    )
    sorted_powers = np.sort(powers[context])
    noise_power = sorted_powers[len(sorted_powers) // 10]
    return bool(speech_powers.sum() < len(speech_powers) * noise_power * 10 ** (_MIN_SNR_DB / 10))


def _is_clipped(samples: FloatArray) -> bool:
    if not len(samples):
        return False
    # Lossy codecs overshoot clipped peaks, so the extremes are limited to full scale.
    maximum, minimum = min(float(samples.max()), 1), max(float(samples.min()), -1)
    if maximum - minimum < _MIN_CLIPPING_RANGE:
        return False
    margin = (maximum - minimum) * (1 - _CLIPPING_PEAK_RATIO) / 2
    clipped_count = np.count_nonzero((samples > maximum - margin) | (samples < minimum + margin))
    return bool(clipped_count > _MAX_CLIPPED_FRACTION * len(samples))
