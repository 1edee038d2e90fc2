"""Decides whether a recording's channels are the two sides of a call or derive from one signal.

Two channels are sides once each has speech while the other is much quieter. That happens despite
echo and cross-talk, but never with a dead channel, a delayed or attenuated duplicate, mild panning
or stereo reverberation. Levels are in dB, and frames are about 10 ms.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from edge_ser.calls.channels.echo import MAX_DELAY_FRAMES, MIN_RETURN_LOSS_DB, limit_decay
from edge_ser.calls.channels.segmentation import ChannelSegmenter
from edge_ser.calls.channels.windows import Window
from edge_ser.dsp.segment import Segment
from edge_ser.typing import BoolArray, FloatArray
from edge_ser.vad.stream import SegmentStream

_ACTIVE_RANGE_DB = 25
_MIN_ACTIVE_SNR_DB = 5
# Half a second averages out a room's reflections.
_SMOOTHING_FRAMES = 51
_DECAY_DB_PER_FRAME = 0.25
_MIN_CORRELATION = 0.4
_MIN_SPEECH_FRAMES = 25
_LEAD_IN_FRAMES = 100
# Files are unrelated if they exceed both limits of duration, or both of simultaneous speech.
_MAX_DURATION_RATIO, _MAX_DURATION_DIFFERENCE_SECONDS = 1.25, 10
_MAX_OVERLAP_FRACTION, _MAX_OVERLAP_FRAMES = 0.5, 800


class SingleSource(NamedTuple):
    """The channel to score and its duplicates. `is_empty` means no speech and no duplicate."""

    channel: int
    duplicates: set[int]
    is_empty: bool = False


def find_single_source(
    windows: Iterable[Window], segmenters: Sequence[ChannelSegmenter]
) -> SingleSource | None:
    """Return the recording's one source, or None as soon as two sides are detected."""
    # Both are keyed by (channel, other channel).
    dominant_pairs: set[tuple[int, int]] = set()
    correlation_votes: Counter[tuple[int, int]] = Counter()
    for window in windows:
        if window.powers.shape[1] < _SMOOTHING_FRAMES:
            continue
        envelopes = [_Envelope(powers) for powers in window.powers]
        for channel, other in permutations(range(len(envelopes)), 2):
            envelope = envelopes[channel]
            delay = envelope.estimate_delay(envelopes[other])
            active_count = int(envelope.is_active.sum())
            correlation_votes[channel, other] += -active_count if delay is None else active_count
            if (channel, other) in dominant_pairs:
                continue
            is_dominant = envelope.find_dominant(envelopes[other], delay)
            if _has_speech(window, segmenters[channel], is_dominant):
                if (other, channel) in dominant_pairs:
                    return None
                dominant_pairs.add((channel, other))
    correlated_pairs = {pair for pair, votes in correlation_votes.items() if votes > 0}
    if not dominant_pairs and not correlated_pairs:
        return SingleSource(0, set(), is_empty=True)
    pair_counts = Counter(channel for channel, _ in sorted(dominant_pairs or correlated_pairs))
    source = pair_counts.most_common(1)[0][0]
    return SingleSource(source, {other for channel, other in correlated_pairs if channel == source})


def find_side_mismatch(
    window: Window, segmenters: Sequence[ChannelSegmenter], durations: Sequence[float]
) -> str:
    """Return why the files of `durations` seconds, which start with `window`, are not one call."""
    min_seconds, max_seconds = min(durations), max(durations)
    limit = max(min_seconds * _MAX_DURATION_RATIO, min_seconds + _MAX_DURATION_DIFFERENCE_SECONDS)
    if min_seconds and max_seconds > limit:
        return f"its files last {min_seconds:.0f} and {max_seconds:.0f} s, so they are not one call"
    speech_masks = np.zeros(window.powers.shape, bool)
    for segmenter, mask in zip(segmenters, speech_masks, strict=True):
        for segment in segmenter.preview_segments(window):
            mask[window.get_slice(segment.start, segment.end, window.hop_length)] = True
    limit = max(_MAX_OVERLAP_FRAMES, _MAX_OVERLAP_FRACTION * speech_masks.sum(axis=1).max())
    if speech_masks.all(axis=0).sum() > limit:
        return "its files' speakers do not take turns, so they are not one call"
    return ""


