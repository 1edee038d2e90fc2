"""ser-eval: evaluate and compare models on any corpus, clean and under other conditions."""

from collections.abc import Sequence

from edge_ser.cli.common import run_command
from edge_ser.errors import require_extra


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command("ser-eval", lambda: _run(arguments))


def _run(arguments: Sequence[str] | None) -> int:
    with require_extra("train"):
        from edge_ser_train.api.evaluate import evaluate_models
        from edge_ser_train.cli.common import create_experiment_parser, print_result

    parser = create_experiment_parser("ser-eval", __doc__, "evaluation")
    add = parser.add_argument
    add("--model", dest="models", nargs="+", action="extend", help="bundled names, or model files")
    add("--profile", help="a speaker profile written by ser-enrol")
    add("--threshold", type=float, help="minimum confidence of an answer (default: the model's)")
    print_result(evaluate_models(**vars(parser.parse_args(arguments))))
    return 0
