"""model.onnx, which maps feature vectors to model outputs. Each row is a segment.

skl2onnx writes the scaler, the projection and the SVM, as estimators that are restored from the
stored weights. This module adds the calibration, and the classifiers that cannot be restored.
"""

from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline

from edge_ser.io.files import CHECKSUM_DIGITS, compute_checksum
from edge_ser.model.classifiers import Weights, build_vote_matrix, get_linear_coefficients
from edge_ser.model.header import ClassifierKind, ModelInfo
from edge_ser.model.loading import (
    ONNX_EVEN_OUTPUT,
    ONNX_HEADER_KEY,
    ONNX_INPUT,
    ONNX_OUTPUT,
    get_onnx_output_names,
)
from edge_ser_train.estimators.converters import convert_estimator
from edge_ser_train.estimators.projection import DiscriminantProjection
from edge_ser_train.estimators.scaler import ClippedScaler
from edge_ser_train.estimators.svm import FixedSizeLSSVM
from edge_ser_train.export.graph_builder import OPSET, Graph, Tensor
from edge_ser_train.export.weights import PROJECTION_WEIGHTS, SCALER_WEIGHTS, SVM_WEIGHTS


def _restore_estimator(estimator: Any, weights: Weights, *names: str) -> Any:
    vars(estimator).update({f"{name}_": weights[name] for name in names})
    return estimator


def _apply_estimator(estimator: Any, features: Tensor, feature_count: int) -> Tensor:
    """Return the last output of the estimator's graph, which for an SVM is its scores."""
    model = convert_estimator(estimator, feature_count, OPSET.version)
    return features.graph.add_model(model, features)[-1]


def _convert_scaler(features: Tensor, weights: Weights) -> Tensor:
    scaler = _restore_estimator(ClippedScaler(), weights, *SCALER_WEIGHTS)
    scaler.n_features_in_ = len(scaler.mean_)
    return _apply_estimator(scaler, features, scaler.n_features_in_)


def _convert_svm(features: Tensor, weights: Weights) -> Tensor:
    projection = _restore_estimator(DiscriminantProjection(), weights, *PROJECTION_WEIGHTS)
    svm = _restore_estimator(FixedSizeLSSVM(), weights, *SVM_WEIGHTS)
    # The label output is not used, so one class suffices.
    svm.linear_coefficients_, svm.classes_ = get_linear_coefficients(weights), np.arange(1)
    return _apply_estimator(make_pipeline(projection, svm), features, len(projection.projection_))


def _convert_svc(features: Tensor, weights: Weights) -> Tensor:
    votes = build_vote_matrix(len(weights["intercept"]))
    return _convert_svm(features, weights).clip(-1, 1) @ votes


def _convert_knn(features: Tensor, weights: Weights) -> Tensor:
    vectors, classes = weights["vectors"], weights["classes"]
    half_norms = np.einsum("ij,ij->i", vectors, vectors, dtype=float) / 2
    _, nearest = (half_norms - features @ vectors.T).select_smallest(int(weights["neighbours"]))
    votes = features.graph.to_tensor(np.eye(classes.max() + 1)[classes])
    return votes[nearest].mean(axis=1).reshape(0, -1)


def _convert_forest(features: Tensor, weights: Weights) -> Tensor:
    children, split_features, thresholds, leaf_probabilities = (
        features.graph.to_tensor(weights[name], weights[name].dtype)
        for name in ("children", "split_features", "thresholds", "leaf_probabilities")
    )
    values, children = features.astype(thresholds.dtype), children.reshape(-1)
    nodes = (features[:, :1] * 0).astype(np.int32) + weights["roots"]
    for _ in range(int(weights["depth"])):
        goes_right = values.take_along(split_features[nodes], 1) > thresholds[nodes]
        nodes = children[nodes * 2 + goes_right.astype(np.int32)]
    return leaf_probabilities[nodes].mean(axis=1).reshape(0, -1)


_CONVERTERS = {
    ClassifierKind.SVM: _convert_svm,
    ClassifierKind.SVC: _convert_svc,
    ClassifierKind.KNN: _convert_knn,
    ClassifierKind.FOREST: _convert_forest,
}


def _convert_local_correction(scaled: Tensor, weights: Weights) -> Tensor:
    gate = (scaled @ weights["gate"][:, None] + weights["gate_bias"]).clip(0, 1)
    products = (scaled @ weights["centres"].T.astype(np.float32)).apply("Relu")
    factor = gate / ((scaled * scaled).sum() + 1)
    return (products * products) @ weights["centre_coefficients"] * factor


def get_output_widths(header: ModelInfo) -> dict[str, int]:
    return {
        name: 1 if name in header.dimensions else len(header.labels)
        for name in get_onnx_output_names(header)
    }


def convert_model(features: Tensor, header: ModelInfo, weights: Weights) -> dict[str, Tensor]:
    """Map the selected features, shape (segments, columns), to the outputs by ONNX name."""
    scaled = _convert_scaler(features, weights)
    scores = _CONVERTERS[header.classifier](scaled, weights)
    if "score_floor" in weights:
        scores = scores.maximum(weights["score_floor"])
    logits = scores @ weights["calibration_matrix"] + weights["bias"]
    if "adaptation" in weights:
        logits = logits + scaled @ weights["adaptation"]
    if "centres" in weights:
        logits = logits + _convert_local_correction(scaled, weights)
    layout, outputs = header.layout, {}
    if header.labels:
        outputs[ONNX_OUTPUT] = logits[:, layout.ordinary].apply("Softmax")
        if header.has_ordinary_prior:
            outputs[ONNX_EVEN_OUTPUT] = logits[:, layout.even].apply("Softmax")
    for name, column in zip(header.dimensions, layout.dimension_indices, strict=True):
        outputs[name] = logits[:, column : column + 1].clip(-1, 1)
    return outputs


def build_model_onnx(header: ModelInfo, weights: Weights) -> bytes:
    graph = Graph(ONNX_INPUT, [None, len(header.feature_names)])
    tensors = convert_model(graph.input[:, header.columns], header, weights)
    widths = get_output_widths(header)
    outputs = {name: (tensors[name], [None, width]) for name, width in widths.items()}
    # Metadata is serialised last, so the checksum's placeholder ends the file.
    metadata = {ONNX_HEADER_KEY: header.to_json(), "crc32": "0" * CHECKSUM_DIGITS}
    body: bytes = graph.build_model(outputs, metadata).SerializeToString()[:-CHECKSUM_DIGITS]
    return body + compute_checksum(body).encode()
