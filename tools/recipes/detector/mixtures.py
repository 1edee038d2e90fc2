"""The detector's training data: random speech and non-speech mixtures, through the same channels.

All sources allow commercial use. They exclude CREMA-D, RAVDESS, nEMO and TESS, on which accuracy
is reported.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from numpy.random import Generator

from edge_ser.audio import find_audio
from edge_ser.dsp.framing import FRAME_LENGTH, HOP_LENGTH, SAMPLE_RATE
from edge_ser.dsp.pitch import track_pitch
from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.typing import FloatArray
from edge_ser.vad.detector import compute_detector_inputs
from edge_ser.vad.stream import detect_speech
from edge_ser_train.augment import effects, synthetic, vocoder
from edge_ser_train.augment.recordings import (
    Recordings,
    choose_recording,
    draw_impulse_response,
    draw_noise,
    load_recordings,
)
from edge_ser_train.augment.synthetic import draw_log_uniform
from edge_ser_train.progress import track_progress
from tools.recipes.detector import resynthesis, sounds

MAX_EXCERPT_LENGTH = 4 * SAMPLE_RATE
PADDING_LENGTH = SAMPLE_RATE // 3
HANDLING_NOISE_PROBABILITY = 0.1
# A segment is labelled as speech if its clean speech reaches this fraction of the utterance's
# active level and has enough voiced frames. Speech recordings also contain clicks and breaths.
MIN_SPEECH_LEVEL_RATIO = 0.4
MIN_VOICED_FRAMES = 7

# A segment's detector inputs, shape (step_count, INPUT_SIZE), and whether it is speech.
Example = tuple[FloatArray, bool]


@dataclass(frozen=True)
class Sources:
    """The recordings from which mixtures are drawn."""

    ordinary_speech: Recordings
    acted_speech: Recordings
    sounds: Recordings
    instrumentals: Recordings
    songs: Recordings
    rooms: Recordings


def is_held_out(path: Path) -> bool:
    """Hold out every third cry, ESC-10's third fold, the evaluation noises and some music."""
    if path.parent.name == "cries":
        return int(path.stem) % 3 == 0
    if path.parent.parent.name == "nonspeech":
        return path.name.startswith("3") or path.parent.name in ("rain", "helicopter")
    return path.name.startswith(("medieval", "top-down", "western", "joshua", "los-rombos"))


def find_training_files(
    data_directory: Path, corpus_names: Iterable[str], max_files: int | None
) -> list[Path]:
    """Return at most `max_files` paths from each corpus, without those that are held out."""
    paths = []
    for directory in (data_directory / name for name in corpus_names):
        corpus_paths = [path for path in sorted(find_audio(directory)) if not is_held_out(path)]
        if not corpus_paths:
            raise SerError(f"{directory}: has no training audio. Check SER_DATA")
        paths += corpus_paths[:max_files]
    return paths


@lru_cache(maxsize=1)
def load_sources(data_directory: Path, max_files: int | None = None) -> Sources:
    """Load the training recordings, at most `max_files` from each corpus, once per process."""

    def load_corpora(*names: str) -> Recordings:
        return load_recordings(find_training_files(data_directory, names, max_files))

    exercise_bike = load_recordings(list(data_directory.glob("noise/exercise_bike.*")))
    return Sources(
        ordinary_speech=load_corpora("everyday/commonvoice", "everyday/speechocean", "librispeech"),
        acted_speech=load_corpora("emodb"),
        sounds=load_corpora("nonspeech") + exercise_bike,
        instrumentals=load_corpora("music/instrumental"),
        songs=load_corpora("music/sung"),
        rooms=load_corpora("rooms-measured"),
    )


