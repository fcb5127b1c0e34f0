"""The decorators that turn a reference function into an operator.

The function's signature gives the arguments, its docstring is what `kunbatch ops` prints, and its body is the float64
reference. The bodies use only methods of polars series, so a compiled engine starts without importing polars.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from kunbatch.ir import Kind, Method, Op, Parameter, Slot

Length = int
Lag = int
Count = int
Share = float
_SLOTS = {"Series": Slot.SERIES, "Length": Slot.LENGTH, "Lag": Slot.LAG, "Count": Slot.COUNT, "Share": Slot.SHARE}

# By the name or symbol that formulas use.
OPERATORS: dict[str, Op] = {}

constant = Op("constant", Kind.CONSTANT)
# An input column as numbers or, with `equals`, whether it holds that text. The reader compares, so no kernel sees text.
column = Op("column", Kind.INPUT)

Declare = Callable[[Callable[..., Any]], Op]


def operator(kind: Kind, *, name: str | None = None, **facts: Any) -> Declare:
    def declare(reference: Callable[..., Any]) -> Op:
        parameters = tuple(
            Parameter(each.name, _SLOTS[each.annotation], None if each.default is each.empty else each.default)
            for each in inspect.signature(reference).parameters.values()
            if each.annotation != "Windows"
        )
        doc = " ".join((reference.__doc__ or "").split())
        op = Op(reference.__name__.rstrip("_"), kind, parameters, doc, reference=reference, **facts)
        OPERATORS[name or op.symbol or op.name] = op
        return op

    return declare


def pointwise(code: str, *, symbol: str | None = None, name: str | None = None, ulps: int = 0) -> Declare:
    """An operator on one cell. With no `ulps`, every engine must give the correctly rounded result."""
    return operator(Kind.POINTWISE, name=name, code=code, symbol=symbol, ulps=ulps)


def window(method: Method | Callable[..., Method], *, fewest: int | Callable[..., int] = 1, ulps: int = 2) -> Declare:
    """A reduction of the last n rows. Pairing, coverage and `min_periods` are applied around it, for all alike."""
    return operator(
        Kind.WINDOW,
        method=method if callable(method) else lambda **_: method,
        fewest=fewest if callable(fewest) else lambda **_: fewest,
        ulps=ulps,
    )


def takes_min_periods(op: Op) -> bool:
    """All windows do, but those that need no value at all."""
    return op.fewest is not None and op.fewest(**{each.name: 1 for each in op.parameters}) > 0
