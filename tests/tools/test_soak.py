import json
import sys

import pytest

from support import require
from tools.benchmarks import soak


@pytest.mark.memory
def test_soak_passes_on_minimum_duration(capsys):
    require(sys.platform == "linux", "the soak reads /proc")
    assert soak.main(["--minutes", "4"]) == 0
    assert capsys.readouterr().out.endswith("3 of 3\npassed\n")


def test_count_matching_minutes_detects_time_and_probability_drift():
    lines = [
        json.dumps({"start": start, "end": start + 1, "probabilities": {"sad": probability}})
        for start, probability in [(65, 0.5), (125, 0.5), (185.01, 0.5), (245, 0.6)]
    ]
    assert soak.count_matching_minutes(lines, 1e-4) == (2, 1)
