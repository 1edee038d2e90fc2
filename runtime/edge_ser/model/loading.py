"""Loading model.npz and model.onnx files, and serialising model.npz."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_ser.errors import SerError
from edge_ser.io.files import CHECKSUM_DIGITS, compute_checksum, expand_user_path, read_bounded
from edge_ser.io.npz import BUNDLED_DIRECTORY, deserialize_arrays, serialize_arrays
from edge_ser.io.onnx_session import create_session
from edge_ser.model.classifiers import VectorFunction, Weights, build_output_function
from edge_ser.model.header import ModelInfo
from edge_ser.model.migrations import decode_model, encode_weights
from edge_ser.typing import Array

BUNDLED_MODELS = ("open", "large", "xl")
DEFAULT_MODEL = "open"
ONNX_HEADER_KEY = "edge_ser"
ONNX_INPUT = "features"
ONNX_OUTPUT = "probabilities"
ONNX_EVEN_OUTPUT = "even_probabilities"


@dataclass(frozen=True)
class Model:
    """A loaded model. It pickles as the content of its file."""

    info: ModelInfo
    compute_outputs: VectorFunction
    content: bytes
    is_onnx: bool

    @classmethod
    def from_bytes(cls, content: bytes, is_onnx: bool = False) -> "Model":
        """Load a model file's content, and check that the weights agree with the header."""
        if is_onnx:
            info, compute_outputs = _load_onnx(content)
        else:
            info, weights = deserialize_model(content)
            compute_outputs = build_output_function(info, weights)
        outputs = compute_outputs(np.zeros(len(info.feature_names), np.float32))
        if outputs.shape != (info.layout.size,) or not np.isfinite(outputs).all():
            raise ValueError(
                f"model output is {outputs}, expected {info.layout.size} finite values"
            )
        return cls(info, compute_outputs, content, is_onnx)

    def __reduce__(self) -> tuple[object, ...]:
        return Model.from_bytes, (self.content, self.is_onnx)


def load_model(name_or_path: str | Path | None = None) -> Model:
    """Load a bundled model by name, or a `.npz` or `.onnx` file."""
    name = DEFAULT_MODEL if name_or_path is None else name_or_path
    path = BUNDLED_DIRECTORY / f"{name}.npz" if name in BUNDLED_MODELS else expand_user_path(name)
    if not path.is_file():
        raise SerError(
            f"{path}: no such model file. Give a model.npz or model.onnx, "
            f"or one of: {', '.join(BUNDLED_MODELS)}"
        )
    content = read_bounded(path)
    try:
        return Model.from_bytes(content, is_onnx=path.suffix.lower() == ".onnx")
    except SerError as error:
        raise SerError(f"{path}: {error}") from error
    # zipfile, zlib, numpy and onnxruntime raise unrelated exception types for corrupt input.
    except Exception as error:
        raise SerError(f"{path}: damaged, or not an edge-ser model") from error


def load_npz_model(name_or_path: str | Path) -> Model:
    """Load a model whose weights the caller needs, which rules out an ONNX file."""
    model = load_model(name_or_path)
    if model.is_onnx:
        raise SerError(f"{name_or_path}: give the model.npz that train-ser wrote beside this file")
    return model


def serialize_model(info: ModelInfo, weights: Weights) -> bytes:
    """Return the content of a model.npz in the current format."""
    header = np.frombuffer(info.to_json().encode(), np.uint8)
    return serialize_arrays({"header": header, **encode_weights(weights)})


def deserialize_model(content: bytes) -> tuple[ModelInfo, dict[str, Array]]:
    """Return the header and weights of a model.npz, migrated to the current format."""
    arrays = deserialize_arrays(content)
    header_json = arrays.pop("header").tobytes()
    fields, weights = decode_model(header_json, arrays)
    return ModelInfo(**fields), weights


def get_onnx_output_names(info: ModelInfo) -> list[str]:
    """Return the graph outputs whose concatenation has the layout `info.layout`."""
    if not info.labels:
        return list(info.dimensions)
    even_output = ONNX_EVEN_OUTPUT if info.has_ordinary_prior else ONNX_OUTPUT
    return [ONNX_OUTPUT, even_output, *info.dimensions]


def _load_onnx(content: bytes) -> tuple[ModelInfo, VectorFunction]:
    # ONNX has no checksum, so the exporter ends the file with a CRC-32.
    if content[-CHECKSUM_DIGITS:] != compute_checksum(content[:-CHECKSUM_DIGITS]).encode():
        raise ValueError("checksum mismatch")
    session = create_session(content)
    info = ModelInfo.from_json(session.get_modelmeta().custom_metadata_map[ONNX_HEADER_KEY])
    names = get_onnx_output_names(info)
    return info, lambda features: np.hstack(session.run(names, {ONNX_INPUT: features[None]}))[0]
