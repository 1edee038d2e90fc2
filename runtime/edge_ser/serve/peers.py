"""The WebSocket protocols. Each turns a peer's messages into audio, and does no I/O."""

import base64
import json
import uuid
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field

from edge_ser.audio.headerless import FORMAT_BY_SUFFIX
from edge_ser.errors import SerError
from edge_ser.raw_format import (
    MAX_RAW_SAMPLE_RATE,
    MIN_RAW_SAMPLE_RATE,
    RawFormat,
    normalize_encoding,
)
from edge_ser.serve.config import MAX_CALL_ID_LENGTH

MAX_STREAM_CHANNELS = 8
# LiveKit's egress declares only this content type.
LIVEKIT_CONTENT_TYPE, LIVEKIT_FORMAT = "audio/x-raw", RawFormat(48000, 2, "s16")
TWILIO_FORMAT = RawFormat(8000, 1, "ulaw")
# A smaller jump in Twilio's timestamps is jitter.
MIN_GAP_MS = 300


class StreamOptions(BaseModel, extra="forbid"):
    """The query of /v1/stream. A misspelt parameter is refused, since it would garble the audio."""

    call_id: str | None = None
    rate: int | None = Field(None, ge=MIN_RAW_SAMPLE_RATE, le=MAX_RAW_SAMPLE_RATE)
    encoding: str | None = None
    channels: int | None = Field(None, ge=1, le=MAX_STREAM_CHANNELS)
    channel: int = Field(0, ge=0)
    token: str | None = None


class Peer:
    """What is known of a connection. The format and the channel are fixed by the first audio."""

    def __init__(self, raw_format: RawFormat, channel: int = 0, *, accepts_results: bool) -> None:
        self.call_id = str(uuid.uuid4())
        self.raw_format, self.channel, self.accepts_results = raw_format, channel, accepts_results
        self.is_muted = self.has_ended = False

    def parse_message(self, message: bytes | str) -> tuple[int, bytes]:
        """Return the number of frames lost before `message`, and its audio. Raise SerError."""
        raise NotImplementedError

    def _set_call_id(self, call_id: object) -> None:
        text = str(call_id)
        if not 0 < len(text) <= MAX_CALL_ID_LENGTH:
            raise SerError(
                f"call_id has {len(text)} characters, expected 1 to {MAX_CALL_ID_LENGTH}"
            )
        self.call_id = text


class BinaryPeer(Peer):
    """Audio in binary messages: from any client, Asterisk, FreeSWITCH or LiveKit."""

    def __init__(self, options: StreamOptions, content_type: str | None) -> None:
        default = LIVEKIT_FORMAT if content_type == LIVEKIT_CONTENT_TYPE else RawFormat()
        raw_format = RawFormat(
            options.rate or default.sample_rate,
            options.channels or default.channel_count,
            normalize_encoding(options.encoding or default.encoding),
        )
        if options.channel >= raw_format.channel_count:
            raise SerError(
                f"channel must be below channels={raw_format.channel_count}, not {options.channel}"
            )
        super().__init__(raw_format, options.channel, accepts_results=True)
        self._is_id_fixed = bool(options.call_id)
        if options.call_id:
            self._set_call_id(options.call_id)

    def parse_message(self, message: bytes | str) -> tuple[int, bytes]:
        if isinstance(message, bytes):
            self._is_id_fixed = True
            return 0, message
        fields = _parse_control_message(message)
        call_id = fields.get("call_id")
        if fields.get("event") == "MEDIA_START":
            # Asterisk takes every text message as a command, and plays every binary one.
            self.accepts_results, call_id = False, fields.get("channel_id")
            self.raw_format, self.channel = _get_asterisk_format(str(fields.get("format"))), 0
        if call_id and not self._is_id_fixed:
            self._set_call_id(call_id)
        self.is_muted = bool(fields.get("muted", self.is_muted))
        self.has_ended = fields.get("type") == "end"
        return 0, b""


def _parse_control_message(text: str) -> dict[str, Any]:
    """Return no fields for free text, which FreeSWITCH's metadata can be."""
    if text.startswith("MEDIA_START"):
        pairs = (word.partition(":") for word in text.split())
        return {name: value for name, _, value in pairs} | {"event": "MEDIA_START"}
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {}


def _get_asterisk_format(codec: str) -> RawFormat:
    if codec.startswith(("ulaw", "alaw", "slin")) and (
        raw_format := FORMAT_BY_SUFFIX.get(f".{codec.replace('slin', 'sln')}")
    ):
        return raw_format
    raise SerError(f"the codec {codec!r:.20} is not supported: dial with c(ulaw) or c(slin16)")


class TwilioPeer(Peer):
    """Twilio Media Streams. Twilio accepts only audio and playback commands, so it gets nothing."""

    def __init__(self) -> None:
        super().__init__(TWILIO_FORMAT, accepts_results=False)
        self._track: str | None = None
        self._next_timestamp_ms = 0

    def parse_message(self, message: bytes | str) -> tuple[int, bytes]:
        try:
            fields = json.loads(message)
            if (event := fields["event"]) == "media":
                return self._parse_media(fields["media"])
            if event == "start":
                self._parse_start(fields["start"])
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise SerError("the message is not one of Twilio Media Streams") from None
        self.has_ended = event == "stop"
        return 0, b""

    def _parse_start(self, start: dict[str, Any]) -> None:
        self._set_call_id(start["callSid"])
        track = (start.get("customParameters") or {}).get("track", "inbound")
        self._track = track.removesuffix("_track")
        if self._track not in start.get("tracks", ["inbound"]):
            raise SerError(f"the stream has no {track!r:.20} track: set the parameter 'track'")

    def _parse_media(self, media: dict[str, Any]) -> tuple[int, bytes]:
        if self._track is None:
            raise SerError("a media message came before the start message")
        if media.get("track", "inbound") != self._track:
            return 0, b""
        audio = base64.b64decode(media["payload"], validate=True)
        frames_per_ms = TWILIO_FORMAT.sample_rate // 1000
        timestamp_ms = int(media.get("timestamp", self._next_timestamp_ms))
        gap_ms = timestamp_ms - self._next_timestamp_ms
        self._next_timestamp_ms = timestamp_ms + len(audio) // frames_per_ms
        return gap_ms * frames_per_ms if gap_ms >= MIN_GAP_MS else 0, audio
