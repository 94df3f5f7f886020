"""What the backend fuses and what it leaves, in words."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from fusechain._core import Program
from fusechain._torch.steps import Step, operator_name

_PYTORCH_FOLDER = f"{torch.__path__[0]}/"


@dataclass(frozen=True)
class Fused:
    """Operators that run as one chain."""

    operators: list[str]
    text: str
    program: Program
    backward: Program | None = None
    """The backward pass, if a result needs a gradient. Then `program` is the forward pass."""

    def __str__(self) -> str:
        forward = _launches(", ".join(self.operators), self.program)
        return f"{forward}\n{_launches('and backward', self.backward)}" if self.backward else forward


@dataclass(frozen=True)
class Left:
    """An operator that runs in PyTorch."""

    operator: str
    place: str
    """The file and line that call it, where Dynamo knows them."""
    reason: str

    @classmethod
    def of(cls, step: Step, reason: str) -> "Left":
        frames = re.findall(r'File "(.*)", line (\d+)', step.node.stack_trace or "")
        frames = [frame for frame in frames if not frame[0].startswith(_PYTORCH_FOLDER)] or frames
        return cls(operator_name(step.node), ":".join(frames[-1]) if frames else "", reason)

    def __str__(self) -> str:
        return f"{self.operator}{self.place and ' at '}{self.place}: {self.reason}"


@dataclass(frozen=True)
class GraphBreak:
    """Where Dynamo stopped capturing. The code there runs in PyTorch, unseen by any backend."""

    place: str
    reason: str

    def __str__(self) -> str:
        return f"{self.place}{self.place and ': '}{self.reason}"


@dataclass(frozen=True, repr=False)
class Explanation:
    fused: list[Fused] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
    graph_breaks: list[GraphBreak] = field(default_factory=list)

    def __repr__(self) -> str:
        fused, left = _section("Fused", self.fused), _section("Left to PyTorch", self.left)
        return "\n".join([fused, left, _section("Graph breaks", self.graph_breaks)])


def _launches(title: str, program: Program) -> str:
    launches = [f"{x.family}: {', '.join(x.operators)}" for x in program.launches()]
    return "\n  ".join([f"{title}, in {_count(len(launches), 'launch', 'launches')}", *launches])


def _section(title: str, items: Sequence[object]) -> str:
    lines = [textwrap.indent(str(item), "  ") for item in items]
    return "\n".join([f"{title}:", *lines]) if lines else f"{title}: none"


def _count(number: int, singular: str, plural: str) -> str:
    return f"{number} {singular if number == 1 else plural}"
