"""`python -m bench.traffic` on small models and the interpreter: all but the GPU's clock and its count of launches."""

import functools

import pytest
import torch
from torch import nn

from bench import networks, tensors, traffic

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(tensors, "DEVICE", "cpu")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(networks, "resnet50", lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)))
    monkeypatch.setattr(networks, "llama", functools.partial(networks.llama, width=16, layers=1))
    for name, value in {"IMAGE_SIZE": 4, "BATCHES": (3, 4, 7), "TOKENS": 8, "_launches": lambda call: 1}.items():
        monkeypatch.setattr(traffic, name, value)
    monkeypatch.setattr(
        traffic.timing, "replayed_milliseconds", lambda calls, _: dict(zip(calls, (3.0, 2.0), strict=True))
    )


def rows(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("|")][2:]


def test_batches_share_one_trace(capsys):
    traffic.batches()
    text = capsys.readouterr().out
    assert [row[:2] for row in rows(text)] == [["3", "1"], ["4", "0"], ["7", "0"]]
    assert "ratios is 1.500" in text


def test_frozen_weights_give_the_same_results(capsys):
    traffic.freeze()
    assert [float(row[-1]) for row in rows(capsys.readouterr().out)] == [0] * len(traffic.FROZEN)


def test_generate_gives_eagers_tokens_in_three_traces(capsys):
    pytest.importorskip("transformers")
    traffic.generate()
    assert [row[:2] for row in rows(capsys.readouterr().out)] == [["8 of 8", "3"]]


def test_refuses_an_unknown_part(capsys):
    with pytest.raises(SystemExit, match="2"):
        traffic.main(["frieze"])
    assert "there is no part 'frieze'" in capsys.readouterr().err
