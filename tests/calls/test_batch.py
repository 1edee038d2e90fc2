"""Batch output is independent of how a run is parallelised, interrupted or resumed."""

import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import termios
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
import soundfile
from distributed import Client, LocalCluster

from support import FIXTURES

OUTPUT_FILES = ["calls.csv", "report.html", "segments.csv"]
CALL_COUNT = 16


@pytest.fixture(scope="module")
def recordings(conversation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    for index in range(CALL_COUNT):
        call = np.roll(np.tile(conversation, (2, 1)), 3001 * index, axis=0)
        soundfile.write(directory / f"{index:02}.wav", call, 8000)
    return directory


@pytest.fixture(scope="module")
def expected_outputs(ser_score, recordings, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("reference")
    ser_score(recordings, "--out", output_directory, "--jobs", 1)
    assert len(ser_score.read_table(output_directory / "calls.csv")) == 2 * CALL_COUNT
    return read_outputs(output_directory)


def read_outputs(directory):
    return {name: (directory / name).read_bytes() for name in OUTPUT_FILES}


def parse_reused_count(process):
    match = re.search(r"(\d+) of \d+ already scored", process.stderr)
    return int(match[1]) if match else 0


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def find_reader(processes, *names):
    """Return the process that has one of the named recordings open, if any."""
    for process in processes:
        with suppress(psutil.Error):
            if any(file.path.endswith(names) for file in process.open_files()):
                return process
    return None


def start_run(ser_score, *arguments):
    return psutil.Popen(ser_score.build_command(*arguments), stdout=subprocess.DEVNULL)


LATER_FILES = tuple(f"{index:02}.wav" for index in range(6, CALL_COUNT))


def test_output_is_independent_of_job_count(ser_score, recordings, expected_outputs, tmp_path):
    printed = ser_score(recordings, "--out", tmp_path, "--jobs", 3, "--format", "csv").stdout
    assert read_outputs(tmp_path) == expected_outputs
    assert printed == expected_outputs["segments.csv"].decode("utf-8-sig")
    assert ser_score(recordings, "--format", "csv").stdout == printed


def test_killed_run_resumes(ser_score, recordings, expected_outputs, tmp_path):
    run = start_run(ser_score, recordings, "--out", tmp_path, "--jobs", 2)
    worker = wait_until(lambda: find_reader(run.children(), *LATER_FILES))
    run.suspend()
    assert "another ser-score" in ser_score(recordings, "--out", tmp_path, status=2).stderr
    run.kill()
    run.wait()
    wait_until(lambda: has_ended(worker))
    reused_count = parse_reused_count(ser_score(recordings, "--out", tmp_path))
    assert 1 <= reused_count < CALL_COUNT
    assert read_outputs(tmp_path) == expected_outputs


def test_sigint_exits_without_output(ser_score, recordings):
    def restore_sigint():  # A shell starts its background jobs with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = ser_score.build_command(recordings, "--jobs", 2, "--model", "open")
    run = psutil.Popen(
        command, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=restore_sigint
    )
    wait_until(lambda: find_reader(run.children(), ".wav"))
    os.killpg(run.pid, signal.SIGINT)
    assert run.communicate()[1] == b""
    assert run.returncode == 130


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_worker_crash_is_retried(ser_score, recordings, expected_outputs, tmp_path):
    run = start_run(ser_score, recordings, "--out", tmp_path, "--jobs", 2)
    wait_until(lambda: find_reader(run.children(), *LATER_FILES)).kill()
    assert run.wait() == 0
    assert read_outputs(tmp_path) == expected_outputs


def test_file_that_crashes_every_worker_fails_alone(ser_score, recordings, conversation, tmp_path):
    soundfile.write(tmp_path / "fatal.wav", np.tile(conversation, (40, 1)), 8000)
    inputs = [recordings / "00.wav", tmp_path / "fatal.wav", recordings / "01.wav"]
    run = start_run(ser_score, *inputs, "--out", tmp_path, "--jobs", 1)
    for _ in range(3):
        worker = wait_until(lambda: find_reader(run.children(), "fatal.wav"))
        worker.kill()
        wait_until(lambda worker=worker: has_ended(worker))
    assert run.wait() == 1
    rows = ser_score.read_table(tmp_path / "calls.csv")
    assert [row["status"] for row in rows] == ["ok", "ok", "failed", "ok", "ok"]
    assert "worker died" in rows[2]["reason"]


def test_run_resumes_after_full_disk(ser_score, recordings, expected_outputs, tmp_path):
    def run_with_size_limit(max_bytes):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

        return ser_score(recordings, "--out", tmp_path, status=2, preexec_fn=limit_file_size).stderr

    assert "journal.sqlite: cannot be written" in run_with_size_limit(150_000)
    assert "already scored" in ser_score(recordings, "--out", tmp_path).stderr
    assert read_outputs(tmp_path) == expected_outputs
    assert "segments.csv: cannot be written" in run_with_size_limit(20_000)
    assert read_outputs(tmp_path) == expected_outputs
    assert not list(tmp_path.glob(".*"))


def test_changed_files_and_settings_are_rescored(ser_score, conversation, tmp_path):
    directory = tmp_path / "calls"
    directory.mkdir()
    for index in range(3):
        soundfile.write(
            directory / f"{index:02}.wav", conversation[40_000 * index :][:50_000], 8000
        )

    def count_reused_calls(*options):
        process = ser_score(directory, "--out", tmp_path / "out", "--format", "csv", *options)
        assert process.stdout == ser_score(directory, "--format", "csv", *options).stdout
        return parse_reused_count(process)

    other_model = FIXTURES / "cc724db/models/open/model.npz"
    assert count_reused_calls() == 0
    assert count_reused_calls("--names", "a,b", "--negative", "angry") == 3
    before = (directory / "00.wav").stat()
    shutil.copy(directory / "02.wav", directory / "00.wav")
    os.utime(directory / "00.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    (directory / "02.wav").unlink()
    assert count_reused_calls() == 1
    assert count_reused_calls("--false-alarm-rate", 0.3, "--labels", "angry,sad") == 0
    assert count_reused_calls("--prior", "even") == 0
    assert count_reused_calls("--threshold", 0.99) == 0
    assert count_reused_calls("--threshold", 0.99, "--model", other_model) == 0
    assert count_reused_calls("--threshold", 0.99, "--model", other_model, "--channel", 1) == 0


def test_dask_output_equals_local_output_despite_a_crash(
    ser_score, recordings, expected_outputs, tmp_path_factory
):
    output_directory = tmp_path_factory.mktemp("dask")
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **cluster_options) as cluster, Client(cluster) as client:
        scheduler_options = ["--scheduler", cluster.scheduler_address]
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        run = start_run(ser_score, recordings, "--out", output_directory, *scheduler_options)
        wait_until(lambda: find_reader(workers, *LATER_FILES)).kill()
        assert run.wait() == 0
    assert read_outputs(output_directory) == expected_outputs


def test_progress_bar_is_shown_on_a_terminal(ser_score, recordings):
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = ser_score.build_command(recordings / "00.wav", recordings / "01.wav")
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert "0/2" in os.read(controller, 4096).decode()
    os.close(controller)
    os.close(terminal)
