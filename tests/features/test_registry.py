import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_ser import SerError
from edge_ser.dsp.segment import Segment
from edge_ser.features import bao144, yue141
from edge_ser.features.group import SharedAnalysis
from edge_ser.features.registry import (
    FEATURE_SETS,
    FeatureSet,
    has_onnx_pipeline,
    uses_pretrained_encoder,
)
from edge_ser.features.voice import descriptors
from edge_ser.vad.stream import detect_speech
from support import FIXTURES, SPEECH_PATH

TIME = np.arange(12000) / 16000
SAWTOOTH = ((120 * TIME + 30 * TIME**2) % 1 - 0.5) * np.sin(3 * np.pi * TIME) ** 2
SAMPLES = (SAWTOOTH + np.random.default_rng(0).normal(0, 0.02, len(TIME))).astype(np.float32)


def extract_features(name, columns=None):
    return FeatureSet(name, columns).extract(Segment(SAMPLES))


def get_pitch_mask(name):
    return FeatureSet(name).analysis_masks[SharedAnalysis.PITCH]


@pytest.mark.parametrize(
    "name",
    ["voice2", "voice", "yue141", "bao144", pytest.param("whisper", marks=pytest.mark.desktop)],
)
def test_feature_set_matches_released_names_and_values(name, request):
    """Stored models depend on these values, so the fixtures are never regenerated."""
    if uses_pretrained_encoder(name):
        request.getfixturevalue("checkpoint_path")
    stored = {
        **np.load(FIXTURES / "cc724db/features.npz"),
        **np.load(FIXTURES / "cdf7cce/voice2.npz"),
    }
    features = FeatureSet(name)
    assert list(features.names) == stored[f"{name}_names"].tolist()
    assert len(set(features.names)) == len(features.names)

    samples, _ = soundfile.read(SPEECH_PATH)
    samples += 1e-3 * np.sin(np.arange(len(samples), dtype=float) ** 2 % 6283)
    # Reading the samples as 22.05 kHz pins the resampler too.
    segment = detect_speech(samples, 22050, use_detector=False)[0]
    np.testing.assert_allclose(features.extract(segment), stored[name], rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("name", ["voice+voice2", "yue141+yue141"])
def test_feature_set_rejects_overlapping_sets(name):
    with pytest.raises(SerError, match="overlap"):
        FeatureSet(name)


def test_feature_set_rejects_unknown_name():
    with pytest.raises(SerError, match=r"unknown feature set 'voice\+mfcc': choose from voice2"):
        FeatureSet("voice+mfcc")


def test_group_ids_are_unique_across_sets():
    groups = {group for spec in FEATURE_SETS.values() for group in spec.load_groups()}
    assert len({group.id for group in groups}) == len(groups)


@pytest.mark.parametrize(
    ("name", "uses_encoder", "has_pipeline"),
    [
        ("yue141+voice2", False, True),
        ("yue141+bao144", False, False),
        ("voice+whisper-small", True, True),
    ],
)
def test_joined_sets_combine_their_properties(name, uses_encoder, has_pipeline):
    assert uses_pretrained_encoder(name) == uses_encoder
    assert has_onnx_pipeline(name) == has_pipeline


@pytest.mark.parametrize("name", ["voice2", "voice"])
@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([0.002, 0.02, 0.3, 0.9]), st.booleans())
def test_selected_columns_match_full_vector(name, seed, fraction, allow_pitch):
    expected = extract_features(name)
    selected = np.random.default_rng(seed).random(len(expected)) < fraction
    columns = [1, *np.flatnonzero(selected & (allow_pitch | ~get_pitch_mask(name)))]
    actual = extract_features(name, columns)
    np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "module"),
    [("voice2", descriptors), ("voice", descriptors), ("yue141", yue141), ("bao144", bao144)],
)
def test_pitch_tracker_is_skipped_unless_required(name, module, monkeypatch):
    expected, columns = extract_features(name), np.flatnonzero(~get_pitch_mask(name))
    monkeypatch.delattr(module, "track_pitch")
    actual = extract_features(name, columns)
    np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-4)


def test_unselected_groups_are_not_computed():
    features = FeatureSet("voice", [0])
    [(_, span)] = features.groups
    actual = features.extract(Segment(SAMPLES))
    assert actual[0] == extract_features("voice")[0]
    assert not actual[span.stop :].any()


def test_unselected_descriptors_kernels_and_correlations_are_not_computed():
    names = FeatureSet("voice2").names
    selected = {"mfcc3_p50", "word_shape7_up", "word_shape9_down", "pitch_50ms_after_mfcc1"}
    vector = extract_features("voice2", sorted(map(names.index, selected)))
    # One sort gives every percentile of a contour.
    percentiles = {f"mfcc3_p{rank}" for rank in (5, 25, 50, 75, 95)}
    assert {names[index] for index in np.flatnonzero(vector)} == selected | percentiles
