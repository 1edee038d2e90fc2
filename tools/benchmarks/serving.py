"""Measure how many live calls one ser-serve worker holds, or its memory over many calls.

    python -m tools.benchmarks.serving load    # under 2 minutes, on two idle cores
    python -m tools.benchmarks.serving memory

The calls are excerpts of both sides of SER_DATA's dialogues, as 8 kHz mu-law in 20 ms messages.

A result's delay counts from its segment's end. The segmenter places some ends retroactively, as
when it splits continuous speech, so no server could be on time for those. They count from
MAX_CLOSING_SECONDS before the audio that closes them. `strict_percent` makes no such allowance.
"""

import argparse
import io
import json
import os
import selectors
import socket
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from multiprocessing.synchronize import Event as ProcessEvent
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import soundfile
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from edge_ser import CallEvent, CallTracker, Event, Recognizer
from edge_ser.cli.common import run_command
from edge_ser.dsp.framing import FRAME_LENGTH, HOP_LENGTH, SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.serve.config import ServerConfig
from edge_ser.serve.shared import PROCESS_CONTEXT, SharedState
from edge_ser.serve.workers import open_listener, run_worker

RATE, MESSAGE_BYTES, MESSAGE_SECONDS = 8000, 160, 0.02
MAX_DELAY_SECONDS, DELAY_PERCENTILE = 0.5, 99
# The longest that a pause takes to close a segment, from its end.
MAX_CLOSING_SECONDS = 0.2
MAX_CALLS = 3200
END_FRAME = Frame(Opcode.TEXT, b'{"type": "end"}').serialize(mask=True)


class LibrosaRecognizer(Recognizer):
    """Runs librosa's `mfcc` and `yin` on each segment in place of the features and the model."""

    @cached_property
    def _placeholder(self) -> Event:
        chirp = np.sin(np.arange(SAMPLE_RATE, dtype=np.float32) ** 2 / 1e5)
        return super().predict_segments([Segment(chirp)])[0]

    def predict_segments(self, segments: Iterable[Segment]) -> list[Event]:
        import librosa

        events = []
        for segment in segments:
            common: dict[str, Any] = {
                "y": segment.samples,
                "sr": SAMPLE_RATE,
                "hop_length": HOP_LENGTH,
            }
            librosa.feature.mfcc(**common, n_mfcc=20, n_fft=FRAME_LENGTH, n_mels=40)
            librosa.yin(**common, fmin=60, fmax=500, frame_length=1024)
            events.append(replace(self._placeholder, start=segment.start, end=segment.end))
        return events


class Excerpt(NamedTuple):
    """A call's WebSocket frames, and for each event's end the time from which its delay counts."""

    frames: list[bytes]
    reference_times: dict[float, float]


class LoadResult(NamedTuple):
    """`cpu_percent` is the server's CPU time over one call's duration. Client lag adds to delay."""

    call_count: int
    event_count: int
    median_delay_seconds: float
    tail_delay_seconds: float
    strict_percent: float
    cpu_percent: float
    client_lag_seconds: float


def serve_calls(recognizer: Recognizer, listener: socket.socket, ready: ProcessEvent) -> None:
    recognizer.predict_segments([Segment(np.sin(np.arange(SAMPLE_RATE, dtype=np.float32)))])
    ready.set()
    run_worker(ServerConfig(max_calls=MAX_CALLS), recognizer, SharedState(MAX_CALLS), listener)


@contextmanager
def start_server(recognizer: Recognizer) -> Iterator[tuple[int, psutil.Process]]:
    """Yield the port and the process of one worker, which has one thread."""
    ready = PROCESS_CONTEXT.Event()
    with open_listener(ServerConfig(port=0)) as listener:
        process = PROCESS_CONTEXT.Process(target=serve_calls, args=(recognizer, listener, ready))
        process.start()
        try:
            if not ready.wait(300):
                raise SerError("the server did not start")
            yield listener.getsockname()[1], psutil.Process(process.pid)
        finally:
            process.terminate()
            process.join()


