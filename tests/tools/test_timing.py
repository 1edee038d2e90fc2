from functools import partial

import numpy  # noqa: F401  # loads the BLAS library whose threads are limited
from threadpoolctl import threadpool_info, threadpool_limits

from tools.benchmarks.timing import make_batch_task, time_call, time_interleaved


def test_time_call_returns_result_and_duration():
    assert time_call(lambda: "result", clock=iter([2, 5]).__next__) == ("result", 3)


def test_time_interleaved_alternates_tasks_and_returns_medians():
    calls = []
    tasks = {"a": partial(calls.append, "a"), "b": make_batch_task(calls.append, iter("bc"))}
    readings = (reading for duration in (1, 10, 90, 30, 2, 20) for reading in (0, duration))
    assert time_interleaved(tasks, 3, clock=readings.__next__) == {"a": 2, "b": 20}
    assert "".join(calls) == "abcabcabc"


def test_time_interleaved_limits_blas_to_one_thread():
    pools = []
    with threadpool_limits(2):
        time_interleaved({"task": lambda: pools.extend(threadpool_info())}, 1)
    assert {pool["num_threads"] for pool in pools} == {1}
