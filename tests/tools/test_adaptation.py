import re

from tools.benchmarks import adaptation

# Each glob pattern under $SER_DATA, and the number of its files to link.
FILE_COUNTS = {
    "ravdess/Actor_0[12]/03-01-0[1345]-01-*": 32,
    "everyday/avspeech/*": 8,
}


def test_benchmark_prints_every_check(data_directory, tmp_path, monkeypatch, capsys):
    for pattern, count in FILE_COUNTS.items():
        for path in sorted(data_directory.glob(pattern))[:count]:
            link = tmp_path / path.relative_to(data_directory)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    monkeypatch.setenv("SER_DATA", str(tmp_path))
    monkeypatch.setenv("SER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(adaptation.field, "ORDINARY_SOURCES", {"everyday/avspeech": 1})
    monkeypatch.setattr(adaptation, "TIMING_ROUND_COUNT", 1)
    monkeypatch.setattr("edge_ser.model.adaptation.MIN_BASELINE_SECONDS", 1)
    assert adaptation.main(["--corpora", "ravdess", "--draws", "1"]) == 0
    output = capsys.readouterr().out
    assert {re.match(r"\w+", line)[0] for line in output.splitlines()} == set(adaptation.CHECKS)
    before, after = re.search(r"household, recall: mean (\S+) to (\S+),", output).groups()
    assert float(after) > float(before)
