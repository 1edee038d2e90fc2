"""ser-listen: recognise emotion in real time, from a microphone, a pipe or a file."""

import argparse
import sys
from collections.abc import Callable, Sequence

from edge_ser.cli.common import add_model_options, create_parser, create_recognizer, run_command
from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path
from edge_ser.listen.broker import Broker, MqttConfig, parse_broker
from edge_ser.listen.config_file import read_config
from edge_ser.listen.devices import InputOptions, format_devices
from edge_ser.raw_format import (
    BYTES_PER_SAMPLE,
    MAX_CHANNEL_COUNT,
    MAX_RAW_SAMPLE_RATE,
    MIN_RAW_SAMPLE_RATE,
)
from edge_ser.tracking.state import DEFAULT_IDLE_SECONDS


def make_integer_type(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not text.strip().isdecimal() or not minimum <= int(text) <= maximum:
            raise argparse.ArgumentTypeError(
                f"expected an integer from {minimum} to {maximum}, not {text!r}"
            )
        return int(text)

    return parse_integer


def _parse_broker_argument(address: str) -> Broker:
    try:
        return parse_broker(address)
    except SerError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _parse_topic_prefix(text: str) -> str:
    if any(wildcard in text for wildcard in "+#\0"):
        raise argparse.ArgumentTypeError("a topic cannot contain + or #")
    return text.strip().strip("/")


def add_microphone_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--device", metavar="WORDS", help="words from a microphone's name (default: the system's)"
    )
    group.add_argument(
        "--channel",
        type=make_integer_type(0, MAX_CHANNEL_COUNT - 1),
        metavar="N",
        help="use only this channel, counted from 0 (default: downmix all channels)",
    )


def add_mqtt_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add(
        "--mqtt",
        type=_parse_broker_argument,
        metavar="URL",
        help="mqtt://[USER@]HOST[:PORT]; mqtts:// for TLS",
    )
    add("--mqtt-name", metavar="NAME", help="a unique name for the topics (default: the host name)")
    add(
        "--mqtt-password-file",
        type=expand_user_path,
        metavar="FILE",
        help="a file that contains the password (default: the variable SER_MQTT_PASSWORD)",
    )
    add("--mqtt-ca", type=expand_user_path, metavar="FILE", help="trust only this CA certificate")


def create_mqtt_config(options: argparse.Namespace) -> MqttConfig | None:
    if not options.mqtt:
        return None
    return MqttConfig(
        options.mqtt,
        name=options.mqtt_name,
        password_file=options.mqtt_password_file,
        ca_file=options.mqtt_ca,
    )


def build_parser() -> argparse.ArgumentParser:
    parser = create_parser("ser-listen", __doc__)
    parser.allow_abbrev = parser.exit_on_error = False
    parser.add_argument(
        "--config",
        type=expand_user_path,
        metavar="FILE",
        help="a TOML file of options; the command line takes precedence",
    )
    add_model_options(parser)

    group = parser.add_argument_group("input")
    add = group.add_argument
    add("--list-devices", action="store_true", help="list the microphones and exit")
    add_microphone_options(group)
    add(
        "--wait",
        action="store_true",
        help="at start-up, retry if the microphone is missing or the broker refuses the login",
    )
    add("--input", metavar="FILE", help="an audio file, or - for PCM or WAV on standard input")
    add(
        "--rate",
        type=make_integer_type(MIN_RAW_SAMPLE_RATE, MAX_RAW_SAMPLE_RATE),
        metavar="HZ",
        help="the sample rate of raw PCM (required) or of the microphone",
    )
    add(
        "--channels",
        type=make_integer_type(1, MAX_CHANNEL_COUNT),
        metavar="N",
        help="the number of interleaved channels (raw PCM default: 1)",
    )
    add(
        "--encoding",
        type=str.lower,
        choices=BYTES_PER_SAMPLE,
        help="sample type and width in bits, little-endian (raw PCM default: s16)",
    )

    add = parser.add_argument_group("output").add_argument
    add(
        "--format",
        type=str.lower,
        choices=("text", "jsonl"),
        help="default: text on a terminal, otherwise jsonl",
    )
    add(
        "--show",
        type=str.lower,
        choices=("events", "states", "both", "levels", "nothing"),
        default="events",
        help="print each utterance (the default), changes of the smoothed state, both of those, "
        "or a level four times a second during speech",
    )
    add(
        "--idle-seconds",
        type=make_integer_type(6, 86400),  # a segment can take over 5 s to complete
        default=DEFAULT_IDLE_SECONDS,
        metavar="N",
        help="the state returns to idle after this long without speech (default: %(default)d)",
    )

    group = parser.add_argument_group("MQTT")
    add_mqtt_options(group)
    group.add_argument(
        "--mqtt-discovery",
        type=_parse_topic_prefix,
        default="homeassistant",
        metavar="PREFIX",
        help="Home Assistant's discovery prefix, or '' for none (default: %(default)s)",
    )
    return parser


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    try:
        options = parser.parse_args(arguments)
    except argparse.ArgumentError as error:
        raise SerError(str(error)) from error
    if options.config:
        file_options = read_config(options.config, parser)
        if options.input or options.device:
            file_options.input = file_options.device = None
        options = parser.parse_args(arguments, file_options)
    if options.input and options.device:
        raise SerError("specify either --device or --input, not both")
    return options


def run_listen(options: argparse.Namespace) -> int:
    # These import numpy, so they are deferred until the options are valid.
    if options.list_devices:
        from edge_ser.listen.microphone import list_devices

        print(format_devices(list_devices()))
        return 0
    from edge_ser.listen.session import create_printer, open_source, run_session
    from edge_ser.model.licences import print_licence_notice

    recognizer = create_recognizer(options)
    print_licence_notice(recognizer.info)
    input_options = InputOptions(options.rate, options.channels, options.encoding, options.channel)
    source = open_source(options.input, options.device, input_options, wait=options.wait)
    if mqtt_config := create_mqtt_config(options):
        mqtt_config = mqtt_config._replace(
            discovery_prefix=options.mqtt_discovery, retry_authentication=options.wait
        )
    printer = create_printer(options.format, options.show)
    is_live = options.input in (None, "-")
    run_session(recognizer, source, printer, mqtt_config, options.idle_seconds, is_live=is_live)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command("ser-listen", lambda: run_listen(parse_options(arguments)))


if __name__ == "__main__":
    sys.exit(main())
