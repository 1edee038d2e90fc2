"""Feature groups, the units from which feature sets are composed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from edge_ser.dsp.segment import Segment
from edge_ser.typing import BoolArray, FloatArray, IntArray

Extractor = Callable[[Segment], FloatArray]
# An extractor, and the indices within its group of the features that it returns.
Subset = tuple[Extractor, IntArray]


class SharedAnalysis(StrEnum):
    """An optional computation that runs once per segment if any selected feature requires it."""

    PITCH = "pitch_tracker"
    UNIT_CONTOURS = "unit_contours"


@dataclass(frozen=True, eq=False)
class FeatureGroup:
    """Features that are computed together, and skipped when a model selects none of them."""

    # The stable key of the group's ONNX converter and cost; `title` is for display only.
    id: str
    title: str
    names: tuple[str, ...]
    compute: Extractor
    # Each feature's subgroup, which feature selection keeps or drops as a unit.
    subgroups: tuple[str, ...] = ()
    # A mask of the features that require each analysis, or True for all of them.
    requires: Mapping[SharedAnalysis, BoolArray | bool] = field(default_factory=dict)
    # Maps (selected mask, tracks_pitch) to a cheaper subset that includes the selected features.
    select_subset: Callable[[BoolArray, bool], Subset] | None = None
