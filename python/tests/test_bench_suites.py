"""The suites of the benchmark, without a GPU."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import torch

import fusechain
from bench import measure, tensors, timing
from bench import suite as command
from bench.suites import attention, models, products, race
from bench.suites.problem import Problem

pytestmark = pytest.mark.usefixtures("inference")

PLAIN = [(suite, name) for suite, workloads in command.SUITES.items() if suite != "models" for name in workloads]
TINY = {
    "fp8": partial(products.fp8, 4, 16, 32),
    "int8": partial(products.int8_weights, 4, 16, 32),
    "int4": partial(products.int4_weights, 4, 16, 256),
    "attention": partial(attention.operator, (2, 4, 8, 16), keys=12, group=2, padded=True),
    "alibi": partial(attention.VARIANTS["alibi"], shape=(1, 2, 16, 16)),
}


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(tensors, "DEVICE", "cpu")
    monkeypatch.setattr(
        timing, "replayed_milliseconds", lambda calls, _: {name: 2.0 + i for i, name in enumerate(calls)}
    )


def run(make: Any) -> race.Result:
    return race.check_and_time("tiny", make, torch.bfloat16, with_compile=False, rounds=1)


@pytest.mark.parametrize(("suite", "name"), PLAIN)
def test_a_workload_is_one_chain_at_full_size(suite: str, name: str) -> None:
    problem = race.build(command.SUITES[suite][name], torch.bfloat16, "meta")
    explanation = fusechain.explain(problem.function, *problem.inputs)
    assert (len(explanation.fused), explanation.left, explanation.graph_breaks) == (1, [], [])


@pytest.mark.parametrize("name", TINY)
def test_a_tiny_workload_agrees_with_eager(name: str) -> None:
    result = run(TINY[name])
    assert (result.status, result.speed_up) == ("ok", 1.5), result


@pytest.mark.parametrize(
    ("architecture", "sizes"), [("BertForMaskedLM", {"intermediate_size": 32}), ("GPT2LMHeadModel", {})]
)
def test_a_tiny_text_model_agrees_with_eager(architecture: str, sizes: dict[str, int]) -> None:
    pytest.importorskip("transformers")
    sizes = sizes | {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "vocab_size": 50}
    result = run(partial(models.from_transformers, architecture, 2, 8, **sizes))
    assert result.status == "ok", result


def test_what_goes_wrong_becomes_the_status() -> None:
    assert run(lambda: Problem(lambda x: x.sort().values + 1, [torch.randn(8)])).status == "unfused"
    assert run(lambda: Problem(lambda x: x + torch.compiler.is_compiling(), [torch.randn(8)])).status == "wrong"
    result = run(partial(models.from_transformers, "NoSuchModel", 1, 1))
    assert (result.status, result.speed_up, torch.get_default_dtype()) == ("failed", None, torch.float32)


def test_the_command_prints_and_saves_speed_ups(
    monkeypatch: pytest.MonkeyPatch, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setitem(command.SUITES, "quantised", TINY)
    monkeypatch.setattr(command, "require_gpu", lambda: None)
    monkeypatch.setattr(measure, "describe_machine", dict)
    monkeypatch.setattr(measure, "clean_up", lambda: None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    assert command.main(["quantised", "fp8", "int8", "--no-compile", "--json", str(tmp_path / "out.json")]) == 0
    assert "geometric mean of 2 speed-ups: 1.50" in capsys.readouterr().out
    rows = json.loads((tmp_path / "out.json").read_text())["workloads"]
    assert [(row["name"], row["speed_up"]) for row in rows] == [("fp8", 1.5), ("int8", 1.5)]


def test_refuses_an_unknown_workload(capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(SystemExit, match="2"):
        command.main(["small", "gated_2"])
    assert "small has no workload 'gated_2'" in capsys.readouterr().err
