"""Measure whose speech is scored in mono mixes of the Harper Valley calls (Wu et al., 2020).

    python -m tools.benchmarks.harper_valley CHECKOUT

CHECKOUT is a copy of github.com/cricketclub/gridspace-stanford-harper-valley. The first 300 calls
by ID are for testing. Develop on those that follow, with --start 300.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.signal import correlate

from edge_ser.audio import read_audio
from edge_ser.calls.records import CallDirection
from edge_ser.cli.common import run_command
from edge_ser.dsp.framing import HOP_LENGTH, SAMPLE_RATE, split_frames
from edge_ser.dsp.resample import resample
from edge_ser.errors import SerError
from edge_ser.recognizer import Recognizer
from edge_ser.typing import BoolArray, FloatArray
from tools.benchmarks.dialogues import CUSTOMER
from tools.benchmarks.diarization_metrics import (
    CustomerResult,
    compute_customer_metrics,
    evaluate_customer,
    find_reference_speech,
)

ROLES = ("caller", "agent")
HELLO_FRAMES, HELLO_PAUSE_FRAMES = 70, 60
MILLISECONDS_PER_FRAME = 1000 * HOP_LENGTH // SAMPLE_RATE


def load_call(transcript_path: Path) -> tuple[FloatArray, bool]:
    """Return the aligned sides, shape (sample_count, 2), and whether their files are exchanged.

    In about 3% of the calls, each side's file matches the other side's transcript.
    """
    utterances = json.loads(transcript_path.read_text("utf-8"))
    utterances_by_side = [[u for u in utterances if u["speaker_role"] == role] for role in ROLES]
    sides = []
    for role, side_utterances in zip(ROLES, utterances_by_side, strict=True):
        path = transcript_path.parents[1] / "audio" / role / f"{transcript_path.stem}.wav"
        samples, sample_rate = read_audio(path)
        delay_ms = np.median([u["offset_ms"] - u["start_ms"] for u in side_utterances] or [0])
        delay = max(round(delay_ms * SAMPLE_RATE / 1000), 0)
        sides.append(np.pad(resample(samples[:, 0].copy(), sample_rate), (delay, 0)))
    length = max(map(len, sides))
    call = np.column_stack([np.pad(side, (0, length - len(side))) for side in sides]) / 2

    levels = [np.log(split_frames(side, HOP_LENGTH, HOP_LENGTH).var(1) + 1e-6) for side in call.T]
    masks = np.zeros_like(levels)
    for mask, side_utterances in zip(masks, utterances_by_side, strict=True):
        for utterance in side_utterances:
            start = utterance["offset_ms"] // MILLISECONDS_PER_FRAME
            mask[start : start + utterance["duration_ms"] // MILLISECONDS_PER_FRAME] = 1
    peaks = np.array([[_compute_peak_correlation(a, b) for b in masks] for a in levels])
    is_exchanged = bool(peaks[::-1].trace() > peaks.trace())
    return call[:, ::-1] if is_exchanged else call, is_exchanged


def prepend_hello(call: FloatArray, reference: BoolArray) -> tuple[FloatArray, BoolArray]:
    """Start the call with the first 0.7 s in which the customer mostly speaks, and a pause."""
    speech_fractions = np.convolve(reference[CUSTOMER], np.ones(HELLO_FRAMES), "valid")
    is_onset = reference[CUSTOMER, : len(speech_fractions)] & (speech_fractions > HELLO_FRAMES / 2)
    start = int(is_onset.argmax())
    added_frames = HELLO_FRAMES + HELLO_PAUSE_FRAMES
    hello = call[start * HOP_LENGTH : (start + HELLO_FRAMES) * HOP_LENGTH, CUSTOMER]
    call = np.pad(call, ((added_frames * HOP_LENGTH, 0), (0, 0)))
    call[: len(hello), CUSTOMER] = hello
    extended = np.pad(reference, ((0, 0), (added_frames, 0)))
    extended[CUSTOMER, :HELLO_FRAMES] = reference[CUSTOMER, start : start + HELLO_FRAMES]
    return call, extended


def _compute_peak_correlation(first: FloatArray, second: FloatArray) -> float:
    first, second = first - first.mean(), second - second.mean()
    scale = np.linalg.norm(first) * np.linalg.norm(second) + 1e-9
    return float(correlate(first, second).max() / scale)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--start", type=int, default=0, help="the index of the first call")
    parser.add_argument("--count", type=int, default=300, help="the number of calls")
    options = parser.parse_args(arguments)
    paths = sorted(options.checkout.glob("data/transcript/[0-7]*.json"))
    if not (paths := paths[options.start :][: options.count]):
        raise SerError(f"{options.checkout}: has no such calls in data/transcript")

    recognizer = Recognizer()
    results: dict[str, list[CustomerResult]] = defaultdict(list)
    for path in paths:
        call, is_exchanged = load_call(path)
        reference = find_reference_speech(call)
        result = evaluate_customer(call, reference, recognizer)
        results["as recorded"].append(result)
        if is_exchanged:
            result = result._replace(reference=reference[::-1])
        results["as recorded, with the sides named by directory"].append(result)
        call, reference = prepend_hello(call, reference)
        for direction in (CallDirection.INBOUND, CallDirection.OUTBOUND):
            result = evaluate_customer(call, reference, recognizer, direction)
            results[f"hello first, {direction}"].append(result)
    for title, condition_results in results.items():
        print(f"{title}:", compute_customer_metrics(condition_results))
    return 0


if __name__ == "__main__":
    sys.exit(run_command("tools.benchmarks.harper_valley", main))
