import pytest

from edge_ser import Recognizer
from tiny_data import use_tiny_data
from tools.recipes import emotion_models


@pytest.fixture
def bundled_directory(data_directory, tmp_path, monkeypatch):
    """A substitute for the directory of the bundled models, which no test may overwrite."""
    use_tiny_data(data_directory, tmp_path, monkeypatch)
    monkeypatch.setattr(emotion_models, "BUNDLED_DIRECTORY", tmp_path / "bundled")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "bundled"


def test_recipe_experiment_writes_only_to_output_directory(bundled_directory):
    options = ["--without", "librispeech", "--copies", "0", "--budget", "10", "--jobs", "1"]
    assert emotion_models.main(["open", *options]) == 0
    info = Recognizer("run/open-without-librispeech/model.npz").info
    assert (info.name, list(info.labels)) == ("open", ["angry", "happy", "neutral", "surprised"])
    assert set(info.corpora) == {"cremad", "emodb", "banglaser", "commonvoice", "speechocean"}
    assert info.licence == "ODbL 1.0; CC0 1.0; CC BY 4.0; free for commercial use (speechocean762)"
    assert not bundled_directory.exists()


def test_recipe_replaces_bundled_model(bundled_directory, monkeypatch):
    config = emotion_models.TrainingConfig(selector="none", tuner="none")
    recipe = emotion_models.Recipe({"cremad": 1, "commonvoice": 1}, config, augmentation_count=0)
    monkeypatch.setitem(emotion_models.RECIPES, "open", recipe)
    assert emotion_models.main(["open", "--jobs", "1"]) == 0
    assert list(Recognizer(bundled_directory / "open.npz").info.corpora) == [
        "commonvoice",
        "cremad",
    ]
