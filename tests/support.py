"""Helpers for tests in several directories."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
SPEECH_PATH = ROOT / "examples/synthetic-speech.wav"


def require(condition, reason):
    """Skip the test unless `condition` is true. With SER_REQUIRE_ALL set, fail it instead."""
    if condition:
        return
    if os.environ.get("SER_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def find_program(name):
    """Return the path of a system program that the test requires."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    require(path, f"{name} is not installed")
    return path


def get_command_path(name):
    """Return the path of an edge-ser command in the environment under test."""
    return str(Path(sys.executable).parent / name)


def generate_tone(frequency_hz, sample_rate=16000, duration_seconds=1.0):
    sample_indices = np.arange(int(sample_rate * duration_seconds))
    return np.sin(2 * np.pi * frequency_hz * sample_indices / sample_rate).astype(np.float32)


def generate_noise(duration_seconds, rms):
    """Return the same white noise on every call, at 16 kHz."""
    sample_count = int(16000 * duration_seconds)
    return np.random.default_rng(0).normal(0, rms, sample_count).astype(np.float32)
