"""Each converter against the numpy code that it mirrors."""

from functools import cache

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.features.group import SharedAnalysis
from edge_ser.features.registry import (
    FEATURE_SETS,
    FeatureSet,
    has_onnx_pipeline,
    uses_pretrained_encoder,
)
from edge_ser.vad.detector import compute_detector_inputs, load_speech_detector
from edge_ser.vad.segmenter import SEGMENTER_CONFIG, STEP_LENGTH
from edge_ser_train.augment.recordings import load_recordings
from edge_ser_train.export.graph_builder import Graph
from edge_ser_train.export.pipeline import dsp
from edge_ser_train.export.pipeline.graph import convert_features
from edge_ser_train.export.pipeline.registry import CONVERTERS

# The encoders' 8-bit graphs are tested in test_whisper.py.
PIPELINE_SETS = [
    name for name in FEATURE_SETS if has_onnx_pipeline(name) and not uses_pretrained_encoder(name)
]


def build_model(convert):
    graph = Graph("samples", [None])
    return graph.build_model({"out": (convert(graph.input).reshape(-1), [None])}, {})


def build_runner(convert):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(build_model(convert).SerializeToString(), options)
    return lambda samples: session.run(None, {"samples": samples})[0]


def make_feature_converter(name, columns):
    return lambda samples: convert_features(dsp.Segment(samples), name, columns)


@cache
def get_feature_runner(name):
    return build_runner(make_feature_converter(name, range(len(FeatureSet(name).names))))


@cache
def get_logit_runner():
    return build_runner(lambda samples: dsp.compute_speech_logit(dsp.Segment(samples)))


def synthesize_voice(seed, step_count, f0_hz, voiced_fraction):
    """Return a frequency- and amplitude-modulated harmonic tone, followed by noise."""
    rng, time = np.random.default_rng(seed), np.arange(step_count * STEP_LENGTH) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(f0_hz * (1 + 0.2 * np.sin(5 * time + seed))) / SAMPLE_RATE
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    tone *= (np.sin(9 * time) + 1.1) * (time < voiced_fraction * time[-1])
    return (tone + rng.normal(0, 0.05, len(time))).astype(np.float32)


voices = st.builds(
    synthesize_voice,
    st.integers(0, 1000),
    st.integers(SEGMENTER_CONFIG.min_duration_steps, SEGMENTER_CONFIG.max_duration_steps),
    st.integers(90, 400),
    st.sampled_from([0, 0.1, 0.6, 1]),
)


def assert_same_features(name, samples):
    features = FeatureSet(name)
    # onnxruntime uses a new memory plan on the second input of the same length.
    get_feature_runner(name)(samples[::-1].copy())
    is_close = np.isclose(
        get_feature_runner(name)(samples), features.extract(Segment(samples)), 1e-3, 2e-3
    )
    assert np.array(features.names)[~is_close].tolist() == []


@pytest.mark.parametrize("name", PIPELINE_SETS)
@settings(max_examples=10)
@given(voices)
def test_converters_match_numpy_at_any_length_and_voicing(name, samples):
    assert_same_features(name, samples)


@pytest.mark.parametrize("name", PIPELINE_SETS)
def test_converters_match_numpy_on_recordings(name, data_directory):
    for clip in load_recordings(sorted((data_directory / "ravdess/Actor_02").iterdir())[::12]):
        assert_same_features(name, clip[SAMPLE_RATE : SAMPLE_RATE + 80 * STEP_LENGTH])


@settings(max_examples=10)
@given(voices)
def test_detector_converter_matches_numpy(samples):
    expected = load_speech_detector().compute_logit(compute_detector_inputs(Segment(samples)))
    assert get_logit_runner()(samples) == pytest.approx([expected], abs=2e-3)


@pytest.mark.parametrize(("length", "size"), [(400, 400), (400, 512), (160, 256), (512, 512)])
def test_power_spectrum_matches_fft(length, size):
    frames = np.random.default_rng(0).normal(size=(3, length)).astype(np.float32)
    run = build_runner(
        lambda flat: dsp.compute_power_spectrum(flat.reshape(-1, length), length, size)
    )
    expected = np.abs(np.fft.rfft(frames.astype(float), size)).T ** 2
    np.testing.assert_allclose(run(frames.ravel()), expected.ravel(), atol=5e-3)


@pytest.mark.parametrize("name", ["yue141+voice", "yue141+voice2"])
@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([0.003, 0.03, 0.5]), st.booleans())
def test_converters_match_numpy_on_any_subset(name, seed, fraction, with_pitch):
    features = FeatureSet(name)
    selected = np.random.default_rng(seed).random(len(features.names)) < fraction
    pitch_mask = features.analysis_masks[SharedAnalysis.PITCH]
    columns = np.flatnonzero(selected & (with_pitch | ~pitch_mask)).tolist() or [0]
    samples = synthesize_voice(0, 60, 150, 0.6)
    actual = build_runner(make_feature_converter(name, columns))(samples)
    np.testing.assert_allclose(actual, features.extract(Segment(samples))[columns], 1e-3, 2e-3)


@pytest.mark.parametrize("name", PIPELINE_SETS)
def test_graph_includes_pitch_tracker_only_when_required(name):
    pitch_mask = FeatureSet(name).analysis_masks[SharedAnalysis.PITCH]
    for selected, tracks_pitch in [(pitch_mask, True), (~pitch_mask, False)]:
        nodes = build_model(make_feature_converter(name, np.flatnonzero(selected))).graph.node
        assert any(node.op_type == "ArgMax" for node in nodes) == tracks_pitch


def test_graph_contains_only_the_selected_kernels_and_lags():
    def build_graph(*selected):
        columns = list(map(FeatureSet("voice2").names.index, selected))
        return build_model(make_feature_converter("voice2", columns)).graph

    def count_products(graph):
        return sum(node.op_type == "MatMul" for node in graph.node)

    graph = build_graph("word_shape3_up", "word_shape4_up", "word_shape4_down")
    shapes = [tuple(constant.dims) for constant in graph.initializer]
    # A word kernel has 11 taps on each of 5 contours.
    assert [shape for shape in shapes if shape[:1] == (55,)] == [(55, 3)]
    one_lag = build_graph("pitch_50ms_after_mfcc1")
    two_lags = build_graph("pitch_20ms_after_mfcc1", "pitch_50ms_after_mfcc1")
    assert count_products(two_lags) == count_products(one_lag) + 1


def test_converters_cover_exactly_the_sets_that_declare_a_pipeline():
    names = filter(has_onnx_pipeline, FEATURE_SETS)
    group_ids = {group.id for name in names for group, _ in FeatureSet(name).groups}
    assert set(CONVERTERS) == group_ids