def generate_dataset(
    data_directory: Path, mixture_count: int, max_files: int | None = None, job_count: int = 1
) -> list[Example]:
    """Return the examples of `mixture_count` mixtures per class, independently of `job_count`."""
    tasks = [
        delayed(_generate_chunk)(data_directory, max_files, seeds)
        for seeds in np.array_split(np.arange(mixture_count), mixture_count // 100 + 1)
    ]
    chunks = Parallel(job_count, return_as="generator")(tasks)
    return list(chain.from_iterable(track_progress(chunks, len(tasks), "Generating mixtures")))


def _generate_chunk(
    data_directory: Path, max_files: int | None, seeds: Iterable[int]
) -> list[Example]:
    return list(generate_examples(load_sources(data_directory, max_files), seeds))


def generate_examples(sources: Sources, seeds: Iterable[int]) -> Iterator[Example]:
    """Yield the segments of one speech mixture and one non-speech mixture for each seed."""
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for segment in find_speech_segments(*generate_speech_mixture(sources, rng)):
            yield compute_detector_inputs(segment).astype(np.float16), True
        mixture = generate_nonspeech_mixture(sources, rng)
        for segment in detect_speech(mixture, SAMPLE_RATE, use_detector=False):
            yield compute_detector_inputs(segment).astype(np.float16), False


def find_speech_segments(mixture: FloatArray, speech: FloatArray) -> list[Segment]:
    """Return the segments of `mixture` in which the clean `speech` is loud and voiced."""
    min_level = MIN_SPEECH_LEVEL_RATIO * effects.compute_active_level(speech)
    segments = []
    for segment in detect_speech(mixture, SAMPLE_RATE, use_detector=False):
        clean = speech[int(segment.start * SAMPLE_RATE) : int(segment.end * SAMPLE_RATE)]
        is_loud = effects.compute_active_level(clean) > min_level
        if is_loud and track_pitch(clean).voiced.sum() >= MIN_VOICED_FRAMES:
            segments.append(segment)
    return segments


def generate_speech_mixture(sources: Sources, rng: Generator) -> tuple[FloatArray, FloatArray]:
    """Return a mixture and the clean speech in it."""
    if rng.random() < HANDLING_NOISE_PROBABILITY:
        return _generate_distant_speech(sources, rng)
    # The intervals of one uniform draw select the type of mixture.
    selector = rng.random()
    if selector < 0.18:
        word = crop_word(_draw_recorded_speech(sources, rng), rng)
        speech = resynthesis.convert_to_called_word(np.pad(word, FRAME_LENGTH), rng)
    else:
        speech = _draw_speech(sources, rng)
        if selector < 0.48:
            speech = crop_word(speech, rng)
        elif selector < 0.7:
            for _ in range(rng.choice([1, 1, 2, 3])):
                speech = mix_at_snr(speech, _draw_speech(sources, rng), rng.uniform(-2, 10), rng)
    mixture = speech = np.pad(speech, PADDING_LENGTH)
    if selector > 0.88:
        mixture = mix_at_snr(speech, _draw_music(sources, rng), rng.uniform(7, 20), rng)
    elif selector > 0.86:
        mixture = vocoder.convert_to_whisper(speech, rng)
    elif rng.random() < 0.08:
        mixture = _add_impact(speech, rng)
    elif rng.random() < 0.1:
        mixture = mix_at_snr(speech, _draw_recorded_sound(sources, rng), rng.uniform(10, 20), rng)
    return apply_channel(mixture, sources, rng), speech


def generate_nonspeech_mixture(sources: Sources, rng: Generator) -> FloatArray:
    """Return handling noise, a sneeze, a recorded or synthetic sound, music or singing."""
    if rng.random() < HANDLING_NOISE_PROBABILITY:
        noise = sounds.generate_handling_noise(int(rng.uniform(0.1, 1) * MAX_EXCERPT_LENGTH), rng)
        return apply_channel(np.pad(noise, PADDING_LENGTH), sources, rng)
    selector = rng.random()
    if selector < 0.08:
        word = crop_word(_draw_recorded_speech(sources, rng), rng)
        mixture = resynthesis.convert_to_sneeze(np.pad(word, FRAME_LENGTH), rng)
    elif selector < 0.5:
        mixture = _draw_recorded_sound(sources, rng)
    elif selector < 0.66:
        mixture = _draw_music(sources, rng)
        if rng.random() < 0.3:
            mixture = mix_at_snr(mixture, _draw_music(sources, rng), rng.uniform(0, 10), rng)
    elif selector < 0.72:
        mixture = draw_excerpt(sources.songs, rng, 0.6, 1.3)
    elif selector < 0.79:
        speech = draw_excerpt(sources.ordinary_speech, rng, 0.9, 1.1)
        singing = resynthesis.convert_to_singing(speech, rng)
        mixture = mix_at_snr(singing, _draw_music(sources, rng), rng.uniform(-6, 5), rng)
    else:
        mixture = sounds.generate_random_sound(rng)
    # Sneezes are already short, and singing is not cropped because it would resemble a word.
    if (0.08 < selector < 0.66 or selector > 0.79) and rng.random() < 0.15:
        mixture = crop_word(mixture, rng)
    return apply_channel(np.pad(mixture, PADDING_LENGTH * rng.integers(2)), sources, rng)


def _generate_distant_speech(sources: Sources, rng: Generator) -> tuple[FloatArray, FloatArray]:
    """Return a short utterance within longer handling noise, and the clean speech."""
    speech = _draw_recorded_speech(sources, rng)
    if rng.random() < 0.7:
        speech = crop_word(speech, rng)
    speech = np.pad(speech, rng.integers(PADDING_LENGTH, 3 * SAMPLE_RATE // 2, 2))
    noise = sounds.generate_handling_noise(len(speech), rng)
    mixture = effects.add_noise(speech, noise, rng.uniform(-8, 12))
    return apply_channel(mixture, sources, rng), speech


def draw_excerpt(
    recordings: Recordings, rng: Generator, min_speed: float, max_speed: float
) -> FloatArray:
    recording = choose_recording(recordings, rng)
    start = rng.integers(max(1, len(recording) - MAX_EXCERPT_LENGTH))
    excerpt = recording[start : start + MAX_EXCERPT_LENGTH]
    return effects.apply_speed(excerpt, draw_log_uniform(rng, min_speed, max_speed))


def _draw_recorded_speech(sources: Sources, rng: Generator) -> FloatArray:
    recordings = sources.acted_speech if rng.random() < 0.2 else sources.ordinary_speech
    return draw_excerpt(recordings, rng, 0.85, 1.25)


def _draw_speech(sources: Sources, rng: Generator) -> FloatArray:
    if rng.random() < 0.12:
        return _draw_scream(sources, rng)
    speech = _draw_recorded_speech(sources, rng)
    return resynthesis.convert_prosody(speech, rng) if rng.random() < 0.3 else speech


def _draw_scream(sources: Sources, rng: Generator) -> FloatArray:
    """Return speech higher and brighter than the corpora's, which is the costliest to miss."""
    if rng.random() < 0.5:
        speech = draw_excerpt(sources.acted_speech, rng, 1.1, 1.5)
    else:
        speech = resynthesis.convert_prosody(_draw_recorded_speech(sources, rng), rng, (300, 620))
    return synthetic.apply_brightening(speech, rng.uniform(1, 6))


def _draw_recorded_sound(sources: Sources, rng: Generator) -> FloatArray:
    # Below a speed of 0.7, an infant's cry resembles male speech.
    sound = draw_excerpt(sources.sounds, rng, 0.7, 1.4)
    if rng.random() < 0.5:
        return sound
    if rng.random() < 0.3:
        sound = mix_at_snr(
            sound, draw_excerpt(sources.sounds, rng, 0.7, 1.4), rng.uniform(0, 15), rng
        )
    return effects.apply_equaliser(sound, synthetic.CURVE_HZ, synthetic.draw_gain_curve(rng, 7, 20))


def _draw_music(sources: Sources, rng: Generator) -> FloatArray:
    if rng.random() < 0.25:
        return synthetic.generate_music(rng)
    return draw_excerpt(sources.instrumentals, rng, 0.7, 1.4)


def mix_at_snr(
    target: FloatArray, interference: FloatArray, snr_db: float, rng: Generator
) -> FloatArray:
    return effects.add_noise(target, effects.sample_excerpt(interference, len(target), rng), snr_db)


def crop_word(samples: FloatArray, rng: Generator) -> FloatArray:
    """Crop one or two syllables between level minima, around a loud voiced frame."""
    frame_count = len(samples) // HOP_LENGTH
    levels = samples[: frame_count * HOP_LENGTH].reshape(-1, HOP_LENGTH).std(axis=1) + 1e-9
    voiced = np.pad(track_pitch(samples).voiced, 1)[:frame_count]
    weights = levels.astype(float) ** 3 * (voiced + 1e-3)
    centre = int(rng.choice(frame_count, p=weights / weights.sum()))
    min_start, max_end = max(0, centre - int(rng.integers(8, 35))), centre + rng.integers(12, 45)
    start = min_start + levels[min_start : max(centre - 5, min_start + 1)].argmin()
    min_end = min(centre + 10, frame_count - 1)
    end = min_end + int(levels[min_end:max_end].argmin())
    word = samples[HOP_LENGTH * start : HOP_LENGTH * (end + 1)]
    ramp = np.arange(len(word), dtype=np.float32)
    fade: FloatArray = np.minimum(np.minimum(ramp / 200, ramp[::-1] / rng.uniform(300, 2000)), 1)
    return word * fade


def _add_impact(speech: FloatArray, rng: Generator) -> FloatArray:
    """Add a knock or a pop, at 0.5 to 3 times the speech level."""
    length = int(draw_log_uniform(rng, 0.02, 0.25) * SAMPLE_RATE)
    impact = synthetic.generate_stationary_noise(length, rng) * np.exp(np.linspace(0, -5, length))
    impact *= effects.compute_active_level(speech) / impact.std() * draw_log_uniform(rng, 0.5, 3)
    mixture = speech.copy()
    mixture[rng.integers(len(speech) - length) :][:length] += impact
    return mixture


def apply_channel(samples: FloatArray, sources: Sources, rng: Generator) -> FloatArray:
    """Apply a random room, microphone, noise, compression, clipping and telephone line."""
    if rng.random() < 0.3:
        impulse_response = draw_impulse_response(sources.rooms, rng, far_field=rng.random() < 0.3)
        samples = effects.apply_reverb(samples, impulse_response)
    if rng.random() < 0.7:
        samples = synthetic.simulate_microphone(samples, rng)
    if rng.random() < 0.6:
        samples = effects.add_noise(samples, draw_noise((), len(samples), rng), rng.uniform(5, 40))
    if rng.random() < 0.15:
        strength, release_seconds = rng.uniform(0.2, 0.7), draw_log_uniform(rng, 0.05, 0.5)
        samples = effects.compress_dynamics(samples, strength, release_seconds)
    if rng.random() < 0.15:
        samples = effects.apply_clipping(samples, rng.uniform(6, 28))
    return effects.simulate_random_telephone(samples, rng) if rng.random() < 0.35 else samples
