"""A chain as one node of PyTorch's autograd graph."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import torch

from fusechain._errors import UnsupportedError

Sources = Sequence[Collection[int]]
"""For each result, the positions of the wanted arguments to which its gradient leads."""


class Launches(Protocol):
    """As `Passes` describes them."""

    wanted: Sequence[int]
    kept: list[int]
    seeded: list[int]

    def forward(self, arguments: Sequence[Any], out: Sequence[Any] | None) -> tuple[Sequence[Any], list[Any]]: ...
    def backward(self, kept: Sequence[Any], seeds: Sequence[Any]) -> list[Any]: ...


def record(
    passes: Launches,
    arguments: Sequence[Any],
    out: Sequence[Any] | None = None,
    sources: Sources | None = None,
    volatile: Collection[int] = (),
) -> tuple[Any, ...]:
    """Runs the forward pass, into the new tensors `out` if they are given. Results with sources get a history.

    By default each seeded result has all the sources. `volatile` are the positions, among the arguments and then the
    results, of those that the caller is going to change.
    """
    results: tuple[Any, ...] = FusedChain.apply((passes, out, sources, volatile), *arguments)
    return results


class FusedChain(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[Launches, Any, Sources | None, Collection[int]], *arguments: Any) -> Any:
        passes, out, sources, volatile = call
        results, kept = passes.forward(arguments, out)
        sources = sources or [passes.wanted if i in passes.seeded else () for i in range(len(results))]
        for i, slot in enumerate(passes.kept if volatile else ()):
            if slot in volatile:
                kept[i] = kept[i].clone()
        # A result refers to its node, so the node may hold tensors only through `save_for_backward`.
        ctx.passes, ctx.sources = passes, sources
        ctx.numbers = [None if isinstance(x, torch.Tensor) else x for x in kept]
        ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in kept])
        ctx.mark_non_differentiable(*[result for result, its in zip(results, sources, strict=True) if not its])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]  # a compiled function may call `backward()`
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                "fusechain has no second derivatives under autograd, which create_graph=True asks for; "
                "run this part of the model in eager PyTorch"
            )
        gradients = [None] * len(ctx.needs_input_grad)
        # As in eager, an argument that only unused results depend on gets no gradient, rather than zeros.
        if reached := {i for seed, its in zip(seeds, ctx.sources, strict=True) if seed is not None for i in its}:
            kept = [number if x is None else x for x, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)]
            for i, gradient in zip(ctx.passes.wanted, ctx.passes.backward(kept, seeds), strict=True):
                gradients[1 + i] = gradient if i in reached else None
        return tuple(gradients)
