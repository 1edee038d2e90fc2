"""Measure false alarms, recall, UAR, the smoothed state and call ranking, as JSON.

    python -m tools.benchmarks.accuracy MODEL [MODEL ...] [--corpora ravdess ...] [--meld DIR]

The data is under $SER_DATA. A model must not have been trained on the corpora in --corpora.
docs/accuracy.md defines each metric.
"""

import argparse
import csv
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from pathlib import Path

import edge_ser.cli  # noqa: F401  # limits BLAS to one thread, so it precedes numpy

# isort: split
import numpy as np
from sklearn.metrics import roc_auc_score

from edge_ser import UNCERTAIN, Event, Prediction, SerError
from edge_ser.cli.common import run_command
from edge_ser.corpus.clips import Clip, normalize_label
from edge_ser.io.files import compute_checksum
from edge_ser.model.agitation import PRIORITY_THRESHOLD
from edge_ser.model.decision import DecisionRule
from edge_ser.model.header import ModelInfo
from edge_ser.model.loading import Model, load_model
from edge_ser.results import NEUTRAL, Prior
from edge_ser.tracking.priority import Ranking, SegmentNegativity, compute_priority
from edge_ser.tracking.state import IDLE, SmoothedState
from edge_ser.typing import FloatArray
from edge_ser.vad.detector import DETECTOR_PATH
from edge_ser_train.data.cache import get_data_directory
from edge_ser_train.data.extraction import extract_features
from edge_ser_train.evaluation.metrics import compute_metrics
from edge_ser_train.evaluation.predictions import (
    CLEAN_CONDITION,
    CURVE_RATES,
    HeldOutPredictions,
    map_rows,
)
from edge_ser_train.evaluation.splits import SHARED_EMOTIONS
from tools.benchmarks import field

Call = list[SegmentNegativity]
Metrics = dict[str, dict[str, float]]  # by metric, then by source or corpus

TEST_CORPORA = (*field.ACTED_CORPORA, "eyase")
RECALL_EMOTIONS = ("angry", "happy", "sad")
NON_EMOTIONS = (NEUTRAL, UNCERTAIN, IDLE)
STATE_SECONDS = 20
OUTBURST_SECONDS = 15
OUTBURST_CALL_SECONDS = 300
ROUTINE_CALL_MINUTES = np.geomspace(1, 30, 100)


def track_states(events: Iterable[Event], threshold: float) -> list[str]:
    """Return the smoothed state after each event."""
    state, labels = SmoothedState(threshold), []
    for event in events:
        state.reset_if_idle(event.start)
        state.add_event(event)
        labels.append(state.label)
    return labels


def measure_ordinary_speech(
    info: ModelInfo, sources: Mapping[str, Sequence[field.ScoredRecording]]
) -> Metrics:
    """Return percentages of each source's speech time, with a table from the other sources."""
    metrics: Metrics = defaultdict(dict)
    for source, recordings in sources.items():
        others = {name: scored for name, scored in sources.items() if name != source}
        calibrated = field.calibrate_on_sources(info, others)
        milliseconds: Counter[str] = Counter()
        for rate in CURVE_RATES:
            rule = DecisionRule(calibrated, false_alarm_rate=rate)
            for recording in recordings:
                events = recording.predict_events(rule)
                for event, state in zip(events, track_states(events, rule.threshold), strict=True):
                    length = round(1000 * (event.end - event.start))
                    milliseconds[f"false_alarms {rate}"] += length * (
                        event.label not in NON_EMOTIONS
                    )
                    if rate == calibrated.false_alarm_rate:
                        milliseconds["ordinary_angry"] += length * (event.label == "angry")
                        milliseconds["ordinary_state"] += length * (state not in NON_EMOTIONS)
        total_seconds = sum(np.sum(scored.ends - scored.starts) for scored in recordings)
        for name, count in milliseconds.items():
            metrics[name][source] = 100 * (count / 1000) / total_seconds
    return metrics


