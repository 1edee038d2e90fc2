"""Named arrays in the npz format, without pickling."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import edge_ser_models
from edge_ser.io.files import MAX_FILE_BYTES, read_bounded
from edge_ser.typing import Array

BUNDLED_DIRECTORY = Path(edge_ser_models.__file__).parent


def serialize_arrays(arrays: Mapping[str, Array]) -> bytes:
    """Return a compressed npz file's content. Equal arrays give equal bytes."""
    buffer = io.BytesIO()
    # The stubs check the keywords against `allow_pickle`, which numpy 1.24 does not have.
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def deserialize_arrays(content: bytes) -> dict[str, Array]:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        byte_count = sum(member.file_size for member in archive.zip.infolist())
        if byte_count > MAX_FILE_BYTES:
            raise ValueError(f"archive unpacks to {byte_count} bytes, over {MAX_FILE_BYTES}")
        return dict(archive)


def load_arrays(path: Path) -> dict[str, Array]:
    return deserialize_arrays(read_bounded(path))
