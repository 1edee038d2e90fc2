"""ser-listen on standard input and on files."""

import os
import pty
import signal
import subprocess
import sys
import time
from datetime import datetime

import numpy as np
import psutil
import pytest

from edge_ser import Recognizer
from support import find_program, get_command_path

RAW_INPUT = ("--input", "-", "--rate", "16000")


def compute_events(samples, **options):
    stream = Recognizer(**options).stream(16000)
    return stream.feed(samples) + stream.flush()


def assert_results_match(results, events):
    assert events
    assert [r["label"] for r in results] == [e.label for e in events]
    for result, event in zip(results, events, strict=True):
        assert (result["start"], result["end"]) == pytest.approx((event.start, event.end), abs=1e-3)
        assert result["probabilities"] == pytest.approx(event.probabilities, abs=1e-4)
        for dimension in ("arousal", "valence"):
            assert result[dimension] == pytest.approx(getattr(event, dimension), abs=1e-4)


@pytest.fixture(scope="module")
def expected_events(speech):
    return compute_events(speech)


def test_raw_pcm_events_match_api(start_command, speech, expected_events):
    start_time, listener = time.time(), start_command(*RAW_INPUT)
    content = speech.tobytes()
    for offset in range(0, len(content), 3333):  # an odd size splits samples across writes
        listener.write(content[offset : offset + 3333])
    assert (listener.finish(), listener.log) == (0, [])
    assert_results_match(listener.results, expected_events)
    for result in listener.results:
        assert start_time <= datetime.fromisoformat(result["time"]).timestamp() <= time.time()


@pytest.mark.parametrize("channel_options", [(), ("--channel", "1")])
def test_i2s_microphone_on_second_channel_is_scored(
    start_command, speech, expected_events, channel_options
):
    listener = start_command(*RAW_INPUT, "--channels", "2", "--encoding", "s32", *channel_options)
    listener.write(np.stack([speech * 0, speech], axis=1).astype("<i4") << 10)
    assert listener.finish() == 0
    assert_results_match(listener.results, expected_events)


def test_inverted_channel_does_not_cancel_speech(start_command, write_wav, speech, expected_events):
    inverted = np.column_stack([speech, -speech])
    from_file, piped = (
        start_command("--input", write_wav(inverted)),
        start_command(*RAW_INPUT, "--channels", "2"),
    )
    piped.write(inverted)
    for listener in (from_file, piped):
        assert listener.finish() == 0
        assert_results_match(listener.results, expected_events)


def test_headerless_file_uses_raw_pcm_options(start_command, speech, expected_events, tmp_path):
    (tmp_path / "speech.pcm").write_bytes(speech)
    without_format = start_command("--input", tmp_path / "speech.pcm")
    assert (without_format.finish(), without_format.count_log_lines("Specify its --rate")) == (2, 1)
    with_format = start_command(
        "--input=~/speech.pcm", "--rate", "16000", env={"HOME": str(tmp_path)}
    )
    assert with_format.finish() == 0
    assert_results_match(with_format.results, expected_events)


def test_empty_input_is_error(start_command, write_wav):
    for arguments in (RAW_INPUT, ("--input", "-"), ("--input", write_wav(np.zeros(0)))):
        listener = start_command(*arguments)
        assert listener.finish() == 2
        assert len(listener.log) == listener.count_log_lines("no audio") == 1


def test_prior_option_reaches_recognizer(start_command, write_wav, speech):
    listener = start_command("--input", write_wav(speech), "--prior", "even")
    assert listener.finish() == 0
    assert_results_match(listener.results, compute_events(speech, prior="even"))


def test_levels_follow_speech_regardless_of_chunking(
    start_command, write_wav, speech, expected_events
):
    from_file, piped = (
        start_command(*source, "--show", "levels")
        for source in (("--input", write_wav(speech)), RAW_INPUT)
    )
    for chunk in np.array_split(speech, 97):
        piped.write(chunk)
    assert from_file.finish() == piped.finish() == 0
    levels = [{**level, "time": None} for level in piped.results]
    assert levels == [{**level, "time": None} for level in from_file.results]
    assert levels[-1]["speech"] is False
    speech_levels = {level["seconds"]: level for level in levels if level["speech"]}
    assert all(
        any(0 < t - e.start < e.end - e.start + 1.25 for e in expected_events)
        for t in speech_levels
    )
    for event in expected_events:
        assert any(0 < t - event.start <= 1.25 for t in speech_levels)
    for level in speech_levels.values():
        assert sum(level["probabilities"].values()) == pytest.approx(1, abs=0.01)
        assert (level["arousal"] is None) == (expected_events[0].arousal is None)


def test_wav_needs_no_options_as_file_or_pipe(start_command, write_wav, speech, expected_events):
    path = write_wav(speech)
    from_file, piped = start_command("--input", path), start_command("--input", "-")
    piped.write(path.read_bytes())
    for listener in (from_file, piped):
        assert listener.finish() == 0
        assert_results_match(listener.results, expected_events)


