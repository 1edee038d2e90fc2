"""Every kind of model, from synthetic weights to its three files."""

import time
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from edge_ser import Recognizer, SerError
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.features.registry import FeatureSet
from edge_ser.model.loading import load_model
from edge_ser.vad.stream import detect_speech
from edge_ser_train import export_model
from edge_ser_train.export.model_files import build_model_files, write_model_files

COLUMNS = [5, 70, 131, 140]
MEAN = np.array([0, 0, 100, 0], np.float32)
SCALE = np.array([20, 5, 100, 1], np.float32)
RNG = np.random.default_rng(0)
CLASSIFIER_WEIGHTS = {
    "svm": {
        "projection": RNG.integers(-127, 128, (4, 2), np.int8),
        "projection_scale": np.full(2, 0.002, np.float32),
        "vectors": RNG.integers(-127, 128, (5, 2), np.int8),
        "vectors_scale": np.full(2, 0.01, np.float32),
        "widths": np.array([1, 3], np.float32),
        "coefficients": RNG.standard_normal((10, 3), np.float32),
        "intercept": RNG.standard_normal(3, np.float32),
    },
    "knn": {
        "vectors": RNG.standard_normal((30, 4), np.float32),
        "classes": np.arange(30, dtype=np.int16) % 3,
        "neighbours": np.array(5),
    },
    # Trees of depth 2 and 1. Their thresholds lie between zero and the test speech's features.
    "forest": {
        "roots": np.array([0, 5], np.int32),
        "children": np.array(
            [[1, 2], [1, 1], [3, 4], [3, 3], [4, 4], [6, 7], [6, 6], [7, 7]], np.int32
        ),
        "split_features": np.array([0, 0, 3, 0, 0, 1, 0, 0], np.int32),
        "thresholds": np.array([0.05, 0, 0.05, 0, 0, 0.05, 0, 0]),
        "leaf_probabilities": RNG.random((8, 3), np.float32),
        "depth": np.array(2),
    },
}
HEADER_FIELDS = {
    "labels": {},
    "both priors and dimensions": {
        "has_ordinary_prior": True,
        "dimensions": ["arousal", "valence"],
    },
    "valence only": {"labels": [], "dimensions": ["valence"]},
}


def make_model(classifier="svm", feature_set="yue141", **fields):
    header = replace(
        Recognizer().info,
        classifier=classifier,
        feature_set=feature_set,
        feature_names=list(FeatureSet(feature_set).names),
        columns=COLUMNS,
        neutral_mean=[],
        false_alarm_rate=None,
        ordinary_logits=[],
        ramp_seconds=[0.3, 0.5, 2.0],
        ramp_weights=[0.1, 0.6, 0.9],
        **{"labels": ["a", 'b"', "ç"], "dimensions": [], "has_ordinary_prior": False} | fields,
    )
    weights = {
        "mean": MEAN,
        "scale": SCALE,
        "calibration_matrix": np.random.default_rng(0).normal(0, 0.5, (3, header.layout.size)),
        "bias": np.linspace(-0.2, 0.2, header.layout.size),
        **CLASSIFIER_WEIGHTS[classifier],
    }
    return header, weights


@pytest.mark.parametrize("classifier", CLASSIFIER_WEIGHTS)
@pytest.mark.parametrize("kind", HEADER_FIELDS)
def test_model_files_agree_on_short_speech(tmp_path, speech, classifier, kind):
    header, weights = make_model(classifier, **HEADER_FIELDS[kind])
    write_model_files(build_model_files(header, weights), tmp_path)
    start_sample = round(detect_speech(speech, SAMPLE_RATE)[0].start * SAMPLE_RATE)
    samples = np.pad(speech[start_sample:][:SAMPLE_RATE], SAMPLE_RATE)
    session = onnxruntime.InferenceSession(tmp_path / "pipeline.onnx")
    names = [output.name for output in session.get_outputs()]
    actual = dict(zip(names, session.run(None, {"samples": samples}), strict=True))
    assert actual.pop("speech") > 0.5
    for file_name in ("model.npz", "model.onnx"):
        ordinary, even = (
            Recognizer(tmp_path / file_name, prior=prior).predict(samples, SAMPLE_RATE)
            for prior in ("ordinary", "even")
        )
        expected = {name: getattr(ordinary, name) for name in header.dimensions}
        if header.labels:
            expected["probabilities"] = list(ordinary.probabilities.values())
        if header.has_ordinary_prior:
            expected["even_probabilities"] = list(even.probabilities.values())
        assert actual.keys() == expected.keys()
        for name, value in actual.items():
            np.testing.assert_allclose(value, expected[name], atol=1e-4)


@pytest.mark.parametrize("classifier", CLASSIFIER_WEIGHTS)
def test_model_onnx_matches_numpy_on_varied_inputs(tmp_path, classifier):
    header, weights = make_model(classifier)
    write_model_files(build_model_files(header, weights), tmp_path)
    rows = np.zeros((100, len(header.feature_names)), np.float32)
    rows[:, COLUMNS] = np.random.default_rng(0).normal(MEAN, SCALE, (100, len(COLUMNS)))
    model = load_model(tmp_path / "model.npz")
    expected = np.array([model.compute_outputs(row)[header.layout.ordinary] for row in rows])
    # The forest has six combinations of leaves, and the inputs must reach them all.
    assert len(np.unique(expected.round(4), axis=0)) >= 6
    [actual] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"features": rows})
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_write_model_files_returns_names_and_removes_stale_pipeline(tmp_path):
    names = write_model_files(build_model_files(*make_model()), tmp_path)
    assert names == ["model.npz", "model.onnx", "labels.json", "pipeline.onnx"]
    names = write_model_files(build_model_files(*make_model(feature_set="bao144")), tmp_path)
    assert names == ["model.npz", "model.onnx", "labels.json"]
    assert {path.name for path in tmp_path.iterdir()} == set(names)


def test_export_names_feature_set_without_pipeline(tmp_path):
    write_model_files(build_model_files(*make_model(feature_set="bao144")), tmp_path)
    with pytest.raises(SerError, match="cannot compute the feature set 'bao144'"):
        export_model(tmp_path / "model.npz", out=tmp_path / "exported")


def test_model_files_do_not_depend_on_the_clock(monkeypatch):
    header, weights = make_model()
    expected = build_model_files(header, weights)
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert build_model_files(header, weights) == expected
