"""Measures the error of `x -> linear(w)` in every mode beside cuBLAS's, and checks it against docs/numerics.md."""

import argparse
import itertools
import json
import math
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.nn.functional as F

import fusechain
from bench import tensors
from bench.command_line import add_output_options, require_gpu
from bench.measure import describe_machine
from bench.tensors import distance
from bench.to_torch import DTYPES

ROWS, COLUMNS = 512, 2048
DEPTHS = (64, 512, 4096, 32768)
MODES = ("split", "tf32", "fma", "bf16")
DATA = ("signed", "positive", "wide", "tiny")
SCHEDULES = {"default": "", "portable": "portable", "patch": "patch", "planar": "planar"}
MAIN_LOOPS = ("hopper", "patch", "planar", "portable")

# The same sums as a linear layer's, for the main loops of convolutions. The sum with zero and the padding keep both
# transpositions in launches of their own.
_AS_CONVOLUTION = (
    "x -> transpose(0, 1) -> add(0) -> unsqueeze(0) -> conv1d(w -> unsqueeze(2))"
    f" -> pad([0, 1]) -> narrow(2, 0, {ROWS}) -> squeeze(0) -> transpose(0, 1)"
)
_SPECIAL_DEPTH = 512
_LARGEST = torch.finfo(torch.float32).max
# Zero, numbers that tf32 holds exactly, and numbers that it rounds up and down.
_ORDINARY = (0.0, 1.0, -1.0, 0.5, 2.0, 1 - 2**-13, 0.3, -0.7, 3.3)
_SPECIAL = (math.inf, -math.inf, math.nan, _LARGEST, -_LARGEST, 1e30, -3e30)


@dataclass(frozen=True)
class Product:
    """`x -> linear(w)`, compiled for one depth."""

    function: fusechain.Function
    schedule: str

    @classmethod
    def compile(cls, mode: str, depth: int, schedule: str) -> "Product":
        chain = _AS_CONVOLUTION if schedule in ("patch", "planar") else "x -> linear(w)"
        function = fusechain.jit(chain, matmul="split" if mode == "bf16" else mode, schedule=schedule)
        program = function.specialize(*(f"{_dtype(mode)}:{rows}x{depth}" for rows in (ROWS, COLUMNS)))
        return cls(function, next(launch.schedule for launch in program.launches() if launch.family == "contract"))

    def __call__(self, x: Any, w: Any) -> Any:
        # Recycled memory might hold a right answer already.
        out = x.new_full((ROWS, COLUMNS), -12345.0)
        self.function(x, w, out=out)
        return out


Products = dict[tuple[str, int, str], Product]


@dataclass(frozen=True)
class Row:
    """Relative L2 errors against float64, None where one is not finite. Both mappings are by name of schedule."""

    mode: str
    data: str
    depth: int
    cublas: float | None
    errors: dict[str, float | None]
    schedules: dict[str, str]

    @property
    def bound(self) -> float:
        return max(2 * (self.cublas or 0), 1e-6 if self.mode == "split" else 0)

    @property
    def broken(self) -> list[str]:
        return [name for name, error in self.errors.items() if error is None or error > self.bound]

    def __str__(self) -> str:
        figures = {"cuBLAS": self.cublas, **self.errors, "bound": self.bound}
        cells = "  ".join(f"{name} {math.nan if value is None else value:.2e}" for name, value in figures.items())
        return f"{self.mode:5} {self.data:8} K={self.depth:<6} {cells}"


def compile_products() -> Products:
    keys = [*itertools.product(MODES, DEPTHS, SCHEDULES.values()), ("split", _SPECIAL_DEPTH, "hopper")]
    with ThreadPoolExecutor() as pool:
        return dict(zip(keys, pool.map(lambda key: Product.compile(*key), keys), strict=True))


