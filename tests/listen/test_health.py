from types import SimpleNamespace

import numpy as np
import pytest

from edge_ser import Recognizer
from edge_ser.listen import session
from edge_ser.listen.health import InputFault, InputMonitor
from edge_ser.listen.source import Block

SAMPLE_RATE = 8000
NOISE = np.random.default_rng(0).standard_normal((40 * SAMPLE_RATE, 1)).astype(np.float32)


def collect_faults(samples, monitor=None, block_length=400):
    monitor = monitor or InputMonitor()
    blocks = (
        Block(samples[i : i + block_length], SAMPLE_RATE, 0.0)
        for i in range(0, len(samples), block_length)
    )
    return [fault for block in blocks if (fault := monitor.check_block(block))]


@pytest.mark.parametrize("block_length", [160, 32768])
@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (NOISE * 0.01, []),
        (NOISE * 1e-4 - 0.05, []),
        (np.hstack([NOISE * 0, NOISE * 0.01]), []),
        (NOISE * 0, [InputFault.MUTED]),
        (NOISE * 0 + 0.3, [InputFault.MUTED]),
        (np.sign(NOISE) / 32768, [InputFault.LOW_LEVEL]),
        (NOISE.clip(-1, 1), [InputFault.CLIPPING]),
        (np.hstack([NOISE * 0, NOISE.clip(-1, 1)]), [InputFault.CLIPPING]),
        (NOISE * np.nan, [InputFault.NON_FINITE]),
    ],
    ids=[
        "room",
        "i2s",
        "one channel",
        "zero",
        "constant",
        "quiet",
        "clipped",
        "one clipped",
        "nan",
    ],
)
def test_monitor_reports_each_fault_once(samples, expected, block_length):
    assert collect_faults(samples, block_length=block_length) == expected


def test_monitor_ignores_isolated_full_scale_samples():
    samples = NOISE * 0.01
    samples[:: SAMPLE_RATE // 2] = 1
    assert collect_faults(samples) == []


def test_monitor_repeats_fault_only_after_expiry():
    monitor, clipped, normal = InputMonitor(), NOISE[:SAMPLE_RATE].clip(-1, 1), NOISE * 0.01
    assert collect_faults(np.vstack([clipped, normal, clipped]), monitor) == [InputFault.CLIPPING]
    for _ in range(91):
        assert collect_faults(normal, monitor, len(normal)) == []
    assert collect_faults(clipped, monitor) == [InputFault.CLIPPING]


@pytest.mark.parametrize(("clock_times", "warning_count"), [([0, 9, 9, 10], 0), ([0, 9, 9, 18], 1)])
def test_slow_model_warning_needs_two_slow_runs(monkeypatch, caplog, clock_times, warning_count):
    monkeypatch.setattr(session, "time", SimpleNamespace(perf_counter=iter(clock_times).__next__))
    session.warn_if_too_slow(Recognizer())
    assert caplog.text.count("cannot keep up") == warning_count


def test_monitor_level_is_peak_in_decibels():
    monitor = InputMonitor()
    collect_faults(0.2 + 0.1 * np.sin(np.arange(400.0))[:, None], monitor)
    assert monitor.level_db == pytest.approx(-20, abs=0.1)
