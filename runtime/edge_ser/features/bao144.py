"""144 features in the categories of Bao et al.: prosody 27, voice quality 102, chaos 15."""

import numpy as np

from edge_ser.dsp.framing import FRAME_LENGTH, SAMPLE_RATE, split_frames
from edge_ser.dsp.linear_prediction import compute_lpc, estimate_formants
from edge_ser.dsp.pitch import PitchTrack, track_pitch
from edge_ser.dsp.segment import Segment
from edge_ser.features import contours
from edge_ser.features.chaos import Attractor
from edge_ser.features.contours import make_statistics_group
from edge_ser.features.group import FeatureGroup, SharedAnalysis
from edge_ser.typing import FloatArray

HOP_LENGTH = FRAME_LENGTH // 2
MFCC_COUNT = 8
LPC_ORDER = 16
FORMANT_COUNT = 3
PAUSE_THRESHOLD_DB = -20  # relative to the segment's mean power
# The chaos measures take time quadratic in the frame length, so frames are subsampled.
MAX_CHAOS_FRAMES = 12
TIMING_NAMES = (
    "bao_seconds",
    "bao_voiced_seconds",
    "bao_voiced_share",
    "bao_pause_share",
    "bao_mean_spurt_seconds",
    "bao_longest_spurt_seconds",
    "bao_spurts_per_second",
)
CHAOS_NAMES = ("bao_correlation_dimension", "bao_lyapunov", "bao_kolmogorov_entropy")


def compute_energy_db(segment: Segment) -> FloatArray:
    power = np.square(split_frames(segment.samples, FRAME_LENGTH, HOP_LENGTH)).mean(axis=1)
    energy_db: FloatArray = 10 * np.log10(power + contours.POWER_FLOOR)
    return energy_db


def compute_pitch(segment: Segment) -> PitchTrack:
    return track_pitch(segment.samples, HOP_LENGTH)


def compute_timing(segment: Segment) -> FloatArray:
    """Return the values of TIMING_NAMES. A spurt, or voiced run, approximates a syllable."""
    voiced = segment.compute_once(compute_pitch).voiced
    spurt_lengths = contours.compute_run_lengths(voiced)
    return np.array(
        [
            segment.duration_seconds,
            voiced.sum() * HOP_LENGTH / SAMPLE_RATE,
            voiced.mean(),
            np.mean(segment.compute_once(compute_energy_db) < PAUSE_THRESHOLD_DB),
            contours.compute_mean_run_length(voiced) * HOP_LENGTH / SAMPLE_RATE,
            spurt_lengths.max(initial=0) * HOP_LENGTH / SAMPLE_RATE,
            len(spurt_lengths) / segment.duration_seconds,
        ]
    )


def compute_spectrogram(segment: Segment) -> FloatArray:
    return contours.compute_spectrogram(segment, HOP_LENGTH)


def compute_mfccs(segment: Segment) -> FloatArray:
    return contours.compute_mfccs(segment.compute_once(compute_spectrogram), MFCC_COUNT + 1)[:, 1:]


def compute_frame_lpc(segment: Segment) -> FloatArray:
    return compute_lpc(segment.compute_once(compute_spectrogram), LPC_ORDER)


def compute_voiced_formants(segment: Segment) -> FloatArray:
    voiced = segment.compute_once(compute_pitch).voiced
    return estimate_formants(segment.compute_once(compute_frame_lpc)[voiced], FORMANT_COUNT)


def compute_chaos(segment: Segment) -> FloatArray:
    """Return the values of CHAOS_NAMES for evenly spaced frames of at least median energy."""
    energy_db = segment.compute_once(compute_energy_db)
    loud = np.flatnonzero(energy_db >= np.median(energy_db))
    indices = loud[np.linspace(0, len(loud) - 1, min(MAX_CHAOS_FRAMES, len(loud)), dtype=int)]
    frames = split_frames(segment.samples, FRAME_LENGTH, HOP_LENGTH)[indices]
    return np.array([_compute_frame_chaos(frame) for frame in frames])


def _compute_frame_chaos(frame: FloatArray) -> tuple[float, float, float]:
    # A delay of 4 samples is a quarter period at 1 kHz, between the first two formants.
    attractor = Attractor(frame, dimension=4, delay=4, theiler_window=16)
    return (
        attractor.estimate_correlation_dimension(0.005, 0.05),
        attractor.estimate_lyapunov_exponent(range(0, 17, 2)),
        attractor.estimate_kolmogorov_entropy(0.05),
    )


def _make_names(stem: str, count: int) -> list[str]:
    return [f"bao_{stem}{index + 1}" for index in range(count)]


GROUPS = (
    make_statistics_group(
        "bao_energy",
        "energy",
        ["bao_energy"],
        lambda segment: segment.compute_once(compute_energy_db),
    ),
    make_statistics_group(
        "bao_energy_deltas",
        "energy deltas",
        ["bao_energy_delta"],
        lambda segment: contours.compute_deltas(segment.compute_once(compute_energy_db)),
    ),
    make_statistics_group(
        "bao_pitch",
        "pitch",
        ["bao_pitch"],
        lambda segment: contours.get_voiced_f0(segment.compute_once(compute_pitch)),
        requires_pitch=True,
    ),
    make_statistics_group(
        "bao_pitch_deltas",
        "pitch deltas",
        ["bao_pitch_delta"],
        lambda segment: contours.compute_f0_deltas(segment.compute_once(compute_pitch)),
        requires_pitch=True,
    ),
    FeatureGroup(
        "bao_timing", "timing", TIMING_NAMES, compute_timing, requires={SharedAnalysis.PITCH: True}
    ),
    make_statistics_group(
        "bao_formants",
        "formants",
        _make_names("formant", FORMANT_COUNT) + _make_names("bandwidth", FORMANT_COUNT),
        compute_voiced_formants,
        requires_pitch=True,
    ),
    make_statistics_group("bao_mfccs", "MFCCs", _make_names("mfcc", MFCC_COUNT), compute_mfccs),
    make_statistics_group(
        "bao_lpc",
        "linear prediction",
        _make_names("lpc", LPC_ORDER),
        lambda segment: segment.compute_once(compute_frame_lpc),
        ("mean", "variance"),
    ),
    make_statistics_group("bao_chaos", "chaos", CHAOS_NAMES, compute_chaos),
)
