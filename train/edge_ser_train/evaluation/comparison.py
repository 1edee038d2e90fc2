"""Paired comparison of several models on the same clips, with the first as the baseline."""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from edge_ser.model.header import ModelInfo
from edge_ser.results import DEFAULT_FALSE_ALARM_RATE, DIMENSIONS, NEUTRAL, UNCERTAIN
from edge_ser.typing import Array, BoolArray, FloatArray
from edge_ser_train.evaluation.metrics import (
    compute_concordance,
    compute_interval,
    compute_uar,
    get_labelled_mask,
    get_rating_pairs,
    iter_bootstrap_weights,
    predict_classes,
)
from edge_ser_train.evaluation.predictions import CLEAN_CONDITION, HeldOutPredictions, ModelResult

# False alarms that rise above this multiple of the requested rate make a gain a trade-off.
MAX_FALSE_ALARM_FACTOR = 1.5


class MeasureKind(StrEnum):
    """A measure's `kind` in report.json."""

    ANSWER_RECALL = "answer_recall"
    UAR = "uar"
    RECALL = "recall"
    ERROR_RATE = "error_rate"
    FALSE_ALARM_RATE = "false_alarm_rate"
    CORRECT_RATE = "correct_rate"
    CONCORDANCE = "concordance"


class Measure(NamedTuple):
    """For each model, `observations` has a row per clip: a fraction, or (true, predicted)."""

    kind: MeasureKind
    name: str
    clip_mask: BoolArray
    observations: list[Array]


def _compute_percentage(flags: Array, weights: FloatArray) -> float:
    return 100 * float(np.average(flags, weights=weights))


def _compute_uar_percent(pairs: Array, weights: FloatArray) -> float:
    return 100 * compute_uar(pairs[:, 0], pairs[:, 1], weights)


def _compute_pair_concordance(pairs: Array, weights: FloatArray) -> float:
    return compute_concordance(pairs[:, 0], pairs[:, 1], weights)


_SCORERS: dict[MeasureKind, Callable[[Array, FloatArray], float]] = {
    MeasureKind.ANSWER_RECALL: _compute_uar_percent,
    MeasureKind.FALSE_ALARM_RATE: _compute_percentage,
    MeasureKind.UAR: _compute_uar_percent,
    MeasureKind.RECALL: _compute_uar_percent,
    MeasureKind.ERROR_RATE: _compute_percentage,
    MeasureKind.CORRECT_RATE: _compute_percentage,
    MeasureKind.CONCORDANCE: _compute_pair_concordance,
}


def compare_models(results: Sequence[ModelResult]) -> dict[str, Any]:
    """Return report.json's `comparison`, over the shared labels. The primary measure is first."""
    shared_labels = set.intersection(*(set(result.header.labels) for result in results))
    held_outs = [result.held_out for result in results]
    clips = held_outs[0].clips
    is_labelled = get_labelled_mask(held_outs[0]) & [clip.label in shared_labels for clip in clips]
    labels = sorted({clip.label for clip in compress(clips, is_labelled)})
    measures = []
    for kind, name, clip_mask, observations in _iter_measures(held_outs, labels, is_labelled):
        if not (measured_clips := list(compress(clips, clip_mask))):
            continue
        observations = [rows[clip_mask] for rows in observations]
        # Row 0 is the point estimate, and the others are bootstrap samples.
        weightings = [np.ones(len(measured_clips)), *iter_bootstrap_weights(measured_clips)]
        scores = np.array(
            [[_SCORERS[kind](rows, weights) for rows in observations] for weights in weightings]
        )
        differences = scores[:, 1:] - scores[:, :1]
        measures.append(
            {
                "name": name,
                "kind": kind,
                "unit": "" if kind is MeasureKind.CONCORDANCE else "%",
                "higher_is_better": kind
                not in (MeasureKind.ERROR_RATE, MeasureKind.FALSE_ALARM_RATE),
                "clips": len(measured_clips),
                "values": scores[0].round(3).tolist(),
                "differences": differences[0].round(3).tolist(),
                "intervals": [compute_interval(column, 3) for column in differences[1:].T],
            }
        )
    return {"models": [result.name for result in results], "labels": labels, "measures": measures}


