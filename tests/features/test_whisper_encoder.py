import numpy as np
import pytest
import soundfile
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import erf, softmax

from edge_ser.audio import read_audio
from edge_ser.dsp.resample import resample
from edge_ser.dsp.segment import Segment
from edge_ser.features.registry import FeatureSet
from edge_ser.features.whisper.checkpoints import TINY
from edge_ser.features.whisper.encoder import (
    EncoderPass,
    apply_gelu,
    average_frame_pairs,
    compute_log_mel,
)
from support import FIXTURES, SPEECH_PATH

pytestmark = pytest.mark.desktop
librosa = pytest.importorskip("librosa")
safetensors = pytest.importorskip("safetensors")


def compute_exact_gelu(x):
    return x / 2 * (1 + erf(x / np.sqrt(2)))


def compute_reference_states(checkpoint_path, log_mel):
    """Return each layer's states from a direct float64 implementation of the paper."""
    with safetensors.safe_open(checkpoint_path, framework="numpy") as file:
        names = [name for name in file.keys() if name.startswith("model.encoder.")]  # noqa: SIM118
        tensors = {name.removeprefix("model.encoder."): file.get_tensor(name) for name in names}

    def apply_linear(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)

    def normalise(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def convolve(x, name):
        padded, weight = np.pad(x, [(1, 1), (0, 0)]), tensors[f"{name}.weight"]
        taps = (padded[tap : tap + len(x)] @ weight[..., tap].T for tap in range(3))
        return compute_exact_gelu(sum(taps) + tensors[f"{name}.bias"])

    states = [convolve(convolve(log_mel.astype(float), "conv1"), "conv2")[::2]]
    x = states[0] + tensors["embed_positions.weight"][: len(states[0])]
    for layer in (f"layers.{index}" for index in range(3)):
        normalised = normalise(x, f"{layer}.self_attn_layer_norm")
        projections = (
            np.hsplit(apply_linear(normalised, f"{layer}.self_attn.{kind}_proj"), 6)
            for kind in "qkv"
        )
        heads = [softmax(q @ k.T / 8, axis=1) @ v for q, k, v in zip(*projections, strict=True)]
        x = x + apply_linear(np.hstack(heads), f"{layer}.self_attn.out_proj")
        hidden = compute_exact_gelu(
            apply_linear(normalise(x, f"{layer}.final_layer_norm"), f"{layer}.fc1")
        )
        x = x + apply_linear(hidden, f"{layer}.fc2")
        states.append(x)
    return states


def make_noise(length):
    return np.random.default_rng(length).standard_normal(length, np.float32)


@given(st.integers(3200, 20000))
def test_log_mel_matches_librosa(length):
    samples = make_noise(length) * np.geomspace(1e-6, 0.1, length, dtype=np.float32)
    power = librosa.feature.melspectrogram(
        y=samples, sr=16000, n_fft=400, hop_length=160, n_mels=80, pad_mode="reflect"
    )
    expected = librosa.power_to_db(power[:, :-1], top_db=80).T / 40 + 1
    np.testing.assert_allclose(compute_log_mel(samples), expected, atol=1e-4)


def test_gelu_is_accurate_to_float32_on_a_wide_range():
    x = np.r_[np.linspace(-12, 12, 100_001), -1e3, -50, 50, 1e3].astype(np.float32)
    np.testing.assert_allclose(
        apply_gelu(x.copy()), compute_exact_gelu(x.astype(float)), 2e-7, 5e-7
    )


@pytest.mark.parametrize("length", [3200, 3840, 4000, 23456, 80000])
def test_encoder_matches_reference_on_speech(checkpoint_path, data_directory, length):
    frames, rate = read_audio(data_directory / "librispeech/7302-86814-0000.opus")
    log_mel = compute_log_mel(Segment(resample(frames[:, 0], rate)[16000:][:length]).samples * 0.05)
    encoder = EncoderPass(TINY, log_mel)
    for depth, expected in enumerate(compute_reference_states(checkpoint_path, log_mel)):
        assert encoder.compute_states(depth).dtype == np.float32
        np.testing.assert_allclose(encoder.compute_states(depth), expected, rtol=1e-4, atol=1e-4)


def test_raw_features_are_mean_hidden_states(checkpoint_path):
    speech, features = Segment(make_noise(8000)), FeatureSet("whisper")
    actual = dict(zip(features.names, features.extract(speech), strict=True))
    assert len(actual) == 4 * 384
    for depth, expected in enumerate(
        compute_reference_states(checkpoint_path, compute_log_mel(speech.samples * 0.05))
    ):
        values = [actual[f"whisper{depth}_unit{unit}_mean"] for unit in range(384)]
        np.testing.assert_allclose(values, expected.mean(axis=0), atol=1e-3)


def test_normalised_features_match_stored_transformers_output(checkpoint_path):
    """The reference was computed by `transformers` in float64, and is never regenerated."""
    samples, _ = soundfile.read(SPEECH_PATH, 48000, dtype="float32")
    features, stored = FeatureSet("whisper-tiny"), np.load(FIXTURES / "cdf7cce/whisper-tiny.npz")
    assert list(features.names) == stored["names"].tolist()
    np.testing.assert_allclose(features.extract(Segment(samples)), stored["values"], atol=1e-4)


def test_whisper_sets_have_distinct_names():
    names = FeatureSet("whisper+whisper-tiny+whisper-small").names
    assert len(set(names)) == len(names) == 4 * 384 + 3 * 384 + 3 * 768


@given(length=st.integers(3200, 9000), gain=st.sampled_from([2.0**-10, 4]))
@example(length=3200, gain=0)
def test_features_are_finite_and_gain_invariant(checkpoint_path, length, gain):
    features = FeatureSet("whisper+whisper-tiny")
    scaled = features.extract(Segment(make_noise(length) * gain))
    assert np.isfinite(scaled).all()
    if gain:
        np.testing.assert_allclose(scaled, features.extract(Segment(make_noise(length))), atol=1e-4)


@pytest.mark.parametrize(("depths", "layers"), [([0], []), ([1], [0]), ([0, 2], [0, 1])])
def test_encoder_runs_only_required_layers_once(checkpoint_path, monkeypatch, depths, layers):
    layer_names, apply_layer = [], EncoderPass._apply_layer

    def record_layer(encoder, states, name):
        layer_names.append(name)
        return apply_layer(encoder, states, name)

    monkeypatch.setattr(EncoderPass, "_apply_layer", record_layer)
    columns = [depth * TINY.hidden_size for depth in depths]
    FeatureSet("whisper", columns).extract(Segment(make_noise(4000)))
    assert layer_names == [f"layers.{index}" for index in layers]


@pytest.mark.parametrize("frame_count", [1, 6, 7])
def test_average_frame_pairs_halves_frame_rate(frame_count):
    states = np.random.default_rng(0).standard_normal((frame_count, 3))
    expected = [states[start : start + 2].mean(axis=0) for start in range(0, frame_count, 2)]
    np.testing.assert_allclose(average_frame_pairs(states), expected)
