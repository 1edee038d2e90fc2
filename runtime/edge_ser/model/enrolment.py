"""Building a profile from recordings, and measuring what it gains on them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_ser.corpus.clips import normalize_label
from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.model.adaptation import Adapter, Parameters
from edge_ser.model.aggregation import (
    MIN_GROUP_CLIPS,
    ClipGroup,
    aggregate_groups,
    summarise_recording,
)
from edge_ser.model.decision import DecisionRule
from edge_ser.model.header import ModelInfo
from edge_ser.model.loading import Model
from edge_ser.model.outputs import apply_activations
from edge_ser.model.profile import Profile
from edge_ser.results import UNCERTAIN
from edge_ser.typing import FloatArray
from edge_ser.vad.stream import detect_speech

MIN_ENROLMENT_SECONDS = 2.5
# This also catches misspellings.
MIN_NEW_LABEL_CLIPS = 5
MAX_LABEL_COUNT = 50
HASH_DIGITS = 10
FOLD_COUNT = 6


class LabelledRecording(NamedTuple):
    """`features` and `durations_seconds` have a row for each segment."""

    name: str
    label: str
    features: FloatArray
    durations_seconds: FloatArray
    digest: str
    ratings: dict[str, float]

    def list_clips(self) -> list[ClipGroup]:
        return summarise_recording(
            self.label, self.features, self.durations_seconds, self.digest, self.ratings
        )


class Outcome(NamedTuple):
    """A recording's predicted label with default settings: without a profile, and held out."""

    recording: LabelledRecording
    before: str
    after: str


