from support import ROOT, find_program
from tools.benchmarks import call_scoring


def test_call_scoring_benchmark_prints_time_and_memory_per_workload(capsys):
    find_program("time")
    call_path = ROOT / "examples/synthetic-speech.wav"
    call_scoring.main([str(call_path), "--hours", "0.0005", "--files", "2", "--repeats", "1"])
    rows = [line.strip("|").split("|") for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(rows) == 8
    for _, seconds, _, peak_mb in rows:
        assert float(seconds) > 0
        assert 10 < float(peak_mb) < 1000
