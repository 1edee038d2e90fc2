"""The numpy back end. Each builder returns a function of one feature vector."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from edge_ser.model.correction import add_local_correction
from edge_ser.model.header import ClassifierKind, ModelInfo
from edge_ser.model.outputs import apply_activations
from edge_ser.typing import Array, FloatArray

Weights = Mapping[str, Array]
VectorFunction = Callable[[FloatArray], FloatArray]

# Standardised features are clipped, so that one outlier cannot decide a result.
MAX_Z_SCORE = 4.0


def get_linear_coefficients(weights: Weights) -> FloatArray:
    """Return an SVM's linear term, which is optional."""
    shape = (weights["vectors"].shape[1], len(weights["intercept"]))
    return weights.get("linear_coefficients", np.zeros(shape, np.float32))


def build_vote_matrix(pair_count: int) -> FloatArray:
    """Return the map from one-vs-one margins to each class's mean margin over its opponents."""
    class_count = math.isqrt(2 * pair_count) + 1
    first, second = np.eye(class_count, dtype=np.float32)[np.array(np.triu_indices(class_count, 1))]
    matrix: FloatArray = (first - second) / (class_count - 1)
    return matrix


def _build_svm(weights: Weights) -> VectorFunction:
    """A linear projection, then RBF kernels of one or more widths, and a linear term."""
    # Matrix-vector products with these narrow matrices are faster in column-major order.
    projection, vectors = (
        np.multiply(weights[name], weights[f"{name}_scale"], order="F")
        for name in ("projection", "vectors")
    )
    half_norms = np.einsum("ij,ij->i", vectors, vectors) / 2
    coefficients, intercept = np.asfortranarray(weights["coefficients"]), weights["intercept"]
    inverse_variances = weights["widths"][:, None] ** -2
    linear_coefficients = get_linear_coefficients(weights)

    def compute_scores(features: FloatArray) -> FloatArray:
        point = features.dot(projection)
        exponents = vectors.dot(point) - half_norms - float(point.dot(point)) / 2
        scores: FloatArray = np.exp(inverse_variances * exponents).ravel().dot(coefficients)
        scores += point.dot(linear_coefficients) + intercept
        return scores

    return compute_scores


def _build_svc(weights: Weights) -> VectorFunction:
    """The scores are one-vs-one votes, which are fractional inside the margin."""
    compute_margins, votes = _build_svm(weights), build_vote_matrix(len(weights["intercept"]))
    return lambda features: compute_margins(features).clip(-1, 1) @ votes


def _build_knn(weights: Weights) -> VectorFunction:
    """The scores are each class's fraction of the k nearest neighbours."""
    vectors, classes = weights["vectors"], weights["classes"]
    half_norms = np.einsum("ij,ij->i", vectors, vectors, dtype=float) / 2
    k, class_count = int(weights["neighbours"]), int(classes.max()) + 1

    def compute_scores(features: FloatArray) -> FloatArray:
        nearest = np.argpartition(half_norms - vectors @ features, k - 1)[:k]
        return np.bincount(classes[nearest], minlength=class_count) / k

    return compute_scores


def _build_forest(weights: Weights) -> VectorFunction:
    """The scores are the mean leaf probabilities. Trees descend in step; leaves are self-loops."""
    roots, children, depth = weights["roots"], weights["children"], int(weights["depth"])
    split_features, thresholds = weights["split_features"], weights["thresholds"]
    leaf_probabilities = weights["leaf_probabilities"]

    def compute_scores(features: FloatArray) -> FloatArray:
        nodes = roots
        for _ in range(depth):
            goes_right = features[split_features[nodes]] > thresholds[nodes]
            nodes = children[nodes, goes_right.view(np.int8)]
        scores: FloatArray = leaf_probabilities[nodes].mean(axis=0)
        return scores

    return compute_scores


_BUILDERS = {
    ClassifierKind.SVM: _build_svm,
    ClassifierKind.SVC: _build_svc,
    ClassifierKind.KNN: _build_knn,
    ClassifierKind.FOREST: _build_forest,
}


def build_standardiser(columns: list[int], weights: Weights) -> VectorFunction:
    """Return the function that selects `columns`, standardises them and clips them."""
    indices, mean, scale = np.array(columns), weights["mean"], weights["scale"]
    return lambda features: np.minimum(
        np.maximum((features.take(indices) - mean) / scale, -MAX_Z_SCORE), MAX_Z_SCORE
    )


def build_logit_function(info: ModelInfo, weights: Weights) -> VectorFunction:
    """Return the function from standardised features to logits, ordered as in `info.layout`."""
    compute_scores = _BUILDERS[info.classifier](weights)
    calibration, bias = (
        weights[name].astype(np.float32) for name in ("calibration_matrix", "bias")
    )

    def compute_logits(scaled: FloatArray) -> FloatArray:
        scores = compute_scores(scaled)
        if "score_floor" in weights:
            scores = np.maximum(scores, weights["score_floor"])
        logits: FloatArray = scores.dot(calibration) + bias
        if "adaptation" in weights:
            logits += scaled.dot(weights["adaptation"])
        return logits

    return add_local_correction(compute_logits, weights)


def build_output_function(info: ModelInfo, weights: Weights) -> VectorFunction:
    """Return the function from a full feature vector to outputs, ordered as in `info.layout`."""
    standardise = build_standardiser(info.columns, weights)
    compute_logits = build_logit_function(info, weights)
    return lambda features: apply_activations(compute_logits(standardise(features)), info.layout)
