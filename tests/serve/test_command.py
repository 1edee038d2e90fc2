"""The ser-serve process."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import psutil
import pytest
from websockets.exceptions import InvalidStatus

from edge_ser import Recognizer, SerError
from edge_ser.cli.serve import main
from edge_ser.serve.config import ServerConfig
from edge_ser.serve.workers import open_listener
from servers import poll_until
from support import get_command_path


@pytest.fixture
def start_process(create_client):
    with ExitStack() as stack:

        def start(*arguments):
            command = [get_command_path("ser-serve"), "--port=0", *arguments]
            env = os.environ | {"SER_SERVE_TOKEN": "s3cret"}
            process = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            client = create_client(int(process.stderr.readline().rpartition(":")[2]))
            client.http.headers["Authorization"] = "Bearer s3cret"
            return process, client

        yield start


@pytest.mark.parametrize("worker_count", [1, 2])
def test_sigterm_gives_open_calls_their_last_results(start_process, call, worker_count):
    process, client = start_process(f"--workers={worker_count}", "--max-calls=4")
    default_call = replace(call, recognizer=Recognizer())
    target = "/v1/stream?encoding=ulaw&token=s3cret"
    with ExitStack() as stack:
        websockets = [stack.enter_context(client.connect(target)) for _ in range(4)]
        with pytest.raises(InvalidStatus, match="503"):
            client.connect(target)
        assert client.get_metric("ser_live_calls") == 4
        poll_until(lambda: len(client.list_calls()) == 4)
        # The audio ends during speech, so only the shutdown can close the last segment.
        content = call.encode()
        for websocket in websockets:
            websocket.send(content)
            websocket.ping().wait(60)
        process.send_signal(signal.SIGTERM)
        for websocket in websockets:
            default_call.assert_matches(client.receive_all(websocket), content)
            assert websocket.close_code == 1012
    assert process.wait(60) == 0
    assert process.stderr.read() == ""


def test_dead_worker_stops_server_with_failure(start_process):
    process, client = start_process("--workers=2")
    assert client.http.get("/health").status_code == 200
    children = psutil.Process(process.pid).children()
    next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
    assert process.wait(60) == 1
    assert "a worker ended unexpectedly" in process.stderr.read()


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--webhook=file:///alerts", "must be a URL that begins with http"),
        ("--negative=livid", "the model's labels are"),
        ("--port={port}", "cannot listen on 127.0.0.1"),
    ],
)
def test_invalid_setting_exits_with_cause(argument, cause, capsys, monkeypatch):
    monkeypatch.delenv("SER_SERVE_TOKEN", raising=False)
    with open_listener(ServerConfig(port=0)) as listener:
        port = listener.getsockname()[1]
        assert main([f"--port={port}", argument.format(port=port)]) == 2
    assert cause in capsys.readouterr().err


def test_other_address_than_loopback_requires_token(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address)
    with pytest.raises(SerError, match="not a loopback address: set SER_SERVE_TOKEN"):
        open_listener(ServerConfig(host="0.0.0.0"))
    assert open_listener(ServerConfig(host="0.0.0.0", token="s3cret")) == ("0.0.0.0", 8000)
