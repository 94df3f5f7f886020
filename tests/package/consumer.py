"""Plans, compiles and evaluates the headline chain with nothing but the installed package and NVIDIA's wheel."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np

import fusechain

CHAIN = "x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)"

for path in fusechain.__file__, fusechain.environment().nvrtc_path:
    assert Path(path).is_relative_to(sys.prefix), f"{path} is not the installed one"
assert "libfmt" not in Path("/proc/self/maps").read_text(), "the system's fmt is loaded"
assert metadata.version("fusechain") == fusechain.__version__, "pyproject.toml and CMakeLists.txt disagree"
assert "fusechain" in metadata.entry_points(group="torch_dynamo_backends").names

specs = "bf16:1024x8192", "bf16:8192x8192", "bf16:8192", "bf16:1024x8192"
program = fusechain.jit(CHAIN, cache_dir="kernels").specialize(*specs)
print(program.explain())
assert program.compiled > 0

random = np.random.default_rng(0)
x, w, b, y = (random.standard_normal(shape, np.float32) for shape in [(4, 8), (16, 8), (16,), (4, 16)])
h = x @ w.T + b
expected = ((h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5) + y) * y
np.testing.assert_allclose(fusechain.evaluate(CHAIN, x, w, b, y).outputs["out"].values, expected, atol=1e-5)

# The order of what runs at exit depends on the libstdc++ that is linked in.
EXIT_WHILE_COMPILING = """
import ctypes, sys, threading, time, fusechain
fused = fusechain.jit("x -> linear(w) -> softmax(dim=1)", cache_dir=sys.argv[1])
threading.Thread(target=lambda: [fused.specialize(f"f32:{n}x256", "f32:256x256") for n in range(64, 999)]).start()
time.sleep(float(sys.argv[1]))
ctypes.CDLL(None).exit(0)
"""
for tenths in range(1, 11):
    subprocess.run([sys.executable, "-c", EXIT_WHILE_COMPILING, str(tenths / 10)], check=True, timeout=60)

try:
    fusechain.jit("x -> no_such_operator")
except fusechain.InputError:
    print("ok: planned, compiled and evaluated, and an error keeps its type")
else:
    sys.exit("FAILED: bad text was accepted")