class Client:
    """A call whose frames are already serialized, so that one core can send thousands."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._protocol = ClientProtocol(parse_uri(f"ws://127.0.0.1:{port}/v1/stream?encoding=ulaw"))
        self._protocol.send_request(self._protocol.connect())
        self.socket.sendall(b"".join(self._protocol.data_to_send()))
        self.has_ended = False
        while self._protocol.state is State.CONNECTING:
            self.receive_events()

    def receive_events(self) -> list[float]:
        """Read from the socket once, and return the end time of each event."""
        if not (content := self.socket.recv(1 << 16)):
            raise SerError("the server closed a call early")
        self._protocol.receive_data(content)
        frames = [item for item in self._protocol.events_received() if isinstance(item, Frame)]
        results = [json.loads(bytes(f.data)) for f in frames if f.opcode is Opcode.TEXT]
        self.has_ended |= any(result["type"] == "end" for result in results)
        return [result["end"] for result in results if result["type"] == "event"]


def create_excerpt(messages: Sequence[bytes], recognizer: Recognizer) -> Excerpt:
    tracker, reference_times = CallTracker(recognizer, RATE, "ulaw"), {}
    for message in (*messages, None):
        for result in tracker.feed(message) if message else tracker.flush():
            if isinstance(result, CallEvent):
                reference_times[result.end] = max(result.end, tracker.seconds - MAX_CLOSING_SECONDS)
    frames = [Frame(Opcode.BINARY, message).serialize(mask=True) for message in messages]
    return Excerpt(frames, reference_times)


def load_excerpts(data_directory: Path, duration_seconds: float) -> list[Excerpt]:
    """Return each consecutive excerpt of each side."""
    recognizer = Recognizer()
    excerpts, length = [], round(duration_seconds / MESSAGE_SECONDS) * MESSAGE_BYTES
    for path in sorted(data_directory.glob("dialogues/*.flac")):
        for side in soundfile.read(path, dtype="int16")[0].T:
            soundfile.write(file := io.BytesIO(), side, RATE, "ULAW", format="RAW")
            messages = np.frombuffer(file.getvalue(), np.uint8)[: len(side) // length * length]
            excerpts += [
                create_excerpt([row.tobytes() for row in excerpt], recognizer)
                for excerpt in messages.reshape(-1, length // MESSAGE_BYTES, MESSAGE_BYTES)
            ]
    if not excerpts:
        raise SerError(f"{data_directory}: has no dialogues/*.flac")
    return excerpts


def measure_load(
    port: int, server: psutil.Process, excerpts: Sequence[Excerpt], call_count: int
) -> LoadResult:
    """Send `call_count` calls in real time, with their starts spread over one second."""
    rng, delays, lag_seconds = np.random.default_rng(0), [], 0.0
    calls = [excerpts[index % len(excerpts)] for index in range(call_count)]
    offsets = rng.uniform(0, 1, call_count)
    frames = [[*call.frames, END_FRAME] for call in calls]
    send_times = (offsets[:, None] + MESSAGE_SECONDS * np.arange(1, len(frames[0]) + 1)).ravel()
    order = send_times.argsort()
    schedule = list(zip(send_times[order].tolist(), order.tolist(), strict=True))
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        clients = [Client(port) for _ in range(call_count)]
        for index, client in enumerate(clients):
            selector.register(stack.enter_context(client.socket), selectors.EVENT_READ, index)
        start_cpu_seconds, start_time = sum(server.cpu_times()[:2]), time.monotonic()

        def receive_results(timeout_seconds: float) -> None:
            for key, _ in selector.select(timeout_seconds):
                elapsed_seconds = time.monotonic() - start_time - offsets[key.data]
                for end in clients[key.data].receive_events():
                    reference_time = calls[key.data].reference_times[end]
                    delays.append((elapsed_seconds - reference_time, elapsed_seconds - end))
                if clients[key.data].has_ended:
                    selector.unregister(key.fileobj)

        for count, (send_time, message_index) in enumerate(schedule):
            while (wait_seconds := start_time + send_time - time.monotonic()) > 0:
                receive_results(wait_seconds)
            if count % 100 == 0:
                receive_results(0)
                lag_seconds = max(lag_seconds, -wait_seconds)
            call_index, frame_index = divmod(message_index, len(frames[0]))
            clients[call_index].socket.sendall(frames[call_index][frame_index])
        while selector.get_map():
            receive_results(1)
        cpu_seconds = sum(server.cpu_times()[:2]) - start_cpu_seconds
    adjusted_delays, strict_delays = np.transpose(delays)
    strict_percent = 100 * float(np.mean(strict_delays <= MAX_DELAY_SECONDS))
    median, tail = np.percentile(adjusted_delays, [50, DELAY_PERCENTILE]).tolist()
    cpu_percent = 100 * cpu_seconds / (len(calls[0].frames) * MESSAGE_SECONDS)
    return LoadResult(
        call_count, len(delays), median, tail, strict_percent, cpu_percent, lag_seconds
    )


def find_capacity(
    recognizer: Recognizer, excerpts: Sequence[Excerpt], call_count: int, trial_count: int
) -> int:
    """Double the number of calls until the delay is too long, then bisect."""
    passed_count, failed_count = 0, None
    with start_server(recognizer) as (port, server):
        for _ in range(trial_count):
            result = measure_load(port, server, excerpts, call_count)
            print(" ", *(f"{name}={value:.4g}" for name, value in result._asdict().items()))
            if result.tail_delay_seconds <= MAX_DELAY_SECONDS:
                passed_count = call_count
            else:
                failed_count = call_count
            call_count = (passed_count + failed_count) // 2 if failed_count else 2 * passed_count
            if not passed_count < call_count <= MAX_CALLS:
                break
    return passed_count


def measure_memory_growth(excerpts: Sequence[Excerpt], call_count: int) -> float:
    """Return the growth in MB over `call_count` calls. Every third one drops its connection."""
    with start_server(Recognizer()) as (port, server):
        for index in range(-len(excerpts), call_count):
            if index == 0:
                start_bytes = server.memory_info().rss
            client = Client(port)
            with client.socket:
                client.socket.sendall(b"".join(excerpts[index % len(excerpts)].frames))
                if index % 3:
                    client.socket.sendall(END_FRAME)
                    while not client.has_ended:
                        client.receive_events()
        return float(server.memory_info().rss - start_bytes) / 1e6


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("benchmark", choices=["load", "memory"])
    add("--data", type=Path, default=os.getenv("SER_DATA"), required="SER_DATA" not in os.environ)
    add("--calls", type=int, help="default: 200 at first for load, and 10000 for memory")
    add("--seconds", type=float, help="of each call (default: 7 for load, and 1 for memory)")
    add("--trials", type=int, default=5, help="of the search for the most calls")
    add("--no-librosa", action="store_true", help="omit the comparison")
    options = parser.parse_args(arguments)
    if options.benchmark == "memory":
        excerpts = load_excerpts(options.data, options.seconds or 1)
        print(f"growth: {measure_memory_growth(excerpts, options.calls or 10_000):.2f} MB")
        return 0
    excerpts = load_excerpts(options.data, options.seconds or 7)
    for recognizer_type in (Recognizer, LibrosaRecognizer)[: 1 if options.no_librosa else 2]:
        capacity = find_capacity(recognizer_type(), excerpts, options.calls or 200, options.trials)
        print(f"{recognizer_type.__name__}: holds {capacity} calls")
    return 0


if __name__ == "__main__":
    sys.exit(run_command("tools.benchmarks.serving", main))
