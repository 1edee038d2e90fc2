"""Diarizes the mono mix of a two-channel call, and compares the result with the channels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import soundfile

from edge_ser.calls.channels.scoring import score_call
from edge_ser.calls.config import ScoringConfig
from edge_ser.calls.records import CallDirection, CallScores
from edge_ser.dsp.framing import HOP_LENGTH, SAMPLE_RATE, split_frames
from edge_ser.dsp.pitch import track_pitch
from edge_ser.dsp.segment import Segment
from edge_ser.recognizer import Recognizer
from edge_ser.results import Event
from edge_ser.typing import BoolArray, FloatArray
from edge_ser.vad.stream import detect_speech
from edge_ser_train.augment.effects import TELEPHONE_SAMPLE_RATE, compute_active_level
from tools.benchmarks.dialogues import AGENT, CUSTOMER

BOTH_SPEAKERS = ScoringConfig(channel_names=("customer", "agent"), first_speaker=AGENT)
CUSTOMER_ONLY = replace(BOTH_SPEAKERS, channel=CUSTOMER, single_speaker=True)
_MIN_SPEECH_POWER_RATIO = 10 ** (-24 / 10)
_MIN_FEMALE_F0_HZ = 160


class CustomerResult(NamedTuple):
    """A run with `--channel customer`, as masks of 10 ms frames. `reference` has a row per side."""

    reference: BoolArray
    scored: BoolArray
    flags: set[str]

    @property
    def is_swapped(self) -> bool:
        frame_counts = (self.reference & self.scored).sum(axis=1)
        return bool(frame_counts[AGENT] > frame_counts[CUSTOMER])


class DiarizationResult(NamedTuple):
    """`hypothesis` has a row per side, and comes from a run without `--channel`."""

    customer: CustomerResult
    hypothesis: BoolArray
    is_same_sex: bool

    @property
    def non_overlapped(self) -> BoolArray:
        return self.customer.reference & ~self.customer.reference[::-1]


def score_samples(
    samples: FloatArray,
    recognizer: Recognizer,
    config: ScoringConfig,
    direction: CallDirection = CallDirection.INBOUND,
) -> CallScores:
    """Score telephone-band 16 kHz samples as an 8 kHz file."""
    with TemporaryDirectory() as directory:
        path = Path(directory) / "call.wav"
        decimated = samples[:: SAMPLE_RATE // TELEPHONE_SAMPLE_RATE]
        soundfile.write(path, decimated, TELEPHONE_SAMPLE_RATE, "FLOAT")
        return score_call((path,), recognizer, config, direction)


def find_reference_speech(call: FloatArray) -> BoolArray:
    """Return each side's speech, shape (2, frame_count). `call` has shape (sample_count, 2)."""
    masks = [
        _make_frame_mask(detect_speech(side, SAMPLE_RATE), len(call) // HOP_LENGTH)
        & _find_loud_frames(side)
        for side in call.T
    ]
    return np.array(masks)


def evaluate_customer(
    call: FloatArray,
    reference: BoolArray,
    recognizer: Recognizer,
    direction: CallDirection = CallDirection.INBOUND,
) -> CustomerResult:
    scores = score_samples(call.sum(axis=1), recognizer, CUSTOMER_ONLY, direction)
    events = [event for channel in scores.channels for event in channel.segments]
    scored = _make_frame_mask(events, reference.shape[1])
    return CustomerResult(reference, scored, set(map(str, scores.flags)))


def evaluate_call(call: FloatArray, recognizer: Recognizer) -> DiarizationResult:
    """Evaluate a call in which the agent speaks first, with and without `--channel customer`."""
    reference = find_reference_speech(call)
    hypothesis = np.zeros_like(reference)
    scores = score_samples(call.sum(axis=1), recognizer, BOTH_SPEAKERS)
    if scores.diarized:
        for channel in scores.channels:
            hypothesis[channel.channel] = _make_frame_mask(channel.segments, reference.shape[1])
    is_same_sex = len(set(map(_has_high_pitch, call.T, reference))) == 1
    customer = evaluate_customer(call, reference, recognizer)
    return DiarizationResult(customer, hypothesis, is_same_sex)


def compute_customer_metrics(results: Sequence[CustomerResult]) -> dict[str, float]:
    """Return percentages of the pooled frames, and counts of calls."""
    reference = np.hstack([result.reference for result in results])
    scored = np.hstack([result.scored for result in results])
    return {
        "call_count": len(results),
        "customer_recall": _compute_percentage(scored, reference[CUSTOMER]),
        "agent_leakage": _compute_percentage(reference[AGENT], scored & reference.any(axis=0)),
        "swapped": sum(result.is_swapped for result in results),
        "not_scored": sum(not result.scored.any() for result in results),
        **Counter(sorted(flag for result in results for flag in result.flags)),
    }


def compute_metrics(results: Sequence[DiarizationResult]) -> dict[str, float]:
    non_overlapped = np.hstack([result.non_overlapped for result in results])
    hypothesis = np.hstack([result.hypothesis for result in results])
    return {
        "call_count": len(results),
        "correct_speaker": _compute_percentage(hypothesis, non_overlapped),
        "speaker_confusion": _compute_percentage(hypothesis[::-1], non_overlapped),
    } | compute_customer_metrics([result.customer for result in results])


def _compute_percentage(mask: BoolArray, population: BoolArray) -> float:
    return round(100 * int((mask & population).sum()) / max(int(population.sum()), 1), 1)


def _make_frame_mask(spans: Iterable[Segment | Event], frame_count: int) -> BoolArray:
    mask = np.zeros(frame_count, bool)
    for span in spans:
        start, end = (round(time * SAMPLE_RATE / HOP_LENGTH) for time in (span.start, span.end))
        mask[start:end] = True
    return mask


def _find_loud_frames(samples: FloatArray) -> BoolArray:
    frame_powers = split_frames(samples, HOP_LENGTH, HOP_LENGTH).var(axis=1)
    powers = np.convolve(frame_powers, np.ones(5) / 5, "same")
    return powers > compute_active_level(samples) ** 2 * _MIN_SPEECH_POWER_RATIO


def _has_high_pitch(samples: FloatArray, frame_mask: BoolArray) -> bool:
    """Threshold the median F0, as a proxy for the speaker's sex, which the corpora omit."""
    speech = samples[np.flatnonzero(np.repeat(frame_mask, HOP_LENGTH))]
    if not len(speech):
        return False
    track = track_pitch(Segment(speech).samples, 4 * HOP_LENGTH)
    return bool(np.median(track.f0_hz[track.voiced].tolist() or [0]) > _MIN_FEMALE_F0_HZ)
