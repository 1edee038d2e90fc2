"""Validation of the API's arguments. Messages spell each one as its command-line option."""

import os
from collections.abc import Iterable
from enum import StrEnum
from numbers import Integral, Real
from pathlib import Path
from typing import TypeVar

from edge_ser.errors import SerError
from edge_ser.io.files import expand_user_path

Choice = TypeVar("Choice", bound=StrEnum)
OneOrMore = str | Path | Iterable[str | Path]


def parse_choice(option: str, value: str, choices: type[Choice]) -> Choice:
    if value not in list(choices):
        raise SerError(f"{option} must be one of {', '.join(choices)}, got {value!r}")
    return choices(value)


def parse_integer(option: str, value: object, minimum: int, maximum: int) -> int:
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise SerError(f"{option} must be an integer from {minimum} to {maximum}, got {value!r}")
    return int(value)


def parse_fraction(option: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise SerError(f"{option} must be from 0 to 1, got {value!r}")
    return float(value)


def parse_string(option: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise SerError(f"{option} takes strings or paths, got {value!r}")
    if isinstance(value, str):
        return value
    # As a bare string, Path("ravdess") or Path("open") would name a public corpus or bundled model.
    path = expand_user_path(os.fsdecode(value))
    return os.path.join(os.curdir, path) if len(path.parts) == 1 else str(path)  # noqa: PTH118


def parse_strings(option: str, values: OneOrMore) -> list[str]:
    """Return a list of strings, from one string or path or from several."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [parse_string(option, values)]
    return [parse_string(option, value) for value in values]


def parse_path(option: str, value: str | Path) -> Path:
    return expand_user_path(parse_string(option, value))


def parse_paths(option: str, values: OneOrMore) -> list[Path]:
    return [expand_user_path(value) for value in parse_strings(option, values)]
