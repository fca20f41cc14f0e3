import os
from pathlib import Path

import numpy as np
import pytest

import ql_tracker  # noqa: F401  (turns off ONNX Runtime's telemetry before a test loads it)


@pytest.fixture(scope="session")
def data():
    """The directory of third-party photos, flights and networks."""
    directory = os.environ.get("QL_TRACKER_TEST_DATA")
    if not directory:
        pytest.skip("QL_TRACKER_TEST_DATA is unset")
    return Path(directory)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
