"""Check that ser-listen gives the same results on 32-bit and 64-bit Arm as on this machine.

Debian's Arm builds of Python and numpy run under qemu-user-static, so speed is not measured.
Emulated encoders are hundreds of times slower than real time, so they score only the first seconds,
at one sample rate.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import resample_poly

from edge_ser.audio import read_audio
from edge_ser.cli.common import run_command
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.errors import SerError
from edge_ser.features.registry import FeatureSet
from edge_ser.features.whisper.checkpoints import fetch_checkpoint
from edge_ser.features.whisper.groups import LayerMean
from edge_ser.model.loading import BUNDLED_MODELS, load_model
from tools.benchmarks.debian_python import prepare_debian_python
from tools.benchmarks.soak import EXAMPLE_PATH

SAMPLE_RATES = (8000, 16000, 44100, 48000)
PROBABILITY_TOLERANCE = 1e-3
PLATFORM_SCRIPT = "import numpy, platform; print(platform.machine(), 'numpy', numpy.__version__)"


def concatenate_pcm(paths: Sequence[Path], sample_rate: int) -> bytes:
    """Return the files as one stream of mono 16-bit PCM at `sample_rate`."""
    clips = [
        resample_poly(samples.mean(axis=1), sample_rate, source_rate)
        for samples, source_rate in map(read_audio, paths)
    ]
    return bytes((np.concatenate(clips).clip(-1, 1) * 32767).astype("<i2"))


def find_encoder_directory(model: str) -> Path | None:
    """Return the directory of the model's encoder, since Debian's Python has no Hub client."""
    for compute, _ in FeatureSet(load_model(model).info.feature_set).extractors:
        if isinstance(compute, LayerMean):
            return fetch_checkpoint(compute.checkpoint).parent
    return None


def run_listener(
    python: Path, pcm: bytes, arguments: Sequence[str], encoder_directory: Path | None
) -> list[dict[str, Any]]:
    environment = os.environ | {"SER_ENCODER_DIR": str(encoder_directory or "")}
    command = [str(python), "-m", "edge_ser.cli.listen", "--input", "-", *arguments]
    process = subprocess.run(command, input=pcm, capture_output=True, check=False, env=environment)
    if process.returncode:
        raise SerError(f"{python} failed:\n{process.stderr.decode()}")
    return [json.loads(line) for line in process.stdout.splitlines()]


def compute_max_difference(expected: list[dict[str, Any]], actual: list[dict[str, Any]]) -> float:
    """Return the largest difference in probability, or infinity if a label or a time differs."""
    runs = expected, actual
    timings = [[(e["label"], e["start"], e["end"]) for e in events] for events in runs]
    if timings[0] != timings[1]:
        return float("inf")
    probabilities = [[list(e["probabilities"].values()) for e in events] for events in runs]
    return float(np.ptp(probabilities, axis=0).max())


def compare_interpreters(options: argparse.Namespace) -> int:
    interpreters = options.python or [prepare_debian_python(name) for name in ("armhf", "arm64")]
    platforms = [
        subprocess.check_output([python, "-c", PLATFORM_SCRIPT], text=True).strip()
        for python in interpreters
    ]
    max_difference = 0.0
    for model in options.model or BUNDLED_MODELS:
        encoder_directory = find_encoder_directory(model)
        for sample_rate in options.rate or ([SAMPLE_RATE] if encoder_directory else SAMPLE_RATES):
            pcm = concatenate_pcm(options.files, sample_rate)
            if encoder_directory:
                pcm = pcm[: 2 * round(options.encoder_seconds * sample_rate)]
            inputs = pcm, ["--rate", str(sample_rate), "--model", model], encoder_directory
            expected = run_listener(Path(sys.executable), *inputs)
            if not expected:
                raise SerError("no speech was detected, so there is nothing to compare")
            for platform, python in zip(platforms, interpreters, strict=True):
                difference = compute_max_difference(expected, run_listener(python, *inputs))
                summary = "labels or times DIFFER"
                if np.isfinite(difference):
                    summary = f"same labels and times, probabilities within {difference:.1e}"
                title = f"{model}, {platform}, {sample_rate} Hz, {len(expected)} events"
                print(f"{title}: {summary}", flush=True)
                max_difference = max(max_difference, difference)
    passed = max_difference <= PROBABILITY_TOLERANCE
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", type=Path, default=[EXAMPLE_PATH], help="speech to score")
    add("--model", action="append", help="a name or model.npz, repeatable (default: all bundled)")
    add("--encoder-seconds", type=float, default=2, help="the audio that an encoder scores")
    add("--rate", type=int, action="append", help=f"in Hz, repeatable (default: {SAMPLE_RATES})")
    add("--python", type=Path, action="append", help="an interpreter to check instead of Debian's")
    options = parser.parse_args(arguments)
    return run_command("check_arm", lambda: compare_interpreters(options))


if __name__ == "__main__":
    sys.exit(main())
