"""Behaviour that all commands have in common, and the CSV example."""

import csv
import subprocess
import sys
from dataclasses import replace

import pytest

import edge_ser
from edge_ser.model.loading import deserialize_model, load_model, serialize_model
from support import ROOT, SPEECH_PATH, get_command_path

TRAINING_COMMANDS = [
    pytest.param(name, marks=pytest.mark.desktop)
    for name in ("train-ser", "ser-eval", "ser-export")
]


@pytest.mark.parametrize(
    "name", [*TRAINING_COMMANDS, "ser-score", "ser-listen", "ser-enrol", "ser-serve"]
)
def test_command_prints_version(name):
    stdout = subprocess.check_output([get_command_path(name), "--version"], text=True)
    assert stdout == f"{name} {edge_ser.__version__}\n"


@pytest.mark.parametrize(
    ("licence", "notice"),
    [
        ("CC BY 4.0", ""),
        (
            "CC0 1.0; CC BY-NC-SA 4.0",
            "The model open may not be used commercially (CC BY-NC-SA 4.0).\n",
        ),
    ],
)
def test_command_prints_licence_notice_once_for_non_commercial_model(tmp_path, licence, notice):
    info, weights = deserialize_model(load_model().content)
    model = tmp_path / "model.npz"
    model.write_bytes(serialize_model(replace(info, licence=licence), weights))
    command = [get_command_path("ser-score"), "--model", model, SPEECH_PATH]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == notice


def test_table_example_writes_row_per_recording():
    command = [sys.executable, ROOT / "examples/folder_to_table.py", SPEECH_PATH.parent]
    (row,) = csv.DictReader(subprocess.check_output(command, text=True).splitlines())
    expected = edge_ser.Recognizer().predict_file(SPEECH_PATH)
    assert (row["file"], row["label"]) == (str(SPEECH_PATH), expected.label)
    assert float(row["arousal"]) == pytest.approx(expected.arousal, abs=1e-4)
