"""Each peer's protocol, with messages as its source code or documentation defines them."""

import base64
import json
import socket

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode

from edge_ser import CallEvent, CallTracker
from edge_ser.serve import session
from servers import poll_until

TWILIO_START = {
    "event": "start",
    "sequenceNumber": "1",
    "streamSid": "MZ1",
    "start": {
        "accountSid": "AC1",
        "streamSid": "MZ1",
        "callSid": "CA1",
        "tracks": ["inbound", "outbound"],
        "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
        "customParameters": {},
    },
}


def make_twilio_start(**fields):
    return json.dumps(TWILIO_START | {"start": TWILIO_START["start"] | fields})


def make_twilio_media(track, timestamp_ms, audio):
    payload = base64.b64encode(audio).decode()
    media = {"track": track, "chunk": "1", "timestamp": str(timestamp_ms), "payload": payload}
    return json.dumps({"event": "media", "streamSid": "MZ1", "media": media})


@pytest.fixture
def unsent_messages(monkeypatch):
    """Record the results of the Asterisk and Twilio calls, which are sent none."""
    messages, send_outbox = [], session._Session._send_outbox

    async def record_outbox(self):
        if self._peer.call_id in ("pbx-17.4", "CA1"):
            messages.extend(map(json.loads, self._outbox))
        await send_outbox(self)

    monkeypatch.setattr(session._Session, "_send_outbox", record_outbox)
    return messages


@pytest.mark.parametrize("message_bytes", [333, 1 << 20])
def test_stream_equals_library_for_any_message_size(server, call, message_bytes):
    content = call.encode("PCM_16")
    with server.connect("/v1/stream?call_id=007") as websocket:
        server.send_audio(websocket, content, message_bytes)
        messages = server.finish_call(websocket)
    call.assert_matches(messages, content, encoding="s16")
    assert {message["call_id"] for message in messages} == {"007"}
    assert websocket.close_code == 1000


def test_stream_returns_event_before_call_ends(server, call):
    with server.connect() as websocket:
        server.send_audio(websocket, call.encode())
        assert json.loads(websocket.recv(60))["type"] == "event"


@pytest.mark.parametrize(
    ("start", "subtype", "rate", "encoding"),
    [
        (
            "MEDIA_START connection_id:e2 channel:WebSocket/ser/0x7f channel_id:pbx-17.4 "
            "format:slin12 optimal_frame_size:480 ptime:20 passthrough:false unbuffered:false",
            *("PCM_16", 12000, "s16"),
        ),
        ('{"event":"MEDIA_START","channel_id":"pbx-17.4","format":"alaw"}', "ALAW", 8000, "alaw"),
    ],
)
def test_asterisk_sets_format_and_gets_no_messages(
    server, call, unsent_messages, start, subtype, rate, encoding
):
    with server.connect("/v1/stream", subprotocols=["media"]) as websocket:
        assert websocket.subprotocol == "media"
        websocket.send(start)
        websocket.send("DTMF_END digit:5")
        server.send_audio(websocket, content := call.encode(subtype))
        assert server.finish_call(websocket) == []
    call.assert_matches(unsent_messages, content, rate, encoding)
    assert unsent_messages[0]["call_id"] == "pbx-17.4"


def test_asterisk_with_unsupported_codec_is_closed_with_remedy(server):
    with server.connect("/v1/stream") as websocket:
        websocket.send("MEDIA_START format:opus")
        assert server.receive_all(websocket) == []
    assert "c(ulaw)" in websocket.close_reason


@pytest.mark.parametrize(("query", "channel"), [("", 0), ("&channel=1", 1)])
def test_freeswitch_stereo_scores_one_channel(server, call, query, channel):
    sides = np.column_stack([call.samples, call.samples[::-1]])
    origin = f"http://127.0.0.1:{server.port}"  # as libwsc sends it
    with server.connect(f"/v1/stream?channels=2{query}", origin=origin) as websocket:
        for metadata in ('{"call_id": "uuid-1"}', "free text", "[1]", "[" * 10**5):
            websocket.send(metadata)
        server.send_audio(websocket, call.encode("PCM_16", np.roll(sides, channel, 1)), 640)
        messages = server.finish_call(websocket)
    call.assert_matches(messages, call.encode("PCM_16"), encoding="s16")
    assert messages[0]["call_id"] == "uuid-1"


def test_livekit_defaults_to_48_khz_stereo_and_may_stay_muted(start_server, call):
    server, samples = start_server(idle_timeout_seconds=2), np.repeat(call.samples, 6)
    headers = {"Content-Type": "audio/x-raw"}
    with server.connect("/v1/stream", additional_headers=headers) as websocket:
        websocket.send('{"muted":true}')
        with server.connect() as idle_websocket:
            assert "idle for 2 s" in server.receive_all(idle_websocket)[-1]["reason"]
        websocket.send('{"muted":false}')
        server.send_audio(websocket, call.encode("PCM_16", np.column_stack([samples] * 2)), 3840)
        messages = server.finish_call(websocket)
    call.assert_matches(messages, call.encode("PCM_16", samples), 48000, "s16")


