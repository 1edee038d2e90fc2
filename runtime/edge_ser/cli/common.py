"""Options and error handling that all commands use."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from edge_ser import __version__
from edge_ser.errors import SerError
from edge_ser.results import DEFAULT_FALSE_ALARM_RATE, Prior

if TYPE_CHECKING:
    from edge_ser.recognizer import Recognizer

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def create_parser(prog: str, description: str | None) -> argparse.ArgumentParser:
    """Return an argument parser that has the `--version` option."""
    parser = argparse.ArgumentParser(prog=prog, description=description)
    parser.add_argument("--version", action="version", version=f"{prog} {__version__}")
    return parser


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each parameter of `Recognizer`."""
    parser.add_argument(
        "--model", help="open (the default), large, xl, or a model.npz or model.onnx file"
    )
    parser.add_argument("--profile", help="a household's or a site's profile, from ser-enrol")
    parser.add_argument(
        "--threshold",
        type=float,
        help="report 'uncertain' below this confidence, 0 to 1 (default: stored in the model)",
    )
    add_prior_options(parser)
    add_labels_option(parser)
    parser.add_argument(
        "--int8",
        action="store_true",
        help="run the encoder of large or xl with 8-bit weights in ONNX Runtime, which is faster",
    )


def create_recognizer(options: argparse.Namespace) -> "Recognizer":
    """Return the recognizer for the options of `add_model_options`."""
    from edge_ser.recognizer import Recognizer

    names = ("profile", "threshold", "prior", "false_alarm_rate", "labels", "int8")
    return Recognizer(options.model, **{name: getattr(options, name) for name in names})


def add_labels_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        type=parse_list,
        default=(),
        metavar="A,B",
        help="choose only among these emotions and neutral (default: all of the model's)",
    )


def parse_list(text: str) -> tuple[str, ...]:
    """Split a comma-separated option value."""
    return tuple(item.strip() for item in text.split(",") if item.strip())


def add_false_alarm_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--false-alarm-rate",
        type=float,
        metavar="RATE",
        help="the fraction of ordinary speech that gets an emotion; a higher rate detects more "
        f"(default: stored in the model, usually {DEFAULT_FALSE_ALARM_RATE})",
    )


def add_prior_options(parser: argparse.ArgumentParser) -> None:
    add_false_alarm_option(parser)
    parser.add_argument(
        "--prior",
        choices=[prior.value for prior in Prior],
        default=Prior.ORDINARY.value,
        help="class prior: mostly neutral speech (ordinary, the default) or uniform (even)",
    )


def run_command(name: str, function: Callable[[], int]) -> int:
    """Call `function` and return the exit status. Input errors print one line, not a traceback."""
    try:
        status = function()
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would raise a second BrokenPipeError.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (SerError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return status
