import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from edge_ser.dsp.segment import Segment
from edge_ser.features.registry import FeatureSet
from edge_ser.features.voice.descriptors import NAMES, get_descriptors

FEATURES = FeatureSet("voice2")


def synthesize_sawtooth(duration_seconds, f0_hz, amplitude):
    time = np.arange(round(duration_seconds * 16000)) / 16000
    noise = np.random.default_rng(0).normal(0, 0.01, len(time))
    wave = signal.sawtooth(2 * np.pi * np.cumsum(f0_hz(time)) / 16000) * amplitude(time)
    return Segment((wave + noise).astype(np.float32))


def extract_by_name(segment):
    return dict(zip(FEATURES.names, FEATURES.extract(segment), strict=True))


def compute_scipy_correlation(later, earlier, lag):
    products = signal.correlate(later, earlier) / np.linalg.norm(later) / np.linalg.norm(earlier)
    return products[signal.correlation_lags(len(later), len(earlier)) == lag].sum()


@given(st.floats(0.16, 5), st.floats(2, 8))
def test_correlations_match_scipy(duration_seconds, rate):
    segment = synthesize_sawtooth(
        duration_seconds, lambda t: 150 + 30 * np.sin(30 * t), lambda t: 1.2 + np.sin(6 * rate * t)
    )
    centred = get_descriptors(segment, tracks_pitch=True).centred.astype(float)
    levels = dict(zip(NAMES, centred, strict=True))
    deltas = {name: contour[2:] - contour[:-2] for name, contour in levels.items()}
    rise = signal.detrend(deltas["pitch"].clip(0), type="constant")
    fall = signal.detrend((-deltas["mfcc0"]).clip(0), type="constant")
    expected = {
        "mfcc0_with_pitch": np.corrcoef(levels["mfcc0"], levels["pitch"])[0, 1],
        "pitch_120ms_after_mfcc1": compute_scipy_correlation(levels["pitch"], levels["mfcc1"], 12),
        "mfcc0_change_30ms_after_pitch_change": compute_scipy_correlation(
            deltas["mfcc0"], deltas["pitch"], 3
        ),
        "pitch_rise_70ms_after_mfcc0_fall": compute_scipy_correlation(rise, fall, 7),
    }
    actual = extract_by_name(segment)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=2e-3)


def test_correlation_names_state_the_direction_of_the_lag():
    def compute_sine(time):
        return np.sin(2 * np.pi * 5 * time)

    segment = synthesize_sawtooth(
        3, lambda t: 150 + 20 * compute_sine(t - 0.05), lambda t: 1.5 + compute_sine(t)
    )
    actual = extract_by_name(segment)
    assert actual["pitch_50ms_after_loudness"] > 0.9
    assert actual["loudness_50ms_after_pitch"] < -0.9
