"""Real servers on loopback ports, and a short call with the library's results for it."""

import io
import json
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from edge_ser import CallTracker, Recognizer
from edge_ser.audio import read_audio
from edge_ser.serve.config import ServerConfig
from edge_ser.serve.shared import SharedState
from edge_ser.serve.workers import Worker, open_listener
from servers import TIMEOUT_SECONDS
from servers import broker as broker


@pytest.fixture(scope="session")
def recognizer():
    """Any speech raises an alert, so that no test depends on the model's scores."""
    recognizer = Recognizer()
    recognizer.priority_threshold = 0
    return recognizer


@dataclass
class Call:
    samples: np.ndarray
    recognizer: Recognizer

    def encode(self, subtype="ULAW", samples=None, container="RAW"):
        samples = self.samples if samples is None else samples
        soundfile.write(file := io.BytesIO(), samples, 8000, subtype, format=container)
        return file.getvalue()

    def assert_matches(self, messages, content=None, rate=8000, encoding="ulaw"):
        """Check that `messages` are exactly the library's results for `content`."""
        tracker = CallTracker(self.recognizer, rate, encoding)
        expected = tracker.feed(content or self.encode()) + tracker.flush()
        *results, end = messages
        assert len(results) == len(expected) > 2
        for message, result in zip(results, expected, strict=True):
            assert message["type"] in type(result).__name__.lower()
            assert {name: message[name] for name in vars(result)} == vars(result)
        assert (end["type"], end["priority"]) == ("end", tracker.priority)


@pytest.fixture(scope="session")
def call(recognizer, data_directory):
    """Two angry sentences at 8 kHz. The audio ends in the middle of the second."""
    paths = sorted(data_directory.glob("ravdess/**/03-01-05-02-0?-01-01.*"))
    first, second = (resample_poly(read_audio(path)[0][:, 0], 1, 2) for path in paths)
    return Call(np.append(first, second[: len(second) // 2]) / 2, recognizer)


class Client:
    def __init__(self, port):
        self.port = port
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            timeout=TIMEOUT_SECONDS,
            trust_env=False,
            verify=False,
        )

    def connect(self, target="/v1/stream?encoding=ulaw", host="127.0.0.1", **options):
        """`host` only sets the Host header. The connection is always to loopback."""
        connection = socket.create_connection(("127.0.0.1", self.port))
        uri = f"ws://{host}:{self.port}{target}"
        return connect(uri, sock=connection, open_timeout=TIMEOUT_SECONDS, **options)

    @staticmethod
    def send_audio(websocket, content, message_bytes=160):
        for start in range(0, len(content), message_bytes):
            websocket.send(content[start : start + message_bytes])

    @staticmethod
    def receive_all(websocket):
        messages = []
        with suppress(ConnectionClosed):
            while True:
                messages.append(json.loads(websocket.recv(TIMEOUT_SECONDS)))
        return messages

    def finish_call(self, websocket):
        websocket.send('{"type": "end"}')
        return self.receive_all(websocket)

    def run_call(self, content, *arguments, **options):
        with self.connect(*arguments, **options) as websocket:
            self.send_audio(websocket, content, 1600)
            return self.finish_call(websocket)

    def list_calls(self):
        return self.http.get("/v1/calls").json()["calls"]

    def get_metric(self, name):
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return next(s.value for family in families for s in family.samples if s.name == name)


@contextmanager
def run_worker(recognizer, **settings):
    config = ServerConfig(port=0, **settings)
    with open_listener(config) as listener:
        worker = Worker(config, recognizer, SharedState(config.max_calls))
        thread = threading.Thread(target=worker.run, args=([listener],), daemon=True)
        thread.start()
        client = Client(listener.getsockname()[1])
        try:
            yield client
        finally:
            client.http.close()
            worker.should_exit = True
            thread.join(TIMEOUT_SECONDS)


@pytest.fixture
def create_client():
    return Client


@pytest.fixture
def start_server(recognizer):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(run_worker(recognizer, **settings))


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def webhook():
    """Records `alerts`, and answers with `statuses` in turn and then with 204."""
    with ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.alerts, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        server.find_alerts = lambda call_id: [a for a in server.alerts if a["call_id"] == call_id]
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def server(recognizer):
    with run_worker(recognizer) as client:
        yield client
