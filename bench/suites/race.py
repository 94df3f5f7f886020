"""Checks one workload against eager, and times it beside its peers."""

import contextlib
import functools
import math
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

import fusechain
from bench import measure, peers, tensors, timing
from bench.suites.problem import Function, Problem, default_dtype

# For the distance from eager, which has rounding errors of its own. Those of a long scan or a deep model are larger.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@dataclass
class Result:
    name: str
    status: Literal["ok", "wrong", "unfused", "failed"] = "ok"
    notes: list[str] = field(default_factory=list)
    distances: dict[str, float] = field(default_factory=dict)
    """The relative L2 distance of each contender's result from eager's."""
    errors: dict[str, float] = field(default_factory=dict)
    """The same from the result in float64, where the workload has one."""
    milliseconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    """In training, the most memory that a step takes beyond what the step before has left."""
    lacked_memory: bool = False
    """An allocation failed. Even where that was survived, as by cuDNN's tuning, a slower kernel may have run."""

    @property
    def speed_up(self) -> float | None:
        """Over the fastest peer."""
        others = [time for name, time in self.milliseconds.items() if name != "backend"]
        return min(others) / self.milliseconds["backend"] if others else None

    def __str__(self) -> str:
        facts = [self.status, *(f"{name} {time:.4f} ms" for name, time in self.milliseconds.items())]
        facts += ["short of memory"] * self.lacked_memory
        if self.speed_up is not None:
            facts.append(f"speed-up {self.speed_up:.2f}")
        facts += [f"{name} {peak >> 20} MiB" for name, peak in self.peak_bytes.items()]
        if "backend" in self.distances:
            facts.append(f"{self.distances['backend']:.1e} from eager")
        facts += [f"{name} {error:.1e} from float64" for name, error in self.errors.items()]
        return "\n  ".join([f"{self.name}: {', '.join(facts)}", *self.notes])


def build(make: Callable[[], Problem], dtype: Any, device: str) -> Problem:
    torch.manual_seed(0)
    with default_dtype(dtype), torch.device(device):
        return make()


class Race:
    """Whatever goes wrong becomes the status of the result."""

    def __init__(self, name: str, make: Callable[[], Problem], dtype: Any, with_compile: bool) -> None:
        """Compiles every contender. Nothing is timed or tuned yet, so other processes may be using the GPU."""
        self.result, self._dtype = Result(name), dtype
        torch.compiler.reset()
        with self._step():
            self._problem = build(make, dtype, tensors.DEVICE)
            self._runs = {"backend": _with_backend(self._problem, self.result), "eager": self._problem.function}
            self._runs |= _compiled_peers(self._problem, with_compile, self.result)

    def check_and_time(self, rounds: int) -> Result:
        """Needs the GPU to itself."""
        result = self.result
        if result.status == "failed":
            return result
        with self._step():
            problem, calls = self._problem, self._warm_calls()
            if not problem.is_random:
                _check(calls, problem, self._dtype, result)
            timer = timing.replayed_milliseconds if problem.is_replayed else timing.queued_milliseconds
            result.milliseconds = timer(calls, rounds)
            if problem.step:
                result.peak_bytes = {name: measure.peak_bytes(call) for name, call in calls.items()}
        return result

    def _warm_calls(self) -> timing.Contenders:
        calls = {}
        for name, run in self._runs.items():
            call = functools.partial(self._problem.call, run)
            with contextlib.nullcontext() if name in ("backend", "eager") else _as_a_peer(name, self.result):
                call()
                calls[name] = call
        return calls

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        try:
            with peers.inference_without_tf32():
                yield
        except Exception:
            self.result.status = "failed"
            self.result.notes.append(traceback.format_exc()[-2000:])


def _with_backend(problem: Problem, result: Result) -> Function:
    def warm(strict: bool) -> Function:
        options = {"strict": strict, "reference": tensors.DEVICE == "cpu"}
        run: Function = torch.compile(problem.function, backend="fusechain", dynamic=False, options=options)
        problem.call(run)
        return run

    try:
        return warm(strict=True)
    except fusechain.UnsupportedError as error:
        result.status = "unfused"
        result.notes.append(f"{error!s:.1000}")
    torch.compiler.reset()
    return warm(strict=False)


def _compiled_peers(problem: Problem, with_compile: bool, result: Result) -> dict[str, Function]:
    makers = {"compile": lambda: peers.with_inductor(problem.function), **problem.peers}
    if not with_compile:
        del makers["compile"]
    runs = {}
    for name, make in makers.items():
        with _as_a_peer(name, result):
            run = make()
            with peers.compiling_only():
                problem.call(run)
            runs[name] = run
    return runs


@contextlib.contextmanager
def _as_a_peer(name: str, result: Result) -> Iterator[None]:
    """A peer that fails costs only its own time."""
    try:
        yield
    except Exception as error:
        result.notes.append(f"{name}: {type(error).__name__}: {str(error).strip():.300}")


def _check(calls: timing.Contenders, problem: Problem, dtype: Any, result: Result) -> None:
    expected: Any = calls["eager"]()
    result.distances = {name: tensors.distance(call(), expected) for name, call in calls.items() if name != "eager"}
    tolerance = _TOLERANCES.get(dtype if problem.step else expected.dtype, 0)  # under autocast, gradients are float32
    if problem.in_float64 and not (problem.is_float64_last_resort and _is_near(result.distances, tolerance)):
        with peers.without_cudnn_tuning():
            exact = problem.in_float64()
        result.errors = {name: tensors.distance(call(), exact) for name, call in calls.items()}
    if not _is_near(result.errors or result.distances, tolerance):
        result.status = "wrong"


def _is_near(distances: dict[str, float], tolerance: float) -> bool:
    """A peer whose result holds a NaN sets no bound."""
    bounds = (distances[peer] for peer in ("compile", "eager") if math.isfinite(distances.get(peer, math.nan)))
    return distances["backend"] <= max(tolerance, 2 * next(bounds, 0))
