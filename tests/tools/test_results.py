import io
import json
import shutil

import pytest

from edge_ser.io.files import compute_checksum
from edge_ser.io.npz import BUNDLED_DIRECTORY
from edge_ser.model.loading import BUNDLED_MODELS
from support import ROOT
from tools.benchmarks import results

RESULTS = json.loads((ROOT / results.RESULTS_FILE).read_text())


def test_pages_match_committed_results():
    pages = [path.read_text() for path in results.list_pages(ROOT)]
    assert [results.render_page(page, RESULTS) for page in pages] == pages
    block_names = {name for page in pages for _, name, _ in results.BLOCK_PATTERN.findall(page)}
    assert block_names == set(results.RENDERERS)


@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_results_match_bundled_model_checksums(model):
    contents = [(BUNDLED_DIRECTORY / f"{name}.npz").read_bytes() for name in (model, "detector")]
    assert RESULTS["field"][model]["checksums"] == list(map(compute_checksum, contents))


def test_main_stores_standard_input_and_renders_pages(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / results.RESULTS_FILE, tmp_path / "docs")
    page = tmp_path / "README.md"
    page.write_text("Title\n<!-- results: runs -->\n<!-- end -->\n")
    run = RESULTS["runs"]["RAVDESS"] | {"uar": 12.3}
    monkeypatch.setattr("sys.stdin", io.StringIO(json.dumps(run | {"model": "not stored"})))
    assert results.main(["runs", "new run", "--root", str(tmp_path)]) == 0
    assert json.loads((tmp_path / results.RESULTS_FILE).read_text())["runs"]["new run"] == run
    assert "| new run | 12.3 (" in page.read_text()
