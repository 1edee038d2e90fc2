"""An ONNX graph builder with numpy's syntax: each operation on a Tensor adds a node to its Graph.

Reductions keep their axis, so a scalar has shape [1], which ONNX requires of slice bounds.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

OPSET = helper.make_opsetid("", 15)
MAX_INDEX = np.iinfo(np.int64).max
Shape = Sequence[int | str | None]


def _make_method(operator: str, dtype: Any = None) -> Callable[..., "Tensor"]:
    return lambda tensor, *operands: tensor.apply(operator, *operands, dtype=dtype)


def _make_reflected(operator: str) -> Callable[..., "Tensor"]:
    return lambda tensor, left: tensor.graph.to_tensor(left, tensor.dtype).apply(operator, tensor)


class Tensor:
    """A symbolic value. Methods named after numpy's have its meaning."""

    # Makes numpy defer `array * tensor` to the reflected operators.
    __array_ufunc__ = None

    def __init__(self, graph: "Graph", dtype: DTypeLike, name: str = "") -> None:
        self.graph, self.dtype, self.name = graph, np.dtype(dtype), name or graph.generate_name()

    def apply(
        self, operator: str, *operands: "Operand", dtype: Any = None, **attributes: Any
    ) -> "Tensor":
        """Add any ONNX operator. Array operands, and by default the result, take `self.dtype`."""
        inputs = [self, *(self.graph.to_tensor(operand, self.dtype) for operand in operands)]
        return self.graph.add_node(operator, inputs, [dtype or self.dtype], **attributes)[0]

    __add__ = __radd__ = _make_method("Add")
    __mul__ = __rmul__ = _make_method("Mul")
    __sub__, __rsub__ = _make_method("Sub"), _make_reflected("Sub")
    __truediv__, __rtruediv__ = _make_method("Div"), _make_reflected("Div")
    __matmul__, __rmatmul__ = _make_method("MatMul"), _make_reflected("MatMul")
    __gt__, __lt__ = _make_method("Greater", bool), _make_method("Less", bool)
    __and__, __or__, __invert__ = _make_method("And"), _make_method("Or"), _make_method("Not")
    __neg__, __abs__ = _make_method("Neg"), _make_method("Abs")
    exp, log, sqrt = _make_method("Exp"), _make_method("Log"), _make_method("Sqrt")
    maximum, minimum, clip = _make_method("Max"), _make_method("Min"), _make_method("Clip")

    def _apply_indexed(self, operator: str, *indices: "Operand", **attributes: Any) -> "Tensor":
        operands = (self.graph.to_tensor(index, np.int64) for index in indices)
        return self.apply(operator, *operands, **attributes)

    def __getitem__(self, key: Any) -> "Tensor":
        """Index by slices, None and integer arrays, one axis at a time."""
        result, axis = self, 0
        for index in key if isinstance(key, tuple) else (key,):
            if index is None:
                result = result._apply_indexed("Unsqueeze", [axis])
            elif not isinstance(index, slice):
                result = result._apply_indexed("Gather", index, axis=axis)
            elif index != slice(None):
                stop = MAX_INDEX if index.stop is None else index.stop
                bounds = (index.start or 0, stop, axis, index.step or 1)
                result = result._apply_indexed("Slice", *map(self.graph.to_index, bounds))
            if not isinstance(index, int):
                axis += 1
        return result

    def take_along(self, indices: "Tensor", axis: int) -> "Tensor":
        return self.apply("GatherElements", indices, axis=axis)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return self.apply("Cast", dtype=dtype, to=_get_onnx_type(dtype))

    def to_float(self) -> "Tensor":
        return self.astype(np.float32)

    def get_length(self, axis: int = 0) -> "Tensor":
        return self.apply("Shape", dtype=np.int64, start=axis, end=axis + 1)

    def reshape(self, *shape: int) -> "Tensor":
        """A length of 0 leaves that axis unchanged."""
        return self._apply_indexed("Reshape", shape)

    def transpose(self, *axes: int) -> "Tensor":
        return self.apply("Transpose", perm=axes or (1, 0))

    def pad(self, before: Sequence[int], after: Sequence[int], mode: str = "constant") -> "Tensor":
        return self._apply_indexed("Pad", [*before, *after], mode=mode)

    def sum(self, axis: int = -1) -> "Tensor":
        return self._apply_indexed("ReduceSum", [axis])

    def cumsum(self) -> "Tensor":
        return self._apply_indexed("CumSum", 0)

    def mean(self, axis: int = -1) -> "Tensor":
        return self.apply("ReduceMean", axes=[axis])

    def max(self, axis: int = -1) -> "Tensor":
        return self.apply("ReduceMax", axes=[axis])

    def min(self, axis: int = -1) -> "Tensor":
        return self.apply("ReduceMin", axes=[axis])

    def argmax(self, axis: int = -1) -> "Tensor":
        return self.apply("ArgMax", dtype=np.int64, axis=axis)

    def select_smallest(self, count: "Tensor | int") -> list["Tensor"]:
        """Return the smallest values on the last axis and their indices, in stable sorted order."""
        inputs = [self, self.graph.to_index(count)]
        return self.graph.add_node("TopK", inputs, [self.dtype, np.int64], largest=0)

    def find_nonzero(self) -> "Tensor":
        return self.apply("NonZero", dtype=np.int64).reshape(-1)

    def make_range(self) -> "Tensor":
        """Return `np.arange` of this scalar."""
        return self.graph.to_tensor(0, self.dtype).apply("Range", self.reshape(), 1)

    def where(self, if_true: "Tensor", if_false: "Operand") -> "Tensor":
        if_false = self.graph.to_tensor(if_false, if_true.dtype)
        return self.apply("Where", if_true, if_false, dtype=if_true.dtype)

    def describe(self, shape: Shape | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, _get_onnx_type(self.dtype), shape)


