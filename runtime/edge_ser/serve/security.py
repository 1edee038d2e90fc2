"""Authentication, and the checks that keep other sites' pages away from the server."""

import base64
import hmac
import re
from contextlib import suppress
from ipaddress import ip_address

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from edge_ser.serve.config import TOKEN_VARIABLE, TWILIO_PATH, ServerConfig

PUBLIC_PATHS = ("/health", "/openapi.json")
# This makes a browser prompt for the token.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="ser-serve"'}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


class AccessControl:
    """ASGI middleware that refuses a request or a WebSocket handshake before its body is read."""

    def __init__(self, app: ASGIApp, config: ServerConfig) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and (refusal := self._find_refusal(HTTPConnection(scope))):
            status, detail = refusal
            app = JSONResponse({"detail": detail}, status, _CHALLENGE if status == 401 else None)
        await app(scope, receive, send)

    def _find_refusal(self, connection: HTTPConnection) -> tuple[int, str] | None:
        config, headers, path = self._config, connection.headers, connection.scope["path"]
        host = headers.get("host", "").lower()
        if "origin" in headers and headers["origin"].lower().partition("://")[2] != host:
            return 403, "the Origin header does not match the Host header"
        if path == TWILIO_PATH and config.twilio_token:
            signature = headers.get("x-twilio-signature", "")
            is_signed = _is_twilio_signature(signature, host, config.twilio_token)
            return None if is_signed else (401, "X-Twilio-Signature is missing or invalid")
        if config.token:
            is_authorized = any(
                hmac.compare_digest(token, config.token.encode())
                for token in _extract_tokens(connection)
            )
            if not is_authorized and path not in PUBLIC_PATHS:
                return 401, "the token is missing or invalid: send Authorization: Bearer TOKEN"
        # After DNS rebinding, another site's Origin matches its Host.
        elif not is_loopback(name := _strip_port(host)) and name != config.host.lower():
            return 403, f"the Host header must be a loopback address unless {TOKEN_VARIABLE} is set"
        return None


def _strip_port(host: str) -> str:
    return re.sub(r":\d+$", "", host)


def _extract_tokens(connection: HTTPConnection) -> list[bytes]:
    """Asterisk and browsers send a Basic password, and LiveKit can send only a URL."""
    tokens = [connection.query_params.get("token", "").encode()]
    scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        tokens.append(credentials.strip().encode("latin-1"))
    elif scheme.lower() == "basic":
        with suppress(ValueError):
            tokens.append(base64.b64decode(credentials).partition(b":")[2])
    return tokens


def _is_twilio_signature(signature: str, host: str, auth_token: str) -> bool:
    """Twilio signs the stream's URL, and may drop its port or append a slash."""
    urls = [
        f"wss://{authority}{TWILIO_PATH}{ending}"
        for authority in (host, _strip_port(host))
        for ending in ("", "/")
    ]
    digests = (hmac.digest(auth_token.encode(), url.encode(), "sha1") for url in urls)
    return any(hmac.compare_digest(base64.b64encode(d), signature.encode()) for d in digests)
