"""Assembling a ser-listen run. Optional parts are imported on demand, to save memory."""

import io
import logging
import math
import os
import sys
import time
from contextlib import ExitStack, closing, suppress

import numpy as np

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.io.files import expand_user_path
from edge_ser.listen.broker import MqttConfig
from edge_ser.listen.devices import InputOptions
from edge_ser.listen.loop import Listener
from edge_ser.listen.output import JsonLinesPrinter, Output, Printer
from edge_ser.listen.source import Source
from edge_ser.listen.terminal import TextPrinter, get_erase_sequence
from edge_ser.recognizer import Recognizer

logger = logging.getLogger(__name__)

PROBE_SECONDS = 2


def open_source(
    input_name: str | None, device: str | None, options: InputOptions, *, wait: bool
) -> Source:
    """Open a file, standard input if `input_name` is "-", or the microphone if it is None."""
    if not input_name:
        from edge_ser.listen.microphone import Microphone

        return Microphone(device, options, wait=wait).iter_blocks()
    from edge_ser.listen.inputs import PipeInput, iter_file_blocks

    if input_name == "-":
        return PipeInput(0, options).iter_blocks()
    return iter_file_blocks(expand_user_path(input_name), options)


def create_printer(output_format: str | None, show: str) -> Printer:
    """Print to standard output. The default format is text on a terminal, and otherwise jsonl."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the bars are not ASCII
    is_text = output_format == "text" if output_format else sys.stdout.isatty()
    return TextPrinter(sys.stdout, show) if is_text else JsonLinesPrinter(sys.stdout, show)


def warn_if_too_slow(recognizer: Recognizer) -> None:
    """Warn if scoring is slower than real time twice in a row, since one stall proves nothing."""
    chirp = np.sin(np.arange(PROBE_SECONDS * SAMPLE_RATE, dtype=np.float32) ** 2 / 1e5)
    for _ in range(2):
        start_seconds = time.perf_counter()
        recognizer.predict_segments([Segment(chirp)])
        if (load := (time.perf_counter() - start_seconds) / PROBE_SECONDS) < 1:
            return
    logger.warning(
        "this machine cannot keep up: the model %s needs %.1f s for each second of speech, so "
        "long speech will be dropped. Use a smaller --model, or --int8 with large or xl",
        recognizer.info.name,
        load,
    )


def run_session(
    recognizer: Recognizer,
    source: Source,
    printer: Printer,
    mqtt_config: MqttConfig | None,
    idle_seconds: float,
    *,
    is_live: bool,
) -> None:
    """Score `source` until it ends, or until the process receives SIGINT or SIGTERM."""
    # On a terminal, each message overwrites the level meter.
    log_format = f"{get_erase_sequence(sys.stderr)}ser-listen: %(message)s"
    logging.basicConfig(format=log_format, level=logging.INFO)
    if is_live:
        warn_if_too_slow(recognizer)
    with ExitStack() as stack:
        outputs: list[Output] = [stack.enter_context(closing(printer))]
        if mqtt_config:
            from edge_ser.listen.mqtt import MqttPublisher

            publisher = MqttPublisher(mqtt_config, recognizer.labels)
            outputs.append(stack.enter_context(closing(publisher)))
        if address := os.getenv("NOTIFY_SOCKET"):
            outputs.append(stack.enter_context(closing(SystemdNotifier(address))))
        listener = Listener(recognizer, outputs, idle_seconds)
        listener.install_signal_handlers()
        listener.run(source)


class SystemdNotifier(Output):
    """Implements sd_notify(3). The audio loop drives the watchdog, so a hung loop is restarted."""

    def __init__(self, address: str) -> None:
        import socket

        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._watchdog_interval_seconds = float(os.getenv("WATCHDOG_USEC", "inf")) / 1e6 / 4
        self._last_watchdog_time = -math.inf
        self._is_ready = False

    def on_availability(self, is_online: bool) -> None:
        # READY is deferred to here, so that an unsupported format fails `systemctl start`.
        status = "STATUS=Listening" if is_online else "STATUS=Waiting for audio"
        self._send_message(status if self._is_ready else f"READY=1\n{status}")
        self._is_ready = True

    def on_tick(self, level_db: float) -> None:
        if time.monotonic() - self._last_watchdog_time >= self._watchdog_interval_seconds:
            self._last_watchdog_time = time.monotonic()
            self._send_message("WATCHDOG=1")

    def close(self) -> None:
        self._send_message("STOPPING=1")
        self._socket.close()

    def _send_message(self, message: str) -> None:
        with suppress(OSError):  # systemd detects a missing message by its timeout
            self._socket.sendto(message.encode(), self._address)