class Enrolment:
    """Collects labelled and ordinary speech for a new profile, or to extend `profile`."""

    def __init__(
        self,
        model: Model,
        extract_features: Callable[[Segment], FloatArray],
        profile: Profile | None = None,
    ) -> None:
        self._extract_features = extract_features
        self._adapter = Adapter(model)
        self._info = model.info
        # A format 1 profile is one speaker's offset, so other audio cannot be added to it.
        self._profile = profile if profile and profile.feature_names else Profile()
        if self._profile.feature_names not in ([], self._info.feature_names):
            raise SerError("the profile was made for a model with other features")
        self._labels_by_hash = {
            digest: group.label for group in self._profile.groups for digest in group.clip_hashes
        }
        self.recordings: list[LabelledRecording] = []
        self.duplicate_count, self.ordinary_seconds = 0, 0.0
        self._ordinary_features: list[FloatArray] = []
        self._ordinary_durations: list[float] = []

    def add_recording(
        self,
        samples: ArrayLike,
        rate: float,
        label: str,
        name: str,
        ratings: dict[str, float] | None = None,
    ) -> bool:
        """Add a labelled recording unless it is already enrolled. Return whether it has speech."""
        if not isinstance(label, str) or (label := normalize_label(label)) == UNCERTAIN:
            raise SerError(f"{name}: the label must be an emotion, not {label!r}")
        if not (segments := detect_speech(samples, rate)):
            return False
        digest = _hash_samples(samples)
        if digest in self._labels_by_hash:
            if (enrolled_label := self._labels_by_hash[digest]) != label:
                raise SerError(
                    f"{name}: is labelled {label}, but the same audio is already enrolled as "
                    f"{enrolled_label}. Remove one of them, or start a new profile"
                )
            self.duplicate_count += 1
            return True
        self._labels_by_hash[digest] = label
        features = np.array([self._extract_features(segment) for segment in segments])
        durations = np.array([segment.duration_seconds for segment in segments])
        self.recordings.append(
            LabelledRecording(name, label, features, durations, digest, ratings or {})
        )
        return True

    def add_ordinary_features(self, features: FloatArray, duration_seconds: float) -> None:
        self._ordinary_features.append(features)
        self._ordinary_durations.append(duration_seconds)
        self.ordinary_seconds += duration_seconds

    def add_ordinary_segments(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            self.add_ordinary_features(self._extract_features(segment), segment.duration_seconds)

    def build_profile(self, *, with_baseline: bool = False) -> Profile:
        """Return the profile. With `with_baseline`, the ordinary speech replaces its baseline."""
        baseline = self._profile.baseline
        if with_baseline:
            features, durations = self._ordinary_features, self._ordinary_durations
            baseline = self._adapter.summarise_site(np.array(features), np.array(durations))
        speech_seconds = sum(item.durations_seconds.sum() for item in self.recordings)
        if speech_seconds < MIN_ENROLMENT_SECONDS and not (baseline or self._profile.groups):
            raise SerError(
                f"enrolment needs at least {MIN_ENROLMENT_SECONDS} s of speech, but detected "
                f"{speech_seconds:.1f} s: record three or four sentences"
            )
        clips = self._list_clips(self.recordings)
        check_new_labels(
            self._info, Counter(clip.label for clip in clips for _ in clip.clip_hashes)
        )
        if not (groups := aggregate_groups(clips)) and not baseline:
            raise SerError(describe_omitted_labels(sorted({clip.label for clip in clips})))
        return Profile({}, self._info.feature_names, groups, baseline)

    def list_omitted_labels(self, profile: Profile) -> list[str]:
        """Return the new recordings' labels that `profile` lacks, because they have one clip."""
        labels = {recording.label for recording in self.recordings}
        return sorted(labels - {group.label for group in profile.groups})

    def cross_validate(self, profile: Profile) -> list[Outcome]:
        """Predict each new recording with `profile`, rebuilt without it and a few others."""
        labels = {group.label for group in profile.groups} - {""}
        recordings = [recording for recording in self.recordings if recording.label in labels]
        recordings.sort(key=lambda recording: recording.label)
        outcomes: list[Outcome] = []
        for fold in range(min(FOLD_COUNT, len(recordings))):
            train = [item for index, item in enumerate(recordings) if index % FOLD_COUNT != fold]
            test = recordings[fold::FOLD_COUNT]
            model = self._adapter.adapt(aggregate_groups(self._list_clips(train)), profile.baseline)
            before, after = self._predict(self._adapter.base, test), self._predict(model, test)
            outcomes += map(Outcome, test, before, after)
        return outcomes

    def _list_clips(self, recordings: Sequence[LabelledRecording]) -> list[ClipGroup]:
        """Return the stored groups and the new clips. A lone recording's segments are its clips."""
        clips = [
            *self._profile.groups,
            *(clip for item in recordings for clip in item.list_clips()),
        ]
        if len(clips) == len(recordings) == 1:
            item = recordings[0]
            return [
                ClipGroup(item.label, row, [item.digest], item.ratings) for row in item.features
            ]
        return clips

    def _predict(self, model: Parameters, recordings: Sequence[LabelledRecording]) -> list[str]:
        rule, labels = DecisionRule(model.info), []
        for recording in recordings:
            logits = model.compute_logits(self._adapter.standardise(recording.features))
            outputs = apply_activations(logits, model.info.layout)
            labels.append(rule.predict(outputs, recording.durations_seconds.tolist()).label)
        return labels


def _hash_samples(samples: ArrayLike) -> str:
    import hashlib  # It loads OpenSSL, which prediction does not need.

    return hashlib.sha256(np.asarray(samples, np.float32).tobytes()).hexdigest()[:HASH_DIGITS]


def describe_omitted_labels(labels: Sequence[str]) -> str:
    return (
        f"there is only one clip of {', '.join(map(repr, labels))}. A label needs at least "
        f"{MIN_GROUP_CLIPS}, so that no single clip's features are stored"
    )


def check_new_labels(info: ModelInfo, counts: Counter[str]) -> None:
    """Raise SerError unless every label that the model lacks has enough clips to learn it."""
    new_labels = sorted(counts.keys() - {*info.labels, ""})
    label_count = len(info.labels) + len(new_labels)
    if label_count == 1 or label_count > MAX_LABEL_COUNT:
        raise SerError(
            f"a model needs 2 to {MAX_LABEL_COUNT} labels, and this one would have {label_count}"
        )
    rare = [
        f"{label!r} has {counts[label]}"
        for label in new_labels
        if counts[label] < MIN_NEW_LABEL_CLIPS
    ]
    if rare:
        raise SerError(
            f"a new label needs at least {MIN_NEW_LABEL_CLIPS} clips, but {', '.join(rare)}. "
            f"Add clips, or use the model's labels: {', '.join(info.labels)}"
        )
