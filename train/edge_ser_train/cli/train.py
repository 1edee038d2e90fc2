"""train-ser: select features, tune, fit, evaluate and export a model, or adapt one."""

from argparse import ArgumentParser
from collections.abc import Sequence
from inspect import signature

from edge_ser.cli.common import run_command
from edge_ser.errors import require_extra


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command("train-ser", lambda: _run(arguments))


def _run(arguments: Sequence[str] | None) -> int:
    with require_extra("train"):
        from edge_ser_train.api.adapt import adapt_model
        from edge_ser_train.api.train import train_model
        from edge_ser_train.cli.common import print_result

    parser = _build_parser()
    options = vars(parser.parse_args(arguments))
    if "base" not in options:
        print_result(train_model(**options))
        return 0
    options.pop("seed", None)  # Adaptation is deterministic.
    adaptation_parameters = signature(adapt_model).parameters
    for name, parameter in signature(train_model).parameters.items():
        is_training_only = name in options and name not in adaptation_parameters
        if is_training_only and options.pop(name) != parameter.default:
            parser.error("--from keeps its model's features and classifier, and runs no search")
    print_result(adapt_model(**options))
    return 0


def _build_parser() -> ArgumentParser:
    from edge_ser.features.registry import FEATURE_SETS
    from edge_ser.model.header import ClassifierKind
    from edge_ser_train.augment.augmentations import DEFAULT_AUGMENTATION_COUNT
    from edge_ser_train.cli.common import add_list_option, create_experiment_parser
    from edge_ser_train.evaluation.splits import Protocol
    from edge_ser_train.training.config import SelectorKind, TrainingConfig, TunerKind

    parser, defaults = create_experiment_parser("train-ser", __doc__, "run"), TrainingConfig()
    add = parser.add_argument
    add("--from", dest="base", metavar="MODEL", help="adapt this bundled model or model.npz")
    add("--features", help=f"{', '.join(FEATURE_SETS)}; join several with +")
    for option, default, choices, description in (
        ("--protocol", Protocol.SPEAKERS, Protocol, "what cross-validation holds out"),
        ("--selector", defaults.selector, SelectorKind, "feature selection algorithm"),
        ("--tuner", defaults.tuner, TunerKind, "hyperparameter search algorithm"),
        ("--classifier", defaults.classifier, ClassifierKind, "classifier"),
    ):
        add(option, choices=list(map(str, choices)), help=f"{description} (default: {default})")
    add("--max-cost", type=float, help="time limit, as a fraction of that with every feature")
    add("--max-features", type=int, metavar="N", help="features to keep (default: at most half)")
    add("--selector-budget", type=int, help=f"evaluations (default: {defaults.selector_budget})")
    add("--tuner-budget", type=int, help=f"evaluations (default: {defaults.tuner_budget})")
    add(
        "--copies",
        type=int,
        help=f"augmented copies per clip (default: {DEFAULT_AUGMENTATION_COUNT}; 0 with --from)",
    )
    add_list_option(parser, "--noise", "PATH", "recorded noises for augmentation")
    add_list_option(parser, "--rooms", "PATH", "measured impulse responses for augmentation")
    add("--votes", metavar="CSV", help="listeners' votes for each clip")
    add("--seed", type=int, help=f"random seed (default: {defaults.seed})")
    add("--name", help="the model's name in reports (default: the output directory's)")
    add("--feature-table", metavar="CSV", help="also write each clip's features to this file")
    return parser
