"""The MQTT broker's address and connection settings. This module does not import paho."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from edge_ser.errors import SerError

PASSWORD_VARIABLE = "SER_MQTT_PASSWORD"
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Broker(NamedTuple):
    host: str
    port: int
    uses_tls: bool
    user: str | None

    def __str__(self) -> str:
        return f"the MQTT broker {self.host}:{self.port}"


class MqttConfig(NamedTuple):
    """`name` defaults to the host name. An empty `discovery_prefix` disables discovery."""

    broker: Broker
    name: str | None = None
    discovery_prefix: str = ""
    password_file: Path | None = None
    ca_file: Path | None = None
    retry_authentication: bool = False  # a broker may start before its user database


def parse_broker(address: str) -> Broker:
    """Parse a broker's URL. Errors omit `address`, which may contain a password by mistake."""
    address = address.strip()
    if ":" in address.split("://", 1)[-1].rpartition("@")[0]:
        raise SerError(
            f"the address must not contain a password. Set {PASSWORD_VARIABLE}, "
            "or use --mqtt-password-file"
        )
    try:
        url = urlsplit(address if "://" in address else f"mqtt://{address}")
        if url.hostname and url.scheme in DEFAULT_PORTS and not (url.path.strip("/") or url.query):
            url.hostname.encode("idna")  # reject now a name that the resolver would reject later
            port = url.port or DEFAULT_PORTS[url.scheme]
            user = unquote(url.username) if url.username else None
            return Broker(url.hostname, port, url.scheme == "mqtts", user)
    except ValueError:
        pass
    raise SerError("expected HOST, mqtt://[USER@]HOST[:PORT], or mqtts://... for TLS")


def read_password(path: Path | None) -> str | None:
    """Read the password from `path`, or from the environment if `path` is None."""
    if path is None:
        return os.getenv(PASSWORD_VARIABLE) or None
    try:
        return path.read_text("utf-8-sig").strip("\r\n")
    except UnicodeDecodeError:
        raise SerError(f"{path}: is not UTF-8 text") from None
