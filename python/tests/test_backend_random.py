"""Random programs under the backend leave what eager leaves: values, strides, and which tensors share memory.

`FUSECHAIN_PROGRAMS=3000` runs that many, and `FUSECHAIN_PROGRAMS=120:130` those seeds.
"""

import contextlib
import os
from dataclasses import replace

import pytest
import torch
from compiling import compiled, layouts
from random_programs import comparable, generate, resized
from training import on_both_devices

pytestmark = [pytest.mark.usefixtures("inference"), pytest.mark.filterwarnings("ignore::UserWarning")]


def seeds(usual):
    return range(*map(int, os.environ.get("FUSECHAIN_PROGRAMS", str(usual)).split(":")))


def outcome(function, program, shared, device):
    inputs, buffers = program.arguments(shared=shared, device=device)
    tensors = [*function(*inputs), *inputs, *buffers]
    return [comparable(x) for x in tensors], layouts(tensors)


def check_calls(run, function, program, device):
    # The last two calls find what the first two have built.
    for shared in [program.seed % 2 == 0, program.seed % 2 == 1] * 2:
        expected, expected_layouts = outcome(function, program, shared, device)
        actual, actual_layouts = outcome(run, program, shared, device)
        torch.testing.assert_close(actual, expected, atol=0, rtol=0)
        assert actual_layouts == expected_layouts


def check_programs(programs, device, dynamic):
    """They differ only in their extents."""
    print(programs[0], *(x for program in programs for x in program.inputs), sep="\n")
    function = programs[0].function()

    def check(run):
        for program in programs:
            check_calls(run, function, program, device)

    try:
        check(compiled(function, device, strict=False, fullgraph=False, dynamic=dynamic))
    except Exception:
        torch.compiler.reset()
        try:
            check(torch.compile(function, backend="eager", dynamic=dynamic))
        except Exception:
            pytest.skip("Dynamo gets this wrong whatever the backend, as after some in-place changes of shape")
        raise


def in_several_sizes(seed):
    program = generate(seed)
    sizes = [{4: 6}, {}, {4: 8, 2: 4}, {4: 5, 2: 3}, {4: 3}, {4: 2}]
    return [each for extents in sizes if (each := resized(program, extents))] or [program]


@pytest.mark.parametrize("seed", seeds(50))
def test_a_random_program(seed):
    check_programs([generate(seed)], "cpu", dynamic=False)


@pytest.mark.parametrize("seed", seeds(8))
def test_a_random_program_whose_extents_vary(seed):
    check_programs(in_several_sizes(seed), "cpu", dynamic=True)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", seeds(12))
def test_a_random_program_on_the_gpu(seed):
    torch.backends.cudnn.allow_tf32 = False
    check_programs([generate(seed)], "cuda", dynamic=False)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", seeds(3))
def test_a_random_program_whose_extents_vary_on_the_gpu(seed):
    torch.backends.cudnn.allow_tf32 = False
    check_programs(in_several_sizes(seed), "cuda", dynamic=True)


def trained(function, program, device):
    """Every second input needs a gradient. None is a leaf, so all may be written."""
    given, _ = program.arguments(shared=False, device=device)
    leaves = [x.requires_grad_() for x in given[::2] if x.dtype == torch.float32]
    with torch.enable_grad():
        inputs = [x.clone() for x in given]
        tensors = [x for x in (*function(*inputs), *inputs) if x.dtype == torch.float32]
        tracked = [x for x in tensors if x.requires_grad]
        seeds = [(torch.arange(x.numel(), device=device) % 3 - 1.0).view(x.shape) for x in tracked]
        gradients = torch.autograd.grad(tracked, leaves, seeds, materialize_grads=True)
    return tensors, [x.requires_grad for x in tensors], gradients


def trainable(program):
    """Without the statements that autograd rejects, that let a write go behind its back, or that Dynamo fails on."""
    kept = replace(program, statements=[], results=[])
    for statement in program.statements:
        results = kept.results + [name for name in program.results if statement.startswith(f"{name} =")]
        longer = replace(kept, statements=[*kept.statements, statement], results=results)
        if not any(
            word in statement for word in (".data", ".view(torch.", "set_", "as_strided", "unsqueeze_", "transpose_")
        ):
            with contextlib.suppress(RuntimeError, NameError, IndexError):
                trained(longer.function(), longer, "cpu")
                kept = longer
    return kept


@on_both_devices
@pytest.mark.parametrize("seed", seeds(20))
def test_the_gradients_of_a_random_program(seed, device):
    torch.backends.cudnn.allow_tf32 = False
    print(program := trainable(generate(seed)))
    function = program.function()
    run = compiled(function, device, strict=False, fullgraph=False, dynamic=False)
    for _ in range(2):
        torch.testing.assert_close(trained(run, program, device), trained(function, program, device))
