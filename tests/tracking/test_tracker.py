"""`CallTracker`, against `ser-score` and the file methods on the same audio."""

import gc
import io
import json
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from edge_ser import Alert, CallEvent, CallTracker, Recognizer, SerError, StateChange
from edge_ser.audio import read_audio
from edge_ser.cli.score import main as run_score
from edge_ser.dsp.resample import resample
from edge_ser.model.agitation import NEUTRAL_AGITATION
from edge_ser.tracking.priority import RunningPriority, SegmentNegativity, compute_priority
from support import SPEECH_PATH

RATE = 16000


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer()


@pytest.fixture(scope="module")
def speech():
    samples, rate = read_audio(SPEECH_PATH)
    return np.pad(resample(samples[:, 0].copy(), rate), RATE // 2) / 2


def track_chunks(tracker, chunks):
    return [result for chunk in chunks for result in tracker.feed(chunk)] + tracker.flush()


def select_results(results, result_type):
    return [result for result in results if isinstance(result, result_type)]


def split_chunks(content, length):
    return [content[start : start + length] for start in range(0, len(content), length)]


def encode_raw(samples, subtype):
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, subtype, "LITTLE", "RAW")
    return file.getvalue()


def set_negativities(monkeypatch, negativities):
    """Give the next segments `negativities`, and later ones that of neutral speech."""
    values = iter(negativities)
    monkeypatch.setattr(
        "edge_ser.tracking.priority.compute_agitation", lambda _: next(values, NEUTRAL_AGITATION)
    )


@pytest.mark.parametrize("negative_labels", [(), ("sad",)])
def test_final_priority_equals_ser_score_after_retraction(
    recognizer, speech, tmp_path, capsys, negative_labels
):
    # The first speech is 50 dB quieter, so it later proves to be background.
    samples = np.concatenate([speech / 300, *[speech] * 4])
    soundfile.write(path := tmp_path / "call.wav", samples, RATE, "FLOAT")
    options = ["--format=jsonl", "--show=calls", f"--negative={','.join(negative_labels)}"]
    assert run_score([str(path), *options]) == 0
    row = json.loads(capsys.readouterr().out)

    tracker = CallTracker(recognizer, RATE, negative_labels=negative_labels)
    events = select_results(track_chunks(tracker, split_chunks(samples, 320)), CallEvent)
    assert tracker.priority == events[-1].priority == row["priority"]
    expected = recognizer.file_events(path)
    assert len(events) > len(expected) > 0
    for event, file_event in zip(events[-len(expected) :], expected, strict=True):
        assert vars(file_event).items() <= vars(event).items()


@pytest.mark.parametrize(
    ("encoding", "subtype"),
    [("mulaw", "ULAW"), ("alaw", "ALAW"), ("s16", "PCM_16"), ("s24", "PCM_24"), ("f32", "FLOAT")],
)
def test_bytes_split_inside_samples_equal_decoded_samples(recognizer, speech, encoding, subtype):
    content = encode_raw(speech, subtype)
    raw_format = {"samplerate": RATE, "channels": 1, "format": "RAW", "subtype": subtype}
    samples, _ = soundfile.read(io.BytesIO(content), dtype="float32", **raw_format)
    chunks = split_chunks(content, 1001)
    expected = track_chunks(CallTracker(recognizer, RATE), [samples])
    assert expected
    assert track_chunks(CallTracker(recognizer, RATE, encoding), chunks) == expected
    stream_events = track_chunks(recognizer.stream(RATE, encoding), chunks)
    assert stream_events == track_chunks(recognizer.stream(RATE), [samples])


def test_invalid_input_raises_error_that_names_cause(recognizer):
    with pytest.raises(SerError, match=r"encoding must be one of u8, s16.*not 'opus'"):
        CallTracker(recognizer, RATE, "opus")
    with pytest.raises(SerError, match="not bytes"):
        CallTracker(recognizer, RATE).feed(bytes(320))
    with pytest.raises(SerError, match="the model's labels are"):
        CallTracker(recognizer, RATE, negative_labels=["livid"])


