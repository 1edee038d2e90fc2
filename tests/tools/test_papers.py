import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edge_ser.errors import SerError
from support import ROOT
from tools import reproduce
from tools.benchmarks.papers import bao, bao_report, yue, yue_report
from tools.benchmarks.papers.experiment import Dataset

pytestmark = pytest.mark.desktop

NO_CLIPS = np.array([], str)


def make_dataset(sample_count, feature_count, offset):
    """Return four emotions, each of which shifts one of the first four features by `offset`."""
    classes = np.arange(sample_count) % 4
    features = np.random.default_rng(0).normal(size=(sample_count, feature_count))
    features[np.arange(sample_count), classes] += offset
    speakers = (np.arange(sample_count) // 4 % 3).astype(str)
    return Dataset("synthetic", features, np.array(bao.EMOTIONS)[classes], speakers, NO_CLIPS)


def get_run_mtimes(output_directory):
    return {path: path.stat().st_mtime_ns for path in (output_directory / "runs").iterdir()}


def test_experiment_reuses_cached_runs_only_for_same_inputs(tmp_path):
    dataset, config = make_dataset(80, 12, 2), yue.Config(budget=30)
    first_runs = yue.run_experiment([dataset], ["mde"], 2, config, tmp_path)["synthetic"]["mde"]
    first_mtimes = get_run_mtimes(tmp_path)
    resumed_runs = yue.run_experiment([make_dataset(80, 12, 2)], ["mde"], 3, config, tmp_path)[
        "synthetic"
    ]["mde"]
    assert resumed_runs[:2] == first_runs
    assert first_mtimes.items() < get_run_mtimes(tmp_path).items()
    yue.run_experiment([dataset], ["mde"], 1, yue.Config(budget=31), tmp_path)
    yue.run_experiment([make_dataset(80, 12, 3)], ["mde"], 1, config, tmp_path)
    assert len(get_run_mtimes(tmp_path)) == 5


def test_corrupt_run_error_names_file(tmp_path):
    arguments = [make_dataset(80, 12, 2)], ["mde"], 1, yue.Config(budget=5), tmp_path
    yue.run_experiment(*arguments)
    (path,) = get_run_mtimes(tmp_path)
    path.write_text("{")
    with pytest.raises(SerError, match=path.name):
        yue.run_experiment(*arguments)


def test_yue_report_compares_every_method(tmp_path):
    config = yue.Config(budget=60)
    results = yue.run_experiment([make_dataset(80, 12, 2)], list(yue.METHODS), 3, config, tmp_path)
    text = yue_report.format_report(results, config)
    for method, runs in results["synthetic"].items():
        errors = [run["error"] for run in runs]
        assert errors == [run["history"][-1] for run in runs]
        assert f"| {method} |  | {np.mean(errors):.4f} | {min(errors):.4f} |" in text
    assert "Friedman p" in text


def test_clips_without_speech_count_as_errors():
    dataset = replace(make_dataset(400, 6, 20), silent=np.array(["sad"] * 25))
    run = yue.run_method(dataset, yue.Config(budget=30), "mde", 0)
    assert run["error"] == pytest.approx(25 / 425)
    confusion = bao.run_method(dataset, bao.Config(), "svm", 0)["confusion"]
    assert np.diag(confusion).tolist() == [100, 100, 100, 50]


def test_speed_comparison_reports_equal_fitnesses():
    assert "agree on 20 of 20 distinct masks" in yue.compare_fitness_speed(
        make_dataset(80, 30, 2), budget=20
    )


def test_bao_methods_learn_from_informative_features(tmp_path):
    results = bao.run_experiment(
        make_dataset(600, 144, 4), bao.METHODS, 1, bao.Config(20), tmp_path
    )
    for (run,) in results.values():
        assert run["features"][:4] == [0, 1, 2, 3]
        assert np.diag(run["confusion"]).mean() > 90
    assert "| im-bfoa | 78.1 |" in bao_report.format_report(results)
    bao_report.plot_metrics(results, tmp_path / "bao.png")
    assert (tmp_path / "bao.png").read_bytes().startswith(b"\x89PNG")


def test_bao_method_is_at_chance_on_noise():
    run = bao.run_method(make_dataset(2000, 144, 0), bao.Config(20), "im-bfoa", 0)
    assert np.diag(run["confusion"]).mean() == pytest.approx(25, abs=3)


def test_bao_report_computes_both_error_kinds():
    runs = [{"confusion": [[70, 20, 10], [5, 95, 0], [30, 30, 40]]}]
    assert bao_report.compute_miss_rates(runs).tolist() == [[30, 5, 60]]
    assert bao_report.compute_false_alarm_rates(runs).tolist() == [[35, 50, 10]]


def test_experiments_reject_too_few_clips(tmp_path):
    with pytest.raises(SerError, match="more than 75 angry clips"):
        bao.run_experiment(make_dataset(300, 6, 1), ["svm"], 1, bao.Config(), tmp_path)
    with pytest.raises(SerError, match="at least 10 clips"):
        yue.run_experiment([make_dataset(8, 6, 1)], ["mde"], 1, yue.Config(), tmp_path)


def test_reproduce_script_writes_tables_and_plot(data_directory, tmp_path):
    clips = sorted((data_directory / "ravdess").rglob("03-01-0[25]-02-*-0[1-4].flac"))
    manifest = tmp_path / "clips.csv"
    rows = [f"{clip},{clip.stem[6:8]},{clip.stem[-2:]}\n" for clip in clips]
    manifest.write_text("path,label,speaker\n" + "".join(rows))
    options = ["--corpus", manifest, "--runs", "2", "--budget", "40", "--out", tmp_path]
    stdout = subprocess.check_output(
        [sys.executable, ROOT / "tools/reproduce.py", "yue", *options], text=True, cwd=tmp_path
    )
    assert stdout == (tmp_path / "yue-knn.md").read_text()
    mean_error = next(line for line in stdout.splitlines() if "| mde |" in line).split("|")[4]
    assert float(mean_error) < 0.2
    assert (tmp_path / "yue-knn.png").read_bytes().startswith(b"\x89PNG")


def test_reproduce_multimodal_prints_row_for_each_function(capsys):
    assert reproduce.main(["multimodal", "--budget", "200", "--runs", "2"]) == 0
    header, _, *rows = capsys.readouterr().out.splitlines()[2:]
    assert header == "| function | im-bfoa | bfoa | pso | random |"
    assert [row.split()[1] for row in rows] == ["Rastrigin", "Ackley", "Schwefel"]


def test_reproduce_bao_writes_tables_and_plot(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(reproduce, "load_dataset", lambda *_: make_dataset(400, 144, 4))
    options = ["--budget", "7", "--methods", "im-bfoa", "svm", "--out", str(tmp_path)]
    assert reproduce.main(["bao", *options]) == 0
    report = (tmp_path / "bao.md").read_text()
    assert capsys.readouterr().out == report
    assert "| svm | 72.7 |" in report
    assert (tmp_path / "bao.png").read_bytes().startswith(b"\x89PNG")


def test_reproduce_speed_times_both_fitnesses(monkeypatch, capsys):
    monkeypatch.setattr(reproduce, "load_dataset", lambda *_: make_dataset(80, 30, 2))
    assert reproduce.main(["speed", "--budget", "5"]) == 0
    rows = capsys.readouterr().out.splitlines()[2:4]
    assert [row.split()[1] for row in rows] == ["KnnFitness", "cross_val_score"]