def measure_acted_clips(model: Model, clips: Sequence[Clip]) -> dict[str, float]:
    """Return the UAR, each emotion's recall at each rate, and the checks of the dimensions."""
    info, labels = model.info, np.array([clip.label for clip in clips])
    candidate_labels = sorted(set(labels) & set(SHARED_EMOTIONS) & set(info.labels))
    held_out = HeldOutPredictions(clips, info.labels, Prior.ORDINARY)
    held_out.add(
        map_rows(model.compute_outputs),
        info,
        {CLEAN_CONDITION: extract_features(clips, info.feature_set)},
        np.ones(len(clips), bool),
        candidate_labels,
    )
    held_out.test_mask = np.isin(labels, candidate_labels)
    report = compute_metrics(held_out, average_over_corpora=False)
    metrics = {"uar": report["uar"], "calibration_error": report["calibration_error"]}
    for rate, point in zip(CURVE_RATES, report["recall_curve"], strict=True):
        for emotion in set(RECALL_EMOTIONS) & point["recall"].keys():
            metrics[f"recall {emotion} {rate}"] = point["recall"][emotion]
    predictions = held_out.predictions[CLEAN_CONDITION]
    valence = np.array([(result and result.valence) or 0 for result in predictions])
    is_rated = np.isin(labels, RECALL_EMOTIONS)
    metrics["auc_valence"] = roc_auc_score(labels[is_rated] == "happy", valence[is_rated])
    if clips[0].corpus == "ravdess":
        metrics["arousal_pairs"] = measure_arousal_ordering(clips, predictions)
    return metrics


def load_meld(directory: Path) -> list[Clip]:
    """Load the clips of `directory`/train.csv, whose audio is in TrainAudioFiles."""
    with (directory / "train.csv").open(newline="") as file:
        rows = [(directory / "TrainAudioFiles" / name, label) for name, label in csv.reader(file)]
    labels = {"joy": "happy"}
    return [
        Clip(
            path,
            labels.get(label) or normalize_label(label),
            None,
            "meld",
            digest=compute_checksum(path.read_bytes()) + path.name,
        )
        for path, label in rows
        if path.is_file()
    ]


def measure_arousal_ordering(
    clips: Sequence[Clip], predictions: Sequence[Prediction | None]
) -> float:
    """Return the percentage of RAVDESS pairs whose strong clip has the higher arousal."""
    arousal = {
        clip.path.stem: np.nan if result is None or result.arousal is None else result.arousal
        for clip, result in zip(clips, predictions, strict=True)
    }
    # Characters 9 and 10 of a name are its intensity: 01 is normal, and 02 is strong.
    pairs = [(stem, f"{stem[:9]}01{stem[11:]}") for stem in arousal if stem[9:11] == "02"]
    ordered = [arousal[strong] > arousal[normal] for strong, normal in pairs if normal in arousal]
    return 100 * float(np.mean(ordered))


def predict_calls(model: Model, recordings: Iterable[FloatArray]) -> list[list[Event]]:
    rule = DecisionRule(model.info)
    return [
        field.score_recording(model, samples, live=False).predict_events(rule)
        for samples in recordings
    ]


def score_calls(info: ModelInfo, calls: Iterable[Sequence[Event]]) -> list[Call]:
    ranking = Ranking.from_model(info)
    return [
        [
            SegmentNegativity(event.start, event.end, ranking.compute_negativity(event))
            for event in events
        ]
        for events in calls
    ]


def measure_state_recall(info: ModelInfo, calls: Sequence[Sequence[Event]], emotion: str) -> float:
    """Return the percentage of calls whose state shows `emotion` within STATE_SECONDS of speech."""
    reached = []
    for events in calls:
        speech_seconds = np.cumsum([event.end - event.start for event in events])
        early_events = events[: int(np.sum(speech_seconds <= STATE_SECONDS))]
        reached.append(emotion in track_states(early_events, info.threshold))
    return 100 * float(np.mean(reached))


def compute_priorities(calls: Sequence[Call]) -> FloatArray:
    return np.array([compute_priority(call)[0] if call else 0 for call in calls])


def compute_auc(positives: Sequence[Call], negatives: Sequence[Call]) -> float:
    y_true = np.arange(len(positives) + len(negatives)) < len(positives)
    return float(roc_auc_score(y_true, compute_priorities([*positives, *negatives])))


def sample_call(duration_seconds: float, calls: Sequence[Call], rng: np.random.Generator) -> Call:
    """Concatenate the segments of random calls until they last `duration_seconds`."""
    segments: Call = []
    remaining_seconds = duration_seconds
    while remaining_seconds > 0:
        call = calls[int(rng.integers(len(calls)))]
        segments += [segment for segment in call if segment.start < remaining_seconds]
        remaining_seconds -= call[-1].end if call else 1
    return segments


