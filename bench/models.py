"""Checks modules under the torch.compile backend against eager, then times them. Float32, with tf32 off."""

import argparse
import copy
import dataclasses
import functools
import json
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

import fusechain
from bench import measure, networks, tensors, timing, workloads
from bench.command_line import add_output_options, positive, require_gpu
from bench.peers import inference_without_tf32
from bench.workloads import Case, Workload

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Model:
    name: str
    make: Callable[[], Any]
    shapes: Sequence[tuple[int, ...]]
    workload: Workload | None = None
    """The same computation as chain text."""


@dataclass
class Result:
    name: str
    status: Literal["ok", "wrong", "unfused", "failed"] = "ok"
    notes: list[str] = field(default_factory=list)
    launches: int = 0
    left: list[str] = field(default_factory=list)
    error: float | None = None
    """The largest difference from eager, of the output and the buffers, as a fraction of atol + rtol * |eager|."""
    milliseconds: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        times = self.milliseconds
        facts = [f"{self.launches} launches", *(f"{name} {value:.3f} ms" for name, value in times.items())]
        if "jit" in times:
            facts.append(f"backend / jit {times['backend'] / times['jit']:.3f}")
        if self.error is not None:
            facts.append(f"error {self.error:.2f} of the tolerance")
        if self.left:
            facts.append(f"left: {', '.join(self.left)}")
        return "\n  ".join([f"{self.name}: {self.status}, {', '.join(facts)}", *self.notes])


def headline(workload: Workload) -> Model:
    shapes = {name: spec.shape for name, spec in Case(workload, "f32").specs().items()}
    make = functools.partial(networks.HEADLINE[workload.name], shapes)
    return Model(workload.name, make, [shapes[name] for name in ("x", "y") if name in shapes], workload=workload)


def all_models() -> list[Model]:
    return [
        *(headline(workload) for workload in workloads.load() if workload.group == "headline"),
        Model("resnet18", lambda: networks.resnet18().eval(), [(64, 3, 224, 224)]),
        Model("unet", lambda: networks.UNet().eval(), [(8, 3, 256, 256)]),
        Model("encoder_layer", lambda: networks.encoder_layer().eval(), [(16, 512, 1024)]),
    ]


def check_and_time(model: Model, peers: Sequence[str], rounds: int) -> Result:
    """Whatever goes wrong becomes the status of the result."""
    result = Result(model.name)
    try:
        with inference_without_tf32():
            _check_and_time(model, peers, rounds, result)
    except Exception:
        result.status = "failed"
        result.notes.append(traceback.format_exc()[-2000:])
    return result


def _check_and_time(model: Model, peers: Sequence[str], rounds: int, result: Result) -> None:
    torch.manual_seed(0)
    module = model.make().to(tensors.DEVICE)
    inputs = [torch.rand(shape, device=tensors.DEVICE) for shape in model.shapes]
    explanation = fusechain.explain(copy.deepcopy(module).to("meta"), *(x.to("meta") for x in inputs))
    result.launches = sum(len(each.program.launches()) for each in explanation.fused)
    result.left = sorted({each.operator for each in explanation.left})
    if result.left:
        result.status = "unfused"
        result.notes += [str(each) for each in explanation.left]

    twin = copy.deepcopy(module)
    options = {"strict": not result.left, "reference": tensors.DEVICE == "cpu"}
    runs = {"backend": torch.compile(module, backend="fusechain", fullgraph=True, options=options)}
    result.error = _error([runs["backend"](*inputs), *module.buffers()], [twin(*inputs), *twin.buffers()])
    if not result.error <= 1:
        result.status = "wrong"

    for peer in peers:
        try:
            run = twin if peer == "eager" else torch.compile(twin, fullgraph=True)
            run(*inputs)
            runs[peer] = run
        except Exception as error:  # a peer that fails costs only its own time
            result.notes.append(f"{peer}: {type(error).__name__}: {str(error).strip():.500}")
    contenders = {name: functools.partial(run, *inputs) for name, run in runs.items()}
    if model.workload is not None:
        case = Case(model.workload, "f32")
        arguments = tensors.random_inputs(case) | dict(zip(("x", "y"), inputs, strict=False))
        contenders["jit"] = functools.partial(case.function(), **arguments)
    result.milliseconds = timing.device_milliseconds(contenders, rounds)


def _error(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    errors = [torch.zeros((), device=tensors.DEVICE)]
    for ours, theirs in zip(actual, expected, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return float("inf")
        for a, b in tensors.in_pieces(ours, theirs):
            errors.append(((a - b).abs() / (TOLERANCE + TOLERANCE * b.abs())).max())
    return float(torch.stack(errors).max())


def main(arguments: Sequence[str] | None = None) -> int:
    models = {model.name: model for model in all_models()}
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(models)} (default: all)")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile's default backend")
    parser.add_argument("--rounds", type=positive, default=30, help="timed calls of each (default: %(default)s)")
    add_output_options(parser, "after every model")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in models]:
        parser.error(f"there is no model '{unknown[0]}'; there are {', '.join(models)}")
    require_gpu()

    torch.backends.cudnn.benchmark = True
    machine = measure.describe_machine() | {"commit": options.commit}
    machine["torchvision"] = networks.has_torchvision()
    results = []
    for name in options.names or models:
        results.append(check_and_time(models[name], ["eager"] + ["compile"] * (not options.no_compile), options.rounds))
        print(results[-1], flush=True)
        if options.json:
            options.json.write_text(
                json.dumps({"machine": machine, "models": list(map(dataclasses.asdict, results))}, indent=1)
            )
        measure.clean_up()
    return 0 if all(result.status == "ok" for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
