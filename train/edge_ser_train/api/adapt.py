"""Adapting a stored model, and comparing the result with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from edge_ser.corpus.clips import Clip
from edge_ser.errors import SerError
from edge_ser.model.adaptation import Adapter, Parameters
from edge_ser.model.aggregation import (
    MIN_GROUP_CLIPS,
    ClipGroup,
    aggregate_groups,
    summarise_recording,
)
from edge_ser.model.classifiers import build_output_function
from edge_ser.model.decision import DecisionRule
from edge_ser.model.enrolment import check_new_labels, describe_omitted_labels
from edge_ser.model.header import ModelInfo
from edge_ser.model.licences import print_licence_notice
from edge_ser.model.loading import load_npz_model
from edge_ser.recognizer import Recognizer
from edge_ser.results import Prior
from edge_ser.typing import BoolArray
from edge_ser_train.api.common import (
    AugmentationConfig,
    describe_speaker_overlap,
    get_candidate_labels,
    load_augmentation_config,
)
from edge_ser_train.augment.augmentations import DEFAULT_AUGMENTATION_COUNT
from edge_ser_train.data.extraction import FeatureTable
from edge_ser_train.evaluation.comparison import compare_models, format_verdict
from edge_ser_train.evaluation.predictions import HeldOutPredictions, ModelResult, map_rows
from edge_ser_train.evaluation.splits import Holdout, Protocol, make_splits
from edge_ser_train.experiment import Experiment, RunResult, prepare_experiment
from edge_ser_train.export.model_files import build_model_files
from edge_ser_train.output_files import Command
from edge_ser_train.progress import track_progress
from edge_ser_train.training.pipeline import MAX_TRAINING_HASHES, TRAINING_HASH_DIGITS
from edge_ser_train.validation import OneOrMore, parse_choice, parse_paths, parse_string

# Fewer clips would leave a cross-validation fold without a group to learn from.
MIN_CLIP_COUNT = MIN_GROUP_CLIPS + 1
# So few named speakers are presumably those who will speak to the model.
MAX_HOUSEHOLD_SIZE = 8
TEST_SETS = {
    Holdout.SHUFFLED: "other clips of the same speakers",
    Holdout.UNSEEN_CLIPS: "other recordings",
    Holdout.UNSEEN_CORPUS: "an unseen corpus",
}


def adapt_model(
    base: str | Path,
    corpus: OneOrMore = (),
    *,
    ordinary: OneOrMore = (),
    out: str | Path = "run",
    name: str | None = None,
    labels: Sequence[str] = (),
    votes: str | Path | None = None,
    copies: int | None = None,
    noise: OneOrMore = (),
    rooms: OneOrMore = (),
    protocol: str | None = None,
    conditions: Sequence[str] = (),
    test_noise: OneOrMore = (),
    test_rooms: OneOrMore = (),
    prior: str = Prior.ORDINARY,
    false_alarm_rate: float | None = None,
    feature_table: str | Path | None = None,
    jobs: int | None = None,
) -> RunResult:
    """Adapt a model to a few clips and compare it with the original, as `train-ser --from` does.

    Parameters
    ----------
    base : str or Path
        A bundled model's name, or a model.npz file.
    corpus, ordinary, labels, votes
        The clips, as in `train_model`. A label needs 2 clips, and a new label 5.
    out, name, feature_table
        The outputs, as in `train_model`.
    copies : int, optional
        The number of augmented copies of each clip. The default is 0, or 6 with `noise` or `rooms`.
    protocol : str, optional
        As in `train_model`. By default, a household of up to 8 named speakers is tested on their
        own other clips ("shuffled"), and any other corpus on unseen speakers ("speakers").
    noise, rooms, conditions, test_noise, test_rooms, prior, false_alarm_rate, jobs
        As in `train_model`.

    Returns
    -------
    RunResult
        As from `train_model`. The report also has the keys "comparison" and "verdict".

    Raises
    ------
    SerError
        If an argument or input is invalid, or an output would replace a user's file.
    """
    if protocol is not None:
        protocol = parse_choice("--protocol", protocol, Protocol)
    base = parse_string("--from", base)
    adapter = Adapter(load_npz_model(base))
    Recognizer(base)  # This raises if this release cannot compute the model's features.
    print_licence_notice(adapter.base.info)
    noise, rooms = parse_paths("--noise", noise), parse_paths("--rooms", rooms)
    if copies is None:
        copies = DEFAULT_AUGMENTATION_COUNT if noise or rooms else 0
    augmentation = load_augmentation_config(copies, noise, rooms)
    experiment = prepare_experiment(
        Command.TRAIN,
        corpus=corpus,
        ordinary=ordinary,
        out=out,
        labels=labels,
        conditions=conditions,
        test_noise=test_noise,
        test_rooms=test_rooms,
        prior=prior,
        false_alarm_rate=false_alarm_rate,
        jobs=jobs,
        votes=votes,
        feature_table=feature_table,
        training_recordings=augmentation.noises + augmentation.rooms,
    )
    protocol = protocol or _choose_protocol(experiment.clips)
    return _run_adaptation(experiment, adapter, augmentation, protocol, name)


def _choose_protocol(clips: Sequence[Clip]) -> Protocol:
    labelled_clips = [clip for clip in clips if not clip.ordinary]
    speakers = {clip.speaker for clip in labelled_clips}
    is_household = all(speakers) and 0 < len(speakers) <= MAX_HOUSEHOLD_SIZE
    has_folds = any(clip.fold is not None for clip in labelled_clips)
    return Protocol.SHUFFLED if is_household and not has_folds else Protocol.SPEAKERS


def _list_clip_groups(
    clips: Sequence[Clip], table: FeatureTable, train_mask: BoolArray
) -> list[ClipGroup]:
    """Return a group for each labelled or rated clip in `train_mask`, and for each copy of it."""
    groups = []
    keys = np.column_stack((table.clip_indices, table.augmentation_indices))
    starts = np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(axis=1))
    for start, stop in pairwise([*starts, len(keys)]):
        clip = clips[clip_index := table.clip_indices[start]]
        if train_mask[clip_index] and not clip.ordinary:
            features, durations = table.features[start:stop], table.duration_seconds[start:stop]
            groups += summarise_recording(
                clip.label, features, durations, clip.digest, clip.ratings
            )
    return groups


def _adapt_to_clips(
    adapter: Adapter, clips: Sequence[Clip], table: FeatureTable, train_mask: BoolArray
) -> Parameters:
    """Return the adapted model. Clips outside `train_mask` have no influence on it."""
    baseline, is_ordinary = None, np.array([clip.ordinary for clip in clips])
    if is_ordinary.any():
        is_clean = table.augmentation_indices == 0
        site = table[(is_ordinary & train_mask)[table.clip_indices] & is_clean]
        try:
            baseline = adapter.summarise_site(site.features, site.duration_seconds)
        except SerError as error:
            raise SerError(f"--ordinary, outside a test fold: {error}, in several files") from error
    return adapter.adapt(aggregate_groups(_list_clip_groups(clips, table, train_mask)), baseline)


def _record_provenance(header: ModelInfo, clips: Sequence[Clip]) -> ModelInfo:
    new_hashes = sorted({clip.digest[:TRAINING_HASH_DIGITS] for clip in clips})
    hashes = list(dict.fromkeys(new_hashes + header.training_hashes))[:MAX_TRAINING_HASHES]
    corpora = sorted({*header.corpora, *(clip.corpus for clip in clips)})
    return replace(header, corpora=corpora, training_hashes=sorted(hashes))


def _run_adaptation(
    experiment: Experiment,
    adapter: Adapter,
    augmentation: AugmentationConfig,
    protocol: str,
    name: str | None,
) -> RunResult:
    """Adapt the model for each split to compare it with the result, and once more to export."""
    clips, base = experiment.clips, adapter.base.info
    if len(clips) < MIN_CLIP_COUNT:
        raise SerError(f"adaptation needs at least {MIN_CLIP_COUNT} clips, got {len(clips)}")
    clip_counts = Counter(clip.label for clip in clips if not clip.ordinary)
    check_new_labels(base, clip_counts)
    cv = make_splits(protocol, clips, experiment.get_test_only_corpora(), min_label_count=0)
    test_tables = experiment.extract_test_tables(base.feature_set)
    train_table = experiment.extract_train_table(
        base.feature_set, augmentation.build_augmentations(), cv.final_train_mask
    )
    clip_labels = {clip.label for clip in clips} - {""}
    labels = sorted({*base.labels, *clip_labels})
    before = HeldOutPredictions(clips, labels, experiment.prior)
    after = HeldOutPredictions(clips, labels, experiment.prior)
    with threadpool_limits(1):
        header, weights = _adapt_to_clips(adapter, clips, train_table, cv.final_train_mask)
        if "centres" not in weights and not any(clip.ordinary for clip in clips):
            raise SerError(f"no label has {MIN_GROUP_CLIPS} clips with speech: add clips")
        for split in track_progress(cv.splits, len(cv.splits), "Adapting"):
            candidate_labels = split.labels or get_candidate_labels(clips)
            adapted = _adapt_to_clips(adapter, clips, train_table, split.train_mask)
            for held_out, model in ((before, adapter.base), (after, adapted)):
                # Only a baseline gives an uncalibrated base model a false-alarm rate.
                is_calibrated = model.info.false_alarm_rate is not None
                info = (
                    experiment.apply_false_alarm_rate(model.info) if is_calibrated else model.info
                )
                predict_outputs = map_rows(build_output_function(*model))
                held_out.add(predict_outputs, info, test_tables, split.test_mask, candidate_labels)
    header = _record_provenance(header, list(compress(clips, cv.final_train_mask)))
    header, warnings = experiment.finalize_header(header, name, labels)
    experiment.output_directory.write_model(build_model_files(header, weights))

    results = [ModelResult("base", base, before), ModelResult("adapted", header, after)]
    comparison = compare_models(results)
    if omitted_labels := sorted(
        label for label, count in clip_counts.items() if count < MIN_GROUP_CLIPS
    ):
        warnings.append(f"Left out: {describe_omitted_labels(omitted_labels)}.")
    if new_labels := sorted(set(header.labels) - set(base.labels)):
        warnings.append(f"The comparison leaves out the new labels: {', '.join(new_labels)}.")
    if untested_labels := sorted(set(labels) - clip_labels):
        warnings.append(f"No clip tests these labels of the model: {', '.join(untested_labels)}.")
    rate = DecisionRule(header, experiment.prior).false_alarm_rate
    return experiment.write_report(
        results,
        cv.holdout,
        comparison=comparison,
        verdict=format_verdict(
            comparison, header, rate, TEST_SETS.get(cv.holdout, cv.holdout.value)
        ),
        warnings=describe_speaker_overlap(clips, base, "The base model") + warnings,
        recipe={"from": base.name, "copies": augmentation.copies},
    )
