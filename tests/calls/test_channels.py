"""Channel selection, echo suppression, signalling and quality flags, through `ser-score`."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, lfilter, resample_poly

from edge_ser import Recognizer
from edge_ser.audio import Recording, read_audio
from edge_ser.calls.channels.echo import suppress_echo
from edge_ser.calls.channels.windows import iter_windows
from support import find_program

SAMPLE_RATE = 8000
CUSTOMER_ONLY = ["--names", "customer,agent", "--channel", "customer"]


@pytest.fixture
def write_audio(tmp_path):
    def write_audio(samples, name="call.wav", subtype=None):
        soundfile.write(tmp_path / name, samples, SAMPLE_RATE, subtype)
        return tmp_path / name

    return write_audio


def add_echo(call, delay_seconds, level_db=-25):
    echo = lfilter(*butter(2, [300, 3400], "band", fs=SAMPLE_RATE), call[:, ::-1], axis=0)
    echo *= call[:, ::-1].std(axis=0) / echo.std(axis=0) * 10 ** (level_db / 20)
    return call + np.pad(echo, ((round(delay_seconds * SAMPLE_RATE), 0), (0, 0)))[: len(call)]


def compute_false_alarm_seconds(events, spans):
    """Return the events' time that is over 250 ms from every turn on their channel."""
    total_seconds = 0
    for event in events:
        times = np.arange(event["start"], event["end"], 0.01)
        for channel, start, end in spans:
            if channel == event["channel"]:
                times = times[(times < start - 0.25) | (times > end + 0.25)]
        total_seconds += len(times) / 100
    return total_seconds


def compute_talk_time(events):
    return sum(event["end"] - event["start"] for event in events)


def get_start_times(events, channel):
    return [event["start"] for event in events if event["channel"] == channel]


def test_channel_events_match_python_api(ser_score, conversation, write_audio):
    path = write_audio(np.tile(conversation, (5, 1)))
    events = ser_score.run_jsonl(path)
    samples, sample_rate = read_audio(path)
    for channel in (0, 1):
        stream = Recognizer().stream(sample_rate)
        expected = stream.feed(samples[:, channel]) + stream.flush()
        actual = [event for event in events if event["channel"] == channel]
        assert len(actual) == len(expected) >= 10
        for event, reference in zip(actual, expected, strict=True):
            assert set(event) >= {"file", "channel", *vars(reference)}
            assert event["label"] == reference.label
            assert (event["start"], event["end"]) == pytest.approx((reference.start, reference.end))
            assert event["probabilities"] == pytest.approx(reference.probabilities, abs=1e-5)


@given(st.integers(0, 400_000), st.integers(1000, 300_000))
def test_window_cores_tile_the_recording(sample_count, block_length):
    samples = np.arange(2 * sample_count, dtype=np.float32).reshape(-1, 2)
    blocks = (samples[start:][:block_length] for start in range(0, sample_count, block_length))
    position = 0
    for window in iter_windows(Recording(4000, 2, lambda: blocks)):
        assert window.offset + window.core.start == position
        expected = samples[window.offset : window.offset + window.samples.shape[1]]
        np.testing.assert_array_equal(window.samples.T, expected)
        position = window.offset + window.core.stop
    assert position == sample_count


def test_channel_option_accepts_index_or_name(ser_score, conversation, write_audio):
    path, names = write_audio(add_echo(conversation, 0.1)), ["--names", "agent, Customer"]
    expected = [event for event in ser_score.run_jsonl(path, *names) if event["channel"] == 1]
    assert {event["speaker"] for event in expected} == {"Customer"}
    assert ser_score.run_jsonl(path, *names, "--channel", 1) == expected
    assert ser_score.run_jsonl(path, *names, "--channel", "customer") == expected
    assert "has no channel 2" in ser_score(path, "--channel", 2, status=1).stderr
    assert "--names" in ser_score(path, "--channel", "customer", status=2).stderr


