"""The 141 features of Yue et al. (2023), section 3.2: 130 of MFCCs and 11 of pitch."""

import numpy as np

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.pitch import PitchTrack, track_pitch
from edge_ser.dsp.segment import Segment
from edge_ser.features import contours
from edge_ser.features.contours import make_statistics_group
from edge_ser.features.group import FeatureGroup, SharedAnalysis
from edge_ser.typing import FloatArray

HOP_LENGTH = 240  # frames of 25 ms "with an overlap of 10 ms"
MFCC_COUNT = 13


def compute_mfccs(segment: Segment) -> FloatArray:
    return contours.compute_mfccs(contours.compute_spectrogram(segment, HOP_LENGTH), MFCC_COUNT)


def compute_pitch(segment: Segment) -> PitchTrack:
    return track_pitch(segment.samples, HOP_LENGTH)


def compute_spurt_seconds(segment: Segment) -> FloatArray:
    """Return the mean duration of a spurt, which is a run of voiced frames."""
    voiced = segment.compute_once(compute_pitch).voiced
    return np.array([contours.compute_mean_run_length(voiced) * HOP_LENGTH / SAMPLE_RATE])


_MFCC_NAMES = [f"yue_mfcc{index}" for index in range(MFCC_COUNT)]

GROUPS = (
    make_statistics_group(
        "yue_mfccs", "MFCCs", _MFCC_NAMES, lambda segment: segment.compute_once(compute_mfccs)
    ),
    make_statistics_group(
        "yue_mfcc_deltas",
        "MFCC deltas",
        [f"{name}_delta" for name in _MFCC_NAMES],
        lambda segment: contours.compute_deltas(segment.compute_once(compute_mfccs)),
    ),
    make_statistics_group(
        "yue_pitch",
        "pitch",
        ["yue_pitch"],
        lambda segment: contours.get_voiced_f0(segment.compute_once(compute_pitch)),
        requires_pitch=True,
    ),
    make_statistics_group(
        "yue_pitch_deltas",
        "pitch deltas",
        ["yue_pitch_delta"],
        lambda segment: contours.compute_f0_deltas(segment.compute_once(compute_pitch)),
        requires_pitch=True,
    ),
    FeatureGroup(
        "yue_spurt_length",
        "spurt length",
        ("yue_spurt_seconds",),
        compute_spurt_seconds,
        requires={SharedAnalysis.PITCH: True},
    ),
)
