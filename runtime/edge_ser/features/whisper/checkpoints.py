"""Locating, downloading, verifying and memory-mapping the published weights.

The tensors are views of the mapped file, so all processes on a machine share one copy. Only the
layers in use are downloaded, read and hashed, which is an eighth of Whisper-small for `xl`. They
are stored as a smaller safetensors file, beside where the Hub's client puts the published one.
"""

import hashlib
import json
import mmap
import os
import sys
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from edge_ser.errors import SerError, require_extra
from edge_ser.io.files import expand_user_path, replace_atomically
from edge_ser.typing import FloatArray

FILE_NAME = "model.safetensors"
TENSOR_PREFIX = "model.encoder."
HEADER_LENGTH_BYTES = 8
MAX_HEADER_BYTES = 1 << 16

Tensors = dict[str, FloatArray]


@dataclass(frozen=True)
class Checkpoint:
    """An OpenAI model on the Hugging Face Hub, truncated to `layer_count` encoder layers."""

    name: str
    revision: str
    download_mb: int
    hidden_size: int  # `d_model` in its config.json
    head_count: int  # `encoder_attention_heads`
    layer_count: int
    sha256: str  # of the name, shape and values of each tensor in use, sorted by name
    # The depth after which pairs of frames are averaged, which halves the cost of later layers.
    pooling_depth: int | None = None
    # The modules that the 8-bit graph keeps in float32: small ones that cause much of the error.
    float32_modules: tuple[str, ...] = ("conv1",)

    @property
    def repository(self) -> str:
        return f"openai/{self.name}"

    @property
    def partial_file_name(self) -> str:
        return f"{self.name}-encoder{self.layer_count}.safetensors"


TINY = Checkpoint(
    name="whisper-tiny",
    revision="169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    download_mb=26,
    hidden_size=384,
    head_count=6,
    layer_count=3,
    float32_modules=("conv1", "layers.0.self_attn"),
    sha256="b3c664d12665838375625ee126090a4329cd2bdef1bdfef77588acc5081be1d0",
)
SMALL = Checkpoint(
    name="whisper-small",
    revision="973afd24965f72e36ca33b3055d56a652f456b4d",
    download_mb=239,
    hidden_size=768,
    head_count=12,
    layer_count=8,
    sha256="0ed0fc5975c59fb8d78f4014e2a05381e10aa906d04bb4c36d6100d8e45ecf6d",
)
SMALL4 = replace(
    SMALL,
    download_mb=126,
    layer_count=4,
    pooling_depth=1,
    sha256="f0ae1c2714c6ea7edb0a83ba5b2471ce3f649410cc65650a66725498cba3d232",
)


@cache
def load_tensors(checkpoint: Checkpoint) -> Tensors:
    """Return the verified, read-only tensors, keyed by their names in `transformers`' encoder."""
    return map_tensors(fetch_checkpoint(checkpoint), checkpoint)


def fetch_checkpoint(checkpoint: Checkpoint) -> Path:
    """Return the path of a verified file, after downloading it if necessary."""
    path = _find_valid_file(checkpoint)
    if path is None and not os.environ.get("SER_ENCODER_DIR"):
        _download_once(checkpoint)
        path = _find_valid_file(checkpoint)
    if path is None:
        paths = get_checkpoint_paths(checkpoint)
        path = next(filter(Path.exists, paths), paths[-1])
        raise SerError(
            f"{path}: {'SHA-256 mismatch' if path.exists() else 'not found'}. Supply the "
            f"{FILE_NAME} of {checkpoint.repository}, or a downloaded {paths[0].name}"
        )
    return path


def get_checkpoint_paths(checkpoint: Checkpoint) -> tuple[Path, Path]:
    """Return the partial and the published file's paths, in `$SER_ENCODER_DIR` or the Hub cache."""
    if encoder_directory := os.environ.get("SER_ENCODER_DIR"):
        directory = expand_user_path(encoder_directory)
        if (directory / checkpoint.name).is_dir():
            directory /= checkpoint.name
    else:
        directory = _get_cache_root() / f"models--openai--{checkpoint.name}"
        directory /= f"snapshots/{checkpoint.revision}"
    return directory / checkpoint.partial_file_name, directory / FILE_NAME


