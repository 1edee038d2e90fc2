"""The speech detector as a PyTorch module, and its training loop."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import logit
from torch import Tensor, nn

from edge_ser.dsp.spectrum import MEL_BAND_COUNT
from edge_ser.errors import SerError
from edge_ser.typing import Array, FloatArray, IntArray
from edge_ser.vad.detector import INPUT_SIZE, KERNEL_SIZES, STRIDE
from edge_ser_train.progress import track_progress
from tools.recipes.detector.mixtures import Example

CHANNEL_COUNTS = (64, 80)
HIDDEN_SIZE = 48
BATCH_SIZE = 64
LEARNING_RATE = 3e-3
WARMUP_STEPS = 200
WEIGHT_DECAY = 0.15
DROPOUT = 0.15


class DetectorModule(nn.Module):  # type: ignore[misc]
    """The network of `edge_ser.vad.detector`: two convolutions, pooling and two dense layers."""

    def __init__(self, input_mean: FloatArray, input_std: FloatArray) -> None:
        super().__init__()
        self.input_mean, self.input_std = input_mean, input_std
        self.convolutions = nn.ModuleList(
            [
                nn.Conv1d(INPUT_SIZE, CHANNEL_COUNTS[0], KERNEL_SIZES[0], STRIDE),
                nn.Conv1d(CHANNEL_COUNTS[0], CHANNEL_COUNTS[1], KERNEL_SIZES[1], STRIDE),
            ]
        )
        self.dropout = nn.Dropout(DROPOUT)
        self.hidden = nn.Linear(2 * CHANNEL_COUNTS[1], HIDDEN_SIZE)
        self.output = nn.Linear(HIDDEN_SIZE, 1)
        for layer in (*self.convolutions, self.hidden, self.output):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            nn.init.zeros_(layer.bias)

    def standardise(self, inputs: FloatArray) -> FloatArray:
        return (inputs - self.input_mean) / self.input_std

    def forward(self, standardised: Tensor) -> Tensor:
        """Map shape (batch_size, step_count, INPUT_SIZE) to a speech logit per example."""
        activations = standardised.transpose(1, 2)
        for convolution in self.convolutions:
            activations = convolution(activations).relu()
        pooled = torch.cat((activations.mean(dim=2), activations.amax(dim=2)), dim=1)
        return self.output(self.hidden(self.dropout(pooled)).relu()).squeeze(1)

    def export_weights(self) -> dict[str, Array]:
        """Return the arrays for `get_layers`, with standardisation folded into layer 0."""
        arrays = {}
        for index, layer in enumerate((*self.convolutions, self.hidden, self.output)):
            # Transposing gives (kernel position, input, output), the order of `unfold_steps`.
            weights = layer.weight.detach().numpy().T
            arrays[f"weights{index}"] = weights.reshape(-1, weights.shape[-1]).copy()
            arrays[f"bias{index}"] = layer.bias.detach().numpy().copy()
        arrays["weights0"] /= np.tile(self.input_std, KERNEL_SIZES[0])[:, None]
        arrays["bias0"] -= np.tile(self.input_mean, KERNEL_SIZES[0]) @ arrays["weights0"]
        return arrays


def train_detector(
    examples: Sequence[Example], epoch_count: int, seed: int = 0
) -> dict[str, Array]:
    """Minimise binary cross-entropy with AdamW, and return the network's arrays."""
    if len(examples) < BATCH_SIZE:
        raise SerError(
            f"there are {len(examples)} examples, expected at least {BATCH_SIZE}: raise --mixtures"
        )
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    inputs = [segment_inputs for segment_inputs, _ in examples]
    labels = np.array([is_speech for _, is_speech in examples], np.float32)
    subset = np.concatenate(inputs[::10], dtype=float)
    module = DetectorModule(subset.mean(0).astype(np.float32), subset.std(0).astype(np.float32))
    optimizer = torch.optim.AdamW(
        module.parameters(), LEARNING_RATE, (0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True
    )
    step_count = epoch_count * (len(inputs) // BATCH_SIZE)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARMUP_STEPS, 1 - step / step_count)
    )
    for _ in track_progress(range(epoch_count), epoch_count, "Training the detector"):
        for indices, batch in _iter_batches(inputs, rng):
            batch = module.standardise(batch)
            _augment_mel_bands(batch[..., :MEL_BAND_COUNT], rng)
            logits, targets = module(torch.from_numpy(batch)), torch.from_numpy(labels[indices])
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
            optimizer.step()
            scheduler.step()
    arrays = module.export_weights()
    # Shift the output to equal class priors.
    arrays["bias3"] -= logit(labels.mean())
    return arrays


def _iter_batches(
    inputs: Sequence[FloatArray], rng: Generator
) -> Iterator[tuple[IntArray, FloatArray]]:
    """Yield one epoch of batches, bucketed by length and cropped to their shortest example."""
    lengths = np.array([len(segment_inputs) for segment_inputs in inputs])
    order = np.argsort(lengths * rng.uniform(0.9, 1.1, len(lengths)))
    buckets = order[: len(order) // BATCH_SIZE * BATCH_SIZE].reshape(-1, BATCH_SIZE)
    for indices in rng.permutation(buckets):
        length = lengths[indices].min()
        starts = rng.integers(lengths[indices] - length + 1)
        crops = [
            inputs[index][start:][:length] for index, start in zip(indices, starts, strict=True)
        ]
        yield indices, np.array(crops)


def _augment_mel_bands(log_mel: FloatArray, rng: Generator) -> None:
    """Shift the batch by up to one band, then equalise and mask each example, in place."""
    bands, batch_size = np.arange(MEL_BAND_COUNT), len(log_mel)
    log_mel[:] = log_mel[..., (bands + rng.integers(-1, 2)).clip(0, MEL_BAND_COUNT - 1)]
    mask_centres = rng.uniform(0, MEL_BAND_COUNT, (batch_size, 1))
    mask_radii = rng.uniform(-1, 3, (batch_size, 1))
    gain_curves = rng.normal(0, 0.15, (batch_size, 4)) @ np.cos(np.outer(range(4), bands) / 13)
    log_mel += gain_curves[:, None].astype(np.float32)
    log_mel *= (np.abs(bands - mask_centres) > mask_radii)[:, None]
