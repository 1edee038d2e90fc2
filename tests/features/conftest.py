import pytest

from edge_ser import SerError
from edge_ser.features.whisper.checkpoints import TINY, fetch_checkpoint
from support import require


@pytest.fixture(scope="session")
def checkpoint_path():
    """The path of Whisper-tiny's real weights, downloaded on first use."""
    try:
        return fetch_checkpoint(TINY)
    except SerError as error:
        require(False, str(error))
