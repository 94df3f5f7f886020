"""`bench.suites.worker` on the CPU, with a suite whose workloads go wrong in every way."""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bench import tensors, timing
from bench.suites import catalogue, worker
from bench.suites.problem import Problem, Workload


def plain() -> Problem:
    return Problem(torch.relu, [torch.randn(8)])


def crashing() -> Problem:
    if torch.get_default_device().type != "meta":
        os._exit(3)
    return plain()


def hanging() -> Problem:
    return Problem(torch.relu, [torch.randn(8)], in_float64=partial(time.sleep, 600))


def crowded() -> Problem:
    """Lacks memory the first time."""
    mark = Path(os.environ["SUITE_SCRATCH"]) / "crowded"
    if torch.get_default_device().type != "meta" and not mark.exists():
        mark.touch()
        raise torch.OutOfMemoryError("CUDA out of memory")
    return plain()


SUITE = {make.__name__: Workload("", make) for make in (crashing, hanging, crowded, plain)}


def describe_machine() -> dict[str, Any]:
    return {"device_bytes": 1 << 30}


def __getattr__(name: str) -> Any:
    if name not in ("prepare", "check_and_time", "release"):
        raise AttributeError(name)
    catalogue.SUITES["tiny"] = SUITE
    tensors.DEVICE = "cpu"
    timing.queued_milliseconds = lambda *_: {"backend": 2, "eager": 3}
    torch.cuda.synchronize = torch.cuda.reset_accumulated_memory_stats = lambda: None
    return getattr(worker, name)
