import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "training.py"


@pytest.mark.usefixtures("training")
@pytest.mark.parametrize("arguments", ["--reference --steps 10 --batch 4", pytest.param("", marks=pytest.mark.gpu)])
def test_the_losses_follow_eagers(arguments):
    assert runpy.run_path(str(EXAMPLE))["main"](arguments.split()) == 0
