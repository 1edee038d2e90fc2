"""The steps of a model's Pipeline that follow feature selection, for each kind of classifier."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from edge_ser.model.classifiers import build_vote_matrix
from edge_ser.model.header import ClassifierKind
from edge_ser.model.outputs import OutputLayout, apply_activations
from edge_ser.typing import FloatArray, IntArray
from edge_ser_train.estimators.projection import DiscriminantProjection, Head, Moments
from edge_ser_train.estimators.svm import FixedSizeLSSVM, compute_rbf_kernel, to_sigma

# These two limits keep a model file under 2 MB. kNN and SVC store their training rows.
MAX_STORED_VALUES = 400_000
MAX_FOREST_VALUES = 160_000
TREE_COUNT = 100
NEIGHBOUR_COUNT = 5
# The value of gamma="scale" after the projection, whose output has unit variance.
SCALE_GAMMA = 1.0


class TrainingData(NamedTuple):
    """Standardised, selected rows. Head weights sum to the number of clips, so C is per clip."""

    X: FloatArray
    classes: IntArray
    heads: list[Head]
    moments: Moments


def create_classifier(kind: str, class_count: int, vector_count: int, seed: int) -> Pipeline:
    """Return the unfitted steps for a ClassifierKind, with their untuned settings."""
    if kind == ClassifierKind.KNN:
        return Pipeline([("classify", KNeighborsClassifier(NEIGHBOUR_COUNT, algorithm="brute"))])
    if kind == ClassifierKind.FOREST:
        leaf_count = max(2, MAX_FOREST_VALUES // (TREE_COUNT * (class_count + 6)))
        forest = RandomForestClassifier(TREE_COUNT, max_leaf_nodes=leaf_count, random_state=seed)
        return Pipeline([("classify", forest)])
    svm = SVC(gamma=SCALE_GAMMA)
    if kind == ClassifierKind.SVM:
        svm = FixedSizeLSSVM(gamma=SCALE_GAMMA, vector_count=vector_count, random_state=seed)
    return Pipeline([("project", DiscriminantProjection()), ("classify", svm)])


def fit_classifier(pipeline: Pipeline, data: TrainingData) -> Pipeline:
    """Fit the steps of `create_classifier`, and return them. Only our SVM fits every head."""
    X, classes, heads, moments = data
    if "project" in pipeline.named_steps:
        X = pipeline["project"].fit_transform(X, classes, moments=moments)
    estimator, weights = pipeline["classify"], heads[0].weights
    if isinstance(estimator, FixedSizeLSSVM):
        # A clip that has only ratings has no weight in the label head, so its class is arbitrary.
        estimator.fit(X, classes.clip(0), heads)
    elif isinstance(estimator, RandomForestClassifier):
        estimator.fit(X, classes, sample_weight=weights)
    else:
        rows = _rank_rows(classes, weights)[: MAX_STORED_VALUES // X.shape[1]]
        if isinstance(estimator, SVC):
            # Each class keeps its total weight in the sample.
            scales = np.bincount(classes, weights)[classes[rows]]
            scales /= np.bincount(classes[rows], weights[rows])[classes[rows]]
            estimator.fit(X[rows], classes[rows], sample_weight=weights[rows] * scales)
        else:
            estimator.set_params(n_neighbors=min(NEIGHBOUR_COUNT, len(rows)))
            estimator.fit(X[rows], classes[rows])
    return pipeline


def _rank_rows(classes: IntArray, weights: FloatArray) -> IntArray:
    """Interleave the classes' rows by decreasing weight, so that clean rows come first."""
    ranks = np.empty(len(classes))
    for class_index in set(classes):
        members = np.random.default_rng(0).permutation(np.flatnonzero(classes == class_index))
        ranks[members] = np.argsort(np.argsort(-weights[members], kind="stable"))
    return np.argsort(ranks, kind="stable")


def compute_pair_coefficients(svc: SVC) -> tuple[FloatArray, FloatArray]:
    """Return coefficients and intercepts of each pair's margin, positive for its first class."""
    vector_classes = np.repeat(np.arange(len(svc.classes_)), svc.n_support_)
    columns = [
        svc.dual_coef_[second - 1] * (vector_classes == first)
        + svc.dual_coef_[first] * (vector_classes == second)
        for first, second in combinations(range(len(svc.classes_)), 2)
    ]
    # scikit-learn negates libsvm's margin if there are two classes.
    sign = -1 if len(svc.classes_) == 2 else 1
    return sign * np.column_stack(columns), sign * svc.intercept_


def compute_scores(pipeline: Pipeline, X: FloatArray, label_count: int) -> FloatArray:
    """Return the uncalibrated scores of any trailing steps of a model, as the runtime does."""
    *transformers, estimator = pipeline.named_steps.values()
    for transformer in transformers:
        X = transformer.transform(X)
    if isinstance(estimator, FixedSizeLSSVM):
        return estimator.compute_scores(X)
    scores = np.zeros((len(X), label_count))
    if isinstance(estimator, SVC):
        # Equal to libsvm's margins, and many times as fast.
        coefficients, intercept = compute_pair_coefficients(estimator)
        kernel = compute_rbf_kernel(X, estimator.support_vectors_, to_sigma(estimator.gamma))
        votes = (kernel @ coefficients + intercept).clip(-1, 1)
        scores[:, estimator.classes_] = votes @ build_vote_matrix(len(intercept))
    else:
        scores[:, estimator.classes_] = estimator.predict_proba(X)
    return scores


@dataclass(frozen=True)
class EmotionClassifier:
    """A fitted Pipeline, and the map from its scores to logits in `layout`."""

    pipeline: Pipeline
    calibration_matrix: FloatArray
    bias: FloatArray
    layout: OutputLayout
    # A lower bound for each score, which makes it a hinge.
    score_floor: FloatArray | None = None

    def predict_outputs(self, X: FloatArray) -> FloatArray:
        """Return the runtime model's output vector for each row of `X`."""
        scores = compute_scores(self.pipeline, X, self.layout.label_count)
        if self.score_floor is not None:
            scores = np.maximum(scores, self.score_floor)
        return apply_activations(scores @ self.calibration_matrix + self.bias, self.layout)
