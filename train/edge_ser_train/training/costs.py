"""The feature groups that selection can drop, and the prediction time of the remainder.

Times come from a committed table instead of a clock, so that a seed determines the model.
`python -m tools.benchmarks.feature_costs` measures the table again.
"""

import json
from pathlib import Path

import numpy as np

from edge_ser.errors import SerError
from edge_ser.features.group import SharedAnalysis
from edge_ser.features.registry import FeatureSet
from edge_ser.typing import BoolArray
from edge_ser_train.estimators.svm import MAX_VECTOR_COUNT

COST_TABLE_PATH = Path(__file__).with_name("costs.json")
# The SVM's size under a cost limit: further vectors gain less per microsecond than any feature.
REDUCED_VECTOR_COUNT = 400


def build_group_masks(feature_set: str) -> BoolArray:
    """Mark the features that need the pitch tracker, each group and each subgroup, a row each."""
    features = FeatureSet(feature_set)
    indices = np.arange(len(features.names))
    masks = [features.analysis_masks[SharedAnalysis.PITCH]] if features.tracks_pitch else []
    for group, span in features.groups:
        masks.append(np.isin(indices, indices[span]))
        if len(subgroups := dict.fromkeys(group.subgroups)) > 1:
            members = (indices[span][np.array(group.subgroups) == name] for name in subgroups)
            masks += [np.isin(indices, subgroup) for subgroup in members]
    return np.array(masks)


class CostModel:
    """Maps a feature mask to its prediction time, as a fraction of the full model's."""

    def __init__(self, feature_set: str, vector_count: int) -> None:
        table = json.loads(COST_TABLE_PATH.read_text())
        self._fixed_us = float(table["fixed"] + vector_count * table["per_row"])
        # Each stage is (feature indices, microseconds if any is kept, microseconds per feature).
        stages, start = [], 0
        for name in feature_set.split("+"):
            features, times = FeatureSet(name), table["feature_sets"][name]
            indices, masks = start + np.arange(len(features.names)), features.analysis_masks
            stages.append((indices, times["shared"], table["per_row"]))
            stages.append((indices[masks[SharedAnalysis.PITCH]], times["pitch_tracker"], 0))
            stages.append((indices[masks[SharedAnalysis.UNIT_CONTOURS]], times["second_stage"], 0))
            for group, span in features.groups:
                min_us, max_us = times["groups"][group.id]
                stages.append((indices[span], min_us, (max_us - min_us) / len(group.names)))
            start += len(indices)
        feature_count = start
        stage_masks = [np.isin(range(feature_count), stage[0]) for stage in stages]
        self._stage_masks = np.array(stage_masks, np.float32)
        self._setup_us, self._per_feature_us = np.array([stage[1:] for stage in stages]).T
        self._full_model_us = self._estimate_microseconds(np.ones(feature_count, bool))
        self._full_model_us += (MAX_VECTOR_COUNT - vector_count) * table["per_row"]

    def _estimate_microseconds(self, mask: BoolArray) -> float:
        counts = self._stage_masks @ mask
        return self._fixed_us + float(self._setup_us @ (counts > 0) + self._per_feature_us @ counts)

    def __call__(self, mask: BoolArray) -> float:
        return self._estimate_microseconds(mask) / self._full_model_us


def get_vector_count(max_cost: float) -> int:
    return REDUCED_VECTOR_COUNT if max_cost < 1 else MAX_VECTOR_COUNT


def load_cost_model(feature_set: str, max_cost: float) -> CostModel | None:
    """Return the cost model, or None if the table does not cover `feature_set`."""
    measured_sets = json.loads(COST_TABLE_PATH.read_text())["feature_sets"]
    if not set(feature_set.split("+")) <= set(measured_sets):
        return None
    return CostModel(feature_set, get_vector_count(max_cost))


def check_max_cost(feature_set: str, max_cost: float) -> None:
    """Raise SerError if no subset of `feature_set` meets `max_cost`."""
    if max_cost >= 1:
        return
    if (cost_model := load_cost_model(feature_set, max_cost)) is None:
        raise SerError(f"--max-cost cannot be used with {feature_set}, whose costs are not known")
    # Features that belong to the same groups are kept or dropped together.
    blocks = np.unique(build_group_masks(feature_set), axis=1, return_inverse=True)[1].ravel()
    min_cost = min(cost_model(blocks == block) for block in set(blocks))
    if max_cost < min_cost:
        raise SerError(
            f"--max-cost must be at least {np.ceil(100 * min_cost) / 100} for {feature_set}, "
            f"got {max_cost}: voice activity detection takes the same time in every model"
        )