def _get_cache_root() -> Path:
    with require_extra("encoder"):
        from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def _find_valid_file(checkpoint: Checkpoint) -> Path | None:
    for path in get_checkpoint_paths(checkpoint):
        digest = hashlib.sha256()
        try:
            for name in sorted(map_tensors(path, checkpoint)):
                # A new mapping releases the previous tensor's pages, which lowers peak memory.
                tensor = map_tensors(path, checkpoint)[name]
                digest.update(f"{name}{tensor.shape}".encode())
                digest.update(tensor.data)
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            continue
        except OSError as error:
            raise SerError(f"{path}: cannot be read: {error.strerror}") from error
        if digest.hexdigest() == checkpoint.sha256:
            return path
    return None


def map_tensors(path: Path, checkpoint: Checkpoint) -> Tensors:
    """Return views of the tensors, which the `safetensors` package would copy."""
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    data_offset, entries = _parse_header(bytes(content[:MAX_HEADER_BYTES]), checkpoint.layer_count)
    tensors = {}
    for name, entry in entries.items():
        start, end = entry["data_offsets"]
        values = np.frombuffer(content[data_offset + start : data_offset + end], "<f4")
        tensors[name.removeprefix(TENSOR_PREFIX)] = values.reshape(entry["shape"])
    return tensors


@lru_cache(maxsize=1)
def _parse_header(content: bytes, layer_count: int) -> tuple[int, dict[str, Any]]:
    """Return the offset of a safetensors file's data, and the entries of the tensors in use."""
    data_offset = HEADER_LENGTH_BYTES + int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
    entries = dict(json.loads(content[HEADER_LENGTH_BYTES:data_offset]))
    modules = ("conv", "embed_positions", *(f"layers.{index}." for index in range(layer_count)))
    prefixes = tuple(TENSOR_PREFIX + module for module in modules)
    return data_offset, {name: entries[name] for name in entries if name.startswith(prefixes)}


def _serialize_header(entries: dict[str, Any]) -> bytes:
    """Return the header of a file that holds only `entries`, contiguous and in order."""
    packed_entries, offset = {}, 0
    for name, entry in entries.items():
        start, end = entry["data_offsets"]
        packed_entries[name] = entry | {"data_offsets": [offset, offset + end - start]}
        offset += end - start
    header = json.dumps(packed_entries).encode()
    header += b" " * (-len(header) % 8)  # BLAS requires aligned data.
    return len(header).to_bytes(HEADER_LENGTH_BYTES, "little") + header


def _download_once(checkpoint: Checkpoint) -> None:
    """Download the tensors, unless a concurrent process has done so."""
    from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

    lock_path = _get_cache_root() / ".locks" / f"{checkpoint.sha256}.lock"
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        with WeakFileLock(lock_path):
            if _find_valid_file(checkpoint) is None:
                _download_tensors(checkpoint)
    except Exception as error:  # The Hub's HTTP library, and so its exceptions, vary by version.
        raise SerError(
            f"{checkpoint.repository} could not be downloaded. Put its {FILE_NAME} in a directory, "
            f"and set SER_ENCODER_DIR to that directory. The cause: {error}"
        ) from error


def _download_tensors(checkpoint: Checkpoint) -> None:
    """Write the partial file, with one range request for each tensor."""
    from huggingface_hub import constants, get_session, hf_hub_download, hf_hub_url

    # mypy rejects a plain import, because the module has no `__all__`.
    utils: Any = import_module("huggingface_hub.utils")

    repository, revision = checkpoint.repository, checkpoint.revision
    url = hf_hub_url(repository, FILE_NAME, revision=revision)

    def get_request_options(start: int, end: int) -> dict[str, Any]:
        headers = utils.build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
        return {"headers": headers, "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT}

    # The progress bar is drawn only on a terminal.
    print(f"Downloading {repository}: {checkpoint.download_mb} MB, once", file=sys.stderr)
    with get_session().stream("GET", url, **get_request_options(0, MAX_HEADER_BYTES)) as response:
        utils.hf_raise_for_status(response)
        header = response.read() if response.status_code == HTTPStatus.PARTIAL_CONTENT else None
    if header is None:
        print("The server ignores range requests, so it sends the whole file", file=sys.stderr)
        hf_hub_download(repository, FILE_NAME, revision=revision, force_download=True)
        return
    data_offset, entries = _parse_header(header, checkpoint.layer_count)
    partial_path, _ = get_checkpoint_paths(checkpoint)
    with replace_atomically(partial_path) as temporary_path, temporary_path.open("wb") as file:
        file.write(_serialize_header(entries))
        for entry in utils.tqdm(entries.values(), unit="tensor", disable=None):
            start, end = (data_offset + offset for offset in entry["data_offsets"])
            response = utils.http_backoff("GET", url, **get_request_options(start, end))
            utils.hf_raise_for_status(response)
            file.write(response.content)