def crop_speech(duration_seconds: float, call: Call) -> Call:
    """Return the first `duration_seconds` of a call's speech, repeating it if it is shorter."""
    segments: Call = []
    remaining_seconds = duration_seconds
    for segment in cycle(call):
        if remaining_seconds <= 0:
            break
        segments.append(segment._replace(end=min(segment.end, segment.start + remaining_seconds)))
        remaining_seconds -= segment.end - segment.start
    return segments


def measure_calls(
    model: Model, corpora: Mapping[str, Sequence[Clip]], data_directory: Path
) -> Metrics:
    """Return the metrics of ranking and of the smoothed state, on simulated calls."""
    info, rng = model.info, np.random.default_rng(0)
    metrics: Metrics = defaultdict(dict)
    routine = []
    for source in field.ORDINARY_SOURCES:
        calls = predict_calls(model, field.iter_ordinary_calls(data_directory, source))
        routine += score_calls(info, calls)
    long_routine = [sample_call(60 * minutes, routine, rng) for minutes in ROUTINE_CALL_MINUTES]
    priorities, long_priorities = compute_priorities(routine), compute_priorities(long_routine)
    metrics["routine"] = {
        "median": float(np.median(priorities)),
        "median_10_to_30_minutes": float(np.median(long_priorities[ROUTINE_CALL_MINUTES > 10])),
        "worth_hearing": 100 * float(np.mean(priorities >= PRIORITY_THRESHOLD)),
        "worth_hearing_10_to_30_minutes": 100
        * float(np.mean(long_priorities[ROUTINE_CALL_MINUTES > 10] >= PRIORITY_THRESHOLD)),
    }
    padding_seconds = (OUTBURST_CALL_SECONDS - OUTBURST_SECONDS) / 2
    for corpus, clips in corpora.items():
        events = {
            emotion: predict_calls(
                model, (call for _, call in field.iter_acted_calls(clips, emotion))
            )
            for emotion in ("angry", NEUTRAL, "happy")
        }
        angry, neutral, happy = (score_calls(info, calls) for calls in events.values())
        outbursts = [
            sample_call(padding_seconds, routine, rng)
            + crop_speech(OUTBURST_SECONDS, call)
            + sample_call(padding_seconds, routine, rng)
            for call in angry
        ]
        corpus_metrics = {
            "state_angry": measure_state_recall(info, events["angry"], "angry"),
            "state_happy": measure_state_recall(info, events["happy"], "happy"),
            "worth_hearing": 100 * np.mean(compute_priorities(angry) >= PRIORITY_THRESHOLD),
            "auc_ordinary": compute_auc(angry, routine),
            "auc_neutral": compute_auc(angry, neutral),
            "auc_happy": compute_auc(angry, happy),
            "auc_outburst": compute_auc(outbursts, long_routine),
        }
        for name, value in corpus_metrics.items():
            metrics[name][corpus] = value
    return metrics


def measure_model(model: Model, options: argparse.Namespace) -> Metrics:
    info, data_directory = model.info, get_data_directory()
    if overlap := set(options.corpora) & set(info.corpora):
        raise SerError(f"{info.name} was trained on {', '.join(sorted(overlap))}")
    if info.false_alarm_rate is None:
        raise SerError(f"{info.name} is not calibrated for a false-alarm rate")
    metrics = measure_ordinary_speech(info, field.score_ordinary_speech(model, data_directory))
    corpora = {name: field.load_acted_clips(data_directory, name) for name in options.corpora}
    if not options.skip_calls:
        metrics |= measure_calls(model, corpora, data_directory)
    if options.meld:
        corpora["meld"] = load_meld(options.meld)
    for corpus, clips in corpora.items():
        for name, value in measure_acted_clips(model, clips).items():
            metrics[name][corpus] = value
    return {
        name: {source: round(float(value), 3) for source, value in values.items()}
        for name, values in sorted(metrics.items())
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--corpora", nargs="*", default=TEST_CORPORA)
    parser.add_argument("--meld", type=Path, help="a directory with MELD's train.csv and audio")
    parser.add_argument("--skip-calls", action="store_true", help="omit the simulated calls")
    options = parser.parse_args(arguments)
    results = {}
    for name in options.models:
        model = load_model(name)
        # A model file is named after its directory, such as open-without-emodb.
        results[Path(name).parent.name or name] = {
            "checksums": [
                compute_checksum(model.content),
                compute_checksum(DETECTOR_PATH.read_bytes()),
            ],
            **measure_model(model, options),
        }
    print(json.dumps(results))
    return 0


if __name__ == "__main__":
    sys.exit(run_command("accuracy", main))
