"""Whole models under the torch.compile backend with real traffic: growing caches, many batch sizes, frozen weights."""

import argparse
import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.utils import counters

from bench import measure, networks, tensors, timing
from bench.command_line import add_output_options, require_gpu
from bench.tables.printed import Table, print_table, save

Call = Callable[[], Any]

TOKENS = 200
BATCHES = (5, 8, 19, 27, 32, 37, 51, 64)
FROZEN = ((1, True), (1, False), (64, False))
"""Each as a batch size, and whether it is channels-last."""
IMAGE_SIZE = 224
ROUNDS = 20

_PROMPT_LENGTH = 12
_ONE_RANGE = range(64, 32, -1)  # from the largest, so that the allocator has the memory for the rest


def generate() -> Table:
    """Greedy decoding by `transformers` in float32, with a cache that grows and a cold kernel cache."""
    model, prompt = _llama(), _tokens(_PROMPT_LENGTH)
    decode = functools.partial(model.generate, prompt, max_new_tokens=TOKENS, do_sample=False, pad_token_id=0)
    expected, eager_seconds = decode(), _seconds(decode)
    traces_before, kernel_counts = _traces(), [0]
    with tempfile.TemporaryDirectory() as cache:
        model.forward = _compiled(model.forward, cache_dir=cache)
        with model.register_forward_hook(lambda *_: kernel_counts.append(len(list(Path(cache).glob("*.fusechain"))))):
            start = time.perf_counter()
            equal = int((decode() == expected)[0, _PROMPT_LENGTH:].sum())
            cold_seconds = time.perf_counter() - start
        traces, warm_seconds = _traces() - traces_before, _seconds(decode)
    compiling = [i for i, (before, after) in enumerate(itertools.pairwise(kernel_counts), 1) if after > before]
    return print_table(
        ["Tokens equal to eager's", "Traces", "Tokens that compiled", "First run, s", "Warm, ms a token", "Eager, ms"],
        [
            [
                f"{equal} of {TOKENS}",
                traces,
                f"{len(compiling)}: {compiling}",
                cold_seconds,
                *(1e3 * seconds / TOKENS for seconds in (warm_seconds, eager_seconds)),
            ]
        ],
    )


def batches() -> Table:
    """ResNet-50 in bf16 and channels-last: one trace whose batch varies, against one for each batch size."""
    model, ratios = _resnet(channels_last=True), []
    varying, exact = _compiled(model), _compiled(model, dynamic=False)

    def row(batch: int) -> list[Any]:
        x = _images(batch, channels_last=True)
        calls = {"varying": functools.partial(varying, _marked(x, 0)), "exact": functools.partial(exact, x)}
        traces_before = _traces()
        result, traces = calls["varying"](), _traces() - traces_before
        error, times = tensors.distance(result, calls["exact"]()), timing.replayed_milliseconds(calls, ROUNDS)
        ratios.append(times["varying"] / times["exact"])
        return [batch, traces, times["varying"], times["exact"], ratios[-1], f"{error:.0e}"]

    with torch._dynamo.config.patch(recompile_limit=len(BATCHES) + 1):
        table = print_table(
            ["Batch", "New traces", "Varying, ms", "Exact, ms", "Ratio", "Difference"], map(row, BATCHES)
        )
    mean = statistics.geometric_mean(ratios)
    table.add_note(f"The geometric mean of the ratios is {mean:.3f}, the worst {max(ratios):.3f}.")
    return table


def freeze() -> Table:
    """ResNet-50 in bf16, without `freeze` and with it."""

    def row(batch: int, channels_last: bool) -> list[Any]:
        torch.compiler.reset()
        model, x = _resnet(channels_last), _images(batch, channels_last)
        calls = {
            "plain": functools.partial(_compiled(model, dynamic=False), x),
            "frozen": functools.partial(_compiled(model, dynamic=False, freeze=True), x),
        }
        error = tensors.distance(calls["frozen"](), calls["plain"]())
        times = timing.replayed_milliseconds(calls, ROUNDS)
        layout, gain = "channels-last" if channels_last else "NCHW", times["plain"] / times["frozen"]
        return [f"{batch}, {layout}", *map(_launches, calls.values()), *times.values(), gain, f"{error:.0e}"]

    return print_table(
        ["Batch", "Launches", "Frozen", "Time, ms", "Frozen, ms", "Gain", "Difference"], itertools.starmap(row, FROZEN)
    )


