"""The inputs, feature extraction and report that training, adaptation and evaluation share."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, product
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

from edge_ser.corpus.clips import Clip, normalize_label
from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path
from edge_ser.model.decision import DecisionRule, check_false_alarm_rate
from edge_ser.model.header import ModelInfo
from edge_ser.model.licences import join_licences
from edge_ser.results import Prior
from edge_ser.typing import BoolArray
from edge_ser_train.augment.augmentations import CLEAN, Augmentation, Condition
from edge_ser_train.augment.recordings import Recordings
from edge_ser_train.data.corpus import Corpus
from edge_ser_train.data.extraction import FeatureTable, extract_features
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.data.votes import attach_votes
from edge_ser_train.evaluation.conditions import load_conditions
from edge_ser_train.evaluation.metrics import compute_metrics
from edge_ser_train.evaluation.predictions import CLEAN_CONDITION, ModelResult
from edge_ser_train.evaluation.report import JSON_FILE, render_report_files
from edge_ser_train.evaluation.splits import Holdout
from edge_ser_train.output_files import (
    Command,
    OutputDirectory,
    check_feature_table,
    write_feature_table,
)
from edge_ser_train.validation import (
    OneOrMore,
    parse_choice,
    parse_fraction,
    parse_integer,
    parse_path,
    parse_paths,
    parse_strings,
)

MAX_JOBS = 1024
MAX_SKIPPED_MESSAGES = 10


@dataclass(frozen=True)
class RunResult:
    """The outcome of `train_model`, `adapt_model` or `evaluate_models`.

    Attributes
    ----------
    report : dict
        The content of report.json.
    paths : list of Path
        The files that were written in `out`: any model files, and then the report files.
    pipeline : sklearn.pipeline.Pipeline or None
        From `train_model`: the fitted estimators, which map feature vectors to indices of the
        sorted labels.
    """

    report: dict[str, Any]
    paths: list[Path]
    pipeline: Any = None


@dataclass(frozen=True)
class Experiment:
    """One run's validated inputs and its destination."""

    command: Command
    corpora: Sequence[Corpus]
    clips: Sequence[Clip]
    conditions: dict[str, Augmentation]
    prior: Prior
    false_alarm_rate: float | None
    jobs: int
    output_directory: OutputDirectory
    feature_table_path: Path | None

    def extract_test_tables(self, feature_set: str) -> dict[str, FeatureTable]:
        """Return the features of every clip for each condition, and write any feature table."""
        tables = {
            name: extract_features(self.clips, feature_set, [augmentation], jobs=self.jobs)
            for name, augmentation in {CLEAN_CONDITION: CLEAN, **self.conditions}.items()
        }
        if path := self.feature_table_path:
            write_feature_table(path, self.clips, tables[CLEAN_CONDITION], feature_set)
        return tables

    def extract_train_table(
        self, feature_set: str, augmentations: Sequence[Augmentation], train_mask: BoolArray
    ) -> FeatureTable:
        """Return the clean and augmented features of the clips in `train_mask`."""
        clips = list(compress(self.clips, train_mask))
        table = extract_features(clips, feature_set, [CLEAN, *augmentations], jobs=self.jobs)
        return replace(table, clip_indices=np.flatnonzero(train_mask)[table.clip_indices])

    def get_test_only_corpora(self) -> list[str]:
        return [corpus.name for corpus in self.corpora if not corpus.trainable]

    def apply_false_alarm_rate(self, header: ModelInfo) -> ModelInfo:
        """Return `header` with any requested false-alarm rate as its default."""
        rule = DecisionRule(header, false_alarm_rate=self.false_alarm_rate)
        return replace(header, false_alarm_rate=rule.false_alarm_rate)

    def finalize_header(
        self, header: ModelInfo, name: str | None, expected_labels: Sequence[str]
    ) -> tuple[ModelInfo, list[str]]:
        """Return `header` with its name and its corpora's licences, and any warnings."""
        corpora = [corpus for corpus in self.corpora if corpus.name in header.corpora]
        licence = join_licences([header.licence, *(corpus.licence for corpus in corpora)])
        warnings = [
            f"The licence of {corpus.name} does not allow sharing this model."
            for corpus in corpora
            if not corpus.trainable
        ]
        if missing_labels := sorted(set(expected_labels) - set(header.labels)):
            warnings.append(
                f"No speech was found in any clip labelled {', '.join(missing_labels)}."
            )
        name = str(name or self.output_directory.path.resolve().name)
        return self.apply_false_alarm_rate(replace(header, name=name, licence=licence)), warnings

    def write_report(
        self, results: Sequence[ModelResult], holdout: Holdout, **sections: Any
    ) -> RunResult:
        """Report the metrics of the last of `results`, with `sections` as further keys."""
        _, header, held_out = results[-1]
        report = {
            "model": header.name,
            "licence": header.licence,
            "protocol": holdout.value,
            **compute_metrics(held_out, average_over_corpora=holdout is Holdout.UNSEEN_CORPUS),
            "threshold": header.get_threshold(self.prior),
            "false_alarm_rate": DecisionRule(header, self.prior).false_alarm_rate,
            "feature_count": len(header.feature_names),
            "kept_features": [header.feature_names[column] for column in header.columns],
            "corpora": [
                {
                    "name": corpus.name,
                    "licence": corpus.licence,
                    "credit": corpus.credit,
                    "skipped": [f"{path}: {reason}" for path, reason in corpus.skipped],
                }
                for corpus in self.corpora
            ],
            "searches": {},
            **sections,
        }
        contents = render_report_files(report, results)
        self.output_directory.write_report(contents, self.command)
        return RunResult(json.loads(contents[JSON_FILE]), self.output_directory.written_paths)


