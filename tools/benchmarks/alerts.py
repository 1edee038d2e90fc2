"""Measure how many simulated angry calls and routine Harper Valley calls raise an alert.

    python -m tools.benchmarks.alerts [--harper-valley CHECKOUT]

The angry calls are those of `field`, from corpora that the bundled models did not train on. The
routine calls are the callers' sides in CHECKOUT, or without it in SER_DATA's dialogues.
"""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from edge_ser import Alert, CallEvent, CallTracker, Recognizer
from edge_ser.audio import read_audio
from edge_ser.cli.common import add_model_options, create_recognizer, run_command
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.typing import FloatArray
from tools.benchmarks import field
from tools.benchmarks.harper_valley import load_call

MAX_SPEECH_SECONDS = 20
Call = tuple[FloatArray, int]


def measure_alert_delay(recognizer: Recognizer, samples: FloatArray, rate: int) -> float:
    """Return the seconds of speech before the call's alert, or infinity if it has none."""
    tracker, speech_seconds = CallTracker(recognizer, rate), 0.0
    for result in tracker.feed(samples) + tracker.flush():
        if isinstance(result, Alert):
            return speech_seconds
        if isinstance(result, CallEvent):
            speech_seconds += result.end - result.start
    return np.inf


def format_alert_rates(recognizer: Recognizer, calls: Iterable[Call]) -> str:
    delays = np.array([measure_alert_delay(recognizer, *call) for call in calls])
    return (
        f"{len(delays)} calls, {np.mean(delays <= MAX_SPEECH_SECONDS):.1%} alert within "
        f"{MAX_SPEECH_SECONDS} s of speech, {np.isfinite(delays).mean():.1%} at all"
    )


def iter_routine_calls(data_directory: Path, checkout: Path | None, count: int) -> Iterator[Call]:
    if checkout:
        for path in sorted(checkout.glob("data/transcript/[0-7]*.json"))[:count]:
            yield load_call(path)[0][:, 0], SAMPLE_RATE
    else:
        for path in sorted(data_directory.glob("dialogues/*.flac"))[:count]:
            samples, rate = read_audio(path)
            yield samples[:, 0], rate


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.getenv("SER_DATA"), required="SER_DATA" not in os.environ)
    add("--harper-valley", type=Path, metavar="CHECKOUT")
    add("--count", type=int, default=300, help="the number of routine calls")
    add("--corpora", nargs="*", default=field.ACTED_CORPORA)
    add_model_options(parser)
    options = parser.parse_args(arguments)
    recognizer = create_recognizer(options)
    for corpus in options.corpora:
        clips = field.load_acted_clips(options.data, corpus)
        calls = ((call, SAMPLE_RATE) for _, call in field.iter_acted_calls(clips, "angry"))
        print(f"angry, {corpus}: {format_alert_rates(recognizer, calls)}")
    routine_calls = iter_routine_calls(options.data, options.harper_valley, options.count)
    print(f"routine: {format_alert_rates(recognizer, routine_calls)}")
    return 0


if __name__ == "__main__":
    sys.exit(run_command("tools.benchmarks.alerts", main))
