"""Scoring in worker processes.

Each worker has a separate pipe, so a crash is attributed to one file and affects no other worker.
The standard library's pools cannot tell which task killed a worker, and either hang or abort.
"""

import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from edge_ser.calls.batch.scorer import WORKER_CRASH_SCORES, CallScorer, iter_batches
from edge_ser.calls.records import Call, CallScores
from edge_ser.errors import SerError

_MAX_ATTEMPTS = 3


class _Worker:
    def __init__(self, scorer: CallScorer) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(target=_run_worker, args=(scorer, child_pipe), daemon=True)
        # The worker inherits SIG_IGN, so Ctrl-C reaches only the parent, even during start-up.
        previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, previous_handler)
        child_pipe.close()
        self.calls: deque[Call] = deque()

    def submit(self, batch: list[Call]) -> None:
        self.calls.extend(batch)
        with suppress(OSError):  # A dead worker is detected when its response is read.
            self.pipe.send(batch)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def score_in_processes(
    calls: Sequence[Call], scorer: CallScorer, process_count: int
) -> Generator[tuple[Call, CallScores], None, None]:
    """Yield each call's scores in completion order."""
    pending = deque(iter_batches(calls))
    crash_counts: Counter[Call] = Counter()
    workers: list[_Worker] = []
    try:
        while pending or any(worker.calls for worker in workers):
            while pending and len(workers) < process_count:
                workers.append(_Worker(scorer))
                workers[-1].submit(pending.popleft())
            ready_pipes = wait([worker.pipe for worker in workers])
            for worker in [worker for worker in workers if worker.pipe in ready_pipes]:
                try:
                    response = worker.pipe.recv()
                except (EOFError, OSError):
                    worker.stop()
                    workers.remove(worker)
                    if worker.calls:
                        crash_counts[worker.calls[0]] += 1
                        if crash_counts[worker.calls[0]] == _MAX_ATTEMPTS:
                            yield worker.calls.popleft(), WORKER_CRASH_SCORES
                        pending.extendleft(iter_batches(worker.calls))
                    continue
                if isinstance(response, SerError):
                    raise response
                call = worker.calls.popleft()
                if pending and not worker.calls:
                    worker.submit(pending.popleft())
                yield call, response
    finally:
        for worker in workers:
            worker.stop()


def _run_worker(scorer: CallScorer, pipe: Connection) -> None:
    threading.Thread(target=_watch_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            for call in pipe.recv():
                try:
                    pipe.send(scorer.score(call))
                except SerError as error:
                    pipe.send(error)


def _watch_parent() -> None:
    """Exit this worker when its parent process ends."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
