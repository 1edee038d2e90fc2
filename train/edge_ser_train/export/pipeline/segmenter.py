"""Voice activity detection over a complete recording, with the runtime segmenter's thresholds.

The runtime follows a stream step by step, which would be many times slower as an ONNX loop. This
loop iterates once per sound, loudest first, so a boundary can differ by a few 20 ms steps.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edge_ser.dsp.samples import MAX_SAMPLE_MAGNITUDE
from edge_ser.vad.background import BACKGROUND_CONFIG
from edge_ser.vad.detector import EFFORT_WEIGHTS
from edge_ser.vad.segmenter import POWER_EPSILON, STEP_LENGTH
from edge_ser.vad.segmenter import SEGMENTER_CONFIG as CONFIG
from edge_ser_train.export.graph_builder import Tensor, concatenate
from edge_ser_train.export.pipeline.dsp import (
    Segment,
    compute_detector_inputs,
    compute_differences,
    compute_speech_logit,
)

# A segment can begin or end with a faint sound and nearly a pause, so one pause is inconclusive.
EDGE_SILENCE_STEPS = 2 * CONFIG.min_pause_steps


class SpeechTotals(NamedTuple):
    # The detector's maximum probability over all sounds, or 0 if there are none.
    probability: Tensor
    duration_seconds: Tensor
    # The sum of the segments' outputs, each weighted by its duration in seconds.
    weighted_sum: Tensor


class _Foreground(NamedTuple):
    """The speech within `below_median_db` of the loudest."""

    min_power: Tensor
    duration_seconds: Tensor
    # The sum of the segments' vocal efforts, each weighted by its duration in seconds.
    weighted_effort: Tensor

    def add_speech(self, segment: Segment, power: Tensor) -> "_Foreground":
        min_power = self.min_power.maximum(power * BACKGROUND_CONFIG.median_ratio)
        weight = (power > min_power).to_float() * segment.duration_seconds
        inputs = segment.compute_once(compute_detector_inputs)
        effort = (inputs @ EFFORT_WEIGHTS[:, None]).reshape(-1).mean()
        return _Foreground(
            min_power, self.duration_seconds + weight, self.weighted_effort + effort * weight
        )

    def compute_background_threshold(self) -> Tensor:
        """Apply `BackgroundConfig.compute_shout_ratio` to `min_power`."""
        config = BACKGROUND_CONFIG
        fade_seconds = config.sustained_seconds - config.burst_seconds
        burst_weight = ((config.sustained_seconds - self.duration_seconds) / fade_seconds).clip(
            0, 1
        )
        effort = self.weighted_effort / (self.duration_seconds + 1e-9)
        excess_effort = effort + burst_weight * config.burst_effort_bonus - config.min_shout_effort
        shout_weight = (excess_effort / config.shout_effort_range).clip(0, 1)
        log_ratio = -config.shout_margin_db / 10 * np.log(10)
        threshold: Tensor = self.min_power * (shout_weight * log_ratio).exp()
        return threshold


def _sanitize_samples(samples: Tensor) -> Tensor:
    """Return one or more complete steps, with non-finite and out-of-range samples zeroed."""

    def replace_invalid() -> list[Tensor]:
        padded = samples.pad([0], [STEP_LENGTH])[: samples.get_length().maximum(STEP_LENGTH)]
        return [(abs(padded) < MAX_SAMPLE_MAGNITUDE).where(padded, 0)]

    is_in_range = samples.apply("ReduceSumSquare") < MAX_SAMPLE_MAGNITUDE**2
    is_valid = (samples.get_length() > STEP_LENGTH) & is_in_range
    (valid,) = samples.graph.add_if(is_valid, lambda: [samples], replace_invalid)
    return valid[: valid.get_length() / STEP_LENGTH * STEP_LENGTH]


def compute_step_powers(samples: Tensor) -> Tensor:
    decimated = (np.ones((1, 4)) @ samples.reshape(-1, 4).transpose()).reshape(-1, STEP_LENGTH // 4)
    band = decimated[:, 1:] - decimated[:, :-1]
    return (band * band).sum().reshape(-1) + POWER_EPSILON


def _estimate_noise_floors(powers: Tensor) -> Tensor:
    """Return the sliding minimum of `powers`."""
    window = CONFIG.floor_window_steps
    pads = [window - CONFIG.lookback_steps, CONFIG.lookback_steps - 1]
    return -(-powers).reshape(1, 1, -1).apply("MaxPool", kernel_shape=[window], pads=pads)[0, 0]


def _is_trimmed(powers: Tensor) -> Tensor:
    """Return whether the input could be one segment, with no noise floor visible at either end."""
    edge_power = powers[:EDGE_SILENCE_STEPS].max().minimum(powers[-EDGE_SILENCE_STEPS:].max())
    has_active_edges = edge_power > powers.min() * CONFIG.speech_floor_ratio
    return has_active_edges & (powers.get_length() < CONFIG.max_duration_steps + 1)


def _count_hangover_steps(powers: Tensor, floors: Tensor) -> Tensor:
    """Count the trailing steps to skip: an event cut from a recording ends with its hangover."""
    hangover = CONFIG.hangover_steps
    threshold = powers[-hangover - 1 :][:1].minimum(floors[-1:] * CONFIG.speech_floor_ratio)
    return (powers[-hangover:].max() < threshold).astype(np.int64) * hangover


def _find_active_run(peak: Tensor, is_active: Tensor) -> tuple[Tensor, Tensor]:
    """Return the start and end of the activity that no pause separates from the step `peak`."""
    active_steps = is_active.find_nonzero()
    pauses = (compute_differences(active_steps) > CONFIG.min_pause_steps).find_nonzero()
    first_steps = concatenate((active_steps[:1], active_steps[pauses + 1]))
    last_steps = concatenate((active_steps[pauses], active_steps[-1:]))
    run_index = (last_steps < peak).astype(np.int64).sum()
    return first_steps[run_index], last_steps[run_index] + 1


def _find_split_step(powers: Tensor, start: Tensor) -> Tensor:
    """Return the quietest step at which to split a sound that exceeds the maximum duration."""
    search_start = start + CONFIG.max_duration_steps // 2
    window = powers[search_start : start + (CONFIG.max_duration_steps - CONFIG.min_pause_steps)]
    return search_start + 1 + (-(window[:-2] + window[1:-1] + window[2:])).argmax()


def score_speech(
    samples: Tensor, score_segment: Callable[[Segment], Tensor], output_size: int
) -> SpeechTotals:
    """Accumulate `score_segment`, which returns shape (output_size,), over the speech segments."""
    graph = samples.graph
    samples = _sanitize_samples(samples)
    powers = compute_step_powers(samples)
    step_count, floors = powers.get_length(), _estimate_noise_floors(powers)
    steps = step_count.make_range()
    onsets = (powers > floors * CONFIG.onset_floor_ratio).to_float()
    floor_thresholds = floors * (~_is_trimmed(powers)).to_float() * CONFIG.speech_floor_ratio
    is_before_hangover = steps < step_count - _count_hangover_steps(powers, floors)

    def process_loudest(remaining: Tensor, *state: Tensor) -> Sequence[Tensor]:
        """`remaining` is `powers` with the processed sounds zeroed."""
        foreground, totals = _Foreground(*state[:3]), SpeechTotals(*state[3:])
        peak = (remaining * onsets).argmax()
        threshold = floor_thresholds[peak].maximum(powers[peak] * CONFIG.speech_peak_ratio)
        is_active = remaining > threshold.minimum(powers[peak] / 2)
        is_active &= is_before_hangover | (steps < peak + 1)
        run_start, run_end = _find_active_run(peak, is_active)
        start = (run_start - CONFIG.margin_steps).maximum(0)
        end = (run_end + CONFIG.margin_steps).minimum(step_count)
        is_too_long = end - start > CONFIG.max_duration_steps
        (end,) = graph.add_if(is_too_long, lambda: [_find_split_step(powers, start)], lambda: [end])
        remaining *= ((steps < start) | (steps > end - 1)).to_float()
        rank = ((end - start).to_float() * CONFIG.power_quantile).astype(np.int64)
        power = powers[start:end].select_smallest(rank + 1)[0][-1:]

        def score_sound() -> Sequence[Tensor]:
            segment = Segment(samples[start * STEP_LENGTH : end * STEP_LENGTH])
            logit = compute_speech_logit(segment)
            probability = totals.probability.maximum(logit.apply("Sigmoid"))
            return graph.add_if(
                logit > 0,
                lambda: [
                    *foreground.add_speech(segment, power),
                    probability,
                    totals.duration_seconds + segment.duration_seconds,
                    totals.weighted_sum + score_segment(segment) * segment.duration_seconds,
                ],
                lambda: [*foreground, probability, totals.duration_seconds, totals.weighted_sum],
            )

        is_long_enough = run_end - run_start > CONFIG.min_duration_steps - 1
        is_background = power < foreground.compute_background_threshold()
        is_candidate = is_long_enough & ~is_background & (onsets[peak] > 0)
        next_state = graph.add_if(is_candidate, score_sound, lambda: state)
        next_threshold = _Foreground(*next_state[:3]).compute_background_threshold()
        return [(remaining * onsets).max() > next_threshold, remaining, *next_state]

    zero = graph.to_tensor([0])
    initial_foreground = _Foreground(zero, zero, zero)
    initial_totals = SpeechTotals(zero, zero, graph.to_tensor(np.zeros(output_size)))
    final = graph.add_loop(
        step_count, process_loudest, powers, *initial_foreground, *initial_totals
    )
    return SpeechTotals(*final[-3:])
