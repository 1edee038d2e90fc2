"""Measure how the output directory and its report scale with the number of calls.

    python -m tools.benchmarks.call_report [CALL_COUNT ...]

The scores are synthetic: each call has two channels of 20 segments, a date and two details. Times
are CPU time, of this process for writing and of the page's main thread in Chromium for the rest.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from edge_ser import Event, Recognizer
from edge_ser.calls.config import ReportConfig, ScoringConfig
from edge_ser.calls.journal.database import Journal, open_journal
from edge_ser.calls.output.directory import REPORT_FILE, OutputDirectory, prepare_directory
from edge_ser.calls.records import Call, CallScores, ChannelScores
from edge_ser.tracking.priority import Ranking
from tools.benchmarks.timing import time_call

SEGMENTS_PER_CHANNEL = 20
TURN_PERIOD_SECONDS = 9
MAX_DISTINCT_SCORES = 500
PAGE_LOAD_COUNT = 3


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("call_counts", type=int, nargs="*", default=[5_000, 50_000])
    options = parser.parse_args(arguments)
    print("| calls | write, s | report, MB | load, s | filter, s | search, s |")
    print("|---" * 6 + "|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for call_count in options.call_counts:
            with tempfile.TemporaryDirectory() as directory:
                path, write_seconds = time_call(partial(write_outputs, Path(directory), call_count))
                page_seconds = [time_page(browser, path) for _ in range(PAGE_LOAD_COUNT)]
                row = [write_seconds, path.stat().st_size / 1e6, *np.median(page_seconds, axis=0)]
            print(f"| {call_count:,} | " + " | ".join(f"{value:.2f}" for value in row) + " |")


def generate_scores(labels: tuple[str, ...], rng: np.random.Generator) -> CallScores:
    """Return the scores of a call in which two speakers alternate."""
    channels = [ChannelScores(channel, []) for channel in (0, 1)]
    for channel, events, *_ in channels:
        for turn_index in range(SEGMENTS_PER_CHANNEL):
            start = TURN_PERIOD_SECONDS * turn_index + 4 * channel
            probabilities = rng.dirichlet([0.3] * len(labels)).round(6).tolist()
            by_label = dict(zip(labels, probabilities, strict=True))
            label = labels[np.argmax(probabilities)]
            events.append(Event(label, by_label[label], by_label, start, start + 3.25))
    return CallScores(TURN_PERIOD_SECONDS * SEGMENTS_PER_CHANNEL, channels=channels)


def write_outputs(path: Path, call_count: int) -> Path:
    """Write an output directory of synthetic calls, and return the path of its report."""
    model, rng = Recognizer().info, np.random.default_rng(0)
    config = ReportConfig(
        tuple(model.labels), Ranking(("angry",)), ("customer", "agent"), ("queue", "src")
    )
    pool = [
        generate_scores(config.labels, rng) for _ in range(min(call_count, MAX_DISTINCT_SCORES))
    ]

    def iter_results(journal: Journal) -> Iterator[tuple[Call, CallScores]]:
        for index in range(call_count):
            name, scores = f"calls/q-600-{index:07}.wav", pool[index % len(pool)]
            date = datetime(2027, 1, 1) + timedelta(days=90 * index / call_count)
            details = f"queue {index % 12}", f"555{index:07}"
            call = Call(name, (path / name,), date=date.replace(microsecond=0), details=details)
            journal.write_scores(call, scores)
            yield call, scores

    with open_journal(prepare_directory(path), "") as journal:
        directory = OutputDirectory(path, journal, ScoringConfig(), config)
        directory.write_outputs(iter_results(journal), model)
    return path / REPORT_FILE


def time_page(browser: Browser, report_path: Path) -> list[float]:
    """Return the seconds that the page takes to load, to filter and to search."""
    with browser.new_page() as page:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def read_page_clock() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return float(next(m["value"] for m in metrics if m["name"] == "TaskDuration"))

        # The page's clock starts at zero, so its first reading is the load time.
        page.goto(report_path.as_uri(), timeout=0)
        load_seconds = read_page_clock()
        actions: list[Callable[[], object]] = [
            lambda: page.select_option("#channel", "customer"),
            lambda: page.fill("#search", "queue 600"),
        ]
        return [load_seconds, *(time_call(action, clock=read_page_clock)[1] for action in actions)]


if __name__ == "__main__":
    main()
