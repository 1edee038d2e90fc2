"""Training batches of 0.8 s crops: same-speaker pairs, and two-speaker mixtures."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from edge_ser.diarization.embedding import BAND_COUNT, compute_mel_powers, compute_network_inputs
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.errors import SerError
from edge_ser.typing import FloatArray
from edge_ser_train.augment.synthetic import generate_nonstationary_noise, generate_stationary_noise
from tools.recipes.speaker_embedding.speakers import CORPUS_WEIGHTS

CROP_FRAMES = 40
MIXTURES_PER_PAIR = 3 / 16
# A call's sides do have different lines, but the embedding must not depend on that alone.
CROSS_CHANNEL_PROBABILITY = 0.3
_COSINE_BASIS = np.cos(np.outer(range(1, 9), np.linspace(0, np.pi, BAND_COUNT))).astype(np.float32)


class BatchSampler:
    """Draws batches from the result of `load_spectrograms`."""

    def __init__(
        self, spectrograms: Mapping[str, Sequence[FloatArray]], pair_count: int, rng: Generator
    ) -> None:
        self.pair_count, self._rng = pair_count, rng
        self._mixture_count = max(1, round(pair_count * MIXTURES_PER_PAIR))
        self._speakers: list[FloatArray] = []
        weights: list[float] = []
        for corpus, speakers in spectrograms.items():
            usable = [speaker for speaker in speakers if speaker.shape[1] >= 2 * CROP_FRAMES]
            self._speakers += usable
            weights += [CORPUS_WEIGHTS[corpus] / len(usable) for _ in usable]
        if not 2 <= pair_count <= len(weights):
            raise SerError(
                f"--pairs is {pair_count}, expected from 2 to {len(weights)}, "
                "the number of pseudo-speakers"
            )
        self._probabilities = np.array(weights) / sum(weights)
        generators = [generate_stationary_noise, generate_nonstationary_noise] * 150
        noises = [generate(SAMPLE_RATE, rng) for generate in generators]
        powers = np.array([compute_mel_powers(noise)[:CROP_FRAMES] for noise in noises])
        self._noises = powers / powers.mean(axis=(1, 2), keepdims=True)

    def draw_batch(self) -> FloatArray:
        """Return network inputs, shape (crop_count, CROP_FRAMES, BAND_COUNT + 1).

        The crops are `pair_count` anchors, then their positives, then the mixtures.
        """
        rng, pair_count, mixture_count = self._rng, self.pair_count, self._mixture_count
        indices = rng.choice(len(self._speakers), pair_count, replace=False, p=self._probabilities)
        pairs = [self._draw_pair(self._speakers[index]) for index in indices]
        log_powers = np.stack(pairs, axis=1, dtype=np.float32)
        # Half of the pairs share a strong equaliser curve, and every crop has a weak one.
        log_powers += self._draw_curves(0.25, pair_count) * (rng.random((pair_count, 1, 1)) < 0.5)
        log_powers = log_powers.reshape(2 * pair_count, CROP_FRAMES, BAND_COUNT)
        crops = np.exp(log_powers + self._draw_curves(0.1, 2 * pair_count))
        crops /= crops.mean(axis=(1, 2), keepdims=True)
        interference = crops[-mixture_count:] * self._draw_gains(-8, 8, mixture_count)
        crops = np.concatenate((crops, crops[:mixture_count] + interference))
        noises = self._noises[rng.integers(len(self._noises), size=len(crops))]
        crops += noises * self._draw_gains(-50, -12, len(crops))
        inputs = compute_network_inputs(crops.reshape(-1, BAND_COUNT))
        return inputs.reshape(len(crops), CROP_FRAMES, -1)

    def _draw_pair(self, speaker: FloatArray) -> FloatArray:
        """Return two disjoint crops, shape (2, CROP_FRAMES, BAND_COUNT)."""
        rng, frame_count = self._rng, speaker.shape[1]
        offset = rng.integers(CROP_FRAMES, frame_count - CROP_FRAMES + 1)
        starts = rng.integers(frame_count) + np.array([[0], [offset]])
        frame_indices = (starts + np.arange(CROP_FRAMES)) % frame_count
        channel = int(rng.integers(2))
        other_channel = 1 - channel if rng.random() < CROSS_CHANNEL_PROBABILITY else channel
        pair: FloatArray = speaker[[[channel], [other_channel]], frame_indices]
        return pair

    def _draw_curves(self, std: float, count: int) -> FloatArray:
        coefficients = self._rng.normal(0, std, (count, 1, len(_COSINE_BASIS))).astype(np.float32)
        curves: FloatArray = coefficients @ _COSINE_BASIS
        return curves

    def _draw_gains(self, min_db: float, max_db: float, count: int) -> FloatArray:
        return 10 ** (self._rng.uniform(min_db, max_db, (count, 1, 1)).astype(np.float32) / 10)
