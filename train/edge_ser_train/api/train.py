"""Training a new model, from corpora to its files and report."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from edge_ser.errors import SerError
from edge_ser.model.header import ClassifierKind
from edge_ser.results import Prior
from edge_ser_train.api.common import AugmentationConfig, load_augmentation_config
from edge_ser_train.augment.augmentations import DEFAULT_AUGMENTATION_COUNT
from edge_ser_train.evaluation.predictions import CLEAN_CONDITION, HeldOutPredictions, ModelResult
from edge_ser_train.evaluation.splits import Protocol, check_training_clips, make_splits
from edge_ser_train.experiment import Experiment, RunResult, prepare_experiment
from edge_ser_train.export.model_files import build_verified_files
from edge_ser_train.output_files import Command
from edge_ser_train.progress import track_stages
from edge_ser_train.training.config import TrainingConfig
from edge_ser_train.training.costs import load_cost_model
from edge_ser_train.training.pipeline import FittedModel, fit_model, list_stages
from edge_ser_train.validation import OneOrMore, parse_choice


def train_model(
    corpus: OneOrMore = (),
    *,
    ordinary: OneOrMore = (),
    out: str | Path = "run",
    name: str | None = None,
    labels: Sequence[str] = (),
    votes: str | Path | None = None,
    features: str = TrainingConfig.feature_set,
    classifier: str = TrainingConfig.classifier,
    selector: str = TrainingConfig.selector,
    tuner: str = TrainingConfig.tuner,
    selector_budget: int = TrainingConfig.selector_budget,
    tuner_budget: int = TrainingConfig.tuner_budget,
    max_cost: float = TrainingConfig.max_cost,
    max_features: int | None = None,
    seed: int = TrainingConfig.seed,
    copies: int = DEFAULT_AUGMENTATION_COUNT,
    noise: OneOrMore = (),
    rooms: OneOrMore = (),
    protocol: str = Protocol.SPEAKERS,
    conditions: Sequence[str] = (),
    test_noise: OneOrMore = (),
    test_rooms: OneOrMore = (),
    prior: str = Prior.ORDINARY,
    false_alarm_rate: float | None = None,
    feature_table: str | Path | None = None,
    jobs: int | None = None,
) -> RunResult:
    """Train a model, cross-validate it, and write its files and report, as `train-ser` does.

    Parameters
    ----------
    corpus : str, Path, or list of them
        Public corpora, as NAME or NAME=PATH; manifests; or directories with a subdirectory for
        each label.
    ordinary : str, Path, or list of them
        Directories or public corpora of unlabelled ordinary speech, which is treated as neutral.
    out : str or Path, default="run"
        The output directory. A different model in it is archived in `earlier/N`.
    name : str, optional
        The model's name in reports. The default is the name of `out`.
    labels : list of str, optional
        Use only the clips that have these labels.
    votes : str or Path, optional
        A CSV file of listeners' votes for each clip.
    features : str, default="voice2"
        A feature set, or several joined with "+".
    classifier : {"svm", "svc", "knn", "forest"}, default="svm"
        "svm" is a fixed-size least-squares SVM, and "svc" is scikit-learn's margin SVM. Only
        these two are tuned.
    selector : {"mde", "de", "sca", "bbo-pso", "random", "none"}, default="mde"
        The feature selection algorithm.
    tuner : {"im-bfoa", "bfoa", "pso", "grid", "random", "none"}, default="im-bfoa"
        The hyperparameter search algorithm.
    selector_budget, tuner_budget : int, default=2000 and 60
        The number of candidates that each search evaluates.
    max_cost : float, default=1.0
        The maximum prediction time, as a fraction of that with every feature.
    max_features : int, optional
        The number of features to keep. By default, a size penalty keeps at most half of them.
    seed : int, default=0
        On one machine, the same seed gives the same model for any `jobs`.
    copies : int, default=6
        The number of augmented copies of each clip, from 0 to 50.
    noise, rooms : str, Path, or list of them
        Recorded noises and impulse responses for augmentation, in addition to synthetic ones.
    protocol : {"speakers", "corpus", "shuffled"}, default="speakers"
        What the cross-validation holds out.
    conditions : list of str, optional
        Further test conditions: "telephone", "noise", "room", "quiet", "crop0.5", "crop1", "crop2".
    test_noise, test_rooms : str, Path, or list of them
        Recordings for the "noise" and "room" conditions. The defaults are under $SER_DATA.
    prior : {"ordinary", "even"}, default="ordinary"
        The class prior of the reported answers. UAR always uses the even prior.
    false_alarm_rate : float, optional
        The fraction of ordinary speech that gets an emotion, in the report and as the model's
        default. It is 0.1 unless specified, and needs a model that has `ordinary` speech.
    feature_table : str or Path, optional
        A CSV file to which each clip's features are written.
    jobs : int, optional
        The number of parallel jobs. The default is the number of cores.

    Returns
    -------
    RunResult
        `report` is the content of report.json, and `paths` lists the files written in `out`.
        `pipeline` holds the model's fitted scikit-learn estimators.

    Raises
    ------
    SerError
        If an argument or input is invalid, or an output would replace a user's file.
    """
    config = TrainingConfig(
        features,
        selector,
        tuner,
        classifier,
        selector_budget,
        tuner_budget,
        seed,
        max_cost,
        max_features,
    )
    config.check_feasible()
    protocol = parse_choice("--protocol", protocol, Protocol)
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
    return _run_training(experiment, config, augmentation, protocol, name)


def _run_training(
    experiment: Experiment,
    config: TrainingConfig,
    augmentation: AugmentationConfig,
    protocol: Protocol,
    name: str | None,
) -> RunResult:
    """Train a model for each split to compute the metrics, and a final model to export."""
    clips = experiment.clips
    check_training_clips(clips)
    has_ordinary_speech = any(clip.ordinary for clip in clips)
    if experiment.false_alarm_rate and not (
        has_ordinary_speech and config.classifier is ClassifierKind.SVM
    ):
        raise SerError("--false-alarm-rate needs --ordinary speech and --classifier svm")
    cv = make_splits(protocol, clips, experiment.get_test_only_corpora())
    test_tables = experiment.extract_test_tables(config.feature_set)
    train_table = experiment.extract_train_table(
        config.feature_set, augmentation.build_augmentations(), cv.final_train_mask
    )
    # Splits with the same training clips share one model.
    all_masks = [cv.final_train_mask, *(split.train_mask for split in cv.splits)]
    masks = {mask.tobytes(): mask for mask in all_masks}
    # Threads share `train_table`. One BLAS thread each makes the results independent of `jobs`.
    with threadpool_limits(1), track_stages(list_stages(config), len(masks)) as advance:
        results = Parallel(experiment.jobs, prefer="threads")(
            delayed(fit_model)(clips, train_table, mask, config, advance) for mask in masks.values()
        )
    models = dict(zip(masks, results, strict=True))
    labels = sorted({clip.label for clip in clips} - {""})
    held_out = HeldOutPredictions(clips, labels, experiment.prior)
    for split in cv.splits:
        model = models[split.train_mask.tobytes()]
        predict_outputs = model.classifier.predict_outputs
        header = experiment.apply_false_alarm_rate(model.header)
        held_out.add(predict_outputs, header, test_tables, split.test_mask, split.labels)

    model = models[cv.final_train_mask.tobytes()]
    header, warnings = experiment.finalize_header(model.header, name, labels)
    features = test_tables[CLEAN_CONDITION].features
    contents, max_difference = build_verified_files(model.classifier, header, features)
    experiment.output_directory.write_model(contents)
    result = experiment.write_report(
        [ModelResult(header.name, header, held_out)],
        cv.holdout,
        warnings=warnings,
        recipe={**asdict(config), "copies": augmentation.copies},
        back_end_difference=max_difference,
        **_describe_searches(model, config),
    )
    return replace(result, pipeline=model.classifier.pipeline)


def _describe_searches(model: FittedModel, config: TrainingConfig) -> dict[str, Any]:
    """Return the report's sections on the searches and on the prediction time."""
    sections: dict[str, Any] = {"searches": {}, "cost": None}
    for key, record in model.searches.items():
        sections[key] = record.summary | record.details
        name, result = record.summary["method"], record.result
        # "random" names both a selector and a tuner.
        name = f"{name} tuner" if name in sections["searches"] else name
        sections["searches"][name] = {
            "history": result.history,
            "operator_counts": result.operator_counts,
        }
    if cost_model := load_cost_model(config.feature_set, config.max_cost):
        mask = np.isin(range(len(model.header.feature_names)), model.header.columns)
        sections["cost"] = {"share": cost_model(mask)}
    return sections
