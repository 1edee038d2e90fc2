"""The TOML file for --config, validated by the command line's own parser."""

import argparse
import os
from pathlib import Path
from typing import Any

from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path

MAX_CONFIG_BYTES = 1 << 20
PATH_OPTIONS = ("input", "profile", "mqtt_ca", "mqtt_password_file")
COMMAND_LINE_ONLY_OPTIONS = ("config", "list_devices")


def read_config(path: Path, parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Return the parser's defaults updated from the file. `parser.exit_on_error` must be False."""
    options = parser.parse_args([])
    defaults = {k: v for k, v in vars(options).items() if k not in COMMAND_LINE_ONLY_OPTIONS}
    parsed_names = set()
    for key, value in _read_toml(path).items():
        name = key.lower().replace("-", "_")
        if name not in defaults:
            raise SerError(f"{path}: {_describe_unknown_key(key, name, value, list(defaults))}")
        if name in parsed_names:
            raise SerError(f"{path}: {key} is set twice")
        parsed_names.add(name)
        if isinstance(defaults[name], bool):
            if not isinstance(value, bool):
                raise SerError(f"{path}: {key} must be true or false, without quotes")
            setattr(options, name, value)
            continue
        if isinstance(defaults[name], tuple) and isinstance(value, list):
            value = ",".join(map(str, value))
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise SerError(f"{path}: {key} must be a string or a number")
        argument = f"--{name.replace('_', '-')}={_resolve_value(path, name, str(value))}"
        try:
            parser.parse_args([argument], options)
        except argparse.ArgumentError as error:
            raise SerError(f"{path}: {key}: {error.message}") from error
    return options


def _read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise SerError(f"{path}: is over 1 MB, too large for a configuration file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise SerError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SerError(f"{path}: is not UTF-8 text. Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise SerError(f'{path}: is not TOML: {error}. Lines look like: device = "USB"') from error


def _describe_unknown_key(key: str, name: str, value: object, valid_names: list[str]) -> str:
    from difflib import get_close_matches

    if isinstance(value, dict):
        return f"settings go at the top level of the file, not under [{key}]"
    if name.endswith("password"):
        return "the password goes in SER_MQTT_PASSWORD, or in a file named by mqtt_password_file"
    matches = get_close_matches(name, valid_names, 1)
    hint = f"Did you mean {matches[0]}?" if matches else "ser-listen --help lists them"
    return f"there is no setting {key!r}. {hint}"


def _resolve_value(config_path: Path, name: str, value: str) -> str:
    """Make paths relative to the file, since a service's working directory is arbitrary."""
    is_model_path = name == "model" and bool(Path(value).suffix or os.sep in value)
    if is_model_path or (name in PATH_OPTIONS and value != "-"):
        return str(config_path.parent / expand_user_path(value))
    return value
