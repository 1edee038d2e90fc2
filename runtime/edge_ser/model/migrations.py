"""The stored formats of models and profiles: versions, migrations and key names.

Reading applies one migration per version up to the current format, and then renames the stored
keys to the names that the code uses. Writing renames them back. A stored key never changes.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from edge_ser.dsp import framing
from edge_ser.errors import SerError
from edge_ser.typing import Array

MODEL_FORMAT = "edge-ser model"
MODEL_VERSION = 4
PROFILE_FORMAT = "edge-ser profile"
PROFILE_VERSION = 2
FRONT_END = {
    "rate": framing.SAMPLE_RATE,
    "frame": framing.FRAME_LENGTH,
    "hop": framing.HOP_LENGTH,
    "pre_emphasis": framing.PRE_EMPHASIS,
}
# The header fields and weights whose key in a file differs from their name in the code.
STORED_KEYS = {
    "neutral_mean": "neutral",
    "training_hashes": "heard",
    "has_ordinary_prior": "expects_ordinary_talk",
    "ramp_weights": "ramp_trust",
    "calibration_matrix": "readout",
    "split_features": "tested",
    "leaf_probabilities": "shares",
}
_NAMES_BY_STORED_KEY = {key: name for name, key in STORED_KEYS.items()}

Fields = dict[str, Any]


def _migrate_model_from_v1(header: Fields, weights: dict[str, Array]) -> None:
    """Format 1 had one prior, no dimensions, and a scalar inverse temperature as calibration."""
    header.update(dimensions=[], expects_ordinary_talk=False, even_threshold=None)
    header.update(ramp_seconds=[0.435, 1.1], ramp_trust=[0.05, 1.0])
    if weights:
        weights["readout"] = np.tile(np.eye(len(header["labels"])), 2) * weights.pop("sharpness")


def _migrate_model_from_v2(header: Fields, weights: dict[str, Array]) -> None:
    """Format 2 had no false-alarm table, and only an adapted model had a bias."""
    header.update(false_alarm_rate=None, ordinary_logits=[])
    if weights:
        weights["bias"] = weights.pop("adaptation_offset", np.zeros(weights["readout"].shape[1]))
        if header["classifier"] == "svm":
            weights.setdefault("widths", np.ones(1, np.float32))


def _migrate_model_from_v3(header: Fields, weights: dict[str, Array]) -> None:
    """Format 3 did not record the searches, and had no site baseline or local correction."""
    header.update(searches={}, priority_threshold=None)


# By the version that each one migrates from. They modify their arguments, and use stored keys.
MODEL_MIGRATIONS = {1: _migrate_model_from_v1, 2: _migrate_model_from_v2, 3: _migrate_model_from_v3}


def decode_model(
    header_json: str | bytes, stored_weights: Mapping[str, Array]
) -> tuple[Fields, dict[str, Array]]:
    """Return the header fields and weights in the current format. For ONNX, pass no weights."""
    stored_version, header = _decode_document(MODEL_FORMAT, MODEL_VERSION, header_json)
    weights = dict(stored_weights)
    for version in range(stored_version, MODEL_VERSION):
        MODEL_MIGRATIONS[version](header, weights)
    if (front_end := header.pop("front_end")) != FRONT_END:
        raise SerError(f"its front end is {front_end}, but this release has {FRONT_END}")
    return _rename_keys(header, _NAMES_BY_STORED_KEY), _rename_keys(weights, _NAMES_BY_STORED_KEY)


def encode_header(fields: Fields) -> str:
    stored_fields = {"front_end": FRONT_END, **_rename_keys(fields, STORED_KEYS)}
    return _encode_document(MODEL_FORMAT, MODEL_VERSION, stored_fields)


def encode_weights(weights: Mapping[str, Array]) -> dict[str, Array]:
    return _rename_keys(weights, STORED_KEYS)


def decode_profile(text: bytes) -> Fields:
    """Return a profile's fields in the current format."""
    stored_version, fields = _decode_document(PROFILE_FORMAT, PROFILE_VERSION, text)
    if stored_version == 1:  # Format 1 had only `features`, one speaker's neutral mean.
        fields.update(feature_names=[], groups=[], baseline=None)
    return fields


def encode_profile(fields: Fields) -> str:
    return _encode_document(PROFILE_FORMAT, PROFILE_VERSION, fields)


def _rename_keys(items: Mapping[str, Any], new_keys: Mapping[str, str]) -> Fields:
    return {new_keys.get(key, key): value for key, value in items.items()}


def _encode_document(format_name: str, version: int, fields: Fields) -> str:
    return json.dumps({"format": format_name, "version": version, **fields}, separators=(",", ":"))


def _decode_document(format_name: str, max_version: int, text: str | bytes) -> tuple[int, Fields]:
    fields = json.loads(text)
    if not isinstance(fields, dict) or fields.pop("format", None) != format_name:
        raise ValueError(f"format is not {format_name!r}")
    if (version := fields.pop("version")) > max_version:
        raise SerError(
            f"it has format version {version}, but this release reads up to {max_version}: "
            "upgrade edge-ser"
        )
    return version, fields