def _iter_measures(
    held_outs: Sequence[HeldOutPredictions], labels: list[str], is_labelled: BoolArray
) -> Iterator[Measure]:
    clips = held_outs[0].clips
    true_labels = np.array([clip.label for clip in clips])
    y_true = np.searchsorted(np.array(labels, str), true_labels)

    def get_class_pairs(condition: str = CLEAN_CONDITION) -> list[Array]:
        pairs = []
        for held_out in held_outs:
            columns = [held_out.labels.index(label) for label in labels]
            y_pred = predict_classes(held_out.forced_choice[condition][:, columns])
            pairs.append(np.column_stack((y_true, y_pred)))
        return pairs

    is_correct, is_error = [], []
    for held_out in held_outs:
        predictions = held_out.predictions[CLEAN_CONDITION]
        answers = np.array([item.label if item else UNCERTAIN for item in predictions])
        is_correct.append(answers == true_labels)
        is_error.append((answers != true_labels) & (answers != UNCERTAIN))
    is_ordinary = held_outs[0].test_mask & [clip.ordinary for clip in clips]
    is_acted = is_labelled & ~is_ordinary
    if set(labels) - {NEUTRAL}:
        pairs = [np.column_stack((y_true, np.where(flags, y_true, -1))) for flags in is_correct]
        yield Measure(MeasureKind.ANSWER_RECALL, "recall of the answers", is_acted, pairs)
    if len(labels) > 1:
        yield Measure(MeasureKind.UAR, "UAR", is_labelled, get_class_pairs())
    yield Measure(MeasureKind.ERROR_RATE, "wrong answers", is_acted, is_error)
    yield Measure(MeasureKind.CORRECT_RATE, "right answers", is_acted, is_correct)
    if all(NEUTRAL in held_out.labels for held_out in held_outs):
        kind, fractions = MeasureKind.FALSE_ALARM_RATE, [item.alarm_fractions for item in held_outs]
        yield Measure(kind, "false alarms on ordinary speech", is_ordinary, fractions)
        if len(labels) > 1:
            is_neutral = is_acted & (true_labels == NEUTRAL)
            yield Measure(kind, "false alarms on neutral clips", is_neutral, is_error)
    for dimension in DIMENSIONS:
        pairs = [get_rating_pairs(held_out, dimension) for held_out in held_outs]
        mask = np.asarray(~np.isnan(pairs).any(axis=(0, 2)))
        yield Measure(MeasureKind.CONCORDANCE, f"concordance of {dimension}", mask, pairs)
    if len(labels) < 2:
        return
    for name in held_outs[0].forced_choice:
        if name != CLEAN_CONDITION and all(name in item.forced_choice for item in held_outs):
            yield Measure(MeasureKind.UAR, f"UAR, {name}", is_labelled, get_class_pairs(name))
    corpora = np.array([clip.corpus for clip in clips])
    if len(corpus_names := np.unique(corpora[is_labelled])) > 1:
        for name in corpus_names:
            mask = is_labelled & (corpora == name)
            yield Measure(MeasureKind.UAR, f"UAR on {name}", mask, get_class_pairs())
    for label in labels:
        mask = is_labelled & (true_labels == label)
        yield Measure(MeasureKind.RECALL, f"recall of {label}", mask, get_class_pairs())


def get_number_format(measure: dict[str, Any]) -> str:
    """Return the format specification for the values of an entry of `measures`."""
    return ".2f" if measure["kind"] == MeasureKind.CONCORDANCE else ".1f"


def format_verdict(
    comparison: dict[str, Any], adapted: ModelInfo, false_alarm_rate: float | None, test_set: str
) -> str:
    """State what adaptation did to the primary measure on `test_set`, and what that cost.

    `false_alarm_rate` is the one that the `adapted` model's decision rule aims at.
    """
    if not (measures := comparison["measures"]):
        return "Nothing can be compared: the base model has none of the clips' labels or ratings."
    primary = measures[0]
    change = f"on {test_set}, {_describe_change(primary)}"
    if primary["kind"] == MeasureKind.FALSE_ALARM_RATE:
        target = f", where the target is {false_alarm_rate:.0%}" if false_alarm_rate else ""
        return f"Adapting set the baseline: {change}{target}. No labelled clip tests the recall."
    alarms = next((row for row in measures if row["kind"] == MeasureKind.FALSE_ALARM_RATE), None)
    if alarms:
        change += f", and {_describe_change(alarms)}"
    sign = 1 if primary["higher_is_better"] else -1
    if sign * primary["differences"][0] <= 0:
        return f"Adapting did not help: {change}."
    if min(sign * bound for bound in primary["intervals"][0]) <= 0:
        return f"Adapting did not clearly help: {change}. That may be chance: add clips to tell."
    if primary["kind"] == MeasureKind.ERROR_RATE:
        return f"Adapting helped: {change}. No emotional clip tests the cost in recall."
    if primary["kind"] == MeasureKind.ANSWER_RECALL and NEUTRAL in adapted.labels:
        if not alarms:
            return (
                f"Adapting raised the recall at an unknown cost in false alarms: {change}. "
                "Add neutral clips or --ordinary speech to tell."
            )
        tolerated_percent = (
            100 * MAX_FALSE_ALARM_FACTOR * (false_alarm_rate or DEFAULT_FALSE_ALARM_RATE)
        )
        if alarms["values"][1] > max(alarms["values"][0], tolerated_percent):
            return f"Adapting raised the recall, but also the false alarms: {change}."
    return f"Adapting helped: {change}."


def _describe_change(measure: dict[str, Any]) -> str:
    number_format = get_number_format(measure)
    before, after = (f"{value:{number_format}}{measure['unit']}" for value in measure["values"])
    return f"{measure['name']} went from {before} to {after}"
