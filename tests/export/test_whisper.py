"""The 8-bit encoder, in `Recognizer` and in pipeline.onnx, against the float32 encoder."""

import pickle
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser import Recognizer, SerError
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.features.registry import FeatureSet
from edge_ser.features.whisper import int8
from edge_ser.features.whisper.checkpoints import TINY, fetch_checkpoint
from edge_ser.features.whisper.graph import EncoderGraph, quantise_weight
from edge_ser.features.whisper.groups import LayerMean, compute_encoder_input
from edge_ser.vad.segmenter import STEP_LENGTH
from edge_ser.vad.stream import detect_speech
from edge_ser_train import export_model
from edge_ser_train.export.graph_builder import Graph
from edge_ser_train.export.pipeline import dsp, whisper
from support import require


@pytest.fixture(scope="module", autouse=True)
def require_checkpoint():
    try:
        fetch_checkpoint(TINY)
    except SerError as error:
        require(False, str(error))


@pytest.fixture(scope="module")
def sentence(speech):
    segment = detect_speech(speech, SAMPLE_RATE)[0]
    return speech[round(segment.start * SAMPLE_RATE) : round(segment.end * SAMPLE_RATE)]


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@given(st.integers(0, 1000), st.floats(-3, 3))
def test_quantised_weights_round_to_nearest_and_cannot_saturate(seed, mean):
    weight = np.random.default_rng(seed).normal(mean, 1, (5, 16)).astype(np.float32)
    weight[0] = 0
    quantised, scale = quantise_weight(weight)
    assert np.all(np.abs(quantised * scale - weight.T) <= 0.501 * scale)
    assert 255 * np.abs(quantised[::2].astype(int) + quantised[1::2]).max() < 2**15


def test_graph_matches_numpy_with_float32_products(sentence, monkeypatch):
    def multiply_exactly(graph, states, weight):
        return graph._add("MatMul", states, weight.T.copy())

    monkeypatch.setattr(EncoderGraph, "_multiply_quantised", multiply_exactly)
    checkpoint = replace(TINY, pooling_depth=1)
    means = LayerMean(checkpoint, 0, False), LayerMean(checkpoint, 2, True)
    encoder = int8._load_encoder.__wrapped__(means)
    for step_count in (10, 11, 50):
        segment = Segment(sentence[: step_count * STEP_LENGTH])
        np.testing.assert_allclose(encoder(segment), [mean(segment) for mean in means], atol=1e-4)


def test_int8_feature_set_changes_only_selected_encoder_groups(sentence):
    name, columns = "yue141+whisper-tiny", [3, *range(141 + 384, 141 + 768)]
    actual = int8.Int8FeatureSet(name, columns).extract(Segment(sentence))[columns]
    expected = FeatureSet(name, columns).extract(Segment(sentence))[columns]
    assert actual[0] == expected[0]
    assert 0 < compute_relative_error(actual[1:], expected[1:]) < 0.06


def test_log_mel_converter_matches_numpy(sentence):
    graph = Graph("samples", [None])
    outputs = {"log_mel": (whisper.compute_encoder_input(dsp.Segment(graph.input)), [None, 80])}
    session = onnxruntime.InferenceSession(graph.build_model(outputs, {}).SerializeToString())
    (actual,) = session.run(None, {"samples": sentence})
    np.testing.assert_allclose(actual, compute_encoder_input(Segment(sentence)), atol=1e-3)


def test_int8_recognizer_approximates_float32_and_survives_pickling(sentence):
    exact, quantised = Recognizer("large"), Recognizer("large", int8=True)
    expected, actual, restored = (
        recognizer.predict(sentence, SAMPLE_RATE).probabilities
        for recognizer in (exact, quantised, pickle.loads(pickle.dumps(quantised)))
    )
    assert restored == actual != expected
    assert actual == pytest.approx(expected, abs=0.08)
    assert quantised.fingerprint != exact.fingerprint


def test_pipeline_exports_without_onnxruntime_and_matches_int8(sentence, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", None)
        export_model("large", out=tmp_path)
        with pytest.raises(SerError, match=r"needs onnxruntime.*edge-ser\[onnx\]"):
            int8.Int8FeatureSet("whisper")
        assert Recognizer(int8=True).fingerprint == Recognizer().fingerprint
    path = tmp_path / "pipeline.onnx"
    assert path.stat().st_size < 12e6
    onnx.checker.check_model(path, full_check=True)
    samples = np.pad(sentence, SAMPLE_RATE)
    (actual,) = onnxruntime.InferenceSession(path).run(["probabilities"], {"samples": samples})
    expected = Recognizer("large", int8=True).predict(samples, SAMPLE_RATE).probabilities
    # A rounding error in the log-mel input can change an activation's 8-bit value.
    assert actual == pytest.approx(list(expected.values()), abs=0.02)
