"""The estimators' skl2onnx converters. They use only standard ONNX operators."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from edge_ser.model.classifiers import MAX_Z_SCORE
from edge_ser.typing import Array, FloatArray
from edge_ser_train.estimators.im_bfoa_search import ImBFOASearchCV
from edge_ser_train.estimators.mde_selector import MDESelector
from edge_ser_train.estimators.projection import DiscriminantProjection
from edge_ser_train.estimators.scaler import ClippedScaler
from edge_ser_train.estimators.svm import FixedSizeLSSVM

with warnings.catch_warnings():
    # skl2onnx 1.21 imports a switch that scikit-learn 1.10 no longer needs.
    warnings.filterwarnings("ignore", ".*enable_iterative_imputer")
    import skl2onnx  # type: ignore[import-untyped]
    from skl2onnx.common import data_types  # type: ignore[import-untyped]


class NodeWriter:
    """Adds one estimator's nodes to skl2onnx's container. A tensor is represented by its name."""

    def __init__(self, scope: Any, operator: Any, container: Any) -> None:
        self._scope, self._container = scope, container
        self.input: str = operator.inputs[0].full_name
        self.dtype = np.dtype(data_types.guess_numpy_type(operator.inputs[0].type))

    def add_constant(self, value: Any, dtype: Any = None) -> str:
        tensor = numpy_helper.from_array(np.asarray(value, dtype or self.dtype))
        name: str = self._scope.get_unique_variable_name("constant")
        # The container copies only the raw data of a tensor, which strings do not have.
        content = value if dtype is object else tensor
        self._container.add_initializer(name, tensor.data_type, list(tensor.dims), content)
        return name

    def add_node(self, operator: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        """Add a node and return its output. An operand is a name, or a floating-point constant."""
        inputs = [item if isinstance(item, str) else self.add_constant(item) for item in operands]
        output = output or self._scope.get_unique_variable_name(operator)
        name, opset = self._scope.get_unique_operator_name(operator), self._container.target_opset
        self._container.add_node(
            operator, inputs, output, name=name, op_version=opset, **attributes
        )
        return output

    def add_quantised(self, matrix: Array, scale: FloatArray) -> str:
        onnx_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        values = self.add_node("Cast", self.add_constant(matrix, matrix.dtype), to=onnx_type)
        return self.add_node("Mul", values, scale)


def _convert_scaler(writer: NodeWriter, scaler: ClippedScaler) -> list[str]:
    add = writer.add_node
    scaled = add("Div", add("Sub", writer.input, scaler.mean_), scaler.scale_)
    return [add("Min", add("Max", scaled, -MAX_Z_SCORE), MAX_Z_SCORE)]


def _convert_selector(writer: NodeWriter, selector: MDESelector) -> list[str]:
    columns = writer.add_constant(selector.get_support(indices=True), np.int64)
    return [writer.add_node("Gather", writer.input, columns, axis=1)]


def _convert_projection(writer: NodeWriter, projection: DiscriminantProjection) -> list[str]:
    matrix = writer.add_quantised(projection.projection_, projection.projection_scale_)
    return [writer.add_node("MatMul", writer.input, matrix)]


def _convert_svm(writer: NodeWriter, svm: FixedSizeLSSVM) -> list[str]:
    """Return the label and `compute_scores`. A stored model can have several kernel widths."""
    add, points = writer.add_node, writer.input
    vectors = add("Transpose", writer.add_quantised(svm.vectors_, svm.vectors_scale_))
    half_norms = np.square(svm.vectors_ * svm.vectors_scale_).sum(axis=1, dtype=float) / 2
    halves = np.full((len(svm.vectors_scale_), 1), 0.5)
    norms = add("Add", add("MatMul", add("Mul", points, points), halves), half_norms)
    exponents = add("Sub", add("MatMul", points, vectors), norms)
    kernels = [add("Exp", add("Mul", exponents, width**-2)) for width in svm.widths_.tolist()]
    coefficients = np.vstack([svm.coefficients_, svm.linear_coefficients_])
    scores = add("MatMul", add("Concat", *kernels, points, axis=1), coefficients)
    scores = add("Add", scores, svm.intercept_)
    class_columns = writer.add_constant(np.arange(len(svm.classes_)), np.int64)
    indices = add("ArgMax", add("Gather", scores, class_columns, axis=1), axis=1, keepdims=0)
    classes = writer.add_constant(svm.classes_, object if _has_string_labels(svm) else np.int64)
    return [add("Gather", classes, indices), scores]


def _has_string_labels(svm: FixedSizeLSSVM) -> bool:
    return isinstance(svm.classes_[0], str)


def _set_transformer_shape(operator: Any) -> None:
    input_type, width = operator.inputs[0].type, len(operator.raw_operator.get_feature_names_out())
    operator.outputs[0].type = type(input_type)([input_type.shape[0], width])


def _get_svm_types(svm: FixedSizeLSSVM, input_type: Any) -> tuple[Any, Any]:
    is_string = _has_string_labels(svm)
    label_type = data_types.StringTensorType if is_string else data_types.Int64TensorType
    return label_type([None]), type(input_type)([None, len(svm.intercept_)])


def _set_svm_shapes(operator: Any) -> None:
    label, scores = operator.outputs
    label.type, scores.type = _get_svm_types(operator.raw_operator, operator.inputs[0].type)


def _parse_svm(scope: Any, svm: FixedSizeLSSVM, inputs: Any, custom_parsers: Any = None) -> Any:
    """Declare the outputs, since the default parser would name the scores "probabilities"."""
    operator = scope.declare_local_operator(FixedSizeLSSVM.__name__, svm)
    operator.inputs = inputs
    for name, tensor_type in zip(
        ("label", "scores"), _get_svm_types(svm, inputs[0].type), strict=True
    ):
        operator.outputs.append(scope.declare_local_variable(name, tensor_type))
    return operator.outputs


def _parse_search(
    scope: Any, search: ImBFOASearchCV, inputs: Any, custom_parsers: Any = None
) -> Any:
    """Convert the best estimator in place of the search, with the search's options."""
    scope.add_options(id(search.best_estimator_), scope.get_options(search, fail=False))
    return skl2onnx.parse_sklearn_submodel(scope, search.best_estimator_, inputs, custom_parsers)


