import os
from pathlib import Path

import pytest
from hypothesis import settings

import edge_ser.cli  # noqa: F401  # one BLAS thread, since idle ones slow the other test workers
from support import require

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real audio that SER_DATA names."""
    require(os.environ.get("SER_DATA"), "SER_DATA is not set")
    return Path(os.environ["SER_DATA"]).resolve()
