"""The full graph: detect speech, score each segment, and pool the outputs as `predict` does."""

import json
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.features.registry import FeatureSet
from edge_ser.model.classifiers import Weights
from edge_ser.model.header import ModelInfo
from edge_ser.model.loading import ONNX_OUTPUT
from edge_ser.results import Prior
from edge_ser_train.export.graph_builder import Graph, Shape, Tensor, concatenate
from edge_ser_train.export.model_graph import convert_model, get_output_widths
from edge_ser_train.export.pipeline import voice, whisper, yue141  # noqa: F401 (registers converters)
from edge_ser_train.export.pipeline.dsp import Segment
from edge_ser_train.export.pipeline.registry import CONVERTERS, GroupSubset
from edge_ser_train.export.pipeline.segmenter import score_speech


def convert_features(segment: Segment, feature_set: str, columns: Sequence[int]) -> Tensor:
    """Return shape (1, len(columns)), computing the same subsets as the runtime."""
    features = FeatureSet(feature_set, columns)
    values, computed_columns = [], []
    for (group, span), (_, output) in zip(features.groups, features.extractors, strict=True):
        group_columns = np.arange(len(features.names))[output]
        subset = GroupSubset(group, group_columns - span.start, features.tracks_pitch)
        values.append(CONVERTERS[group.id](segment, subset).reshape(1, -1))
        computed_columns.append(group_columns)
    indices = np.searchsorted(np.concatenate(computed_columns), columns)
    return concatenate(values, axis=1)[:, indices]


def _compute_ramp_weight(duration_seconds: Tensor, header: ModelInfo) -> Tensor:
    """Interpolate the weight, from 0 to 1, that the model gives to short speech."""
    knots, weights = header.ramp_seconds, header.ramp_weights
    fractions = ((duration_seconds - knots[:-1]) / np.diff(knots)).clip(0, 1)
    weight = (fractions * np.diff(weights)).sum() + weights[0]
    return (duration_seconds < knots[-1]).where(weight, 1)


def describe_model(header: ModelInfo) -> dict[str, object]:
    """Return what a caller needs to interpret the outputs, for labels.json and the metadata."""
    return {
        "name": header.name,
        "labels": header.labels,
        "dimensions": header.dimensions,
        "threshold": header.threshold,
        "even_threshold": header.get_threshold(Prior.EVEN),
        "false_alarm_rate": header.false_alarm_rate,
        "sample_rate": SAMPLE_RATE,
        "licence": header.licence,
    }


def _build_metadata(header: ModelInfo) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in describe_model(header).items()
    }


def build_pipeline_onnx(header: ModelInfo, weights: Weights) -> bytes:
    widths = get_output_widths(header)

    def score_segment(segment: Segment) -> Tensor:
        features = convert_features(segment, header.feature_set, header.columns)
        tensors = convert_model(features, header, weights)
        return concatenate([tensors[name] for name in widths], axis=1)[0]

    graph = Graph("samples", ["sample_count"])
    speech = score_speech(graph.input, score_segment, sum(widths.values()))
    pooled = speech.weighted_sum / speech.duration_seconds.maximum(1 / SAMPLE_RATE)
    has_speech = (speech.duration_seconds > 0).to_float()
    outputs: dict[str, tuple[Tensor, Shape]] = {"speech": (speech.probability[0], [])}
    for name, (start, end) in zip(widths, pairwise([0, *accumulate(widths.values())]), strict=True):
        if name in header.dimensions:
            outputs[name] = pooled[start], []
            continue
        weight = has_speech
        # Under the ordinary prior, short speech is not smoothed towards a uniform distribution.
        if not (name == ONNX_OUTPUT and header.has_ordinary_prior):
            weight *= _compute_ramp_weight(speech.duration_seconds, header)
        outputs[name] = pooled[start:end] * weight + (1 - weight) / widths[name], [widths[name]]
    # Callers that take outputs by position expect `probabilities` first and `speech` second.
    ordered = {name: outputs[name] for name in (next(iter(widths)), *outputs)}
    content: bytes = graph.build_model(ordered, _build_metadata(header)).SerializeToString()
    return content
