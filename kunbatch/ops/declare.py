"""The decorators that declare operators, one for each kind.

The decorator's arguments name the operator's C++ code. The decorated function's signature lists the operator's
parameters, its docstring is the text that `kunbatch ops` prints, and its body is the float64 reference. The bodies use
only methods of polars series, so a compiled engine starts without importing polars.

Except for pointwise operators, shifts and operators over periods, the function's first parameter is a view of the data,
such as `Windows`. The reference passes this argument automatically, so formulas never write it.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import (
    CalendarSpec,
    ConstantSpec,
    CrossSectionSpec,
    InputSpec,
    Kind,
    Parameter,
    ParameterType,
    PeriodSpec,
    PointwiseSpec,
    RecursiveSpec,
    ShiftSpec,
    Spec,
    StepSpec,
    VariableSpec,
    WindowSpec,
)
from kunbatch.ir.window_kernel import WindowKernelSpec

# The annotations for an operator's parameters. Each name below, and also `Series`, selects the `ParameterType` of the
# same name. With `| None = None`, the parameter is an extra one (see `Parameter`).
Length = int
Lag = int
Count = int
Size = int
Share = float
Span = float
Halflife = float
Number = float
if TYPE_CHECKING:
    from polars import Series

    Weight = Series
    Calendar = Series
_PARAMETER_TYPES = {parameter_type.name.capitalize(): parameter_type for parameter_type in ParameterType}

# The defaults for series parameters, which mean "never reset" and "equal weights". The reference receives them as
# constant columns.
NEVER: Any = 0
EQUAL: Any = 1

# The operators and the steps of `by=` chains, by the name or symbol that formulas use. `bucket` is both an operator and
# a step.
OPERATORS: dict[str, Op] = {}
STEPS: dict[str, Op] = {}
# The operators that formulas cannot name.
INTERNAL: dict[str, Op] = {}

constant = Op("constant", ConstantSpec())
ZERO = constant(value=0.0)
ONE = constant(value=1.0)
MISSING = constant(value=math.nan)
# An input column, read as numbers. An extra attribute selects another reading:
#   equals       1 where the column holds this text, else 0
#   codes        a different number for each distinct value
#   digit        this digit of an integer
#   date_part    this part of a date or time
# The reader does these conversions, so no kernel sees text, integers or dates. With the further attribute `period_lag`,
# the value comes from that many reporting periods before the latest.
column = Op("column", InputSpec())

Decorator = Callable[[Callable[..., Any]], Op]


def calendar_input(*, into: dict[str, Op] = OPERATORS) -> Decorator:
    """Declare an input that is computed from the calendar.

    Every engine calls this Python function, so it has no C++.
    """
    return _declare(CalendarSpec(), into=into)


def pointwise(expression: str, *, symbol: str | None = None, name: str | None = None, ulps: int = 0) -> Decorator:
    """Declare an operator on one row of one symbol. `expression` is C++, with {0}, {1}, ... for the arguments.

    If `ulps` is 0, every engine must return the correctly rounded result.
    """
    return _declare(PointwiseSpec(expression), has_view=False, name=name, symbol=symbol, ulps=ulps)


def variable(*, bound_by: Kind) -> Decorator:
    """Declare a variable, which has a value only inside an operator of the kind `bound_by`."""
    return _declare(VariableSpec(bound_by))


def shift(*, leads: bool = False) -> Decorator:
    """Declare an operator that reads the row `n` rows earlier or, with `leads`, later."""
    return _declare(ShiftSpec(leads), has_view=False)


def window(
    kernel: WindowKernelSpec | Callable[..., WindowKernelSpec],
    *,
    min_count: int | Callable[..., int] = 1,
    variants: tuple[WindowKernelSpec, ...] = (),
    ulps: int = 2,
) -> Decorator:
    """Declare a reduction of a symbol's last `n` rows.

    `kernel` and `min_count` are each a fixed value, or a function of the node's attributes. Shared code drops the rows
    on which any series is missing, and applies `coverage` and `min_periods`, so the declaration does not have to.
    `WindowSpec` explains `variants`.
    """
    spec = WindowSpec(
        kernel=kernel if callable(kernel) else lambda **_: kernel,
        min_count=min_count if callable(min_count) else lambda **_: min_count,
        variants=variants,
    )
    return _declare(spec, ulps=ulps)


def recursive(function: str, *, state_size: int = 1, binds: int = 0, ulps: int = 0) -> Decorator:
    """Declare an operator over a symbol's whole history. `function` names its C++ function in codegen/include/."""
    return _declare(RecursiveSpec(function=function, state_size=state_size, binds=binds), ulps=ulps)


