import json
import re
import subprocess
import sys

import pytest

from edge_ser import Recognizer
from support import ROOT
from tools.benchmarks import speed

TINY = ["--seconds", "4", "--rounds", "1"]
RUN_WITH_ONLY_NUMPY = """
import pkgutil, runpy, site, sys
for module in pkgutil.iter_modules(site.getsitepackages()):
    if not module.name.startswith(("numpy", "edge_ser")):
        sys.modules.setdefault(module.name, None)
runpy.run_module("tools.benchmarks.speed", run_name="__main__")
"""


def parse_timings(output):
    return {name: float(value) for name, value in re.findall(r"\n  (.+?) +(\d+\.\d\d) ", output)}


def test_speed_runs_with_only_numpy():
    command = [sys.executable, "-c", RUN_WITH_ONLY_NUMPY, *TINY]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    timings = parse_timings(output)
    for name in ("predict, 8000 Hz", "speech, 20 ms chunks", "ser-listen to its first result"):
        assert timings[name] > 0
    assert "librosa" not in output


@pytest.mark.desktop
def test_speed_times_peers_and_call(capsys):
    speech = speed.load_speech(speed.EXAMPLE_PATH, 4)
    speed.benchmark_clips(Recognizer(), speech, clip_seconds=4, round_count=1)
    speed.benchmark_call("open", speed.make_call_channels(speech, None), minutes=1, round_count=1)
    timings = parse_timings(capsys.readouterr().out)
    assert timings["librosa"] > 0
    assert timings["ser-score, entire process"] > 0


def test_speed_compares_models_as_json(capsys):
    assert speed.main([*TINY, "--models", "open"]) == 0
    speeds = json.loads(capsys.readouterr().out)
    assert list(speeds) == ["open"]
    assert min(speeds.values()) > 1
