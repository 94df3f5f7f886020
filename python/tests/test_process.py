"""Forks, exits and Ctrl-C while a thread is inside the library. Each case has a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# `deep` takes many seconds to compile on one core. `endless` takes an hour to evaluate, and soon stops reading inputs.
PRELUDE = """
import itertools, os, signal, sys, threading, time
import numpy as np
import fusechain

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
runtime = fusechain.Runtime(arch="sm_90")
deep = runtime.jit("x" + "".join(f" -> linear(w{i}) -> gelu" for i in range(24)))
deep_specs = ["f32:512x64", *(f"f32:{72 + 8 * i}x{64 + 8 * i}" for i in range(24))]
endless = "h = x -> exp; y = h -> expand([1048576, 1048576]) -> sum; return y", np.ones(1 << 20, "float32")
"""


def run(program: str, cache: Path) -> str:
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    environment = os.environ | {"FUSECHAIN_CACHE_DIR": str(cache)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_child_forked_during_a_compile_compiles(tmp_path: Path) -> None:
    program = """
        fused, specs = runtime.jit("x -> linear(w) -> softmax(1)"), ["f32:64x64", "f32:64x64"]
        threading.Thread(target=fused.specialize, args=specs).start()
        time.sleep(0.1)
        if os.fork() == 0:
            signal.alarm(100)
            sys.exit(0 if fused.specialize(*specs).ptx() else 1)
        print(os.wait()[1])
    """
    assert run(program, tmp_path) == "0"


@pytest.mark.parametrize(
    "work",
    [
        "deep.specialize(*deep_specs)",
        "runtime.jit('x -> softmax(0)').plan(f'f32:{n}')",
        "fusechain.evaluate(*endless)",
        "fusechain.evaluate('x -> erf', SlowToExport())",
    ],
)
def test_exits_cleanly_beside_a_busy_daemon_thread(work: str, tmp_path: Path) -> None:
    program = f"""
        class SlowToExport:
            def __dlpack__(self):
                time.sleep(0.05)
                return np.ones(4, "float32").__dlpack__()

            def __dlpack_device__(self):
                return 1, 0

        class SlowToClose:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        def loop():
            for n in itertools.count(1):
                {work}

        np.resource = SlowToClose()  # the thread comes back for the GIL while the interpreter is finalising
        threading.Thread(target=loop, daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert run(program, tmp_path) == "done"


def test_an_exit_handler_may_wait_for_a_daemon_thread() -> None:
    program = """if True:
        import atexit, threading
        atexit.register(lambda: (go.set(), thread.join()))  # runs after those that later imports register
        import fusechain

        def work():
            go.wait()
            print(fusechain.jit("x -> relu", arch="sm_80").plan("f32:4").arch)

        go, thread = threading.Event(), threading.Thread(target=work, daemon=True)
        thread.start()
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120).strip() == "sm_80"


@pytest.mark.parametrize(
    "work",
    [
        "deep.specialize(*deep_specs)",
        "threading.Thread(target=deep.specialize, args=deep_specs, daemon=True).start(); deep.specialize(*deep_specs)",
        "fusechain.evaluate(*endless)",
        "fusechain.Evaluator(*endless).at('y', [0])",
    ],
)
def test_ctrl_c_ends_a_long_call(work: str, tmp_path: Path) -> None:
    program = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {work}
        except KeyboardInterrupt:
            print(runtime.counters().compiled < 24, runtime.jit("x -> relu").specialize("f32:4").compiled)
    """
    assert run(program, tmp_path) == "True 1"
