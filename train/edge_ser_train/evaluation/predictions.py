"""Per-clip predictions, pooled over segments as in `Recognizer.predict`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edge_ser.corpus.clips import Clip
from edge_ser.model.decision import DecisionRule
from edge_ser.model.header import ModelInfo
from edge_ser.results import NEUTRAL, UNCERTAIN, Prediction, Prior
from edge_ser.typing import BoolArray, FloatArray
from edge_ser_train.data.extraction import FeatureTable

CLEAN_CONDITION = "clean"
# The points of the curve of recall against false-alarm rate.
CURVE_RATES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)

ArrayFunction = Callable[[FloatArray], FloatArray]


def map_rows(function: ArrayFunction) -> ArrayFunction:
    """Turn a function of one feature vector into a function of a feature matrix."""
    return lambda X: np.array([function(row) for row in X])


def _iter_clip_outputs(
    predict_outputs: ArrayFunction, table: FeatureTable
) -> Iterator[tuple[int, FloatArray, list[float]]]:
    """Yield each clip's index, segment outputs and durations. `table` is sorted by clip."""
    if not len(table.clip_indices):
        return
    clip_indices, starts = np.unique(table.clip_indices, return_index=True)
    outputs = np.split(predict_outputs(table.features), starts[1:])
    durations = np.split(table.duration_seconds, starts[1:])
    for index, rows, durations_seconds in zip(clip_indices, outputs, durations, strict=True):
        yield int(index), rows, durations_seconds.tolist()


def _measure_alarms(rule: DecisionRule, outputs: FloatArray, durations: list[float]) -> float:
    """Return the fraction of the duration in segments that get an emotion, as a stream would."""
    pairs = zip(outputs, durations, strict=True)
    labels = [rule.predict(row[None], [duration]).label for row, duration in pairs]
    return float(np.average(~np.isin(labels, (NEUTRAL, UNCERTAIN)), weights=durations))


class HeldOutPredictions:
    """Accumulates each test clip's results, keyed by condition.

    `forced_choice` holds even-prior probabilities, shape (clip_count, label_count), which are zero
    for a clip without speech. `predictions` holds what a `Recognizer` with `prior` returns.
    `labels_by_rate` holds the clean clips' labels at each of CURVE_RATES, if the model has a table.
    `alarm_fractions` holds the fraction of each ordinary clip's speech that gets an emotion.
    """

    def __init__(self, clips: Sequence[Clip], labels: Sequence[str], prior: str) -> None:
        self.clips, self.labels, self.prior = clips, list(labels), prior
        self.forced_choice: dict[str, FloatArray] = {}
        self.predictions: dict[str, list[Prediction | None]] = {}
        self.labels_by_rate: dict[float, list[str | None]] = {}
        self.alarm_fractions = np.zeros(len(clips))
        self.test_mask = np.zeros(len(clips), bool)

    def add(
        self,
        predict_outputs: ArrayFunction,
        header: ModelInfo,
        tables: Mapping[str, FeatureTable],
        test_mask: BoolArray,
        candidate_labels: Sequence[str] = (),
    ) -> None:
        """Predict the clips in `test_mask`. Any `candidate_labels` restrict the forced choice."""
        tables = {name: table[test_mask[table.clip_indices]] for name, table in tables.items()}
        columns = [self.labels.index(label) for label in header.labels]
        is_candidate = np.isin(header.labels, candidate_labels or header.labels)
        rule, even_rule = DecisionRule(header, self.prior), DecisionRule(header, Prior.EVEN)
        rates = CURVE_RATES if header.false_alarm_rate else ()
        curve_rules = {rate: DecisionRule(header, false_alarm_rate=rate) for rate in rates}
        for rate in rates:
            self.labels_by_rate.setdefault(rate, [None] * len(self.clips))
        for name, table in tables.items():
            shape = (len(self.clips), len(self.labels))
            forced_choice = self.forced_choice.setdefault(name, np.zeros(shape))
            predictions = self.predictions.setdefault(name, [None] * len(self.clips))
            for index, outputs, durations in _iter_clip_outputs(predict_outputs, table):
                probabilities = even_rule.pool_probabilities(outputs, durations) * is_candidate
                forced_choice[index, columns] = probabilities / (probabilities.sum() + 1e-300)
                predictions[index] = rule.predict(outputs, durations)
                if name == CLEAN_CONDITION:
                    if self.clips[index].ordinary:
                        self.alarm_fractions[index] = _measure_alarms(rule, outputs, durations)
                    for rate, curve_rule in curve_rules.items():
                        self.labels_by_rate[rate][index] = curve_rule.predict(
                            outputs, durations
                        ).label
        self.test_mask |= test_mask


class ModelResult(NamedTuple):
    """One model's entry in a report."""

    name: str
    header: ModelInfo
    held_out: HeldOutPredictions