def test_single_source_is_scored_once_as_mixed(ser_score, conversation, write_audio, tmp_path):
    mono = np.tile(conversation.sum(axis=1), 3)
    noise = np.random.default_rng(0).normal(0, 1e-4, len(mono))
    write_audio(mono, "a-mono.wav")
    dual_mono = write_audio(np.column_stack([mono, mono]), "b-dual-mono.wav")
    inverted = write_audio(np.column_stack([mono, noise - 0.5 * mono]), "c-inverted.wav", "ULAW")
    ffmpeg = [find_program("ffmpeg"), "-v", "error"]
    subprocess.run([*ffmpeg, "-i", inverted, "-b:a", "32k", tmp_path / "d.mp3"], check=True)
    rows = ser_score.summarise_calls(tmp_path, "--names", "customer,agent")
    assert [row["status"] for row in rows] == ["ok"] + ["ok", "duplicate"] * 3
    assert {row["speaker"] for row in rows} == {"mixed"}
    file_metadata = {"file": "", "date": ""}
    assert rows[1] | file_metadata == rows[0] | file_metadata
    second_channel = ser_score.summarise_calls(dual_mono, "--channel", 1)[0]
    assert second_channel["talk_time"] == rows[0]["talk_time"]
    failed_rows = ser_score.summarise_calls(tmp_path, *CUSTOMER_ONLY, status=1)
    assert [row["status"] for row in failed_rows] == ["failed"] * 4
    assert all("speakers are mixed" in row["reason"] for row in failed_rows)


def test_channels_with_identical_start_are_scored_separately(ser_score, conversation, write_audio):
    announcement = np.tile(conversation[:, :1], (3, 2))
    events = ser_score.run_jsonl(write_audio(np.concatenate([announcement, conversation])))
    offset = len(announcement) / SAMPLE_RATE
    actual = [start - offset for start in get_start_times(events, 1) if start > offset]
    expected = get_start_times(ser_score.run_jsonl(write_audio(conversation)), 1)
    assert actual == pytest.approx(expected, abs=0.1)
    assert actual


@pytest.mark.parametrize(("delay_seconds", "pause_seconds"), [(0, 0.8), (0.12, 0.1), (0.45, 0.8)])
def test_echo_gives_no_event(
    ser_score, data_directory, assemble_call, write_audio, delay_seconds, pause_seconds
):
    turns = []
    for index, path in enumerate(sorted((data_directory / "librispeech").rglob("*.opus"))[:12]):
        samples, sample_rate = read_audio(path)
        speech = resample_poly(samples[:, 0], SAMPLE_RATE, sample_rate)
        speech = speech[SAMPLE_RATE : 5 * SAMPLE_RATE]
        turns.append((index % 2, 0.05 * speech / speech.std()))
    call, spans = assemble_call(turns, pause_seconds=pause_seconds)
    echoic_call = add_echo(call, delay_seconds)
    events = ser_score.run_jsonl(write_audio(echoic_call, subtype="ULAW"))
    assert compute_false_alarm_seconds(events, spans) == 0
    clean_events = ser_score.run_jsonl(write_audio(call, subtype="ULAW"))
    assert compute_talk_time(events) > 0.95 * compute_talk_time(clean_events)
    # Without the far-end channel, the same echo is detected as speech.
    mono_events = ser_score.run_jsonl(write_audio(echoic_call[:, 0]))
    assert compute_false_alarm_seconds(mono_events, spans) > 2


def test_echo_of_monologue_is_the_duplicate_channel(ser_score, conversation, write_audio):
    speech = conversation[:, 0]
    path = write_audio(np.column_stack([speech * 10 ** (-25 / 20), speech]))
    assert [(row["status"], row["speaker"]) for row in ser_score.summarise_calls(path)] == [
        ("duplicate", "mixed"),
        ("ok", "mixed"),
    ]


def test_suppress_echo_preserves_quiet_double_talk(sentences):
    loud, quiet = np.concatenate(sentences), np.concatenate(sentences[::-1]) * 10 ** (-25 / 20)
    call = np.column_stack([quiet, loud]).astype(np.float32)
    (window,) = iter_windows(Recording(SAMPLE_RATE, 2, lambda: iter([call])))
    np.testing.assert_array_equal(suppress_echo(window, 0), call[:, 0])


