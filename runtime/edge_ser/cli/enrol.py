"""ser-enrol: learn a household's voices, or a site's ordinary speech, for --profile."""

import argparse
import math
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from edge_ser.cli.common import create_parser, parse_list, run_command
from edge_ser.cli.listen import add_microphone_options
from edge_ser.cli.score import add_channel_options, resolve_channel_options
from edge_ser.corpus.clips import normalize_label
from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path
from edge_ser.listen import enrolment as sources
from edge_ser.listen.devices import InputOptions
from edge_ser.listen.microphone import Microphone
from edge_ser.model.enrolment import Enrolment, Outcome, describe_omitted_labels
from edge_ser.model.licences import print_licence_notice
from edge_ser.model.loading import DEFAULT_MODEL
from edge_ser.model.profile import Profile
from edge_ser.recognizer import Recognizer
from edge_ser.results import NEUTRAL

# A label whose held-out recall is lower should be recorded again.
MIN_RECALL = 0.6
MAX_NAMED_CLIPS = 3
RECOMMENDED_BASELINE_SECONDS = 180


def notify(message: str) -> None:
    print(message, file=sys.stderr)


def build_parser() -> argparse.ArgumentParser:
    parser = create_parser("ser-enrol", __doc__)
    parser.epilog = "Without any input, it prompts for five neutral sentences."
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        type=expand_user_path,
        metavar="FILE",
        help="recordings of neutral sentences, or directories of them",
    )
    add(
        "--out",
        type=expand_user_path,
        required=True,
        metavar="PROFILE",
        help="the profile to create, or to add to",
    )
    add("--replace", action="store_true", help="discard what PROFILE already holds")
    add(
        "--emotions",
        type=parse_list,
        default=(),
        metavar="A,B",
        help="prompt for three sentences in each of these emotions, and in neutral",
    )
    add(
        "--labelled",
        "--labeled",
        nargs="+",
        action="extend",
        default=[],
        type=expand_user_path,
        metavar="PATH",
        help="a directory with a subdirectory per label, or a manifest such as corrections.csv",
    )
    ordinary = parser.add_mutually_exclusive_group()
    ordinary.add_argument(
        "--ordinary",
        nargs="+",
        action="extend",
        type=expand_user_path,
        metavar="PATH",
        help="everyday recordings of the room or the desk, which set its baseline",
    )
    ordinary.add_argument(
        "--ordinary-minutes", type=float, metavar="N", help="listen for the baseline for this long"
    )
    add("--model", help=f"the model that will use the profile (default: {DEFAULT_MODEL})")
    # Both sets of options have --channel, and the calls' form of it also takes a number.
    group = parser.add_argument_group("inputs", conflict_handler="resolve")
    add_microphone_options(group)
    add_channel_options(group)
    return parser


def run_enrol(options: argparse.Namespace) -> int:
    config, minutes = (
        replace(resolve_channel_options(options), model=options.model),
        options.ordinary_minutes,
    )
    if minutes is not None and not 0 < minutes < math.inf:
        raise SerError(f"--ordinary-minutes must be a positive number, not {minutes:g}")
    has_files = options.files or options.labelled or options.ordinary
    should_prompt = options.emotions or not (has_files or minutes)
    if options.device and not (should_prompt or minutes):
        raise SerError("specify either files or --device, not both")
    existing = sources.load_existing_profile(options.out)
    recognizer = Recognizer(options.model)
    print_licence_notice(recognizer.info)
    emotions = [normalize_label(text) for text in options.emotions]
    if unknown := sorted(set(emotions) - set(recognizer.labels)):
        raise SerError(
            f"--emotions {unknown[0]}: the model's labels are {', '.join(recognizer.labels)}"
        )
    if options.replace:
        existing = None
    elif existing and existing.feature_names not in ([], recognizer.info.feature_names):
        raise SerError(
            f"{options.out}: made for a model with other features. Give that --model, or --replace"
        )

    enrolment = recognizer.start_enrolment(existing)
    clips = [clip for path in options.files for clip in sources.list_neutral_clips(path)]
    clips += [
        clip for path in options.labelled for clip in sources.list_labelled_clips(path, notify)
    ]
    sources.add_clips(enrolment, clips, config, notify)
    if options.ordinary:
        sources.add_ordinary_recordings(enrolment, options.ordinary, config, notify)
    microphone = partial(Microphone, options.device, InputOptions(channel=config.channel))
    if should_prompt:
        sources.record_sentences(enrolment, microphone().iter_blocks(), emotions, notify)
    if minutes:
        if enrolment.recordings:  # They must survive a silent room or a lost microphone.
            enrolment.build_profile().save(options.out)
        sources.record_ordinary_speech(enrolment, microphone().iter_blocks(), 60 * minutes, notify)

    profile = enrolment.build_profile(with_baseline=bool(options.ordinary or minutes))
    profile.save(options.out)
    for line in _describe_enrolment(enrolment, profile, options):
        notify(line)
    return 0


