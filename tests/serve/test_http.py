"""Uploads, access control, and the page of live calls."""

import base64
import json
import socket
from dataclasses import asdict
from urllib.parse import quote

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from edge_ser.cli.score import main as run_score
from servers import poll_until
from support import find_program

TOKEN = "s3cret:é"
# From `printf wss://ser.example.com/v1/twilio | openssl dgst -sha1 -hmac 12345 -binary | base64`,
# and the same with a trailing slash.
TWILIO_SIGNATURES = ("/v3L5UT4UFjoZF81LLuGxj0E2IA=", "JL9VQhXHLl4P9fya+fDCDBFppBs=")


@pytest.mark.parametrize(
    "options",
    [{}, {"names": "customer, agent", "channel": "agent"}, {"raw_format": "ulaw,8000,2"}],
)
def test_upload_equals_ser_score(server, call, tmp_path, capsys, options):
    silence = np.zeros_like(call.samples)
    sides = np.column_stack([np.append(call.samples, silence), np.append(silence, call.samples)])
    container = "RAW" if "raw_format" in options else "WAV"
    path = tmp_path / f"call.{container}"
    path.write_bytes(call.encode("ULAW", sides, container))
    channels = server.http.post("/v1/score", content=path.read_bytes(), params=options).json()[
        "channels"
    ]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    rows = {}
    for show in ("calls", "segments"):
        assert run_score([str(path), "--format=jsonl", f"--show={show}", *flags]) == 0
        rows[show] = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [(c["channel"], c["priority"]) for c in channels] == [
        (row["channel"], row["priority"]) for row in rows["calls"]
    ]
    events = [event for channel in channels for event in channel["events"]]
    assert sorted((round(event["start"], 3), event["label"]) for event in events) == sorted(
        (row["start"], row["label"]) for row in rows["segments"]
    )


def test_upload_equals_library_and_stream(server, call, recognizer, tmp_path):
    (path := tmp_path / "call.wav").write_bytes(call.encode(container="WAV"))
    (channel,) = server.http.post("/v1/score", content=path.read_bytes()).json()["channels"]
    for event, expected in zip(channel["events"], recognizer.file_events(path), strict=True):
        expected_fields = asdict(expected)
        probabilities = expected_fields.pop("probabilities")
        assert event.pop("probabilities") == pytest.approx(probabilities, abs=1e-6)
        assert event == pytest.approx(expected_fields, abs=1e-6)
    assert channel["priority"] == server.run_call(call.encode())[-1]["priority"]


