"""The decision rule: from a model's outputs for each segment to one prediction.

A false-alarm rate is a choice of class prior. The header's `ordinary_logits` sample the model's
response to ordinary speech, and the neutral logit is raised until only the requested fraction of
them is won by an emotion. The label is always the most probable class under that prior.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from edge_ser.errors import SerError
from edge_ser.model.classifiers import Weights
from edge_ser.model.header import ModelInfo
from edge_ser.results import DEFAULT_FALSE_ALARM_RATE, NEUTRAL, UNCERTAIN, Prediction, Prior
from edge_ser.typing import FloatArray

# The number of rows in `ordinary_logits`, which resolves the rate to 0.001.
TABLE_ROW_COUNT = 1000
# Finite, so that it can be stored in JSON, and low enough for a probability of exactly 0.
EXCLUDED_LOGIT = -1e3


class DecisionRule:
    """Turns model outputs into predictions. The parameters are those of `Recognizer`."""

    def __init__(
        self,
        info: ModelInfo,
        prior: str = Prior.ORDINARY,
        threshold: float | None = None,
        false_alarm_rate: float | None = None,
        labels: Collection[str] = (),
    ) -> None:
        try:
            self.prior = Prior(prior)
        except ValueError:
            raise SerError(f"prior must be {' or '.join(Prior)}, not {prior!r}") from None
        self.threshold = info.get_threshold(prior) if threshold is None else threshold
        if not 0 <= self.threshold <= 1:
            raise SerError(f"threshold must be from 0 to 1, not {threshold}")
        self.info = info
        self.false_alarm_rate = _resolve_false_alarm_rate(info, self.prior, false_alarm_rate)
        self.label_offsets = _compute_label_offsets(info, labels)
        self.logit_offsets = self.label_offsets.copy()
        if self.false_alarm_rate is not None:
            neutral_index = info.labels.index(NEUTRAL)
            margins = compute_margins(info.ordinary_logits + self.label_offsets, neutral_index)
            offset = np.quantile(margins, 1 - self.false_alarm_rate, method="higher")
            self.logit_offsets[neutral_index] = offset
        self._prior_slice = info.layout.get_prior_slice(prior)
        self._prior_weights = np.exp(self.logit_offsets - self.logit_offsets.max(initial=0))
        is_allowed = self.label_offsets == 0
        self._uniform = is_allowed / max(is_allowed.sum(), 1)
        # A trained ordinary prior already favours neutral when there is little evidence.
        self._shrinks_short_speech = self.prior is Prior.EVEN or not info.has_ordinary_prior

    def compute_probabilities(self, outputs: FloatArray) -> FloatArray:
        """Return probabilities, shape (..., label_count), for outputs in the model's layout."""
        # The constant keeps the sum positive if every allowed probability has underflowed.
        weighted = (outputs[..., self._prior_slice] + 1e-30) * self._prior_weights
        probabilities: FloatArray = weighted / np.add.reduce(weighted, axis=-1, keepdims=True)
        return probabilities

    def pool_probabilities(
        self, outputs: FloatArray, durations_seconds: Sequence[float]
    ) -> FloatArray:
        """Average segments by duration. `outputs` has shape (segment_count, layout.size)."""
        info, total_seconds = self.info, sum(durations_seconds)
        pooled: FloatArray = np.dot(durations_seconds, self.compute_probabilities(outputs))
        pooled /= total_seconds
        if self._shrinks_short_speech and total_seconds < info.ramp_seconds[-1]:
            shrinkage = 1 - np.interp(total_seconds, info.ramp_seconds, info.ramp_weights)
            pooled += shrinkage * (self._uniform - pooled)
        return pooled

    def predict(self, outputs: FloatArray, durations_seconds: Sequence[float]) -> Prediction:
        """Return one prediction for the segments, given as for `pool_probabilities`."""
        info = self.info
        probabilities = self.pool_probabilities(outputs, durations_seconds).tolist()
        dimension_totals = np.dot(durations_seconds, outputs[:, info.layout.dimensions])
        dimensions = (dimension_totals / sum(durations_seconds)).tolist()
        confidence = max(probabilities, default=0.0)
        is_confident = probabilities and confidence >= self.threshold
        return Prediction(
            info.labels[probabilities.index(confidence)] if is_confident else UNCERTAIN,
            confidence,
            dict(zip(info.labels, probabilities, strict=True)),
            **dict(zip(info.dimensions, dimensions, strict=True)),
        )

    def fold_into_weights(self, weights: Weights) -> tuple[ModelInfo, Weights]:
        """Return the model whose own outputs follow this rule's false-alarm rate and labels."""
        info, bias = self.info, weights["bias"].copy()
        bias[info.layout.ordinary] += self.logit_offsets
        bias[info.layout.even] += self.label_offsets
        if self.false_alarm_rate is not None:
            table = np.round(info.ordinary_logits + self.logit_offsets, 2).tolist()
            info = replace(info, false_alarm_rate=self.false_alarm_rate, ordinary_logits=table)
        return info, {**weights, "bias": bias}


