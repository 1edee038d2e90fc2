"""The requested test conditions, and the noises and impulse responses that they use."""

import os
from collections.abc import Sequence
from pathlib import Path

from edge_ser.errors import SerError
from edge_ser_train.augment.augmentations import Augmentation, Condition, build_test_condition
from edge_ser_train.augment.recordings import Recordings, load_recordings

# Glob patterns under $SER_DATA.
DEFAULT_NOISES = ("noise/doing_the_dishes.*", "nonspeech/rain", "nonspeech/helicopter")
DEFAULT_ROOMS = ("rooms/Basement.*", "rooms/EmptyApartmentBedroom.*")


def _find_default_paths(patterns: Sequence[str], option: str) -> list[Path]:
    directory = Path(os.environ.get("SER_DATA", ""))
    paths = [path for pattern in patterns for path in sorted(directory.glob(pattern))[:1]]
    if len(paths) < len(patterns):
        raise SerError(f"pass recordings with {option}, or put {', '.join(patterns)} in $SER_DATA")
    return paths


def load_default_noises() -> list[Recordings]:
    return [load_recordings([path]) for path in _find_default_paths(DEFAULT_NOISES, "--test-noise")]


def load_conditions(
    names: Sequence[str], noise_paths: Sequence[Path], room_paths: Sequence[Path]
) -> tuple[dict[str, Augmentation], Recordings]:
    """Return each condition's augmentation, and every recording that the conditions use."""
    noises: list[Recordings] = []
    rooms: Recordings = ()
    if Condition.NOISE in names:
        noises = [load_recordings([path]) for path in noise_paths] or load_default_noises()
    if Condition.ROOM in names:
        rooms = load_recordings(room_paths or _find_default_paths(DEFAULT_ROOMS, "--test-rooms"))
    return {name: build_test_condition(name, noises, rooms) for name in names}, sum(noises, rooms)