def prepare_experiment(
    command: Command,
    *,
    corpus: OneOrMore,
    ordinary: OneOrMore,
    out: str | Path,
    labels: OneOrMore,
    conditions: OneOrMore,
    test_noise: OneOrMore,
    test_rooms: OneOrMore,
    prior: str,
    false_alarm_rate: float | None,
    jobs: int | None,
    votes: str | Path | None = None,
    feature_table: str | Path | None = None,
    training_recordings: Recordings = (),
) -> Experiment:
    """Validate the API's shared arguments and the destination, and then load the corpora."""
    specs, ordinary_specs = parse_strings("--corpus", corpus), parse_strings("--ordinary", ordinary)
    if not specs and not ordinary_specs:
        raise SerError("no clips were specified: pass --corpus")
    labels = [
        normalize_label(label)
        for text in parse_strings("--labels", labels)
        for label in text.split(",")
    ]
    condition_names = [
        parse_choice("--conditions", name, Condition)
        for name in parse_strings("--conditions", conditions)
    ]
    prior = parse_choice("--prior", prior, Prior)
    if false_alarm_rate is not None:
        false_alarm_rate = parse_fraction("--false-alarm-rate", false_alarm_rate)
        check_false_alarm_rate(false_alarm_rate, prior)
    jobs = cpu_count() if jobs is None else parse_integer("--jobs", jobs, 1, MAX_JOBS)
    votes_path = None if votes is None else parse_path("--votes", votes)
    table_path = None if feature_table is None else parse_path("--feature-table", feature_table)

    # A corpus is specified as PATH or as NAME=PATH.
    locations = [*specs, *(spec.partition("=")[2] for spec in specs), votes_path]
    input_paths = [expand_user_path(location) for location in locations if location]
    output_directory = OutputDirectory(parse_path("--out", out))
    output_directory.check_report(command, input_paths)
    if table_path:
        check_feature_table(table_path, output_directory.path, input_paths)
    augmentations, test_recordings = load_conditions(
        condition_names,
        parse_paths("--test-noise", test_noise),
        parse_paths("--test-rooms", test_rooms),
    )
    if any(np.array_equal(*pair) for pair in product(training_recordings, test_recordings)):
        raise SerError("a recording in --noise or --rooms is also used for testing: remove it")

    corpora = load_corpora(specs, ordinary_specs)
    if votes_path:
        corpora = attach_votes(corpora, votes_path)
    _print_skipped_files(corpora)
    clips = _select_clips(corpora, labels)
    output_directory.create()
    return Experiment(
        command,
        corpora,
        clips,
        augmentations,
        prior,
        false_alarm_rate,
        jobs,
        output_directory,
        table_path,
    )


def _print_skipped_files(corpora: Sequence[Corpus]) -> None:
    for corpus in corpora:
        for path, reason in corpus.skipped[:MAX_SKIPPED_MESSAGES]:
            print(f"left out {path}: {reason}", file=sys.stderr)
        if (remaining_count := len(corpus.skipped) - MAX_SKIPPED_MESSAGES) > 0:
            print(f"and {remaining_count} more of {corpus.name}: see the report", file=sys.stderr)


def _select_clips(corpora: Sequence[Corpus], labels: Sequence[str]) -> list[Clip]:
    clips = [clip for corpus in corpora for clip in corpus.clips]
    available_labels = {clip.label for clip in clips}
    if unknown_labels := set(labels) - available_labels:
        raise SerError(
            f"no clip is labelled {', '.join(sorted(unknown_labels))}; "
            f"the labels are {', '.join(sorted(available_labels - {''}))}"
        )
    return [clip for clip in clips if not labels or clip.ordinary or clip.label in labels]