class _Envelope:
    """One channel's level envelope in one window."""

    def __init__(self, powers: FloatArray) -> None:
        levels_db = _compute_levels(powers, 5)
        sorted_db = np.sort(levels_db)
        peak_db, floor_db = sorted_db[-10], sorted_db[len(levels_db) // 10]
        threshold_db = max(peak_db - _ACTIVE_RANGE_DB, floor_db + _MIN_ACTIVE_SNR_DB)
        self.is_active: BoolArray = levels_db > threshold_db
        self._excess_db = np.maximum(levels_db - threshold_db, 0)
        self._smoothed_db = _compute_levels(powers, _SMOOTHING_FRAMES)

    def estimate_delay(self, other: "_Envelope") -> int | None:
        """Return the lag of `other` in frames, or None if the envelopes are uncorrelated."""
        mask = np.convolve(self.is_active, np.ones(_SMOOTHING_FRAMES), "same") > 0
        if not len(indices := mask.nonzero()[0]):
            return None
        centred = (self._excess_db - self._excess_db.sum() / len(indices)) * mask
        padding = np.zeros(MAX_DELAY_FRAMES)
        products = np.correlate(np.concatenate((padding, other._excess_db, padding)), centred)
        delay = int(products.argmax()) - MAX_DELAY_FRAMES
        aligned = other._excess_db.take(indices + delay, mode="wrap")
        aligned -= aligned.sum() / len(indices)
        scale = ((aligned @ aligned) * (centred @ centred)) ** 0.5
        return delay if products.max() > _MIN_CORRELATION * scale > 0 else None

    def find_dominant(self, other: "_Envelope", delay: int | None) -> BoolArray:
        """Return a mask of the active frames that are too loud to be leakage from `other`."""
        if delay is None:
            return self.is_active
        aligned_db = other._smoothed_db.take(np.arange(len(self.is_active)) + delay, mode="clip")
        threshold_db = limit_decay(aligned_db, _DECAY_DB_PER_FRAME) + MIN_RETURN_LOSS_DB
        is_dominant: BoolArray = self.is_active & (self._smoothed_db > threshold_db)
        return is_dominant


def _compute_levels(powers: FloatArray, frame_count: int) -> FloatArray:
    levels_db: FloatArray = 10 * np.log10(np.convolve(powers, np.ones(frame_count), "same"))
    return levels_db


def _has_speech(window: Window, segmenter: ChannelSegmenter, frame_mask: BoolArray) -> bool:
    """Return whether a speech segment overlaps `frame_mask`, stopping at the first that does."""
    if frame_mask.sum() < _MIN_SPEECH_FRAMES:
        return False
    segments: Iterable[Segment]
    if window.is_complete:
        start_frame, segments = 0, segmenter.preview_segments(window)
    else:
        start_frame = max(int(frame_mask.argmax()) - _LEAD_IN_FRAMES, 0)
        samples = window.samples[segmenter.channel, start_frame * window.hop_length :]
        segments = _iter_segments(samples, window.sample_rate)
    frame_rate = window.sample_rate / window.hop_length
    for segment in segments:
        first_frame = start_frame + round(segment.start * frame_rate)
        frame_count = round(segment.duration_seconds * frame_rate)
        if frame_mask[first_frame : first_frame + frame_count].sum() >= _MIN_SPEECH_FRAMES:
            return True
    return False


def _iter_segments(samples: FloatArray, sample_rate: int) -> Iterator[Segment]:
    """Analyse a second at a time, so that the caller can stop early."""
    stream = SegmentStream(sample_rate)
    for start in range(0, len(samples), sample_rate):
        yield from stream.feed(samples[start : start + sample_rate])
    yield from stream.flush()
