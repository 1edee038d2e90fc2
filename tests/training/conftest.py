import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edge_ser.corpus.clips import Clip
from edge_ser.features.registry import FeatureSet
from edge_ser_train.cli import evaluate, train
from edge_ser_train.data.extraction import FeatureTable

RAVDESS_CODES = {"neutral": "01", "calm": "02", "happy": "03", "sad": "04", "angry": "05"}
QUICK_ARGUMENTS = ["--features=yue141", "--selector=none", "--tuner=none", "--copies=0"]


@pytest.fixture(scope="session")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def working_directory(cache_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("SER_CACHE", str(cache_directory))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli(working_directory, capsys):
    """Run train-ser or ser-eval in this process, and return its output and report."""

    def run(command_line, expected_status=0, out="out"):
        name, *arguments = command_line.split()
        if name == "train-ser" and "--from" not in arguments:
            arguments = [*QUICK_ARGUMENTS, *arguments]
        main = {"train-ser": train.main, "ser-eval": evaluate.main}[name]
        status = main([*arguments, "--out", out, "--jobs=1"])
        captured = capsys.readouterr()
        assert status == expected_status, captured.err
        result = SimpleNamespace(stdout=captured.out, stderr=captured.err)
        if status == 0:
            result.report = json.loads(Path(out, "report.json").read_text())
            table = Path(out, "predictions.csv").read_text("utf-8-sig")
            result.rows = list(csv.DictReader(table.splitlines()))
        return result

    return run


@pytest.fixture
def list_ravdess(data_directory):
    """List (path, label, speaker) for four clips of each actor and label."""

    def list_rows(labels=("neutral", "angry"), actors=range(1, 6)):
        return [
            (path, label, actor)
            for actor in actors
            for label in labels
            for path in sorted(
                data_directory.glob(f"ravdess/Actor_{actor:02}/03-01-{RAVDESS_CODES[label]}-*")
            )[-4:]
        ]

    return list_rows


@pytest.fixture
def write_manifest(tmp_path):
    def write(rows, header="path,label,speaker", name="clips.csv"):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


@pytest.fixture
def make_corpus():
    """Make clips and random features, two rows per clip. The first ten features hold the label."""

    def make(labels=("angry", "neutral", "sad"), speaker_count=6, take_count=8):
        clips = [
            Clip(
                Path(f"{speaker}{label}{take}.wav"),
                label,
                f"own/{speaker}",
                "own",
                digest=f"{speaker}{label}{take}",
            )
            for speaker in range(speaker_count)
            for label in labels
            for take in range(take_count)
        ]
        clip_indices = np.repeat(np.arange(len(clips)), 2)
        row_count, feature_count = len(clip_indices), len(FeatureSet("yue141").names)
        features = np.random.default_rng(0).standard_normal((row_count, feature_count), np.float32)
        classes = np.array([labels.index(clips[index].label) for index in clip_indices])
        features[:, :10] += 1.5 * classes[:, None]
        durations_seconds, augmentation_indices = np.full(row_count, 2.0), np.arange(row_count) % 2
        columns = (clip_indices, augmentation_indices, np.zeros((row_count, 2), bool))
        return clips, FeatureTable(features, durations_seconds, *columns)

    return make