def test_state_returns_to_idle_independently_of_chunking(recognizer, speech):
    samples = np.concatenate([speech, np.zeros(8 * RATE, np.float32), speech])
    whole, chunked = (
        track_chunks(CallTracker(recognizer, RATE, idle_seconds=6), split_chunks(samples, length))
        for length in (len(samples), 317)
    )
    assert whole == chunked
    changes = select_results(whole, StateChange)
    (idle,) = [change for change in changes if change.state == "idle"]
    last_end = max(e.end for e in select_results(whole, CallEvent) if e.end < idle.seconds)
    assert 6 <= idle.seconds - last_end < 6.5
    assert changes[-1].state != "idle"


def test_skip_advances_clock_and_resets_state(recognizer, speech):
    tracker = CallTracker(recognizer, RATE)
    tracker.feed(speech)
    assert tracker.skip(60 * RATE)[-1] == StateChange(tracker.seconds, "idle")
    assert track_chunks(tracker, [speech])[0].start > 60


def test_sustained_anger_alerts_once_during_call(recognizer, speech, monkeypatch):
    set_negativities(monkeypatch, [1.0] * 100)
    tracker = CallTracker(recognizer, RATE)
    assert select_results(tracker.feed(np.tile(speech, 4)), Alert) == [tracker.alert]
    assert tracker.alert.priority == 1
    assert not select_results(tracker.flush(), Alert)


@pytest.mark.parametrize(("repeat_count", "alert_count"), [(0, 1), (4, 0)])
def test_brief_first_segment_alerts_only_if_call_ends(
    recognizer, speech, monkeypatch, repeat_count, alert_count
):
    set_negativities(monkeypatch, [1.0])
    tracker = CallTracker(recognizer, RATE)
    results = tracker.feed(np.pad(speech[: 3 * RATE // 2], (0, RATE)))
    assert tracker.worth_hearing
    results += tracker.feed(np.tile(speech, repeat_count))
    assert not select_results(results, Alert)
    assert len(select_results(tracker.flush(), Alert)) == alert_count


# Each segment's pause, duration and negativity, and the offsets of earlier ones that it retracts.
STEPS = st.tuples(
    st.floats(0, 3), st.floats(0.2, 5), st.floats(0, 1), st.lists(st.integers(0, 9), max_size=2)
)


@given(st.lists(STEPS, min_size=30, max_size=60))
def test_running_priority_equals_priority_of_remaining_segments(steps):
    running, segments, retracted, end = RunningPriority(30), [], set(), 0
    for pause, duration, negativity, offsets in steps:
        start, end = end + pause, end + pause + duration
        segments.append(SegmentNegativity(start, end, negativity))
        candidates = [segment.start for segment in segments[::-1] if segment.start > start - 30]
        starts = {candidates[offset] for offset in offsets if offset < len(candidates)}
        running.add_segment(segments[-1], starts)
        retracted |= starts
        remaining = [segment for segment in segments if segment.start not in retracted]
        expected = compute_priority(remaining)[0] if remaining else None
        assert running.value == pytest.approx(expected, abs=1.1e-4)


def test_running_priority_memory_is_bounded():
    running, block_counts = RunningPriority(600), []
    for index in range(1500):
        running.add_segment(SegmentNegativity(3.0 * index, 3.0 * index + 2, 0.5), ())
        if index in (499, 1499):
            gc.collect()
            block_counts.append(sys.getallocatedblocks())
    assert block_counts[1] - block_counts[0] < 500


def test_file_methods_read_open_binary_file(recognizer):
    with SPEECH_PATH.open("rb") as file:
        assert recognizer.predict_file(file) == recognizer.predict_file(SPEECH_PATH)
        assert recognizer.file_events(file) == recognizer.file_events(SPEECH_PATH)
