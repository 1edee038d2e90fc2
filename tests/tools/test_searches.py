import re

import pytest

from tools.benchmarks import searches

pytestmark = pytest.mark.desktop


def test_benchmark_prints_feature_count_and_uar_of_each_row(data_directory, tmp_path, capsys):
    clips = sorted((data_directory / "ravdess").rglob("03-01-0[25]-02-*-01-0[1-6].flac"))
    clips += sorted((data_directory / "ravdess").rglob("03-01-0[25]-01-*-01-0[1-6].flac"))
    manifest = tmp_path / "clips.csv"
    rows = [f"{clip},{clip.stem[6:8]},{clip.stem[-2:]}\n" for clip in clips]
    manifest.write_text("path,label,speaker\n" + "".join(rows))
    workload = "--features yue141 --copies 0 --seeds 1 --folds 1 --budget 3 --size 20"
    assert searches.main([str(manifest), *workload.split()]) == 0
    results = re.findall(r"(\S+) +(\d+) features, UAR ([\d.]+)", capsys.readouterr().out)
    counts = {name: int(count) for name, count, _ in results}
    assert len(counts) == 11
    assert counts["every-feature"] == 141
    assert counts["default"] <= 70
    assert counts["sized"] == counts["sized-ranking"] == counts["sized-random"] == 20
    assert float(results[0][2]) > 70
