"""The speaker embedding network as a PyTorch module, with its contrastive loss and training."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from edge_ser.diarization.embedding import BAND_COUNT
from edge_ser.typing import Array
from edge_ser_train.progress import track_progress
from tools.recipes.speaker_embedding.batches import BatchSampler

# Each layer's input and output size. The middle two each stack two consecutive rows.
LAYER_SIZES = ((BAND_COUNT + 1, 192), (384, 192), (384, 320), (320, 65))
LEARNING_RATE = 0.012
BIAS_LEARNING_RATE = 0.002
WARMUP_STEPS = 20
WEIGHT_DECAY = 0.08
MOMENTUM = 0.9
LOGIT_SCALE = 16.0
COSINE_MARGIN = 0.1
OVERLAP_LOSS_WEIGHT = 4.0


class EmbeddingModule(nn.Module):  # type: ignore[misc]
    """The network of `edge_ser.diarization.embedding`."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in LAYER_SIZES)
        for layer in self.layers:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map shape (crop_count, frame_count, BAND_COUNT + 1) to (crop_count, step_count, 65)."""
        activations = inputs
        for index, layer in enumerate(self.layers):
            if index > 0:
                activations = activations.relu_()
            activations = layer(activations.reshape(-1, layer.in_features))
        return activations.reshape(len(inputs), -1, activations.shape[1])

    def export_weights(self) -> dict[str, Array]:
        """Return the arrays of `EmbeddingNetwork`, with the matrices in float16."""
        arrays = {}
        for index, layer in enumerate(self.layers):
            arrays[f"weights{index}"] = (
                layer.weight.detach().numpy().T.astype(np.float16, order="C")
            )
            arrays[f"bias{index}"] = layer.bias.detach().numpy().copy()
        return arrays


def compute_loss(outputs: Tensor, pair_count: int) -> Tensor:
    """Return the loss per paired crop, for the `outputs` of one `BatchSampler` batch.

    It is an additive-margin softmax in which each crop must identify its pair within the batch,
    plus the binary cross-entropy of detecting the mixtures.
    """
    crop_count, means = 2 * pair_count, outputs.mean(dim=1)
    embeddings = functional.normalize(means[:crop_count, :-1])
    positives = torch.arange(crop_count).roll(pair_count)
    similarities = embeddings @ embeddings.T - COSINE_MARGIN * functional.one_hot(positives)
    logits = (LOGIT_SCALE * similarities).fill_diagonal_(-torch.inf)
    speaker_loss = functional.cross_entropy(logits, positives, reduction="sum")
    is_mixture = (torch.arange(len(means)) >= crop_count).float()
    overlap_loss = functional.binary_cross_entropy_with_logits(
        means[:, -1], is_mixture, reduction="sum"
    )
    return (speaker_loss + OVERLAP_LOSS_WEIGHT * overlap_loss) / crop_count


def train_embedding(sampler: BatchSampler, step_count: int, seed: int = 0) -> EmbeddingModule:
    """Train the matrices with Muon, which needs far fewer steps, and the biases with AdamW."""
    torch.manual_seed(seed)
    module = EmbeddingModule()
    matrices = [layer.weight for layer in module.layers]
    biases = [layer.bias for layer in module.layers]
    optimizers = (
        torch.optim.Muon(matrices, LEARNING_RATE, WEIGHT_DECAY, MOMENTUM),
        torch.optim.AdamW(biases, BIAS_LEARNING_RATE, weight_decay=WEIGHT_DECAY),
    )

    def compute_rate_factor(step: int) -> float:
        return min((step + 1) / WARMUP_STEPS, 1, 1.5 * (1 - step / step_count))

    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor)
        for optimizer in optimizers
    ]
    for _ in track_progress(range(step_count), step_count, "Training the embedding"):
        module.zero_grad()
        compute_loss(module(torch.from_numpy(sampler.draw_batch())), sampler.pair_count).backward()
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            with _Float32Mode():
                optimizer.step()
            scheduler.step()
    return module


class _Float32Mode(TorchFunctionMode):  # type: ignore[misc]
    """Replaces Muon's cast to bfloat16, whose matrix products are very slow on AVX2 CPUs."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") is torch.bfloat16:
            kwargs["dtype"] = torch.float32
        return func(*args, **kwargs)
