"""Live calls. Each is one task, which waits only for its own socket."""

import asyncio
import json
import logging
import math
import time
from contextlib import suppress
from typing import Any

from starlette import status
from starlette.exceptions import HTTPException
from starlette.websockets import WebSocket, WebSocketDisconnect

from edge_ser.errors import SerError
from edge_ser.listen.output import format_timestamp
from edge_ser.recognizer import Recognizer
from edge_ser.results import Alert, CallEvent, CallResult, StateChange
from edge_ser.serve.alerts import AlertQueue, create_senders
from edge_ser.serve.config import ServerConfig
from edge_ser.serve.feeder import SLICE_SECONDS, Feeder
from edge_ser.serve.peers import Peer
from edge_ser.serve.shared import Counter, SharedState
from edge_ser.tracking.state import IDLE

logger = logging.getLogger(__name__)

MESSAGE_TYPES = {CallEvent: "event", StateChange: "state", Alert: "alert"}
ASTERISK_SUBPROTOCOL = "media"
# At shutdown, audio that is in transit is still scored for this long.
DRAIN_SECONDS = 0.5
CLOSE_TIMEOUT_SECONDS = 2.0


class CallManager:
    """The live calls of one worker."""

    def __init__(self, config: ServerConfig, recognizer: Recognizer, shared: SharedState) -> None:
        self.config, self.recognizer, self.shared = config, recognizer, shared
        self.alert_queues = [AlertQueue(*item, shared) for item in create_senders(config).items()]
        self.stop_time = math.inf
        self._sessions: set[_Session] = set()

    @property
    def is_stopping(self) -> bool:
        return self.stop_time < math.inf

    async def run_call(self, websocket: WebSocket, peer: Peer) -> None:
        slot = None if self.is_stopping else self.shared.acquire_slot()
        if slot is None:
            self.shared.add_count(Counter.CALLS_REFUSED)
            raise HTTPException(
                503, f"the server has {self.config.max_calls} calls, or is stopping"
            )
        self.shared.add_count(Counter.CALLS)
        self._sessions.add(session := _Session(self, websocket, peer, slot))
        try:
            await session.run()
        finally:
            self._sessions.remove(session)
            self.shared.release_slot(slot)

    async def close(self) -> None:
        """End every call with its last results, and deliver the pending alerts."""
        self.stop_time = asyncio.get_running_loop().time() + DRAIN_SECONDS
        for session in self._sessions:
            session.update_timeout()
        while self._sessions:
            # The last sleep lets the peers read their results before the sockets are closed.
            await asyncio.sleep(2 * DRAIN_SECONDS)
        await asyncio.gather(*(queue.close() for queue in self.alert_queues))


