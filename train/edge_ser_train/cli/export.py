"""ser-export: write a stored or bundled model as pipeline.onnx, model.onnx and labels.json."""

from collections.abc import Sequence

from edge_ser.cli.common import (
    add_false_alarm_option,
    add_labels_option,
    create_parser,
    run_command,
)
from edge_ser.errors import require_extra
from edge_ser.model.loading import DEFAULT_MODEL


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command("ser-export", lambda: _run(arguments))


def _run(arguments: Sequence[str] | None) -> int:
    parser = create_parser("ser-export", __doc__)
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        help="a bundled model's name, or a model.npz file (default: %(default)s)",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="output directory")
    parser.add_argument("--profile", help="a profile written by ser-enrol, to build into the files")
    add_false_alarm_option(parser)
    add_labels_option(parser)
    options = parser.parse_args(arguments)
    with require_extra("train"):
        from edge_ser_train.api.export import export_model

    paths = export_model(**vars(options))
    print(f"Wrote {', '.join(path.name for path in paths)} in {options.out}")
    return 0
