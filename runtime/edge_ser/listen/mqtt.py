"""The MQTT output. All network I/O runs in a separate thread, so the audio loop never blocks.

A message stays in the outbox until the broker has acknowledged the previous batch, and each
connection uses a new client. Stale messages therefore cannot accumulate in paho or in the socket.
"""

import logging
import math
import socket
import ssl
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from edge_ser.errors import SerError, require_extra
from edge_ser.listen.broker import PASSWORD_VARIABLE, MqttConfig, read_password
from edge_ser.listen.home_assistant import Topics, build_discovery_messages
from edge_ser.listen.levels import Level
from edge_ser.listen.output import Output, serialize_event, serialize_level
from edge_ser.results import Event
from edge_ser.tracking.state import IDLE


@contextmanager
def _defer_import(name: str) -> Iterator[None]:
    """Make `import name` in the block bind a proxy that loads the module on first use."""
    # importlib.util.LazyLoader does not work here: an import statement triggers its load.
    proxy = ModuleType(name)

    def remove_proxy() -> None:
        if sys.modules.get(name) is proxy:
            del sys.modules[name]

    def load_attribute(attribute: str) -> Any:
        remove_proxy()
        return getattr(import_module(name), attribute)

    vars(proxy)["__getattr__"] = load_attribute
    package, _, child = name.rpartition(".")
    if sys.modules.setdefault(name, proxy) is proxy and package:
        setattr(import_module(package), child, proxy)
    try:
        yield
    finally:
        remove_proxy()


# paho needs these two only for WebSockets and proxies, and they take 4 MB of resident memory.
with require_extra("mqtt"), _defer_import("hashlib"), _defer_import("urllib.request"):
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

logger = logging.getLogger(__name__)

KEEPALIVE_SECONDS = 10
CONNECT_TIMEOUT_SECONDS = 3.0
CLOSE_TIMEOUT_SECONDS = 2.0
RETRY_DELAY_SECONDS = 1.0
POLL_SECONDS = 0.05

MAX_QUEUED_MESSAGES, MAX_BATCH_SIZE = 1000, 20
# An older event would trigger automations long after the speech.
MAX_MESSAGE_AGE_SECONDS = 60.0
MIN_LEVEL_INTERVAL_SECONDS = 0.2

# The CONNACK reason codes "Bad user name or password" and "Not authorized".
AUTHENTICATION_FAILURE_CODES = (0x86, 0x87)
# Transient, because a board without a real-time clock boots with an old date.
X509_V_ERR_CERT_NOT_YET_VALID = 9


class Message(NamedTuple):
    topic: str
    payload: str
    creation_time: float


class Outbox:
    """A thread-safe queue of unsent messages. It keeps recent events, but only the latest level."""

    def __init__(self, topics: Topics, retained: Mapping[str, str]) -> None:
        self.retained = dict(retained)
        self._topics = topics
        self._queue: deque[Message] = deque(maxlen=MAX_QUEUED_MESSAGES)
        self._pending_level: Message | None = None
        self._latest_level = serialize_level(Level(), time.time())
        self._last_level_time = -math.inf
        self._lock = threading.Lock()

    def add_message(self, topic: str, payload: str) -> None:
        message = Message(topic, payload, time.monotonic())
        with self._lock:
            if topic == self._topics.levels:
                self._pending_level, self._latest_level = message, payload
                return
            if topic in self.retained:
                self.retained[topic] = payload
            self._queue.append(message)

    def rebuild_queue(self, unacknowledged: list[Message]) -> None:
        """Prepare for a new connection: all events, but only the current state and level."""
        now = time.monotonic()
        with self._lock:
            events = [m for m in (*unacknowledged, *self._queue) if m.topic == self._topics.event]
            retained = [Message(topic, payload, now) for topic, payload in self.retained.items()]
            max_event_count = MAX_QUEUED_MESSAGES - len(retained)
            self._queue = deque(retained + events[-max_event_count:], MAX_QUEUED_MESSAGES)
            self._pending_level = Message(self._topics.levels, self._latest_level, now)

    def pop_batch(self) -> list[Message]:
        now = time.monotonic()
        with self._lock:
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), MAX_BATCH_SIZE))]
            if self._pending_level and now - self._last_level_time >= MIN_LEVEL_INTERVAL_SECONDS:
                batch.append(self._pending_level)
                self._pending_level, self._last_level_time = None, now
        return [m for m in batch if now - m.creation_time < MAX_MESSAGE_AGE_SECONDS]

    def is_empty(self) -> bool:
        return not (self._queue or self._pending_level)


class ClientFactory:
    """Validates the login and TLS settings, and creates clients that use them."""

    def __init__(self, config: MqttConfig) -> None:
        self._broker = config.broker
        self._password = read_password(config.password_file)
        if self._password and not self._broker.user:
            raise SerError("an MQTT password needs a user, as in --mqtt mqtt://USER@HOST")
        if config.ca_file and not self._broker.uses_tls:
            raise SerError("--mqtt-ca needs an address that begins with mqtts://")
        self._tls_context = _create_tls_context(config.ca_file) if self._broker.uses_tls else None

    def create_client(self, client_id: str) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        client.username_pw_set(self._broker.user, self._password)
        if self._tls_context:
            client.tls_set_context(self._tls_context)
        client.connect_timeout = CONNECT_TIMEOUT_SECONDS
        return client


