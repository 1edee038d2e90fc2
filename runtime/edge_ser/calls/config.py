"""The settings that determine a call's scores, and those that only affect how they are reported."""

from dataclasses import dataclass
from typing import Self

from edge_ser.diarization.opening import Opening
from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path
from edge_ser.model.loading import BUNDLED_MODELS
from edge_ser.raw_format import RawFormat
from edge_ser.recognizer import Recognizer
from edge_ser.results import Prior
from edge_ser.tracking.priority import Ranking

MIXED_SPEAKER = "mixed"


@dataclass(frozen=True)
class ScoringConfig:
    """Everything that a worker needs to score a call.

    With `single_speaker`, only the speaker on `channel` may be scored, so a mixed recording is
    refused. `first_speaker` is an index into `channel_names`, and enables diarization of
    recordings that have one signal.
    """

    model: str | None = None
    profile: str | None = None
    threshold: float | None = None
    channel: int | None = None
    single_speaker: bool = False
    channel_names: tuple[str, ...] = ()
    first_speaker: int | None = None
    prior: str = Prior.ORDINARY
    raw_format: RawFormat | None = None
    false_alarm_rate: float | None = None
    labels: tuple[str, ...] = ()
    side_words: tuple[str, ...] = ()
    int8: bool = False

    def load_recognizer(self) -> Recognizer:
        return Recognizer(
            self.model,
            profile=self.profile,
            threshold=self.threshold,
            prior=self.prior,
            false_alarm_rate=self.false_alarm_rate,
            labels=self.labels,
            int8=self.int8,
        )

    def find_side(self, name: str) -> int | None:
        """Return the channel that has `name` among `channel_names`, or else among `side_words`."""
        for names in (self.channel_names, self.side_words):
            if name.casefold() in (folded_names := [word.casefold() for word in names]):
                return folded_names.index(name.casefold())
        return None

    @property
    def customer_channel(self) -> int:
        """The customer's index among two speakers: by name, else `channel`, else the second."""
        if (customer := self.find_side("customer")) is not None:
            return customer
        if (agent := self.find_side("agent")) is not None:
            return 1 - agent
        return int(not self.first_speaker) if self.channel is None else self.channel

    def get_expected_opening(self, is_outbound: bool) -> Opening:
        """An agent answers with a greeting. In an outbound call, the customer answers briefly."""
        customer = self.customer_channel
        if is_outbound or self.first_speaker == customer:
            return Opening(customer, is_brief=is_outbound or None)
        return Opening(1 - customer, is_brief=False)


@dataclass(frozen=True)
class ReportConfig:
    """How calls are ranked, and the names of their labels, channels and detail columns."""

    labels: tuple[str, ...]
    ranking: Ranking
    channel_names: tuple[str, ...] = ()
    detail_columns: tuple[str, ...] = ()
    raw_format: RawFormat | None = None

    @classmethod
    def from_recognizer(
        cls,
        recognizer: Recognizer,
        negative_labels: tuple[str, ...] = (),
        channel_names: tuple[str, ...] = (),
    ) -> Self:
        threshold = recognizer.priority_threshold
        ranking = Ranking.from_model(recognizer.info, negative_labels, threshold)
        return cls(recognizer.labels, ranking, channel_names)

    def get_speaker(self, channel: int, mixed: bool) -> str:
        if mixed:
            return MIXED_SPEAKER
        return self.channel_names[channel] if channel < len(self.channel_names) else ""


def resolve_path(name_or_path: str | None) -> str | None:
    """Make a path absolute, for workers in another directory. Bundled model names are unchanged."""
    if name_or_path and name_or_path not in BUNDLED_MODELS:
        return str(expand_user_path(name_or_path).absolute())
    return name_or_path


def resolve_channel(name_or_index: str | None, channel_names: tuple[str, ...]) -> int | None:
    """Return the index of the channel that --channel selects."""
    if name_or_index is None:
        return None
    if name_or_index.isdecimal():
        return int(name_or_index)
    folded_names = [name.casefold() for name in channel_names]
    if folded_names.count(name_or_index.casefold()) != 1:
        raise SerError(
            f"--channel {name_or_index}: give a number from 0, or a name that --names gives to one "
            "channel, as in --names customer,agent --channel customer"
        )
    return folded_names.index(name_or_index.casefold())


def resolve_first_speaker(speaker: str | None, channel_names: tuple[str, ...]) -> int | None:
    """Return the index in `channel_names` of the speaker that --first-speaker names."""
    if speaker is None:
        return None
    folded_names = [name.casefold() for name in channel_names]
    if len(folded_names) != 2 or folded_names.count(speaker.casefold()) != 1:
        raise SerError(
            f"--first-speaker {speaker}: give one of two names that --names gives, "
            "as in --names customer,agent --first-speaker agent"
        )
    return folded_names.index(speaker.casefold())
