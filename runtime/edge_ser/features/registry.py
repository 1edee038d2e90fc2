"""The table of feature sets, and the extraction of their vectors."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
from numpy.typing import ArrayLike

from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.features.group import Extractor, FeatureGroup, SharedAnalysis
from edge_ser.typing import FloatArray, IntArray


@dataclass(frozen=True)
class FeatureSetSpec:
    """A feature set's properties, and the module attribute that lists its groups."""

    module: str
    attribute: str
    uses_pretrained_encoder: bool = False
    has_onnx_pipeline: bool = False

    def load_groups(self) -> tuple[FeatureGroup, ...]:
        """Import the module on first use, so that unused sets cost no start-up time."""
        module = import_module(f"edge_ser.features.{self.module}")
        return tuple(getattr(module, self.attribute))


def _make_encoder_spec(attribute: str) -> FeatureSetSpec:
    return FeatureSetSpec(
        "whisper.groups", attribute, uses_pretrained_encoder=True, has_onnx_pipeline=True
    )


DEFAULT_FEATURE_SET = "voice2"
FEATURE_SETS = {
    "voice2": FeatureSetSpec("voice", "VOICE2_GROUPS", has_onnx_pipeline=True),
    "voice": FeatureSetSpec("voice", "VOICE_GROUPS", has_onnx_pipeline=True),
    "yue141": FeatureSetSpec("yue141", "GROUPS", has_onnx_pipeline=True),
    "bao144": FeatureSetSpec("bao144", "GROUPS"),
    "whisper": _make_encoder_spec("RAW_GROUPS"),
    "whisper-tiny": _make_encoder_spec("TINY_GROUPS"),
    "whisper-small": _make_encoder_spec("SMALL_GROUPS"),
    "whisper-small4": _make_encoder_spec("SMALL4_GROUPS"),
}


def get_specs(feature_set: str) -> list[FeatureSetSpec]:
    """Return the spec of each name in `feature_set`, where `+` joins names."""
    names = feature_set.split("+")
    if not set(names) <= set(FEATURE_SETS):
        raise SerError(
            f"unknown feature set {feature_set!r}: choose from {', '.join(FEATURE_SETS)}"
        )
    return [FEATURE_SETS[name] for name in names]


def uses_pretrained_encoder(feature_set: str) -> bool:
    return any(spec.uses_pretrained_encoder for spec in get_specs(feature_set))


def has_onnx_pipeline(feature_set: str) -> bool:
    return all(spec.has_onnx_pipeline for spec in get_specs(feature_set))


class FeatureSet:
    """One of FEATURE_SETS, or several joined by `+`.

    With `columns`, only those features are sure to be computed, and the values of the others are
    undefined. `names` and `analysis_masks` always describe the full vector. `groups` and
    `extractors` are parallel lists of what is computed, each paired with its columns.
    """

    def __init__(self, name: str, columns: ArrayLike | None = None) -> None:
        groups = [group for spec in get_specs(name) for group in spec.load_groups()]
        if len({group.id for group in groups}) < len(groups):
            raise SerError(f"{name!r} joins feature sets that overlap: choose one of them")
        self.name = name
        self.names = tuple(feature for group in groups for feature in group.names)
        self.analysis_masks = {
            analysis: np.zeros(len(self.names), bool) for analysis in SharedAnalysis
        }
        self.groups: list[tuple[FeatureGroup, slice]] = []
        self.extractors: list[tuple[Extractor, slice | IntArray]] = []

        selected = np.zeros(len(self.names), bool)
        selected[slice(None) if columns is None else np.asarray(columns)] = True
        span = slice(0, 0)
        for group in groups:
            span = slice(span.stop, span.stop + len(group.names))
            for analysis, mask in group.requires.items():
                self.analysis_masks[analysis][span] = mask
            if selected[span].any():
                self.groups.append((group, span))

        self.tracks_pitch = bool(self.analysis_masks[SharedAnalysis.PITCH][selected].any())
        for group, span in self.groups:
            if group.select_subset is None or selected[span].all():
                self.extractors.append((group.compute, span))
            else:
                compute, indices = group.select_subset(selected[span], self.tracks_pitch)
                self.extractors.append((compute, span.start + indices))
        all_columns = np.arange(len(self.names))
        self._columns = np.concatenate([all_columns[columns] for _, columns in self.extractors])

    def extract(self, segment: Segment) -> FloatArray:
        """Return the float32 feature vector, shape (len(names),)."""
        vector = np.zeros(len(self.names), np.float32)
        vector[self._columns] = np.concatenate([compute(segment) for compute, _ in self.extractors])
        return vector
