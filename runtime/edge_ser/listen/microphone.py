"""The microphone source: a capture process that is restarted whenever it stalls."""

import json
import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from edge_ser.audio.pcm import decode_pcm
from edge_ser.errors import SerError
from edge_ser.listen import capture
from edge_ser.listen.devices import Device, DeviceUnavailableError, InputOptions, require_devices
from edge_ser.listen.source import POLL_SECONDS, Block, Outage, PipeReader, Source, select_channel
from edge_ser.raw_format import RawFormat

logger = logging.getLogger(__name__)

# Timeouts count polls, so that time spent elsewhere in this process cannot cause one.
OPEN_TIMEOUT_POLLS = round(15 / POLL_SECONDS)
STALL_TIMEOUT_POLLS = round(1.6 / POLL_SECONDS)
FIRST_PACKET_TIMEOUT_POLLS = round(3 / POLL_SECONDS)  # an idle PulseAudio source can take 2 s
RETRY_DELAY_POLLS = round(1 / POLL_SECONDS)


def list_devices() -> list[Device]:
    """Return the capture devices, or raise `DeviceUnavailableError` if there are none."""
    with _spawn_capture_process(None) as pipe:
        for _ in _wait_for_response(pipe):
            pass
        devices = [Device(*fields) for fields in _parse_response(pipe)["devices"]]
    require_devices(devices)
    return devices


class Microphone:
    """Retries after any failure once audio has arrived, and before that only with `wait`."""

    def __init__(self, device: str | None, options: InputOptions, *, wait: bool = False) -> None:
        self._request = {"device": device, "options": options}
        self._channel = options.channel
        self._wait = wait
        self._last_packet_time: float | None = None

    def iter_blocks(self) -> Source:
        while True:
            previous_packet_time = self._last_packet_time
            try:
                with _spawn_capture_process(self._request) as pipe:
                    yield from self._read_until_failure(pipe)
            except (SerError, OSError) as error:
                should_wait = self._wait and isinstance(error, DeviceUnavailableError)
                if self._last_packet_time is None and not should_wait:
                    raise
                yield Outage(str(error), loses_audio=True)
            received_audio = self._last_packet_time != previous_packet_time
            for _ in range(1 if received_audio else RETRY_DELAY_POLLS):
                time.sleep(POLL_SECONDS)
                yield None

    def _read_until_failure(self, pipe: PipeReader) -> Source:
        yield from _wait_for_response(pipe)
        response = _parse_response(pipe)
        name, raw_format = response["name"], RawFormat(*response["raw_format"])
        frame_count = capture.count_block_frames(raw_format.sample_rate)
        block_seconds = frame_count / raw_format.sample_rate
        block_bytes = frame_count * raw_format.bytes_per_frame
        header = capture.PACKET_HEADER
        is_first_packet = True
        while True:
            timeout_polls = FIRST_PACKET_TIMEOUT_POLLS if is_first_packet else STALL_TIMEOUT_POLLS
            yield from _wait_for_bytes(pipe, header.size + block_bytes, timeout_polls, name)
            packet_time, lost_seconds = header.unpack(pipe.pop_bytes(header.size))
            samples = decode_pcm(pipe.pop_bytes(block_bytes), raw_format)
            if is_first_packet:
                logger.info("listening to %s (%s)", name, raw_format)
                if self._last_packet_time is not None:
                    lost_seconds = max(0.0, packet_time - block_seconds - self._last_packet_time)
            is_first_packet, self._last_packet_time = False, packet_time
            capture_time = time.time() - (time.monotonic() - packet_time)
            samples = select_channel(samples, self._channel, name)
            yield Block(samples, raw_format.sample_rate, capture_time, lost_seconds)


@contextmanager
def _spawn_capture_process(request: object) -> Iterator[PipeReader]:
    # -P excludes the working directory from sys.path. In a new session the process does not
    # receive Ctrl-C; it exits when it is killed or its standard input closes.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", capture.__name__, json.dumps(request)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin is not None
    assert process.stdout is not None
    with process.stdin, process.stdout:
        try:
            yield PipeReader(process.stdout.fileno())
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # blocked in a driver; reaped later
                process.wait(1)


def _wait_for_response(pipe: PipeReader) -> Source:
    for _ in range(OPEN_TIMEOUT_POLLS):
        pipe.poll()
        if b"\n" in pipe.buffer:
            return
        if pipe.at_eof:
            break
        yield None
    raise DeviceUnavailableError(
        "the sound system does not respond. Restart it, or reconnect the microphone"
    )


def _parse_response(pipe: PipeReader) -> dict[str, Any]:
    response: dict[str, Any] = json.loads(pipe.pop_bytes(pipe.buffer.index(b"\n") + 1))
    if "error" in response:
        error_type = DeviceUnavailableError if response["is_transient"] else SerError
        raise error_type(response["error"])
    return response


def _wait_for_bytes(pipe: PipeReader, byte_count: int, timeout_polls: int, name: str) -> Source:
    empty_poll_count = 0
    while len(pipe.buffer) < byte_count:
        if not pipe.poll():
            empty_poll_count += 1
            if pipe.at_eof or empty_poll_count >= timeout_polls:
                raise DeviceUnavailableError(
                    f"the microphone {name!r} sends no audio. Check its cable and the sound server"
                )
            yield None
