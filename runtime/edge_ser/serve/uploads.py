"""Scoring of uploaded recordings, in a separate process so that live calls never wait for it."""

import asyncio
import io
import json
import signal
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import cast

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from edge_ser.audio import RawFormat, open_audio
from edge_ser.calls.channels.scoring import score_call
from edge_ser.calls.config import (
    ReportConfig,
    ScoringConfig,
    resolve_channel,
    resolve_first_speaker,
)
from edge_ser.calls.records import CallDirection, Status
from edge_ser.calls.summary import summarise_call
from edge_ser.errors import SerError
from edge_ser.recognizer import Recognizer
from edge_ser.results import Event
from edge_ser.serve.config import ServerConfig
from edge_ser.serve.shared import PROCESS_CONTEXT

# The uploads in a worker's memory total at most this multiple of the size limit.
MAX_BUFFERED_UPLOADS = 4
MAX_PENDING_UPLOADS = 64


class ScoreOptions(BaseModel, extra="forbid"):
    """The options of ser-score with the same names."""

    names: str | None = Field(None, description="The channels' names, such as customer,agent.")
    channel: str | None = Field(None, description="Score only this channel: an index or a name.")
    first_speaker: str | None = Field(
        None,
        description="Separate the two speakers of a mono call. This one answers inbound calls.",
    )
    direction: CallDirection = CallDirection.INBOUND
    raw_format: str | None = Field(None, description="For headerless audio, such as ulaw,8000,1.")
    token: str | None = Field(None, description="Replaces the Authorization header.")


@dataclass(frozen=True)
class ScoredChannel:
    """One channel or speaker. The fields other than `events` are columns of calls.csv."""

    channel: int | None
    speaker: str
    status: Status
    flag: str
    reason: str
    priority: float | None
    worth_hearing: bool | None
    events: list[Event]


@dataclass(frozen=True)
class ScoredRecording:
    """`duration` is in seconds."""

    duration: float
    channels: list[ScoredChannel]


class UploadScorer:
    """Buffers uploads in memory, and scores them one at a time."""

    def __init__(self, config: ServerConfig, recognizer: Recognizer) -> None:
        self._config, self._recognizer = config, recognizer
        self._executor = ThreadPoolExecutor(1)
        self._process: BaseProcess | None = None
        self._reservations: list[int] = []

    async def score_upload(
        self, body: AsyncIterator[bytes], declared_bytes: int | None, options: ScoreOptions
    ) -> bytes:
        """Return a `ScoredRecording` as JSON, or raise HTTPException."""
        max_bytes = self._config.max_upload_bytes
        self._check_size(reserved_bytes := max_bytes if declared_bytes is None else declared_bytes)
        is_full = sum(self._reservations) + reserved_bytes > MAX_BUFFERED_UPLOADS * max_bytes
        if is_full or len(self._reservations) >= MAX_PENDING_UPLOADS:
            raise HTTPException(503, "too many uploads are pending", {"Retry-After": "5"})
        self._reservations.append(reserved_bytes)
        try:
            chunks, loop = await self._read_body(body), asyncio.get_running_loop()
            return await loop.run_in_executor(
                self._executor, self._exchange_messages, chunks, options
            )
        finally:
            self._reservations.remove(reserved_bytes)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        if self._process:
            self._process.kill()

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > (max_bytes := self._config.max_upload_bytes):
            raise HTTPException(413, f"the recording is larger than {max_bytes} bytes")

    async def _read_body(self, body: AsyncIterator[bytes]) -> list[bytes]:
        chunks, size_bytes, idle_seconds = [], 0, self._config.idle_timeout_seconds
        try:
            while chunk := await asyncio.wait_for(anext(body, b""), idle_seconds):
                chunks.append(chunk)
                self._check_size(size_bytes := size_bytes + len(chunk))
        except TimeoutError:
            raise HTTPException(408, f"the upload was idle for {idle_seconds:g} s") from None
        return chunks

    def _exchange_messages(self, chunks: list[bytes], options: ScoreOptions) -> bytes:
        if not (self._process and self._process.is_alive()):
            self._pipe, child_pipe = PROCESS_CONTEXT.Pipe()
            arguments = child_pipe, self._config, self._recognizer
            process = PROCESS_CONTEXT.Process(target=_run_scorer, args=arguments, daemon=True)
            process.start()
            child_pipe.close()
            self._process = process
        try:
            self._pipe.send(options)
            # Joining or pickling the chunks would hold the GIL, and so stall the live calls.
            for chunk in (*chunks, b""):
                self._pipe.send_bytes(chunk)
            response: bytes | tuple[int, str] = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise HTTPException(500, "the scoring process died on this recording") from None
        if isinstance(response, tuple):
            raise HTTPException(*response)
        return response


def _run_scorer(pipe: Connection, config: ServerConfig, recognizer: Recognizer) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        while True:
            options = pipe.recv()
            with io.BytesIO() as file:
                file.name = "the recording"
                file.writelines(iter(pipe.recv_bytes, b""))
                try:
                    recording = _score_recording(file, options, config, recognizer)
                    pipe.send(json.dumps(asdict(recording)).encode())
                except HTTPException as error:
                    pipe.send((error.status_code, error.detail))
                except SerError as error:
                    pipe.send((422, str(error)))


def _score_recording(
    file: io.BytesIO, options: ScoreOptions, config: ServerConfig, recognizer: Recognizer
) -> ScoredRecording:
    names = tuple(name.strip() for name in options.names.split(",")) if options.names else ()
    scoring = ScoringConfig(
        channel=resolve_channel(options.channel, names),
        single_speaker=options.channel is not None and not options.channel.isdecimal(),
        channel_names=names,
        first_speaker=resolve_first_speaker(options.first_speaker, names),
        raw_format=RawFormat.parse(options.raw_format) if options.raw_format else None,
    )
    # A small compressed file can hold days of audio.
    with open_audio(file, scoring.raw_format) as recording:
        remaining_frames = config.max_call_seconds * recording.sample_rate
        for block in recording.iter_blocks():
            if (remaining_frames := remaining_frames - len(block)) < 0:
                raise HTTPException(413, f"the recording is over {config.max_call_seconds:g} s")
    scores = score_call((cast(Path, file),), recognizer, scoring, options.direction)
    if scores.failure:
        raise SerError(f"{file.name}: {scores.failure}")
    report = ReportConfig.from_recognizer(recognizer, config.negative_labels, names)
    events = {channel.channel: channel.segments for channel in scores.channels}
    channels = [
        ScoredChannel(
            *(row.channel, row.speaker, row.status, row.flag, row.reason),
            *(row.priority, row.worth_hearing),
            events=[] if row.channel is None else events[row.channel],
        )
        for row in summarise_call(scores, report)
    ]
    return ScoredRecording(scores.duration_seconds, channels)
