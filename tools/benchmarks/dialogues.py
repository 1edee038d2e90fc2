"""Synthetic two-channel calls at 16 kHz, assembled from two speakers' separate recordings."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from edge_ser.dsp.framing import HOP_LENGTH, SAMPLE_RATE, split_frames
from edge_ser.typing import FloatArray
from edge_ser_train.augment.effects import MIN_ACTIVE_POWER_RATIO, compute_active_level
from edge_ser_train.augment.synthetic import draw_log_uniform, generate_white_noise
from tools.recipes.speaker_embedding.speakers import find_active_frames

CUSTOMER, AGENT = 0, 1
TURN_RANGE_SECONDS = (0.6, 6.0)
MIN_TURN_SPEECH_SECONDS = 0.25
PAUSE_RANGE_SECONDS = (0.1, 1.0)
OVERLAP_PROBABILITY = 0.15
OVERLAP_RANGE_SECONDS = (0.1, 0.6)
LINE_NOISE_RANGE_DB = (-45, -30)

# A speaker and their samples.
Turn = tuple[int, FloatArray]


def normalise_level(samples: FloatArray) -> FloatArray:
    """Scale to an active level of 1."""
    return samples / np.float32(compute_active_level(samples))


def trim_silence(clip: FloatArray) -> FloatArray:
    """Return the clip at an active level of 1, with 0.1 s of silence at each end."""
    first, last = np.flatnonzero(find_active_frames(clip))[[0, -1]]
    return normalise_level(clip)[max(first - 10, 0) * HOP_LENGTH : (last + 10) * HOP_LENGTH]


def split_into_turns(speech: FloatArray, rng: Generator) -> list[FloatArray]:
    """Split at power minima into turns of random length, each of which contains speech."""
    frame_powers = split_frames(speech, HOP_LENGTH, HOP_LENGTH).var(axis=1)
    powers = np.convolve(frame_powers, np.ones(7) / 7, "same")
    is_active = powers > compute_active_level(speech) ** 2 * MIN_ACTIVE_POWER_RATIO
    boundaries, frame_index = [0], 0
    while True:
        target_seconds = draw_log_uniform(rng, *TURN_RANGE_SECONDS)
        target_frames = int(min(target_seconds * SAMPLE_RATE / HOP_LENGTH, len(powers) / 2))
        if frame_index and frame_index + target_frames * 3 // 2 > len(powers):
            return np.split(speech, [boundary * HOP_LENGTH for boundary in boundaries[1:]])
        search_start = frame_index + target_frames * 3 // 4
        frame_index = search_start + int(powers[search_start:][: target_frames // 2].argmin())
        active_length = is_active[boundaries[-1] : frame_index].sum() * HOP_LENGTH
        if active_length >= MIN_TURN_SPEECH_SECONDS * SAMPLE_RATE:
            boundaries.append(frame_index)


def make_turns(agent: FloatArray, customer: FloatArray, rng: Generator) -> list[Turn]:
    """Interleave both speakers' turns, the agent's first. Surplus turns are consecutive."""
    turns = {AGENT: split_into_turns(agent, rng), CUSTOMER: split_into_turns(customer, rng)}
    rounds: list[list[Turn]] = [[] for _ in range(min(map(len, turns.values())))]
    for speaker, speaker_turns in turns.items():
        for index, samples in enumerate(speaker_turns):
            rounds[index * len(rounds) // len(speaker_turns)].append((speaker, samples))
    return [turn for round_turns in rounds for turn in round_turns]


def render_call(turns: Sequence[Turn], rng: Generator) -> FloatArray:
    """Return shape (sample_count, 2), with a random gain and line noise on each channel."""
    max_length = sum(len(samples) + SAMPLE_RATE for _, samples in turns) + 2 * SAMPLE_RATE
    call = np.zeros((max_length, 2), np.float32)
    start = SAMPLE_RATE
    for (speaker, samples), next_turn in zip(turns, [*turns[1:], None], strict=True):
        call[start : start + len(samples), speaker] += samples
        gap_seconds = rng.uniform(*PAUSE_RANGE_SECONDS)
        if next_turn and next_turn[0] != speaker and rng.random() < OVERLAP_PROBABILITY:
            gap_seconds = -min(rng.uniform(*OVERLAP_RANGE_SECONDS), len(samples) / SAMPLE_RATE / 2)
        start += len(samples) + int(gap_seconds * SAMPLE_RATE)
    call = call[: start + SAMPLE_RATE]
    for channel in call.T:
        noise = generate_white_noise(len(channel), rng)
        channel += noise * 10 ** (rng.uniform(*LINE_NOISE_RANGE_DB) / 20)
        channel *= 0.04 * 10 ** (rng.uniform(-4, 4) / 20)
    return call


def simulate_dialogue(agent: FloatArray, customer: FloatArray, rng: Generator) -> FloatArray:
    """Return a call between two recordings of any level, shape (sample_count, 2)."""
    return render_call(make_turns(normalise_level(agent), normalise_level(customer), rng), rng)
