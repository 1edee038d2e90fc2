import io
import json
import time

import pytest

from edge_ser import Event
from edge_ser.listen.levels import LEVEL_INTERVAL_SECONDS, LevelTracker
from edge_ser.listen.output import JsonLinesPrinter
from edge_ser.listen.terminal import TextPrinter


def make_event(angry_probability, arousal=None):
    probabilities = {"angry": angry_probability, "neutral": 1 - angry_probability}
    valence = None if arousal is None else -arousal
    return Event(
        "angry", angry_probability, probabilities, 0, 0.6, arousal=arousal, valence=valence
    )


def compute_levels(provisional):
    tracker = LevelTracker(iter(provisional).__next__)
    return [
        tracker.update_level(LEVEL_INTERVAL_SECONDS * index) for index in range(len(provisional))
    ]


def test_tracker_moves_halfway_and_resets_after_speech():
    calm, angry = make_event(0, -1), make_event(1, 1)
    levels = compute_levels([None, calm, angry, angry, *[None] * 4, calm])
    assert levels[0] is None
    assert [level.arousal for level in levels[1:4]] == [-1, 0, 0.5]
    assert (levels[3].valence, levels[3].probabilities) == (-0.5, {"angry": 0.75, "neutral": 0.25})
    assert [level and level.speech for level in levels[4:]] == [True, True, False, None, True]
    assert levels[-1].arousal == -1


def test_tracker_shows_event_between_updates():
    tracker = LevelTracker(lambda: None)
    tracker.add_event(make_event(1))
    assert tracker.update_level(0.25).probabilities["angry"] == 1


def test_tracker_rate_limits_slow_model(monkeypatch):
    calls = []
    monkeypatch.setattr(time, "thread_time", lambda: 0.5 * len(calls))
    tracker = LevelTracker(lambda: calls.append(True) or make_event(1))
    assert all(tracker.update_level(LEVEL_INTERVAL_SECONDS * index).speech for index in range(40))
    assert len(calls) == 6  # every two seconds, and once from the initial credit


@pytest.mark.parametrize(
    ("arousal", "text"), [(None, "angry    90%\n"), (0.5, "90%  arousal +0.50  valence -0.50\n")]
)
def test_printers_format_level_with_and_without_arousal(arousal, text):
    [level] = compute_levels([make_event(0.9, arousal)])
    json_stream, text_stream = io.StringIO(), io.StringIO()
    JsonLinesPrinter(json_stream, "levels").on_level(level, 0)
    TextPrinter(text_stream, "levels").on_level(level, 0)
    assert json.loads(json_stream.getvalue())["arousal"] == arousal
    assert text_stream.getvalue().endswith(text)
