"""Rebuild the bundled emotion models from the corpora under $SER_DATA.

    python -m tools.recipes.emotion_models [open] [large] [xl] [--without CORPUS]

Each model is written under --out, and replaces the bundled file. With --without, --copies or
--budget it is an experiment, and is written under --out only.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from edge_ser.cli.common import run_command
from edge_ser.corpus.clips import Clip
from edge_ser.io.files import write_atomically
from edge_ser.io.npz import BUNDLED_DIRECTORY
from edge_ser.model.licences import join_licences
from edge_ser.model.loading import Model, serialize_model
from edge_ser.typing import FloatArray
from edge_ser_train.augment.augmentations import (
    CLEAN,
    DEFAULT_AUGMENTATION_COUNT,
    build_training_augmentations,
)
from edge_ser_train.augment.recordings import load_recordings
from edge_ser_train.data.cache import get_data_directory
from edge_ser_train.data.corpus import Corpus
from edge_ser_train.data.extraction import extract_features
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.data.votes import attach_votes
from edge_ser_train.export.model_files import NPZ_FILE, export_classifier
from edge_ser_train.export.weights import extract_weights
from edge_ser_train.training.calibration import add_circumplex_valence
from edge_ser_train.training.config import TrainingConfig
from edge_ser_train.training.pipeline import fit_model
from edge_ser_train.training.targets import compute_dimension_targets, compute_soft_labels
from tools.benchmarks.field import calibrate_on_sources, score_ordinary_speech

# Each corpus, and the stride with which its clips are subsampled.
OPEN_STRIDES = {
    "cremad": 2,
    "emodb": 1,
    "banglaser": 1,
    "commonvoice": 1,
    "speechocean": 1,
    "librispeech": 1,
}
VOTES_FILE = "cremad-listener-votes.csv"
ENCODER_STRIDES = {"cremad": 4, "emodb": 1, "banglaser": 1, "commonvoice": 3, "speechocean": 4}
# On left-out corpora, Whisper's features need stronger regularisation than the default's.
ENCODER_PENALTY = 12.0


@dataclass(frozen=True)
class Recipe:
    strides: dict[str, int]
    config: TrainingConfig = field(default_factory=TrainingConfig)
    augmentation_count: int = DEFAULT_AUGMENTATION_COUNT


RECIPES = {
    "open": Recipe(OPEN_STRIDES, TrainingConfig(max_cost=0.9)),
    "large": Recipe(
        ENCODER_STRIDES, TrainingConfig("whisper-tiny", linear_penalty=ENCODER_PENALTY), 2
    ),
    "xl": Recipe(
        ENCODER_STRIDES, TrainingConfig("whisper-small4", linear_penalty=ENCODER_PENALTY), 1
    ),
}


def derive_ratings(clips: Sequence[Clip]) -> FloatArray:
    """Return the arousal and valence that training would derive, shape (clip_count, 2)."""
    labels = sorted({clip.label for clip in clips})
    return compute_dimension_targets(clips, labels, compute_soft_labels(clips, labels))[1]


def select_clips(corpora: Sequence[Corpus], recipe: Recipe, votes_path: Path) -> list[Clip]:
    """Return the training clips, with an arousal and a valence derived from listeners' votes.

    The votes are then dropped: as targets for the labels, they lower the recall of happiness and
    sadness, which listeners often hear as neutral.
    """
    if any(corpus.name == "cremad" for corpus in corpora):
        corpora = attach_votes(corpora, votes_path)
    clips = [clip for corpus in corpora for clip in corpus.clips[:: recipe.strides[corpus.name]]]
    # Only EmoDB has the label bored, in too few clips to learn it.
    clips = [clip for clip in clips if clip.label != "bored"]
    ratings = derive_ratings(clips)
    # Votes pull arousal towards neutral, but priority assumes the circumplex's full range.
    unvoted_ratings = derive_ratings([replace(clip, votes=()) for clip in clips])
    ratings[:, 0] *= np.linalg.norm(unvoted_ratings[:, 0]) / np.linalg.norm(ratings[:, 0])
    return [
        replace(clip, votes=(), arousal=arousal, valence=valence)
        for clip, (arousal, valence) in zip(clips, ratings.clip(-1, 1).tolist(), strict=True)
    ]


def build_model(
    name: str, recipe: Recipe, excluded_corpora: Sequence[str], output_directory: Path, jobs: int
) -> None:
    data_directory = get_data_directory()
    corpora = load_corpora(list(recipe.strides))
    corpora = [corpus for corpus in corpora if corpus.name not in excluded_corpora]
    clips = select_clips(corpora, recipe, data_directory / VOTES_FILE)
    rooms = load_recordings([data_directory / "rooms-measured"])
    augmentations = [CLEAN, *build_training_augmentations(recipe.augmentation_count, rooms=rooms)]
    table = extract_features(clips, recipe.config.feature_set, augmentations, jobs=jobs)
    with threadpool_limits(1):
        model = fit_model(clips, table, np.ones(len(clips), bool), recipe.config)
    # Training omits this term for rated clips, but these ratings are derived from categories.
    add_circumplex_valence(model.classifier.calibration_matrix, model.header.labels)
    licence = join_licences(corpus.licence for corpus in corpora)
    header = replace(model.header, name=name, licence=licence)
    # Read speech is calmer than conversation, so the false-alarm table comes from the latter.
    content = serialize_model(header, extract_weights(model.classifier, header.classifier))
    sources = score_ordinary_speech(Model.from_bytes(content), data_directory)
    header = calibrate_on_sources(header, sources)
    export_classifier(model.classifier, header, table.features, output_directory)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    parser.add_argument("--without", nargs="+", default=[], metavar="CORPUS")
    parser.add_argument("--copies", type=int, help="augmented copies per clip")
    parser.add_argument("--budget", type=int, help="evaluations for each of the two searches")
    parser.add_argument("--out", type=Path, default=Path("run"))
    parser.add_argument("--jobs", type=int, default=cpu_count())
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - RECIPES.keys():
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    for name in options.names:
        recipe = RECIPES[name]
        if options.copies is not None:
            recipe = replace(recipe, augmentation_count=options.copies)
        if (budget := options.budget) is not None:
            config = replace(recipe.config, selector_budget=budget, tuner_budget=budget)
            recipe = replace(recipe, config=config)
        output_directory = options.out / "-without-".join([name, *options.without])
        build_model(name, recipe, options.without, output_directory, options.jobs)
        if recipe is RECIPES[name] and not options.without:
            content = (output_directory / NPZ_FILE).read_bytes()
            write_atomically(BUNDLED_DIRECTORY / f"{name}.npz", content)
    return 0


if __name__ == "__main__":
    sys.exit(run_command("emotion_models", main))