def host() -> Table:
    """The host's time in a warm call, beside that under torch.compile's default backend."""

    def row(name: str, model: Any, x: Any) -> list[Any]:
        runs = _compiled(model, dynamic=False), torch.compile(model, dynamic=False), model
        calls = [functools.partial(run, x) for run in runs]
        rounds = [[_host_microseconds(call) for call in calls] for _ in range(ROUNDS + 1)][1:]
        ours, theirs, eager = map(statistics.median, zip(*rounds, strict=True))
        return [name, round(ours), round(theirs), round(eager), ours / theirs]

    return print_table(
        ["Model", "Backend, µs", "torch.compile, µs", "Eager, µs", "Backend / torch.compile"],
        itertools.starmap(
            row, [("ResNet-50", _resnet(True), _images(1, True)), ("Llama", _logits(_llama()), _tokens(_ONE_RANGE[0]))]
        ),
    )


def values() -> Table:
    """The host's time in the first call with a value whose range is compiled, beside that in the second."""

    def row(name: str, model: Any, inputs: list[Any]) -> list[Any]:
        run = _compiled(model)
        times = [[_host_microseconds(functools.partial(run, x)) for _ in range(2)] for x in inputs][1:]
        new, warm = map(statistics.median, zip(*times, strict=True))
        return [name, round(new), round(warm), new / warm]

    cases = [
        ("ResNet-50, batch", _resnet(True), [_marked(_images(batch, True), 0) for batch in _ONE_RANGE]),
        ("Llama, length", _logits(_llama()), [_marked(_tokens(length), 1) for length in _ONE_RANGE]),
    ]
    return print_table(["What varies", "New value, µs", "Warm, µs", "Ratio"], itertools.starmap(row, cases))


PARTS = {part.__name__: part for part in (generate, batches, freeze, host, values)}


def _compiled(model: Any, dynamic: bool | None = None, **options: Any) -> Any:
    options["reference"] = tensors.DEVICE == "cpu"
    return torch.compile(model, backend="fusechain", dynamic=dynamic, options=options)


def _traces() -> int:
    return int(counters["fusechain"]["traces"])


def _resnet(channels_last: bool) -> Any:
    return networks.resnet50().eval().to(tensors.DEVICE, torch.bfloat16, memory_format=_layout(channels_last))


def _images(batch: int, channels_last: bool) -> Any:
    images = torch.randn(batch, 3, IMAGE_SIZE, IMAGE_SIZE, device=tensors.DEVICE)
    return images.to(torch.bfloat16, memory_format=_layout(channels_last))


def _layout(channels_last: bool) -> Any:
    return torch.channels_last if channels_last else torch.contiguous_format


def _llama() -> Any:
    return networks.llama().eval().to(tensors.DEVICE)


def _logits(model: Any) -> Callable[[Any], Any]:
    return lambda tokens: model(input_ids=tokens, use_cache=False).logits


def _tokens(length: int) -> Any:
    return torch.randint(1, 100, (1, length), device=tensors.DEVICE)


def _marked(x: Any, dim: int) -> Any:
    """An alias of `x` in which `dim` varies."""
    alias = x.detach()
    torch._dynamo.maybe_mark_dynamic(alias, dim)
    return alias


def _seconds(call: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _host_microseconds(call: Call) -> float:
    """Of a single call, since several of a whole model would fill the driver's queue."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def _launches(call: Call) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.traffic", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    add_output_options(parser, "after every part")
    options = parser.parse_args(arguments)
    names = options.names
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"there is no part '{unknown[0]}'; there are {', '.join(PARTS)}")
    require_gpu()

    machine, tables = measure.describe_machine() | {"commit": options.commit}, {}
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    for name in names or PARTS:
        print(f"\n{PARTS[name].__doc__}\n", flush=True)
        torch.compiler.reset()
        torch.manual_seed(0)
        with torch.no_grad():
            tables[f"traffic_{name}"] = PARTS[name]()
        save(options.json, machine, tables)


if __name__ == "__main__":
    main()