def operands(data: str, depth: int) -> tuple[Any, Any]:
    """Seeded. Where a column of x is scaled, that of w is scaled inversely, so that every term counts in the sum."""
    torch.manual_seed(0)
    values = (torch.rand if data == "positive" else torch.randn)(ROWS + COLUMNS, depth, device=tensors.DEVICE)
    scales = torch.ones(depth)
    if data == "wide":
        scales = torch.logspace(-30, 30, depth, base=2)[torch.randperm(depth)]
    elif data == "tiny":
        values = (1 + torch.rand_like(values)).copysign(values)
        scales[0::2], scales[1::2] = 1e-33, 1e33
    scales = scales.to(tensors.DEVICE)
    return values[:ROWS] * scales, values[ROWS:] / scales


def measure_errors(products: Products) -> Iterator[Row]:
    for mode, data, depth in itertools.product(MODES, DATA, DEPTHS):
        x, w = (operand.to(DTYPES[_dtype(mode)]) for operand in operands(data, depth))
        exact = F.linear(x.double(), w.double())
        chosen = {name: products[mode, depth, schedule] for name, schedule in SCHEDULES.items()}
        errors = {name: _error(product(x, w), exact) for name, product in chosen.items()}
        schedules = {name: product.schedule for name, product in chosen.items()}
        yield Row(mode, data, depth, _error(_cublas(mode, x, w), exact), errors, schedules)


def misplaced_special_values(product: Product) -> list[str]:
    """Every pair of values meets in one term of some sum, so plain float32's result does not depend on the order."""
    values = torch.tensor(_ORDINARY + _SPECIAL, device=tensors.DEVICE)
    x, w = operands("signed", _SPECIAL_DEPTH)
    for operand in (x, w):
        operand[:, 0] = values.repeat(len(operand))[: len(operand)]
    actual, expected = product(x, w), _cublas("fma", x, w)
    wrong = ~torch.isclose(actual, expected, rtol=1e-4, atol=1e-3, equal_nan=True)
    examples = {(i % len(values), j % len(values)): (i, j) for i, j in wrong.nonzero().tolist()}
    return [
        f"a term {x[i, 0]:.8g} * {w[j, 0]:.8g} gives {actual[i, j]:.8g}, not {expected[i, j]:.8g}"
        for i, j in examples.values()
    ]


def check(products: Products) -> tuple[dict[str, Any], list[str]]:
    """The results, and a line for each promise that they break."""
    rows, failures = [], []
    for row in measure_errors(products):
        print(row, flush=True)
        rows.append(asdict(row) | {"bound": row.bound, "broken": row.broken})
        failures += [f"{row}: {name} ({row.schedules[name]}) is past the bound" for name in row.broken]
    special = {}
    for loop in MAIN_LOOPS:
        product = products["split", _SPECIAL_DEPTH, loop]
        if not product.schedule.startswith(loop):
            print(f"Special values, {loop}: skipped, as this GPU has no such loop")
            continue
        special[loop] = misplaced_special_values(product)
        print(f"Special values, {loop}: {len(special[loop])} pairs misplaced")
        failures += [f"split, {loop}: {line}" for line in special[loop]]
    return {"shape": [ROWS, COLUMNS], "accuracy": rows, "misplaced": special}, failures


def _dtype(mode: str) -> str:
    return "bf16" if mode == "bf16" else "f32"


def _cublas(mode: str, x: Any, w: Any) -> Any:
    torch.backends.cuda.matmul.allow_tf32 = mode == "tf32"
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    return F.linear(x, w)


def _error(actual: Any, exact: Any) -> float | None:
    error = distance(actual, exact)
    return error if math.isfinite(error) else None


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    add_output_options(parser, "at the end")
    options = parser.parse_args(arguments)
    require_gpu()
    machine = describe_machine() | {"commit": options.commit}
    results, failures = check(compile_products())
    if options.json:
        options.json.write_text(json.dumps({"machine": machine} | results, indent=1) + "\n")
    for failure in failures:
        print(f"FAILED {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
