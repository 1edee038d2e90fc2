"""Detection of channels that derive from one signal, and calls with a file for each side."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import fftconvolve, resample_poly

from edge_ser import Recognizer
from edge_ser.audio import Recording, read_audio
from edge_ser.calls.channels.scoring import score_call
from edge_ser.calls.channels.segmentation import ChannelSegmenter
from edge_ser.calls.channels.single_source import find_single_source
from edge_ser.calls.channels.windows import Window, iter_windows
from edge_ser.calls.config import ScoringConfig
from edge_ser.calls.records import CallScores, ChannelScores
from edge_ser.vad.detector import SpeechDetector

SAMPLE_RATE = 8000
CUSTOMER_ONLY = ScoringConfig(channel_names=("customer", "agent"), channel=0, single_speaker=True)


@pytest.fixture
def score_files(tmp_path):
    """A function that scores a call whose files are each None, samples, or (samples, rate)."""

    def score_files(*files, config=None, recognizer=None):
        paths = [None] * len(files)
        for index, file in enumerate(files):
            if file is not None:
                samples, sample_rate = file if isinstance(file, tuple) else (file, SAMPLE_RATE)
                paths[index] = tmp_path / f"{index}.wav"
                soundfile.write(paths[index], samples, sample_rate)
        return score_call(tuple(paths), recognizer or Recognizer(), config or ScoringConfig())

    return score_files


def apply_delay(samples, delay_seconds):
    return np.pad(samples, (round(delay_seconds * SAMPLE_RATE), 0))[: len(samples)]


def apply_reverb(samples, seed):
    decay = np.exp(-np.arange(SAMPLE_RATE) / 1000)
    response = np.random.default_rng(seed).normal(size=SAMPLE_RATE) * decay
    return fftconvolve(samples, response / np.linalg.norm(response))[: len(samples)] / 2


def get_spans(channel):
    return np.array([(event.start, event.end) for event in channel.segments])


def find_source(left, right):
    call = np.column_stack([left, right]).astype(np.float32)
    windows = iter_windows(Recording(SAMPLE_RATE, 2, lambda: iter([call])))
    return find_single_source(windows, [ChannelSegmenter(row, SAMPLE_RATE) for row in (0, 1)])


# Each maps two speakers' samples to a left and a right channel.
STEREO_MIXES = {
    "silent right": lambda a, b: (a + b, 0 * a),
    "noise on the left": lambda a, b: (np.random.default_rng(0).normal(0, 1e-3, len(a)), a + b),
    "duplicate delayed 0.25 ms": lambda a, b: (a + b, apply_delay(a + b, 0.00025)),
    "duplicate at -15 dB": lambda a, b: (a + b, 0.178 * (a + b)),
    "panned": lambda a, b: (0.6 * a + 0.4 * b, 0.4 * a + 0.6 * b),
    "reverberant": lambda a, b: (apply_reverb(a + b, 1), apply_reverb(a + b, 2)),
    "dry and wet": lambda a, b: (a + b, apply_reverb(a + b, 2)),
    "mix and agent": lambda a, b: (a + b, b),
}


@pytest.mark.parametrize("mix_name", STEREO_MIXES)
def test_stereo_mix_is_rejected_before_inference(score_files, conversation, mix_name):
    call, unusable_recognizer = np.column_stack(STEREO_MIXES[mix_name](*conversation.T)), object()
    for samples in (call, np.tile(call, (3, 1))):  # One window, and several.
        scores = score_files(samples, config=CUSTOMER_ONLY, recognizer=unusable_recognizer)
        assert "speakers are mixed" in scores.failure
    scores = score_files(call)
    assert scores.mixed
    assert any(channel.segments for channel in scores.channels)


@settings(max_examples=20, deadline=None)
@given(st.floats(-40, 40), st.floats(0, 0.7))
def test_find_single_source_selects_the_louder_duplicate(conversation, gain_db, delay_seconds):
    mix = conversation.sum(axis=1)
    source = find_source(mix, apply_delay(mix, delay_seconds) * 10 ** (gain_db / 20))
    assert source.duplicates == {1 - source.channel}
    assert abs(gain_db) < 12 or source.channel == (gain_db > 0)


@settings(max_examples=20, deadline=None)
@given(st.floats(-60, -12), st.floats(0, 0.7), st.floats(0, 0.7))
def test_find_single_source_tolerates_echo(conversation, echo_db, left_delay, right_delay):
    (left, right), gain = conversation.T, 10 ** (echo_db / 20)
    left_echo, right_echo = apply_delay(right, left_delay), apply_delay(left, right_delay)
    assert find_source(left + gain * left_echo, right + gain * right_echo) is None


def test_recorded_calls_have_two_sides_and_their_mix_is_rejected(data_directory):
    for path in [
        *data_directory.glob("dialogues/*.flac"),
        *data_directory.glob("calls/*left*.flac"),
    ]:
        left, right = read_audio(path)[0].T
        assert find_source(left, right) is None
        assert find_source(left + 0.1 * apply_delay(right, 0.2), right + 0.1 * left) is None
    paths = (data_directory / "failing/mixed-left-dead-right.flac",)
    assert "speakers are mixed" in score_call(paths, Recognizer(), CUSTOMER_ONLY).failure


def test_call_is_scored_from_start_when_second_side_speaks_late(score_files, conversation):
    call = np.concatenate([np.tile(conversation * [1, 0], (4, 1)), conversation])
    (customer,) = score_files(call, config=CUSTOMER_ONLY).channels
    (expected,) = score_files(call[:, 0]).channels
    assert get_spans(customer) == pytest.approx(get_spans(expected), abs=0.1)


def test_short_recording_is_segmented_once_with_the_same_result(
    score_files, conversation, monkeypatch
):
    starts, is_speech = [], SpeechDetector.is_speech
    monkeypatch.setattr(
        SpeechDetector, "is_speech", lambda self, s: starts.append(s.start) or is_speech(self, s)
    )
    scores = score_files(conversation)
    assert len(starts) == len(set(starts)) >= 4
    monkeypatch.setattr(Window, "is_complete", property(lambda _: False, lambda *_: None))
    assert score_files(conversation) == scores


def test_silence_is_not_rejected_as_mixed(score_files):
    scores = score_files(np.zeros((5 * SAMPLE_RATE, 2)), config=CUSTOMER_ONLY)
    assert scores == CallScores(5, False, [ChannelScores(0, [])])


def test_single_name_labels_only_a_mono_file(score_files, conversation):
    config = ScoringConfig(channel_names=("customer",), channel=0, single_speaker=True)
    scores = score_files(conversation[:, 0], config=config)
    assert not scores.mixed
    assert scores.channels[0].segments
    assert score_files(conversation[:, [0, 0]], config=config).failure


def test_side_files_score_like_their_stereo_recording(score_files, conversation):
    left, right = conversation.T
    echoes = np.column_stack([apply_delay(right, 0.2), apply_delay(left, 0.1)])
    call = conversation + 0.05 * echoes
    for samples in (call, np.tile(call, (3, 1))):  # One window, and several.
        assert score_files(*samples.T) == score_files(samples)


def test_side_files_may_differ_in_rate_length_and_channel_count(score_files, conversation):
    left, right = conversation.T
    expected = score_files(conversation)
    truncated = left[: round((expected.channels[0].segments[-1].end + 0.6) * SAMPLE_RATE)]
    upsampled = resample_poly(right, 441, 80)
    scores = score_files(truncated, (np.column_stack([0 * upsampled, upsampled]), 44100))
    assert scores.duration_seconds == pytest.approx(expected.duration_seconds, abs=0.002)
    for channel, reference in zip(scores.channels, expected.channels, strict=True):
        assert get_spans(channel) == pytest.approx(get_spans(reference), abs=0.1)


def test_lone_side_is_scored_and_flagged(score_files, conversation):
    scores = score_files(None, conversation[:, 1])
    assert [channel.channel for channel in scores.channels] == [1]
    assert (scores.mixed, list(scores.flags)) == (False, ["lone_side"])
    assert score_files(None, conversation[:, 1], config=CUSTOMER_ONLY).channels == []


def test_side_file_may_be_silent_but_not_a_mix_or_a_full_call(score_files, conversation):
    left, right = conversation.T
    assert score_files(left, 0 * conversation, config=CUSTOMER_ONLY).channels[0].segments
    mix = left + right
    assert "speakers are mixed" in score_files(mix, mix, config=CUSTOMER_ONLY).failure
    assert score_files(conversation, None).failure.startswith("0.wav: has a side's name")


def test_truncated_file_is_flagged_as_missing_audio(conversation, tmp_path):
    path = tmp_path / "call.wav"
    soundfile.write(path, conversation, SAMPLE_RATE)
    path.write_bytes(path.read_bytes()[: -3 * SAMPLE_RATE * 4])
    scores = score_call((path,), Recognizer(), ScoringConfig())
    assert "3.0 s missing" in scores.flags["missing_audio"]
