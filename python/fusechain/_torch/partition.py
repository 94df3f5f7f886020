"""Divides steps between chains and PyTorch.

One chain is open at a time, and takes each step that it can. A step that stays in PyTorch runs ahead of the open chain
if the two are independent, and closes it otherwise. So the parts are in a valid order, and form no cycle.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass

from fusechain._torch.chain import Chain, ChainBuilder, Target
from fusechain._torch.coordinates import values_from_coordinates
from fusechain._torch.exactness import Exactness
from fusechain._torch.higher_order import runs_a_compiled_body
from fusechain._torch.seams import seams
from fusechain._torch.steps import Kind, Lifetimes, Step
from fusechain._torch.strands import strand_starts
from fusechain._torch.symbolic import pin
from fusechain._torch.tensors import Scalar, tensors_in
from fusechain._torch.volatility import buffers_of, changed_by, changed_by_the_next_call, free_to_change


@dataclass(frozen=True)
class Kept:
    """A step that stays in PyTorch."""

    step: Step
    reason: str | None = None
    """Why it is not fused, or None if there is nothing to fuse."""


Part = Chain | Kept
Problems = Callable[[Collection[Chain]], dict[Chain, str]]
"""Says which of some chains have no kernels, and why."""


def partition(
    steps: list[Step], target: Target, problems_with: Problems, review: Callable[[list[Part]], None] | None = None
) -> list[Part]:
    """The parts, in the order in which they run. `review` sees each draft before any time is spent on its kernels."""
    scalars = frozenset(step.result for step in steps if isinstance(step.result, Scalar))
    builder = functools.partial(ChainBuilder, target, Lifetimes(steps), scalars)
    cuts = seams(steps) | strand_starts(steps)
    start = functools.partial(builder, values_from_coordinates(steps, builder({})) if cuts else {})
    refused: dict[Step, str] = {}
    while True:
        parts = _rounded_for_later_steps(_divide(steps, start, refused, cuts))
        if review is not None:
            review(parts)
        failures = problems_with([part for part in parts if isinstance(part, Chain)])
        if not failures:
            return _with_volatile_tensors(parts, steps)
        if _pin_what_cannot_vary(failures, problems_with):
            continue
        for chain, why in failures.items():
            singles = {single: step for step in chain.steps if (single := _alone(step, start()))}
            culprits = {singles[single]: own for single, own in problems_with(singles).items()}
            computing = [step for step in chain.steps if step.computes]
            if culprits or len(computing) < 2:
                refused |= culprits or dict.fromkeys(chain.steps, why)
            else:  # the whole is too much
                cuts.add(computing[len(computing) // 2])


def _rounded_for_later_steps(parts: list[Part]) -> list[Part]:
    exactness, rounded = Exactness(), list(parts)
    for i, part in reversed(list(enumerate(parts))):
        if isinstance(part, Chain):
            rounded[i] = exactness.applied_to(part)
        else:
            exactness.note(part.step)
    return rounded


def _with_volatile_tensors(parts: list[Part], steps: list[Step]) -> list[Part]:
    """A backward pass may keep other tensors than eager's does, so a write that is harmless there must be so here."""
    changed, buffers = changed_by_the_next_call(steps), buffers_of(steps)
    marked = list(parts)
    for i, part in reversed(list(enumerate(parts))):
        if isinstance(part, Kept):
            changed |= changed_by(part.step)
            continue
        changed.update(x.storage.memory for x in part.overwritten)
        if any(value.needs_gradient for value in part.values):
            tensors = tensors_in([[x.source for x in part.spelling.inputs], part.outputs])
            free = free_to_change(part.steps, buffers)
            volatile = {x for x in tensors if x.storage.memory in changed or x.storage.memory in free}
            marked[i] = dataclasses.replace(part, volatile=volatile)
        changed.update(x.storage.memory for x in part.updated)
    return marked


def _pin_what_cannot_vary(failed: Collection[Chain], problems_with: Problems) -> bool:
    """Pins the symbols of the chains that have kernels only for exact extents, and says whether there were any."""
    exact = {dataclasses.replace(chain, is_exact=True): chain for chain in failed if chain.spelling.sizes}
    cured = exact.keys() - problems_with(exact).keys()
    for size in (size for chain in cured for size in exact[chain].spelling.sizes):
        pin(size)
    return bool(cured)


def _alone(step: Step, builder: ChainBuilder) -> Chain | None:
    chain = None if builder.refusal_to_add(step) else builder.finish(step.index + 1)
    return chain and dataclasses.replace(chain, is_exact=True)


def _could_be_fused(step: Step) -> bool:
    return step.computes and not (step.is_bookkeeping or step.is_collective or runs_a_compiled_body(step.node))


def _divide(
    steps: list[Step], start: Callable[[], ChainBuilder], refused: dict[Step, str], cuts: Collection[Step]
) -> list[Part]:
    parts: list[Part | None] = []
    builder = start()
    for step in steps:
        if step.kind is Kind.CONSTANT or builder.absorbs(step):
            continue
        if step in cuts:
            parts.append(builder.finish(step.index))
            builder = start()
        reason = refused.get(step) or (step.obstacle if step.kind is Kind.OPAQUE else None)
        if reason is None and (step.computes or any(map(builder.makes, tensors_in(step.result)))):
            if not (reason := builder.refusal_to_add(step)):
                continue
            if step.computes and builder.steps and not (reason := (fresh := start()).refusal_to_add(step)):
                parts.append(builder.finish(step.index))
                builder = fresh
                continue
        if step.kind is Kind.OPAQUE or not builder.may_follow(step):
            parts.append(builder.finish(step.index))
            builder = start()
        parts.append(Kept(step, reason if _could_be_fused(step) else None))
    return [part for part in parts if part is not None]
