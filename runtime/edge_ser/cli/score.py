"""ser-score: score call recordings, and rank them for review."""

import argparse
import gc
import io
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edge_ser.cli.common import add_model_options, create_parser, parse_list, run_command
from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path
from edge_ser.raw_format import RawFormat

if TYPE_CHECKING:
    from edge_ser.calls.config import ScoringConfig

EXIT_SOME_FAILED = 1
MAX_PRINTED_CALLS = 20


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _build_parser()
    options = parser.parse_args(arguments)
    for option in ("audacity", "clips"):
        if getattr(options, option) and not options.out:
            parser.error(f"--{option} needs --out")
    if options.jobs is not None and options.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {options.jobs}")
    return run_command("ser-score", lambda: _run_job(options))


def _run_job(options: argparse.Namespace) -> int:
    # Objects created during start-up live until exit, so the garbage collector can skip them.
    gc.disable()
    from edge_ser.calls.batch.scorer import CallScorer
    from edge_ser.calls.config import ReportConfig, resolve_path
    from edge_ser.calls.job import ScoringJob, report_unscored_calls, select_calls
    from edge_ser.calls.output.console import OutputFormat, Printer, print_notice
    from edge_ser.calls.output.rows import rename_detail_columns
    from edge_ser.model.licences import print_licence_notice

    output_format = OutputFormat(options.format)
    is_table = output_format is OutputFormat.TABLE
    config = resolve_channel_options(options)
    shows_dates = bool(options.out) or not is_table
    calls, headings = select_calls(
        options.inputs, config.side_words, options.details, options.since, shows_dates=shows_dates
    )
    scorer = CallScorer(
        replace(
            config,
            model=resolve_path(options.model),
            profile=resolve_path(options.profile),
            threshold=options.threshold,
            prior=options.prior,
            false_alarm_rate=options.false_alarm_rate,
            labels=options.labels,
            int8=options.int8,
        )
    )
    gc.freeze()
    gc.enable()
    print_licence_notice(scorer.recognizer.info)
    report = ReportConfig.from_recognizer(scorer.recognizer, options.negative, config.channel_names)
    report = replace(report, raw_format=config.raw_format)
    report = replace(report, detail_columns=rename_detail_columns(headings, report))
    if not report.ranking.can_rank:
        print_notice("No label counts as negative: name some with --negative to rank calls")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if is_table else "utf-8", errors="backslashreplace")
    default_rows = "calls" if is_table and (len(calls) > 1 or options.out) else "segments"
    show_segments = (options.show or default_rows) == "segments"
    max_calls = MAX_PRINTED_CALLS if options.out and not options.show else None
    printer = Printer(report, output_format, show_segments, max_calls)

    job = ScoringJob(calls, scorer, printer, options.jobs, options.scheduler)
    if options.out:
        results = job.score_to_directory(
            options.out, audacity=options.audacity, clips=options.clips
        )
    else:
        results = job.score_and_print()
    return EXIT_SOME_FAILED if report_unscored_calls(results) else 0


def _build_parser() -> argparse.ArgumentParser:
    parser = create_parser(
        "ser-score", "Score the vocal emotion in call recordings, and rank the calls for review."
    )
    parser.epilog = "Exit status: 0 if every file was read, 1 if some failed, 2 if the run stopped."
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        type=expand_user_path,
        metavar="PATH",
        help="audio files, or directories to search recursively",
    )
    add(
        "--out",
        type=expand_user_path,
        metavar="DIR",
        help="write report.html, calls.csv and segments.csv; a stopped run resumes from here",
    )
    add("--audacity", action="store_true", help="also write Audacity label tracks in DIR/labels")
    add("--clips", action="store_true", help="also write each channel's worst segment in DIR/clips")
    add(
        "--details",
        type=expand_user_path,
        metavar="FILE.csv",
        help="join a table of calls by file name: a spreadsheet, or Asterisk's call detail records",
    )
    add("--since", metavar="DATE", help="only calls from this date on, such as 2027-01-31")
    add("--format", choices=["table", "csv", "jsonl"], default="table", help="of standard output")
    add(
        "--show",
        choices=["segments", "calls"],
        help="the rows to print (default: segments, but calls in a table of several files)",
    )
    add_channel_options(parser)
    add(
        "--negative",
        type=parse_list,
        default=(),
        metavar="A,B",
        help="rank calls by these labels, such as sad,fearful (default: angry and agitated speech)",
    )
    add_model_options(parser)
    workers = parser.add_mutually_exclusive_group()
    workers.add_argument("--jobs", type=int, metavar="N", help="processes (default: all cores)")
    workers.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    return parser


def add_channel_options(parser: argparse._ActionsContainer) -> None:
    """Add the options that describe a call's channels, and select the speaker to score."""
    add = parser.add_argument
    add(
        "--names",
        type=_split_names,
        default=(),
        metavar="A,B",
        help="the channels' names in order, such as customer,agent",
    )
    add("--channel", metavar="N_OR_NAME", help="score only this channel; indices start at 0")
    add(
        "--first-speaker",
        metavar="NAME",
        help="separate the two speakers of a mono recording; NAME answers inbound calls",
    )
    add(
        "--sides",
        type=_split_names,
        default=(),
        metavar="A,B",
        help="join files whose paths differ only in these words into one call, such as in,out",
    )
    add(
        "--raw-format",
        metavar="ENCODING,RATE,CHANNELS",
        help="the format of headerless files, such as s16,16000,2",
    )


def resolve_channel_options(options: argparse.Namespace) -> "ScoringConfig":
    """Return the configuration for the options of `add_channel_options`, with the default model."""
    from edge_ser.calls.config import ScoringConfig, resolve_channel, resolve_first_speaker
    from edge_ser.calls.inputs.sides import order_side_words

    sides, names = options.sides, options.names or options.sides
    side_count = len({word.casefold() for word in sides if word})
    if sides and (side_count < 2 or side_count != len(sides)):
        raise SerError("--sides needs a different word for each side, as in --sides in,out")
    if sides and len(names) != side_count:
        raise SerError("--names needs a name for each word of --sides, in the same order")
    return ScoringConfig(
        channel=resolve_channel(options.channel, names),
        single_speaker=options.channel is not None and not options.channel.isdecimal(),
        channel_names=names,
        first_speaker=resolve_first_speaker(options.first_speaker, names),
        side_words=order_side_words(sides, names),
        raw_format=RawFormat.parse(options.raw_format) if options.raw_format else None,
    )


def _split_names(text: str) -> tuple[str, ...]:
    """Split a list in which position matters, so empty items are kept."""
    return tuple(word.strip() for word in text.split(","))
