import pytest

from edge_ser.audio import read_audio
from edge_ser_train.cli.export import main
from support import SPEECH_PATH


@pytest.fixture(scope="session")
def export_directory(tmp_path_factory):
    """The output of ser-export for the default model."""
    directory = tmp_path_factory.mktemp("exported")
    assert main(["--out", str(directory)]) == 0
    return directory


@pytest.fixture(scope="session")
def speech():
    """The samples of the example recording, at 16 kHz."""
    return read_audio(SPEECH_PATH)[0][:, 0].copy()
