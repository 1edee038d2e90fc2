"""The download runs against a server on loopback, never against the publisher."""

import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from edge_ser import SerError, __version__
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.data.named import NAMED_CORPORA, Archive


class ZenodoHandler(SimpleHTTPRequestHandler):
    """Rejects a default user agent, as Zenodo does."""

    def do_GET(self):
        if self.headers["User-Agent"].startswith(f"edge-ser/{__version__} ("):
            super().do_GET()
        else:
            self.send_error(403)


@pytest.fixture
def server(write_noise, tmp_path, monkeypatch):
    """Serve a one-clip archive as RAVDESS."""
    write_noise("source/Actor_01/03-01-02-01-01-01-01.wav", seed=0)
    shutil.make_archive(tmp_path / "speech", "zip", tmp_path / "source")
    digest = hashlib.md5((tmp_path / "speech.zip").read_bytes()).hexdigest()
    handler = partial(ZenodoHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        archive = Archive(f"http://127.0.0.1:{server.server_port}/speech.zip", f"md5:{digest}")
        definition = replace(NAMED_CORPORA["ravdess"], archive=archive)
        monkeypatch.setitem(NAMED_CORPORA, "ravdess", definition)
        monkeypatch.delenv("SER_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_download_runs_once_for_missing_corpus(server, tmp_path, capsys):
    [corpus] = load_corpora(["ravdess"])
    assert [(clip.label, clip.speaker) for clip in corpus.clips] == [("calm", "ravdess/01")]
    assert capsys.readouterr().out == ""
    (tmp_path / "speech.zip").unlink()
    assert load_corpora(["ravdess"]) == [corpus]


def test_download_with_wrong_hash_leaves_no_files(server, tmp_path, cache_directory):
    archive = tmp_path / "speech.zip"
    archive.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(SerError, match="MD5 hash"):
        load_corpora(["ravdess"])
    assert list(cache_directory.iterdir()) == []


def test_download_failure_names_target_directory(server, cache_directory):
    server.shutdown()
    server.server_close()
    with pytest.raises(SerError) as error:
        load_corpora(["ravdess"])
    assert f"speech.zip yourself and unpack it into {cache_directory / 'ravdess'}" in str(
        error.value
    )
