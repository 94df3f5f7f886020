"""`mode="reduce-overhead"`: replays a specialisation from a CUDA graph, through Inductor's CUDA graph trees.

The trees warm it up at one call and record it at the next, again whenever a parameter has moved, and keep the memory of
all recordings in one pool. Inductor is imported only where this mode is used, since that takes long.
"""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from fusechain._torch.replayable import is_static
from fusechain._torch.steps import Step, Tensor, placeholders, tensors_in

_WAIT_WARNING = "called a synchronizing CUDA operation"


def log_skip(reason: str) -> None:
    """Says why a graph is not replayed, where and as Inductor does."""
    from torch._inductor.cudagraph_utils import log_cudagraph_skip_and_bump_counter

    log_cudagraph_skip_and_bump_counter(f"skipping cudagraphs due to {reason}")


@contextlib.contextmanager
def watching_for_waits(waits: list[str]) -> Iterator[None]:
    """Notes each time that PyTorch waits for the GPU, as `x[mask] = y` does. No recording can hold that."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)
    for each in caught:
        if _WAIT_WARNING in str(each.message):
            waits.append("an operator waits for the GPU")
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


class Replay:
    """Calls like `run`, which `obstacle_to_replay` has passed."""

    def __init__(self, run: Callable[..., Any], steps: list[Step], arguments: Sequence[Any]) -> None:
        self._run = run
        self._replay: Callable[[list[Any]], Any] | None = None
        tensors = {i: step for i, step in enumerate(placeholders(steps)) if isinstance(step.result, Tensor)}
        self._on_gpu = [i for i, step in tensors.items() if step.result.device.type == "cuda"]
        self._on_cpu = [i for i, step in tensors.items() if step.result.device.type == "cpu"]
        self._static = [slot for slot, i in enumerate(self._on_gpu) if is_static(tensors[i])]
        targets = {op.target.storage.memory for step in steps for op in step.ops if op.target is not None}
        self._overwritten = [i for i in self._on_gpu if tensors[i].result.storage.memory in targets]

        self._numbers = self._numbers_in(arguments)
        self._host_arguments = [x if i not in tensors else None for i, x in enumerate(arguments)]
        for i in self._on_cpu:
            self._host_arguments[i] = arguments[i].clone()
        self._device = next(
            x.device.index for step in steps for x in tensors_in(step.result) if x.device.type == "cuda"
        )
        self._result_count = len(steps[-1].node.args[0])
        results = [steps[-1].inputs.get(node) for node in steps[-1].node.args[0]]
        are_whole = all(isinstance(x, Tensor) and x.is_dense for x in results)
        self._results_are_apart = are_whole and len({x.storage for x in tensors_in(results)}) == len(results)

    def __call__(self, *arguments: Any) -> Any:
        # All recordings share their memory, so they must run in turn: on one thread, and on one stream, which rules out
        # a capture of the caller's too.
        is_in_turn = threading.current_thread() is threading.main_thread()
        is_in_turn = is_in_turn and torch._C._cuda_getCurrentRawStream(self._device) == 0
        if not is_in_turn or self._numbers_in(arguments) != self._numbers:
            return self._run(*arguments)
        inputs = [arguments[i] for i in self._on_gpu]
        results = self._start(inputs) if self._replay is None else self._replay(inputs)
        if self._overwritten:
            torch.autograd.graph.increment_version([arguments[i] for i in self._overwritten])
        # The next replay overwrites the pool, and a result must last as long as its holder wants.
        return tuple([x.clone() for x in results]) if self._results_are_apart else _copied_by_storage(results)

    def _numbers_in(self, arguments: Sequence[Any]) -> list[str]:
        """A recording holds these by value. As text, the two zeros differ and NaN equals itself."""
        return [repr(arguments[i].item()) for i in self._on_cpu]

    def _start(self, inputs: list[Any]) -> Any:
        from torch._inductor.cudagraph_trees import cudagraphify

        run, on_gpu, host_arguments = self._run, self._on_gpu, self._host_arguments

        def recorded(tensors: list[Any]) -> list[Any]:  # it must not hold `self`, or the trees would keep it for ever
            arguments = list(host_arguments)
            for i in reversed(on_gpu):
                arguments[i] = tensors.pop()
            with _without_autocast_cache():
                return list(run(*arguments))

        self._replay, results = cudagraphify(
            recorded,
            inputs,
            self._static,
            device_index=self._device,
            is_backward=False,
            is_inference=True,
            stack_traces=[None] * self._result_count,
        )
        return results


@contextlib.contextmanager
def _without_autocast_cache() -> Iterator[None]:
    """A recording must make its own casts of the weights. Those in the cache go when autocast ends."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


def _copied_by_storage(results: Sequence[Any]) -> tuple[Any, ...]:
    """Copies with the same strides, which share memory where the originals do."""
    tensors = [x for x in results if isinstance(x, torch.Tensor)]
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for x in tensors}
    storages = {address: storage.clone() for address, storage in storages.items()}
    copies = {
        id(x): x.new_empty(0).set_(storages[x.untyped_storage().data_ptr()], x.storage_offset(), x.shape, x.stride())
        for x in tensors
    }
    return tuple(copies.get(id(x), x) for x in results)
