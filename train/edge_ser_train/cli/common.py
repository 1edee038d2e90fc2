"""The options and console output that train-ser and ser-eval share."""

from argparse import SUPPRESS, ArgumentParser

from edge_ser.cli.common import add_prior_options, create_parser
from edge_ser_train.augment.augmentations import CONDITIONS
from edge_ser_train.evaluation.report import CSV_FILE, JSON_FILE, format_summary
from edge_ser_train.experiment import RunResult


def add_list_option(parser: ArgumentParser, option: str, metavar: str, description: str) -> None:
    parser.add_argument(option, nargs="+", action="extend", metavar=metavar, help=description)


def create_experiment_parser(
    prog: str, description: str | None, default_out: str
) -> ArgumentParser:
    """Return a parser that omits absent options, so that the API's defaults apply."""
    parser = create_parser(prog, description)
    parser.argument_default = SUPPRESS
    add_list_option(
        parser,
        "--corpus",
        "CORPUS",
        "a public corpus as NAME or NAME=PATH, a manifest, or a directory of label directories",
    )
    add_list_option(parser, "--ordinary", "DIR", "unlabelled ordinary speech, treated as neutral")
    parser.add_argument("--out", metavar="DIR", help=f"output directory (default: {default_out})")
    parser.add_argument("--labels", nargs="+", help="use only the clips that have these labels")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, help="more test conditions")
    add_list_option(parser, "--test-noise", "PATH", "recordings for the noise condition")
    add_list_option(parser, "--test-rooms", "PATH", "impulse responses for the room condition")
    add_prior_options(parser)
    parser.add_argument("--jobs", type=int, help="parallel jobs (default: the number of cores)")
    return parser


def print_result(result: RunResult) -> None:
    """Print the report's summary, and the names of the model files and the HTML report."""
    *names, last_name = (
        path.name for path in result.paths if path.name not in (JSON_FILE, CSV_FILE)
    )
    file_list = f"{', '.join(names)} and {last_name}" if names else last_name
    print(format_summary(result.report))
    print(f"Wrote {file_list} in {result.paths[0].parent}")
