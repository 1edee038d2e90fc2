"""Measure how ser-score scales with duration, with --jobs and with the number of files.

    python -m tools.benchmarks.call_scoring CALL.wav

The call is repeated to make 16-bit WAV files at its sample rate; an 8 kHz stereo call needs 2.5 GB
of temporary space. Each row is a whole process: the median wall time and the highest peak memory.
With --hours 0.1 --files 1000, the longer recording lasts an hour.
It needs GNU time (the Debian package "time") and an idle machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import soundfile

from edge_ser.audio import read_audio
from edge_ser.typing import FloatArray
from tools.benchmarks.timing import time_interleaved

BATCH_FILE_COUNT = 40


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("call", type=Path, help="a real two-channel call")
    parser.add_argument("--hours", type=float, default=1, help="the shorter recording's duration")
    parser.add_argument("--files", type=int, default=10_000, help="parts of the longer recording")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    samples, sample_rate = read_audio(options.call)
    frame_count = round(options.hours * 3600 * sample_rate)
    with tempfile.TemporaryDirectory() as temporary_name:
        root = Path(temporary_name)

        def build_command(name: str, total_frames: int, file_count: int = 1) -> list[str]:
            write_recordings(root / name, samples, sample_rate, total_frames, file_count)
            return [str(Path(sys.executable).with_name("ser-score")), str(root / name)]

        # Each run has a new working directory, so no journal is reused.
        output = ["--out", "out"]
        batch = [*build_command("batch", 4 * frame_count, BATCH_FILE_COUNT), *output]
        split = [*build_command("split", 10 * frame_count, options.files), *output]
        commands = {
            "numpy": [sys.executable, "-c", "import numpy"],
            "start-up": build_command("start-up", 10 * sample_rate),
            "short": [*build_command("short", frame_count), *output],
            "long": [*build_command("long", 10 * frame_count), *output],
            "split": [*split, "--jobs", "1"],
            "clips": [*split, "--jobs", "1", "--clips"],
            "parallel": [*batch, "--jobs", "2"],
            "serial": [*batch, "--jobs", "1"],
        }
        peaks_mb: dict[str, list[float]] = {name: [] for name in commands}
        tasks = {
            name: partial(run_command, command, root, peaks_mb[name])
            for name, command in commands.items()
        }
        durations = time_interleaved(tasks, options.repeats, clock=time.perf_counter)
    print_results(durations, peaks_mb, options.hours, options.files)


def write_recordings(
    directory: Path, samples: FloatArray, sample_rate: int, frame_count: int, file_count: int
) -> None:
    """Write `frame_count` frames of `samples` on a loop, split into `file_count` files."""
    directory.mkdir()
    for index in range(file_count):
        position, end = frame_count * index // file_count, frame_count * (index + 1) // file_count
        path = directory / f"{index:05}.wav"
        with soundfile.SoundFile(path, "w", sample_rate, samples.shape[1]) as file:
            while position < end:
                chunk = samples[position % len(samples) :][: end - position]
                file.write(chunk)
                position += len(chunk)


def run_command(command: list[str], root: Path, peaks_mb: list[float]) -> None:
    """Run `command` in a new directory under `root`, and append its peak memory to `peaks_mb`."""
    # An installed package has compiled bytecode.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    # GNU time forks from a tiny process. A direct child would inherit this process's peak memory.
    process = subprocess.run(
        ["time", "--format", "%M", *command],
        cwd=tempfile.mkdtemp(dir=root),
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    peaks_mb.append(int(process.stderr.split()[-1]) * 1024 / 1e6)


def print_results(
    durations: Mapping[str, float], peaks_mb: Mapping[str, list[float]], hours: float, files: int
) -> None:
    rows = [
        ("numpy", "import numpy", None),
        ("start-up", "a 10-second file", "numpy"),
        ("short", f"{hours:g} h in one file", None),
        ("long", f"{10 * hours:g} h in one file", "short"),
        ("split", f"{10 * hours:g} h in {files:,} files, 1 job", "long"),
        ("clips", "the same with --clips", "split"),
        ("parallel", f"{4 * hours:g} h in {BATCH_FILE_COUNT} files, 2 jobs", None),
        ("serial", f"{4 * hours:g} h in {BATCH_FILE_COUNT} files, 1 job", "parallel"),
    ]
    print("| work | seconds | times the row above | largest process, MB |\n|---|---|---|---|")
    for name, title, baseline in rows:
        ratio = f"{durations[name] / durations[baseline]:.2f}" if baseline else ""
        print(f"| {title} | {durations[name]:.2f} | {ratio} | {max(peaks_mb[name]):.0f} |")


if __name__ == "__main__":
    main()