def _describe_enrolment(
    enrolment: Enrolment, profile: Profile, options: argparse.Namespace
) -> Iterator[str]:
    if enrolment.duplicate_count:
        yield f"Recordings that were already enrolled: {enrolment.duplicate_count}."
    if omitted_labels := enrolment.list_omitted_labels(profile):
        yield f"Left out: {describe_omitted_labels(omitted_labels)}."
    if outcomes := enrolment.cross_validate(profile):
        yield from _describe_outcomes(outcomes)
    counts = Counter(group.label or "rated" for group in profile.groups for _ in group.clip_hashes)
    if counts.keys() - {NEUTRAL, "rated"} and NEUTRAL not in counts and not profile.baseline:
        yield "The cost in false alarms is unknown: add neutral clips, or --ordinary speech."
    if seconds := enrolment.ordinary_seconds:
        recognizer = Recognizer(options.model, profile=profile)
        yield (
            f"Baseline from {seconds / 60:.1f} min of speech: {recognizer.false_alarm_rate:.0%} of "
            f"such speech gets an emotion, and a call is worth hearing from priority "
            f"{recognizer.priority_threshold:.2f}."
        )
        if seconds < RECOMMENDED_BASELINE_SECONDS:
            yield "With so little speech, that rate is imprecise: five minutes is recommended."
    contents = [f"{count} {label} clips" for label, count in sorted(counts.items())]
    contents += ["a baseline"] if profile.baseline else []
    arguments = ["--model", options.model] if options.model else []
    arguments += ["--profile", str(options.out)]
    yield f"Saved {', '.join(contents)}. Run ser-listen or ser-score with: {shlex.join(arguments)}"


def _describe_outcomes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Yield a table of each label's recall on held-out clips, and the advice for weak labels."""
    yield "Clips that get their label, each tested with a profile that left it out:"
    yield f"  {'':<12}{'clips':>6}{'before':>8}{'after':>8}"
    recalls, advice = [], []
    for label in sorted({outcome.recording.label for outcome in outcomes}):
        labelled = [outcome for outcome in outcomes if outcome.recording.label == label]
        errors = [outcome for outcome in labelled if outcome.after != label]
        before = fmean(outcome.before == label for outcome in labelled)
        recalls.append((before, after := 1 - len(errors) / len(labelled)))
        yield f"  {label:<12}{len(labelled):>6}{before:>8.0%}{after:>8.0%}"
        if after < MIN_RECALL:
            [(confused_label, _)] = Counter(outcome.after for outcome in errors).most_common(1)
            names = ", ".join(outcome.recording.name for outcome in errors[:MAX_NAMED_CLIPS])
            advice.append(
                f"Record {label} again: it is often taken for {confused_label} ({names})."
            )
    if len(recalls) > 1:
        before, after = map(fmean, zip(*recalls, strict=True))
        yield f"  {'mean':<12}{'':>6}{before:>8.0%}{after:>8.0%}"
        yield from advice


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_intermixed_args(arguments)
    return run_command("ser-enrol", lambda: run_enrol(options))


if __name__ == "__main__":
    sys.exit(main())
