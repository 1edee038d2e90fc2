"""Fixtures that run real processes: a sound server, an MQTT broker and the commands."""

import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack
from importlib.util import find_spec

import numpy as np
import pytest
import soundfile

from servers import TIMEOUT_SECONDS, Server, poll_until
from servers import broker as broker
from support import find_program, get_command_path, require


@pytest.fixture
def wait_until():
    return poll_until


@pytest.fixture(scope="session")
def clips(data_directory):
    """Three 16 kHz utterances: angry, neutral and angry again.

    They are peak-normalised, or the background gate would reject the quiet one.
    """
    names = ("03-01-05-02-01-01-01", "03-01-01-01-01-01-02", "03-01-05-02-02-01-04")
    paths = [next((data_directory / "ravdess").rglob(f"{name}.*")) for name in names]
    recordings = [soundfile.read(path)[0] for path in paths]
    return [(samples * 25000 / np.abs(samples).max()).astype(np.int16) for samples in recordings]


@pytest.fixture(scope="session")
def speech(clips):
    return np.concatenate(clips)


@pytest.fixture
def write_wav(tmp_path):
    def write(samples, name="speech.wav"):
        soundfile.write(tmp_path / name, samples, 16000)
        return tmp_path / name

    return write


def collect_lines(pipe, lines):
    for line in pipe:
        lines.append(line.decode())


class RunningCommand:
    """A subprocess whose standard output and error are collected while it runs."""

    def __init__(self, arguments, env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(map(str, arguments), env={**os.environ, **env}, **pipes)
        self.lines, self.log = [], []
        self._readers = [
            threading.Thread(target=collect_lines, args=(self.process.stdout, self.lines)),
            threading.Thread(target=collect_lines, args=(self.process.stderr, self.log)),
        ]
        for reader in self._readers:
            reader.start()

    @property
    def results(self):
        return [json.loads(line) for line in self.lines]

    def count_log_lines(self, text):
        return sum(text in line for line in self.log)

    def write(self, samples):
        self.process.stdin.write(bytes(samples))
        self.process.stdin.flush()

    def finish(self, signal_number=None):
        if signal_number:
            self.process.send_signal(signal_number)
        else:
            self.process.stdin.close()
        status = self.process.wait(TIMEOUT_SECONDS)
        for reader in self._readers:
            reader.join()
        return status

    def close(self):
        self.finish(signal.SIGKILL)
        self.process.__exit__(None, None, None)


@pytest.fixture
def start_command():
    with ExitStack() as stack:

        def run(*arguments, env=None, name="ser-listen"):
            command = RunningCommand([get_command_path(name), *arguments], env or {})
            stack.callback(command.close)
            return command

        yield run


class SoundServer(Server):
    """PulseAudio on a private socket. The monitor of its null sink acts as the microphone."""

    def __init__(self, directory):
        self._socket = directory / "socket"
        (directory / "client.conf").write_text("autospawn = no\n")
        # ALSA knows only these devices, so no test can open a real microphone.
        (directory / "alsa.conf").write_text(
            "pcm.default { type pulse }\n"
            "pcm.kitchen_array { type pulse }\n"
            "pcm.hall_array { type pulse }\n"
        )
        self.env = {
            "HOME": str(directory),
            "XDG_CONFIG_HOME": str(directory),
            "XDG_RUNTIME_DIR": str(directory),
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={directory}/none",
            "PULSE_SERVER": f"unix:{self._socket}",
            "PULSE_CLIENTCONFIG": str(directory / "client.conf"),
            "ALSA_CONFIG_PATH": str(directory / "alsa.conf"),
        }

    def start(self):
        self._socket.unlink(missing_ok=True)
        arguments = [
            find_program("pulseaudio"),
            *("-n", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm"),
            *("-L", "module-null-sink rate=48000 format=float32le norewinds=1"),
            *("-L", f"module-native-protocol-unix auth-anonymous=1 socket={self._socket}"),
        ]
        self._start(arguments, socket.AF_UNIX, str(self._socket), {**os.environ, **self.env})

    def play(self, path):
        # A long buffer, to avoid underruns on a busy machine.
        player = [find_program("paplay"), "--latency-msec=4000", path]
        subprocess.run(player, env={**os.environ, **self.env}, check=True, timeout=TIMEOUT_SECONDS)


@pytest.fixture
def sound_server(tmp_path_factory):
    require(find_spec("pyaudio"), "PyAudio is not installed")
    server = SoundServer(tmp_path_factory.mktemp("pa"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture
def measure_resident_mb():
    """Measure the resident memory of a process and its children, in millions of bytes."""

    def measure(pid):
        import psutil

        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        return sum(process.memory_info().rss for process in processes) / 1e6

    return measure
