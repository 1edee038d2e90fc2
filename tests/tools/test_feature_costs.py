import json

import numpy as np
import pytest
import soundfile

from edge_ser.errors import SerError
from edge_ser_train.training.costs import COST_TABLE_PATH
from support import ROOT
from tools.benchmarks import feature_costs

pytestmark = pytest.mark.desktop


def collect_keys(table):
    """Return the nested keys of `table`, without its values."""
    if not isinstance(table, dict):
        return None
    return {key: collect_keys(value) for key, value in table.items()}


def test_feature_costs_writes_table_with_committed_keys(monkeypatch, capsys, tmp_path):
    output_path = tmp_path / "costs.json"
    monkeypatch.setattr(feature_costs, "COST_TABLE_PATH", output_path)
    speech_path = str(ROOT / "examples/synthetic-speech.wav")
    assert feature_costs.main([speech_path, "--clips", "1", "--rounds", "1", "--write"]) == 0
    assert capsys.readouterr().out == output_path.read_text()
    table = json.loads(output_path.read_text())
    assert collect_keys(table) == collect_keys(json.loads(COST_TABLE_PATH.read_text()))
    assert table["fixed"] > 0
    for single_cost, full_cost in table["feature_sets"]["voice2"]["groups"].values():
        assert 0 < single_cost <= full_cost


def test_feature_costs_rejects_audio_without_speech(tmp_path):
    path = tmp_path / "silence.wav"
    soundfile.write(path, np.zeros(16000), 16000)
    with pytest.raises(SerError, match=r"silence\.wav: no speech"):
        feature_costs.main([str(path), "--clips", "1"])
