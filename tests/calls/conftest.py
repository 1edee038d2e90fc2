import csv
import gc
import io
import json
import subprocess
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest.mock import patch

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

from edge_ser.calls.batch import run
from edge_ser.cli.score import main
from support import find_program, get_command_path

SENTENCES = [
    "I have been waiting for three weeks and nobody has called me back.",
    "Let me look at your account and see what happened to that order.",
    "The engineer was meant to come on Monday morning before nine.",
    "I am sorry about that and I will book another visit for you now.",
]


@pytest.fixture(scope="session")
def sentences(tmp_path_factory):
    """Four synthetic utterances at 8 kHz, without leading or trailing silence."""
    path = tmp_path_factory.mktemp("speech") / "sentence.wav"
    utterances = []
    for text, voice in zip(SENTENCES, ["en-us", "en+f3"] * 2, strict=True):
        subprocess.run([find_program("espeak-ng"), "-v", voice, "-w", path, text], check=True)
        samples, sample_rate = soundfile.read(path)
        utterances.append(0.5 * resample_poly(np.trim_zeros(samples), 8000, sample_rate))
    return utterances


@pytest.fixture(scope="session")
def assemble_call():
    """A function that concatenates (channel, samples) turns at 8 kHz into (call, turn spans)."""

    def assemble_call(turns, *, pause_seconds=0.8, noise_level=1e-4):
        pause_length = round(pause_seconds * 8000)
        length = 8000 + sum(len(samples) + pause_length for _, samples in turns)
        call = np.random.default_rng(length).normal(0, noise_level, (length, 2))
        spans, position = [], 8000
        for channel, samples in turns:
            call[position : position + len(samples), channel] += samples
            spans.append((channel, position / 8000, (position + len(samples)) / 8000))
            position += len(samples) + pause_length
        return call, spans

    return assemble_call


@pytest.fixture(scope="session")
def conversation(sentences, assemble_call):
    """Four turns, two on each channel, in about 18 seconds."""
    return assemble_call([(turn % 2, samples) for turn, samples in enumerate(sentences)])[0]


def score_without_workers(calls, scorer, *_):
    return ((call, scorer.score(call)) for call in calls)


def run_in_process(command, cwd="."):
    with (
        chdir(cwd),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        patch.object(run, "_dispatch_calls", score_without_workers),
        warnings.catch_warnings(action="error", category=RuntimeWarning),
    ):
        try:
            status = main(command[1:])
        except SystemExit as error:
            status = error.code
        finally:
            gc.unfreeze()
            gc.enable()
    return subprocess.CompletedProcess(command, status, stdout.getvalue(), stderr.getvalue())


class SerScore:
    """Runs the command, and checks its exit status.

    It starts a process only for --jobs, --scheduler, or `subprocess` options other than `cwd`.
    """

    def __call__(self, *arguments, status=0, **options):
        command = self.build_command(*arguments)
        if {"--jobs", "--scheduler"} & set(command) or options.keys() - {"cwd"}:
            process = subprocess.run(command, capture_output=True, text=True, **options)
        else:
            process = run_in_process(command, **options)
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode == status, process.stderr
        return process

    def build_command(self, *arguments):
        return [get_command_path("ser-score"), *map(str, arguments)]

    def run_jsonl(self, *arguments, **options):
        lines = self(*arguments, "--format", "jsonl", **options).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def summarise_calls(self, *arguments, **options):
        return self.run_jsonl(*arguments, "--show", "calls", **options)

    def read_table(self, path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


@pytest.fixture(scope="session")
def ser_score():
    return SerScore()
