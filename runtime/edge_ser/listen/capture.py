"""The capture process, which is the only one that loads PortAudio.

PortAudio can hang when a device is unplugged, never refreshes its device list, and lets ALSA write
to standard error. A separate process can be killed, restarted and redirected. It imports neither
numpy nor dataclasses, which keeps its memory and start-up time low.

Its argument is a JSON object with `device` and `options`, or null to list the devices. It writes
one line of JSON, then fixed-size packets: `PACKET_HEADER` and one block of samples.
"""

import json
import os
import queue
import struct
import sys
import threading
import time
from functools import partial
from typing import Any, BinaryIO

from edge_ser.errors import SerError, require_extra
from edge_ser.listen.devices import (
    Device,
    DeviceUnavailableError,
    InputOptions,
    select_device,
    select_format,
)
from edge_ser.raw_format import RawFormat

BLOCK_SECONDS = 0.05
MAX_QUEUE_SECONDS = 5.0
# The monotonic time of the block's last sample, and the seconds lost before the block.
PACKET_HEADER = struct.Struct("<dd")

PORTAUDIO_FORMATS = {
    "u8": "paUInt8",
    "s16": "paInt16",
    "s24": "paInt24",
    "s32": "paInt32",
    "f32": "paFloat32",
}


def count_block_frames(sample_rate: int) -> int:
    return round(sample_rate * BLOCK_SECONDS)


class PacketQueue:
    """The bounded queue that the audio callback fills. It tracks the duration of dropped audio."""

    def __init__(self, block_seconds: float) -> None:
        self.packets: queue.Queue[bytes] = queue.Queue(round(MAX_QUEUE_SECONDS / block_seconds))
        self._block_seconds = block_seconds
        self._lost_seconds = 0.0
        self._previous_time: float | None = None

    def add_block(self, content: bytes, now: float, overflowed: bool) -> None:
        if overflowed and self._previous_time is not None:
            # PortAudio reports an overflow but not its duration.
            self._lost_seconds += max(0.0, now - self._previous_time - self._block_seconds)
        self._previous_time = now
        try:
            self.packets.put_nowait(PACKET_HEADER.pack(now, self._lost_seconds) + content)
            self._lost_seconds = 0.0
        except queue.Full:
            self._lost_seconds += self._block_seconds


class PortAudio:
    def __init__(self) -> None:
        with require_extra("listen"):
            import pyaudio
        self._pyaudio = pyaudio
        self._host = pyaudio.PyAudio()

    def list_devices(self) -> list[Device]:
        default_index = self._host.get_default_host_api_info()["defaultInputDevice"]
        devices = []
        for index in range(self._host.get_device_count()):
            info = self._host.get_device_info_by_index(index)
            if count := info["maxInputChannels"]:
                devices.append(Device(index, str(info["name"]), count, index == default_index))
        return devices

    def is_supported(self, device: Device, raw_format: RawFormat) -> bool:
        sample_rate, channel_count, encoding = raw_format
        if encoding not in PORTAUDIO_FORMATS:
            return False
        try:
            self._host.is_format_supported(
                sample_rate, device.device_index, channel_count, self._get_sample_format(encoding)
            )
        except ValueError as error:
            message, error_code = error.args[0], error.args[-1]
            if error_code in (
                self._pyaudio.paInvalidSampleRate,
                self._pyaudio.paInvalidChannelCount,
                self._pyaudio.paSampleFormatNotSupported,
            ):
                return False
            raise DeviceUnavailableError(f"{device.name} cannot be opened: {message}") from error
        return True

    def start_stream(self, device: Device, raw_format: RawFormat) -> PacketQueue:
        frame_count = count_block_frames(raw_format.sample_rate)
        packet_queue = PacketQueue(frame_count / raw_format.sample_rate)

        def on_audio(content: bytes, _count: int, _times: object, status: int) -> tuple[None, int]:
            overflowed = bool(status & self._pyaudio.paInputOverflow)
            packet_queue.add_block(content, time.monotonic(), overflowed)
            return None, self._pyaudio.paContinue

        try:
            self._stream = self._host.open(
                rate=raw_format.sample_rate,
                channels=raw_format.channel_count,
                format=self._get_sample_format(raw_format.encoding),
                input=True,
                input_device_index=device.device_index,
                frames_per_buffer=frame_count,
                stream_callback=on_audio,
            )
        except OSError as error:
            raise DeviceUnavailableError(f"{device.name} cannot be opened: {error}") from error
        return packet_queue

    def _get_sample_format(self, encoding: str) -> Any:
        return getattr(self._pyaudio, PORTAUDIO_FORMATS[encoding])


def serve_request(request: dict[str, Any] | None, output: BinaryIO) -> None:
    def send_bytes(content: bytes) -> None:
        output.write(content)
        output.flush()

    def send_response(**fields: object) -> None:
        send_bytes(json.dumps(fields).encode() + b"\n")

    try:
        portaudio = PortAudio()
        if request is None:
            send_response(devices=portaudio.list_devices())
            return
        device = select_device(portaudio.list_devices(), request["device"])
        options = InputOptions(*request["options"])
        raw_format = select_format(device, partial(portaudio.is_supported, device), options)
        packet_queue = portaudio.start_stream(device, raw_format)
    except (DeviceUnavailableError, OSError) as error:
        send_response(error=str(error), is_transient=True)
    except (SerError, ImportError) as error:
        send_response(error=str(error), is_transient=False)
    else:
        send_response(name=device.name, raw_format=raw_format)
        while True:
            send_bytes(packet_queue.packets.get())


def _watch_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of standard input closes
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_watch_parent, daemon=True).start()
    packet_output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # keep text that drivers print out of the packets
    try:
        serve_request(json.loads(sys.argv[1]), packet_output)
    finally:
        os._exit(0)  # PortAudio can also hang in its own shutdown
