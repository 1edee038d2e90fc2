import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from edge_ser import SerError
from edge_ser.features.whisper.checkpoints import (
    FILE_NAME,
    TINY,
    fetch_checkpoint,
    get_checkpoint_paths,
    load_tensors,
)
from support import require

pytestmark = pytest.mark.desktop
hub = pytest.importorskip("huggingface_hub")
safetensors = pytest.importorskip("safetensors.numpy")

MEMORY_SCRIPT = """
import sys, numpy, psutil
from edge_ser.dsp.segment import Segment
from edge_ser.features.registry import FeatureSet
FeatureSet("whisper").extract(Segment(numpy.sin(numpy.arange(8000, dtype="float32"))))
[mapping] = [mapping for mapping in psutil.Process().memory_maps() if mapping.path == sys.argv[1]]
print(mapping.rss, mapping.anonymous, "huggingface_hub" in sys.modules)
"""
DECODER_BYTES = 4_000_000


@pytest.fixture(scope="module")
def published_content(checkpoint_path):
    """A substitute for the published file: the real tensors in use, between unused ones."""
    tensors = {f"model.encoder.{name}": values for name, values in load_tensors(TINY).items()}
    for name in ("model.decoder.weight", "model.encoder.layer_norm.weight"):
        tensors[name] = np.ones(DECODER_BYTES // 4, np.float32)
    return safetensors.save(tensors)


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content, status = memoryview(self.server.content), 200
        if self.server.supports_ranges and "Range" in self.headers:
            start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            content, status = content[start : last + 1], 206
        is_known = self.path == f"/{TINY.repository}/resolve/{TINY.revision}/{FILE_NAME}"
        if not is_known or self.server.sent_bytes >= self.server.max_bytes:
            content, status = b"", 403
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", "a" * 64)
        self.send_header("X-Repo-Commit", TINY.revision)
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        self.server.sent_bytes += len(content)
        with suppress(ConnectionError):
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(published_content, tmp_path, monkeypatch):
    """A local Hub, and an empty cache for its client."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.content, server.supports_ranges = published_content, True
        server.sent_bytes, server.max_bytes = 0, float("inf")
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(hub.constants, "HF_HUB_ETAG_TIMEOUT", 60)
        monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.delenv("SER_ENCODER_DIR", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_concurrent_first_uses_download_only_the_tensors_in_use_once(server, tmp_path):
    with ThreadPoolExecutor(2) as executor:
        [path] = set(executor.map(fetch_checkpoint, [TINY, TINY]))
    assert round(server.sent_bytes / 1e6) == TINY.download_mb
    downloaded = safetensors.load_file(path)
    assert len(downloaded) == len(load_tensors(TINY))
    for name, expected in load_tensors(TINY).items():
        assert np.array_equal(downloaded[f"model.encoder.{name}"], expected)
    cache = hub.scan_cache_dir(tmp_path)
    assert (cache.size_on_disk, cache.warnings) == (path.stat().st_size, [])


def test_server_without_ranges_supplies_whole_file_which_is_then_reused(server):
    server.supports_ranges = False
    path = fetch_checkpoint(TINY)
    assert str(path) == hub.try_to_load_from_cache(
        TINY.repository, FILE_NAME, revision=TINY.revision
    )
    server.max_bytes = 0
    assert fetch_checkpoint(TINY) == path


def test_corrupt_cached_files_are_downloaded_again(server):
    partial_path, published_path = get_checkpoint_paths(TINY)
    partial_path.parent.mkdir(parents=True)
    for path in (partial_path, published_path):
        path.write_bytes(server.content[:1_000_000])
    assert fetch_checkpoint(TINY) == partial_path


def test_checksum_detects_one_flipped_bit_in_download(server):
    server.content = bytearray(server.content)
    last_row = load_tensors(TINY)["layers.2.fc2.weight"][-1]
    server.content[server.content.index(last_row.tobytes())] ^= 1
    with pytest.raises(SerError, match="SHA-256 mismatch"):
        fetch_checkpoint(TINY)


@pytest.mark.parametrize("max_bytes", [0, 1_000_000])
def test_failed_download_names_the_remedy_and_leaves_no_file(server, tmp_path, capsys, max_bytes):
    server.max_bytes = max_bytes
    with pytest.raises(SerError, match=r"(?s)set SER_ENCODER_DIR.*403"):
        fetch_checkpoint(TINY)
    assert capsys.readouterr().err.startswith("Downloading openai/whisper-tiny: 26 MB")
    assert [path for path in tmp_path.glob("models*/**/*") if path.is_file()] == []


@pytest.mark.parametrize(
    "name", [FILE_NAME, f"whisper-tiny/{FILE_NAME}", "whisper-tiny-encoder3.safetensors"]
)
def test_encoder_directory_accepts_each_layout(checkpoint_path, tmp_path, monkeypatch, name):
    monkeypatch.setenv("SER_ENCODER_DIR", str(tmp_path))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).symlink_to(checkpoint_path)
    assert fetch_checkpoint(TINY) == tmp_path / name


def test_encoder_directory_is_mapped_without_copy_or_hub(published_content, tmp_path):
    require(sys.platform == "linux", "mapped memory is read from /proc")
    (tmp_path / FILE_NAME).write_bytes(published_content)
    arguments = [sys.executable, "-c", MEMORY_SCRIPT, tmp_path / FILE_NAME]
    environment = os.environ | {"SER_ENCODER_DIR": str(tmp_path)}
    output = subprocess.check_output(arguments, env=environment, text=True)
    resident_bytes, copied_bytes, imports_hub = output.split()
    assert int(resident_bytes) > 20e6
    assert (copied_bytes, imports_hub) == ("0", "False")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "not found"),
        (b"", "SHA-256"),
        (b"<html>Sign in first</html>", "SHA-256"),
        (b"\x02" + bytes(7) + b"{}", "SHA-256"),
    ],
)
def test_encoder_directory_without_valid_file_is_rejected(tmp_path, monkeypatch, content, cause):
    monkeypatch.setenv("SER_ENCODER_DIR", str(tmp_path))
    if content is not None:
        (tmp_path / FILE_NAME).write_bytes(content)
    with pytest.raises(SerError, match=cause) as error:
        fetch_checkpoint(TINY)
    assert str(error.value).startswith(str(tmp_path / FILE_NAME))
