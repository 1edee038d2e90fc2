"""Measure the gains and costs of adaptation for docs/adapting.md, on the data under $SER_DATA.

python -m tools.benchmarks.adaptation [household] [site] [baseline] [corrections] [speed]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from edge_ser import Recognizer
from edge_ser.audio import find_audio, read_audio
from edge_ser.cli.common import run_command
from edge_ser.corpus.clips import Clip
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.resample import resample
from edge_ser.model.adaptation import Adapter, Parameters
from edge_ser.model.aggregation import aggregate_groups, summarise_recording
from edge_ser.model.agitation import scale_agitation
from edge_ser.model.decision import DecisionRule
from edge_ser.model.loading import load_npz_model
from edge_ser.model.outputs import apply_activations
from edge_ser.results import NEUTRAL, UNCERTAIN
from edge_ser.tables import write_csv
from edge_ser.tracking.priority import SegmentNegativity, compute_priority
from edge_ser.typing import Array, FloatArray
from edge_ser_train.data.audio import read_resampled_clip
from edge_ser_train.data.cache import get_data_directory
from edge_ser_train.data.extraction import extract_features
from tools.benchmarks import field
from tools.benchmarks.timing import make_batch_task, time_interleaved

CHECKS = ("household", "site", "baseline", "corrections", "speed")
CORPORA = ("ravdess", "nemo", "eyase")
EMOTIONS = ("angry", "happy", "sad")
LABELS = (*EMOTIONS, NEUTRAL)
HOUSEHOLD_SIZE, CLIPS_PER_LABEL = 4, 3
SITE_SECONDS = 300
BASELINE_NEUTRAL_CLIPS = 96
CORRECTED_CALL_COUNT = 4
TIMING_ROUND_COUNT = 7
# Each draw tests this fraction of the ordinary talk, and of the speakers who did not enrol.
TEST_FRACTION = 1 / 3
ENROL_SCRIPT = """
import sys, time
from edge_ser.cli.enrol import main
assert main(sys.argv[1:]) == 0
status = open("/proc/self/status").read()
print(time.process_time(), int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)
"""


class Recording(NamedTuple):
    """A clip, a channel or a call. `features` and the arrays of seconds have a row per segment."""

    label: str
    speaker: str
    features: FloatArray
    durations_seconds: FloatArray
    starts: FloatArray = np.empty(0)
    ends: FloatArray = np.empty(0)


class Benchmark:
    def __init__(self, model_name: str, corpora: Sequence[str], draw_count: int) -> None:
        self._model_name, self._model = model_name, load_npz_model(model_name)
        self._adapter = Adapter(self._model)
        self._base = self._adapter.base
        self._data_directory = get_data_directory()
        self._corpus_names, self._draw_count = corpora, draw_count

    def _iter_generators(self) -> Iterable[np.random.Generator]:
        return map(np.random.default_rng, range(self._draw_count))

    @cached_property
    def _clips(self) -> dict[str, list[Clip]]:
        load_clips = partial(field.load_acted_clips, self._data_directory)
        return {
            name: [clip for clip in load_clips(name) if clip.label in LABELS]
            for name in self._corpus_names
        }

    @cached_property
    def _corpora(self) -> dict[str, list[Recording]]:
        corpora = {}
        for name, clips in self._clips.items():
            table = extract_features(clips, self._base.info.feature_set)
            tables = (table[table.clip_indices == index] for index in range(len(clips)))
            corpora[name] = [
                Recording(clip.label, clip.speaker or "", rows.features, rows.duration_seconds)
                for clip, rows in zip(clips, tables, strict=True)
            ]
        return corpora

    @cached_property
    def _talk(self) -> dict[str, list[Recording]]:
        """Each source's channels, streamed. A `speaker` is a file, or its prefix in everyday/."""
        talk: dict[str, list[Recording]] = {source: [] for source in field.ORDINARY_SOURCES}
        for source, recordings in talk.items():
            for path in sorted(find_audio(self._data_directory / source)):
                speaker = path.stem.split("_")[0] if source.startswith("everyday/") else path.stem
                frames, sample_rate = read_audio(path)
                for channel in frames.T:
                    samples = resample(channel.copy(), sample_rate)
                    recordings.append(self._extract(samples, live=True)._replace(speaker=speaker))
        return talk

    def _extract(self, samples: FloatArray, *, live: bool = False) -> Recording:
        rows: list[FloatArray] = []

        def record_features(features: FloatArray) -> FloatArray:
            rows.append(features)
            return np.zeros(self._base.info.layout.size)

        recorder = replace(self._model, compute_outputs=record_features)
        scored = field.score_recording(recorder, samples, live=live)
        features = np.reshape(rows, (-1, len(self._base.info.feature_names)))
        return Recording(
            NEUTRAL, "", features, scored.durations_seconds, scored.starts, scored.ends
        )

    def _compute_outputs(
        self, model: Parameters, recordings: Sequence[Recording]
    ) -> list[FloatArray]:
        features = np.concatenate([recording.features for recording in recordings])
        logits = model.compute_logits(self._adapter.standardise(features))
        sizes = np.cumsum([len(recording.features) for recording in recordings])
        return np.split(apply_activations(logits, model.info.layout), sizes[:-1])

    def _measure_recalls(
        self, model: Parameters, clips: Sequence[Recording], rates: Sequence[float | None] = (None,)
    ) -> FloatArray:
        """Return each label's recall in percent, shape (len(rates), len(LABELS))."""
        y_true, recalls = np.array([clip.label for clip in clips]), []
        pairs = list(zip(self._compute_outputs(model, clips), clips, strict=True))
        for rate in rates:
            rule = DecisionRule(model.info, false_alarm_rate=rate)
            y_pred = [
                rule.predict(rows, clip.durations_seconds.tolist()).label if len(rows) else ""
                for rows, clip in pairs
            ]
            recalls.append([100 * np.mean((y_true == y_pred)[y_true == label]) for label in LABELS])
        return np.array(recalls)

    def _measure_false_alarms(self, model: Parameters, recordings: Sequence[Recording]) -> float:
        rule, outputs = DecisionRule(model.info), self._compute_outputs(model, recordings)
        durations = np.concatenate([item.ends - item.starts for item in recordings])
        pairs = zip(np.concatenate(outputs), durations, strict=True)
        labels = [rule.predict(row[None], [duration]).label for row, duration in pairs]
        return 100 * float(np.average(~np.isin(labels, (NEUTRAL, UNCERTAIN)), weights=durations))

    def _adapt_to_site(self, recordings: Sequence[Recording]) -> Parameters:
        features = np.concatenate([recording.features for recording in recordings])
        durations = np.concatenate([recording.durations_seconds for recording in recordings])
        return self._adapter.adapt([], self._adapter.summarise_site(features, durations))

    def _draw_household(self, clips: Sequence[Recording], rng: np.random.Generator) -> Array:
        """Return the indices of the clips to enrol."""
        speakers = rng.permutation(np.unique([clip.speaker for clip in clips]))[:HOUSEHOLD_SIZE]
        keys = np.array([(clip.speaker, clip.label) for clip in clips])
        has_speech = np.array([len(clip.features) > 0 for clip in clips])
        masks = ((keys == (name, label)).all(axis=1) for name in speakers for label in LABELS)
        draws = [rng.permutation(np.flatnonzero(mask & has_speech)) for mask in masks]
        return np.concatenate([indices[:CLIPS_PER_LABEL] for indices in draws])

    def report_household(self) -> None:
        """Enrol four people, and test on their other clips, on other speakers and on talk."""
        results = {}
        for name, clips in self._corpora.items():
            rows = []
            for draw, rng in enumerate(self._iter_generators()):
                indices = self._draw_household(clips, rng)
                groups = [
                    group
                    for index, (label, _, features, durations, *_) in enumerate(clips)
                    if index in indices
                    for group in summarise_recording(label, features, durations, str(index), {})
                ]
                household = {clips[index].speaker for index in indices}
                unused = [clip for index, clip in enumerate(clips) if index not in indices]
                stride = round(1 / TEST_FRACTION)
                members = [clip for clip in unused if clip.speaker in household]
                others = [clip for clip in unused if clip.speaker not in household][::stride]
                talk = [items[draw % stride :: stride] for items in self._talk.values()]
                for model in (self._base, self._adapter.adapt(aggregate_groups(groups))):
                    [recalls] = self._measure_recalls(model, members)
                    [other_recalls] = self._measure_recalls(model, others or members)
                    alarms = np.mean([self._measure_false_alarms(model, part) for part in talk])
                    rows += [recalls.mean(), recalls[-1], alarms]
                    rows += [other_recalls.mean(), other_recalls[-1]]
            results[name] = np.reshape(rows, (-1, 2, 5)).mean(axis=0)
        titles = ["recall", "neutral recall", "false alarms on ordinary talk"]
        _print_changes(
            "household", [*titles, *(f"others' {title}" for title in titles[:2])], results
        )

    def report_site(self) -> None:
        """Set a baseline from five minutes of a source, at most half, and test on the rest."""
        requested_percent = 100 * (self._base.info.false_alarm_rate or 0)
        for source, recordings in self._talk.items():
            speakers = np.array([recording.speaker for recording in recordings])
            seconds = np.array([recording.durations_seconds.sum() for recording in recordings])
            rows = []
            for rng in self._iter_generators():
                shuffled = rng.permutation(np.unique(speakers))
                totals = np.cumsum([seconds[speakers == name].sum() for name in shuffled])
                count = totals.searchsorted(min(SITE_SECONDS, totals[-1] / 2)) + 1
                is_train = np.isin(speakers, shuffled[: min(count, len(shuffled) - 1)])
                model = self._adapt_to_site(list(compress(recordings, is_train)))
                test = list(compress(recordings, ~is_train))
                rates = [self._measure_false_alarms(item, test) for item in (self._base, model)]
                rows.append([*rates, abs(rates[1] - requested_percent), seconds[is_train].sum()])
            before, after, error, train_seconds = np.mean(rows, axis=0)
            print(
                f"site, {source}, {train_seconds / 60:.1f} min: false alarms {before:.1f} to "
                f"{after:.1f}, with a mean absolute error of {error:.1f}"
            )

    def report_baseline(self) -> None:
        """Set a baseline from half of the speakers, four fifths neutral, and test on the others."""
        rates, results = [None, *np.geomspace(0.01, 0.95, 14)], {}
        for name, clips in self._corpora.items():
            curves = []
            for rng in self._iter_generators():
                speakers = rng.permutation(np.unique([clip.speaker for clip in clips]))
                site = set(speakers[: len(speakers) // 2])
                shuffled = [clips[index] for index in rng.permutation(len(clips))]
                train = [clip for clip in shuffled if clip.speaker in site]
                neutral = [clip for clip in train if clip.label == NEUTRAL][:BASELINE_NEUTRAL_CLIPS]
                emotional = [clip for clip in train if clip.label != NEUTRAL][: len(neutral) // 4]
                test = [clip for clip in clips if clip.speaker not in site]
                models = self._base, self._adapt_to_site(neutral + emotional)
                curves.append([self._measure_recalls(model, test, rates) for model in models])
            rows = []
            for curve in np.mean(curves, axis=0):
                recalls, alarms = curve[:, :-1].mean(axis=1), 100 - curve[:, -1]
                rows.append([recalls[0], alarms[0], np.interp(10, alarms[1:], recalls[1:])])
            results[name] = np.array(rows)
        titles = ["emotions' recall at the default rate", "false alarms on neutral clips"]
        _print_changes("baseline", [*titles, "emotions' recall at 10% on neutral clips"], results)

    def _compute_priorities(self, model: Parameters, calls: Sequence[Recording]) -> FloatArray:
        priorities = []
        for call, outputs in zip(calls, self._compute_outputs(model, calls), strict=True):
            agitations = [scale_agitation(*row) for row in outputs[:, model.info.layout.dimensions]]
            segments = list(map(SegmentNegativity, call.starts, call.ends, agitations))
            priorities.append(compute_priority(segments)[0] if segments else 0)
        return np.array(priorities)

    def report_corrections(self) -> None:
        """Correct the highest of a random half of the routine calls, and rank them again."""
        iter_calls = partial(field.iter_ordinary_calls, self._data_directory)
        audio = [call for source in field.ORDINARY_SOURCES for call in iter_calls(source)]
        routine = list(map(self._extract, audio))
        angry = [
            [self._extract(call) for _, call in field.iter_acted_calls(clips, "angry")]
            for clips in self._clips.values()
        ]
        recognizer, dimensions = Recognizer(self._model_name), self._base.info.layout.dimensions
        before = [self._compute_priorities(self._base, calls) for calls in (routine, *angry)]
        for scope, segment_count in (("every segment", None), ("the worst segment", 1)):
            rows = []
            for rng in self._iter_generators():
                indices = rng.permutation(len(routine))[: len(routine) // 2]
                top = before[0][indices].argsort()[-CORRECTED_CALL_COUNT:]
                clips = []
                for index in indices[top]:
                    call, [outputs] = (
                        routine[index],
                        self._compute_outputs(self._base, [routine[index]]),
                    )
                    scores = -np.diff(outputs[:, dimensions])[:, 0] * (
                        call.ends - call.starts
                    ).clip(0, 1)
                    for row in np.argsort(-scores)[:segment_count]:
                        start, end = (
                            round(time[row] * SAMPLE_RATE) for time in (call.starts, call.ends)
                        )
                        clips.append((audio[index][start:end], SAMPLE_RATE, NEUTRAL))
                model = self._adapter.adapt(recognizer.enrol(clips).groups)
                ranked = self._compute_priorities(model, [routine[index] for index in indices])
                after = [self._compute_priorities(model, calls) for calls in angry]
                left_count = len(set(top) - set(ranked.argsort()[-CORRECTED_CALL_COUNT:]))
                aucs = _compute_auc(before[1:], before[0][indices]), _compute_auc(after, ranked)
                rows.append([left_count, *aucs])
            left_count, auc_before, auc_after = np.mean(rows, axis=0)
            print(
                f"corrections, {scope} of each call: {left_count:.1f} of {CORRECTED_CALL_COUNT} "
                f"leave the top, ranking AUC {auc_before:.3f} to {auc_after:.3f}"
            )

    def report_speed(self) -> None:
        """Time ser-enrol on a household's clips, and `predict` with the profile."""
        name = self._corpus_names[0]
        indices = self._draw_household(self._corpora[name], np.random.default_rng(0))
        clips = [self._clips[name][index] for index in indices]
        with tempfile.TemporaryDirectory() as directory:
            manifest, path = Path(directory, "clips.csv"), Path(directory, "home.json")
            write_csv(manifest, ["path", "label"], ([str(clip.path), clip.label] for clip in clips))
            arguments = [f"--labelled={manifest}", f"--out={path}", f"--model={self._model_name}"]
            command = [sys.executable, "-c", ENROL_SCRIPT, *arguments]
            stdout = subprocess.run(command, capture_output=True, check=True).stdout
            recognizers = [Recognizer(self._model_name, profile=item) for item in (None, path)]
        recordings = list(map(read_resampled_clip, clips))
        timings = time_interleaved(
            {
                index: make_batch_task(partial(recognizer.predict, rate=SAMPLE_RATE), recordings)
                for index, recognizer in enumerate(recognizers)
            },
            TIMING_ROUND_COUNT,
        )
        cpu_seconds, peak_mb = map(float, stdout.split())
        print(
            f"speed: ser-enrol takes {cpu_seconds:.1f} s of CPU time and {peak_mb:.0f} MB for "
            f"{len(clips)} clips, and predict {timings[1] / timings[0]:.2f} times as long"
        )


def _compute_auc(angry_priorities: Sequence[FloatArray], routine_priorities: FloatArray) -> float:
    """Return the mean AUC of each corpus's angry calls against the routine calls."""
    aucs = []
    for priorities in angry_priorities:
        is_angry = np.arange(len(priorities) + len(routine_priorities)) < len(priorities)
        aucs.append(roc_auc_score(is_angry, np.append(priorities, routine_priorities)))
    return float(np.mean(aucs))


def _print_changes(check: str, titles: Sequence[str], results: Mapping[str, FloatArray]) -> None:
    """Print the mean and each corpus's values. `results` have shape (2, len(titles))."""
    results = {"mean": np.mean(list(results.values()), axis=0), **results}
    for index, title in enumerate(titles):
        parts = (
            f"{name} {rows[0, index]:.1f} to {rows[1, index]:.1f}" for name, rows in results.items()
        )
        print(f"{check}, {title}: {', '.join(parts)}", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"default: {' '.join(CHECKS)}")
    parser.add_argument("--model", default="open")
    parser.add_argument("--draws", type=int, default=10, help="random draws to average over")
    parser.add_argument("--corpora", nargs="+", default=CORPORA, help="acted corpora to test on")
    options = parser.parse_args(arguments)
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    benchmark = Benchmark(options.model, options.corpora, options.draws)
    with threadpool_limits(1):
        for check in options.checks or CHECKS:
            getattr(benchmark, f"report_{check}")()
    return 0


if __name__ == "__main__":
    sys.exit(run_command("adaptation", main))