def _register(
    estimator_class: type,
    convert: Callable[[NodeWriter, Any], list[str]],
    set_shapes: Callable[[Any], None] = _set_transformer_shape,
    **options: Any,
) -> None:
    def write_nodes(scope: Any, operator: Any, container: Any) -> None:
        writer = NodeWriter(scope, operator, container)
        results = convert(writer, operator.raw_operator)
        for result, output in zip(results, operator.outputs, strict=True):
            writer.add_node("Identity", result, output=output.full_name)

    alias = estimator_class.__name__
    skl2onnx.update_registered_converter(estimator_class, alias, set_shapes, write_nodes, **options)


def convert_estimator(estimator: Any, feature_count: int, opset: int) -> ModelProto:
    """Return the graph of a fitted estimator, for float32 rows."""
    example = np.zeros((1, feature_count), np.float32)
    model: ModelProto = skl2onnx.to_onnx(estimator, example, target_opset=opset)
    return model


def register_converters() -> None:
    _register(ClippedScaler, _convert_scaler)
    _register(MDESelector, _convert_selector)
    _register(DiscriminantProjection, _convert_projection)
    # A Pipeline passes `zipmap` to its classifier. This one has no probabilities to map.
    options = {"zipmap": [True, False]}
    _register(FixedSizeLSSVM, _convert_svm, _set_svm_shapes, parser=_parse_svm, options=options)
    skl2onnx.update_registered_parser(ImBFOASearchCV, _parse_search)
