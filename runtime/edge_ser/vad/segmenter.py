"""Energy-based segmentation of a 16 kHz stream at its pauses.

The segmenter reads one value per step of 20 ms: the power in the speech band. Every threshold is
relative to the noise floor or the recent peak, so the result is independent of gain. Spectral
analysis runs only on complete segments, so silence is cheap and chunking has no effect.
"""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.typing import FloatArray

STEP_LENGTH = 320
STEPS_PER_SECOND = SAMPLE_RATE // STEP_LENGTH
# Added to every power, so that digital silence has a positive noise floor.
POWER_EPSILON = 1e-18


@dataclass(frozen=True)
class SegmenterConfig:
    """Settings in seconds and decibels. The properties give them in steps and power ratios."""

    min_pause_seconds: float = 0.3
    min_duration_seconds: float = 0.16
    max_duration_seconds: float = 5.0
    # Sound of this duration before a much louder one is segmented against a separate peak.
    min_lead_seconds: float = 0.8
    # How far before its detected onset a segment can start.
    lookback_seconds: float = 1.0
    # The padding on each side of a segment's sound.
    margin_seconds: float = 0.08
    # The noise floor is the minimum power in a sliding window, which advances in blocks.
    floor_window_seconds: float = 4.0
    floor_block_seconds: float = 0.2
    onset_above_floor_db: float = 9.0
    speech_above_floor_db: float = 6.0
    speech_below_peak_db: float = 28.0
    peak_decay_db_per_second: float = 10.0
    # A span's power is this quantile of its steps' powers, so it measures vowels and not gaps.
    power_quantile: float = 0.8

    @cached_property
    def min_pause_steps(self) -> int:
        return round(self.min_pause_seconds * STEPS_PER_SECOND)

    @cached_property
    def min_duration_steps(self) -> int:
        return round(self.min_duration_seconds * STEPS_PER_SECOND)

    @cached_property
    def max_duration_steps(self) -> int:
        return round(self.max_duration_seconds * STEPS_PER_SECOND)

    @cached_property
    def min_lead_steps(self) -> int:
        return round(self.min_lead_seconds * STEPS_PER_SECOND)

    @cached_property
    def lookback_steps(self) -> int:
        return round(self.lookback_seconds * STEPS_PER_SECOND)

    @cached_property
    def margin_steps(self) -> int:
        return round(self.margin_seconds * STEPS_PER_SECOND)

    @cached_property
    def hangover_steps(self) -> int:
        """The extension of the end time over a final fricative, which the speech band can miss."""
        return self.min_pause_steps - self.margin_steps

    @cached_property
    def floor_window_steps(self) -> int:
        return round(self.floor_window_seconds * STEPS_PER_SECOND)

    @cached_property
    def floor_block_steps(self) -> int:
        return round(self.floor_block_seconds * STEPS_PER_SECOND)

    @cached_property
    def onset_floor_ratio(self) -> float:
        return 10 ** (self.onset_above_floor_db / 10)

    @cached_property
    def speech_floor_ratio(self) -> float:
        return 10 ** (self.speech_above_floor_db / 10)

    @cached_property
    def speech_peak_ratio(self) -> float:
        return 10 ** (-self.speech_below_peak_db / 10)

    @cached_property
    def peak_decay_ratio(self) -> float:
        """The factor per step."""
        return 10 ** (-self.peak_decay_db_per_second / STEPS_PER_SECOND / 10)


SEGMENTER_CONFIG = SegmenterConfig()


class Span(NamedTuple):
    """An interval of sound. `end_sample` includes the hangover, and `samples` does not."""

    start_sample: int
    end_sample: int
    samples: FloatArray
    power: float


