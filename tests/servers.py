"""Real servers for the tests of ser-listen and ser-serve."""

import queue
import signal
import socket
import subprocess
import time
from importlib.util import find_spec

import pytest

from support import find_program, require

TIMEOUT_SECONDS = 60


def poll_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


class Server:
    process = None

    def _start(self, arguments, family, address, env=None):
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(arguments, env=env, **streams)

        def is_listening():
            assert self.process.poll() is None, f"{arguments[0]} did not start"
            with socket.socket(family) as probe:
                return probe.connect_ex(address) == 0

        poll_until(is_listening)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Mosquitto(Server):
    def __init__(self, directory):
        self.directory = directory
        self.port, self._anonymous_port = self._find_free_ports()
        self._subscribers = []

    @staticmethod
    def _find_free_ports():
        with (
            socket.create_server(("127.0.0.1", 0)) as first,
            socket.create_server(("127.0.0.1", 0)) as second,
        ):
            return first.getsockname()[1], second.getsockname()[1]

    def _configure(self, settings):
        """`settings` apply to `port`. Subscribers use a second, anonymous port."""
        path = self.directory / "mosquitto.conf"
        path.write_text(
            "user root\nper_listener_settings true\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
            f"listener {self._anonymous_port} 127.0.0.1\nallow_anonymous true\n"
        )
        return path

    def start(self, settings="allow_anonymous true"):
        arguments = [find_program("mosquitto"), "-c", self._configure(settings)]
        self._start(arguments, socket.AF_INET, ("127.0.0.1", self._anonymous_port))

    def update_settings(self, settings):
        self._configure(settings)
        self.process.send_signal(signal.SIGHUP)

    def subscribe(self):
        """Return a dictionary of payloads by topic, which is updated as messages arrive."""
        from paho.mqtt.client import CallbackAPIVersion, Client

        received, ready = {}, queue.Queue()

        def on_message(_client, _data, message):
            received.setdefault(message.topic, []).append(message.payload.decode())

        client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_subscribe = lambda *_: ready.put(True)
        client.on_message = on_message
        client.connect("127.0.0.1", self._anonymous_port)
        client.loop_start()
        self._subscribers.append(client)
        ready.get(timeout=TIMEOUT_SECONDS)
        return received

    def close(self):
        self.kill()
        for client in self._subscribers:
            client.loop_stop()


@pytest.fixture
def broker(tmp_path):
    require(find_spec("paho"), "paho-mqtt is not installed")
    server = Mosquitto(tmp_path)
    yield server
    server.close()
