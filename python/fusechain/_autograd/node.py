"""A chain as one node of PyTorch's autograd graph."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import torch

from fusechain._autograd.gradient_chain import gradient_chain
from fusechain._autograd.held import Held
from fusechain._autograd.passes import Passes
from fusechain._autograd.seeds import as_launchable, with_plain_seeds
from fusechain._errors import UnsupportedError

Sources = Sequence[Collection[int]]
"""For each result, the positions of the wanted arguments to which its gradient leads."""


class Launches(Protocol):
    """As `Passes` describes them."""

    wanted: Sequence[int]
    kept: list[int]
    seeded: list[int]
    unkept: list[int]

    def forward(self, arguments: Sequence[Any], out: Sequence[Any] | None) -> tuple[Sequence[Any], list[Any]]: ...
    def backward(self, kept: Sequence[Any], seeds: Sequence[Any]) -> list[Any]: ...


def record(
    passes: Launches,
    arguments: Sequence[Any],
    out: Sequence[Any] | None = None,
    sources: Sources | None = None,
    volatile: Collection[int] = (),
    idle: Collection[int] = (),
) -> tuple[Any, ...]:
    """Runs the forward pass, into the new tensors `out` if they are given. Results with sources get a history.

    By default each seeded result has all the sources. `volatile` are the positions, among the arguments and then the
    results, of those that the chain or the caller is going to change. No gradient depends on the values of the
    arguments at `idle`.
    """
    needed = [i for i in passes.unkept if i not in idle] if idle else passes.unkept
    copies = {i: arguments[i].clone() for i in volatile if i in needed or (i < len(arguments) and i in passes.kept)}
    held = Held()
    call = passes, out, sources, volatile, copies, held, held.take(arguments, needed, copies)
    results: tuple[Any, ...] = FusedChain.apply(call, *arguments)
    return results


class FusedChain(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *arguments: Any) -> Any:
        passes, out, sources, volatile, copies, ctx.held, aliases = call
        results, kept = passes.forward(arguments, out)
        sources = sources or [passes.wanted if i in passes.seeded else () for i in range(len(results))]
        for i, slot in enumerate(passes.kept if volatile else ()):
            if slot in volatile:
                kept[i] = copies[slot] if slot in copies else kept[i].clone()
        # A result refers to its node, so the node may hold tensors only through `save_for_backward`.
        ctx.passes, ctx.sources = passes, sources
        ctx.numbers = [None if isinstance(x, torch.Tensor) else x for x in kept]
        ctx.save_for_backward(*[_savable(x) if isinstance(x, torch.Tensor) else None for x in kept], *aliases)
        ctx.mark_non_differentiable(*[result for result, its in zip(results, sources, strict=True) if not its])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]  # a compiled function may call `backward()`
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        # A checkpoint hands them back only once, however many launches the seeds take.
        saved = ctx.saved_tensors if _reached(ctx, seeds) else ()
        return None, *with_plain_seeds(functools.partial(_gradients, ctx, saved), seeds)


def _savable(x: Any) -> Any:
    """Autograd refuses one from inference mode. A chain may keep it where eager keeps what is computed from it."""
    return x.clone() if x.is_inference() else x


def _reached(ctx: Any, seeds: Sequence[Any]) -> set[int]:
    """As in eager, an argument that only unused results depend on gets no gradient, rather than zeros."""
    return {i for seed, its in zip(seeds, ctx.sources, strict=True) if seed is not None for i in its}


def _gradients(ctx: Any, saved: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
    """One for each argument."""
    gradients = [None] * (len(ctx.needs_input_grad) - 1)
    if reached := _reached(ctx, seeds):
        kept = [number if x is None else x for x, number in zip(saved, ctx.numbers, strict=False)]
        found = _with_history(ctx, kept, saved[len(kept) :], seeds, reached) if torch.is_grad_enabled() else None
        for i, gradient in found or zip(ctx.passes.wanted, ctx.passes.backward(kept, seeds), strict=True):
            gradients[i] = gradient if i in reached else None
    return gradients


def _with_history(
    ctx: Any, kept: Sequence[Any], aliases: Sequence[Any], seeds: Sequence[Any], reached: set[int]
) -> list[tuple[int, Any]]:
    """Gradients by position, as a call of the gradient chain. None of them if they could have no history."""
    passes = ctx.passes
    if not isinstance(passes, Passes):
        raise UnsupportedError(
            "create_graph=True cannot be traced through a fusechain function; write `grad` in its text instead"
        )
    seeded = tuple([i for i, its in enumerate(ctx.sources) if its and seeds[i] is not None])
    known = dict(zip(passes.kept, kept, strict=False)) | ctx.held.given_back(aliases)
    arguments = [*passes.inputs_from(known), *[as_launchable(seeds[i]) for i in seeded]]
    candidates = *sorted(reached), *range(len(arguments) - len(seeded), len(arguments))
    sources = tuple([i for i in candidates if arguments[i].requires_grad])
    if not sources:
        return []
    wanted = tuple(sorted(reached - _unasked(ctx))) or tuple(sorted(reached))
    again = passes.of(gradient_chain(passes.recipe, wanted, seeded), sources, arguments, None)
    # Even a piecewise constant gradient has a history, as it has in eager.
    return list(zip(wanted, record(again, arguments, None, [sources] * len(wanted), again.updated), strict=True))


def _unasked(ctx: Any) -> set[int]:
    """The arguments whose gradients this pass would drop, as it does the weights' for a gradient penalty."""
    nodes = [node for node, _ in ctx.next_functions if node is not None]
    positions = [i for i, needs_one in enumerate(ctx.needs_input_grad[1:]) if needs_one]
    return {i for i, node in zip(positions, nodes, strict=True) if not _takes_a_gradient(node)}


def _takes_a_gradient(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # its answer for a leaf that `torch.autograd.grad` asks for
        return True