def test_event_latency_is_under_half_second(start_command, wait_until, speech, expected_events):
    listener, written_count = start_command(*RAW_INPUT), 0
    for count, event in enumerate(expected_events, 1):
        deadline_sample = round((event.end + 0.5) * 16000)
        listener.write(speech[written_count:deadline_sample])
        written_count = deadline_sample
        wait_until(lambda count=count: len(listener.lines) >= count)
    assert listener.finish() == 0
    assert_results_match(listener.results, expected_events)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_flushes_open_utterance(
    start_command, wait_until, speech, expected_events, signal_number
):
    unfinished = speech[: round((expected_events[-1].end - 0.05) * 16000)]
    listener = start_command(*RAW_INPUT)
    listener.write(unfinished)
    wait_until(
        lambda: listener.lines and psutil.Process(listener.process.pid).cpu_percent(0.5) == 0
    )
    assert len(listener.lines) == len(expected_events) - 1
    assert (listener.finish(signal_number), listener.log) == (0, [])
    assert_results_match(listener.results, compute_events(unfinished))


def test_broken_output_pipe_exits_silently(write_wav, speech):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor) as broken_pipe:
        arguments = [get_command_path("ser-listen"), "--input", write_wav(speech)]
        process = subprocess.run(arguments, stdout=broken_pipe, stderr=subprocess.PIPE, timeout=60)
    assert (process.returncode, process.stderr) == (0, b"")


def test_state_follows_speech_and_returns_to_idle(start_command, clips):
    listener = start_command(
        *RAW_INPUT, "--show", "states", "--threshold", "0", "--idle-seconds", "6"
    )
    listener.write(np.concatenate([clips[0], np.zeros(7 * 16000, np.int16)]))
    assert listener.finish() == 0
    top_label = max(compute_events(clips[0])[-1].probabilities.items(), key=lambda item: item[1])[0]
    assert [result["state"] for result in listener.results][-2:] == [top_label, "idle"]


def test_terminal_shows_meter_and_bars(write_wav, speech, expected_events):
    controller, terminal = pty.openpty()
    arguments = [get_command_path("ser-listen"), "--input", write_wav(speech)]
    env = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    subprocess.run(arguments, stdout=terminal, env=env, check=True, timeout=60)
    os.write(terminal, b"\0")
    output = b""
    while not output.endswith(b"\0"):
        output += os.read(controller, 4096)
    os.close(controller)
    os.close(terminal)
    text = output.decode()
    assert "level █" in text
    assert text.endswith("\r\x1b[K\0")
    for event in expected_events:
        assert f"{event.label}  ({event.start:.1f} to {event.end:.1f} s)" in text
        assert f"{event.confidence:.0%}" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--input", "-"), "needs --rate"),
        ((*RAW_INPUT, "--channel", "1"), "no channel 1"),
        ((*RAW_INPUT, "--device", "USB"), "not both"),
        ((*RAW_INPUT, "--model", "missing.npz"), "missing.npz"),
        (("--input", "missing.wav"), "missing.wav"),
        (("--config", "missing.toml"), "missing.toml"),
    ],
)
def test_invalid_setting_gives_one_line_error(start_command, arguments, cause):
    listener = start_command(*arguments)
    listener.write(bytes(100))
    assert listener.finish() == 2
    assert len(listener.log) == listener.count_log_lines(cause) == 1


def test_wav_header_conflicting_with_options_is_rejected(start_command, write_wav):
    listener = start_command("--input", "-", "--rate", "48000")
    listener.write(write_wav(np.zeros(100)).read_bytes())
    assert listener.finish() == 2
    assert listener.count_log_lines("says 16000 Hz, mono, s16, but --rate says 48000")


@pytest.mark.memory
def test_listener_is_small_single_threaded_and_offline(
    start_command, wait_until, measure_resident_mb, speech, monkeypatch
):
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)
    listener = start_command(*RAW_INPUT, "--show", "levels")
    listener.write(np.tile(speech, 3))
    wait_until(lambda: listener.lines and listener.results[-1]["seconds"] > 2 * len(speech) / 16000)
    process = psutil.Process(listener.process.pid)
    assert measure_resident_mb(process.pid) <= 45
    assert (process.num_threads(), process.net_connections("all")) == (1, [])


def test_listener_imports_only_numpy(speech):
    script = (
        "import sys, numpy; before = set(sys.modules)\n"
        "from edge_ser.cli.listen import main\n"
        f"main({[*RAW_INPUT, '--show', 'nothing']})\n"
        "names = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "names -= {'numpy', '_missing_stdlib_info'}\n"
        "print(*sorted(n for n in names - sys.stdlib_module_names if not n.startswith('edge_ser')))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=speech.tobytes(), capture_output=True, check=True
    )
    assert process.stdout.split() == []


def test_listener_accepts_sox_output_at_another_rate(
    start_command, write_wav, speech, expected_events
):
    sox_command = [
        find_program("sox"),
        "-R",
        write_wav(speech),
        "-t",
        "raw",
        "-b",
        "24",
        "-r",
        "44100",
        "-",
    ]
    listener = start_command("--input", "-", "--rate", "44100", "--encoding", "s24")
    listener.write(subprocess.run(sox_command, capture_output=True, check=True).stdout)
    assert listener.finish() == 0
    assert [r["end"] for r in listener.results] == pytest.approx(
        [e.end for e in expected_events], abs=0.1
    )
