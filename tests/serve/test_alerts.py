"""Alerts, to a real HTTP server and a real MQTT broker."""

import json
import socket
from urllib.parse import quote

import pytest

from edge_ser.listen.broker import MqttConfig, parse_broker
from edge_ser.serve import alerts
from servers import poll_until

CALL_ID = '+/#"é\n007'
TARGET = f"/v1/stream?encoding=ulaw&call_id={quote(CALL_ID)}"


@pytest.fixture(autouse=True)
def _shorten_delays(monkeypatch):
    monkeypatch.setattr(alerts, "DELAYS_SECONDS", (0, 0.01, 0.01))


def test_webhook_gets_alert_after_retries_even_if_peer_has_left(start_server, call, webhook):
    server = start_server(webhook=webhook.url)
    webhook.statuses += [500, 302]
    with server.connect(TARGET) as websocket:
        websocket.send(call.encode())
    poll_until(lambda: len(webhook.find_alerts(CALL_ID)) == 3)
    first, *repeats = webhook.find_alerts(CALL_ID)
    assert repeats == [first] * 2
    assert first.keys() == {"type", "call_id", "time", "seconds", "state", "priority"}
    assert server.get_metric("ser_alerts_dropped_total") == 0


def test_unresponsive_webhook_delays_neither_call_nor_mqtt(
    start_server, call, broker, caplog, monkeypatch
):
    monkeypatch.setattr(alerts, "MAX_PENDING_ALERTS", 1)
    broker.start()
    received = broker.subscribe()
    mqtt = MqttConfig(parse_broker(f"127.0.0.1:{broker.port}"), "desk")
    with socket.create_server(("127.0.0.1", 0)) as unresponsive:
        url = f"http://127.0.0.1:{unresponsive.getsockname()[1]}/secret-path"
        server = start_server(webhook=url, mqtt=mqtt)
        call.assert_matches(messages := server.run_call(call.encode(), TARGET))
        (payload,) = poll_until(lambda: received.get("edge-ser/desk/alert"))
        assert json.loads(payload) in messages
        assert json.loads(payload)["call_id"] == CALL_ID
        assert server.get_metric("ser_alerts_dropped_total") == 0
        server.run_call(call.encode())
        assert "the webhook did not get its alert: too many" in caplog.text
    poll_until(lambda: "did not get its alert: OSError('ConnectError')" in caplog.text)
    assert "secret-path" not in caplog.text


def test_refused_mqtt_login_drops_alert_after_bounded_retries(start_server, call, broker, caplog):
    broker.start("allow_anonymous false")
    server = start_server(mqtt=MqttConfig(parse_broker(f"127.0.0.1:{broker.port}")))
    server.run_call(call.encode())
    poll_until(lambda: "REFUSED" in caplog.text)
    assert server.get_metric("ser_alerts_dropped_total") == 1
