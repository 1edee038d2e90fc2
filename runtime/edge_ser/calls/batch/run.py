"""Scoring the calls for which the journal has no valid scores."""

import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager

from edge_ser.calls.batch.scorer import CallScorer
from edge_ser.calls.journal.database import Journal
from edge_ser.calls.records import Call, CallScores
from edge_ser.errors import require_extra


def score_calls(
    calls: Sequence[Call],
    scorer: CallScorer,
    journal: Journal,
    process_count: int | None,
    scheduler: str | None,
) -> Generator[tuple[Call, CallScores], None, None]:
    """Yield every call's scores in the order of `calls`, whatever the completion order."""
    pending = [call for call in calls if not journal.has_valid_scores(call)]
    if len(pending) < len(calls):
        print(f"{len(calls) - len(pending)} of {len(calls)} already scored", file=sys.stderr)
    unfinished = set(pending)
    # Several calls always get a worker process, so that a crash in one does not end the run.
    if len(calls) == 1 and not scheduler:
        results = ((call, scorer.score(call)) for call in pending)
    else:
        results = _dispatch_calls(pending, scorer, process_count, scheduler)
    with closing(results), _show_progress(len(pending)) as advance_progress:
        for call in calls:
            scores = None
            while call in unfinished:
                finished_call, scores = next(results)
                journal.write_scores(finished_call, scores)
                unfinished.remove(finished_call)
                advance_progress()
            yield call, scores or journal.read_scores(call.path)


def _dispatch_calls(
    calls: Sequence[Call], scorer: CallScorer, process_count: int | None, scheduler: str | None
) -> Generator[tuple[Call, CallScores], None, None]:
    if scheduler:
        with require_extra("cluster"):
            from edge_ser.calls.batch.cluster import score_on_cluster
        yield from score_on_cluster(calls, scorer, scheduler)
    else:
        from edge_ser.calls.batch.processes import score_in_processes

        yield from score_in_processes(calls, scorer, process_count or _count_usable_cores())


def _count_usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _show_progress(call_count: int) -> Iterator[Callable[[], object]]:
    if call_count < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    with require_extra("score"):
        from tqdm import tqdm
    with tqdm(total=call_count, unit=" calls", leave=False) as progress_bar:
        yield progress_bar.update
