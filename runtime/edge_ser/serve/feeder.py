"""Buffers a call's messages into batches, which is far cheaper than feeding each one."""

from edge_ser.audio.pcm import ChunkDecoder
from edge_ser.errors import SerError
from edge_ser.recognizer import Recognizer
from edge_ser.results import CallResult
from edge_ser.serve.config import ServerConfig
from edge_ser.serve.peers import Peer
from edge_ser.tracking.tracker import CallTracker

# Two of the resampler's blocks. The first batch is longer, to cover its lookahead.
BATCH_SECONDS, FIRST_BATCH_SECONDS = 0.2, 0.21
# The most audio that one call scores while the others wait.
SLICE_SECONDS = 1


class Feeder:
    """Feeds `tracker`, and raises SerError once the audio exceeds `config.max_call_seconds`."""

    def __init__(self, recognizer: Recognizer, peer: Peer, config: ServerConfig) -> None:
        rate, channel_count, encoding = peer.raw_format
        self.tracker = CallTracker(recognizer, rate, negative_labels=config.negative_labels)
        self._decoder = ChunkDecoder(encoding, channel_count, peer.channel)
        self._rate, self._max_seconds = rate, config.max_call_seconds
        self._batch_bytes, self._missing_bytes, self._slice_bytes = (
            round(seconds * rate) * peer.raw_format.bytes_per_frame
            for seconds in (BATCH_SECONDS, FIRST_BATCH_SECONDS, SLICE_SECONDS)
        )
        self._buffer = bytearray()

    @property
    def has_audio(self) -> bool:
        return bool(self._buffer)

    def buffer_audio(self, audio: bytes) -> bool:
        """Return whether `audio` completes a batch."""
        self._buffer += audio
        self._missing_bytes -= len(audio)
        if self._missing_bytes > 0:
            return False
        self._missing_bytes = self._batch_bytes - (-self._missing_bytes % self._batch_bytes)
        return True

    def score_slice(self) -> list[CallResult]:
        self._check_length(0)
        return self._feed_slice()

    def skip_gap(self, frame_count: int) -> list[CallResult]:
        self._check_length(frame_count)
        return self._feed_slice() + self.tracker.skip(frame_count)

    def flush(self) -> list[CallResult]:
        """End the call. The buffer holds less than a slice, unless the call was cut off."""
        return self._feed_slice() + self.tracker.flush()

    def _feed_slice(self) -> list[CallResult]:
        content = self._buffer[: self._slice_bytes]
        del self._buffer[: self._slice_bytes]
        return self.tracker.feed(self._decoder.decode(content))

    def _check_length(self, gap_length: int) -> None:
        if gap_length > (self._max_seconds - self.tracker.seconds) * self._rate:
            raise SerError(f"the call is longer than {self._max_seconds:g} s")
