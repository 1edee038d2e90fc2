"""The verifier's training data: infants' cries, and speech mixed with other sounds."""

import re
import zlib
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.random import Generator, default_rng

from edge_ser.audio import find_audio
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.typing import FloatArray
from edge_ser.vad.stream import detect_speech
from edge_ser_train.augment.effects import apply_reverb
from edge_ser_train.augment.recordings import (
    Recordings,
    choose_recording,
    draw_impulse_response,
    load_recordings,
)
from edge_ser_train.progress import track_progress
from tools.recipes.detector import mixtures
from tools.recipes.detector.mixtures import PADDING_LENGTH, Sources, draw_excerpt

ACTED_CORPORA = ("cremad", "emodb", "banglaser")
ORDINARY_CORPORA = ("everyday/commonvoice", "everyday/speechocean", "librispeech")
# A file's stem starts with its speaker, after BanglaSER's six codes. EmoDB's has no separator.
SPEAKER_PATTERN = re.compile(r"(?:(?:\d\d-){6})?(\d\d(?=[ab]\d\d[A-Z])|[^_-]+)")
VALIDATION_STRIDE = 5
# ESC-50's class indices of rain and helicopters, which are the evaluation noises.
EXCLUDED_ESC50_CLASSES = (10, 40)
LAUGHTER_ESC50_CLASS = 26
# Animals and non-verbal human sounds, which resemble speech the most.
VOCAL_ESC50_CLASSES = {*range(10), *range(20, 30)} - {LAUGHTER_ESC50_CLASS}
AUGMENTATIONS_PER_CRY = 50


@dataclass(frozen=True)
class VerifierSources(Sources):
    cries: Recordings
    vocal_sounds: Recordings
    laughter: Recordings


def is_validation_speaker(path: Path) -> bool:
    """Select about one in VALIDATION_STRIDE speakers, on whom the verifier is not trained."""
    speaker = SPEAKER_PATTERN.findall(path.stem)[0]
    return zlib.crc32(speaker.encode()) % VALIDATION_STRIDE == 0


def find_esc50_training_clips(esc50_directory: Path) -> dict[Path, int]:
    """Return the class index of each clip of folds 1 and 2 whose own source is CC0 or CC BY."""
    credits = (esc50_directory / "LICENSE").read_text(encoding="utf-8")
    clip_ids = set(re.findall(r"^- \[([12]-.+?)\.ogg\].*\[(?:CC0|CC-BY)\]$", credits, re.MULTILINE))
    class_indices = {}
    for path in sorted(find_audio(esc50_directory / "audio")):
        clip_id, _, class_index = path.stem.rpartition("-")
        if clip_id in clip_ids and int(class_index) not in EXCLUDED_ESC50_CLASSES:
            class_indices[path] = int(class_index)
    if not class_indices:
        raise SerError(f"{esc50_directory}: has no training audio. Check --esc50")
    return class_indices


def load_verifier_sources(
    data_directory: Path, esc50_directory: Path, max_files: int | None = None
) -> VerifierSources:
    """Load the training recordings, at most `max_files` from each corpus."""

    def load_corpus(name: str) -> Recordings:
        return load_recordings(mixtures.find_training_files(data_directory, [name], max_files))

    def load_speech(names: Iterable[str]) -> Recordings:
        paths = mixtures.find_training_files(data_directory, names, max_files)
        return load_recordings([path for path in paths if not is_validation_speaker(path)])

    def load_esc50(classes: Container[int]) -> Recordings:
        paths = [path for path, index in class_indices.items() if index in classes]
        return load_recordings(paths[:max_files])

    class_indices = find_esc50_training_clips(esc50_directory)
    return VerifierSources(
        ordinary_speech=load_speech(ORDINARY_CORPORA),
        acted_speech=load_speech(ACTED_CORPORA),
        sounds=load_esc50({*range(50)} - VOCAL_ESC50_CLASSES - {LAUGHTER_ESC50_CLASS}),
        instrumentals=load_corpus("music/instrumental"),
        songs=(),
        rooms=load_corpus("rooms-measured"),
        cries=load_corpus("cries"),
        vocal_sounds=load_esc50(VOCAL_ESC50_CLASSES),
        laughter=load_esc50({LAUGHTER_ESC50_CLASS}),
    )


