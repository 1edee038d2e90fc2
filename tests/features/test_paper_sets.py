"""The `yue141` and `bao144` feature sets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal

from edge_ser.dsp.linear_prediction import compute_lpc, estimate_formants
from edge_ser.dsp.segment import Segment
from edge_ser.features.registry import FeatureSet

SAMPLE_RATE = 16000
FORMANTS_HZ = [600, 1400, 2600]
SET_NAMES = ["yue141", "bao144"]


def make_vocal_tract_filter():
    poles = np.exp((2j * np.array(FORMANTS_HZ) - 100) * np.pi / SAMPLE_RATE)  # bandwidths of 100 Hz
    return np.poly([*poles, *poles.conj()]).real


def synthesize_syllables():
    """Return three vowels of 0.3 s at 125 Hz, each followed by 0.2 s of low-level noise."""
    pulses = np.zeros(SAMPLE_RATE // 2)
    pulses[: int(0.3 * SAMPLE_RATE) : 128] = 1
    glottal = signal.lfilter([1], [1, -0.97], np.tile(pulses, 3))
    samples = signal.lfilter([1, -1], np.polymul(make_vocal_tract_filter(), [1, -0.995]), glottal)
    return samples / samples.std() + np.random.default_rng(0).normal(0, 1e-3, len(samples))


def extract_by_name(name, samples):
    features = FeatureSet(name)
    return dict(zip(features.names, features.extract(Segment(np.float32(samples))), strict=True))


def test_sets_have_published_sizes_and_distinct_names():
    assert [len(FeatureSet(name).names) for name in SET_NAMES] == [141, 144]
    assert len(set(FeatureSet("yue141+bao144").names)) == 141 + 144


@pytest.mark.desktop
def test_mfccs_and_deltas_match_librosa():
    librosa = pytest.importorskip("librosa")
    samples = Segment(np.float32(synthesize_syllables())).samples
    emphasised = signal.lfilter([1, -0.97], [1], samples)
    # librosa centres the 400-sample window in its 512-sample frame.
    bands = librosa.feature.melspectrogram(
        y=np.pad(emphasised, 56),
        sr=SAMPLE_RATE,
        n_fft=512,
        win_length=400,
        hop_length=240,
        window="hamming",
        center=False,
        n_mels=26,
    )
    cepstra = librosa.feature.mfcc(S=np.log(bands + 1e-8), n_mfcc=13)
    contours = {"": cepstra, "_delta": librosa.feature.delta(cepstra, width=5, mode="nearest")}
    statistics = {"max": np.max, "min": np.min, "median": np.median, "mean": np.mean}
    expected = {
        f"yue_mfcc{index}{kind}_{name}": statistic(contour[index])
        for kind, contour in contours.items()
        for index in range(13)
        for name, statistic in (statistics | {"variance": np.var}).items()
    }
    actual = extract_by_name("yue141", samples)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, 1e-3, 5e-3)


def test_pitch_and_timing_match_synthetic_syllables():
    yue, bao = (extract_by_name(name, synthesize_syllables()) for name in SET_NAMES)
    assert [yue["yue_pitch_median"], bao["bao_pitch_median"]] == pytest.approx([125, 125], abs=2)
    assert yue["yue_pitch_delta_median"] == pytest.approx(0, abs=0.5)
    assert yue["yue_spurt_seconds"] == pytest.approx(0.3, abs=0.04)
    assert bao["bao_mean_spurt_seconds"] == pytest.approx(0.3, abs=0.04)
    assert bao["bao_spurts_per_second"] == pytest.approx(2)
    assert bao["bao_voiced_share"] == pytest.approx(0.6, abs=0.06)
    assert bao["bao_pause_share"] == pytest.approx(0.4, abs=0.08)


def test_formants_match_synthetic_vowel():
    bao = extract_by_name("bao144", synthesize_syllables())
    actual = [bao[f"bao_formant{index}_median"] for index in (1, 2, 3)]
    assert actual == pytest.approx(FORMANTS_HZ, rel=0.05)


def test_lpc_solves_the_normal_equations():
    samples = signal.lfilter([1], [1, -0.8, 0.3], np.random.default_rng(0).normal(size=400))
    correlation = np.correlate(samples, samples, "full")[399:416]
    spectra = np.abs(np.fft.rfft(samples, 512))[None] ** 2
    expected = -linalg.solve_toeplitz(correlation[:-1], correlation[1:])
    assert compute_lpc(spectra, 16)[0] == pytest.approx(expected, abs=1e-4)


def test_formants_match_poles_and_skip_frames_without_poles():
    frames = np.array([make_vocal_tract_filter()[1:], np.zeros(6)])
    assert estimate_formants(frames, 3) == pytest.approx(np.array([[*FORMANTS_HZ, 100, 100, 100]]))


@pytest.mark.filterwarnings("error")
@given(st.integers(SAMPLE_RATE // 5, SAMPLE_RATE), st.integers(2, 4000), st.integers(0, 6))
def test_features_are_finite_on_any_signal(length, period, kind):
    time = np.arange(length)
    noise = np.random.default_rng(period).normal(size=length)
    signals = [
        np.zeros(length),
        noise,
        noise * (time > length - period),
        time == period % length,
        time % period == 0,
        time % period < period / 2,
        np.sin(2 * np.pi * time / period),
    ]
    assert np.isfinite(list(extract_by_name("yue141+bao144", signals[kind]).values())).all()


@pytest.mark.parametrize("name", SET_NAMES)
def test_features_are_gain_invariant(name):
    assert extract_by_name(name, synthesize_syllables() / 64) == pytest.approx(
        extract_by_name(name, synthesize_syllables()), 1e-3, 1e-3
    )
