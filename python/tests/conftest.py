import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch

import fusechain

os.environ.setdefault("FUSECHAIN_CACHE_DIR", str(Path(__file__).parents[2] / "cache"))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not fusechain.gpu_available():
        pytest.skip("there is no GPU")


@pytest.fixture
def launches(monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """The text of each chain that the backend runs on the interpreter."""
    texts, evaluate = [], fusechain.evaluate

    def spy(text: str, *arguments: Any) -> Any:
        texts.append(text)
        return evaluate(text, *arguments)

    monkeypatch.setattr(fusechain, "evaluate", spy)
    return texts


@pytest.fixture
def inference() -> Iterator[None]:
    """No gradients, seeded random numbers, and no trace of other tests in Dynamo or the tf32 switches."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = True, False


@pytest.fixture
def training(inference: None) -> Iterator[None]:
    """The same with gradients, and with convolutions in full precision."""
    torch.backends.cudnn.allow_tf32 = False
    with torch.enable_grad():
        yield
