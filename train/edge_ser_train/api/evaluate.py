"""Evaluating stored models on the same clips."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_ser.corpus.clips import Clip
from edge_ser.errors import SerError
from edge_ser.model.header import ModelInfo
from edge_ser.model.licences import print_licence_notice
from edge_ser.model.loading import DEFAULT_MODEL
from edge_ser.recognizer import Recognizer
from edge_ser.results import DIMENSIONS, Prior
from edge_ser_train.api.common import describe_speaker_overlap, get_candidate_labels
from edge_ser_train.evaluation.comparison import compare_models
from edge_ser_train.evaluation.predictions import (
    HeldOutPredictions,
    ModelResult,
    map_rows,
)
from edge_ser_train.evaluation.splits import (
    Holdout,
)
from edge_ser_train.experiment import Experiment, RunResult, prepare_experiment
from edge_ser_train.output_files import Command
from edge_ser_train.validation import (
    OneOrMore,
    parse_fraction,
    parse_path,
    parse_strings,
)


def evaluate_models(
    models: OneOrMore = DEFAULT_MODEL,
    corpus: OneOrMore = (),
    *,
    ordinary: OneOrMore = (),
    out: str | Path = "evaluation",
    labels: Sequence[str] = (),
    profile: str | Path | None = None,
    threshold: float | None = None,
    conditions: Sequence[str] = (),
    test_noise: OneOrMore = (),
    test_rooms: OneOrMore = (),
    prior: str = Prior.ORDINARY,
    false_alarm_rate: float | None = None,
    jobs: int | None = None,
) -> RunResult:
    """Evaluate stored models on the same clips and write a report, as `ser-eval` does.

    Parameters
    ----------
    models : str, Path, or list of them, default="open"
        Bundled models' names, or model files. Each is compared with the first.
    corpus, ordinary, labels
        The clips, as in `train_model`.
    out : str or Path, default="evaluation"
        The output directory.
    profile : str or Path, optional
        A profile written by `ser-enrol`.
    threshold : float, optional
        The minimum confidence of an answer, from 0 to 1. The default is stored in each model.
    conditions, test_noise, test_rooms, prior, false_alarm_rate, jobs
        As in `train_model`.

    Returns
    -------
    RunResult
        The report has the last model's metrics and, for several models, the key "comparison".

    Raises
    ------
    SerError
        If an argument or input is invalid, or an output would replace a user's file.
    """
    if not (model_names := parse_strings("--model", models)):
        raise SerError("--model needs at least one model")
    if threshold is not None:
        threshold = parse_fraction("--threshold", threshold)
    profile_path = None if profile is None else parse_path("--profile", profile)
    if false_alarm_rate is not None:
        false_alarm_rate = parse_fraction("--false-alarm-rate", false_alarm_rate)
    recognizers = {
        name: Recognizer(
            name,
            profile=profile_path,
            threshold=threshold,
            prior=prior,
            false_alarm_rate=false_alarm_rate,
        )
        for name in model_names
    }
    for recognizer in recognizers.values():
        print_licence_notice(recognizer.info)
    experiment = prepare_experiment(
        Command.EVALUATE,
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
    )
    return _run_evaluation(experiment, recognizers)


def _run_evaluation(experiment: Experiment, recognizers: Mapping[str, Recognizer]) -> RunResult:
    """Evaluate stored models, keyed by name, on the labels that they and the clips all have."""
    headers = [recognizer.info for recognizer in recognizers.values()]
    is_comparison = len(headers) > 1
    subject = "every model" if is_comparison else "the model"
    clip_labels = {clip.label for clip in experiment.clips} - {""}
    labels = [label for label in headers[-1].labels if all(label in h.labels for h in headers)]
    clips = [
        clip if clip.label in labels else replace(clip, label="")
        for clip in experiment.clips
        if clip.label in labels or all(_has_rating(clip, header) for header in headers)
    ]
    if not clips:
        dimensions = [name for name in DIMENSIONS if all(name in h.dimensions for h in headers)]
        targets = ", ".join(labels + dimensions)
        raise SerError(f"no clip has a label or rating that {subject} predicts: {targets}")
    experiment = replace(experiment, clips=clips)
    feature_sets = {header.feature_set for header in headers}
    test_tables = {name: experiment.extract_test_tables(name) for name in feature_sets}

    results, warnings = [], []
    for name, recognizer in recognizers.items():
        header = replace(recognizer.info, threshold=recognizer.threshold, even_threshold=None)
        header = experiment.apply_false_alarm_rate(header)
        held_out = HeldOutPredictions(clips, header.labels, recognizer.prior)
        held_out.add(
            map_rows(recognizer.compute_outputs),
            header,
            test_tables[header.feature_set],
            np.ones(len(clips), bool),
            get_candidate_labels(clips),
        )
        results.append(ModelResult(name, header, held_out))
        model_title = f"The model {name}" if is_comparison else "The model"
        warnings += describe_speaker_overlap(clips, header, model_title)
    if warnings and is_comparison:
        holdout = Holdout.TRAINING_SPEAKERS_OF_ANY_MODEL
    elif warnings:
        holdout = Holdout.TRAINING_SPEAKERS
    elif all(clip.speaker for clip in clips):
        holdout = Holdout.UNSEEN_SPEAKERS
    else:
        holdout = Holdout.UNKNOWN_SPEAKERS
    if unknown_labels := sorted(clip_labels - set(labels)):
        warnings.append(f"Left out, as not labels of {subject}: {', '.join(unknown_labels)}.")
    sections = {"comparison": compare_models(results)} if is_comparison else {}
    return experiment.write_report(results, holdout, warnings=warnings, **sections)


def _has_rating(clip: Clip, header: ModelInfo) -> bool:
    return any(getattr(clip, name) is not None for name in header.dimensions)
