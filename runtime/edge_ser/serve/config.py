"""The server's settings and limits. This module needs only the standard library."""

from dataclasses import dataclass, field

from edge_ser.listen.broker import MqttConfig

TOKEN_VARIABLE = "SER_SERVE_TOKEN"
WEBHOOK_VARIABLE = "SER_SERVE_WEBHOOK"
TWILIO_TOKEN_VARIABLE = "TWILIO_AUTH_TOKEN"
TWILIO_PATH = "/v1/twilio"
MAX_MESSAGE_BYTES = 1 << 20
MAX_CALL_ID_LENGTH = 128


@dataclass(frozen=True)
class ServerConfig:
    """The options of ser-serve. `max_calls` is the total over all workers."""

    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    max_calls: int = 500
    max_call_seconds: float = 4 * 3600
    idle_timeout_seconds: float = 120
    max_upload_bytes: int = 100_000_000
    negative_labels: tuple[str, ...] = ()
    mqtt: MqttConfig | None = None
    webhook: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    twilio_token: str | None = field(default=None, repr=False)