class MqttPublisher(Output):
    """Reconnects after any failure, except a certificate or login error on the first connection."""

    needs_levels = True

    def __init__(self, config: MqttConfig, labels: Sequence[str]) -> None:
        self._config, self._broker = config, config.broker
        self._factory = ClientFactory(config)
        self._topics = topics = Topics(config.name or socket.gethostname())
        discovery = {}
        if config.discovery_prefix:
            discovery = build_discovery_messages(config.discovery_prefix, topics, labels)
        self._outbox = Outbox(
            topics, {**discovery, topics.state: IDLE, topics.availability: "offline"}
        )
        self._in_flight: dict[int, Message] = {}
        self._acknowledged_count = 0
        self._has_connected = False
        self._logged_problems: set[str] = set()
        self._fatal_error: SerError | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_network_loop, daemon=True)
        self._thread.start()

    def on_event(self, event: Event, state: str, timestamp: float) -> None:
        self._outbox.add_message(self._topics.event, serialize_event(event, state, timestamp))

    def on_level(self, level: Level, timestamp: float) -> None:
        self._outbox.add_message(self._topics.levels, serialize_level(level, timestamp))

    def on_state(self, state: str, timestamp: float) -> None:
        self._outbox.add_message(self._topics.state, state)

    def on_availability(self, is_online: bool) -> None:
        self._outbox.add_message(self._topics.availability, "online" if is_online else "offline")

    def on_tick(self, level_db: float) -> None:
        if self._fatal_error:
            raise self._fatal_error

    def close(self) -> None:
        self.on_state(IDLE, time.time())
        self.on_availability(False)
        self._closing.set()
        # Wait only while acknowledgements keep arriving, since the broker may be unresponsive.
        previous_count = None
        while self._thread.is_alive() and previous_count != self._acknowledged_count:
            previous_count = self._acknowledged_count
            self._thread.join(CLOSE_TIMEOUT_SECONDS)
        if self._fatal_error:
            raise self._fatal_error

    def _run_network_loop(self) -> None:
        while not self._fatal_error:
            try:
                self._connect_and_publish()
            except ssl.SSLCertVerificationError as error:
                self._report_problem(
                    f"has a certificate that cannot be trusted ({error.verify_message}). "
                    "Use the host name in the certificate, and --mqtt-ca for its authority",
                    is_fatal=error.verify_code != X509_V_ERR_CERT_NOT_YET_VALID,
                )
            except OSError as error:
                self._report_problem(f"cannot be reached ({error})")
            if self._closing.wait(RETRY_DELAY_SECONDS):
                return

    def _create_client(self) -> Client:
        # With a fixed id, a new connection replaces the old one, whose will cannot arrive late.
        client = self._factory.create_client(self._topics.node_id)
        client.will_set(self._topics.availability, "offline", qos=1, retain=True)
        client.max_inflight_messages_set(0)
        client.on_socket_open = _discard_unsent_on_close
        client.on_publish = self._on_acknowledged
        return client

    def _connect_and_publish(self) -> None:
        client = self._create_client()
        reasons: list[Any] = []
        client.on_connect = lambda _client, _data, _flags, reason, _props: reasons.append(reason)
        client.connect(self._broker.host, self._broker.port, KEEPALIVE_SECONDS)
        while not reasons and client.loop(POLL_SECONDS) == MQTTErrorCode.MQTT_ERR_SUCCESS:
            pass
        if not reasons:
            hint = "" if self._has_connected else " (check the port, and mqtt:// against mqtts://)"
            self._report_problem(f"closed the connection{hint}")
        elif reasons[0].value in AUTHENTICATION_FAILURE_CODES:
            self._report_problem(
                f"refused the connection ({reasons[0]}). "
                f"Check the user in --mqtt, and {PASSWORD_VARIABLE} or --mqtt-password-file",
                is_fatal=not self._config.retry_authentication,
            )
        elif reasons[0].is_failure:
            self._report_problem(f"refused the connection ({reasons[0]})")
        else:
            logger.info("connected to %s, publishing %s", self._broker, self._topics.event)
            self._has_connected, self._logged_problems = True, set()
            self._publish_until_disconnected(client)

    def _publish_until_disconnected(self, client: Client) -> None:
        self._outbox.rebuild_queue(list(self._in_flight.values()))
        self._in_flight.clear()
        while True:
            if not self._in_flight:
                if self._closing.is_set() and self._outbox.is_empty():
                    client.disconnect()
                    return
                for message in self._outbox.pop_batch():
                    retain = message.topic in self._outbox.retained
                    info = client.publish(message.topic, message.payload, qos=1, retain=retain)
                    self._in_flight[info.mid] = message
            if client.loop(POLL_SECONDS) != MQTTErrorCode.MQTT_ERR_SUCCESS:
                self._report_problem("closed the connection")
                return

    def _on_acknowledged(self, _client: Client, _data: Any, message_id: int, *_args: Any) -> None:
        self._in_flight.pop(message_id, None)
        self._acknowledged_count += 1

    def _report_problem(self, problem: str, *, is_fatal: bool = False) -> None:
        if is_fatal and not self._has_connected:
            self._fatal_error = SerError(f"{self._broker} {problem}")
        elif problem not in self._logged_problems:
            self._logged_problems.add(problem)
            logger.warning("%s %s. Retrying every second", self._broker, problem)


def _create_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SerError(f"{ca_file}: no PEM certificate: {error.strerror}") from error
    if ca_file:
        # Python 3.13 requires extensions that a CA created as in mosquitto-tls(7) lacks.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _discard_unsent_on_close(_client: Client, _data: Any, connection: Any) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