class _Session:
    def __init__(self, manager: CallManager, websocket: WebSocket, peer: Peer, slot: int) -> None:
        self._manager, self._websocket, self._peer, self._slot = manager, websocket, peer, slot
        self._config, self._loop = manager.config, asyncio.get_running_loop()
        self._feeder: Feeder | None = None
        self._timeout: asyncio.Timeout | None = None
        self._started = format_timestamp(time.time())
        self._end_time = self._loop.time() + self._config.max_call_seconds
        self._next_update_time = self._next_yield_seconds = 0.0
        self._outbox: list[str] = []

    async def run(self) -> None:
        is_asterisk = ASTERISK_SUBPROTOCOL in self._websocket.scope["subprotocols"]
        await self._websocket.accept(ASTERISK_SUBPROTOCOL if is_asterisk else None)
        code, reason = status.WS_1000_NORMAL_CLOSURE, ""
        try:
            async with asyncio.timeout(None) as self._timeout:
                await self._receive_messages()
        except TimeoutError:
            code, reason = self._explain_timeout()
        except SerError as error:
            code, reason = status.WS_1008_POLICY_VIOLATION, str(error)
        finally:
            self._timeout = None
        if code == status.WS_1008_POLICY_VIOLATION:
            self._manager.shared.add_count(Counter.CALLS_FAILED)
            logger.warning("call %r ended: %s", self._peer.call_id, reason)
        if self._feeder:
            self._publish_results(self._feeder.flush())
            self._manager.shared.add_count(Counter.AUDIO_SECONDS, self._feeder.tracker.seconds)
        self._outbox.append(json.dumps({"type": "end", **self._get_status(), "reason": reason}))
        with suppress(TimeoutError, WebSocketDisconnect, RuntimeError):
            async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                await self._send_outbox()
                await self._websocket.close(code, ascii(reason)[1:-1][:120])

    def update_timeout(self) -> None:
        now, idle_seconds = self._loop.time(), self._config.idle_timeout_seconds
        # Rescheduling is too slow to do for every message.
        interval_seconds = min(idle_seconds / 10, 1)
        self._next_update_time = now + interval_seconds
        idle_time = math.inf if self._peer.is_muted else self._next_update_time + idle_seconds
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(min(idle_time, self._end_time, self._manager.stop_time))
        self._manager.shared.write_status(self._slot, self._get_status())

    def _explain_timeout(self) -> tuple[int, str]:
        if self._manager.is_stopping:
            return status.WS_1012_SERVICE_RESTART, "the server is stopping"
        reason = f"the peer was idle for {self._config.idle_timeout_seconds:g} s"
        if self._loop.time() > self._end_time - 0.01:  # timers can fire early
            reason = f"the call is longer than {self._config.max_call_seconds:g} s"
        return status.WS_1008_POLICY_VIOLATION, reason

    async def _receive_messages(self) -> None:
        peer, receive = self._peer, self._websocket.receive
        self.update_timeout()
        while not peer.has_ended and (message := await receive())["type"] == "websocket.receive":
            content, previous = message.get("bytes"), (peer.call_id, peer.is_muted)
            gap_length, audio = peer.parse_message(message["text"] if content is None else content)
            if audio:
                self._feeder = feeder = self._feeder or self._create_feeder()
                if gap_length:
                    self._publish_results(feeder.skip_gap(gap_length))
                if feeder.buffer_audio(audio):
                    await self._score_buffer(feeder)
            has_changed = (peer.call_id, peer.is_muted) != previous
            if has_changed or self._loop.time() >= self._next_update_time:
                self.update_timeout()

    def _create_feeder(self) -> Feeder:
        return Feeder(self._manager.recognizer, self._peer, self._config)

    async def _score_buffer(self, feeder: Feeder) -> None:
        while feeder.has_audio:
            self._publish_results(feeder.score_slice())
            if self._outbox:
                await self._send_outbox()
            # A call that sends faster than real time must let the others run. At shutdown it does
            # not, so that the timeout cannot cut off audio that has arrived.
            if feeder.tracker.seconds >= self._next_yield_seconds and not self._manager.is_stopping:
                self._next_yield_seconds = feeder.tracker.seconds + SLICE_SECONDS
                await asyncio.sleep(0)

    def _publish_results(self, results: list[CallResult]) -> None:
        if not results:
            return
        shared, call_id = self._manager.shared, self._peer.call_id
        shared.write_status(self._slot, self._get_status())
        for result in results:
            header = {"type": MESSAGE_TYPES[type(result)], "call_id": call_id}
            payload = json.dumps({**header, "time": format_timestamp(time.time()), **vars(result)})
            self._outbox.append(payload)
            if isinstance(result, CallEvent):
                shared.add_count(Counter.EVENTS)
            elif isinstance(result, Alert):
                shared.add_count(Counter.ALERTS)
                for queue in self._manager.alert_queues:
                    queue.add_alert(call_id, payload)

    async def _send_outbox(self) -> None:
        while self._outbox:
            try:
                if self._peer.accepts_results:
                    await self._websocket.send_text(self._outbox[0])
            except (WebSocketDisconnect, RuntimeError):
                # The audio that arrived before the peer left can still raise an alert.
                self._peer.accepts_results = False
            del self._outbox[0]

    def _get_status(self) -> dict[str, Any]:
        tracker = self._feeder.tracker if self._feeder else None
        return {
            "call_id": self._peer.call_id,
            "started": self._started,
            "seconds": tracker.seconds if tracker else 0.0,
            "state": tracker.state if tracker else IDLE,
            "priority": tracker.priority if tracker else None,
            "worth_hearing": bool(tracker and tracker.worth_hearing),
            "alerted": bool(tracker and tracker.alert),
        }
