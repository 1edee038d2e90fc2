"""Measure the diarization of mono calls, on the corpora under $SER_DATA.

    python -m tools.benchmarks.diarization [held-out] [calls] [shouting] [ranking] [cost]

Tune thresholds on `held-out` only: the other benchmarks use test speakers. docs/mono-calls.md has
the methods and the results.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from numpy.random import default_rng
from sklearn.metrics import roc_auc_score

from edge_ser.audio import read_audio
from edge_ser.calls.config import ReportConfig
from edge_ser.calls.summary import summarise_call
from edge_ser.cli.common import run_command
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.resample import resample
from edge_ser.recognizer import Recognizer
from edge_ser.typing import FloatArray
from edge_ser.vad.stream import detect_speech
from edge_ser_train.augment.effects import compute_active_level, sample_excerpt, simulate_telephone
from edge_ser_train.augment.recordings import load_recordings
from edge_ser_train.data.cache import get_data_directory
from tools.benchmarks import dialogues, field
from tools.benchmarks.dialogues import AGENT, CUSTOMER, simulate_dialogue
from tools.benchmarks.diarization_metrics import (
    CUSTOMER_ONLY,
    compute_metrics,
    evaluate_call,
    score_samples,
)
from tools.recipes.speaker_embedding import speakers

STEREO_CALL = "calls/auto-repairs-caller-left-agent-right.flac"
HELD_OUT_DIALOGUE_COUNT = 50
TEST_DIALOGUE_COUNT = 200
SHOUTING_GAIN = 10 ** (10 / 20)
MIN_SAME_SPEAKER_FRACTION = 0.8


class Benchmark:
    """The measurements. `limit` caps the speakers and the calls of each source."""

    def __init__(
        self, data_directory: Path, limit: int | None, cost_hours: Sequence[float]
    ) -> None:
        self._data_directory, self._limit, self._cost_hours = data_directory, limit, cost_hours
        self._rng = default_rng(0)
        self._recognizer = Recognizer()

    def measure_held_out(self) -> None:
        for corpus in speakers.CORPUS_WEIGHTS:
            paths_by_speaker = speakers.group_files_by_speaker(self._data_directory / corpus)
            recordings = (
                _load_utterances(paths[::8] if len(paths) > 2 else paths)
                for speaker, paths in paths_by_speaker.items()
                if speakers.is_held_out(speaker)
            )
            usable = (
                simulate_telephone(clip) for clip in recordings if len(clip) > 4 * SAMPLE_RATE
            )
            self._report(corpus, self._iter_dialogues(usable, HELD_OUT_DIALOGUE_COUNT))

    def measure_calls(self) -> None:
        self._report("recorded calls", self._iter_recorded_calls())
        callers = speakers.group_files_by_speaker(self._data_directory / "everyday/wuw").values()
        recordings = (_load_utterances(paths) for paths in callers if len(paths) > 1)
        self._report("synthetic dialogues", self._iter_dialogues(recordings, TEST_DIALOGUE_COUNT))

    def measure_shouting(self) -> None:
        actors = list(islice(self._iter_actors(), self._limit))
        for title, agent_is_actor in (("a recorded agent", False), ("another actor", True)):
            min_fractions, results = [], []
            for index, (calm, angry) in enumerate(actors * 2):
                customer = simulate_telephone(np.concatenate((calm, SHOUTING_GAIN * angry)))
                if agent_is_actor:
                    # RAVDESS's actors alternate in sex, so the second round has same-sex pairs.
                    agent_index = (index + 1 + index // len(actors)) % len(actors)
                    agent = simulate_telephone(actors[agent_index][0])
                else:
                    agent = self._draw_agent(len(customer))
                customer = customer / compute_active_level(customer[: len(calm)])
                turns = dialogues.make_turns(dialogues.normalise_level(agent), customer, self._rng)
                result = evaluate_call(dialogues.render_call(turns, self._rng), self._recognizer)
                # Split the customer's frames in the same proportion as the two recordings.
                frames = np.flatnonzero(result.non_overlapped[CUSTOMER])
                parts = np.split(frames, [len(frames) * len(calm) // len(customer)])
                min_fractions.append(
                    min(result.hypothesis[CUSTOMER, part].mean() for part in parts)
                )
                results.append(result)
            fraction = np.mean(np.array(min_fractions) >= MIN_SAME_SPEAKER_FRACTION)
            metrics = compute_metrics(results)
            print(f"calm to shouting, with {title}: one speaker in {fraction:.1%};", metrics)

    def measure_ranking(self) -> None:
        ordinary = np.vstack(
            [
                self._compute_priorities(
                    name, field.iter_ordinary_calls(self._data_directory, name)
                )
                for name in field.ORDINARY_SOURCES
            ]
        )
        aucs = {}
        for corpus in field.ACTED_CORPORA:
            clips = field.load_acted_clips(self._data_directory, corpus)
            priorities = {}
            for emotion in ("angry", "neutral"):
                customers = (samples for _, samples in field.iter_acted_calls(clips, emotion))
                priorities[emotion] = self._compute_priorities(f"{corpus}, {emotion}", customers)
            angry, neutral = priorities["angry"], priorities["neutral"]
            aucs[corpus] = _compute_aucs(angry, neutral) + _compute_aucs(angry, ordinary)
        print(
            "AUC against neutral calls (stereo, mono), and against ordinary speech (stereo, mono)"
        )
        for name, row in (aucs | {"mean": np.mean(list(aucs.values()), axis=0)}).items():
            print(f"  {name}:", np.round(row, 3))

    def measure_cost(self) -> None:
        """Print the CPU time and peak memory of `ser-score` on a repeated recorded call."""
        samples, sample_rate = read_audio(self._data_directory / STEREO_CALL)
        both = ["--names", "customer,agent", "--first-speaker", "agent"]
        modes = {"mixed": [], "both": both, "customer": [*both, "--channel", "customer"]}
        with TemporaryDirectory() as directory:
            path = Path(directory) / "call.wav"
            command = [str(Path(sys.executable).parent / "ser-score"), str(path), "--show", "calls"]
            for index, hours in enumerate(self._cost_hours):
                with soundfile.SoundFile(path, "w", sample_rate, 1, "ULAW") as file:
                    while file.frames < hours * 3600 * sample_rate:
                        file.write(samples.mean(axis=1))
                for mode in modes if index == 0 else ["both"]:
                    cpu_seconds, peak_megabytes = _measure_process(command + modes[mode])
                    print(f"{hours:g} h, {mode}: {cpu_seconds:.1f} s, {peak_megabytes} MB")

    def _report(self, title: str, calls: Iterable[FloatArray]) -> None:
        results = [evaluate_call(call, self._recognizer) for call in islice(calls, self._limit)]
        print(f"{title}:", compute_metrics(results))
        if same_sex := [result for result in results if result.is_same_sex]:
            print("  same sex:", compute_metrics(same_sex))

    def _iter_dialogues(self, speech: Iterable[FloatArray], count: int) -> Iterator[FloatArray]:
        max_speakers = None if self._limit is None else max(self._limit, 2)
        recordings = list(islice(speech, max_speakers))
        for _ in range(count):
            agent, customer = self._rng.choice(len(recordings), 2, replace=False)
            yield simulate_dialogue(recordings[agent], recordings[customer], self._rng)

    def _iter_recorded_calls(self) -> Iterator[FloatArray]:
        paths = sorted((self._data_directory / "dialogues").glob("*.flac"))
        for path in [*paths, self._data_directory / STEREO_CALL][: self._limit]:
            samples, sample_rate = read_audio(path)
            yield np.column_stack([resample(channel.copy(), sample_rate) for channel in samples.T])

    def _iter_actors(self) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield each actor's calm speech and angry speech."""

        def load_matches(corpus: str, pattern: str) -> FloatArray:
            return _load_utterances(sorted((self._data_directory / corpus).rglob(pattern))[:6])

        for actor in range(1, 25):
            calm = load_matches("ravdess", f"03-01-0[12]-01-*-{actor:02}.*")
            yield calm, load_matches("ravdess", f"03-01-05-02-*-{actor:02}.*")
        for name in speakers.group_files_by_speaker(self._data_directory / "nemo"):
            yield load_matches("nemo", f"{name}_neutral_*"), load_matches("nemo", f"{name}_anger_*")

    @cached_property
    def _agents(self) -> list[FloatArray]:
        """The speech of the recorded calls' agents, without pauses."""
        calls = (detect_speech(call[:, AGENT], SAMPLE_RATE) for call in self._iter_recorded_calls())
        return [np.concatenate([segment.samples for segment in segments]) for segments in calls]

    def _draw_agent(self, customer_length: int) -> FloatArray:
        """Return an agent's speech, half as long as the customer's but from 8 to 20 s."""
        length = min(max(customer_length // 2, 8 * SAMPLE_RATE), 20 * SAMPLE_RATE)
        return sample_excerpt(
            self._agents[self._rng.integers(len(self._agents))], length, self._rng
        )

    def _compute_priorities(self, title: str, customers: Iterable[FloatArray]) -> FloatArray:
        """Return stereo and mono priorities, shape (call_count, 2), with -1 for unscored calls."""
        config = ReportConfig.from_recognizer(self._recognizer)
        values = []
        for customer in islice(customers, self._limit):
            call = simulate_dialogue(self._draw_agent(len(customer)), customer, self._rng)
            for samples in (call, call.sum(axis=1)):
                scores = score_samples(samples, self._recognizer, CUSTOMER_ONLY)
                priority = summarise_call(scores, config)[0].priority
                values.append(-1 if priority is None else priority)
        priorities = np.reshape(values, (-1, 2))
        print(f"  {title}: {len(priorities)} calls; not scored:", (priorities < 0).sum(axis=0))
        return priorities


def _load_utterances(paths: Sequence[Path]) -> FloatArray:
    return np.concatenate([dialogues.trim_silence(clip) for clip in load_recordings(paths)])


def _compute_aucs(positives: FloatArray, negatives: FloatArray) -> list[float]:
    is_positive = np.arange(len(positives) + len(negatives)) < len(positives)
    return [roc_auc_score(is_positive, column) for column in np.vstack((positives, negatives)).T]


def _measure_process(command: Sequence[str]) -> tuple[float, int]:
    """Run `command` on Linux, and return its CPU seconds and peak resident megabytes."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        # Poll VmHWM, because a child's ru_maxrss starts at its parent's resident size.
        status_path, peak_megabytes = Path(f"/proc/{process.pid}/status"), 0
        while match := re.search(r"VmHWM:\s+(\d+)", status_path.read_text()):
            peak_megabytes = int(match[1]) // 1024
            time.sleep(0.05)
        _, wait_status, usage = os.wait4(process.pid, 0)
    if exit_code := os.waitstatus_to_exitcode(wait_status):
        raise subprocess.CalledProcessError(exit_code, command)
    return usage.ru_utime + usage.ru_stime, peak_megabytes


MEASUREMENTS = {
    "held-out": Benchmark.measure_held_out,
    "calls": Benchmark.measure_calls,
    "shouting": Benchmark.measure_shouting,
    "ranking": Benchmark.measure_ranking,
    "cost": Benchmark.measure_cost,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--limit", type=int, help="use at most this many calls from each source")
    parser.add_argument(
        "--hours", type=float, nargs="+", default=[1, 10], help="call durations for `cost`"
    )
    options = parser.parse_args(arguments)
    for name in options.measurements:
        MEASUREMENTS[name](Benchmark(get_data_directory(), options.limit, options.hours))
    return 0


if __name__ == "__main__":
    sys.exit(run_command("tools.benchmarks.diarization", main))
