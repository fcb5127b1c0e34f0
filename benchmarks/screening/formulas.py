"""Generates random formulas like those that a mining program proposes.

The search space follows AlphaGen (Yu et al., 2023): short expressions over six columns, with a few fixed windows and
constants. A cross-sectional rank is added to its operators.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

COLUMNS = ("open", "high", "low", "close", "vwap", "volume")
_WINDOWS = (5, 10, 20, 30, 40)
_CONSTANTS = (-10, -2, -1, -0.5, 0.01, 0.5, 1, 2, 10)
_INFIX = ("+", "-", "*", "/")
_DEPTHS = (2, 3, 4)
_TOKENS = range(5, 16)
# The chance that a branch ends in a column before its depth is used up.
_EARLY_COLUMN = 0.1
# The chance that the second operand of a pointwise operator is a constant.
_CONSTANT_OPERAND = 0.3


class _Family(NamedTuple):
    """Operators that take the same arguments, and their share of all the operators that are drawn."""

    operators: Sequence[str]
    operands: int
    has_window: bool
    share: float


_MOMENTS = ("ts_sum", "ts_mean", "decay_linear", "ts_var", "ts_std")
_ORDER_STATISTICS = ("ts_min", "ts_median", "ts_max", "ts_rank")
_FAMILIES = (
    _Family(("abs", "log", "rank"), 1, False, 0.12),
    _Family((*_INFIX, "min", "max"), 2, False, 0.33),
    _Family(("delay", "delta", *_MOMENTS, *_ORDER_STATISTICS), 1, True, 0.43),
    _Family(("ts_cov", "ts_corr"), 2, True, 0.12),
)
_SHARES = [family.share for family in _FAMILIES]


class Call(NamedTuple):
    """An operator applied to its operands, each of which is a call, a column's name or a constant."""

    operator: str
    operands: tuple[Call | str | float, ...]
    # The window's length, or 0 if the operator has no window.
    window: int = 0

    def __str__(self) -> str:
        """Return the formula in kunbatch's syntax."""
        arguments = [str(operand) for operand in self.operands]
        if self.operator in _INFIX:
            return f"({arguments[0]} {self.operator} {arguments[1]})"
        if self.window:
            arguments.append(str(self.window))
        return f"{self.operator}({', '.join(arguments)})"

    @property
    def tokens(self) -> int:
        """The number of operators, columns, constants and windows in the formula."""
        below = sum(operand.tokens if isinstance(operand, Call) else 1 for operand in self.operands)
        return below + (2 if self.window else 1)


def _draw(random: Random, depth: int) -> Call | str:
    """Draw a column, or a call with at most `depth` levels of operators."""
    if not depth or random.random() < _EARLY_COLUMN:
        return random.choice(COLUMNS)
    (family,) = random.choices(_FAMILIES, _SHARES)
    operands: list[Call | str | float] = [_draw(random, depth - 1)]
    if family.operands == 2:
        is_constant = not family.has_window and random.random() < _CONSTANT_OPERAND
        operands.append(random.choice(_CONSTANTS) if is_constant else _draw(random, depth - 1))
    window = random.choice(_WINDOWS) if family.has_window else 0
    return Call(random.choice(family.operators), tuple(operands), window)


def random_formulas(seed: int, excluded: Iterable[Call] = ()) -> Iterator[Call]:
    """Yield distinct formulas of 5 to 15 tokens without end, none of which is in `excluded`."""
    random = Random(seed)
    seen = set(excluded)
    while True:
        formula = _draw(random, random.choice(_DEPTHS))
        if isinstance(formula, Call) and formula.tokens in _TOKENS and formula not in seen:
            seen.add(formula)
            yield formula


def every_operator() -> list[Call]:
    """Return a formula for each operator, so that a warm-up leaves no kernel to compile or load."""
    operands = Call("/", ("high", "low")), "volume"
    return [
        Call(operator, operands[: family.operands], _WINDOWS[0] if family.has_window else 0)
        for family in _FAMILIES
        for operator in family.operators
    ]
