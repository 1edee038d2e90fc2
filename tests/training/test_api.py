"""train_model, adapt_model, evaluate_models and export_model."""

import json
from inspect import getdoc, signature
from pathlib import Path
from re import findall

import numpy as np
import pytest

from edge_ser import Recognizer, SerError
from edge_ser_train import adapt_model, evaluate_models, export_model, train_model
from support import SPEECH_PATH

pytestmark = pytest.mark.usefixtures("working_directory")

QUICK_OPTIONS = {"features": "yue141", "selector": "none", "tuner": "none", "copies": 0, "jobs": 1}


def test_train_model_matches_command(run_cli, list_ravdess, write_manifest, capsys):
    manifest_path = write_manifest(list_ravdess())
    result = train_model(
        manifest_path, out=Path("api"), name="m", seed=np.int64(4), **QUICK_OPTIONS
    )
    assert list(result.pipeline.named_steps) == ["scale", "project", "classify"]
    assert capsys.readouterr().out == ""
    assert result.report == json.loads(Path("api/report.json").read_text())
    assert sorted(result.paths) == sorted(Path("api").glob("[!.]*"))
    assert run_cli("train-ser --corpus clips.csv --name m --seed 4").report == result.report
    assert Path("api/model.npz").read_bytes() == Path("out/model.npz").read_bytes()


def test_adapted_model_can_be_evaluated_and_exported(list_ravdess, write_manifest):
    write_manifest(list_ravdess())
    model_path = adapt_model("open", ["clips.csv"], out="adapted", jobs=1).paths[0]
    report = evaluate_models(["open", model_path], Path("clips.csv"), jobs=1).report
    assert report["comparison"]["models"] == ["open", "adapted/model.npz"]
    paths = export_model(model_path, out="exported")
    assert paths == [
        Path("exported", name) for name in ("model.onnx", "labels.json", "pipeline.onnx")
    ]
    expected = Recognizer(model_path).predict_file(SPEECH_PATH).probabilities
    probabilities = Recognizer(paths[0]).predict_file(SPEECH_PATH).probabilities
    assert probabilities == pytest.approx(expected, abs=1e-4)


def test_path_object_never_names_public_corpus_or_bundled_model():
    with pytest.raises(SerError, match="no such manifest"):
        train_model(Path("ravdess"))
    with pytest.raises(SerError, match="no such model"):
        export_model(Path("open"), out="exported")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("corpus", [3]),
        ("out", None),
        ("features", None),
        ("selector", "best"),
        ("tuner", "mde"),
        ("classifier", None),
        ("protocol", "speaker"),
        ("prior", "flat"),
        ("conditions", ["radio"]),
        ("selector_budget", 0),
        ("tuner_budget", 2.5),
        ("max_cost", 0.0),
        ("max_cost", float("nan")),
        ("max_cost", "0.5"),
        ("max_features", 0),
        ("seed", -1),
        ("copies", 51),
        ("jobs", 0),
    ],
)
def test_train_model_names_invalid_argument_and_writes_nothing(name, value):
    with pytest.raises(SerError, match=f"--{name.replace('_', '-')} .*got "):
        train_model(**{"corpus": "missing.csv", name: value})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({}, "--corpus"), ({"models": []}, "--model"), ({"threshold": "high"}, "--threshold")],
)
def test_evaluate_models_names_invalid_argument(arguments, message):
    with pytest.raises(SerError, match=message):
        evaluate_models(**arguments)


@pytest.mark.parametrize("function", [train_model, adapt_model, evaluate_models, export_model])
def test_docstring_lists_every_parameter(function):
    section = getdoc(function).partition("Parameters\n")[2].partition("Returns\n")[0]
    names = ", ".join(findall(r"(?m)^\w[\w, ]*\w", section)).split(", ")
    assert sorted(names) == sorted(signature(function).parameters)
