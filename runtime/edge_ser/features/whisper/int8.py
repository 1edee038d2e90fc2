"""Encoder features from ONNX Runtime, with weights that are quantised to 8 bits at start-up."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from numpy.typing import ArrayLike

from edge_ser.dsp.segment import Segment
from edge_ser.errors import require_extra
from edge_ser.features.registry import FeatureSet
from edge_ser.features.whisper.encoder import MEL_BAND_COUNT
from edge_ser.features.whisper.graph import EncoderGraph
from edge_ser.features.whisper.groups import LayerMean, compute_encoder_input
from edge_ser.io.onnx_session import create_session, import_onnxruntime
from edge_ser.typing import Array, FloatArray

INPUT_NAME = "log_mel"
OPSET_VERSION = 15

Encoder = Callable[[Segment], list[FloatArray]]


class Int8FeatureSet(FeatureSet):
    """A feature set whose encoder groups run in ONNX Runtime. Other groups are unchanged."""

    def __init__(self, name: str, columns: ArrayLike | None = None) -> None:
        super().__init__(name, columns)
        means = [compute for compute, _ in self.extractors if isinstance(compute, LayerMean)]
        for index, (compute, output_columns) in enumerate(self.extractors):
            if isinstance(compute, LayerMean):
                outputs = tuple(mean for mean in means if mean.checkpoint == compute.checkpoint)
                extract = partial(_get_output, _load_encoder(outputs), outputs.index(compute))
                self.extractors[index] = extract, output_columns


def _get_output(encoder: Encoder, output_index: int, segment: Segment) -> FloatArray:
    return segment.compute_once(encoder)[output_index]


@cache
def _load_encoder(layer_means: tuple[LayerMean, ...]) -> Encoder:
    """Return a function that computes `layer_means`, which share a checkpoint, in one pass."""
    import_onnxruntime()  # A missing package must fail before the download.
    session = create_session(*_build_model(layer_means))
    return lambda segment: session.run(None, {INPUT_NAME: compute_encoder_input(segment)})


def _build_model(layer_means: tuple[LayerMean, ...]) -> tuple[bytes, dict[str, Array]]:
    """Return the model and its matrices, which stay outside it because protobuf copies them."""
    with require_extra("onnx"):
        from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph([], "encoder", [], [])
    matrices = {}

    def add_constant(array: Array) -> str:
        name = f"constant{len(graph.initializer)}"
        if array.ndim < 2:
            graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            matrices[name], data_type = array, helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = graph.initializer.add(name=name, dims=array.shape, data_type=data_type)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=name)
        return name

    def add_node(
        operator: str, inputs: list[str | Array], output_count: int, attributes: dict[str, Any]
    ) -> list[str]:
        input_names = [value if isinstance(value, str) else add_constant(value) for value in inputs]
        output_names = [f"node{len(graph.node)}_{index}" for index in range(output_count)]
        graph.node.append(helper.make_node(operator, input_names, output_names, **attributes))
        return output_names

    describe = partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT)
    graph.input.append(describe(INPUT_NAME, shape=[None, MEL_BAND_COUNT]))
    encoder = EncoderGraph(layer_means[0].checkpoint, INPUT_NAME, add_node)
    for mean in layer_means:
        graph.output.append(
            describe(encoder.add_layer_mean(mean.depth, mean.normalise), shape=[None])
        )
    opsets = [helper.make_opsetid("", OPSET_VERSION)]
    return helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString(), matrices