@pytest.mark.parametrize(
    ("content", "query", "cause"),
    [
        (b"", "", "the file is empty"),
        (b"not audio" * 99, "", "not in a known audio format"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\ncall.wav\n", "", "not in a known"),
        (None, "channel=3", "has no channel 3"),
        (None, "names=customer,agent&channel=customer", "speakers are mixed"),
        (None, "raw_format=mp9", "is not ENCODING"),
        (None, "chanel=0", "chanel"),
    ],
)
def test_invalid_upload_returns_422_with_cause(server, call, content, query, cause):
    content = call.encode(container="WAV") if content is None else content
    response = server.http.post(f"/v1/score?{query}", content=content)
    assert response.status_code == 422
    assert cause in response.text


def test_upload_limits(start_server, call):
    server = start_server(max_upload_bytes=9999, max_call_seconds=5, idle_timeout_seconds=2)

    def send_header(length):
        connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
        connection.sendall(
            b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length
        )
        return connection

    def read_status(connection):
        with connection:
            return int(connection.recv(99).split()[1])

    assert read_status(send_header(10_000)) == 413
    stalled = [send_header(9999) for _ in range(5)]
    assert sorted(map(read_status, stalled)) == [408] * 4 + [503]
    assert server.http.post("/v1/score", content=iter([bytes(6000)] * 2)).status_code == 413
    assert server.http.post("/v1/score", files={"file": b"RIFF"}).status_code == 415
    response = server.http.post("/v1/score", content=call.encode("PCM_16", np.zeros(48000), "FLAC"))
    assert (response.status_code, response.json()["detail"]) == (413, "the recording is over 5 s")


def test_openapi_describes_upload(server):
    description = server.http.get("/openapi.json").json()
    operation = description["paths"]["/v1/score"]["post"]
    assert {"names", "channel", "first_speaker"} <= {p["name"] for p in operation["parameters"]}
    assert "application/octet-stream" in operation["requestBody"]["content"]
    assert "priority" in description["components"]["schemas"]["ScoredChannel"]["properties"]


def get_handshake_status(server, *arguments, **options):
    try:
        with server.connect(*arguments, **options):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def test_token_is_required_for_results_in_any_peer_form(start_server):
    server = start_server(token=TOKEN)
    assert server.http.get("/health").json() == {"status": "ok"}
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic %"}):
        for path in ("/", "/v1/calls", "/metrics", "/v1/calls?token=wrong"):
            assert server.http.get(path, headers=headers).status_code == 401
        assert server.http.post("/v1/score", headers=headers).status_code == 401
        for path in ("/v1/stream", "/v1/twilio"):
            assert get_handshake_status(server, path, additional_headers=headers) == 401
    bearer = {"Authorization": f"Bearer {TOKEN}".encode(), "Host": "ser.example.com"}
    assert server.http.get("/v1/calls", headers=bearer).status_code == 200
    basic = {"Authorization": f"Basic {base64.b64encode(f'asterisk:{TOKEN}'.encode()).decode()}"}
    assert get_handshake_status(server, additional_headers=basic) == 101
    assert get_handshake_status(server, f"/v1/stream?token={quote(TOKEN)}") == 101


@pytest.mark.parametrize("token", [None, TOKEN])
def test_twilio_signature_opens_only_its_own_path_and_host(start_server, token):
    server = start_server(token=token, twilio_token="12345")

    def get_status(signature, path="/v1/twilio", host="ser.example.com"):
        headers = {"X-Twilio-Signature": signature} if signature else {}
        return get_handshake_status(server, path, host, additional_headers=headers)

    assert [get_status(signature) for signature in TWILIO_SIGNATURES] == [101, 101]
    assert get_status("") == get_status("é") == get_status("", host="127.0.0.1") == 401
    assert get_status(TWILIO_SIGNATURES[0], host="other.example.com") == 401
    assert get_status(TWILIO_SIGNATURES[0], "/v1/stream") == (401 if token else 403)


def test_other_sites_are_refused_by_origin_and_host(server):
    for origin in ("https://other.example.com", "null", "http://127.0.0.1:1"):
        assert server.http.post("/v1/score", headers={"Origin": origin}).status_code == 403
        assert get_handshake_status(server, origin=origin) == 403
    for host, status in {"localhost.example.com": 403, "localhost:1": 200, "[::1]:1": 200}.items():
        assert server.http.get("/v1/calls", headers={"Host": host}).status_code == status


@pytest.mark.desktop
def test_page_lists_calls_worst_first_as_text(start_server, call):
    from playwright.sync_api import expect, sync_playwright

    server, call_id = start_server(token="abc"), "<img src=x onerror=alert(1)>"
    server.http.auth = ("", "abc")
    with (
        sync_playwright() as playwright,
        server.connect("/v1/stream?token=abc&call_id=silent"),
        server.connect("/v1/stream?token=abc&encoding=ulaw") as websocket,
    ):
        websocket.send(json.dumps({"call_id": call_id}))
        websocket.send(call.encode() + b"\xff" * 8000)
        poll_until(lambda: server.list_calls()[0]["alerted"])
        arguments = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(
            executable_path=find_program("chromium"), args=arguments
        )
        page = browser.new_page(http_credentials={"username": "", "password": "abc"})
        page.goto(f"http://127.0.0.1:{server.port}/")
        expect(page.locator("td:first-child")).to_have_text([call_id, "silent"], timeout=60_000)
        expect(page.get_by_role("status")).to_have_text("2 live, 1 with an alert")
        server.finish_call(websocket)
        expect(page.locator("td:first-child")).to_have_text(["silent"], timeout=60_000)