Operand = Tensor | ArrayLike
Branch = Callable[[], Sequence[Tensor]]


def _get_onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)


def _collect_input_names(node: onnx.NodeProto) -> set[str]:
    children = (child for attribute in node.attribute for child in attribute.g.node)
    return set(node.input).union(*map(_collect_input_names, children))


def _prune_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Remove dead nodes, whose buffers ONNX Runtime 1.17 allocates to two tensors at once."""
    live_names, live_nodes = set(outputs), []
    for node in reversed(nodes):
        if live_names.intersection(node.output):
            live_names |= _collect_input_names(node)
            live_nodes.append(node)
    return live_nodes[::-1]


class Graph:
    """A graph with one float32 input."""

    def __init__(self, input_name: str, input_shape: Shape) -> None:
        self._name_counter = itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, onnx.TensorProto] = {}
        self.input = Tensor(self, np.float32, input_name)
        self._input_shape = input_shape

    def generate_name(self) -> str:
        return f"t{next(self._name_counter)}"

    def to_tensor(self, value: Operand, dtype: DTypeLike = np.float32) -> Tensor:
        """Return a Tensor unchanged, and any other value as a deduplicated constant."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, self.generate_name())
        return Tensor(self, dtype, self._constants[key].name)

    def to_index(self, index: Tensor | int) -> Tensor:
        return index if isinstance(index, Tensor) else self.to_tensor([index], np.int64)

    def add_node(
        self,
        operator: str,
        inputs: Sequence[Tensor],
        dtypes: Sequence[DTypeLike],
        **attributes: Any,
    ) -> list[Tensor]:
        outputs = [Tensor(self, dtype) for dtype in dtypes]
        input_names = [tensor.name for tensor in inputs]
        output_names = [tensor.name for tensor in outputs]
        self._nodes.append(helper.make_node(operator, input_names, output_names, **attributes))
        return outputs

    def add_model(self, model: onnx.ModelProto, operand: Tensor) -> list[Tensor]:
        """Inline a model that has one input and no subgraphs, and return its outputs as floats."""
        tensors = {model.graph.input[0].name: operand}
        for initializer in model.graph.initializer:
            array = numpy_helper.to_array(initializer)
            tensors[initializer.name] = self.to_tensor(array, array.dtype)
        for node in model.graph.node:
            inputs, dtypes = [tensors[name] for name in node.input], [np.float32] * len(node.output)
            attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
            outputs = self.add_node(node.op_type, inputs, dtypes, **attributes)
            tensors.update(zip(node.output, outputs, strict=True))
        return [tensors[output.name] for output in model.graph.output]

    def add_if(self, condition: Tensor, if_true: Branch, if_false: Branch) -> list[Tensor]:
        """Add a conditional, of which only one branch runs."""
        then_graph, dtypes = self._build_subgraph(if_true)
        else_graph, _ = self._build_subgraph(if_false)
        return self.add_node(
            "If", [condition], dtypes, then_branch=then_graph, else_branch=else_graph
        )

    def add_loop(
        self, max_iterations: Tensor, step: Callable[..., Sequence[Tensor]], *state: Tensor
    ) -> list[Tensor]:
        """Iterate `step(*state)`, which returns whether to continue, then the next state."""
        body_inputs = [Tensor(self, dtype).describe([]) for dtype in (np.int64, bool)]
        carried = [Tensor(self, vector.dtype) for vector in state]
        body_inputs += [vector.describe([None]) for vector in carried]

        def build_body() -> list[Tensor]:
            should_continue, *next_state = step(*carried)
            return [should_continue.reshape(), *next_state]

        body, dtypes = self._build_subgraph(build_body, body_inputs)
        inputs = [max_iterations.reshape(), self.to_tensor(True, bool), *state]
        return self.add_node("Loop", inputs, dtypes[1:], body=body)

    def _build_subgraph(
        self, build: Branch, inputs: Sequence[onnx.ValueInfoProto] = ()
    ) -> tuple[onnx.GraphProto, list[DTypeLike]]:
        outer_nodes, self._nodes = self._nodes, []
        outputs = [output.apply("Identity") for output in build()]
        nodes = _prune_nodes(self._nodes, (output.name for output in outputs))
        self._nodes = outer_nodes
        output_infos = [output.describe() for output in outputs]
        graph = helper.make_graph(nodes, self.generate_name(), inputs, output_infos)
        return graph, [output.dtype for output in outputs]

    def build_model(
        self, outputs: Mapping[str, tuple[Tensor, Shape]], metadata: Mapping[str, str]
    ) -> onnx.ModelProto:
        output_infos = []
        for name, (tensor, shape) in outputs.items():
            self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
            output_infos.append(Tensor(self, tensor.dtype, name).describe(shape))
        nodes = _prune_nodes(self._nodes, outputs)
        live_names = set[str]().union(*map(_collect_input_names, nodes))
        constants = [tensor for tensor in self._constants.values() if tensor.name in live_names]
        input_infos = [self.input.describe(self._input_shape)]
        graph = helper.make_graph(nodes, "edge-ser", input_infos, output_infos, constants)
        # Use the oldest IR version that supports OPSET, so that old runtimes load the file.
        model = helper.make_model_gen_version(graph, opset_imports=[OPSET])
        helper.set_model_props(model, dict(metadata))
        return model
