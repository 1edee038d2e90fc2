"""The forward pass as ONNX nodes with 8-bit weights, for `int8.py` and pipeline.onnx.

It mirrors `encoder.py` with standard operators of opset 15, in patterns that ONNX Runtime fuses.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from edge_ser.features.whisper.checkpoints import Checkpoint, fetch_checkpoint, map_tensors
from edge_ser.features.whisper.encoder import LAYER_NORM_EPSILON
from edge_ser.typing import Array, FloatArray

MAX_WEIGHT = 127
MAX_INDEX = np.iinfo(np.int64).max
ONNX_FLOAT_TYPE = 1
MIN_SCALE = 1e-12

Value = TypeVar("Value")
# Maps (operator, inputs, output_count, attributes) to the outputs. Array inputs are constants.
AddNode = Callable[[str, list[Value | Array], int, dict[str, Any]], Sequence[Value]]


def quantise_weight(weight: FloatArray) -> tuple[Array, FloatArray]:
    """Map shape (outputs, inputs) to int8 of shape (inputs, outputs), and each output's scale.

    Without VNNI, x86 adds the products of two adjacent inputs in 16 bits, with saturation. Bounding
    the sum of their weights prevents that, and has half the error of the usual 7-bit weights.
    """
    pair_sums = weight[:, ::2] + weight[:, 1::2]
    peaks = np.maximum(np.abs(weight).max(axis=1), np.abs(pair_sums).max(axis=1))
    scale = peaks / MAX_WEIGHT + MIN_SCALE
    scaled = weight / scale[:, None]
    return np.ascontiguousarray(np.rint(scaled, out=scaled).astype(np.int8).T), scale


class EncoderGraph(Generic[Value]):
    """Adds the nodes that follow `log_mel`, shape (frames, 80), and each layer at most once."""

    def __init__(self, checkpoint: Checkpoint, log_mel: Value, add_node: AddNode[Value]) -> None:
        self._checkpoint, self._add_node = checkpoint, add_node
        self._path = fetch_checkpoint(checkpoint)
        hidden = self._apply_gelu(self._apply_linear(self._unfold_windows(log_mel, 1), "conv1"))
        hidden = self._apply_linear(self._unfold_windows(hidden, 2), "conv2")
        self._states = [self._apply_gelu(hidden)]

    def add_layer_mean(self, depth: int, normalise: bool) -> Value:
        """Return the mean over time of the hidden states at `depth`, shape (hidden_size,)."""
        for index in range(len(self._states) - 1, depth):
            states = self._states[index]
            if index == 0:
                positions = self._get_parameters("embed_positions")[0].copy()
                frame_count = self._add("Shape", states, end=1)
                states = self._add("Add", states, self._add("Slice", positions, [0], frame_count))
            if index == self._checkpoint.pooling_depth:
                states = self._average_frame_pairs(states)
            self._states.append(self._apply_layer(states, f"layers.{index}"))
        states = self._normalise_frames(self._states[depth]) if normalise else self._states[depth]
        return self._add("ReduceMean", states, axes=[0], keepdims=0)

    def _add(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        """Add a node. A list of integers becomes an int64 constant, and a float a float32 one."""
        dtypes = {list: np.int64, float: np.float32}
        inputs = [np.array(x, dtypes[type(x)]) if type(x) in dtypes else x for x in operands]
        return self._add_node(operator, inputs, 1, attributes)[0]

    def _get_parameters(self, name: str) -> tuple[FloatArray, FloatArray]:
        """Return the weight as (outputs, inputs), with a convolution's taps in order, and bias."""
        # Each call has its own mapping, so the float32 weights are never all in memory.
        tensors = map_tensors(self._path, self._checkpoint)
        weight = tensors[f"{name}.weight"]
        bias = tensors.get(f"{name}.bias", np.zeros(len(weight), np.float32))
        if weight.ndim == 3:
            weight = weight.swapaxes(1, 2).reshape(len(weight), -1)
        return weight, bias.copy()

    def _apply_layer(self, states: Value, name: str) -> Value:
        normalised = self._apply_layer_norm(states, f"{name}.self_attn_layer_norm")
        states = self._add("Add", states, self._apply_attention(normalised, f"{name}.self_attn"))
        normalised = self._apply_layer_norm(states, f"{name}.final_layer_norm")
        hidden = self._apply_gelu(self._apply_linear(normalised, f"{name}.fc1"))
        # A few frames have outliers, which would round the other frames' activations to zero.
        peaks = self._add("ReduceMax", self._add("Abs", hidden), axes=[1])
        peaks = self._add("Add", peaks, MIN_SCALE)
        weight, bias = self._get_parameters(f"{name}.fc2")
        output = self._multiply_quantised(self._add("Div", hidden, peaks), weight)
        return self._add("Add", states, self._add("Add", self._add("Mul", output, peaks), bias))

    def _apply_attention(self, states: Value, name: str) -> Value:
        add, head_count = self._add, self._checkpoint.head_count
        projections = self._apply_linear(states, *(f"{name}.{kind}_proj" for kind in "qkv"))
        heads = add(
            "Transpose", add("Reshape", projections, [0, 3 * head_count, -1]), perm=[1, 0, 2]
        )
        queries, keys, values = self._add_node("Split", [heads], 3, {})
        scores = add("MatMul", queries, add("Transpose", keys, perm=[0, 2, 1]))
        scores = add("Mul", scores, (self._checkpoint.hidden_size / head_count) ** -0.5)
        context = add("Transpose", add("MatMul", add("Softmax", scores), values), perm=[1, 0, 2])
        return self._apply_linear(add("Reshape", context, [0, -1]), f"{name}.out_proj")

    def _apply_linear(self, states: Value, *names: str) -> Value:
        """Return the concatenated outputs of the named layers, from one matrix product."""
        weights, biases = zip(*map(self._get_parameters, names), strict=True)
        if names[0].startswith(self._checkpoint.float32_modules):
            product = self._add("MatMul", states, np.concatenate(weights).T.copy())
        else:
            product = self._multiply_quantised(states, np.concatenate(weights))
        return self._add("Add", product, np.concatenate(biases))

    def _multiply_quantised(self, states: Value, weight: FloatArray) -> Value:
        quantised_weight, weight_scale = quantise_weight(weight)
        quantised, scale, zero_point = self._add_node("DynamicQuantizeLinear", [states], 3, {})
        product = self._add(
            "MatMulInteger", quantised, quantised_weight, zero_point, np.zeros((), np.int8)
        )
        product = self._add("Cast", product, to=ONNX_FLOAT_TYPE)
        return self._add("Mul", product, self._add("Mul", scale, weight_scale))

    def _slice_frames(self, states: Value, start: int, end: int, step: int) -> Value:
        return self._add("Slice", states, [start], [end], [0], [step])

    def _unfold_windows(self, states: Value, stride: int) -> Value:
        padded = self._add("Pad", states, [1, 0, 1, 0])
        bounds = ((0, -2), (1, -1), (2, MAX_INDEX))
        taps = [self._slice_frames(padded, start, end, stride) for start, end in bounds]
        return self._add("Concat", *taps, axis=1)

    def _average_frame_pairs(self, states: Value) -> Value:
        padded = self._add("Pad", states, [0, 0, 1, 0], mode="edge")
        even, odd = (
            self._slice_frames(padded, 0, -1, 2),
            self._slice_frames(padded, 1, MAX_INDEX, 2),
        )
        return self._add("Mul", self._add("Add", even, odd), 0.5)

    def _apply_layer_norm(self, states: Value, name: str) -> Value:
        weight, bias = self._get_parameters(name)
        scaled = self._add("Mul", self._normalise_frames(states), weight.copy())
        return self._add("Add", scaled, bias)

    def _normalise_frames(self, states: Value) -> Value:
        add = self._add
        centred = add("Sub", states, add("ReduceMean", states, axes=[-1]))
        variance = add("ReduceMean", add("Pow", centred, 2.0), axes=[-1])
        return add("Div", centred, add("Sqrt", add("Add", variance, LAYER_NORM_EPSILON)))

    def _apply_gelu(self, states: Value) -> Value:
        gate = self._add("Add", self._add("Erf", self._add("Div", states, 2**0.5)), 1.0)
        return self._add("Mul", self._add("Mul", states, gate), 0.5)