def cross_section(
    function: str,
    *,
    min_count: int = 1,
    sorts: bool = False,
    for_whole_group: bool = False,
    check_arguments: Callable[..., str | None] | None = None,
    leads: bool = False,
    fewest_repeats: int = 0,
    ulps: int = 2,
    name: str | None = None,
    into: dict[str, Op] = OPERATORS,
) -> Decorator:
    """Declare an operator on the groups of symbols at one time. `function` names its C++ function in codegen/include/.

    `CrossSectionSpec` explains the keywords. Shared code selects the members and applies `min_count`, so the
    declaration does not have to.
    """
    spec = CrossSectionSpec(
        function=function,
        min_count=min_count,
        sorts=sorts,
        for_whole_group=for_whole_group,
        check_arguments=check_arguments,
        leads=leads,
        repeats=(fewest_repeats, math.inf),
    )
    return _declare(spec, name=name, into=into, ulps=ulps)


def chain_step(*, into: dict[str, Op] = STEPS) -> Decorator:
    """Declare a step of a `by=` chain: a function that takes the previous step's `Groups` and returns new ones."""
    return _declare(StepSpec(), into=into)


def over_periods() -> Decorator:
    """Declare an operator over reporting periods: a function that builds nodes which read earlier periods."""
    return _declare(PeriodSpec(), has_view=False)


def _declare(
    spec: Spec,
    *,
    has_view: bool = True,
    name: str | None = None,
    symbol: str | None = None,
    into: dict[str, Op] = OPERATORS,
    ulps: int = 0,
) -> Decorator:
    """Return a decorator that turns a function into an operator, and registers it in `into`.

    The key in `into` is `name` if given, else `symbol`, else the function's name without a trailing underscore.
    """

    def decorate(reference: Callable[..., Any]) -> Op:
        op = Op(
            name=reference.__name__.rstrip("_"),
            spec=spec,
            parameters=_read_parameters(reference, has_view),
            doc=" ".join((reference.__doc__ or "").split()),
            symbol=symbol,
            reference=reference,
            ulps=ulps,
        )
        into[name or symbol or op.name] = op
        return op

    return decorate


def _read_parameters(reference: Callable[..., Any], has_view: bool) -> tuple[Parameter, ...]:
    """Return an operator's parameters from its function's signature. Raise TypeError if the signature is wrong."""
    declared = list(inspect.signature(reference).parameters.values())
    if has_view:
        if not declared or declared[0].annotation in _PARAMETER_TYPES:
            raise TypeError(f"{reference.__name__}: the first parameter must be the view of the data, such as Windows")
        del declared[0]

    parameters = []
    for parameter in declared:
        type_name = str(parameter.annotation).removesuffix(" | None")
        if type_name not in _PARAMETER_TYPES:
            raise TypeError(
                f"{reference.__name__}: annotate the parameter {parameter.name!r} with one of "
                f"{', '.join(_PARAMETER_TYPES)}, in a module that has `from __future__ import annotations`"
            )
        default = None if parameter.default is parameter.empty else parameter.default
        repeats = parameter.kind is parameter.VAR_POSITIONAL
        is_extra = parameter.default is None
        parameters.append(Parameter(parameter.name, _PARAMETER_TYPES[type_name], default, repeats, is_extra))
    return tuple(parameters)


def takes_min_periods(op: Op) -> bool:
    """Return whether an operator accepts `min_periods=`.

    Every window does, unless it has a result even when all its values are missing, as ts_count has.
    """
    if op.kind is not Kind.WINDOW:
        return False
    any_arguments = {parameter.name: 1 for parameter in op.parameters}
    return op.window.min_count(series=1, **any_arguments) > 0


def call_reference(node: Node, view: object, series: Sequence[Series]) -> Any:
    """Call a node's reference function with a view of the data and the values of the node's series."""
    # A weight comes last, and is passed by name because it may follow a parameter that repeats.
    weights = {}
    if weight := node.weight_parameter:
        *series, weights[weight.name] = series
    assert node.op.reference is not None
    return node.op.reference(view, *series, **weights, **node.compile_time_arguments)
