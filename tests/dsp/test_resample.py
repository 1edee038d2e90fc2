import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from edge_ser import SerError
from edge_ser.dsp.resample import Resampler, resample
from edge_ser.dsp.samples import to_float32
from support import generate_noise, generate_tone

RATES = [8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000, 192000]


@pytest.mark.parametrize("rate", RATES)
def test_resample_preserves_length_and_phase(rate):
    resampled = resample(generate_tone(1234, rate), rate)
    assert len(resampled) == 16000
    np.testing.assert_allclose(resampled[200:-200], generate_tone(1234)[200:-200], atol=3e-3)


@pytest.mark.parametrize("rate", [22050, 44100, 48000, 192000])
def test_resample_suppresses_aliasing(rate):
    assert np.abs(resample(generate_tone(9500, rate), rate)[200:-200]).max() < 2e-3


def test_resample_matches_scipy_in_speech_band():
    lowpass = signal.butter(12, 4500, fs=44100, output="sos")
    samples = signal.sosfilt(lowpass, generate_noise(3, 0.3)).astype(np.float32)
    actual = resample(samples, 44100)
    expected = signal.resample_poly(samples, 160, 441)[: len(actual)]
    np.testing.assert_allclose(actual[100:-100], expected[100:-100], atol=3e-3)


@given(st.sampled_from([*RATES, 22254]), st.lists(st.integers(0, 20000), max_size=8))
def test_resampler_is_bit_identical_for_any_chunking(rate, split_indices):
    samples, resampler = generate_noise(1.25, 0.1), Resampler(rate)
    outputs = [resampler.feed(chunk) for chunk in np.split(samples, sorted(split_indices))]
    assert np.array_equal(np.concatenate([*outputs, resampler.flush()]), resample(samples, rate))


@pytest.mark.parametrize("rate", [0, -16000, 48, 10**7, float("nan")])
def test_resampler_rejects_rate_out_of_range(rate):
    with pytest.raises(SerError, match="sample rate"):
        Resampler(rate)


@pytest.mark.parametrize(
    ("dtype", "half_scale"),
    [("u1", 192), ("<i2", 2**14), (">i2", 2**14), ("i4", 2**30), ("f8", 0.5)],
)
def test_to_float32_has_full_scale_of_one(dtype, half_scale):
    assert to_float32(np.array([half_scale], dtype)).tolist() == [0.5]
