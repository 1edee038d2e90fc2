"""Progress bars on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any, TypeVar

from tqdm import tqdm

TERMINAL_INTERVAL_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 15

Item = TypeVar("Item")


def _create_bar(description: str, total: int, **options: Any) -> Any:
    interval = TERMINAL_INTERVAL_SECONDS if sys.stderr.isatty() else LOG_INTERVAL_SECONDS
    return tqdm(desc=description, total=total, mininterval=interval, smoothing=0.05, **options)


def track_progress(items: Iterable[Item], total: int, description: str) -> Iterable[Item]:
    """Iterate over `items` with a progress bar and an estimate of the remaining time."""
    bar: Iterable[Item] = _create_bar(description, total, iterable=items)
    return bar


@contextmanager
def track_stages(stages: Sequence[str], total: int) -> Iterator[Callable[[str], None]]:
    """Show a bar for each stage, and yield a thread-safe function that advances one by a step."""
    width, lock = max(map(len, stages)), Lock()
    # In a log, the bars share a line, so that no cursor movements are written.
    position = None if sys.stderr.isatty() else 0
    bars = {stage: _create_bar(stage.ljust(width), total, position=position) for stage in stages}

    def advance_stage(stage: str) -> None:
        with lock:
            bars[stage].update()

    try:
        yield advance_stage
    finally:
        for bar in bars.values():
            bar.close()
