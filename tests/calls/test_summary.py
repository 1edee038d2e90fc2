from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser.calls.config import ReportConfig
from edge_ser.calls.records import Call, CallScores, ChannelScores
from edge_ser.calls.summary import CallSummary, rank_calls, summarise_call
from edge_ser.model.loading import load_model
from edge_ser.results import CIRCUMPLEX_COORDINATES, Event
from edge_ser.tracking.priority import Ranking

CONFIG = ReportConfig(("angry", "neutral", "sad"), Ranking(("angry", "sad")))


def make_event(start, end, angry, sad=0.0):
    probabilities = [angry, 1 - angry - sad, sad]
    label_index = int(np.argmax(probabilities))
    by_label = dict(zip(CONFIG.labels, probabilities, strict=True))
    return Event(CONFIG.labels[label_index], probabilities[label_index], by_label, start, end)


def summarise_segments(segments, duration):
    return summarise_call(CallScores(duration, False, [ChannelScores(0, segments)]), CONFIG)[0]


def test_summary_matches_worked_example():
    segments = [
        make_event(0, 4, 0.1),
        make_event(5, 9, 0.1),
        make_event(28, 32, 0.5, 0.2),
        make_event(36, 40, 0.9),
    ]
    summary = summarise_segments(segments, 40)
    assert (summary.talk_time, summary.turns, summary.flag) == (16, 3, "")
    assert summary.label_fractions == {"angry": 0.5, "neutral": 0.5, "sad": 0, "uncertain": 0}
    assert summary.negativity == 0.4
    assert summary.quarter_negativities == (0.1, None, 0.5, 0.7667)
    assert (summary.trend, summary.direction) == (0.6, "worsening")
    assert (summary.worst_start, summary.worst_end, summary.worst_negativity) == (36, 40, 0.9)
    window_means = np.convolve(np.repeat([0.1, 0.1, 0.5, 0.9], 4), np.ones(15) / 15, "valid")
    assert summary.priority == pytest.approx(window_means.max(), abs=1e-4)


@pytest.mark.parametrize("segment_count", [20, 100, 1000])
def test_priority_of_outburst_is_independent_of_call_duration(segment_count):
    events = [
        make_event(3 * index, 3 * index + 2.5, 0.9 if 8 <= index < 12 else 0.15)
        for index in range(segment_count)
    ]
    summary = summarise_segments(events, 3 * segment_count)
    assert summary.priority == pytest.approx((10 * 0.9 + 5 * 0.15) / 15)
    assert summary.worth_hearing


def test_default_priority_ranks_agitation_above_happiness_and_sadness():
    def summarise_emotion(emotion, negative=()):
        arousal, valence = CIRCUMPLEX_COORDINATES[emotion]
        event = replace(make_event(0, 9, 0, emotion == "sad"), arousal=arousal, valence=valence)
        info = replace(load_model().info, labels=list(CONFIG.labels))
        config = replace(CONFIG, ranking=Ranking.from_model(info, negative))
        return summarise_call(CallScores(9, False, [ChannelScores(0, [event])]), config)[0]

    order = [
        summarise_emotion(emotion) for emotion in ("angry", "fearful", "sad", "neutral", "happy")
    ]
    assert [row.priority for row in order] == sorted((row.priority for row in order), reverse=True)
    assert [row.worth_hearing for row in order] == [True, True, False, False, False]
    assert summarise_emotion("sad", ("sad",)).priority == 1


def test_rank_calls_puts_outburst_above_flat_and_brief_calls():
    outburst = [
        make_event(5 * index, 5 * index + 4, 0.95 if 50 <= index < 54 else 0.1)
        for index in range(100)
    ]
    flat = [make_event(5 * index, 5 * index + 4, 0.3) for index in range(100)]
    summaries = {
        "failed": summarise_call(CallScores(failure="broken"), CONFIG),
        "silent": [summarise_segments([], 10)],
        "flat": [summarise_segments(flat, 500)],
        "brief": [summarise_segments([make_event(1, 1.5, 0.8)], 3)],
        "outburst": [summarise_segments([], 500), summarise_segments(outburst, 500)],
    }
    results = [CallSummary(Call(name, ()), rows) for name, rows in summaries.items()]
    order = [result.call.name for result in rank_calls(results)]
    assert order == ["outburst", "brief", "flat", "silent", "failed"]
    assert 250 <= summaries["outburst"][1].worst_start < 270


def test_priority_uses_highest_negative_probability_not_sum():
    ambiguous, angry = make_event(0, 10, 0.34, 0.34), make_event(0, 10, 0.6)
    assert summarise_segments([angry], 10).priority > summarise_segments([ambiguous], 10).priority


def test_summary_weights_arousal_and_valence_by_duration():
    without_dimensions = [make_event(0, 1, 0), make_event(2, 5, 0)]
    assert (
        summarise_segments(without_dimensions, 5).arousal,
        summarise_segments(without_dimensions, 5).valence,
    ) == (None, None)
    with_dimensions = [
        replace(s, arousal=a, valence=-a)
        for s, a in zip(without_dimensions, [1, -0.2], strict=True)
    ]
    assert (
        summarise_segments(with_dimensions, 5).arousal,
        summarise_segments(with_dimensions, 5).valence,
    ) == (0.1, -0.1)


def test_summary_repeats_call_flags_on_every_row():
    flags, channels = (
        {"call_flag": "why"},
        [ChannelScores(0, [make_event(0, 1, 0)]), ChannelScores(1, [])],
    )
    rows = summarise_call(CallScores(5, False, channels, flags=flags), CONFIG)
    rows += summarise_call(CallScores(5, flags=flags), CONFIG)
    assert [(row.status, row.flag, row.reason) for row in rows] == [
        ("ok", "short call_flag", "less than 3 s of speech; why"),
        ("no_speech", "call_flag", "no speech was found; why"),
        ("not_scored", "call_flag", "why"),
    ]


def test_locate_channel_gives_no_file_channel_for_diarized_speaker():
    call = Call("mono.wav", (Path("mono.wav"),))
    assert call.locate_channel(1, CallScores(diarized=True)) == (Path("mono.wav"), None)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(2, 50), st.floats(0, 1)), min_size=1))
def test_summary_matches_brute_force_in_tenths_of_a_second(turns):
    segments, ticks = [], []
    for pause, length, angry in turns:
        segments.append(
            make_event((len(ticks) + pause) / 10, (len(ticks) + pause + length) / 10, angry)
        )
        ticks += [np.nan] * pause + [angry] * length
    ticks += [np.nan] * (-len(ticks) % 4)
    summary = summarise_segments(segments, len(ticks) / 10)
    assert summary.negativity == pytest.approx(np.nanmean(ticks), abs=1e-4)
    assert sum(summary.label_fractions.values()) == pytest.approx(1, abs=1e-3)
    for negativity, quarter in zip(
        summary.quarter_negativities, np.split(np.array(ticks), 4), strict=True
    ):
        expected = None if np.isnan(quarter).all() else pytest.approx(np.nanmean(quarter), abs=1e-4)
        assert negativity == expected
    scores = CallScores(1.0, True, [ChannelScores(0, segments, 0.5, 0.25)])
    assert CallScores.from_json(scores.to_json()) == scores
