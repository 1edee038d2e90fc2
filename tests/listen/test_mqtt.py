"""Real paho-mqtt and Mosquitto, on loopback."""

import json
import re
import signal
import subprocess
import sys
import time

import jinja2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser import Event, Recognizer
from edge_ser.listen import mqtt
from edge_ser.listen.broker import Broker, MqttConfig
from edge_ser.listen.home_assistant import Topics
from edge_ser.listen.levels import Level
from edge_ser.vad.stream import detect_speech
from support import find_program

EVENT, STATE, LEVELS, AVAILABILITY = (
    f"edge-ser/pi/{leaf}" for leaf in ("event", "state", "levels", "availability")
)
PASSWORD = "correct horse $1"
RECOVERY_TIMEOUT_SECONDS = 5


@pytest.fixture
def start_publisher(start_command, broker):
    def listen(*arguments, prefix="", env=None):
        address = f"{prefix}127.0.0.1:{broker.port}"
        source = ("--input", "-", "--rate", "16000")
        return start_command(*source, "--mqtt", address, "--mqtt-name", "pi", *arguments, env=env)

    return listen


@pytest.fixture
def ca_path(broker):
    """Start the broker with TLS and a password, and return the CA certificate's path."""
    # As in mosquitto-tls(7), the CA has no key usage extension.
    new_key = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    (broker.directory / "names").write_text("subjectAltName=IP:127.0.0.1")
    for step in (
        f"req -x509 {new_key} -extensions v3_ca -subj /CN=authority -keyout ca.key -out ca",
        f"req {new_key} -subj /CN=broker -keyout key -out request",
        "x509 -req -in request -CA ca -CAkey ca.key -set_serial 1 -extfile names -out certificate",
    ):
        openssl = [find_program("openssl"), *step.split()]
        subprocess.run(openssl, check=True, capture_output=True, cwd=broker.directory)
    key, certificate, users = (broker.directory / name for name in ("key", "certificate", "users"))
    subprocess.run(
        [find_program("mosquitto_passwd"), "-c", "-b", users, "me", PASSWORD], check=True
    )
    broker.start(f"password_file {users}\ncertfile {certificate}\nkeyfile {key}")
    return broker.directory / "ca"


def test_mqtt_publishes_events_state_and_discovery(start_publisher, broker, wait_until, speech):
    broker.start()
    received, listener = broker.subscribe(), start_publisher()
    wait_until(lambda: listener.count_log_lines("connected to"))
    listener.write(speech)
    assert listener.finish() == 0
    # The last will repeats "offline" if the process exits before DISCONNECT is sent.
    wait_until(lambda: received.get(AVAILABILITY, [])[:3] == ["offline", "online", "offline"])
    assert [json.loads(payload) for payload in received[EVENT]] == listener.results
    assert set(received[STATE]) == {"idle", *(result["state"] for result in listener.results)}

    retained = broker.subscribe()
    wait_until(lambda: len(retained) == 7)
    assert (retained[STATE], retained[AVAILABILITY]) == (["idle"], ["offline"])
    state, utterance = (
        json.loads(retained[f"homeassistant/sensor/edge-ser-pi/{key}/config"][0])
        for key in ("state", "utterance")
    )
    assert (state["state_topic"], state["availability_topic"]) == (STATE, AVAILABILITY)
    assert set(state["options"]) == {*Recognizer().labels, "uncertain", "idle"}
    last_event = json.loads(received[utterance["state_topic"]][-1])
    assert (
        jinja2.Template(utterance["value_template"]).render(value_json=last_event)
        == last_event["label"]
    )
    attributes = jinja2.Template(utterance["json_attributes_template"]).render(
        value_json=last_event
    )
    assert json.loads(attributes) == {**last_event, "steady_state": last_event["state"]}


def test_mqtt_levels_render_in_three_sensors(start_publisher, broker, wait_until, speech):
    broker.start()
    received, listener = broker.subscribe(), start_publisher()
    listener.write(speech[: round(16000 * (detect_speech(speech, 16000)[0].start + 1.25))])
    wait_until(lambda: '"speech": true' in received.get(LEVELS, [""])[-1])
    level = json.loads(received[LEVELS][-1])
    assert listener.finish() == 0
    wait_until(lambda: '"speech": false' in received[LEVELS][-1])

    def render(component, key, value):
        sensor = json.loads(received[f"homeassistant/{component}/edge-ser-pi/{key}/config"][0])
        assert sensor["state_topic"] == LEVELS
        return jinja2.Template(sensor["value_template"]).render(value_json=value)

    silence = json.loads(received[LEVELS][-1])
    assert [render("binary_sensor", "speech", v) for v in (level, silence)] == ["ON", "OFF"]
    for key in ("arousal", "valence"):
        assert [render("sensor", key, v) for v in (level, silence)] == [str(level[key]), "None"]


@pytest.fixture
def publisher(broker, wait_until):
    """An in-process publisher, and the messages that a subscriber receives."""
    broker.start()
    received = broker.subscribe()
    config = MqttConfig(Broker("127.0.0.1", broker.port, False, None), name="pi")
    publisher = mqtt.MqttPublisher(config, labels=())
    wait_until(lambda: LEVELS in received)
    yield publisher, received
    publisher.close()


@pytest.mark.parametrize("is_stalled", [False, True])
def test_publisher_rate_limits_levels_without_backlog(publisher, broker, wait_until, is_stalled):
    publisher, received = publisher
    if is_stalled:
        broker.process.send_signal(signal.SIGSTOP)
    start_time = time.monotonic()
    for index in range(1, 151):
        publisher.on_level(Level(index, True), 0)
        time.sleep(0.01)
    broker.process.send_signal(signal.SIGCONT)
    wait_until(lambda: json.loads(received[LEVELS][-1])["seconds"] == 150)
    # Excluding the level that is sent on connection.
    assert len(received[LEVELS]) - 1 <= (
        2 if is_stalled else 1 + 5 * (time.monotonic() - start_time)
    )


