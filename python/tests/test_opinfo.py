"""PyTorch's own OpInfo samples through the backend, against eager.

FUSECHAIN_OPINFO_CASES  how many cases of each operator, or `all` (default: 1, and then until its rules have run)
FUSECHAIN_OPINFO_SEED   which of them (default: 0)
FUSECHAIN_OPINFO_SHARD  `3/16` runs every 16th operator, from the one numbered 3 (default: 0/1)
"""

import contextlib
import functools
import os
import random
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from compiling import compiled
from opinfo_cases import DTYPES, KINDS, OPINFOS, Case, Source
from opinfo_table import COMPOSITES, NEVER_FUSED, VIEWS, WITHOUT_OPINFO, rules_of

import fusechain
from fusechain._torch.rules import RULES, activations, arithmetic, logic

pytestmark = [pytest.mark.usefixtures("inference"), pytest.mark.filterwarnings("ignore")]

CASES = float(os.environ.get("FUSECHAIN_OPINFO_CASES", "1").replace("all", "inf"))
SEED = os.environ.get("FUSECHAIN_OPINFO_SEED", "0")
SHARD, SHARDS = map(int, os.environ.get("FUSECHAIN_OPINFO_SHARD", "0/1").split("/"))
NAMES = sorted({*filter(rules_of, OPINFOS), *COMPOSITES.split(), *VIEWS.split()} - set(NEVER_FUSED.split()))

ELEMENTWISE = {*activations.RULES, *arithmetic.RULES, *logic.RULES}
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
# Eager's own loops disagree on the sign of a zero that these give.
ANY_ZERO = {"clamp", "clamp_max", "clamp_min", "fmax", "fmin", "hardtanh", "maximum", "minimum", "relu", "relu6"}
ANY_ZERO |= {"softshrink", "log_sigmoid"}  # the last underflows later in float64
# Whether these make NaN of an infinity depends on the order in which a kernel of eager's folds its terms.
ANY_NON_FINITE = {"batch_norm", "group_norm", "instance_norm", "layer_norm", "std_mean", "var_mean"}


