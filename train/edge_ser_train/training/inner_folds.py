"""A training set's scaler, selectors and moments, and the inner folds that repeat them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from edge_ser.typing import BoolArray, FloatArray, IntArray
from edge_ser_train.estimators.projection import Head, Moments
from edge_ser_train.estimators.scaler import ClippedScaler
from edge_ser_train.training.classifier import TrainingData
from edge_ser_train.training.dataset import Dataset, normalise_by_class

MAX_VALIDATION_ROWS = 3000


@dataclass(frozen=True)
class Preprocessing:
    """The leading steps of a Pipeline, fitted on `dataset`, and the moments of their output."""

    dataset: Dataset
    has_ordinary_prior: bool
    steps: list[tuple[str, Any]]
    columns: IntArray
    moments: Moments

    @classmethod
    def fit(cls, X: FloatArray, dataset: Dataset, has_ordinary_prior: bool) -> "Preprocessing":
        """Fit the scaler on the rows of `X` that `dataset` indexes."""
        rows, weights = X[dataset.row_indices], dataset.compute_sample_weight()
        scaler = ClippedScaler()
        rows = scaler.fit_transform(rows, sample_weight=weights)
        if has_ordinary_prior:
            dataset.centre_by_corpus(rows, weights)
        heads = dataset.build_heads(has_ordinary_prior)
        moments = Moments.from_rows(rows, heads, weights, dataset.clip_indices)
        return cls(dataset, has_ordinary_prior, [("scale", scaler)], np.arange(X.shape[1]), moments)

    def add_selector(self, name: str, selector: Any) -> "Preprocessing":
        """Return a copy with a fitted `selector` as its last step."""
        indices = selector.get_support(indices=True)
        return replace(
            self,
            steps=[*self.steps, (name, selector)],
            columns=self.columns[indices],
            moments=self.moments.select_columns(indices),
        )

    def transform(self, X: FloatArray, dataset: Dataset) -> FloatArray:
        """Return the output of the steps for the rows of `X` that `dataset` indexes."""
        _, scaler = self.steps[0]
        rows: FloatArray = scaler.transform(X[dataset.row_indices])
        return rows.take(self.columns, axis=1)

    def build_training_data(self, X: FloatArray, sample: Dataset | None = None) -> TrainingData:
        """Return the rows of `dataset`, or a `sample` of them that has the same total weight."""
        dataset = self.dataset if sample is None else sample
        rows = self.transform(X, dataset)
        if self.has_ordinary_prior:
            dataset.centre_by_corpus(rows, dataset.compute_sample_weight())
        clip_count = len(np.unique(self.dataset.clip_indices))
        heads = [
            head._replace(weights=head.weights * clip_count)
            for head in dataset.build_heads(self.has_ordinary_prior)
        ]
        return TrainingData(rows, dataset.classes, heads, self.moments)


class InnerFold(NamedTuple):
    """Only the training side influences `train`. `validation_mask` indexes the whole dataset."""

    train: Preprocessing
    validation_mask: BoolArray
    validation_sample: Dataset

    @property
    def is_scorable(self) -> bool:
        return bool(build_validation_head(self.validation_sample).weights.any())


def prepare_inner_folds(
    X: FloatArray, dataset: Dataset, has_ordinary_prior: bool, rng: Generator
) -> list[InnerFold]:
    return [
        InnerFold(
            Preprocessing.fit(X, dataset[train_mask], has_ordinary_prior),
            validation_mask,
            dataset[validation_mask].subsample(MAX_VALIDATION_ROWS, rng),
        )
        for train_mask, validation_mask in dataset.split()
    ]


def build_validation_head(dataset: Dataset) -> Head:
    """Return the first head. Classes have equal weight, and so do clean and augmented rows."""
    head = dataset.build_heads()[0]
    rows = (head.weights > 0) & (dataset.is_labelled if dataset.label_count else True)
    classes, weights = dataset.classes[rows] + 1, np.zeros(len(dataset))
    balanced = normalise_by_class(dataset.weights[rows], 2 * classes + dataset.is_clean[rows])
    weights[rows] = normalise_by_class(balanced, classes)
    return head._replace(weights=weights)


def compute_explained_variance(scores: FloatArray, head: Head) -> float:
    """Return the signed squared correlation of `scores` with a head whose weights sum to 1."""

    def compute_covariance(left: FloatArray, right: FloatArray) -> float:
        return float(head.weights @ np.einsum("ij,ij->i", left, right))

    predicted, expected = scores - head.weights @ scores, head.targets - head.weights @ head.targets
    covariance = compute_covariance(predicted, expected)
    variances = compute_covariance(predicted, predicted) * compute_covariance(expected, expected)
    return covariance * abs(covariance) / (variances + 1e-12)


def compute_held_out_score(scores: FloatArray, head: Head) -> float:
    """Return the UAR among the classes that `head` has, or a rating's explained variance."""
    scores = scores[:, : head.targets.shape[1]]
    if scores.shape[1] == 1:
        return compute_explained_variance(scores, head)
    predictions = np.where(head.weights @ head.targets > 0, scores, -np.inf).argmax(axis=1)
    return float(head.weights @ head.targets[np.arange(len(scores)), predictions])
