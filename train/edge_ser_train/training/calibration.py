"""Calibration of probabilities and confidence thresholds on out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from edge_ser.model.outputs import OutputLayout, softmax
from edge_ser.results import CIRCUMPLEX_COORDINATES
from edge_ser.typing import BoolArray, FloatArray
from edge_ser_train.estimators.projection import Head, normalise_weights
from edge_ser_train.training.classifier import compute_scores, fit_classifier
from edge_ser_train.training.dataset import Dataset, normalise_by_class
from edge_ser_train.training.inner_folds import InnerFold

# Keeps the inverse temperature finite on separable folds, and positive on uninformative ones.
SCALE_BOUNDS = (0.1, 25.0)
TARGET_PRECISION = 0.77
# Bounds on coverage with the even prior: the fraction of segments that are not "uncertain".
CROSS_SPEAKER_COVERAGE = (0.63, 0.95)
CROSS_CORPUS_COVERAGE = (0.45, 0.95)
# The fraction of speech that the ordinary prior expects to be ordinary.
ORDINARY_PRIOR_FRACTION = 0.8
# A confounder's score has no effect on this fraction of the ordinary speech without confounders.
CONFOUNDER_FLOOR_QUANTILE = 0.85
# The weight of a row with a confounder in the calibration, relative to another augmented row.
CONFOUNDER_WEIGHT = 4.0
# Added to the logit of a class that is missing from a fold's training side.
MISSING_CLASS_LOGIT = -1e3


class Calibration(NamedTuple):
    """`maximum(scores, score_floor) @ matrix + bias` gives logits in the model's OutputLayout."""

    matrix: FloatArray
    bias: FloatArray
    even_threshold: float = 0.0
    # The ordinary prior's out-of-fold logits on clean ordinary speech, and their weights.
    ordinary_speech: tuple[FloatArray, FloatArray] | None = None
    score_floor: FloatArray | None = None


class OutOfFoldScores(NamedTuple):
    """A row for each dataset row. `logit_offsets` holds MISSING_CLASS_LOGIT or 0."""

    scores: FloatArray
    logit_offsets: FloatArray
    is_scored: BoolArray

    @classmethod
    def from_folds(
        cls, steps: Pipeline, X: FloatArray, dataset: Dataset, folds: Sequence[InnerFold]
    ) -> "OutOfFoldScores":
        """Fit `steps` on the training side of each fold, and score its validation side."""
        blocks, logit_offsets = [], np.zeros(dataset.soft_labels.shape)
        for train, validation_mask, _ in folds:
            fitted = fit_classifier(clone(steps), train.build_training_data(X))
            rows = train.transform(X, dataset[validation_mask])
            blocks.append(compute_scores(fitted, rows, dataset.label_count))
            is_trained = np.isin(range(dataset.label_count), train.dataset.classes)
            logit_offsets[validation_mask] = MISSING_CLASS_LOGIT * ~is_trained
        indices = np.concatenate([np.flatnonzero(fold.validation_mask) for fold in folds])
        scores = np.zeros((len(dataset), blocks[0].shape[1]))
        scores[indices] = np.vstack(blocks)
        is_scored = np.isin(np.arange(len(dataset)), indices)
        return cls(scores, logit_offsets, is_scored)

    def fit_logits(
        self, columns: slice, head: Head, covariates: FloatArray
    ) -> tuple[float, FloatArray]:
        """Minimise the log loss of `scale * scores[:, columns] + covariates @ coefficients`.

        Return the scale and the coefficients. A covariate of ones gives each label a bias.
        """
        scores, weights = self.scores[:, columns], normalise_weights(head.weights * self.is_scored)
        targets = head.targets * (self.logit_offsets == 0) * weights[:, None]
        shape = (covariates.shape[1], scores.shape[1])

        def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
            logits = parameters[0] * scores + covariates @ parameters[1:].reshape(shape)
            log_probabilities = log_softmax(logits + self.logit_offsets, 1)
            errors = np.exp(log_probabilities) * targets.sum(axis=1, keepdims=True) - targets
            gradient = np.append(np.sum(errors * scores), covariates.T @ errors)
            return -float(np.sum(targets * log_probabilities)), gradient

        bounds = [SCALE_BOUNDS, *[(None, None)] * (shape[0] * shape[1])]
        result = minimize(compute_loss, np.eye(len(bounds))[0], jac=True, bounds=bounds)
        return float(result.x[0]), result.x[1:].reshape(shape)


