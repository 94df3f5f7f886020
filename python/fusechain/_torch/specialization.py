"""One of Dynamo's graphs for the extents that one trace serves: its first call, which builds it, and the later ones."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch._dynamo.utils import counters
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

import fusechain
from fusechain._torch import launch, plans
from fusechain._torch.assemble import assemble
from fusechain._torch.chain import Chain, Target
from fusechain._torch.extents import Extents, Symbols, Values
from fusechain._torch.freezing import frozen_arguments, with_weights_prepared_late
from fusechain._torch.options import Options, tf32_products
from fusechain._torch.overlaps import Groups, Overlaps
from fusechain._torch.partition import Kept, Part, partition
from fusechain._torch.ranges import Ranges
from fusechain._torch.recomputation import Pledges, is_recomputing, needs_eagers_draws, present_checkpoint
from fusechain._torch.relations import relate_symbols
from fusechain._torch.replay import Replay, log_skip, watching_for_waits
from fusechain._torch.replayable import obstacle_to_replay
from fusechain._torch.report import Left
from fusechain._torch.steps import Step, written_arguments
from fusechain._torch.tensors import Layout
from fusechain._torch.trace import NeedsExactExtents, trace
from fusechain._torch.trial import Trial

_MOST_OVERLAPS = 16  # ways in which the arguments of one specialisation share memory


@dataclass
class Capture:
    """One of Dynamo's graphs, and what its specialisations have in common."""

    module: Any
    symbols: Symbols
    options: Options
    has_fused: bool = False
    has_nothing_to_gain: bool = False
    """Then tracing each new shape would only cost time."""


class Specializations:
    """Keeps the `most` that were used last."""

    def __init__(self, capture: Capture, most: int) -> None:
        self._capture = capture
        self._most = most
        self._recent: list[Specialization] = []
        """The latest first. It is replaced and never changed, since another thread may be searching it."""
        self._pledges: Pledges[Specialization] = Pledges()

    def run(self, key: Any, arguments: Sequence[Any]) -> Any:
        """Runs one that has this key and serves the call's extents."""
        values = self._capture.symbols.values(arguments)
        if (checkpoint := present_checkpoint()) is None:
            return self._choose(key, values, arguments).run(*arguments)
        choose = functools.partial(self._choose, key, values, arguments)
        return self._pledges.keep(checkpoint, (key, values), choose).run(*arguments)

    def _choose(self, key: Any, values: Values, arguments: Sequence[Any]) -> "Specialization":
        recent = self._recent
        for found in recent:
            if found.key == key and found.serves(values, arguments):
                chosen = found.corrected(values)
                break
        else:
            found = chosen = Specialization(self._capture, key, values, {})
        if not recent or chosen is not recent[0]:
            self._recent = [chosen, *(each for each in recent if each is not found)][: self._most]
        return chosen


class Specialization:
    def __init__(self, capture: Capture, key: Any, values: Values, true_layouts: dict[Any, Layout]) -> None:
        self.key = key
        self.run: Callable[..., Any] = self._build_and_run
        self._admits: Callable[[Values], bool] = values.__eq__
        self._ranges: Ranges | None = None
        self._trial: Trial | None = None
        self._capture = capture
        self._true_layouts = true_layouts

    def serves(self, values: Values, arguments: Sequence[Any]) -> bool:
        return self._admits(values) and (self._ranges is None or self._ranges.have_kernels(values, arguments))

    def corrected(self, values: Values) -> "Specialization":
        """Itself, or the one that takes its place if a call has found its trace wrong."""
        if self._trial is None or not self._trial.corrections or is_recomputing():  # which must save what the call did
            return self
        symbols, corrections = self._capture.symbols, self._trial.corrections
        if symbols.varying and next(iter(corrections)) in self._true_layouts:
            symbols.give_up(symbols.varying)  # a layout depends on the extents in a way that no trace can follow
            return Specialization(self._capture, self.key, values, {})
        return Specialization(self._capture, self.key, values, self._true_layouts | corrections)

    def _build_and_run(self, *arguments: Any) -> Any:
        capture = self._capture
        module, options = capture.module, capture.options
        overlaps = Overlaps(arguments, capture.symbols.open_tensors)
        groups = overlaps.among(arguments)
        with _disable_current_modes():
            steps, extents = self._trace(arguments, groups)
            frozen = frozen_arguments(steps) if options.freeze else {}
            steps = with_weights_prepared_late(steps, frozen) if frozen else steps
            target = Target(options.device_type, tf32_products(), frozen)
            parts = partition(steps, target, functools.partial(plans.problems_with, options=options), self._report)
        obstacle = obstacle_to_replay(steps, arguments) if options.replays else None
        if obstacle:
            log_skip(obstacle)
        replays = options.replays and not obstacle
        if not replays and not any(isinstance(part, Chain) for part in parts):
            is_hindered = groups or needs_eagers_draws() or forward_ad._current_level >= 0  # in this call alone
            capture.has_nothing_to_gain = not is_hindered and not capture.has_fused
            self._adopt(self._guarded(module, overlaps, groups), None, extents)
            return module(*arguments)

        capture.has_fused = True
        assembly = assemble(module, parts, extents, functools.partial(launch.launcher, options=options))
        trial = Trial(module, steps, parts, assembly, extents)
        run = Replay(trial, steps, frozen.values()) if replays else trial
        waits: list[str] = []
        with watching_for_waits(waits) if replays else contextlib.nullcontext():
            result = run(*arguments)
        if waits:
            log_skip(waits[0])
            run = trial
        self._ranges = Ranges(parts, extents, options) if extents.vary else None
        self._adopt(self._guarded(run, overlaps, groups) if written_arguments(steps) else run, trial, extents)
        return result

    def _trace(self, arguments: Sequence[Any], groups: Groups) -> tuple[list[Step], Extents]:
        capture = self._capture
        while True:
            counters["fusechain"]["traces"] += 1
            extents = Extents(capture.symbols, arguments, capture.symbols.varying)
            try:
                steps = trace(
                    capture.module, arguments, capture.options.device_type, groups, self._true_layouts, extents
                )
            except NeedsExactExtents:
                capture.symbols.give_up(extents.pinned())
            else:
                relate_symbols(extents)
                return steps, extents

    def _adopt(self, run: Callable[..., Any], trial: Trial | None, extents: Extents) -> None:
        """This comes last, when all the guards are there."""
        self._capture.symbols.note_pins(extents.pinned())
        self.run, self._trial, self._admits = run, trial, extents.guard()

    def _guarded(self, run: Callable[..., Any], overlaps: Overlaps, assumed: Groups) -> Callable[..., Any]:
        """The order of reads and writes holds only for arguments that overlap as they did in the trace."""
        others = Specializations(self._capture, _MOST_OVERLAPS)

        def guarded(*arguments: Any) -> Any:
            groups = overlaps.among(arguments)
            return run(*arguments) if groups == assumed else others.run(groups, arguments)

        return guarded

    def _report(self, parts: list[Part]) -> None:
        left = [Left.of(part.step, part.reason) for part in parts if isinstance(part, Kept) and part.reason]
        if left and self._capture.options.strict:
            raise fusechain.UnsupportedError("\n  ".join(["strict: these would run in PyTorch:", *map(str, left)]))
