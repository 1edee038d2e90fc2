"""The header that makes each model file self-contained."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from edge_ser.model.migrations import decode_model, encode_header
from edge_ser.model.outputs import OutputLayout
from edge_ser.results import Prior


class ClassifierKind(StrEnum):
    SVM = "svm"
    SVC = "svc"
    KNN = "knn"
    FOREST = "forest"


@dataclass(frozen=True)
class ModelInfo:
    """A model's header, available as `Recognizer.info`.

    Attributes
    ----------
    name : str
        The model's name in reports.
    labels : list of str
        The emotions, in the order of the probabilities.
    threshold : float
        The default confidence threshold.
    classifier : ClassifierKind
        "svm", "svc", "knn" or "forest".
    feature_set : str
        The name of the feature set.
    feature_names : list of str
        Every feature of that set, in the order of a feature vector.
    columns : list of int
        The selected features, as indices into `feature_names`.
    neutral_mean : list of float
        Each selected feature's mean over neutral speech. Empty without a neutral label.
    enrolment_gain : float
        The fraction of a profile's difference from `neutral_mean` that is subtracted.
    corpora : list of str
        The names of the training corpora.
    licence : str
        Their licences, separated by semicolons.
    training_hashes : list of str
        Hashes of the training clips (in format 1, of the speakers' names), to detect leakage.
    dimensions : list of str
        Which of "arousal" and "valence" the model predicts.
    has_ordinary_prior : bool
        Whether it was trained on ordinary speech. If not, both priors give the same results.
    even_threshold : float or None
        The default threshold for the even prior, if it differs from `threshold`.
    ramp_seconds, ramp_weights : list of float
        Speech durations, and the prediction's weight against the uniform distribution at each.
    false_alarm_rate : float or None
        The default false-alarm rate, or None if the model is not calibrated for one.
    ordinary_logits : list of list of float
        The calibration table: a sample of the ordinary prior's logits on ordinary speech.
    priority_threshold : float or None
        The priority from which a call is worth hearing, if the model has a site baseline.
    searches : dict
        For each of "selection" and "tuning" that ran: its `method`, the `feature_count` or
        `params` that it chose, and the held-out `metric` as `score_before` and `score_after`.
    """

    name: str
    labels: list[str]
    threshold: float
    classifier: ClassifierKind
    feature_set: str
    feature_names: list[str]
    columns: list[int]
    neutral_mean: list[float]
    enrolment_gain: float
    corpora: list[str]
    licence: str
    training_hashes: list[str]
    dimensions: list[str] = field(default_factory=list)
    has_ordinary_prior: bool = False
    even_threshold: float | None = None
    ramp_seconds: list[float] = field(default_factory=lambda: [0.435, 1.1])
    ramp_weights: list[float] = field(default_factory=lambda: [0.05, 1.0])
    false_alarm_rate: float | None = None
    ordinary_logits: list[list[float]] = field(default_factory=list)
    priority_threshold: float | None = None
    searches: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "classifier", ClassifierKind(self.classifier))

    @cached_property
    def layout(self) -> OutputLayout:
        return OutputLayout(len(self.labels), len(self.dimensions))

    def get_threshold(self, prior: str) -> float:
        """Return the default confidence threshold for `prior`."""
        if prior == Prior.EVEN and self.even_threshold is not None:
            return self.even_threshold
        return self.threshold

    def to_json(self) -> str:
        return encode_header(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "ModelInfo":
        fields, _ = decode_model(text, {})
        return cls(**fields)
