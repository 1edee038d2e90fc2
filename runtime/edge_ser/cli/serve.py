"""ser-serve: score live calls over WebSockets, and recordings over HTTP."""

import argparse
import os
import sys
from collections.abc import Sequence

from edge_ser.cli.common import (
    add_model_options,
    create_parser,
    create_recognizer,
    parse_list,
    run_command,
)
from edge_ser.cli.listen import (
    add_mqtt_options,
    create_mqtt_config,
    make_integer_type,
)
from edge_ser.errors import require_extra
from edge_ser.serve.config import (
    TOKEN_VARIABLE,
    TWILIO_TOKEN_VARIABLE,
    WEBHOOK_VARIABLE,
    ServerConfig,
)

DEFAULTS = ServerConfig()
BYTES_PER_MB = 1_000_000
# The flag, minimum, maximum, default and help of each integer option.
_INTEGER_OPTIONS = (
    ("--port", 0, 65535, DEFAULTS.port, "the TCP port, or 0 for a free one"),
    ("--workers", 1, 256, DEFAULTS.workers, "the number of processes, each for one core"),
    ("--max-calls", 1, 100_000, DEFAULTS.max_calls, "the most live calls, over all workers"),
    ("--max-call-seconds", 1, 10**6, DEFAULTS.max_call_seconds, "the longest call or recording"),
    ("--idle-timeout", 1, 10**6, DEFAULTS.idle_timeout_seconds, "seconds to wait for a message"),
    ("--max-upload-mb", 1, 4000, DEFAULTS.max_upload_bytes // BYTES_PER_MB, "the largest upload"),
)


def build_parser() -> argparse.ArgumentParser:
    parser = create_parser("ser-serve", __doc__)
    parser.epilog = (
        f"If {TOKEN_VARIABLE} is set, clients must send that token. "
        f"If {TWILIO_TOKEN_VARIABLE} is set, Twilio's signature is checked with it."
    )
    add = parser.add_argument
    add(
        "--host",
        default=DEFAULTS.host,
        help=f"any address but loopback needs {TOKEN_VARIABLE} (default: %(default)s)",
    )
    for flag, minimum, maximum, default, help_text in _INTEGER_OPTIONS:
        integer_type = make_integer_type(minimum, maximum)
        add(flag, type=integer_type, default=default, metavar="N", help=f"{help_text} ({default})")
    add(
        "--negative",
        type=parse_list,
        default=(),
        metavar="A,B",
        help="rank calls by these labels instead of by agitation, as ser-score does",
    )
    add("--webhook", metavar="URL", help=f"POST each alert here (default: {WEBHOOK_VARIABLE})")
    add_mqtt_options(parser.add_argument_group("MQTT"))
    add_model_options(parser)
    return parser


def run_serve(options: argparse.Namespace) -> int:
    from edge_ser.model.licences import print_licence_notice

    with require_extra("serve"):
        from edge_ser.serve.workers import run_server

    config = ServerConfig(
        host=options.host,
        port=options.port,
        workers=options.workers,
        max_calls=options.max_calls,
        max_call_seconds=options.max_call_seconds,
        idle_timeout_seconds=options.idle_timeout,
        max_upload_bytes=options.max_upload_mb * BYTES_PER_MB,
        negative_labels=options.negative,
        mqtt=create_mqtt_config(options),
        webhook=options.webhook or _read_variable(WEBHOOK_VARIABLE),
        token=_read_variable(TOKEN_VARIABLE),
        twilio_token=_read_variable(TWILIO_TOKEN_VARIABLE),
    )
    recognizer = create_recognizer(options)
    print_licence_notice(recognizer.info)
    return run_server(config, recognizer)


def _read_variable(name: str) -> str | None:
    return os.getenv(name, "").strip() or None


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    return run_command("ser-serve", lambda: run_serve(options))


if __name__ == "__main__":
    sys.exit(main())
