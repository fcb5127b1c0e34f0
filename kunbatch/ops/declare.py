"""The decorators that turn a reference function into an operator.

The function's signature gives the arguments, its docstring is what `kunbatch ops` prints, and its body is the float64
reference. The bodies use only methods of polars series, so a compiled engine starts without importing polars.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from kunbatch.ir.nodes import Kind, Node, Op, Parameter, ParameterType, WindowKernelSpec

Length = int
Lag = int
Count = int
Size = int
Share = float
Span = float
Number = float
if TYPE_CHECKING:
    from polars import Series

    Weight = Series
    Calendar = Series
# Defaults of series, which the references are given as columns.
NEVER: Any = 0
EQUAL: Any = 1

# By the name or symbol that formulas use. `bucket` is both an operator and a step.
OPERATORS: dict[str, Op] = {}
STEPS: dict[str, Op] = {}
# Those that formulas cannot name.
INTERNAL: dict[str, Op] = {}

constant = Op("constant", Kind.CONSTANT)
ZERO, ONE, MISSING = (constant(value=value) for value in (0.0, 1.0, math.nan))
# An input column as numbers; with `equals`, whether it holds that text; with `codes`, a number for each distinct value;
# with `digit`, that digit of an integer. The reader does all three, so no kernel sees text or integers.
column = Op("column", Kind.INPUT)

Declare = Callable[[Callable[..., Any]], Op]


def _parameter(each: inspect.Parameter) -> Parameter:
    default = None if each.default is each.empty else each.default
    return Parameter(each.name, ParameterType[each.annotation.upper()], default, each.kind is each.VAR_POSITIONAL)


def operator(kind: Kind, *, name: str | None = None, into: dict[str, Op] = OPERATORS, **facts: Any) -> Declare:
    def declare(reference: Callable[..., Any]) -> Op:
        # What is not annotated with a slot is the reference's view of the data.
        arguments = inspect.signature(reference).parameters.values()
        parameters = tuple(
            _parameter(each) for each in arguments if each.annotation.upper() in ParameterType.__members__
        )
        doc = " ".join((reference.__doc__ or "").split())
        op = Op(reference.__name__.rstrip("_"), kind, parameters, doc, reference=reference, **facts)
        into[name or op.symbol or op.name] = op
        return op

    return declare


def pointwise(code: str, *, symbol: str | None = None, name: str | None = None, ulps: int = 0) -> Declare:
    """An operator on one cell. With no `ulps`, every engine must give the correctly rounded result."""
    return operator(Kind.POINTWISE, name=name, code=code, symbol=symbol, ulps=ulps)


def window(
    method: WindowKernelSpec | Callable[..., WindowKernelSpec], *, fewest: int | Callable[..., int] = 1, ulps: int = 2
) -> Declare:
    """A reduction of the last n rows. Pairing, coverage and `min_periods` are applied around it, for all alike."""
    return operator(
        Kind.WINDOW,
        method=method if callable(method) else lambda **_: method,
        fewest=fewest if callable(fewest) else lambda **_: fewest,
        ulps=ulps,
        binds=2,
    )


def running(code: str, *, carries: int = 1, ulps: int = 0, binds: int = 0) -> Declare:
    """An operator over a symbol's whole history. `code` names its function in kernels/include/running.h."""
    return operator(Kind.RECURSIVE, code=code, memory=carries, ulps=ulps, binds=binds)


def section(code: str, *, fewest: int = 1, arrays: int = 0, ulps: int = 2, **facts: Any) -> Declare:
    """An operator on one time's groups. `code` names its function in kernels/include/section.h.

    Membership and `min_count` are applied around it, for all alike.
    """
    return operator(Kind.CROSS_SECTION, code=code, fewest=lambda **_: fewest, memory=arrays, ulps=ulps, **facts)


def takes_min_periods(op: Op) -> bool:
    """All windows do, but those that need no value at all."""
    return op.kind is Kind.WINDOW and bool(op.fewest and op.fewest(**{each.name: 1 for each in op.parameters}))


def call_reference(node: Node, view: object, series: Sequence[Series]) -> Any:
    """A node's reference, on these values of its series."""
    names = [each.name for each in node.op.parameters if each.type is ParameterType.WEIGHT]
    placed = len(series) - len(names)
    assert node.op.reference is not None
    return node.op.reference(
        view, *series[:placed], **dict(zip(names, series[placed:], strict=True)), **node.compile_time_arguments
    )
