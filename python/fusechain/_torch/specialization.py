"""One of Dynamo's graphs for one set of shapes: its first call, which builds it, and the calls after that."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils._python_dispatch import _disable_current_modes

import fusechain
from fusechain._torch import launch, plans
from fusechain._torch.assemble import assemble
from fusechain._torch.chain import Chain, Target
from fusechain._torch.options import Options, tf32_products
from fusechain._torch.overlaps import Groups, Overlaps
from fusechain._torch.partition import Kept, Part, partition
from fusechain._torch.replay import Replay, log_skip, watching_for_waits
from fusechain._torch.replayable import obstacle_to_replay
from fusechain._torch.report import Left
from fusechain._torch.steps import Layout, written_arguments
from fusechain._torch.trace import NEEDS_GRADIENT, trace
from fusechain._torch.trial import Trial

_MOST_OVERLAPS = 16  # ways in which the arguments of one specialisation share memory


@dataclass
class Capture:
    """One of Dynamo's graphs, and what its specialisations have in common."""

    module: Any
    options: Options
    warn_of_gradients: Callable[[], None]
    has_nothing_to_gain: bool = False
    """As in training, where tracing each new shape would only cost time."""


class Specialization:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._run: Callable[..., Any] = self._build_and_run
        self._trial: Trial | None = None
        self._true_layouts: dict[Any, Layout] = {}

    def run(self, *arguments: Any) -> Any:
        if self._trial is not None and self._trial.corrections:
            self._true_layouts |= self._trial.corrections
            self._run, self._trial = self._build_and_run, None
        return self._run(*arguments)

    def _build_and_run(self, *arguments: Any) -> Any:
        module, options = self._capture.module, self._capture.options
        overlaps = Overlaps(arguments)
        groups = overlaps.among(arguments)
        with _disable_current_modes():
            steps = trace(module, arguments, options.device_type, groups, self._true_layouts)
            target = Target(options.device_type, tf32_products())
            parts = partition(steps, target, functools.partial(plans.problems_with, options=options))
        self._report(parts)
        obstacle = obstacle_to_replay(steps, arguments) if options.replays else None
        if obstacle:
            log_skip(obstacle)
        replays = options.replays and not obstacle
        if not replays and not any(isinstance(part, Chain) for part in parts):
            self._capture.has_nothing_to_gain = not groups  # an overlap may be all that stood in the way
            self._run = self._guarded(module, overlaps, groups)
            return module(*arguments)

        assembly = assemble(module, parts, functools.partial(launch.launcher, options=options))
        trial = Trial(module, steps, parts, assembly)
        waits: list[str] = []
        with watching_for_waits(waits) if replays else contextlib.nullcontext():
            result = trial(*arguments)
        if waits:
            log_skip(waits[0])
        run = Replay(trial, steps, arguments) if replays and not waits else trial
        self._run = self._guarded(run, overlaps, groups) if written_arguments(steps) else run
        self._trial = trial
        return result

    def _guarded(self, run: Callable[..., Any], overlaps: Overlaps, assumed: Groups) -> Callable[..., Any]:
        """The order of reads and writes holds only for arguments that overlap as they did in the trace."""
        capture = self._capture
        other = functools.lru_cache(_MOST_OVERLAPS)(lambda groups: Specialization(capture))

        def guarded(*arguments: Any) -> Any:
            groups = overlaps.among(arguments)
            return run(*arguments) if groups == assumed else other(groups).run(*arguments)

        return guarded

    def _report(self, parts: list[Part]) -> None:
        left = [Left.of(part.step, part.reason) for part in parts if isinstance(part, Kept) and part.reason]
        if left and self._capture.options.strict:
            raise fusechain.UnsupportedError("\n  ".join(["strict: these would run in PyTorch:", *map(str, left)]))
        if any(each.reason == NEEDS_GRADIENT for each in left):
            self._capture.warn_of_gradients()
