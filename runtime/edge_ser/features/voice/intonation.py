"""Pitch range, movement and run lengths over the voiced frames. Pitch is in semitones."""

from math import log

import numpy as np

from edge_ser.dsp.segment import Segment
from edge_ser.features.group import FeatureGroup, SharedAnalysis
from edge_ser.features.voice.descriptors import ROWS, get_descriptors
from edge_ser.features.voice.functionals import PERCENTILE_RANKS, get_percentile_indices
from edge_ser.typing import FloatArray

GLIDE_FRAMES = 5
_QUANTITIES = ("voiced_pitch", "pitch_step", "pitch_glide", "pitch_jitter")
_NAMES = (
    *(f"{quantity}_p{rank}" for quantity in _QUANTITIES for rank in PERCENTILE_RANKS),
    "voiced_pitch_middle_range",
    "voiced_pitch_range",
    "pitch_at_start",
    "pitch_at_end",
    "pitch_final_glide",
    "pitch_peak_place",
    "voiced_run_rate",
    "voiced_run_length",
)


def _compute_percentiles(values: FloatArray) -> list[float]:
    if not len(values):
        return [0.0] * len(PERCENTILE_RANKS)
    percentiles: list[float] = np.sort(values)[get_percentile_indices(len(values))].tolist()
    return percentiles


def compute_intonation(segment: Segment) -> FloatArray:
    centred, means, _, voiced = get_descriptors(segment, tracks_pitch=True)
    pitch, mean_pitch = centred[ROWS["pitch"], voiced], float(means[ROWS["pitch"]])
    is_adjacent = voiced[1:] - voiced[:-1] == 1
    deltas = pitch[1:] - pitch[:-1]
    is_contiguous = voiced[GLIDE_FRAMES:] - voiced[:-GLIDE_FRAMES] == GLIDE_FRAMES
    glides = (pitch[GLIDE_FRAMES:] - pitch[:-GLIDE_FRAMES])[is_contiguous]
    jitter = np.abs(deltas[1:] - deltas[:-1])[is_adjacent[1:] & is_adjacent[:-1]]
    p5, p25, median, p75, p95 = percentiles = _compute_percentiles(pitch)
    # On so few values, Python's sum is faster than numpy's mean.
    start_pitch, end_pitch, tail_pitch = (
        sum(part.tolist()) / len(part) for part in (pitch[:10], pitch[-6:], pitch[-25:])
    )
    run_count = len(voiced) - np.count_nonzero(is_adjacent)
    return np.array(
        [
            *(value + mean_pitch for value in percentiles),
            *_compute_percentiles(deltas[is_adjacent]),
            *_compute_percentiles(glides),
            *(log(value + 0.01) for value in _compute_percentiles(jitter)),
            log(p75 - p25 + 0.2),
            log(p95 - p5 + 0.3),
            start_pitch - median,
            end_pitch - median,
            end_pitch - tail_pitch,
            pitch.argmax() / len(pitch),
            run_count / segment.duration_seconds,
            log(len(voiced) / run_count),
        ],
        np.float32,
    )


INTONATION = FeatureGroup(
    "intonation", "intonation", _NAMES, compute_intonation, requires={SharedAnalysis.PITCH: True}
)