def compute_margins(logits: FloatArray, neutral_index: int) -> FloatArray:
    """Return how far each row's highest emotion logit exceeds its neutral logit."""
    emotion_logits = np.delete(logits, neutral_index, axis=1)
    margins: FloatArray = emotion_logits.max(axis=1) - logits[:, neutral_index]
    return margins


def calibrate_false_alarms(
    info: ModelInfo, logits: FloatArray, sample_weight: FloatArray
) -> ModelInfo:
    """Return `info` with the table for `logits`, the ordinary-prior logits of ordinary speech.

    The table has the rows at evenly spaced quantiles of the margin, so it is exact for the full
    label set and a representative sample for any subset.
    """
    neutral_index = info.labels.index(NEUTRAL)
    order = compute_margins(logits, neutral_index).argsort(kind="stable")
    cumulative_weight = sample_weight[order].cumsum() / sample_weight.sum()
    quantiles = (np.arange(TABLE_ROW_COUNT) + 0.5) / TABLE_ROW_COUNT
    rows = logits[order[cumulative_weight.searchsorted(quantiles)]].astype(float)
    return replace(
        info,
        false_alarm_rate=info.false_alarm_rate or DEFAULT_FALSE_ALARM_RATE,
        ordinary_logits=np.round(rows - rows[:, neutral_index, None], 2).tolist(),
    )


def check_false_alarm_rate(rate: float, prior: Prior) -> None:
    if not 0 < rate < 1:
        raise SerError(f"the false-alarm rate must be between 0 and 1, such as 0.1, not {rate}")
    if prior is Prior.EVEN:
        raise SerError(f"a false-alarm rate ({rate}) needs the ordinary prior, not the even one")


def _resolve_false_alarm_rate(info: ModelInfo, prior: Prior, rate: float | None) -> float | None:
    if rate is None:
        return info.false_alarm_rate if prior is Prior.ORDINARY else None
    check_false_alarm_rate(rate, prior)
    if info.false_alarm_rate is None:
        raise SerError(
            f"the model {info.name} is not calibrated for a false-alarm rate: "
            "train one with train-ser --ordinary"
        )
    return rate


def _compute_label_offsets(info: ModelInfo, labels: Collection[str]) -> FloatArray:
    """Return EXCLUDED_LOGIT for each label outside `labels` and neutral, and otherwise 0."""
    if isinstance(labels, str):
        raise SerError(f"labels must be a list of labels, not the string {labels!r}")
    if not labels:
        return np.zeros(len(info.labels))
    model_labels = [label.casefold() for label in info.labels]
    allowed = {label.casefold() for label in labels}
    if unknown := allowed.difference(model_labels):
        raise SerError(
            f"the model has no label {', '.join(map(repr, sorted(unknown)))}: "
            f"its labels are {', '.join(info.labels)}"
        )
    is_allowed = np.array([label in allowed or label == NEUTRAL for label in model_labels])
    if is_allowed.sum() < 2:
        raise SerError(f"labels must leave a choice between two, not only {', '.join(labels)}")
    return np.where(is_allowed, 0, EXCLUDED_LOGIT)
