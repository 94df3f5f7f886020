"""Random programs under the backend leave what eager leaves: values, strides, and which tensors share memory.

`FUSECHAIN_PROGRAMS=3000` runs that many, and `FUSECHAIN_PROGRAMS=120:130` those seeds.
"""

import os

import pytest
import torch
from compiling import compiled, layouts
from random_programs import comparable, generate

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


def check_program(seed, device):
    program = generate(seed)
    print(program, *program.inputs, sep="\n")
    function = program.function()
    try:
        check_calls(compiled(function, device, strict=False, fullgraph=False, dynamic=False), function, program, device)
    except Exception:
        torch.compiler.reset()
        try:
            check_calls(torch.compile(function, backend="eager", dynamic=False), function, program, device)
        except Exception:
            pytest.skip("Dynamo gets this wrong whatever the backend, as after some in-place changes of shape")
        raise


@pytest.mark.parametrize("seed", seeds(50))
def test_a_random_program(seed):
    check_program(seed, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", seeds(12))
def test_a_random_program_on_the_gpu(seed):
    torch.backends.cudnn.allow_tf32 = False
    check_program(seed, "cuda")
