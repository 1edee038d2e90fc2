import subprocess
import sys

import pytest

from support import ROOT, require


@pytest.mark.slow
@pytest.mark.memory
@pytest.mark.parametrize("show", ["events", "levels"])
def test_listener_is_unaffected_by_invalid_samples_and_memory_is_constant(write_wav, speech, show):
    require(sys.platform == "linux", "the soak reads /proc")
    arguments = [sys.executable, "-m", "tools.benchmarks.soak", write_wav(speech)]
    arguments += ["--minutes", "5", "--show", show]
    process = subprocess.run(arguments, capture_output=True, text=True, cwd=ROOT)
    assert "4 of 4\npassed" in process.stdout
    assert [line.split(".")[0] for line in process.stderr.splitlines()] == [
        "ser-listen: the input holds NaN or infinite samples, which count as silence",
        "ser-listen: the input is clipping",
    ]
