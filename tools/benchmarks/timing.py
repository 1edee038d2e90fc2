"""The timer that all benchmarks share: interleaved rounds, medians, one thread.

Interleaving spreads a change in machine load over all tasks, so their ratios stay comparable.
This module needs only the standard library.
"""

import importlib.util
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[], object]
Clock = Callable[[], float]


def time_call(
    task: Callable[[], Result], *, clock: Clock = time.process_time
) -> tuple[Result, float]:
    """Run `task` once, and return its result and its duration in seconds."""
    start_seconds = clock()
    result = task()
    return result, clock() - start_seconds


def time_interleaved(
    tasks: Mapping[Key, Task], round_count: int = 7, *, clock: Clock = time.process_time
) -> dict[Key, float]:
    """Run every task once per round, on one thread, and return each one's median in seconds.

    The default `clock` counts this process's CPU time. Pass `time.perf_counter` for tasks that
    wait or start a subprocess.
    """
    durations: dict[Key, list[float]] = {key: [] for key in tasks}
    with _limit_threads():
        for _ in range(round_count):
            for key, task in tasks.items():
                durations[key].append(time_call(task, clock=clock)[1])
    return {key: statistics.median(seconds) for key, seconds in durations.items()}


def make_batch_task(function: Callable[[Item], object], items: Iterable[Item]) -> Task:
    """Return a task that calls `function` on each item and discards the results."""
    batch = list(items)

    def run_batch() -> None:
        for item in batch:
            function(item)

    return run_batch


def _limit_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread. Without threadpoolctl, import `edge_ser.cli` before numpy."""
    if importlib.util.find_spec("threadpoolctl") is None:
        return nullcontext()
    from threadpoolctl import threadpool_limits

    limits: AbstractContextManager[object] = threadpool_limits(1)
    return limits