@pytest.mark.parametrize("parameters", [{}, {"track": "outbound"}])
def test_twilio_scores_one_track_and_gets_no_messages(server, call, unsent_messages, parameters):
    content, scored_track = call.encode(), parameters.get("track", "inbound")
    with server.connect("/v1/twilio") as websocket:
        websocket.send('{"event": "connected", "protocol": "Call", "version": "1.0.0"}')
        websocket.send(make_twilio_start(customParameters=parameters))
        websocket.send('{"event": "dtmf", "dtmf": {"track": "inbound_track", "digit": "1"}}')
        for start in range(0, len(content), 160):
            for track in ("inbound", "outbound"):
                audio = content[start : start + 160][:: 1 if track == scored_track else -1]
                websocket.send(make_twilio_media(track, 5 + start // 8, audio))
        websocket.send('{"event": "stop", "stop": {"callSid": "CA1"}}')
        assert server.receive_all(websocket) == []
    call.assert_matches(unsent_messages)
    assert unsent_messages[0]["call_id"] == "CA1"


def test_twilio_gap_advances_clock(server, call, recognizer, unsent_messages):
    with server.connect("/v1/twilio") as websocket:
        websocket.send(make_twilio_start())
        websocket.send(make_twilio_media("inbound", 30_000, call.encode()))
        websocket.send('{"event": "stop"}')
        server.receive_all(websocket)
    tracker = CallTracker(recognizer, 8000, "ulaw")
    first = (tracker.feed(call.encode()) + tracker.flush())[0]
    assert isinstance(first, CallEvent)
    assert unsent_messages[0]["start"] == pytest.approx(30 + first.start)


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        (["{"], "not one of Twilio"),
        ([b"\xff" * 160], "not one of Twilio"),
        (['{"event": "start", "start": []}'], "not one of Twilio"),
        ([make_twilio_media("inbound", 0, b"1")], "before the start"),
        ([make_twilio_start(tracks=["outbound"])], "no 'inbound' track"),
        ([make_twilio_start(callSid="x" * 129)], "129 characters"),
        ([make_twilio_start(), '{"event": "media", "media": {"payload": "é"}}'], "not one of"),
        ([make_twilio_start(), make_twilio_media("inbound", 10**400, b"1")], "longer than"),
    ],
)
def test_twilio_invalid_message_closes_call_with_reason(server, messages, reason):
    with server.connect("/v1/twilio") as websocket:
        for message in messages:
            websocket.send(message)
        assert server.receive_all(websocket) == []
    assert websocket.close_code == 1008
    assert reason in websocket.close_reason


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sample_rate=16000", "sample_rate"),
        ("rate=16", "rate"),
        ("encoding=opus", "encoding must be"),
        ("channel=1", "channel must be"),
        (f"call_id={'x' * 129}", "call_id"),
    ],
)
def test_invalid_query_refuses_handshake(server, query, cause):
    with pytest.raises(InvalidStatus) as raised:
        server.connect(f"/v1/stream?{query}")
    assert raised.value.response.status_code == 422
    assert cause in raised.value.response.body.decode()


def test_limits_refuse_extra_call_and_end_long_call(start_server, call):
    server = start_server(max_calls=1, max_call_seconds=30)
    with server.connect() as websocket:
        with pytest.raises(InvalidStatus, match="503"):
            server.connect()
        websocket.send(b"\xff" * 8000 * 100)
        (end,) = server.receive_all(websocket)
    assert (end["reason"], end["seconds"]) == ("the call is longer than 30 s", 32)
    poll_until(lambda: server.get_metric("ser_live_calls") == 0)
    call.assert_matches(server.run_call(call.encode()))
    assert server.get_metric("ser_calls_refused_total") == 1
    assert server.get_metric("ser_calls_failed_total") == 1


def test_faulty_peers_do_not_change_another_call(server, call):
    content = call.encode()
    with server.connect() as websocket, socket.socket() as upload:
        server.send_audio(websocket, content[:8000])
        upload.connect(("127.0.0.1", server.port))
        upload.sendall(b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nR")
        with server.connect() as dropped:
            dropped.send(content)
            dropped.socket.shutdown(socket.SHUT_RDWR)
        with server.connect() as oversized:
            oversized.socket.sendall(Frame(Opcode.BINARY, bytes(2 << 20)).serialize(mask=True)[:99])
            server.receive_all(oversized)
            assert oversized.close_code == 1009
        server.send_audio(websocket, content[8000:])
        call.assert_matches(server.finish_call(websocket))
    poll_until(lambda: server.list_calls() == [])


def test_slow_reader_is_closed_and_blocks_no_other_call(start_server, call, monkeypatch):
    monkeypatch.setattr(session, "CLOSE_TIMEOUT_SECONDS", 0.1)
    server = start_server(idle_timeout_seconds=2)
    with server.connect(max_queue=0, max_size=None, close_timeout=0) as slow:
        with monkeypatch.context() as patch:
            # Padding fills the socket's buffers with a few results.
            patch.setitem(session.MESSAGE_TYPES, CallEvent, "x" * 8_000_000)
            slow.send(call.encode() * 8)
            poll_until(lambda: server.get_metric("ser_events_total") >= 2)
        call.assert_matches(server.run_call(call.encode()))
        poll_until(lambda: server.get_metric("ser_calls_failed_total") == 1)
        assert server.get_metric("ser_audio_seconds_total") < 8 * len(call.samples) / 8000
        slow.socket.shutdown(socket.SHUT_RDWR)
