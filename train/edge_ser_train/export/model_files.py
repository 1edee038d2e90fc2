"""Building, verifying and writing a model's files. Contents are keyed by file name."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edge_ser.errors import SerError
from edge_ser.features.registry import FEATURE_SETS, has_onnx_pipeline
from edge_ser.io.files import read_bounded, write_atomically
from edge_ser.model.classifiers import Weights
from edge_ser.model.decision import DecisionRule
from edge_ser.model.header import ClassifierKind, ModelInfo
from edge_ser.model.loading import (
    ONNX_HEADER_KEY,
    ONNX_INPUT,
    Model,
    get_onnx_output_names,
    load_npz_model,
    serialize_model,
)
from edge_ser.recognizer import Recognizer
from edge_ser.typing import FloatArray
from edge_ser_train.export.model_graph import build_model_onnx
from edge_ser_train.export.pipeline.graph import build_pipeline_onnx, describe_model
from edge_ser_train.export.weights import extract_weights
from edge_ser_train.training.classifier import EmotionClassifier

NPZ_FILE = "model.npz"
ONNX_FILE = "model.onnx"
LABELS_FILE = "labels.json"
PIPELINE_FILE = "pipeline.onnx"
TOLERANCE = 1e-4
VERIFIED_ROW_COUNT = 200
# Rounding can break a tie between neighbours, or at a tree's split, either way.
MAX_TIED_FRACTION = 0.01


def _build_onnx_files(rule: DecisionRule, weights: Weights) -> dict[str, bytes]:
    header, weights = rule.fold_into_weights(weights)
    description = json.dumps(describe_model(header), ensure_ascii=False, indent=2) + "\n"
    contents = {ONNX_FILE: build_model_onnx(header, weights), LABELS_FILE: description.encode()}
    if has_onnx_pipeline(header.feature_set):
        contents[PIPELINE_FILE] = build_pipeline_onnx(header, weights)
    return contents


def build_model_files(header: ModelInfo, weights: Weights) -> dict[str, bytes]:
    """Return the model's files. pipeline.onnx requires converters for the feature set."""
    onnx_files = _build_onnx_files(DecisionRule(header), weights)
    return {NPZ_FILE: serialize_model(header, weights), **onnx_files}


def build_verified_files(
    classifier: EmotionClassifier, header: ModelInfo, features: FloatArray
) -> tuple[dict[str, bytes], float]:
    """Return the files, and the back ends' largest difference from `classifier` on `features`."""
    contents = build_model_files(header, extract_weights(classifier, header.classifier))
    rows = features[:: max(1, len(features) // VERIFIED_ROW_COUNT)]
    outputs = [_apply_default_rule(header, classifier.predict_outputs(rows))]
    model = Model.from_bytes(contents[NPZ_FILE])
    model_outputs = np.array([model.compute_outputs(row) for row in rows])
    outputs.append(_apply_default_rule(model.info, model_outputs))
    outputs.append(_apply_default_rule(*_evaluate_model_onnx(contents[ONNX_FILE], rows)))
    differences = np.ptp(outputs, axis=0).max(axis=1)
    allowed_fraction = 0 if header.classifier is ClassifierKind.SVM else MAX_TIED_FRACTION
    # The negation counts NaN as a mismatch.
    if np.mean(~(differences <= TOLERANCE)) > allowed_fraction:
        raise SerError(
            "nothing was exported, because the back ends differ from the fitted model by "
            f"{differences.max():.1e} in probability, and the tolerance is {TOLERANCE:.0e}"
        )
    return contents, float(differences.max())


def _evaluate_model_onnx(content: bytes, rows: FloatArray) -> tuple[ModelInfo, FloatArray]:
    """Use ONNX's reference implementation, since ONNX Runtime has no build for Python 3.15."""
    from onnx.reference import ReferenceEvaluator

    model = onnx.load_from_string(content)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    header = ModelInfo.from_json(metadata[ONNX_HEADER_KEY])
    inputs = {ONNX_INPUT: rows.astype(np.float32)}
    outputs: Any = ReferenceEvaluator(model).run(get_onnx_output_names(header), inputs)
    return header, np.hstack(outputs)


def _apply_default_rule(header: ModelInfo, outputs: FloatArray) -> FloatArray:
    outputs[:, header.layout.ordinary] = DecisionRule(header).compute_probabilities(outputs)
    return outputs


def build_stored_onnx_files(
    name_or_path: str | Path,
    output_directory: Path,
    false_alarm_rate: float | None = None,
    labels: Collection[str] = (),
    profile: Path | None = None,
) -> tuple[ModelInfo, dict[str, bytes]]:
    """Return a stored model's header and exported files, if they may go in `output_directory`."""
    model = load_npz_model(name_or_path)
    if not has_onnx_pipeline(model.info.feature_set):
        raise SerError(
            f"{name_or_path}: {PIPELINE_FILE} cannot compute the feature set "
            f"{model.info.feature_set!r}, only {', '.join(filter(has_onnx_pipeline, FEATURE_SETS))}"
        )
    npz_path = output_directory / NPZ_FILE
    if npz_path.is_file() and read_bounded(npz_path) != model.content:
        raise SerError(
            f"{output_directory}: holds another model's files: choose another directory for --out"
        )
    recognizer = Recognizer(
        name_or_path, profile=profile, false_alarm_rate=false_alarm_rate, labels=labels
    )
    return recognizer.info, _build_onnx_files(recognizer.decision_rule, recognizer.export_weights())


def write_model_files(contents: Mapping[str, bytes], output_directory: Path) -> list[str]:
    """Write the files, and return the names written."""
    for name, content in contents.items():
        write_atomically(output_directory / name, content)
    if PIPELINE_FILE not in contents:
        # A stale pipeline from an earlier run would be mistaken for this model's.
        (output_directory / PIPELINE_FILE).unlink(missing_ok=True)
    return list(contents)


def export_classifier(
    classifier: EmotionClassifier, header: ModelInfo, features: FloatArray, output_directory: Path
) -> list[str]:
    """Write the files if both back ends agree with `classifier`, and return the names written."""
    contents, _ = build_verified_files(classifier, header, features)
    return write_model_files(contents, output_directory)
