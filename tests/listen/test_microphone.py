"""Real PyAudio, capturing from a PulseAudio null sink."""

import signal
from datetime import datetime

import numpy as np
import psutil
import pytest

from edge_ser import Recognizer

RECOVERY_TIMEOUT_SECONDS = 5


@pytest.fixture
def start_listener(start_command, sound_server, wait_until):
    def listen(*arguments):
        listener = start_command(*arguments, env=sound_server.env)
        wait_until(lambda: listener.count_log_lines("listening to"))
        return listener

    return listen


def compute_stream_start(result):
    """Return the wall-clock time of the stream's start that this event implies."""
    return datetime.fromisoformat(result["time"]).timestamp() - result["end"]


def test_microphone_results_match_ser_score(
    start_command, start_listener, sound_server, wait_until, write_wav, speech
):
    path = write_wav(np.pad(speech, 16000))  # the sink is also silent before and after
    scorer = start_command(path, "--format", "jsonl", name="ser-score")
    assert scorer.finish() == 0
    listener = start_listener()
    sound_server.play(path)
    wait_until(lambda: len(listener.lines) >= len(scorer.lines))
    assert listener.finish(signal.SIGTERM) == 0
    assert listener.log[0] == "ser-listen: listening to default (48000 Hz, 2 channels, f32)\n"
    assert all(line.startswith("ser-listen: ") for line in listener.log)
    assert len(scorer.results) >= 3
    for live_result, file_result in zip(listener.results, scorer.results, strict=True):
        assert live_result["probabilities"] == pytest.approx(file_result["probabilities"], abs=0.15)
        # Playback shifts the frame boundaries, which can change the label in a near tie.
        top, second = sorted(file_result["probabilities"].values(), reverse=True)[:2]
        if min(top - second, abs(top - Recognizer().threshold)) > 0.1:
            assert live_result["label"] == file_result["label"]


def restart_server(sound_server, listener, wait_until):
    sound_server.kill()
    wait_until(lambda: listener.count_log_lines("waiting for audio"))
    sound_server.start()


def stop_capture_process(sound_server, listener, wait_until):
    [capture] = psutil.Process(listener.process.pid).children()
    capture.suspend()
    wait_until(lambda: not capture.is_running())


def stop_and_resume_server(sound_server, listener, wait_until):
    sound_server.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: listener.count_log_lines("waiting for audio"))
    sound_server.process.send_signal(signal.SIGCONT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "inject_fault", [restart_server, stop_capture_process, stop_and_resume_server]
)
def test_microphone_recovers_with_correct_timestamps(
    start_listener, sound_server, wait_until, write_wav, clips, inject_fault
):
    path, listener = write_wav(clips[0]), start_listener()
    sound_server.play(path)
    wait_until(lambda: listener.lines)
    inject_fault(sound_server, listener, wait_until)
    wait_until(lambda: listener.count_log_lines("listening to") == 2, RECOVERY_TIMEOUT_SECONDS)
    earlier_results = listener.results
    sound_server.play(path)
    wait_until(lambda: len(listener.lines) > len(earlier_results))
    assert listener.finish(signal.SIGTERM) == 0
    assert listener.count_log_lines("waiting for audio") == 1
    assert listener.count_log_lines("dropped")
    expected_start = compute_stream_start(earlier_results[-1])
    assert compute_stream_start(listener.results[-1]) == pytest.approx(expected_start, abs=0.7)


def test_wait_option_retries_missing_device(start_command, sound_server, wait_until):
    sound_server.kill()
    without_wait = start_command(env=sound_server.env)
    with_wait = start_command("--wait", env=sound_server.env)
    assert without_wait.finish() == 2
    assert without_wait.count_log_lines("no microphone was found")
    wait_until(lambda: with_wait.count_log_lines("waiting for audio"))
    sound_server.start()
    wait_until(lambda: with_wait.count_log_lines("listening to"))


def test_devices_are_listed_and_selected_by_words(start_command, start_listener, sound_server):
    listing = start_command("--list-devices", env=sound_server.env)
    assert (listing.finish(), listing.log) == (0, [])
    assert {"  default  [default]\n", "  kitchen_array\n"} <= set(listing.lines)
    listener = start_listener("--device", "Array Kitchen", "--rate", "44100", "--encoding", "s24")
    assert listener.count_log_lines("kitchen_array (44100 Hz, 2 channels, s24)")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("--device", "array"), "several"), (("--channel", "60"), "no channel 60")],
)
def test_wait_option_does_not_retry_invalid_setting(start_command, sound_server, arguments, cause):
    listener = start_command("--wait", *arguments, env=sound_server.env)
    assert listener.finish() == 2
    assert listener.count_log_lines(cause)


def test_capture_process_exits_when_listener_is_killed(start_listener, wait_until):
    listener = start_listener()
    [capture] = psutil.Process(listener.process.pid).children()
    listener.finish(signal.SIGKILL)

    def has_ended():
        try:
            return capture.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_until(has_ended)


@pytest.mark.memory
def test_microphone_with_mqtt_stays_within_memory_limit(
    start_listener, sound_server, broker, wait_until, measure_resident_mb, write_wav, clips
):
    broker.start()
    received = broker.subscribe()
    listener = start_listener("--mqtt", f"127.0.0.1:{broker.port}", "--mqtt-name", "pi")
    sound_server.play(write_wav(clips[0]))
    wait_until(lambda: received.get("edge-ser/pi/event"))
    assert measure_resident_mb(listener.process.pid) <= 75
    assert received["edge-ser/pi/availability"][-1] == "online"
    sound_server.kill()
    wait_until(lambda: received["edge-ser/pi/availability"][-1] == "offline")
    assert received["edge-ser/pi/state"][-1] == "idle"
