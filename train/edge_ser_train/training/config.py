"""The settings that determine a model."""

from dataclasses import dataclass
from enum import StrEnum

from edge_ser.errors import SerError
from edge_ser.features.registry import DEFAULT_FEATURE_SET, FeatureSet
from edge_ser.model.header import ClassifierKind
from edge_ser_train.training.costs import check_max_cost
from edge_ser_train.validation import parse_choice, parse_fraction, parse_integer, parse_string

MAX_BUDGET = 10**6
MAX_SEED = 2**32 - 1


class SelectorKind(StrEnum):
    MDE = "mde"
    DE = "de"
    SCA = "sca"
    BBO_PSO = "bbo-pso"
    RANDOM = "random"
    NONE = "none"


class TunerKind(StrEnum):
    IM_BFOA = "im-bfoa"
    BFOA = "bfoa"
    PSO = "pso"
    GRID = "grid"
    RANDOM = "random"
    NONE = "none"


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that determine a model. The field names are keys in report.json."""

    feature_set: str = DEFAULT_FEATURE_SET
    selector: str = SelectorKind.MDE
    tuner: str = TunerKind.IM_BFOA
    classifier: str = ClassifierKind.SVM
    selector_budget: int = 2000
    tuner_budget: int = 60
    seed: int = 0
    # The maximum prediction time, as a fraction of that with every feature.
    max_cost: float = 1.0
    # By default a size penalty decides, and at most half of the features are kept.
    max_features: int | None = None
    # The regularisation of the ordinary prior and the dimensions: see DiscriminantProjection.
    linear_penalty: float = 1.0

    def __post_init__(self) -> None:
        # The class is frozen, so the parsed values bypass __setattr__.
        vars(self).update(
            feature_set=parse_string("--features", self.feature_set),
            selector=parse_choice("--selector", self.selector, SelectorKind),
            tuner=parse_choice("--tuner", self.tuner, TunerKind),
            classifier=parse_choice("--classifier", self.classifier, ClassifierKind),
            selector_budget=parse_integer("--selector-budget", self.selector_budget, 1, MAX_BUDGET),
            tuner_budget=parse_integer("--tuner-budget", self.tuner_budget, 1, MAX_BUDGET),
            seed=parse_integer("--seed", self.seed, 0, MAX_SEED),
            max_cost=parse_fraction("--max-cost", self.max_cost),
        )

    def check_feasible(self) -> None:
        """Raise SerError if the feature set is unknown or no model can meet the limits."""
        feature_count = len(FeatureSet(self.feature_set).names)
        if self.max_features is not None:
            if self.selector == SelectorKind.NONE:
                raise SerError("--max-features needs a selector other than none")
            count = parse_integer("--max-features", self.max_features, 1, feature_count)
            vars(self).update(max_features=count)
        if self.max_cost < 1 and self.selector == SelectorKind.NONE:
            raise SerError(f"--max-cost {self.max_cost} needs a selector other than none")
        check_max_cost(self.feature_set, self.max_cost)
