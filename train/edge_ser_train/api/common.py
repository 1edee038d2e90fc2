"""The steps that training, adaptation and evaluation share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from edge_ser.corpus.clips import Clip
from edge_ser.model.header import ModelInfo
from edge_ser_train.augment.augmentations import (
    Augmentation,
    build_training_augmentations,
)
from edge_ser_train.augment.recordings import Recordings, load_recordings
from edge_ser_train.data.named import NAMED_CORPORA
from edge_ser_train.training.folds import get_group
from edge_ser_train.training.pipeline import (
    TRAINING_HASH_DIGITS,
)
from edge_ser_train.validation import (
    OneOrMore,
    parse_integer,
    parse_paths,
)

MAX_COPIES = 50


@dataclass(frozen=True)
class AugmentationConfig:
    copies: int
    noises: Recordings
    rooms: Recordings

    def build_augmentations(self) -> list[Augmentation]:
        return build_training_augmentations(self.copies, self.noises, self.rooms)


def load_augmentation_config(copies: int, noise: OneOrMore, rooms: OneOrMore) -> AugmentationConfig:
    return AugmentationConfig(
        parse_integer("--copies", copies, 0, MAX_COPIES),
        load_recordings(parse_paths("--noise", noise)),
        load_recordings(parse_paths("--rooms", rooms)),
    )


def get_candidate_labels(clips: Sequence[Clip]) -> list[str]:
    """Restrict the forced choice to the clips' labels, unless there is only one."""
    labels = sorted({clip.label for clip in clips if not clip.ordinary} - {""})
    return labels if len(labels) > 1 else []


def describe_speaker_overlap(clips: Sequence[Clip], header: ModelInfo, subject: str) -> list[str]:
    """Return a warning if the model's training data includes any of the clips' speakers."""
    hashes, public_corpora = set(header.training_hashes), set(header.corpora) & set(NAMED_CORPORA)
    training_groups = set()
    for clip in clips:
        # Format 1 hashed the speaker's name instead of the audio.
        speaker_digest = hashlib.sha256((clip.speaker or clip.digest).encode()).hexdigest()
        clip_hashes = {clip.digest[:TRAINING_HASH_DIGITS], speaker_digest[:TRAINING_HASH_DIGITS]}
        if clip.corpus in public_corpora or clip_hashes & hashes:
            training_groups.add(get_group(clip))
    if not (overlap_count := sum(get_group(clip) in training_groups for clip in clips)):
        return []
    return [
        f"{subject} was trained on the speakers of {overlap_count} of these {len(clips)} clips, "
        "so its metrics do not apply to unseen speakers."
    ]
