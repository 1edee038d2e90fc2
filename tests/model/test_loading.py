import json
import pickle

import numpy as np
import pytest

from edge_ser import Recognizer, SerError
from edge_ser.io.npz import BUNDLED_DIRECTORY
from edge_ser.model.licences import Licence, find_non_commercial, join_licences
from edge_ser.model.loading import BUNDLED_MODELS, load_model
from edge_ser.model.outputs import OutputLayout
from support import FIXTURES

REFERENCE = FIXTURES / "cc724db/models/reference"


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_model_is_small_has_card_and_allows_commercial_use(name):
    info = load_model(name).info
    assert (BUNDLED_DIRECTORY / f"{name}.npz").stat().st_size <= 2_000_000
    assert info.name == name
    assert "tess" not in info.corpora
    assert set(info.licence.split("; ")) <= set(Licence)
    assert not find_non_commercial(info.licence)
    assert "NC" not in (BUNDLED_DIRECTORY / f"{name}.md").read_text()
    assert "surprised" in info.labels


@pytest.mark.parametrize("file_name", ["model.npz", "model.onnx"])
@pytest.mark.parametrize("corruption", ["empty", "truncated", "bit_flip", "pickle"])
def test_load_model_names_corrupt_file(tmp_path, file_name, corruption):
    content = bytearray((REFERENCE / file_name).read_bytes())
    content[len(content) // 2] ^= 1
    contents = {
        "empty": b"",
        "truncated": content[:5000],
        "bit_flip": content,
        "pickle": pickle.dumps({}),
    }
    (tmp_path / file_name).write_bytes(contents[corruption])
    with pytest.raises(SerError, match=f"{file_name}: damaged, or not an edge-ser model"):
        Recognizer(tmp_path / file_name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 99}, "upgrade edge-ser"),
        ({"format": "another"}, "not an edge-ser model"),
        ({"front_end": {"rate": 8000}}, "front end is .*8000"),
        ({"labels": ["one"]}, "damaged"),
        ({"classifier": "future"}, "damaged"),
        ({"feature_set": "future"}, "unknown feature set"),
        ({"feature_set": "voice"}, "features that this release does not have"),
    ],
)
def test_load_model_rejects_incompatible_header(tmp_path, changes, message):
    arrays = dict(np.load(REFERENCE / "model.npz"))
    header = json.dumps(json.loads(arrays["header"].tobytes()) | changes)
    np.savez(tmp_path / "m.npz", **arrays | {"header": np.frombuffer(header.encode(), np.uint8)})
    with pytest.raises(SerError, match=rf"m\.npz: .*{message}"):
        Recognizer(tmp_path / "m.npz")


def test_load_model_lists_bundled_models_for_unknown_name():
    with pytest.raises(SerError, match="open, large, xl"):
        Recognizer("genral")


def test_output_layout_partitions_vector():
    layout = OutputLayout(label_count=3, dimension_count=2)
    indices = list(range(layout.size))
    assert indices[layout.get_prior_slice("ordinary")] == [0, 1, 2]
    assert indices[layout.get_prior_slice("even")] == [3, 4, 5]
    assert indices[layout.priors] == [0, 1, 2, 3, 4, 5]
    assert indices[layout.dimensions] == list(layout.dimension_indices) == [6, 7]


def test_licence_table_covers_every_licence():
    non_commercial = [Licence.CC_BY_NC_SA, Licence.CC_BY_NC_ND]
    assert [licence for licence in Licence if licence.commercial_use is False] == non_commercial
    assert find_non_commercial(join_licences([*Licence, "a future licence"])) == non_commercial


def test_join_licences_drops_empty_and_repeated_entries():
    assert join_licences(["", "ODbL 1.0; CC0 1.0", Licence.CC0]) == "ODbL 1.0; CC0 1.0"
