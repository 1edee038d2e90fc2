"""ONNX Runtime sessions. The package is optional, so it is imported on first use."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from edge_ser.errors import SerError, require_extra
from edge_ser.typing import Array


def import_onnxruntime() -> ModuleType:
    """Return the module, or raise SerError with the steps that install it."""
    # The `onnx` extra omits onnxruntime there, so installing the extra is no remedy.
    if sys.version_info >= (3, 15) and not find_spec("onnxruntime"):
        raise SerError(
            "this needs onnxruntime, which has no build for Python 3.15. "
            'Install "edge-ser[onnx]" under Python 3.14, or use a model.npz without --int8'
        )
    with require_extra("onnx"):
        import onnxruntime
    module: ModuleType = onnxruntime
    return module


def create_session(content: bytes, external_data: Mapping[str, Array] | None = None) -> Any:
    """Return a single-threaded CPU session. `external_data` holds initializers, by name."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if external_data:
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, external_data.values()))
        options.add_external_initializers(list(external_data), values)
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