@pytest.mark.parametrize(("max_age_seconds", "expected_starts"), [(60, [1, 2, 3, 4]), (1.0, [4])])
def test_publisher_resends_only_recent_events(
    publisher, broker, wait_until, monkeypatch, max_age_seconds, expected_starts
):
    publisher, _ = publisher
    monkeypatch.setattr(mqtt, "MAX_MESSAGE_AGE_SECONDS", max_age_seconds)
    broker.process.send_signal(signal.SIGSTOP)
    for start in (1, 2, 3):
        publisher.on_event(Event("sad", 1, {"sad": 1}, start, 9), "sad", 0)
        time.sleep(0.4)
    time.sleep(0.7)
    broker.kill()
    # The subscriber must connect before the publisher is accepted.
    broker.start("allow_anonymous false")
    received = broker.subscribe()
    broker.update_settings("allow_anonymous true")
    wait_until(lambda: STATE in received)
    publisher.on_event(Event("sad", 1, {"sad": 1}, 4, 9), "sad", 0)
    wait_until(lambda: '"start": 4' in received.get(EVENT, [""])[-1])
    assert [json.loads(payload)["start"] for payload in received[EVENT]] == expected_starts


def test_wait_option_retries_refused_login(start_publisher, broker, wait_until):
    broker.start("allow_anonymous false")
    listener = start_publisher("--wait")
    wait_until(lambda: listener.count_log_lines("Not authorized"))
    broker.update_settings("allow_anonymous true")
    wait_until(lambda: listener.count_log_lines("connected to"))
    listener.write(bytes(3200))
    assert (listener.finish(), listener.count_log_lines("Not authorized")) == (0, 1)


def test_last_will_marks_killed_listener_offline(start_publisher, broker, wait_until):
    broker.start()
    received, listener = broker.subscribe(), start_publisher("--mqtt-discovery", "")
    listener.write(bytes(3200))
    wait_until(lambda: "online" in received.get(AVAILABILITY, []) and LEVELS in received)
    listener.finish(signal.SIGKILL)
    wait_until(lambda: received[AVAILABILITY][-1] == "offline")
    assert set(received) == {STATE, LEVELS, AVAILABILITY}


def test_publisher_resumes_after_broker_restart(start_publisher, broker, wait_until, clips):
    listener = start_publisher()
    for restart in range(2):  # absent at the start, then killed
        listener.write(clips[0])
        wait_until(lambda restart=restart: len(listener.lines) > 2 * restart)
        broker.start()
        received = broker.subscribe()
        listener.write(clips[0])
        wait_until(lambda received=received: received.get(EVENT), RECOVERY_TIMEOUT_SECONDS)
        wait_until(lambda received=received: len(received) == 9)
        broker.kill()
    assert listener.finish() == 0


def test_stalled_broker_blocks_neither_audio_nor_exit(start_publisher, broker, wait_until, clips):
    broker.start()
    listener = start_publisher()
    wait_until(lambda: listener.count_log_lines("connected to"))
    broker.process.send_signal(signal.SIGSTOP)
    listener.write(np.tile(clips[0], 30))
    assert listener.finish() == 0
    assert len(listener.results) >= 30


@pytest.mark.parametrize("from_file", [False, True])
def test_mqtt_connects_with_tls_and_password(
    start_publisher, broker, ca_path, wait_until, clips, from_file
):
    (broker.directory / "password").write_text(PASSWORD + "\n")
    options = ("--mqtt-password-file", broker.directory / "password") if from_file else ()
    env = {} if from_file else {"SER_MQTT_PASSWORD": PASSWORD}
    received = broker.subscribe()
    listener = start_publisher("--mqtt-ca", ca_path, *options, prefix="mqtts://me@", env=env)
    listener.write(clips[0])
    assert listener.finish() == 0
    assert json.loads(wait_until(lambda: received.get(EVENT))[0]) == listener.results[0]
    assert not listener.count_log_lines(PASSWORD)


@pytest.mark.parametrize(
    ("is_trusted", "cause"), [(True, "refused the connection"), (False, "cannot be trusted")]
)
def test_wrong_password_or_certificate_is_fatal(
    start_publisher, ca_path, wait_until, is_trusted, cause
):
    options = ("--mqtt-ca", ca_path) if is_trusted else ()
    listener = start_publisher(*options, prefix="mqtts://me@", env={"SER_MQTT_PASSWORD": "hunter2"})
    wait_until(lambda: listener.process.poll() is not None)
    assert listener.finish() == 2
    assert len(listener.log) == listener.count_log_lines(cause) == 1
    assert not listener.count_log_lines("hunter2")


def test_deferred_imports_load_only_on_first_use():
    script = (
        "import sys, urllib, edge_ser.listen.mqtt, paho.mqtt.client\n"
        "assert not {'hashlib', 'urllib.request'} & set(sys.modules)\n"
        "assert paho.mqtt.client.hashlib.sha1().digest_size == 20\n"
        "assert urllib.request.Request is sys.modules['urllib.request'].Request"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@given(st.text(min_size=1))
def test_topics_escape_any_name(name):
    topics = Topics(name)
    assert re.fullmatch(r"edge-ser/[\w-]+/state", topics.state, re.ASCII)
    assert re.fullmatch(r"[\w-]+", topics.node_id, re.ASCII)
