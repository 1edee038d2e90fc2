"""The record that every reader returns, and the shared label vocabulary."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from edge_ser.raw_format import RawFormat
from edge_ser.results import DIMENSIONS

EMOTIONS = ("angry", "bored", "calm", "disgust", "fearful", "happy", "neutral", "sad", "surprised")

# Inflections only, no synonyms: a user may distinguish "joy" from "happy".
_EMOTION_BY_INFLECTION = {
    "anger": "angry",
    "boredom": "bored",
    "calmness": "calm",
    "disgusted": "disgust",
    "fear": "fearful",
    "happiness": "happy",
    "sadness": "sad",
    "surprise": "surprised",
}
# IEMOCAP and CREMA-D abbreviate to three letters, which is the shortest unambiguous prefix.
_EMOTION_BY_PREFIX = {
    word[:length]: _EMOTION_BY_INFLECTION.get(word, word)
    for word in (*EMOTIONS, *_EMOTION_BY_INFLECTION)
    for length in range(3, len(word) + 1)
}

SkippedFile = tuple[Path, str]  # the path and the reason
Votes = tuple[tuple[str, float], ...]  # each label and its listeners' vote count


@dataclass(frozen=True)
class Clip:
    """One labelled utterance: an entire file, or its span from `start` to `end` in seconds."""

    path: Path
    label: str  # empty if the clip has only an arousal or valence rating
    speaker: str | None  # such as "ravdess/07", or "own/anna" for any manifest
    corpus: str
    start: float | None = None
    end: float | None = None
    fold: int | None = None  # from the corpus's published protocol, or from the manifest
    digest: str = ""  # of the samples and sample rate that `read_clip` returns
    channel: int | None = None  # zero-based; None downmixes all channels
    arousal: float | None = None  # from -1 to 1
    valence: float | None = None  # from -1 to 1
    ordinary: bool = False  # unlabelled ordinary speech, treated as neutral
    intensity: int = 0  # acted intensity: -1 low, 0 normal, 1 high
    votes: Votes = ()
    level_db: float | None = None  # active speech level, if the corpus is not level-normalised
    raw_format: RawFormat | None = None  # applies only if the file has no header

    @property
    def ratings(self) -> dict[str, float]:
        return {name: value for name in DIMENSIONS if (value := getattr(self, name)) is not None}


def describe_skipped_clip(clip: Clip, reason: str) -> SkippedFile:
    """Return the clip's path and `reason`, prefixed with its span if it has one."""
    if clip.start is None and clip.end is None:
        return clip.path, reason
    end = "the end" if clip.end is None else f"{clip.end:.10g} s"
    return clip.path, f"from {clip.start or 0:.10g} s to {end}: {reason}"


def normalize_text(text: str) -> str:
    """Normalise case, white space and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def normalize_label(text: str) -> str:
    """Return the canonical spelling of an emotion, or any other label in lower case."""
    label = normalize_text(text)
    return _EMOTION_BY_PREFIX.get(label.removesuffix("."), label)
