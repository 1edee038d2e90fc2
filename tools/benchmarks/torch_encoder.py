"""The encoder's features from PyTorch's own transformer layers, as a reference for `encoder.py`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from edge_ser.dsp.segment import Segment
from edge_ser.features.whisper.checkpoints import load_tensors
from edge_ser.features.whisper.groups import LayerMean, compute_encoder_input
from edge_ser.typing import FloatArray

# PyTorch's name of each module in a layer, and the checkpoint's.
MODULE_NAMES = {
    "norm1": "self_attn_layer_norm",
    "self_attn.out_proj": "self_attn.out_proj",
    "norm2": "final_layer_norm",
    "linear1": "fc1",
    "linear2": "fc2",
}


class TorchEncoder:
    """Computes `layer_means` in float32 on one thread, with the layers' fused inference path."""

    def __init__(self, layer_means: Sequence[LayerMean]) -> None:
        torch.set_num_threads(1)
        self._layer_means, self._checkpoint = layer_means, layer_means[0].checkpoint
        tensors = load_tensors(self._checkpoint)
        self._tensors = {name: torch.tensor(values) for name, values in tensors.items()}
        layer_count = max(mean.depth for mean in layer_means)
        self._layers = [self._build_layer(f"layers.{index}") for index in range(layer_count)]

    def _build_layer(self, name: str) -> Any:
        size, head_count = self._checkpoint.hidden_size, self._checkpoint.head_count
        layer = torch.nn.TransformerEncoderLayer(
            size, head_count, 4 * size, activation="gelu", batch_first=True, norm_first=True
        )
        self._tensors[f"{name}.self_attn.k_proj.bias"] = torch.zeros(size)
        state = {}
        for kind in ("weight", "bias"):
            projections = [self._tensors[f"{name}.self_attn.{x}_proj.{kind}"] for x in "qkv"]
            state[f"self_attn.in_proj_{kind}"] = torch.cat(projections)
            for module, source in MODULE_NAMES.items():
                state[f"{module}.{kind}"] = self._tensors[f"{name}.{source}.{kind}"]
        layer.load_state_dict(state)
        return layer.eval()

    def extract(self, segment: Segment) -> FloatArray:
        with torch.inference_mode():
            hidden = torch.from_numpy(compute_encoder_input(segment)).T[None]
            for name, stride in (("conv1", 1), ("conv2", 2)):
                weight, bias = self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"]
                hidden = functional.gelu(functional.conv1d(hidden, weight, bias, stride, 1))
            states = [hidden.mT]
            hidden = hidden.mT + self._tensors["embed_positions.weight"][: hidden.shape[2]]
            for index, layer in enumerate(self._layers):
                if index == self._checkpoint.pooling_depth:
                    hidden = functional.avg_pool1d(hidden.mT, 2, ceil_mode=True).mT
                hidden = layer(hidden.contiguous())
                states.append(hidden)
            means = []
            for mean in self._layer_means:
                frames = states[mean.depth][0]
                if mean.normalise:
                    frames = functional.layer_norm(frames, frames.shape[1:])
                means.append(frames.mean(0))
            features: FloatArray = torch.cat(means).numpy()
        return features