def calibrate_scores(
    dataset: Dataset, even: OutOfFoldScores, ordinary: OutOfFoldScores | None
) -> Calibration:
    """Fit the map from scores to calibrated outputs, on each prior's out-of-fold scores."""
    score_count, label_count = even.scores.shape[1], dataset.label_count
    confounders = slice(2 * label_count, 2 * label_count + dataset.confounders.shape[1])
    dimension_start = confounders.stop if ordinary and label_count else label_count
    layout = OutputLayout(label_count, score_count - dimension_start)
    matrix, bias = np.zeros((score_count, layout.size)), np.zeros(layout.size)
    matrix[dimension_start:, layout.dimensions] = np.eye(layout.dimension_count)
    if not label_count:
        return Calibration(matrix, bias)

    even_scores, linear_scores = slice(0, label_count), slice(label_count, confounders.start)
    even_scale, even_threshold = _calibrate_even_prior(even, even_scores, dataset)
    matrix[even_scores, layout.even] = even_scale * np.eye(label_count)
    if ordinary is None:
        matrix[:, layout.ordinary] = matrix[:, layout.even]
        return Calibration(matrix, bias, even_threshold)

    # Whispering resembles anger and rumble resembles sadness, but their absence is no evidence of
    # an emotion. So their scores enter the logits through a hinge.
    is_ordinary = dataset.is_ordinary & ordinary.is_scored
    is_confounded = dataset.confounders.any(axis=1)
    score_floor = np.full(score_count, np.finfo(np.float32).min)
    reference = ordinary.scores[is_ordinary & ~is_confounded, confounders]
    floors = score_floor[confounders]
    floors[:] = np.quantile(reference, CONFOUNDER_FLOOR_QUANTILE, axis=0) if len(reference) else 0
    hinges = np.maximum(ordinary.scores[:, confounders] - floors, 0)
    covariates = np.column_stack([hinges, np.ones(len(dataset))])

    # Here ordinary speech is neutral. The false-alarm rate later replaces neutral's own bias.
    row_weights = dataset.weights * np.where(is_confounded, CONFOUNDER_WEIGHT, 1)
    weights = replace(dataset, weights=row_weights).compute_sample_weight(
        balance_classes=False, ordinary_fraction=ORDINARY_PRIOR_FRACTION
    )
    head = Head(dataset.soft_labels, weights)
    scale, coefficients = ordinary.fit_logits(linear_scores, head, covariates)
    matrix[linear_scores, layout.ordinary] = scale * np.eye(label_count)
    matrix[confounders, layout.ordinary] = coefficients[:-1]
    bias[layout.ordinary] = coefficients[-1] - floors @ coefficients[:-1]

    for offset, dimension_head in enumerate(dataset.build_heads()[1:]):
        row, column = dimension_start + offset, layout.dimension_indices[offset]
        matrix[row, column], bias[column] = _calibrate_dimension(
            ordinary.scores[:, row], dimension_head, ordinary.is_scored, is_ordinary
        )
    rows = is_ordinary & dataset.is_clean
    logits = (np.maximum(ordinary.scores[rows], score_floor) @ matrix + bias)[:, layout.ordinary]
    ordinary_speech = (logits, dataset.weights[rows]) if rows.any() else None
    return Calibration(matrix, bias, even_threshold, ordinary_speech, score_floor)


def add_circumplex_valence(matrix: FloatArray, labels: Sequence[str]) -> None:
    """Add the even scores, weighted by their labels' centred valence, to the last output, in place.

    A linear head separates happiness from the rest, but cannot place neutral speech above
    both anger and sadness, which lie on either side of it.
    """
    valences = np.array([CIRCUMPLEX_COORDINATES[label][1] for label in labels])
    matrix[: len(labels), -1] += valences - valences.mean()


def _calibrate_dimension(
    scores: FloatArray, head: Head, is_scored: BoolArray, is_ordinary: BoolArray
) -> tuple[float, float]:
    """Return the slope that undoes a linear head's shrinkage, and the intercept.

    The intercept removes the mean error on ordinary speech, if that has targets.
    """
    targets, weights = (
        head.targets[:, 0],
        normalise_weights(head.weights * is_scored * ~is_ordinary),
    )
    deviations = scores - weights @ scores
    slope = (weights * deviations) @ targets / (weights @ deviations**2 + 1e-12)
    slope = np.clip(slope, 1, SCALE_BOUNDS[1])
    if head.weights[is_ordinary].any():
        weights = normalise_weights(head.weights * is_ordinary)
    return float(slope), float(weights @ (targets - slope * scores))


def _calibrate_even_prior(
    out_of_fold: OutOfFoldScores, columns: slice, dataset: Dataset
) -> tuple[float, float]:
    """Return an inverse temperature and a threshold, with equal weight for every fold.

    The threshold is the lowest that meets TARGET_PRECISION, within the bounds on coverage.
    """
    weights, targets = np.zeros(len(dataset)), dataset.build_label_head().targets
    for _, validation_mask in dataset.split():
        rows = validation_mask & dataset.is_labelled
        weights[rows] = normalise_by_class(dataset.weights[rows], dataset.classes[rows])
    scale, _ = out_of_fold.fit_logits(columns, Head(targets, weights), np.empty((len(dataset), 0)))

    # The bounds apply to clean speech. Degraded audio should have lower coverage.
    if weights[dataset.is_clean].any():
        weights *= dataset.is_clean
    probabilities = softmax(scale * out_of_fold.scores[:, columns] + out_of_fold.logit_offsets)
    order = np.argsort(-probabilities.max(axis=1), kind="stable")
    probabilities, weights = probabilities[order], weights[order] / weights.sum()
    is_correct = probabilities.argmax(axis=1) == targets[order].argmax(axis=1)
    coverages = weights.cumsum()
    is_precise = (weights * is_correct).cumsum() >= TARGET_PRECISION * coverages
    bounds = CROSS_CORPUS_COVERAGE if dataset.has_corpus_folds else CROSS_SPEAKER_COVERAGE
    coverage = np.clip(coverages[is_precise].max(initial=0), *bounds)
    return scale, round(float(probabilities[coverages.searchsorted(coverage)].max()), 3)
