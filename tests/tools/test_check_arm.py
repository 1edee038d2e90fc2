import math
import sys

import pytest

from tools.benchmarks import check_arm


def test_check_arm_passes_against_same_interpreter(capsys):
    assert check_arm.main(["--python", sys.executable, "--rate=8000", "--model=large"]) == 0
    assert capsys.readouterr().out.endswith("probabilities within 0.0e+00\npassed\n")


def test_max_difference_detects_changed_probability_and_time():
    event = {"label": "sad", "start": 0.0, "end": 1.0, "probabilities": {"sad": 0.75}}
    changed = {**event, "probabilities": {"sad": 0.5}}
    assert check_arm.compute_max_difference([event], [changed]) == pytest.approx(0.25)
    assert check_arm.compute_max_difference([event], [{**event, "end": 1.02}]) == math.inf
