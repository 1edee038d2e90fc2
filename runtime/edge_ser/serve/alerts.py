"""Delivery of alerts to a webhook and to MQTT. Each destination has separate threads."""

import asyncio
import logging
import socket
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import httpx

from edge_ser.errors import SerError
from edge_ser.listen.broker import MqttConfig
from edge_ser.listen.home_assistant import Topics
from edge_ser.listen.mqtt import POLL_SECONDS, ClientFactory
from edge_ser.serve.config import ServerConfig
from edge_ser.serve.shared import Counter, SharedState

logger = logging.getLogger(__name__)

# Before each attempt.
DELAYS_SECONDS = (0, 1, 4, 16)
ATTEMPT_TIMEOUT_SECONDS = 5.0
MAX_PENDING_ALERTS = 1000
THREAD_COUNT = 8

# Sends JSON text, or raises OSError. The error must not contain the address, which can be secret.
Sender = Callable[[str], None]


def create_senders(config: ServerConfig) -> dict[str, Sender]:
    """Return each destination's sender by name. Raise SerError for invalid settings."""
    senders = {}
    if config.webhook:
        senders["the webhook"] = _create_webhook_sender(config.webhook)
    if config.mqtt:
        senders[str(config.mqtt.broker)] = _create_mqtt_sender(config.mqtt)
    return senders


def _create_webhook_sender(address: str) -> Sender:
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SerError("the webhook must be a URL that begins with http:// or https://")
    headers = {"Content-Type": "application/json"}
    client = httpx.Client(headers=headers, timeout=ATTEMPT_TIMEOUT_SECONDS)

    def post_alert(payload: str) -> None:
        try:
            with client.stream("POST", url, content=payload) as response:
                if not response.is_success:
                    raise OSError(f"status {response.status_code}")
        except httpx.HTTPError as error:
            raise OSError(type(error).__name__) from None

    return post_alert


def _create_mqtt_sender(config: MqttConfig) -> Sender:
    factory, topics = ClientFactory(config), Topics(config.name or socket.gethostname())

    def publish_alert(payload: str) -> None:
        # Alerts are rare, so each has a new connection and there is no session to recover.
        client = factory.create_client(f"{topics.node_id}-{uuid.uuid4().hex[:8]}")
        client.connect(config.broker.host, config.broker.port)
        message = client.publish(topics.alert, payload, qos=1)
        deadline = time.monotonic() + ATTEMPT_TIMEOUT_SECONDS
        try:
            while not message.is_published():
                if (status := client.loop(POLL_SECONDS)) or time.monotonic() > deadline:
                    raise OSError(status.name if status else "no acknowledgement")
        except RuntimeError as error:
            raise OSError(str(error)) from None
        finally:
            client.disconnect()

    return publish_alert


class AlertQueue:
    """Delivers to one destination in the background, with bounded retries and bounded memory."""

    def __init__(self, name: str, sender: Sender, shared: SharedState) -> None:
        self._name, self._sender, self._shared = name, sender, shared
        self._executor = ThreadPoolExecutor(THREAD_COUNT)
        self._tasks: set[asyncio.Task[None]] = set()

    def add_alert(self, call_id: str, payload: str) -> None:
        if len(self._tasks) >= MAX_PENDING_ALERTS:
            self._report_dropped(call_id, "too many alerts are pending")
            return
        task = asyncio.create_task(self._deliver_alert(call_id, payload))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """Give the pending alerts the time of one attempt."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=ATTEMPT_TIMEOUT_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _deliver_alert(self, call_id: str, payload: str) -> None:
        loop, failure = asyncio.get_running_loop(), "the server stopped"
        try:
            for delay_seconds in DELAYS_SECONDS:
                await asyncio.sleep(delay_seconds)
                try:
                    await loop.run_in_executor(self._executor, self._sender, payload)
                    failure = ""
                    return
                except OSError as error:
                    failure = repr(error)
        finally:
            if failure:
                self._report_dropped(call_id, failure)

    def _report_dropped(self, call_id: str, reason: str) -> None:
        self._shared.add_count(Counter.ALERTS_DROPPED)
        logger.warning("call %r: %s did not get its alert: %s", call_id, self._name, reason)