def make_tone(frequencies_hz, duration_seconds, pause_seconds=0.0):
    times = np.arange(round(duration_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    tone = 0.2 * np.sin(2 * np.pi * np.outer(frequencies_hz, times)).mean(axis=0)
    return np.pad(tone, (0, round(pause_seconds * SAMPLE_RATE)))


def make_note(midi_pitch, duration_seconds, decay_rate):
    times = np.arange(round(duration_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    f0_hz = 440 * 2 ** ((midi_pitch - 69) / 12)
    harmonics = [harmonic for harmonic in range(1, 7) if harmonic * f0_hz < 3800]
    tone = sum(np.sin(2 * np.pi * harmonic * f0_hz * times) / harmonic for harmonic in harmonics)
    return 0.05 * tone * np.exp(-decay_rate * times) * np.minimum(times / 0.01, 1)


def make_nonspeech_signals():
    pitches = np.random.default_rng(1).choice([60, 62, 64, 65, 67, 69, 71, 72], 48)
    dtmf_hz = [(low, high) for high in (1209, 1336, 1477) for low in (697, 770, 852, 941)]
    melody = np.concatenate([make_note(pitch, 0.25, 6) for pitch in pitches])
    chords = np.concatenate(
        [sum(make_note(root + step - 12, 1, 1) for step in (0, 4, 7)) for root in pitches[:12]]
    )
    double_ring = np.concatenate([make_tone([400, 450], 0.4, pause) for pause in (0.2, 2)])
    return {
        "dial": make_tone([350, 440], 6),
        "ringback-us": np.tile(make_tone([440, 480], 2, 4), 2),
        "ringback-uk": np.tile(double_ring, 3),
        "ringback-eu": np.tile(make_tone([425], 1, 4), 2),
        "busy": np.tile(make_tone([480, 620], 0.5, 0.5), 5),
        "intercept": np.concatenate([make_tone([hz], 0.33) for hz in (950, 1400, 1800)]),
        "dtmf-fast": np.concatenate([make_tone(pair, 0.1, 0.08) for pair in dtmf_hz]),
        "dtmf-slow": np.concatenate([make_tone(pair, 0.25, 0.6) for pair in dtmf_hz]),
        "beeps": np.concatenate([make_tone([hz], 0.5, 2) for hz in (440, 1000, 1400)]),
        "melody": melody,
        "chords": chords,
        "hold-music": melody + chords,
    }


def test_tones_and_hold_music_give_no_event(ser_score, assemble_call, write_audio, tmp_path):
    signals = make_nonspeech_signals()
    for name, samples in signals.items():
        write_audio(assemble_call([(0, samples)])[0][:, 0], f"{name}.wav", "ULAW")
    rows = ser_score.summarise_calls(tmp_path)
    assert len(rows) == len(signals)
    assert {row["file"]: row["talk_time"] for row in rows if row["status"] != "no_speech"} == {}


def test_degraded_audio_is_flagged_with_reason(ser_score, data_directory, write_audio, tmp_path):
    call, _ = read_audio(data_directory / "calls/auto-repairs-caller-left-agent-right.flac")
    speech = call[6 * SAMPLE_RATE : 43 * SAMPLE_RATE, 0]
    clipped = np.clip(speech * 8 / np.abs(speech).max(), -1, 1)
    noise = np.random.default_rng(0).normal(0, speech.std() * 10 ** (-8 / 20), len(speech))
    write_audio(speech, "clean.wav", "ULAW")
    write_audio(speech / np.abs(speech).max(), "clean-at-full-scale.wav", "ULAW")
    write_audio(clipped, "clipped.wav", "ULAW")
    write_audio(clipped / 10, "clipped-then-attenuated.wav")
    write_audio(speech + noise, "noisy.wav")
    write_audio(speech[: 3 * SAMPLE_RATE], "short.wav")
    rows = ser_score.summarise_calls(tmp_path)
    assert len(rows) == 6
    for row in rows:
        expected = Path(row["file"]).stem.split("-")[0].replace("clean", "")
        assert (row["flag"], bool(row["reason"])) == (expected, bool(expected)), row["file"]


def test_background_speech_gives_no_event(ser_score, data_directory):
    clean = ser_score.run_jsonl(data_directory / "calls/harper-valley-caller-0002f70f7386445b.flac")
    noisy = ser_score.run_jsonl(data_directory / "failing/caller-with-faint-shouting.flac")
    expected = [event["start"] for event in clean]
    assert [event["start"] for event in noisy] == pytest.approx(expected, abs=0.3)


def test_recorded_calls_have_no_flag(ser_score, data_directory):
    rows = ser_score.summarise_calls(data_directory / "calls")
    assert [(row["status"], row["flag"]) for row in rows] == [("ok", "")] * 9


def test_non_finite_samples_are_treated_as_silence(ser_score, conversation, write_audio):
    corrupted = conversation.copy()
    corrupted[100:110] = [np.nan, np.inf]
    process = ser_score(write_audio(corrupted, subtype="FLOAT"), "--format", "jsonl")
    assert "Warning" not in process.stderr
    expected = ser_score.run_jsonl(write_audio(conversation))
    assert len(process.stdout.splitlines()) == len(expected) >= 4
