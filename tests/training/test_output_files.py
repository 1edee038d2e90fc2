"""No run destroys an input, a user's file, another command's report or an earlier model."""

import shutil
from pathlib import Path

import pytest

from edge_ser import Recognizer
from edge_ser.io.generated_files import RECORD_FILE_NAME
from support import FIXTURES

# Written by release 0.1.0, with the directory removed from the clips' paths. Never regenerate.
LEGACY_REPORTS = FIXTURES / "cc724db/reports"


@pytest.fixture(autouse=True)
def manifest_path(list_ravdess, write_manifest):
    return write_manifest(list_ravdess())


def read_files(directory):
    paths = [path for path in Path(directory).iterdir() if path.is_file()]
    return {path.name: path.read_bytes() for path in paths if path.name != RECORD_FILE_NAME}


@pytest.mark.parametrize("command", ["train-ser", "train-ser --from open", "ser-eval"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.html", '<!doctype html>\n<html lang="en">\n<title>Calls worth hearing</title>'),
        ("report.json", '{"protocol": "mine"}'),
        ("report.json", "[1"),
        ("predictions.csv", "path,label\n"),
    ],
)
def test_user_file_is_refused_before_clips_are_read(run_cli, command, name, text):
    Path("out").mkdir()
    Path("out", name).write_text(text)
    assert f"{name}: was not written by" in run_cli(f"{command} --corpus missing.csv", 2).stderr
    assert read_files("out") == {name: text.encode()}


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("commands", [("train-ser", "ser-eval"), ("ser-eval", "train-ser")])
def test_report_is_replaced_only_by_same_command(run_cli, commands, is_legacy):
    command, other_command = commands
    if is_legacy:
        shutil.copytree(LEGACY_REPORTS / command, "out")
    else:
        run_cli(f"{command} --corpus clips.csv")
    before = read_files("out")
    result = run_cli(f"{other_command} --corpus clips.csv", 2)
    assert f"holds the results of {command}" in result.stderr
    assert read_files("out") == before
    for _ in range(2):
        assert len(run_cli(f"{command} --corpus clips.csv").rows) == 40
    archives = [read_files(path) for path in Path("out").glob("earlier/*")]
    assert archives == ([before] if is_legacy else [])


def test_legacy_model_and_report_are_archived_together(run_cli):
    shutil.copytree(LEGACY_REPORTS / "train-ser", "out")
    shutil.copy(FIXTURES / "cc724db/models/reference/model.npz", "out")
    Path("out/predictions.csv").write_text("edited before any record was kept")
    before = read_files("out")
    run_cli("train-ser --corpus clips.csv")
    assert [read_files(path) for path in Path("out").glob("earlier/*")] == [before]


def test_report_file_that_is_an_input_is_refused(run_cli):
    run_cli("ser-eval --corpus clips.csv")
    assert "is an input" in run_cli("ser-eval --corpus own=out/../out/predictions.csv", 2).stderr


@pytest.mark.parametrize("name", ["report.json", "report.html", "predictions.csv"])
def test_edited_report_file_is_refused(run_cli, name):
    run_cli("ser-eval --corpus clips.csv")
    path = Path("out", name)
    path.write_bytes(path.read_bytes() + b"\n")
    before = read_files("out")
    assert "has been edited" in run_cli("ser-eval --corpus clips.csv", 2).stderr
    assert read_files("out") == before


def test_each_replaced_model_is_archived_with_its_report(run_cli):
    snapshots = []
    for options in ("--seed 1", "--from out/model.npz", "--features bao144"):
        result = run_cli(f"train-ser --corpus clips.csv {options}")
        snapshots.append(read_files("out"))
    assert [read_files(f"out/earlier/{index}") for index in (1, 2)] == snapshots[:2]
    assert str(Path("out/earlier/2")) in result.stderr
    assert Recognizer("out/earlier/1/model.npz").labels == ("angry", "neutral")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("clips.csv", "is an input"),
        ("link.csv", "is an input"),
        ("other.csv", "is not a feature table"),
        ("empty.csv", "is not a feature table"),
        ("out", "is another output"),
        ("out/predictions.csv", "is another output"),
        (".", "is not a feature table"),
    ],
)
def test_feature_table_refuses_other_files(run_cli, manifest_path, target, message):
    Path("link.csv").symlink_to(manifest_path)
    Path("empty.csv").touch()
    Path("other.csv").write_text('"path","start","end","label","speaker","fold","note"\n')
    before = read_files(".")
    assert message in run_cli(f"train-ser --corpus clips.csv --feature-table {target}", 2).stderr
    assert read_files(".") == before


def test_feature_table_is_replaced_unless_input_or_edited(run_cli):
    command, path = "train-ser --corpus clips.csv --feature-table x.csv", Path("x.csv")
    run_cli(command)
    first_content = path.read_bytes()
    run_cli(f"{command} --features bao144")
    assert path.read_bytes() != first_content
    assert not Path("earlier").exists()
    assert "is an input" in run_cli("train-ser --corpus x.csv --feature-table x.csv", 2).stderr
    path.write_bytes(path.read_bytes() + b"note\n")
    assert "has been edited" in run_cli(command, 2).stderr


def test_legacy_feature_table_is_archived(run_cli):
    content = b'\xef\xbb\xbf"path","start","end","label","speaker","fold","mfcc1_mean"\n'
    Path("x.csv").write_bytes(content)
    run_cli("train-ser --corpus clips.csv --feature-table x.csv")
    assert read_files("earlier/1") == {"x.csv": content}
    assert len(Path("x.csv").read_bytes().splitlines()) == 41
