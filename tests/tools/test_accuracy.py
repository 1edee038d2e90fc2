import json

import pytest

from edge_ser import SerError
from edge_ser_train.evaluation.predictions import CURVE_RATES
from support import ROOT
from tiny_data import use_tiny_data
from tools.benchmarks import accuracy, results


def test_accuracy_reports_every_published_metric(data_directory, tmp_path, monkeypatch, capsys):
    use_tiny_data(data_directory, tmp_path, monkeypatch)
    assert accuracy.main(["open", "--corpora", "ravdess"]) == 0
    metrics = json.loads(capsys.readouterr().out)["open"]
    published = json.loads((ROOT / results.RESULTS_FILE).read_text())["field"]["open"]
    assert published.keys() - metrics.keys() == {f"recall sad {rate}" for rate in CURVE_RATES}
    assert metrics["false_alarms 0.1"].keys() == published["false_alarms 0.1"].keys()
    assert metrics["recall angry 0.01"]["ravdess"] <= metrics["recall angry 0.3"]["ravdess"]
    assert metrics["recall angry 0.3"]["ravdess"] > 50
    assert metrics["uar"]["ravdess"] > 100 / 3
    assert metrics["auc_ordinary"]["ravdess"] > 0.5


def test_accuracy_rejects_training_corpus(tmp_path, monkeypatch):
    monkeypatch.setenv("SER_DATA", str(tmp_path))
    with pytest.raises(SerError, match="open was trained on cremad"):
        accuracy.main(["open", "--corpora", "cremad"])
