"""The routes."""

import json
from importlib.resources import files
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response, WebSocket
from fastapi.responses import HTMLResponse
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from edge_ser import __version__
from edge_ser.errors import SerError
from edge_ser.serve.config import TWILIO_PATH
from edge_ser.serve.peers import BinaryPeer, StreamOptions, TwilioPeer
from edge_ser.serve.security import AccessControl
from edge_ser.serve.session import CallManager
from edge_ser.serve.shared import Counter
from edge_ser.serve.uploads import ScoredRecording, ScoreOptions, UploadScorer

_AUDIO_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
_PAGE_HEADERS = {"Referrer-Policy": "no-referrer", "X-Frame-Options": "DENY"}


def create_app(calls: CallManager, uploads: UploadScorer) -> FastAPI:
    app = FastAPI(
        title="ser-serve",
        version=__version__,
        # The documentation pages load scripts from a CDN, and traces would record ?token=.
        docs=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.add_middleware(AccessControl, config=calls.config)
    page = files("edge_ser.serve").joinpath("page.html").read_text("utf-8")

    @app.post(
        "/v1/score", response_model=ScoredRecording, openapi_extra={"requestBody": _AUDIO_BODY}
    )
    async def score_recording(
        request: Request, options: Annotated[ScoreOptions, Query()]
    ) -> Response:
        """Score the audio or video file that is the request's body."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(415, "send the file itself, as with curl --data-binary @call.wav")
        length = request.headers.get("content-length")
        try:
            content = await uploads.score_upload(
                request.stream(), int(length) if length else None, options
            )
        except ClientDisconnect:
            raise HTTPException(400, "the upload is incomplete") from None
        calls.shared.add_count(Counter.UPLOADS)
        return Response(content, media_type="application/json")

    @app.websocket("/v1/stream")
    async def score_stream(websocket: WebSocket) -> None:
        try:
            options = StreamOptions.model_validate(dict(websocket.query_params))
            peer = BinaryPeer(options, websocket.headers.get("content-type"))
        except ValidationError as error:
            raise HTTPException(422, error.errors(include_url=False, include_input=False)) from None
        except SerError as error:
            raise HTTPException(422, str(error)) from None
        await calls.run_call(websocket, peer)

    @app.websocket(TWILIO_PATH)
    async def score_twilio_stream(websocket: WebSocket) -> None:
        await calls.run_call(websocket, TwilioPeer())

    @app.get("/v1/calls")
    async def list_calls() -> Response:
        """List the live calls of all workers, by descending priority."""
        content = json.dumps({"calls": calls.shared.read_statuses()})
        return Response(
            content, headers={"Cache-Control": "no-store"}, media_type="application/json"
        )

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return HTMLResponse(page, headers=_PAGE_HEADERS)

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Return the counters of all workers, for Prometheus."""
        return Response(generate_latest(calls.shared), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
