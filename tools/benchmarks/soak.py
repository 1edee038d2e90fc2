"""Pipe a day of audio through ser-listen at full speed, and check its memory and timestamps.

Every minute has the same speech, followed by NaN, infinite, full-scale and all-zero samples. Each
minute must therefore reproduce the results of the second, at the same offsets. The first differs
because the background gate has no history yet. Requires Linux.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from edge_ser.audio import read_audio
from edge_ser.cli.common import run_command
from edge_ser.errors import SerError

EXAMPLE_PATH = Path(__file__).resolve().parents[2] / "examples/synthetic-speech.wav"
SAMPLE_RATE = 44100  # not a multiple of 16 kHz, which exposes drift in the resampler
SPEECH_START_SECONDS, SPEECH_END_SECONDS = 5, 40
FAULTS: list[list[float]] = [[np.nan], [np.inf, -np.inf], [3e38], [1.0] * 50 + [-1.0] * 50, [0]]
WARM_UP_MINUTES = 3
MAX_RESIDENT_MB = 45
MAX_GROWTH_MB = 2
PROBABILITY_TOLERANCES = {"events": 1e-4, "levels": 1.5e-3}  # levels have three decimals


def build_minute(speech_path: Path) -> bytes:
    """Return one minute of float32 PCM: noise, the speech, then 2 s of each fault."""
    samples, source_rate = read_audio(speech_path)
    speech = resample_poly(samples.mean(axis=1), SAMPLE_RATE, source_rate)
    minute = np.random.default_rng(0).normal(0, 3e-4, 60 * SAMPLE_RATE)
    start, end = SPEECH_START_SECONDS * SAMPLE_RATE, SPEECH_END_SECONDS * SAMPLE_RATE
    minute[start:end] += np.resize(speech, end - start)
    fault_length = 2 * SAMPLE_RATE
    for index, pattern in enumerate(FAULTS, 1):
        start = end + index * fault_length
        minute[start : start + fault_length] = np.resize(pattern, fault_length)
    return bytes(minute.astype("<f4"))


def read_memory_mb(pid: int) -> dict[str, float]:
    status = Path(f"/proc/{pid}/status").read_text()
    return {name: int(size) * 1024 / 1e6 for name, size in re.findall(r"(Vm\w+):\s+(\d+)", status)}


def count_matching_minutes(lines: Iterable[bytes], tolerance: float) -> tuple[int, int]:
    """Return the number of minutes that match the second, and its number of results."""
    timings, probabilities = defaultdict(list), defaultdict(list)
    for result in map(json.loads, lines):
        times = [result[key] for key in ("start", "end", "seconds") if key in result]
        minute = int(times[0] // 60)
        offsets = [round(time - 60 * minute, 3) for time in times]
        if minute and offsets[0] < SPEECH_END_SECONDS and result["probabilities"]:
            timings[minute].append((offsets, result.get("label")))
            probabilities[minute].append(list(result["probabilities"].values()))
    expected = timings.get(1, [])
    matching_count = sum(
        timing == expected and np.allclose(probabilities[minute], probabilities[1], 0, tolerance)
        for minute, timing in timings.items()
    )
    return matching_count, len(expected)


def run_soak(speech_path: Path, minute_count: int, show: str) -> int:
    if minute_count <= WARM_UP_MINUTES:
        raise SerError(f"--minutes is {minute_count}, but must be over {WARM_UP_MINUTES}")
    pcm = build_minute(speech_path)
    command = [sys.executable, "-m", "edge_ser.cli.listen", "--input", "-"]
    command += ["--rate", str(SAMPLE_RATE), "--encoding", "f32", "--show", show]
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output) as listener:
            assert listener.stdin is not None
            for minute in range(1, minute_count + 1):
                listener.stdin.write(pcm)
                if minute == WARM_UP_MINUTES:
                    initial_mb = read_memory_mb(listener.pid)
            final_mb = read_memory_mb(listener.pid)
        output.seek(0)
        matching_count, result_count = count_matching_minutes(output, PROBABILITY_TOLERANCES[show])
    growth_mb = final_mb["VmRSS"] - initial_mb["VmRSS"]
    print(f"peak resident memory: {final_mb['VmHWM']:.1f} MB (at most {MAX_RESIDENT_MB})")
    print(f"growth after {WARM_UP_MINUTES} minutes: {growth_mb:.2f} MB (under {MAX_GROWTH_MB})")
    later_count = minute_count - 1
    print(f"later minutes with the same {result_count} {show}: {matching_count} of {later_count}")
    is_within_limits = final_mb["VmHWM"] <= MAX_RESIDENT_MB and growth_mb < MAX_GROWTH_MB
    passed = is_within_limits and matching_count == later_count and listener.returncode == 0
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=EXAMPLE_PATH, help="speech to repeat")
    parser.add_argument("--minutes", type=int, default=24 * 60, help="of audio (default: a day)")
    parser.add_argument("--show", choices=PROBABILITY_TOLERANCES, default="events")
    options = parser.parse_args(arguments)
    return run_command("soak", lambda: run_soak(options.file, options.minutes, options.show))


if __name__ == "__main__":
    sys.exit(main())