def compute_step_powers(samples: FloatArray) -> FloatArray:
    """Return each step's power from about 300 Hz to 2.5 kHz. `samples` holds complete steps."""
    pair_sums = samples[0::2] + samples[1::2]
    decimated = pair_sums[0::2] + pair_sums[1::2]
    # Differencing the flattened array is faster. Column 0, which crosses steps, is then left out.
    np.square(decimated[1:] - decimated[:-1], out=decimated[1:])
    powers: FloatArray = np.add.reduce(decimated.reshape(-1, STEP_LENGTH // 4)[:, 1:], axis=1)
    return powers


class Segmenter:
    """Segments one contiguous stream in bounded memory. Private methods index by step."""

    def __init__(self, config: SegmenterConfig = SEGMENTER_CONFIG) -> None:
        self._config = config
        self._chunks: deque[FloatArray] = deque()
        self._chunks_start_sample = 0
        self._remainder: FloatArray = np.empty(0, np.float32)
        self._powers: list[float] = []
        self._powers_start = 0
        block_count = config.floor_window_steps // config.floor_block_steps
        self._block_minima: deque[float] = deque(maxlen=block_count)
        self._floor = inf
        self._peak = 0.0
        self._open_start: int | None = None
        self._last_active_step = 0
        self._previous_end = 0

    @property
    def _step_count(self) -> int:
        return self._powers_start + len(self._powers)

    def feed(self, samples: FloatArray) -> list[Span]:
        """Return the spans that `samples` completes. The array is retained, so do not modify it."""
        if len(self._remainder):
            samples = np.concatenate((self._remainder, samples))
        length = len(samples) - len(samples) % STEP_LENGTH
        self._remainder = samples[length:]
        if not length:
            return []
        self._chunks.append(samples[:length])
        spans = self._process_steps(compute_step_powers(samples[:length]).tolist())
        self._discard_history()
        return spans

    def flush(self) -> list[Span]:
        """Close the open segment at the end of the stream, and return its spans."""
        if self._open_start is None:
            return []
        return self._close_segment(self._step_count)

    def get_open_span(self) -> Span | None:
        """Return the open segment's latest span, or None if none is long enough yet."""
        if self._open_start is None:
            return None
        spans = self._find_spans(
            self._open_start, self._step_count, self._peak, self._config.min_duration_steps
        )
        return max(spans, key=lambda span: span.start_sample, default=None)

    def _process_steps(self, new_powers: list[float]) -> list[Span]:
        # This loop is most of the cost of silence, so it reads its settings from locals.
        config, powers, spans = self._config, self._powers, []
        block_steps, peak_decay = config.floor_block_steps, config.peak_decay_ratio
        onset_ratio, floor_ratio = config.onset_floor_ratio, config.speech_floor_ratio
        peak_ratio, pause_steps = config.speech_peak_ratio, config.min_pause_steps
        for step, power in enumerate(new_powers, self._powers_start + len(powers)):
            power += POWER_EPSILON
            powers.append(power)
            if step % block_steps == block_steps - 1:
                self._block_minima.append(min(powers[-block_steps:]))
                self._floor = min(self._block_minima)
            if floor_dropped := power < self._floor:
                self._floor = power
            if self._open_start is None:
                self._peak *= peak_decay
                # If the stream starts during speech, that is detectable only once the floor drops.
                if floor_dropped or power > self._floor * onset_ratio:
                    self._try_open_segment(step)
                continue
            if power > self._peak:
                self._peak = power
            if power > self._floor * floor_ratio and power > self._peak * peak_ratio:
                self._last_active_step = step
            if step - self._last_active_step >= pause_steps:
                spans += self._close_segment(step + 1)
            elif step + 1 - self._open_start >= config.max_duration_steps:
                spans += self._split_segment(self._open_start, step + 1)
        return spans

    def _get_powers(self, start: int, end: int) -> list[float]:
        return self._powers[start - self._powers_start : end - self._powers_start]

    def _compute_threshold(self, peak: float) -> float:
        config = self._config
        return max(self._floor * config.speech_floor_ratio, peak * config.speech_peak_ratio)

    def _try_open_segment(self, step: int) -> None:
        start = max(self._previous_end, step - self._config.lookback_steps)
        peak = max(self._get_powers(start, step + 1))
        onset_threshold = self._floor * self._config.onset_floor_ratio
        if peak > onset_threshold and peak > self._compute_threshold(self._peak):
            self._open_start, self._last_active_step, self._peak = start, step, peak

    def _split_segment(self, start: int, end: int) -> list[Span]:
        """Split a segment of the maximum duration at the power minimum of its second half."""
        midpoint = start + self._config.max_duration_steps // 2
        powers = self._get_powers(midpoint, end - self._config.min_pause_steps)
        split_step = midpoint + 1 + int(np.convolve(powers, np.ones(3), "valid").argmin())
        # Each part gets a separate peak, so a shout after the split cannot mask speech before it.
        self._peak = max(self._get_powers(start, split_step))
        spans = self._close_segment(split_step)
        self._open_start, self._peak = split_step, max(self._get_powers(split_step, end))
        return spans

    def _close_segment(self, end: int) -> list[Span]:
        assert self._open_start is not None
        spans = self._find_spans(self._open_start, end, self._peak, self._config.min_duration_steps)
        self._open_start, self._previous_end = None, end
        return spans

    def _find_spans(self, start: int, end: int, peak: float, min_steps: int) -> list[Span]:
        """Return the runs of active steps in [start, end), using the final peak and floor."""
        config = self._config
        threshold = self._compute_threshold(peak)
        powers = self._get_powers(start, end)
        active_indices = [index for index, power in enumerate(powers) if power > threshold]
        runs: list[list[int]] = []
        for index in active_indices:
            if runs and index - runs[-1][1] < config.min_pause_steps:
                runs[-1][1] = index + 1
            else:
                runs.append([index, index + 1])
        onset_threshold = self._floor * config.onset_floor_ratio
        spans = [
            self._make_span(start + max(run_start - config.margin_steps, 0), start + run_end, end)
            for run_start, run_end in runs
            if run_end - run_start >= min_steps and max(powers[run_start:run_end]) > onset_threshold
        ]
        # Speech before a shout or a bang is thresholded against a separate peak. It is returned
        # last, so that the background gate has already seen the louder sound.
        if runs and (lead_steps := runs[0][0] - config.margin_steps) >= config.min_lead_steps:
            lead_peak = max(powers[:lead_steps])
            spans += self._find_spans(start, start + lead_steps, lead_peak, config.min_lead_steps)
        return spans

    def _make_span(self, start: int, active_end: int, max_end: int) -> Span:
        """Extend the samples by the margin, and the end time by the hangover if it fits."""
        end = min(active_end + self._config.margin_steps, max_end)
        hangover_end = active_end + self._config.hangover_steps
        if hangover_end > max_end:
            hangover_end = end
        power = sorted(self._get_powers(start, end))[
            int(self._config.power_quantile * (end - start))
        ]
        samples = self._get_samples(start * STEP_LENGTH, end * STEP_LENGTH)
        return Span(start * STEP_LENGTH, hangover_end * STEP_LENGTH, samples, power)

    def _get_samples(self, start_sample: int, end_sample: int) -> FloatArray:
        parts = []
        offset = self._chunks_start_sample
        for chunk in self._chunks:
            if offset < end_sample and offset + len(chunk) > start_sample:
                parts.append(chunk[max(start_sample - offset, 0) : end_sample - offset])
            offset += len(chunk)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _discard_history(self) -> None:
        """Drop the samples and powers that no future span can include."""
        max_steps = self._config.max_duration_steps
        start = self._powers_start + len(self._powers) - max_steps - self._config.lookback_steps
        while self._chunks_start_sample + len(self._chunks[0]) <= start * STEP_LENGTH:
            self._chunks_start_sample += len(self._chunks.popleft())
        if start - self._powers_start > max_steps:
            del self._powers[: start - self._powers_start]
            self._powers_start = start
