"""Random augmentations for training, and fixed conditions for testing.

An augmentation's key seeds its random stream. Changing a key, or the order of the random draws,
changes the training data and so every model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np
from numpy.random import Generator

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.typing import FloatArray
from edge_ser_train.augment import effects, synthetic, vocoder
from edge_ser_train.augment.recordings import (
    Recordings,
    choose_recording,
    draw_impulse_response,
    draw_noise,
    hash_recordings,
)
from edge_ser_train.augment.synthetic import draw_log_uniform

DEFAULT_AUGMENTATION_COUNT = 6
TEST_SNR_DB = 15


class Condition(StrEnum):
    """A test condition. The values are the choices of `--conditions`."""

    TELEPHONE = "telephone"
    NOISE = "noise"
    ROOM = "room"
    QUIET = "quiet"
    CROP_HALF_SECOND = "crop0.5"
    CROP_ONE_SECOND = "crop1"
    CROP_TWO_SECONDS = "crop2"


CONDITIONS = tuple(condition.value for condition in Condition)
_CROP_SECONDS = {
    Condition.CROP_HALF_SECOND: 0.5,
    Condition.CROP_ONE_SECOND: 1.0,
    Condition.CROP_TWO_SECONDS: 2.0,
}


@dataclass(frozen=True)
class Augmentation:
    """A transform of 16 kHz samples, or the identity if `apply` is None.

    `key` identifies it in the feature cache and seeds its random stream. With `ordinary_only`,
    it applies only to clips of ordinary, non-acted speech. `kind` is the name of a training
    augmentation's transform.
    """

    key: str
    apply: Callable[[FloatArray, Generator], FloatArray] | None = None
    ordinary_only: bool = False
    kind: str = ""


CLEAN = Augmentation("clean")
# The kinds that make ordinary speech resemble an emotion. A model has a score for each.
CONFOUNDERS = ("whispered", "rumble")


def build_training_augmentations(
    count: int, noises: Recordings = (), rooms: Recordings = ()
) -> list[Augmentation]:
    """Return `count` channel augmentations, and proportional numbers of the other kinds."""
    sources_hash = f"{hash_recordings(noises)} {hash_recordings(rooms)}"
    augmentations = [
        Augmentation(f"copy {index} {sources_hash}", partial(_apply_channel, index, noises, rooms))
        for index in range(count)
    ]
    for name, transform, kind_count, ordinary_only in (
        ("short", _crop_to_word, count // 3, False),
        ("lively", _make_lively, count * 2 // 3, True),
        ("music", _add_music, count // 6, False),
        ("whispered", _make_whispered, (count + 5) // 6, True),
        ("rumble", _add_rumble, (count + 5) // 6, True),
    ):
        apply = partial(transform, noises, rooms)
        for index in range(kind_count):
            key = f"{name} {index} {sources_hash}"
            augmentations.append(Augmentation(key, apply, ordinary_only, name))
    return augmentations


def build_test_condition(
    name: str, noises: Sequence[Recordings] = (), rooms: Recordings = ()
) -> Augmentation:
    """Return the condition `name`. Each source in `noises` is drawn with equal probability."""
    match condition := Condition(name):
        case Condition.TELEPHONE:
            return Augmentation(condition.value, _apply_test_telephone)
        case Condition.NOISE:
            key = " ".join([condition, *map(hash_recordings, noises)])
            return Augmentation(key, partial(_add_test_noise, noises))
        case Condition.ROOM:
            key = f"{condition} {hash_recordings(rooms)}"
            return Augmentation(key, partial(_apply_test_room, rooms))
        case Condition.QUIET:
            return Augmentation(condition.value, _apply_attenuation)
        case _:
            return Augmentation(condition.value, partial(_crop_loudest, _CROP_SECONDS[condition]))


def _apply_channel(
    index: int, noises: Recordings, rooms: Recordings, samples: FloatArray, rng: Generator
) -> FloatArray:
    """Apply a random speed, room, microphone, noise and telephone line."""
    # Odd indices are reverberant. The last two of every six have loud noise or a distant speaker.
    reverberant, severe = index % 2 == 1, index % 6 >= 4
    if rng.random() < 0.7:
        samples = effects.apply_speed(samples, draw_log_uniform(rng, 0.92, 1.08))
    if reverberant:
        samples = effects.apply_reverb(samples, draw_impulse_response(rooms, rng, far_field=severe))
    samples = synthetic.simulate_microphone(samples, rng)
    if rng.random() < 0.2:
        samples = synthetic.apply_lowpass(samples, rng)
    noise = draw_noise(noises, len(samples), rng)
    snr_db = rng.uniform(6, 18) if severe and not reverberant else rng.uniform(10, 40)
    samples = effects.add_noise(samples, noise, snr_db)
    if rng.random() < 0.2:
        strength, release_seconds = rng.uniform(0.2, 0.6), draw_log_uniform(rng, 0.05, 0.5)
        samples = effects.compress_dynamics(samples, strength, release_seconds)
    if rng.random() < 0.08:
        samples = effects.apply_clipping(samples, rng.uniform(3, 15))
    if rng.random() < (0.2 if reverberant else 0.5):
        samples = effects.simulate_random_telephone(samples, rng)
    return samples


def _crop_to_word(
    noises: Recordings, rooms: Recordings, samples: FloatArray, rng: Generator
) -> FloatArray:
    """Crop to the 0.4 to 1.2 s of a command or a one-word answer."""
    loudest = _crop_loudest(2.5, samples, rng)
    start = rng.integers(max(1, len(loudest) // 3))
    word = _crop_loudest(draw_log_uniform(rng, 0.4, 1.2), loudest[start:], rng)
    return word if rng.random() < 0.3 else _apply_channel(rng.choice(3), noises, rooms, word, rng)


def _make_lively(
    noises: Recordings, rooms: Recordings, samples: FloatArray, rng: Generator
) -> FloatArray:
    """Raise pitch, rate and brightness, so that lively speech is not classified as anger."""
    samples = effects.apply_speed(samples, draw_log_uniform(rng, 1.05, 1.25))
    samples = synthetic.apply_brightening(samples, rng.uniform(1, 5))
    return _apply_channel(int(rng.random() < 0.2), noises, rooms, samples, rng)


def _add_music(
    noises: Recordings, rooms: Recordings, samples: FloatArray, rng: Generator
) -> FloatArray:
    """Add a pitched background, like a radio or a second speaker."""
    music = effects.sample_excerpt(synthetic.generate_music(rng), len(samples), rng)
    mixture = effects.add_noise(samples, music, rng.uniform(7, 20))
    return _apply_channel(int(rng.random() < 0.3), noises, rooms, mixture, rng)


def _make_whispered(
    noises: Recordings, rooms: Recordings, samples: FloatArray, rng: Generator
) -> FloatArray:
    """Convert to a whisper, whose gain-normalised spectrum resembles that of shouting."""
    whisper = effects.apply_speed(vocoder.convert_to_whisper(samples, rng), rng.uniform(1, 1.1))
    return _apply_channel(int(rng.random() < 0.2), noises, rooms, whisper, rng)


def _add_rumble(
    noises: Recordings, rooms: Recordings, samples: FloatArray, rng: Generator
) -> FloatArray:
    """Boost the bass and add handling noise. Such speech has the spectrum of acted sadness."""
    if rng.random() < 0.5:
        samples = effects.apply_reverb(samples, draw_impulse_response(rooms, rng, far_field=True))
    samples = synthetic.apply_bass_boost(synthetic.simulate_microphone(samples, rng), rng)
    rumble = synthetic.generate_rumble(len(samples), rng)
    return effects.add_noise(samples, rumble, rng.uniform(-5, 20))


def _apply_test_telephone(samples: FloatArray, rng: Generator) -> FloatArray:
    return effects.simulate_telephone(samples)


def _add_test_noise(
    sources: Sequence[Recordings], samples: FloatArray, rng: Generator
) -> FloatArray:
    recording = choose_recording(sources[int(rng.integers(len(sources)))], rng)
    noise = effects.sample_excerpt(recording, len(samples), rng)
    return effects.add_noise(samples, noise, TEST_SNR_DB)


def _apply_test_room(rooms: Recordings, samples: FloatArray, rng: Generator) -> FloatArray:
    return effects.apply_reverb(samples, choose_recording(rooms, rng))


def _apply_attenuation(samples: FloatArray, rng: Generator) -> FloatArray:
    """Attenuate by 20 dB and quantise to 16 bits."""
    return np.round(samples * 3276.8) / np.float32(32768)


def _crop_loudest(duration_seconds: float, samples: FloatArray, rng: Generator) -> FloatArray:
    """Return the loudest window of `duration_seconds`, padded with 0.1 s of silence."""
    length = min(int(duration_seconds * SAMPLE_RATE), len(samples) - 1)
    cumulative = np.abs(samples).cumsum(dtype=float)
    start = int((cumulative[length:] - cumulative[:-length]).argmax())
    return np.pad(samples[start : start + length], SAMPLE_RATE // 10)
