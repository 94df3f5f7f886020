"""What an extent that varies costs: plans for a whole range, device time against exact shapes, and host time."""

import argparse
import functools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

import fusechain
from bench import measure, tensors, timing
from bench.command_line import add_output_options, positive, require_gpu
from bench.tables.printed import print_table, save
from bench.to_torch import DTYPES

# Most lie just past the end of a range, where a plan is furthest from its capacity.
ROW_COUNTS = (1, 3, 5, 9, 17, 33, 50, 65, 100, 129, 200, 257, 384, 513, 777, 1025, 1536, 2049, 3001, 4096)
LENGTHS = (17, 33, 50, 72, 100, 129, 200, 264, 384, 513, 777, 1032, 1536, 2049, 3001, 4104, 6000, 8193, 12288, 20001)
_HOST_ROUNDS = 7
_MOST_DIFFERENCE = {"f32": 1e-5, "bf16": 1e-2}  # relative L2, from the result for exact shapes


@dataclass(frozen=True)
class Workload:
    name: str
    chain: str
    shapes: Mapping[str, Sequence[int | str]]
    """The extent that varies is "n"."""
    values: Sequence[int]

    def jit(self, varies: bool) -> fusechain.Function:
        marks = {name: {shape.index("n"): "n"} for name, shape in self.shapes.items() if "n" in shape}
        return fusechain.jit(self.chain, varying=marks if varies else None)

    def inputs(self, dtype: str) -> dict[int, tensors.Tensors]:
        """For each value. They are contiguous, and share their memory."""
        memory = {name: self._random(name, dtype) for name in self.shapes}
        return {n: self.views(memory, n) for n in self.values}

    def views(self, memory: tensors.Tensors, n: int) -> tensors.Tensors:
        shapes = {name: self._shape(name, n) for name in memory}
        return {name: memory[name].flatten()[: math.prod(shape)].view(shape) for name, shape in shapes.items()}

    def _shape(self, name: str, n: int) -> list[int]:
        return [extent if isinstance(extent, int) else n for extent in self.shapes[name]]

    def _random(self, name: str, dtype: str) -> Any:
        return torch.randn(self._shape(name, max(self.values)), dtype=DTYPES[dtype], device=tensors.DEVICE)


WORKLOADS = (
    Workload(
        "rmsnorm_linear_gelu",
        "x -> rms_norm([4096], g) -> linear(w, b) -> gelu",
        {"x": ("n", 4096), "g": (4096,), "w": (11008, 4096), "b": (11008,)},
        ROW_COUNTS,
    ),
    Workload(
        "linear_instancenorm",
        "x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)",
        {"x": ("n", 8192), "w": (8192, 8192), "b": (8192,), "y": ("n", 8192)},
        ROW_COUNTS,
    ),
    Workload("softmax_length", "x -> softmax(dim=1)", {"x": (16384, "n")}, LENGTHS),
)


def _compare(workload: Workload, dtype: str, rounds: int, verbose: bool) -> list[object]:
    exact, varying = workload.jit(varies=False), workload.jit(varies=True)
    inputs = workload.inputs(dtype)
    largest = inputs[max(workload.values)]
    with ThreadPoolExecutor() as pool:
        compiled = pool.map(lambda n: exact.specialize(**inputs[n]), inputs)
        plans = varying.specialize_ranges({"n": range(1, max(workload.values) + 1)}, **largest)
        programs = dict(zip(inputs, compiled, strict=True))

    ratios = {}
    for n, given in inputs.items():
        if not tensors.distance(varying(**given), exact(**given)) <= _MOST_DIFFERENCE[dtype]:
            raise SystemExit(f"{workload.name} in {dtype} is wrong at {n}")
        calls = {"exact": functools.partial(exact, **given), "varying": functools.partial(varying, **given)}
        times = timing.device_milliseconds(calls, rounds)
        ratios[n] = times["varying"] / times["exact"]
        if verbose:
            print(f"{n:6} {times['exact']:.4f} ms, {ratios[n]:.2f} times that: {_schedules(programs[n])}")
            print(f"{'':36}{_schedules(varying.specialize(**given))}")

    worst = max(ratios, key=ratios.__getitem__)
    host = _host_microseconds(workload, varying, largest)
    on_the_device = [statistics.geometric_mean(ratios.values()), f"{ratios[worst]:.2f} at {worst}"]
    return [f"`{workload.name}`", dtype, len(plans), *on_the_device, f"{host['warm']:.1f}", f"{host['new']:.1f}"]


def _host_microseconds(workload: Workload, varying: fusechain.Function, largest: tensors.Tensors) -> dict[str, float]:
    """Of a call with a value that was seen before, and with one that was not."""
    most = max(workload.values)
    unseen: Iterator[tensors.Tensors] = iter([workload.views(largest, n) for n in range(most - 1, most - 1500, -1)])
    calls = {"warm": lambda: varying(**largest), "new": lambda: varying(**next(unseen))}
    return timing.host_microseconds(calls, _HOST_ROUNDS)


def _schedules(program: fusechain.Program) -> str:
    return " | ".join(launch.schedule for launch in program.launches())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ranges", description=__doc__)
    parser.add_argument("--only", choices=[workload.name for workload in WORKLOADS], action="append")
    parser.add_argument("--dtype", choices=_MOST_DIFFERENCE, action="append")
    parser.add_argument("--rounds", type=positive, default=15)
    parser.add_argument("--verbose", action="store_true", help="show each value's times and schedules")
    add_output_options(parser, "at the end")
    arguments = parser.parse_args()
    require_gpu()
    headings = ["Workload", "Dtype", "Plans", "Time over exact, geometric mean", "Worst"]
    rows = (
        _compare(workload, dtype, arguments.rounds, arguments.verbose)
        for workload in WORKLOADS
        for dtype in arguments.dtype or _MOST_DIFFERENCE
        if workload.name in (arguments.only or [workload.name])
    )
    table = print_table([*headings, "Host, warm, µs", "New value, µs"], rows, text_columns=2)
    save(arguments.json, measure.describe_machine() | {"commit": arguments.commit}, {"ranges": table})


if __name__ == "__main__":
    main()