class Watcher:
    """Notes the rules behind the chains that are launched."""

    def __init__(self, monkeypatch: pytest.MonkeyPatch) -> None:
        self.fused_rules: set[str] = set()
        self.fused_cases = 0
        self._events: set[str] = set()
        for name, rule in RULES.items():
            monkeypatch.setitem(RULES, name, self._noting(name, rule))
        monkeypatch.setattr(fusechain, "evaluate", self._noting("launch", fusechain.evaluate))
        monkeypatch.setattr(fusechain.Function, "__call__", self._noting("launch", fusechain.Function.__call__))

    def run(self, case: Case, device: str) -> list[Any]:
        """A case counts as fused if nothing of it is left to PyTorch."""
        self._events.clear()
        try:
            results = run_compiled(case, device, strict=True)
        except fusechain.UnsupportedError:
            return run_compiled(case, device, strict=False)
        if "launch" in self._events:
            self.fused_rules |= self._events
            self.fused_cases += 1
        return results

    def _noting(self, event: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            self._events.add(event)
            return result

        return noted


def run_captured(case: Case, compile: Callable[..., Any]) -> list[Any]:
    torch.compiler.reset()
    function = case.function
    return case.run(compile(lambda *args, **kwargs: function(*args, **kwargs), fullgraph=False, dynamic=False))


def run_compiled(case: Case, device: str, strict: bool) -> list[Any]:
    return run_captured(case, functools.partial(compiled, device=device, strict=strict))


def run_as_dynamo_rewrites(case: Case) -> list[Any]:
    """No backend can undo that Dynamo takes `addcdiv` apart, or rejects a few calls that eager takes."""
    return run_captured(case, functools.partial(torch.compile, backend="eager"))


def function_of(name: str) -> Callable[..., Any]:
    operator: Callable[..., Any] = OPINFOS[name].op

    def between_operators(x: Any, *args: Any, **kwargs: Any) -> Any:
        views = operator(x * x, *args, **kwargs)
        return views * views if isinstance(views, torch.Tensor) else [view * view for view in views]

    if name == "nn.functional.rrelu":
        return F.rrelu  # type: ignore[no-any-return]  # the OpInfo's wrapper sets a seed, which breaks the graph
    if name == "nn.functional.scaled_dot_product_attention":  # likewise, and its dropout's numbers are not eager's
        return lambda *args, dropout_p=0.0, **kwargs: F.scaled_dot_product_attention(*args, **kwargs)
    return between_operators if name in VIEWS.split() else operator


def is_elementwise(name: str) -> bool:
    return bool(rules_of(name) & ELEMENTWISE)


def cases_of(name: str, device: str) -> Iterator[tuple[str, Case]]:
    """All of them, in a seeded order in which the dtypes and kinds take turns."""
    chance = random.Random(f"{SEED} {name}")

    def group(dtype: Any, kind: Any) -> Iterator[tuple[str, Case]]:
        torch.manual_seed(chance.getrandbits(32))
        source = Source(OPINFOS[name], function_of(name), device, dtype, is_elementwise(name), chance)
        yield from ((kind.__name__, case) for case in kind(source))

    dtypes = [dtype for dtype in DTYPES if OPINFOS[name].supports_dtype(dtype, device)]
    groups = [group(dtype, kind) for dtype in dtypes for kind in KINDS]
    while groups:
        for each in chance.sample(groups, len(groups)):
            if (case := next(each, None)) is None:
                groups.remove(each)
            else:
                yield case


def difference(actual: Any, expected: Any, truth: Any, name: str, case: Case) -> str | None:
    """An element may be near eager's or, since a chain rounds less often, near the `truth` of float64."""
    if not isinstance(expected, torch.Tensor):
        return None if actual == expected else f"expected {expected}, got {actual}"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"expected {expected.dtype}{list(expected.shape)}, got {actual.dtype}{list(actual.shape)}"
    if expected.dtype not in TOLERANCES or expected.numel() == 0:
        is_inexact = expected.is_floating_point() or expected.is_complex()
        is_same = torch.allclose(actual, expected, equal_nan=True) if is_inexact else torch.equal(actual, expected)
        return None if is_same else f"expected {expected}, got {actual}"

    # Between the parts of a composite, and ahead of an `out`, eager rounds to the dtypes of the inputs.
    inputs = case.tensors if "out" in case.kwargs or not rules_of(name) else []
    tolerance = max(TOLERANCES.get(x.dtype, 0) for x in [expected, *inputs])
    ours, eagers = actual.double(), expected.double()
    # A sum's error follows the size of its terms, for which the largest result stands.
    scale = 0.1 if is_elementwise(name) else max(float(eagers.nan_to_num(0, 0, 0).abs().max()), 1)
    is_near = functools.partial(torch.isclose, ours, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    is_right = is_near(eagers) | is_near(truth.to(expected.dtype).double())
    if rules_of(name) & ANY_NON_FINITE:
        is_right |= ~ours.isfinite() & ~eagers.isfinite()
    if is_elementwise(name) and not rules_of(name) & ANY_ZERO:
        is_right &= (ours != 0) | (eagers != 0) | (ours.signbit() == eagers.signbit())
    if is_right.all():
        return None
    return f"expected {eagers[~is_right][:3].tolist()}, got {ours[~is_right][:3].tolist()}"


def fault(name: str, case: Case, device: str, watcher: Watcher, oracle: Callable[[Case], list[Any]]) -> str | None:
    try:
        expected = oracle(case)
    except Exception as error:
        try:
            run_compiled(case, device, strict=False)
        except Exception:
            return None
        return f"expected an error: {error}"
    try:
        actual = watcher.run(case, device)
    except Exception as error:
        return f"{type(error).__name__}: {error}"

    def compared(truths: list[Any]) -> str | None:
        results = zip(actual, expected, truths, strict=True)
        return next(filter(None, (difference(*each, name, case) for each in results)), None)

    found = compared(expected)
    if found and not rules_of(name) & {*logic.RULES, "hardshrink", "threshold"}:
        with contextlib.suppress(RuntimeError):  # the widened call may be one that eager rejects
            return compared(case.mapped(lambda x: x.double() if x.is_floating_point() else x).run())
    return found


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", NAMES[SHARD::SHARDS])
def test_an_operator_agrees_with_eager(name: str, device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    torch.backends.cudnn.allow_tf32 = False
    # To log how long its guards take, Dynamo flushes the CPU's caches, which is half the time of a case.
    monkeypatch.setattr(torch._dynamo.guards, "profile_guard_manager", lambda *_: 0.0, raising=False)
    watcher, faults = Watcher(monkeypatch), []
    for count, (kind, case) in enumerate(cases_of(name, device), 1):
        found = fault(name, case, device, watcher, Case.run)
        if found and fault(name, case, device, watcher, run_as_dynamo_rewrites):
            faults.append(f"{kind} {case}: {' '.join(found.split()):.300}")
        if count >= CASES and watcher.fused_cases and rules_of(name) <= watcher.fused_rules:
            break
    print(f"{name}: {watcher.fused_cases} of {count} cases fused")
    assert not faults, "\n".join([f"{len(faults)} of {count} cases", *faults[:8]])
    assert watcher.fused_cases
    assert rules_of(name) <= watcher.fused_rules


def test_each_rule_has_an_opinfo_or_a_reason() -> None:
    assert RULES.keys() - {rule for name in NAMES for rule in rules_of(name)} == WITHOUT_OPINFO.keys()
