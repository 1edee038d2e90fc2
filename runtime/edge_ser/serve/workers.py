"""The listening socket, and the processes that serve it."""

import gc
import logging
import multiprocessing
import signal
import socket
from multiprocessing.connection import wait

import uvicorn

from edge_ser.errors import SerError
from edge_ser.recognizer import Recognizer
from edge_ser.serve.alerts import create_senders
from edge_ser.serve.app import create_app
from edge_ser.serve.config import MAX_MESSAGE_BYTES, TOKEN_VARIABLE, ServerConfig
from edge_ser.serve.security import is_loopback
from edge_ser.serve.session import CallManager
from edge_ser.serve.shared import PROCESS_CONTEXT, SharedState
from edge_ser.serve.uploads import UploadScorer
from edge_ser.tracking.priority import Ranking

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
UPLOAD_SHUTDOWN_SECONDS = 10
WORKER_SHUTDOWN_SECONDS = 25
BACKLOG = 2048


def run_server(config: ServerConfig, recognizer: Recognizer) -> int:
    """Serve until SIGINT or SIGTERM. Return the exit status, which is 1 if a worker died."""
    _configure_logging()
    # Invalid settings must fail here, before any worker starts.
    create_senders(config)
    if not Ranking.from_model(recognizer.info, config.negative_labels).can_rank:
        logger.warning("no label counts as negative: name some with --negative to get alerts")
    with open_listener(config) as listener:
        host = f"[{config.host}]" if ":" in config.host else config.host
        logger.info("listening on http://%s:%d", host, listener.getsockname()[1])
        arguments = config, recognizer, SharedState(config.max_calls), listener
        if config.workers == 1:
            run_worker(*arguments)
            return 0
        return _supervise_workers(config.workers, arguments)


def open_listener(config: ServerConfig) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)[
            0
        ]
        if not config.token and not is_loopback(str(address[0])):
            raise SerError(f"--host {config.host} is not a loopback address: set {TOKEN_VARIABLE}")
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise SerError(f"cannot listen on {config.host}, port {config.port}: {error}") from error


def _configure_logging() -> None:
    # The libraries stay at WARNING, because their INFO messages have URLs with tokens.
    logging.basicConfig(format="ser-serve: %(message)s")
    logging.getLogger("edge_ser").setLevel(logging.INFO)


def _supervise_workers(worker_count: int, arguments: tuple[object, ...]) -> int:
    """Stop all workers when one ends, since its slots and the shared lock may still be held."""
    workers = [
        PROCESS_CONTEXT.Process(target=run_worker, args=arguments) for _ in range(worker_count)
    ]
    stop_reader, stop_writer = PROCESS_CONTEXT.Pipe(duplex=False)
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: stop_writer.send(None))
    for worker in workers:
        worker.start()
    wait([stop_reader, *(worker.sentinel for worker in workers)])
    if has_failed := not stop_reader.poll():
        logger.error("a worker ended unexpectedly, so the server is stopping")
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(WORKER_SHUTDOWN_SECONDS)
        worker.kill()
    return int(has_failed)


def run_worker(
    config: ServerConfig, recognizer: Recognizer, shared: SharedState, listener: socket.socket
) -> None:
    _configure_logging()
    server = Worker(config, recognizer, shared)
    # After shutdown, uvicorn raises the signal again for these handlers, so the exit status is 0.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, server.handle_exit)
    gc.freeze()  # a full collection of the imported modules would stall every call
    server.run([listener])


class Worker(uvicorn.Server):
    """Ends the calls before uvicorn's shutdown, which would close their sockets at once."""

    def __init__(self, config: ServerConfig, recognizer: Recognizer, shared: SharedState) -> None:
        self._calls = CallManager(config, recognizer, shared)
        self._uploads = UploadScorer(config, recognizer)
        uvicorn_config = uvicorn.Config(
            create_app(self._calls, self._uploads),
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            backlog=BACKLOG,
            timeout_graceful_shutdown=UPLOAD_SHUTDOWN_SECONDS,
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            # LiveKit's pong does not echo the ping, so uvicorn would drop the call as dead.
            ws_ping_interval=None,
        )
        super().__init__(uvicorn_config)

    async def on_tick(self, counter: int) -> bool:
        parent = multiprocessing.parent_process()
        return await super().on_tick(counter) or bool(parent and not parent.is_alive())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        await self._calls.close()
        await super().shutdown(sockets)
        self._uploads.close()
