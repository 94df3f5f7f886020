"""Whole modules lower with nothing left over, and agree with eager PyTorch."""

import dataclasses
import json
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from compiling import check
from layer_models import MODELS, LayerModel
from torch import nn

import fusechain
from bench import measure, models, networks, peers, tensors, timing
from bench.workloads import Case

pytestmark = [pytest.mark.usefixtures("inference"), pytest.mark.filterwarnings("ignore::UserWarning")]

FULL_SIZE = {model.name: model for model in models.all_models()}
# Modules of torch.nn that the table of layer models does not reach.
MODULES = [
    *(nn.ELU(), nn.SELU(), nn.CELU(), nn.GELU(), nn.SiLU(), nn.Mish(), nn.Softplus(), nn.Softsign(), nn.Tanh()),
    *(nn.ReLU6(), nn.RReLU(inplace=True), nn.PReLU(), nn.Threshold(0.1, 2), nn.Hardtanh(), nn.Hardsigmoid(True)),
    *(nn.Hardswish(True), nn.Hardshrink(), nn.Softshrink(), nn.Tanhshrink(), nn.LogSigmoid(), nn.Sigmoid(), nn.GLU()),
    *(nn.Softmax(), nn.Softmax2d(), nn.Softmin(2), nn.LogSoftmax(1), nn.LPPool2d(2, 2), nn.LPPool3d(3, 2)),
    *(
        nn.AdaptiveMaxPool2d(2),
        nn.AdaptiveMaxPool3d(2),
        nn.AdaptiveAvgPool3d((1, 2, 4)),
        nn.AvgPool2d(2, divisor_override=3),
    ),
    *(
        nn.SyncBatchNorm(4),
        nn.InstanceNorm2d(4, track_running_stats=True),
        nn.InstanceNorm3d(2),
        nn.LocalResponseNorm(3),
    ),
    *(
        nn.AlphaDropout(),
        nn.Dropout2d(),
        nn.ZeroPad2d(1),
        nn.ReflectionPad2d(3),
        nn.Upsample(size=8),
        nn.Conv3d(2, 3, 2),
    ),
]


@pytest.mark.parametrize(("layer", "tail"), MODELS, ids=[f"{i}-{layer}" for i, (layer, _) in enumerate(MODELS)])
def test_a_layer_and_its_operators(layer: str, tail: Any) -> None:
    model = LayerModel(layer, tail)
    check(model, torch.randn(model.input_shape))


def test_the_modules_of_torch_nn() -> None:
    modules = nn.ModuleList(MODULES).eval()
    check(lambda x: [module(x + 0) for module in modules], torch.randn(2, 4, 4, 4))


def explained(model: models.Model) -> Any:
    """At full size, and with the settings of the benchmark."""
    with torch.device("meta"):
        module, inputs = model.make(), [torch.empty(shape) for shape in model.shapes]
    with peers.inference_without_tf32():
        return fusechain.explain(module, *inputs)


@pytest.mark.parametrize("name", networks.HEADLINE)
def test_a_headline_module_has_the_plan_of_its_chain_text(name: str) -> None:
    def launches(program: fusechain.Program) -> list[Any]:
        return [(launch.schedule, launch.blocks, launch.bytes_moved) for launch in program.launches()]

    model = FULL_SIZE[name]
    assert model.workload is not None
    case, explanation = Case(model.workload, "f32"), explained(model)
    assert explanation.left == explanation.graph_breaks == []
    assert [launches(each.program) for each in explanation.fused] == [launches(case.function().plan(**case.specs()))]


@pytest.mark.parametrize("name", ["resnet18", "unet", "encoder_layer"])
def test_a_network_plans_at_full_size(name: str) -> None:
    explanation = explained(FULL_SIZE[name])
    assert explanation.left == explanation.graph_breaks == []


def small_models() -> list[models.Model]:
    def shrunk(model: models.Model) -> models.Model:
        assert model.workload is not None
        inputs = {name: re.sub(r"(?<=[:x])\d{2,}", "8", spec) for name, spec in model.workload.inputs.items()}
        return models.headline(dataclasses.replace(model.workload, inputs=inputs))

    return [
        *(shrunk(FULL_SIZE[name]) for name in networks.HEADLINE),
        dataclasses.replace(FULL_SIZE["resnet18"], shapes=[(1, 3, 16, 16)]),
        dataclasses.replace(FULL_SIZE["unet"], make=lambda: networks.UNet(2, 2), shapes=[(2, 3, 8, 8)]),
        dataclasses.replace(
            FULL_SIZE["encoder_layer"], make=lambda: networks.encoder_layer(8, 2).eval(), shapes=[(2, 4, 8)]
        ),
    ]


def test_the_benchmark_checks_small_models(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """All but the GPU's clock and the launches of `jit`."""

    monkeypatch.setattr(tensors, "DEVICE", "cpu")
    monkeypatch.setattr(timing, "device_milliseconds", lambda contenders, rounds: dict.fromkeys(contenders, 1.0))
    monkeypatch.setattr(models, "all_models", small_models)
    monkeypatch.setattr(measure, "describe_machine", dict)
    monkeypatch.setattr(measure, "clean_up", lambda: None)
    monkeypatch.setattr(fusechain, "environment", lambda: SimpleNamespace(driver_problem=""))
    assert models.main(["--no-compile", "--json", str(tmp_path / "models.json")]) == 0
    results = {each["name"]: each for each in json.loads((tmp_path / "models.json").read_text())["models"]}
    assert {name: each["status"] for name, each in results.items()} == dict.fromkeys(FULL_SIZE, "ok")
    assert set(results["batchnorm"]["milliseconds"]) == {"backend", "eager", "jit"}


def test_the_benchmark_finds_a_wrong_result(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(tensors, "DEVICE", "cpu")
    monkeypatch.setattr(timing, "device_milliseconds", lambda *_: {})
    noisy = models.Model("noisy", nn.Dropout, [(8, 8)])
    assert models.check_and_time(noisy, [], rounds=1).status == "wrong"
