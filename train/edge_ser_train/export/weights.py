"""Conversion of a fitted classifier to the arrays that the numpy back end reads."""

from typing import Any

import numpy as np
from sklearn.feature_selection import SelectorMixin

from edge_ser.model.header import ClassifierKind
from edge_ser.typing import Array
from edge_ser_train.estimators.svm import to_sigma
from edge_ser_train.training.classifier import EmotionClassifier, compute_pair_coefficients

# Each array is the estimator's attribute of that name, with a trailing underscore.
SCALER_WEIGHTS = ("mean", "scale")
PROJECTION_WEIGHTS = ("projection", "projection_scale")
SVM_WEIGHTS = ("vectors", "vectors_scale", "widths", "coefficients", "intercept")


def _get_attributes(estimator: Any, *names: str) -> dict[str, Array]:
    return {name: getattr(estimator, f"{name}_") for name in names}


def _extract_svm_weights(svm: Any) -> dict[str, Array]:
    return _get_attributes(svm, *SVM_WEIGHTS, "linear_coefficients")


def _extract_svc_weights(svc: Any) -> dict[str, Array]:
    """Store the one-vs-one margins as the scores of an SVM whose vectors are not quantised."""
    vectors, widths = svc.support_vectors_, [to_sigma(svc.gamma)]
    arrays = (vectors, np.ones(vectors.shape[1]), widths, *compute_pair_coefficients(svc))
    return {
        name: np.array(array, np.float32) for name, array in zip(SVM_WEIGHTS, arrays, strict=True)
    }


def _extract_knn_weights(knn: Any) -> dict[str, Array]:
    classes = knn._y.astype(np.int16)
    return {"vectors": knn._fit_X, "classes": classes, "neighbours": np.array(knn.n_neighbors)}


def _extract_forest_weights(forest: Any) -> dict[str, Array]:
    """Concatenate the trees' nodes. Both children of a leaf are the leaf itself."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        pairs = np.column_stack((tree.children_left, tree.children_right))
        children.append(root + np.where(pairs < 0, np.arange(tree.node_count)[:, None], pairs))
    split_features = np.concatenate([np.maximum(tree.feature, 0) for tree in trees])
    values = np.concatenate([tree.value[:, 0] for tree in trees])
    return {
        "roots": roots.astype(np.int32),
        "children": np.concatenate(children).astype(np.int32),
        "split_features": split_features.astype(np.int32),
        "thresholds": np.concatenate([tree.threshold for tree in trees]),
        "leaf_probabilities": (values / values.sum(axis=1, keepdims=True)).astype(np.float32),
        "depth": np.array(max(tree.max_depth for tree in trees)),
    }


_EXTRACTORS = {
    ClassifierKind.SVM: _extract_svm_weights,
    ClassifierKind.SVC: _extract_svc_weights,
    ClassifierKind.KNN: _extract_knn_weights,
    ClassifierKind.FOREST: _extract_forest_weights,
}


def extract_weights(classifier: EmotionClassifier, kind: ClassifierKind) -> dict[str, Array]:
    """The stored scaler covers only the selected features."""
    pipeline = classifier.pipeline
    weights = _get_attributes(pipeline["scale"], *SCALER_WEIGHTS)
    for step in pipeline.named_steps.values():
        if isinstance(step, SelectorMixin):
            weights = {name: array[step.get_support()] for name, array in weights.items()}
    if "project" in pipeline.named_steps:
        weights |= _get_attributes(pipeline["project"], *PROJECTION_WEIGHTS)
    if classifier.score_floor is not None:
        weights["score_floor"] = classifier.score_floor.astype(np.float32)
    weights |= {"calibration_matrix": classifier.calibration_matrix, "bias": classifier.bias}
    return weights | _EXTRACTORS[kind](pipeline["classify"])
