"""The interface between audio sources and the audio loop."""

import os
import select
import sys
from collections.abc import Generator
from dataclasses import dataclass

from edge_ser.errors import SerError
from edge_ser.typing import FloatArray

POLL_SECONDS = 0.2
MAX_READ_BYTES = 1 << 16


@dataclass(frozen=True)
class Block:
    """Float32 samples, shape (frame_count, channel_count), after a gap of `lost_seconds`."""

    samples: FloatArray
    sample_rate: int
    capture_time: float  # seconds since the epoch
    lost_seconds: float = 0.0


@dataclass(frozen=True)
class Outage:
    """No audio is arriving. A device's audio is lost, whereas a pipe's may only be delayed."""

    message: str
    loses_audio: bool


# A source yields None at each poll timeout, so that the loop can notify the watchdog and stop
# on a signal.
Source = Generator[Block | Outage | None, None, None]


def select_channel(samples: FloatArray, channel: int | None, source_name: object) -> FloatArray:
    """Return one channel, shape (frame_count, 1), or all channels if `channel` is None."""
    if channel is None:
        return samples
    if channel >= samples.shape[1]:
        raise SerError(
            f"{source_name} has no channel {channel}: it has {samples.shape[1]}, counted from 0"
        )
    return samples[:, channel : channel + 1]


class PipeReader:
    """Buffers a file descriptor, blocking for at most `POLL_SECONDS` at a time."""

    def __init__(self, descriptor: int) -> None:
        if sys.platform == "win32":  # where select() accepts only sockets
            raise SerError("microphones and pipes need Linux. On Windows, only files can be read")
        self._descriptor = descriptor
        self.buffer = bytearray()
        self.at_eof = False

    def poll(self) -> bool:
        """Append the available bytes to `buffer`, and return whether there were any."""
        if not select.select([self._descriptor], [], [], POLL_SECONDS)[0]:
            return False
        received = os.read(self._descriptor, MAX_READ_BYTES)
        self.buffer += received
        self.at_eof = not received
        return not self.at_eof

    def pop_bytes(self, byte_count: int) -> bytes:
        content = bytes(self.buffer[:byte_count])
        del self.buffer[:byte_count]
        return content
