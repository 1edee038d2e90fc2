"""The live calls and the counters of all workers, in shared memory."""

import json
import multiprocessing
from collections.abc import Iterator
from ctypes import Array, c_char
from enum import Enum
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

# Holds a call's status as JSON, even if each character of its id is an escaped surrogate pair.
SLOT_BYTES = 2048
PROCESS_CONTEXT = multiprocessing.get_context("spawn")


class Counter(Enum):
    CALLS = "Calls accepted."
    CALLS_REFUSED = "Calls refused at the limit or during shutdown."
    CALLS_FAILED = "Calls ended by an invalid message or a limit."
    AUDIO_SECONDS = "Audio of the calls that have ended."
    EVENTS = "Speech segments scored in live calls."
    ALERTS = "Alerts raised."
    ALERTS_DROPPED = "Alerts that could not be delivered to a destination."
    UPLOADS = "Recordings scored."


class SharedState(Collector):
    """A table with a slot for each possible call. Pass it to each worker when that starts."""

    def __init__(self, max_calls: int) -> None:
        self._slots = PROCESS_CONTEXT.RawArray(c_char, SLOT_BYTES * max_calls)
        self._is_used = PROCESS_CONTEXT.RawArray(c_char, max_calls)
        self._counts = PROCESS_CONTEXT.RawArray("d", len(Counter))
        self._lock = PROCESS_CONTEXT.Lock()

    def _get_slot(self, index: int) -> "Array[c_char]":
        return (c_char * SLOT_BYTES).from_buffer(self._slots, index * SLOT_BYTES)

    def acquire_slot(self) -> int | None:
        """Return the index of a free slot, or None if the server is full."""
        with self._lock:
            if (index := bytes(self._is_used).find(0)) < 0:
                return None
            self._is_used[index] = b"\1"
        return index

    def release_slot(self, index: int) -> None:
        with self._lock:
            self._get_slot(index).value, self._is_used[index] = b"", b"\0"

    def write_status(self, index: int, status: dict[str, Any]) -> None:
        content = json.dumps(status).encode()
        with self._lock:
            self._get_slot(index).value = content

    def read_statuses(self) -> list[dict[str, Any]]:
        """Return the live calls, by descending priority."""
        with self._lock:
            contents = [
                self._get_slot(i).value for i, used in enumerate(bytes(self._is_used)) if used
            ]
        statuses = json.loads(b"[%b]" % b",".join(filter(None, contents)))
        return sorted(
            statuses, key=lambda call: (call["priority"] is None, -(call["priority"] or 0))
        )

    def add_count(self, counter: Counter, amount: float = 1) -> None:
        with self._lock:
            self._counts[list(Counter).index(counter)] += amount

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("ser_live_calls", "Open calls.", bytes(self._is_used).count(1))
        for counter, count in zip(Counter, self._counts, strict=True):
            yield CounterMetricFamily(f"ser_{counter.name.lower()}", counter.value, count)
