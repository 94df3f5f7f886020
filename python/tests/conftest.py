import os
from pathlib import Path

import pytest

import fusechain

os.environ.setdefault("FUSECHAIN_CACHE_DIR", str(Path(__file__).parents[2] / "cache"))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not fusechain.gpu_available():
        pytest.skip("there is no GPU")
