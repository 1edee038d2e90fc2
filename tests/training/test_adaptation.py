"""train-ser --from, and comparing models."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from sklearn.metrics import balanced_accuracy_score

from edge_ser import Recognizer
from edge_ser.cli import enrol, score
from edge_ser_train import export_model
from support import FIXTURES, ROOT, SPEECH_PATH

FORMAT_1_PATH = FIXTURES / "cc724db/models/reference/model.npz"


def compute_expected_uar(rows, column):
    y_true, y_pred = [row["label"] for row in rows], [row[column] for row in rows]
    return 100 * balanced_accuracy_score(y_true, y_pred)


def get_measures(result):
    return {row["name"]: row["values"] for row in result.report["comparison"]["measures"]}


def assert_model_files_agree(directory, recognizer, path):
    samples, rate = soundfile.read(path, dtype="float32")
    expected = recognizer.predict(samples, rate)
    actual = Recognizer(f"{directory}/model.onnx").predict(samples, rate)
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert actual.arousal == pytest.approx(expected.arousal, abs=1e-4)
    session = onnxruntime.InferenceSession(f"{directory}/pipeline.onnx")
    probabilities = session.run(["probabilities"], {session.get_inputs()[0].name: samples})[0]
    assert probabilities.ravel() == pytest.approx(list(expected.probabilities.values()), abs=0.1)


def test_verdict_judges_the_answers_for_a_household(run_cli, list_ravdess, write_manifest):
    rows = list_ravdess(["neutral", "happy", "sad"], range(1, 4))
    write_manifest(rows)
    result = run_cli("train-ser --from open --corpus clips.csv")
    measures, base = get_measures(result), Recognizer()
    answers = [base.predict_file(path).label for path, _, _ in rows]
    expected = 100 * np.mean([answer == row[1] for answer, row in zip(answers, rows, strict=True)])
    before, after = measures["recall of the answers"]
    assert before == pytest.approx(expected, abs=0.01)
    assert after > before + 15
    assert after == pytest.approx(
        100 * np.mean([row["answer"] == row["label"] for row in result.rows]), abs=0.01
    )
    uars = [compute_expected_uar(result.rows, name) for name in ("predicted_by_base", "predicted")]
    assert measures["UAR"] == pytest.approx(uars, abs=0.01)
    assert "on other clips of the same speakers" in result.report["verdict"]
    assert "false alarms on neutral clips went from" in result.report["verdict"]
    assert_model_files_agree("out", Recognizer("out/model.npz"), rows[-1][0])


def test_verdict_on_angry_clips_alone_needs_ordinary_speech(
    run_cli, list_ravdess, write_manifest, data_directory
):
    # Relabelled clips give any base model a large error to correct.
    write_manifest([(path, "angry", actor) for path, _, actor in list_ravdess(["sad"], [1, 2, 3])])
    options = "--from open --corpus clips.csv"
    assert "helped" not in run_cli(f"train-ser {options}").report["verdict"]
    Path("talk").mkdir()
    for path in sorted((data_directory / "everyday/avspeech").glob("*.opus"))[:20]:
        Path("talk", path.name).symlink_to(path)
    result = run_cli(f"train-ser {options} --ordinary talk --protocol speakers")
    assert "on unseen speakers" in result.report["verdict"]
    assert "false alarms on ordinary speech went from" in result.report["verdict"]
    assert get_measures(result)["false alarms on ordinary speech"][1] < 30
    assert Recognizer("out/model.npz").info.priority_threshold is not None


def test_adaptation_adds_label_and_can_be_repeated(run_cli, list_ravdess, write_manifest):
    rows = list_ravdess(["neutral", "happy"], range(1, 4))
    write_manifest([(path, label.replace("happy", "amused"), actor) for path, label, actor in rows])
    result = run_cli("train-ser --from open --corpus clips.csv --copies 1", out="once")
    base, once = Recognizer("open"), Recognizer("once/model.npz")
    assert set(once.labels) == {*base.labels, "amused"}
    assert once.info.licence.startswith(base.info.licence)
    assert "leaves out the new labels: amused" in result.stdout
    assert (result.report["uar"] > 65, result.report["recipe"]["copies"]) == (True, 1)
    result = run_cli("ser-eval --model once/model.npz --corpus clips.csv")
    assert "trained on the speakers of 24" in result.stdout

    write_manifest([(row[0], 1) for row in rows[:8]], "path,arousal (0 to 1)", "rated.csv")
    run_cli("train-ser --from once/model.npz --corpus rated.csv", out="twice")
    before, after = (
        item.predict_file(rows[0][0]) for item in (once, Recognizer("twice/model.npz"))
    )
    assert after.probabilities == pytest.approx(before.probabilities, abs=0.02)
    assert after.arousal > before.arousal + 0.3


@pytest.mark.parametrize("name", ["cc724db/models/forest", "cdf7cce/models/adapted"])
def test_stored_model_can_be_adapted(run_cli, list_ravdess, write_manifest, name):
    write_manifest(rows := list_ravdess(["neutral", "angry"], range(1, 4)))
    result = run_cli(f"train-ser --from {FIXTURES / name}/model.npz --corpus clips.csv")
    assert result.report["uar"] > 70
    assert_model_files_agree("out", Recognizer("out/model.npz"), rows[-1][0])


def test_export_builds_profile_into_onnx_files(working_directory, list_ravdess, write_manifest):
    rows = list_ravdess(["neutral", "sad"], [1])
    assert enrol.main(["--labelled", str(write_manifest(rows[:-1])), "--out", "home.json"]) == 0
    for profile in ("home.json", FIXTURES / "cc724db/models/open/profile.json"):
        export_model(out="out", profile=profile)
        recognizer = Recognizer(profile=profile)
        assert recognizer.predict_file(rows[-1][0]) != Recognizer().predict_file(rows[-1][0])
        assert_model_files_agree("out", recognizer, rows[-1][0])


def test_adaptation_reads_edited_segments_table_from_other_directory(
    run_cli, list_ravdess, tmp_path, monkeypatch
):
    (tmp_path / "desk/calls").mkdir(parents=True)
    for path, _, _ in list_ravdess(actors=[1, 2]):
        (tmp_path / "desk/calls" / path.name).write_bytes(path.read_bytes())
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path / "desk")
        assert (
            score.main(["calls", "--names=customer", "--out=scored", "--threshold=1", "--jobs=1"])
            == 0
        )
    table = tmp_path / "desk/scored/segments.csv"
    table.write_bytes(table.read_bytes().replace(b'"uncertain"', b'"neutral"', 9))
    result = run_cli("train-ser --from open --corpus desk/scored/segments.csv")
    assert [(row["label"], row["speaker"]) for row in result.rows] == [("neutral", "")] * 9
    assert not result.report["concordance"]
    assert "wrong answers went from" in result.report["verdict"]


def test_held_out_clips_do_not_influence_their_predictions(run_cli, list_ravdess, write_manifest):
    # The labels are unrelated to the audio, so only a leak could predict them.
    paths = [path for path, _, _ in list_ravdess(["neutral"], range(1, 7))]
    write_manifest([(path, ["sad", "happy"][index % 2], "") for index, path in enumerate(paths)])
    assert run_cli("train-ser --from open --corpus clips.csv").report["uar"] < 70


def test_adaptation_rejects_invalid_input(run_cli, list_ravdess, write_manifest, capsys):
    rows = list_ravdess(actors=[1])
    write_manifest([(rows[0][0], "nuetral", 1), *rows[1:]])
    assert "'nuetral' has 1" in run_cli("train-ser --from open --corpus clips.csv", 2).stderr
    write_manifest(rows[:2])
    assert "at least 3 clips" in run_cli("train-ser --from open --corpus clips.csv", 2).stderr
    onnx = FORMAT_1_PATH.with_suffix(".onnx")
    assert "give the model.npz" in run_cli(f"train-ser --from {onnx} --corpus clips.csv", 2).stderr
    with pytest.raises(SystemExit):
        run_cli("train-ser --from open --corpus clips.csv --features yue141")
    assert "--from keeps" in capsys.readouterr().err


def test_comparison_matches_separate_evaluations(run_cli, list_ravdess, write_manifest):
    write_manifest(list_ravdess(["neutral", "angry", "sad"], range(1, 4)))
    run_cli("train-ser --corpus clips.csv --labels neutral anger --features yue141", out="custom")
    write_manifest(list_ravdess(["neutral", "angry", "sad"], range(13, 15)))
    options, models = "--corpus clips.csv --conditions telephone", ["open", "custom/model.npz"]
    result = run_cli(f"ser-eval --model {' --model '.join(models)} {options}")
    reports = [
        run_cli(f"ser-eval --model {model} {options} --labels neutral angry").report
        for model in models
    ]
    measures = get_measures(result)
    assert result.report["comparison"]["models"] == models
    assert measures["UAR"] == pytest.approx([report["uar"] for report in reports], abs=0.01)
    telephone_uars = [report["conditions"]["telephone"]["uar"] for report in reports]
    assert measures["UAR, telephone"] == pytest.approx(telephone_uars, abs=0.01)
    assert "every model: sad" in result.stdout
    assert all(f"{report['uar']:.1f}%" in result.stdout for report in reports)


def test_example_prints_predictions_of_both_models(
    working_directory, list_ravdess, write_manifest, monkeypatch, capsys
):
    manifest = write_manifest(list_ravdess(actors=[1]))
    monkeypatch.setattr("sys.argv", ["adapt_model.py", str(manifest), str(SPEECH_PATH)])
    runpy.run_path(str(ROOT / "examples/adapt_model.py"))
    lines = capsys.readouterr().out.splitlines()
    for model, line in zip(["open", "adapted/model.npz"], lines[-2:], strict=True):
        assert line.startswith(f"{model} (recall of the answers ")
        assert line.endswith(Recognizer(model).predict_file(SPEECH_PATH).label)
