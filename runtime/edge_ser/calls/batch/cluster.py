"""Scoring on a Dask cluster whose workers see the recordings at the same paths."""

# mypy: allow-untyped-calls
import logging
import operator
import pickle
import sys
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from functools import partial

from dask.task_spec import Task
from distributed import Client, KilledWorker, as_completed
from distributed.comm.addressing import get_address_host_port

from edge_ser import __version__
from edge_ser.calls.batch.scorer import WORKER_CRASH_SCORES, CallScorer, iter_batches
from edge_ser.calls.records import Call, CallScores
from edge_ser.errors import SerError

_CONNECT_TIMEOUT_SECONDS = 10
# Enough to keep a large cluster busy, while the scheduler's memory stays bounded.
_MAX_RUNNING_TASKS = 2000


def score_on_cluster(
    calls: Sequence[Call], scorer: CallScorer, address: str
) -> Generator[tuple[Call, CallScores], None, None]:
    """Yield each call's scores in completion order. Dask reruns the tasks of a dead worker."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        get_address_host_port(address)  # Client hangs on an address that it cannot parse.
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SerError(f"{address}: no Dask scheduler answers ({error})") from error
    with client:
        if not client.nthreads():
            print(f"{address}: waiting for a worker", file=sys.stderr)
        pending = deque(iter_batches(calls))
        running: dict[object, list[Call]] = {}
        completed = as_completed(loop=client.loop)
        while pending or running:
            try:
                while pending and len(running) < _MAX_RUNNING_TASKS:
                    future = client.submit(
                        operator.call, _pack_task(scorer, pending[0]), pure=False
                    )
                    running[future] = pending.popleft()
                    completed.add(future)
                future = next(completed)
                batch = running.pop(future)
                batch_scores = future.result()
            except KilledWorker:
                if len(batch) > 1:
                    pending.extend([call] for call in batch)
                    continue
                batch_scores = [WORKER_CRASH_SCORES]
            except (CancelledError, OSError) as error:
                raise SerError(f"{address}: the scheduler was lost; run again to resume") from error
            except ImportError as error:
                raise SerError(
                    f"{address}: install edge-ser[cluster] {__version__} on every worker ({error})"
                ) from error
            yield from zip(batch, batch_scores, strict=True)


def _pack_task(scorer: CallScorer, calls: Sequence[Call]) -> Task:
    """Return a nested task that evaluates to a function that scores `calls`.

    Dask hangs if a worker cannot deserialise a message. This defers deserialisation to the task,
    where an ImportError reaches the client, and lets the scheduler run without edge-ser.
    """
    return Task(None, pickle.loads, pickle.dumps(partial(_score_batch, __version__, scorer, calls)))


def _score_batch(
    client_version: str, scorer: CallScorer, calls: Sequence[Call]
) -> list[CallScores]:
    if client_version != __version__:
        raise ImportError(f"a worker has version {__version__}")
    return [scorer.score(call) for call in calls]
