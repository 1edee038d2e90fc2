"""ser-export, and the model.onnx that it builds from stored weights."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest

from edge_ser import Recognizer
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.vad.stream import detect_speech
from edge_ser_train.cli.export import main
from support import FIXTURES, ROOT

FORMAT_1_DIRECTORY = FIXTURES / "cc724db/models/reference"


def test_exported_model_onnx_matches_bundled_model(export_directory, speech):
    actual = Recognizer(export_directory / "model.onnx").predict(speech, SAMPLE_RATE)
    expected = Recognizer().predict(speech, SAMPLE_RATE)
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert (actual.arousal, actual.valence) == pytest.approx(
        (expected.arousal, expected.valence), abs=1e-4
    )


def test_labels_json_describes_the_model(export_directory):
    recognizer, even = Recognizer(), Recognizer(prior="even")
    assert json.loads((export_directory / "labels.json").read_bytes()) == {
        "name": "open",
        "labels": list(recognizer.labels),
        "dimensions": recognizer.info.dimensions,
        "threshold": recognizer.threshold,
        "even_threshold": even.threshold,
        "false_alarm_rate": recognizer.false_alarm_rate,
        "sample_rate": 16000,
        "licence": recognizer.info.licence,
    }


def test_exported_graphs_follow_rate_and_labels(tmp_path, speech):
    options = ["--false-alarm-rate", "0.3", "--labels", "angry, sad"]
    assert main(["--out", str(tmp_path), *options]) == 0
    recognizer = Recognizer(false_alarm_rate=0.3, labels=["angry", "sad"])
    features = recognizer.features(speech, SAMPLE_RATE)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(["probabilities"], {"features": features[None]})
    np.testing.assert_allclose(probabilities[0], recognizer.classify(features), atol=1e-3)

    session = onnxruntime.InferenceSession(tmp_path / "pipeline.onnx")
    (probabilities,) = session.run(["probabilities"], {"samples": speech})
    expected = list(recognizer.predict(speech, SAMPLE_RATE).probabilities.values())
    np.testing.assert_allclose(probabilities, expected, atol=0.03)
    assert session.get_modelmeta().custom_metadata_map["false_alarm_rate"] == "0.3"
    description = json.loads((tmp_path / "labels.json").read_bytes())
    assert description["false_alarm_rate"] == 0.3
    assert description["threshold"] == recognizer.threshold

    # The file keeps its table, so the runtime can still choose another rate.
    reloaded = Recognizer(tmp_path / "model.onnx", false_alarm_rate=0.02)
    reference = Recognizer(false_alarm_rate=0.02, labels=["angry", "sad"])
    np.testing.assert_allclose(reloaded.classify(features), reference.classify(features), atol=1e-3)


def test_export_converts_format_1_model_in_its_directory(tmp_path, speech):
    model_path = shutil.copy(FORMAT_1_DIRECTORY / "model.npz", tmp_path)
    assert main(["--model", model_path, "--out", str(tmp_path)]) == 0
    recognizer = Recognizer(FORMAT_1_DIRECTORY / "model.onnx")
    rows = np.random.default_rng(0).normal(size=(3, len(recognizer.info.feature_names)))
    old, new = (
        onnxruntime.InferenceSession(directory / "model.onnx")
        for directory in (FORMAT_1_DIRECTORY, tmp_path)
    )
    inputs = {"features": rows.astype(np.float32)}
    np.testing.assert_allclose(new.run(None, inputs), old.run(None, inputs), atol=1e-5)

    (event,) = recognizer.predict_segments(detect_speech(speech, SAMPLE_RATE)[:1])
    samples = speech[round(event.start * SAMPLE_RATE) : round(event.end * SAMPLE_RATE)]
    actual, _ = onnxruntime.InferenceSession(tmp_path / "pipeline.onnx").run(
        None, {"samples": samples}
    )
    assert actual == pytest.approx(list(event.probabilities.values()), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("missing.npz", "no such model"),
        (str(FORMAT_1_DIRECTORY / "model.onnx"), "give the model.npz"),
        (str(ROOT / "README.md"), "not an edge-ser model"),
    ],
    ids=["missing", "onnx", "no model"],
)
def test_export_error_names_model_and_cause(tmp_path, capsys, model, cause):
    assert main(["--model", model, "--out", str(tmp_path)]) == 2
    message = capsys.readouterr().err
    assert model in message
    assert cause in message
    assert list(tmp_path.iterdir()) == []


def test_export_rejects_directory_of_another_model(tmp_path, capsys):
    shutil.copy(FORMAT_1_DIRECTORY / "model.npz", tmp_path)
    assert main(["--out", str(tmp_path)]) == 2
    assert "another model" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["model.npz"]


def test_export_archives_different_file_of_same_name(tmp_path):
    (tmp_path / "model.onnx").write_text("user content")
    (tmp_path / "labels.json").write_text("user content")
    arguments = ["--model", str(FORMAT_1_DIRECTORY / "model.npz"), "--out", str(tmp_path)]
    for _ in range(2):
        assert main(arguments) == 0
    assert [path.read_text() for path in tmp_path.glob("earlier/*/*")] == ["user content"] * 2