def generate_speech_segments(sources: VerifierSources, mixture_count: int) -> Iterator[Segment]:
    """Yield the speech of `mixture_count` mixtures, of which a third is embedded in other sound."""
    for index in track_progress(range(mixture_count), mixture_count, "Mixing speech"):
        if index < mixture_count * 2 // 3:
            mixture, speech = _generate_foreground_speech(sources, default_rng((0, index)))
        else:
            mixture, speech = _generate_embedded_speech(sources, default_rng((0, index)))
        yield from mixtures.find_speech_segments(mixture, speech)


def generate_cry_segments(sources: VerifierSources) -> Iterator[Segment]:
    """Yield the segments of AUGMENTATIONS_PER_CRY augmentations of each cry."""
    tasks = list(product(range(len(sources.cries)), range(AUGMENTATIONS_PER_CRY)))
    for cry_index, augmentation_index in track_progress(tasks, len(tasks), "Mixing cries"):
        rng = default_rng((1, cry_index, augmentation_index))
        excerpt = draw_excerpt((sources.cries[cry_index],), rng, 0.8, 1.2)
        padded = np.pad(excerpt, PADDING_LENGTH * rng.integers(2))
        mixture = _apply_optional_channel(padded, sources, rng)
        yield from detect_speech(mixture, SAMPLE_RATE, use_detector=False)


def _generate_foreground_speech(
    sources: VerifierSources, rng: Generator
) -> tuple[FloatArray, FloatArray]:
    """Return a mixture, mostly of recorded speech without resynthesis, and its clean speech."""
    if rng.random() < 0.25:
        return mixtures.generate_speech_mixture(sources, rng)
    recordings = sources.acted_speech if rng.random() < 0.6 else sources.ordinary_speech
    speech = draw_excerpt(recordings, rng, 0.9, 1.3)
    if rng.random() < 0.35:
        speech = mixtures.crop_word(speech, rng)
    mixture = speech = np.pad(speech, PADDING_LENGTH)
    if rng.random() < 0.2:
        interferences = sources.cries if rng.random() < 0.7 else sources.vocal_sounds
        interference = draw_excerpt(interferences, rng, 0.85, 1.2)
        mixture = mixtures.mix_at_snr(speech, interference, rng.uniform(5, 20), rng)
    return _apply_optional_channel(mixture, sources, rng), speech


def _generate_embedded_speech(
    sources: VerifierSources, rng: Generator
) -> tuple[FloatArray, FloatArray]:
    """Return a word or phrase within a longer sound, often far away, and the clean speech."""
    recordings = sources.acted_speech if rng.random() < 0.4 else sources.ordinary_speech
    speech = draw_excerpt(recordings, rng, 0.9, 1.2)[: 2 * SAMPLE_RATE]
    if rng.random() < 0.5:
        speech = mixtures.crop_word(speech, rng)
    elif rng.random() < 0.5:
        other_speech = draw_excerpt(sources.ordinary_speech, rng, 0.9, 1.2)
        speech = mixtures.mix_at_snr(speech, other_speech, rng.uniform(0, 10), rng)
    speech = np.pad(speech, rng.integers(PADDING_LENGTH, SAMPLE_RATE, 2))
    backgrounds = (
        sources.cries,
        sources.vocal_sounds,
        sources.laughter,
        sources.sounds,
        sources.instrumentals,
    )
    background = backgrounds[rng.choice(len(backgrounds), p=(0.25, 0.1, 0.15, 0.4, 0.1))]
    mixture = mixtures.mix_at_snr(
        speech, choose_recording(background, rng), rng.uniform(3, 18), rng
    )
    if rng.random() < 0.3:
        mixture = apply_reverb(mixture, draw_impulse_response(sources.rooms, rng, far_field=True))
    return _apply_optional_channel(mixture[: len(speech)], sources, rng), speech


def _apply_optional_channel(samples: FloatArray, sources: Sources, rng: Generator) -> FloatArray:
    return mixtures.apply_channel(samples, sources, rng) if rng.random() < 0.75 else samples
