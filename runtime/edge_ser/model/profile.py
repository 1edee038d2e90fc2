"""Profiles: what enrolment learnt about a household or a site, independently of any one model."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path, read_bounded, write_atomically
from edge_ser.model.aggregation import Baseline, ClipGroup
from edge_ser.model.header import ModelInfo
from edge_ser.model.migrations import Fields, decode_profile, encode_profile
from edge_ser.typing import FloatArray

# Enough for full groups and a baseline with two feature sets. Parsed JSON can take 30 times this.
MAX_PROFILE_BYTES = 10 << 20
MAX_STORED_ROWS = 512
# The fraction of a model's features that a format 1 profile must contain.
MIN_FEATURE_COVERAGE = 1 / 3


@dataclass(frozen=True, eq=False)
class Profile:
    """The result of `Recognizer.enrol`. It contains no audio, and no single clip's features.

    Attributes
    ----------
    features : dict of str to float
        Only from format 1: one speaker's mean over neutral speech, by feature name.
    feature_names : list of str
        The order of the feature vectors in `groups` and `baseline`.
    groups : list of ClipGroup
        The labelled clips, as means of at least two.
    baseline : Baseline or None
        A summary of the site's ordinary speech.
    """

    features: dict[str, float] = field(default_factory=dict)
    feature_names: list[str] = field(default_factory=list)
    groups: list[ClipGroup] = field(default_factory=list)
    baseline: Baseline | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and self.to_bytes() == other.to_bytes()

    def to_bytes(self) -> bytes:
        """Return the content of the profile's file."""
        fields = vars(self) | {
            "groups": [_encode_arrays(group) for group in self.groups],
            "baseline": self.baseline and _encode_arrays(self.baseline),
        }
        return encode_profile(fields).encode()

    def save(self, path: str | Path) -> None:
        """Write the profile as JSON. A new file is readable only by its owner.

        Parameters
        ----------
        path : str or Path
            The destination, which is replaced atomically.
        """
        if len(content := self.to_bytes()) > MAX_PROFILE_BYTES:
            raise SerError(f"{path}: the profile would exceed {MAX_PROFILE_BYTES >> 20} MB")
        write_atomically(expand_user_path(path), content, private=True)

    @classmethod
    def load(cls, path: str | Path) -> "Profile":
        """Read a file that `save` wrote. Raise SerError for any other file."""
        content = read_bounded(expand_user_path(path), MAX_PROFILE_BYTES)
        try:
            fields = decode_profile(content)
            names = [str(name) for name in fields["feature_names"]]
            if len(fields["groups"]) > MAX_STORED_ROWS:
                raise ValueError(f"groups has over {MAX_STORED_ROWS} entries")
            return cls(
                _decode_numbers(fields["features"]),
                names,
                [_decode_group(group, len(names)) for group in fields["groups"]],
                _decode_baseline(fields["baseline"], len(names)) if fields["baseline"] else None,
            )
        except SerError as error:
            raise SerError(f"{path}: {error}") from error
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise SerError(f"{path}: damaged, or not a profile made by ser-enrol") from error

    def is_compatible(self, info: ModelInfo) -> bool:
        if self.feature_names:
            return set(self.feature_names) >= {info.feature_names[i] for i in info.columns}
        # Format 1 stored every feature of its set, so a model's mask cannot disqualify it.
        is_covered = np.array([name in self.features for name in info.feature_names])
        return bool(max(is_covered.mean(), is_covered[info.columns].mean()) >= MIN_FEATURE_COVERAGE)

    def align_features(self, feature_names: Sequence[str]) -> "Profile":
        """Return the profile with its vectors in another order. Missing features are 0."""
        positions = {name: index for index, name in enumerate(self.feature_names)}
        indices = np.array([positions.get(name, -1) for name in feature_names])

        def align_array(features: FloatArray) -> FloatArray:
            return np.where(indices >= 0, features[..., indices], 0)

        groups = [replace(group, features=align_array(group.features)) for group in self.groups]
        if baseline := self.baseline:
            baseline = replace(baseline, features=align_array(baseline.features))
        return replace(self, feature_names=list(feature_names), groups=groups, baseline=baseline)

    def compute_feature_shift(self, info: ModelInfo) -> FloatArray:
        """Return the vector that format 1 subtracts from features. It is 0 for missing ones."""
        shift = np.zeros(len(info.feature_names), np.float32)
        for column, neutral_mean in zip(info.columns, info.neutral_mean, strict=True):
            speaker_mean = self.features.get(info.feature_names[column], neutral_mean)
            shift[column] = (speaker_mean - neutral_mean) * info.enrolment_gain
        return shift


def _encode_arrays(record: ClipGroup | Baseline) -> Fields:
    """Return the record's fields, with each array as Base64 of little-endian float32."""
    return {
        name: base64.b64encode(value.astype("<f4").tobytes()).decode()
        if isinstance(value, np.ndarray)
        else value
        for name, value in vars(record).items()
    }


def _decode_array(text: str, *shape: int) -> FloatArray:
    array = np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(shape)
    if not array.size or not np.isfinite(array).all():
        raise ValueError("an array is empty or contains a non-finite value")
    return array.astype(np.float32)


def _decode_numbers(stored: dict[str, Any]) -> dict[str, float]:
    numbers = {name: float(value) for name, value in stored.items()}
    if not np.isfinite(list(numbers.values())).all():
        raise ValueError("a value is not finite")
    return numbers


def _decode_group(fields: Fields, feature_count: int) -> ClipGroup:
    if not (hashes := [str(digest) for digest in fields["clip_hashes"]]):
        raise ValueError("clip_hashes is empty")
    features = _decode_array(fields["features"], feature_count)
    return ClipGroup(str(fields["label"]), features, hashes, _decode_numbers(fields["ratings"]))


def _decode_baseline(fields: Fields, feature_count: int) -> Baseline:
    features = _decode_array(fields["features"], -1, feature_count)
    if len(features) > MAX_STORED_ROWS:
        raise ValueError(f"baseline has over {MAX_STORED_ROWS} rows")
    residuals = _decode_array(fields["logit_residuals"], len(features), -1)
    if not 0 < (duration_seconds := float(fields["duration_seconds"])) < np.inf:
        raise ValueError(f"duration_seconds is {duration_seconds}")
    return Baseline(features, residuals, str(fields["model_checksum"]), duration_seconds)
