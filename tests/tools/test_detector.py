"""The voice activity detection benchmark, on one file from each source."""

import json
import re

import pytest

from support import ROOT, require
from tools.benchmarks.detector import ASTERISK_PROMPTS, main


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_detector_benchmark_prints_every_published_metric(data_directory, capsys):
    require(ASTERISK_PROMPTS.is_dir(), "Asterisk's English prompts are not installed")
    assert main(["--limit", "1"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    published = json.loads((ROOT / "docs/results.json").read_text())["detector"]
    assert list(metrics) == [name for name in published if not re.search("Silero|ESC-50", name)]
    assert metrics["cremad: an event"] == 100
    assert metrics["instrumental music: time taken as speech"] < 5
