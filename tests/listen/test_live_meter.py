import re
import subprocess
import sys

from edge_ser import Recognizer
from support import ROOT


def test_example_prints_provisional_and_final_results(speech):
    speech = speech[: len(speech) - len(speech) % 4000]
    example = [sys.executable, ROOT / "examples/live_meter.py"]
    process = subprocess.run(example, input=speech.tobytes(), capture_output=True, check=True)
    lines = process.stdout.decode().splitlines()
    stream = Recognizer().stream(16000)
    events = stream.feed(speech) + stream.flush()
    assert [line for line in lines if "|" not in line] == [
        f"{event.start:.1f} to {event.end:.1f} s: {event.label}" for event in events
    ]
    assert re.fullmatch(r"  \|[# ]{20}\| \w+", lines[0])
