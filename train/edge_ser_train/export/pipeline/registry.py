"""The ONNX converter of each feature group, keyed by `FeatureGroup.id`."""

from collections.abc import Callable
from typing import NamedTuple

from edge_ser.features.group import FeatureGroup
from edge_ser.typing import IntArray
from edge_ser_train.export.graph_builder import Tensor
from edge_ser_train.export.pipeline.dsp import Segment


class GroupSubset(NamedTuple):
    """The features that a converter must return, as the group's `select_subset` chose them."""

    group: FeatureGroup
    indices: IntArray
    tracks_pitch: bool


Converter = Callable[[Segment, GroupSubset], Tensor]
CONVERTERS: dict[str, Converter] = {}


def register_converter(*group_ids: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(group_ids, converter))
        return converter

    return register
