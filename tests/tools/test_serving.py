"""The benchmarks of ser-serve, at a small size."""

import re

import pytest

from tools.benchmarks import alerts, serving


@pytest.fixture
def one_dialogue(data_directory, tmp_path):
    path = min(data_directory.glob("dialogues/*.flac"), key=lambda path: path.stat().st_size)
    (tmp_path / "dialogues").mkdir()
    (tmp_path / "dialogues" / path.name).symlink_to(path)
    return f"--data={tmp_path}"


def test_load_benchmark_measures_delays(one_dialogue, capsys):
    options = ["--calls=20", "--seconds=1.5", "--trials=1", "--no-librosa"]
    assert serving.main(["load", one_dialogue, *options]) == 0
    output = capsys.readouterr().out
    assert int(re.search(r"event_count=(\d+)", output)[1]) > 0
    assert float(re.search(r"median_delay_seconds=(\S+)", output)[1]) > 0


@pytest.mark.memory
def test_memory_does_not_grow_with_calls(one_dialogue, capsys):
    assert serving.main(["memory", one_dialogue, "--calls=200"]) == 0
    assert float(capsys.readouterr().out.split()[1]) < 2


def test_alert_benchmark_counts_calls(one_dialogue, capsys):
    assert alerts.main([one_dialogue, "--corpora"]) == 0
    assert capsys.readouterr().out.startswith("routine: 1 calls")
