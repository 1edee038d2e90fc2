"""The diarization benchmark, on one call from each source."""

import json
import re
import sys

import pytest
import soundfile

from tools.benchmarks import field, harper_valley
from tools.benchmarks.diarization import main


@pytest.mark.parametrize(
    ("measurement", "pattern", "expected_count"),
    [
        ("held-out", r"^\S+: \{'call_count': 1, 'correct_speaker': \d", 4),
        ("calls", r"^\w+ \w+: \{'call_count': 1, 'correct_speaker': \d", 2),
        ("shouting", r"one speaker in [\d.]+%; \{'call_count': 2,", 2),
        ("ranking", r"^  \w+: \[( ?[01]\.\d* *){4}\]$", 2),
        pytest.param(
            "cost",
            r"^0.001 h, \w+: [\d.]+ s, [1-9]\d+ MB$",
            3,
            marks=pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
        ),
    ],
)
def test_diarization_benchmark_prints_results(
    data_directory, capsys, monkeypatch, measurement, pattern, expected_count
):
    monkeypatch.setattr(field, "ORDINARY_SOURCES", {"everyday/wuw": 2})
    monkeypatch.setattr(field, "ACTED_CORPORA", ("nemo",))
    monkeypatch.setattr(field, "CLIPS_PER_CALL", 3)
    assert main([measurement, "--limit", "1", "--hours", "0.001"]) == 0
    output = capsys.readouterr().out
    assert len(re.findall(pattern, output, re.MULTILINE)) == expected_count, output


def test_harper_valley_benchmark_detects_exchanged_files(data_directory, tmp_path, capsys):
    call, sample_rate = soundfile.read(min((data_directory / "dialogues").glob("*.flac")))
    utterances = []
    for role, other_role, side in zip(
        ("caller", "agent"), ("agent", "caller"), call.T, strict=True
    ):
        (tmp_path / f"data/audio/{other_role}").mkdir(parents=True)
        soundfile.write(tmp_path / f"data/audio/{other_role}/0.wav", side, sample_rate)
        utterances += [
            {"speaker_role": role, "start_ms": start_ms, "offset_ms": start_ms, "duration_ms": 500}
            for start_ms in range(0, len(side) // 8 - 500, 500)
            if side[8 * start_ms :][:4000].std() > side.std()
        ]
    (tmp_path / "data/transcript").mkdir()
    (tmp_path / "data/transcript/0.json").write_text(json.dumps(utterances))
    assert harper_valley.main([str(tmp_path)]) == 0
    assert re.findall(r"'swapped': (\d)", capsys.readouterr().out) == ["0", "1", "0", "0"]
