import csv
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from sklearn.metrics import balanced_accuracy_score

from edge_ser import Recognizer
from edge_ser.audio import read_audio
from edge_ser_train.cli import evaluate, train
from edge_ser_train.training.pipeline import Stage
from support import ROOT, SPEECH_PATH, find_program, get_command_path

MARKUP = "=<b>cross</b>"
QUICK_OPTIONS = ["--features=yue141", "--selector-budget=25", "--tuner-budget=7", "--copies=1"]


def run_subprocess(name, *arguments, cache):
    environment = os.environ | {"SER_CACHE": str(cache)}
    command = [get_command_path(name), *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def write_unbalanced_manifest(path, data_directory, actors):
    """Write a manifest with 4 neutral and 8 angry clips for each actor."""
    lines = ["path,label,speaker"]
    for actor in actors:
        for code, label in (("01", "neutral"), ("05", MARKUP)):
            clips = sorted((data_directory / f"ravdess/Actor_{actor:02}").glob(f"03-01-{code}-*"))
            lines += [f"{clip},{label},{actor}" for clip in clips]
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def training_directory(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("training")
    manifest = write_unbalanced_manifest(directory / "clips.csv", data_directory, range(1, 6))
    options = [
        "--corpus",
        manifest,
        "--out",
        directory / "run",
        "--feature-table",
        directory / "x.csv",
    ]
    result = run_subprocess("train-ser", *options, *QUICK_OPTIONS, "--jobs=2", cache=directory)
    assert result.returncode == 0, result.stderr
    (directory / "terminal.txt").write_text(result.stdout + result.stderr)
    return directory


def test_report_uar_matches_predictions_csv(training_directory):
    report = json.loads((training_directory / "run/report.json").read_text())
    rows = read_rows(training_directory / "run/predictions.csv")
    y_true, y_pred = [row["label"] for row in rows], [row["predicted"] for row in rows]
    expected = balanced_accuracy_score(y_true, y_pred)
    assert report["protocol"] == "unseen speakers"
    assert report["uar"] == pytest.approx(100 * expected, abs=0.01)
    assert report["uar_interval"][0] <= report["uar"] <= report["uar_interval"][1]
    assert report["uar"] > 70
    assert len(rows) == len(read_rows(training_directory / "x.csv")) == 60
    assert set(report["kept_features"]) < set(read_rows(training_directory / "x.csv")[0])


def test_terminal_shows_each_stage_and_what_both_searches_chose(training_directory):
    output = (training_directory / "terminal.txt").read_text()
    header = Recognizer(training_directory / "run/model.npz").info
    assert f"{len(header.columns)} of 141 kept" in output
    assert (
        "C = {C:.3g}, sigma = {sigma:.3g}".format(**header.searches["tuning"]["params"]) in output
    )
    for stage in Stage:
        assert re.search(rf"{stage} *: 100%", output)
    assert "Warning" not in output


def test_outputs_escape_labels_and_html_is_self_contained(training_directory):
    page = (training_directory / "run/report.html").read_text()
    assert MARKUP not in page
    assert "&lt;b&gt;cross" in page
    assert page.count('src="data:') == page.count("src=") >= 3
    assert {row["label"] for row in read_rows(training_directory / "x.csv")} == {
        "neutral",
        "'" + MARKUP,
    }


def test_feature_table_example_exports_its_pipeline(training_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(training_directory / "x.csv"), "model.onnx"])
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples/train_on_table.py"))
    labels = ReferenceEvaluator("model.onnx").run(None, {"X": example["X"]})[0]
    np.testing.assert_array_equal(labels, example["search"].predict(example["X"]))
    assert np.mean(labels == example["y"]) > 0.8


def test_model_is_independent_of_jobs_and_cache(training_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("SER_CACHE", str(tmp_path))
    options = ["--corpus", str(training_directory / "clips.csv"), "--out", str(tmp_path / "run")]
    assert train.main([*options, *QUICK_OPTIONS, "--jobs=1"]) == 0
    assert (tmp_path / "run/model.npz").read_bytes() == (
        training_directory / "run/model.npz"
    ).read_bytes()


def test_ser_eval_matches_recognizer_and_warns_of_speaker_overlap(
    training_directory, data_directory, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("SER_CACHE", str(training_directory))
    options = ["--model", str(training_directory / "run/model.npz"), "--out", str(tmp_path)]
    evaluate.main([*options, "--jobs=1", "--corpus", str(training_directory / "clips.csv")])
    assert "trained on the speakers of 60 of these 60 clips" in capsys.readouterr().out

    unseen_manifest = write_unbalanced_manifest(tmp_path / "unseen.csv", data_directory, [20])
    conditions = ["--conditions", "telephone", "noise", "room"]
    evaluate.main([*options, "--jobs=1", "--corpus", str(unseen_manifest), *conditions])
    stdout = capsys.readouterr().out
    assert "unseen speakers" in stdout
    assert "trained on" not in stdout
    assert set(conditions[1:]) < set(
        json.loads((tmp_path / "report.json").read_text())["conditions"]
    )
    recognizer = Recognizer(training_directory / "run/model.npz")
    for row in read_rows(tmp_path / "predictions.csv"):
        samples, rate = read_audio(data_directory / row["path"])
        probability = recognizer.predict(samples[:, 0], rate).probabilities["neutral"]
        assert probability == pytest.approx(float(row["p_neutral"]), abs=2e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--labels", "neutral"], "needs 2 to 50 labels"),
        (["--labels", "bored"], "no clip is labelled bored"),
        (["--features", "mfcc"], "unknown feature set"),
        (["--max-cost", "0.01"], "--max-cost must be at least"),
        (["--copies", "51"], "--copies must be an integer from 0 to 50, got 51"),
        (["--noise", "missing.wav"], "missing.wav"),
    ],
)
def test_invalid_options_fail_before_extraction(training_directory, run_cli, options, message):
    corpus = training_directory / "clips.csv"
    stderr = run_cli(f"train-ser --corpus {corpus} --selector mde {' '.join(options)}", 2).stderr
    assert message in stderr
    assert "Extracting" not in stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_numpy_only_install_runs_outside_checkout(tmp_path, source):
    clone, git = tmp_path / "clone", find_program("git")
    for name in ("runtime", "train", "models"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", clone], check=True)
        target = next((clone / "dist").glob("*.whl"))
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
            subprocess.run([git, *step], cwd=clone, check=True)
        target = f"git+{clone.as_uri()}"
    bin_directory = tmp_path / "venv/bin"
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", bin_directory.parent], check=True
    )
    pip = [sys.executable, "-m", "pip", "--python", bin_directory / "python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", target], check=True)

    samples, rate = read_audio(SPEECH_PATH)
    listen = [bin_directory / "ser-listen", "--input", "-", "--rate", str(rate)]
    pcm = np.round(samples * 32768).astype("<i2").tobytes()
    lines = subprocess.check_output(listen, input=pcm, cwd=tmp_path).splitlines()
    assert sum("probabilities" in json.loads(line) for line in lines) >= 2
    assert list(
        bin_directory.parent.glob("lib/*/site-packages/edge_ser_train/evaluation/report.html")
    )
    assert list(bin_directory.parent.glob("lib/*/site-packages/edge_ser_train/training/costs.json"))
    result = subprocess.run(
        [bin_directory / "train-ser"], capture_output=True, text=True, check=False
    )
    assert 'pip install "edge-ser[train]"' in result.stderr
