"""The parts of the benchmark that need no GPU."""

import json
import math
from pathlib import Path
from typing import Any

import pytest
import torch

from bench import accuracy, peers, tensors, workloads
from bench.__main__ import main
from bench.processes import Measurer, MeasurerError
from bench.report import Report
from bench.results import Result, Settings
from bench.to_torch import to_torch

CHAIN = "x -> linear(w, b) -> batch_norm(mean, var, training=true)"
SPECS = {"x": "f32:16x8", "w": "f32:4x8", "b": "f32:4", "mean": "f32:4", "var": "f32:4"}
CASE = workloads.Case(workloads.Workload("tiny", "tiny", CHAIN, SPECS), "f32")


@pytest.fixture
def inputs(monkeypatch: pytest.MonkeyPatch) -> tensors.Tensors:
    monkeypatch.setattr(tensors, "DEVICE", "cpu")
    return tensors.random_inputs(CASE)


def selected(**filters: Any) -> list[tuple[str, str]]:
    return [(case.workload.name, case.mode) for case in workloads.select(workloads.load(), **filters)]


def test_selects_cases() -> None:
    assert [mode for _, mode in selected(names=["linear_instancenorm"])] == ["f32", "tf32", "bf16"]
    assert selected(names=["depthw*", "swiglu"], dtypes=["f32"]) == [("swiglu", "f32"), ("depthwise", "tf32")]
    assert selected(names=["linear_relu", "swiglu"], modes=["tf32"]) == [("linear_relu", "tf32")]
    assert len(selected(groups=["transposed"])) == 6


def test_refuses_an_unknown_workload(capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(SystemExit, match="2"):
        main(["layernrom"])
    assert "no name matches 'layernrom'" in capsys.readouterr().err


def test_translates_statements() -> None:
    text = """input a  # unused
        h = x → Leaky_ReLU(-1e-1)
          -> sum((0,), keepdim=True); lambda = 1 -> sub(h -> neg)
        return lambda, h"""
    results = to_torch(text, ["a", "x"])(None, torch.tensor([-10.0, 2.0]))
    assert {name: value.tolist() for name, value in results.items()} == {"lambda": [4], "h": [3]}


@pytest.mark.parametrize("fits", [True, False])
def test_the_check_finds_a_wrong_result(inputs: tensors.Tensors, fits: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    def run_out_of_memory(*_: object) -> None:
        raise torch.OutOfMemoryError

    if not fits:
        monkeypatch.setattr(accuracy, "_whole", run_out_of_memory)
    reference = accuracy.Reference(CASE, inputs, ["mean", "var"])
    results = peers.eager(CASE)(*inputs.values()) | inputs
    assert reference.is_sampled != fits
    assert accuracy.is_acceptable("f32", reference.error(results), 0)
    for name, factor in (("out", 1.001), ("var", 1.001), ("out", math.nan)):
        assert not accuracy.is_acceptable("f32", reference.error(results | {name: results[name] * factor}), 1e-7)


def test_the_bare_product_has_no_bias(inputs: tensors.Tensors) -> None:
    run = peers.bare_products(lambda: peers.eager(CASE)(*inputs.values()))
    torch.testing.assert_close(run(), [inputs["x"] @ inputs["w"].T])


def test_reports_means_of_the_correct_cases(tmp_path: Path) -> None:
    report = Report({"card": "none"}, Settings(("eager",), 1), 4, tmp_path / "results.json")
    for eager in (4, 16):
        report.add(Result("group", "right", "f32", milliseconds={"fusechain": 2, "eager": eager, "copy": 1}))
    report.add(Result("group", "nan", "f32", "wrong", errors={"fusechain": math.inf}, milliseconds={"fusechain": 1}))
    report.add(Result("group", "no kernel", "f32", "unsupported"))
    document = json.loads((tmp_path / "results.json").read_text())
    (group,) = document["groups"]
    assert (group["cases"], group["correct"], group["ratios"]) == (4, 2, pytest.approx({"eager": 4, "copy": 2}))
    assert document["results"][2]["errors"] == {"fusechain": None}


def test_a_measurer_that_does_not_answer_is_stopped() -> None:
    with pytest.raises(MeasurerError, match="no answer"):
        Measurer(timeout_seconds=0.001).call("clean_up")


@pytest.mark.gpu
def test_checks_and_times_a_workload(tmp_path: Path) -> None:
    assert main(["layernorm_1k", "--dtype", "bf16", "--no-compile", "--json", str(tmp_path / "results.json")]) == 0
    (result,) = json.loads((tmp_path / "results.json").read_text())["results"]
    assert (result["status"], result["checked"], set(result["ratios"])) == ("ok", "whole", {"eager", "copy"})
