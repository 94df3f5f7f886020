"""A chain under construction: its values, where they round, and their text."""

from fusechain._torch.expression.text import Spelling, to_text
from fusechain._torch.expression.values import Expr, Input, OneOfTwo, Refusal, Seed

__all__ = ["Expr", "Input", "OneOfTwo", "Refusal", "Seed", "Spelling", "to_text"]
