"""Scoring of mono calls with diarization."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from edge_ser import Recognizer
from edge_ser.audio import read_audio
from edge_ser.calls.channels.scoring import score_call
from edge_ser.calls.records import CallDirection
from edge_ser.diarization import diarizer
from edge_ser.vad.detector import SpeechDetector
from edge_ser_train.augment.effects import simulate_telephone
from edge_ser_train.augment.recordings import load_recordings
from tools.benchmarks.dialogues import (
    AGENT,
    make_turns,
    normalise_level,
    render_call,
    trim_silence,
)
from tools.benchmarks.diarization_metrics import (
    BOTH_SPEAKERS,
    CUSTOMER_ONLY,
    compute_metrics,
    evaluate_call,
)
from tools.recipes.speaker_embedding.speakers import group_files_by_speaker, is_held_out

SAMPLE_RATE = 8000
NO_DIARIZATION = replace(BOTH_SPEAKERS, first_speaker=None)


class SpyRecognizer(Recognizer):
    """Records the span of every segment that reaches the model."""

    def __init__(self):
        super().__init__()
        self.spans = []

    def predict_segments(self, segments):
        self.spans += [(segment.start, segment.end) for segment in segments]
        return super().predict_segments(segments)


@pytest.fixture
def score_audio(tmp_path):
    def score_audio(
        samples, config=BOTH_SPEAKERS, recognizer=None, direction=CallDirection.INBOUND
    ):
        soundfile.write(tmp_path / "call.wav", samples, SAMPLE_RATE)
        return score_call((tmp_path / "call.wav",), recognizer or Recognizer(), config, direction)

    return score_audio


@pytest.fixture(scope="module")
def turns(sentences):
    """Alternating turns. The agent, on channel 1, speaks first."""
    return [(1 - index % 2, samples) for index, samples in enumerate(sentences)]


@pytest.fixture(scope="module")
def held_out_speech(data_directory):
    """Twelve held-out speakers by telephone, without the first 3 s, which are often a title."""
    paths_by_speaker = group_files_by_speaker(data_directory / "librispeech")
    paths = [paths[0] for speaker, paths in paths_by_speaker.items() if is_held_out(speaker)]
    clips = [simulate_telephone(trim_silence(clip)[48000:]) for clip in load_recordings(paths)]
    return [normalise_level(clip) for clip in clips if len(clip) > 9 * 16000][:12]


def compute_overlap_seconds(spans, turn_spans, speaker):
    return sum(
        max(min(end, turn_end) - max(start, turn_start), 0)
        for start, end in spans
        for turn_speaker, turn_start, turn_end in turn_spans
        if turn_speaker == speaker
    )


def get_spans(channel):
    return [(event.start, event.end) for event in channel.segments]


def assert_diarized(scores, turn_spans):
    assert (scores.diarized, scores.mixed) == (True, False)
    for channel in scores.channels:
        speaker, spans = channel.channel, get_spans(channel)
        talk_time = sum(end - start for label, start, end in turn_spans if label == speaker)
        assert compute_overlap_seconds(spans, turn_spans, speaker) > 0.8 * talk_time
        assert compute_overlap_seconds(spans, turn_spans, 1 - speaker) < 0.05 * talk_time


@pytest.mark.parametrize("pause_seconds", [0.8, 0.05])
def test_first_speaker_determines_the_channels(score_audio, assemble_call, turns, pause_seconds):
    call, turn_spans = assemble_call(turns, pause_seconds=pause_seconds)
    scores = score_audio(call.sum(axis=1))
    assert_diarized(scores, turn_spans)
    assert scores.flags == {}
    swapped = score_audio(call.sum(axis=1), replace(BOTH_SPEAKERS, first_speaker=0))
    expected = [channel.segments for channel in reversed(scores.channels)]
    assert [channel.segments for channel in swapped.channels] == expected


def test_agent_speech_never_reaches_the_model(score_audio, assemble_call, turns):
    (call, turn_spans), recognizer = assemble_call(turns), SpyRecognizer()
    scores = score_audio(call.sum(axis=1), CUSTOMER_ONLY, recognizer)
    assert_diarized(scores, turn_spans)
    assert [get_spans(channel) for channel in scores.channels] == [recognizer.spans]
    assert compute_overlap_seconds(recognizer.spans, turn_spans, AGENT) == 0


def test_stereo_is_diarized_only_if_it_has_a_single_source(score_audio, assemble_call, turns):
    call, turn_spans = assemble_call(turns)
    assert_diarized(score_audio(np.outer(call.sum(axis=1), [0, 1])), turn_spans)
    assert score_audio(call) == score_audio(call, NO_DIARIZATION)


def test_single_speaker_is_flagged_and_not_split(score_audio, assemble_call, turns):
    mix, recognizer = assemble_call(turns[::2] * 2)[0].sum(axis=1), SpyRecognizer()
    scores = score_audio(mix, CUSTOMER_ONLY, recognizer)
    assert (scores.channels, list(scores.flags), recognizer.spans) == ([], ["one_voice"], [])
    assert replace(score_audio(mix), flags={}) == score_audio(mix, NO_DIARIZATION)


def test_silence_has_no_segment_and_no_flag(score_audio):
    scores = score_audio(np.zeros(3 * SAMPLE_RATE), CUSTOMER_ONLY)
    assert ([channel.segments for channel in scores.channels], scores.flags) == ([[]], {})


@pytest.mark.parametrize("burst_seconds", [0.01, 0.4])
def test_noise_burst_is_not_the_first_speaker(
    score_audio, assemble_call, turns, monkeypatch, burst_seconds
):
    monkeypatch.setattr(SpeechDetector, "is_speech", lambda *_: True)
    length = round(burst_seconds * SAMPLE_RATE)
    burst = np.random.default_rng(0).normal(0, 0.1, length) * np.exp(np.linspace(0, -3, length))
    call, turn_spans = assemble_call([(0, burst), *turns])
    assert_diarized(score_audio(call.sum(axis=1), CUSTOMER_ONLY), turn_spans[1:])


def test_undetected_first_turn_is_flagged(score_audio, assemble_call, turns, monkeypatch):
    call, turn_spans = assemble_call(turns * 2)
    _, _, first_end = turn_spans[0]
    monkeypatch.setattr(SpeechDetector, "is_speech", lambda _, segment: segment.start > first_end)
    scores = score_audio(call.sum(axis=1), CUSTOMER_ONLY)
    assert (scores.channels, list(scores.flags)) == ([], ["first_speaker"])


@pytest.mark.parametrize("has_hello", [False, True])
@pytest.mark.parametrize("direction", [CallDirection.INBOUND, CallDirection.OUTBOUND])
def test_call_is_scored_only_if_its_opening_fits_its_direction(
    score_audio, assemble_call, turns, has_hello, direction
):
    hello = [(0, turns[1][1][:6400])] if has_hello else []
    call, turn_spans = assemble_call(hello + turns)
    scores = score_audio(call.sum(axis=1), CUSTOMER_ONLY, direction=direction)
    if has_hello == (direction is CallDirection.OUTBOUND):
        assert_diarized(scores, turn_spans)
    else:
        assert (scores.channels, list(scores.flags)) == ([], ["first_speaker"])
        assert score_audio(call.sum(axis=1), direction=direction).mixed


@pytest.mark.parametrize("direction", [CallDirection.INBOUND, CallDirection.OUTBOUND])
def test_exchange_of_hellos_is_not_scored(score_audio, assemble_call, turns, direction):
    hellos = [(0, turns[3][1][:6400]), (1, turns[0][1][:6400])]
    call, _ = assemble_call(hellos + turns[1:] + turns)
    scores = score_audio(call.sum(axis=1), CUSTOMER_ONLY, direction=direction)
    assert (scores.channels, list(scores.flags)) == ([], ["first_speaker"])


def test_recorded_call_with_hello_is_not_scored(data_directory):
    path = data_directory / "failing-calls/customer-says-hello.opus"
    scores = score_call((path,), Recognizer(), CUSTOMER_ONLY)
    assert (scores.channels, list(scores.flags)) == ([], ["first_speaker"])


def test_internal_call_has_no_customer(score_audio, conversation):
    scores = score_audio(conversation, CUSTOMER_ONLY, direction=CallDirection.INTERNAL)
    assert (scores.channels, list(scores.flags)) == ([], ["internal_call"])


@pytest.mark.parametrize(("repeat_count", "cause"), [(3, "its files last"), (1, "take turns")])
def test_unrelated_mixes_are_not_scored_as_sides(
    assemble_call, turns, tmp_path, repeat_count, cause
):
    paths = tmp_path / "in.wav", tmp_path / "out.wav"
    soundfile.write(paths[0], assemble_call(turns)[0].sum(axis=1), SAMPLE_RATE)
    reordered = [turns[index] for index in (1, 0, 3, 2)] * repeat_count
    other_call, _ = assemble_call(reordered, pause_seconds=0.4)
    soundfile.write(paths[1], other_call.sum(axis=1), SAMPLE_RATE)
    scores = score_call(paths, Recognizer(), CUSTOMER_ONLY)
    assert scores.channels == []
    assert cause in scores.flags["unrelated_sides"]


def test_retracted_background_is_not_a_speaker(score_audio, assemble_call, turns):
    call, turn_spans = assemble_call([(0, 0.01 * turns[1][1]), *turns], noise_level=1e-5)
    assert_diarized(score_audio(call.sum(axis=1), CUSTOMER_ONLY), turn_spans[1:])


@pytest.mark.memory
def test_long_call_keeps_labels_in_bounded_memory(score_audio, assemble_call, turns, monkeypatch):
    monkeypatch.setattr(diarizer, "BLOCK_SECONDS", 25)
    recognizer, peak_bytes = Recognizer(), []
    for repeat_count in (8, 32):
        call, turn_spans = assemble_call(turns * repeat_count)
        mix = (call.sum(axis=1) * 32767).astype(np.int16)
        tracemalloc.start()
        scores = score_audio(mix, BOTH_SPEAKERS, recognizer)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert_diarized(scores, turn_spans)
    assert peak_bytes[1] < 1.3 * peak_bytes[0]


def test_held_out_speakers_are_diarized(held_out_speech):
    rng, recognizer = np.random.default_rng(0), Recognizer()
    calls = (render_call(make_turns(*pair, rng), rng) for pair in pairwise(held_out_speech))
    metrics = compute_metrics([evaluate_call(call, recognizer) for call in calls])
    assert metrics["correct_speaker"] > 85
    assert metrics["customer_recall"] > 75
    assert metrics["agent_leakage"] < 6


def test_overlapped_speech_is_mostly_excluded(held_out_speech):
    rng, recognizer, scored_fractions = np.random.default_rng(0), Recognizer(), []
    for agent, customer in pairwise(held_out_speech[:8]):
        call = render_call(make_turns(agent[:-40000], customer[:-40000], rng), rng)
        overlap = 0.04 * np.column_stack([customer[-40000:], agent[-40000:]])
        result = evaluate_call(np.vstack([call, overlap]), recognizer)
        if result.customer.scored.any():
            scored_fractions.append(result.customer.scored[-250:].mean())
    assert np.mean(scored_fractions) < 0.35


def test_recorded_greeting_is_flagged_or_assigned_to_agent(held_out_speech):
    rng, recognizer, passed = np.random.default_rng(0), Recognizer(), []
    for index in range(len(held_out_speech) - 2):
        greeting, agent, customer = held_out_speech[index : index + 3]
        turns = [(AGENT, greeting[:80000]), *make_turns(agent, customer, rng)]
        result = evaluate_call(render_call(turns, rng), recognizer)
        is_flagged = bool(result.customer.flags & {"first_speaker", "third_voice"})
        passed.append(is_flagged or compute_metrics([result])["agent_leakage"] < 6)
    assert np.mean(passed) >= 0.9


def test_command_diarizes_recorded_call_and_writes_only_customer(
    ser_score, data_directory, tmp_path
):
    stereo_path = data_directory / "calls/auto-repairs-caller-left-agent-right.flac"
    output_directory = tmp_path / "out"
    soundfile.write(tmp_path / "mono.wav", read_audio(stereo_path)[0].mean(axis=1), SAMPLE_RATE)
    options = ["--names", "customer,agent", "--first-speaker", "agent", "--channel", "customer"]
    ser_score(tmp_path, stereo_path, *options, "--out", output_directory, "--clips")
    rows = ser_score.read_table(output_directory / "calls.csv")
    assert [(row["speaker"], row["status"]) for row in rows] == [("customer", "ok")] * 2
    assert float(rows[0]["talk_time"]) == pytest.approx(float(rows[1]["talk_time"]), rel=0.15)
    segment_rows = ser_score.read_table(output_directory / "segments.csv")
    assert {row["speaker"] for row in segment_rows} == {"customer"}
    assert "mono.wav" in (output_directory / "report.html").read_text(encoding="utf-8")
