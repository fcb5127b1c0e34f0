"""Matches the arguments of a call to the parameters of an operator or function, and reports mismatches."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

from kunbatch.errors import UserError, nearest
from kunbatch.formula.constants import Value, is_constant
from kunbatch.formula.foreign import OTHER_MEANINGS
from kunbatch.formula.terms import Term
from kunbatch.ir.nodes import Op
from kunbatch.ir.specs import Kind, Parameter, ParameterType
from kunbatch.ops.declare import takes_min_periods
from kunbatch.ops.recursive import ema


class TermError(UserError):
    """An error in one term of a formula. The evaluator adds the names of the file and the factor."""

    def __init__(self, term: Term, message: str, hint: str | None) -> None:
        super().__init__(message, hint=hint)
        self.term = term


def blame(error: UserError, term: Term, operator: str) -> TermError:
    """Return the error as a TermError that points at `term` and names the operator."""
    return TermError(term, f"{operator}: {error.message}", error.hint)


def _describe_parameter(parameter: Parameter) -> str:
    if parameter.is_extra:
        return f"{parameter.name}={parameter.name[0]}"
    if parameter.default is None:
        return f"{parameter.name}1, ..." if parameter.repeats else parameter.name
    # An infinite default means no limit. A formula has no way to write infinity.
    default = parameter.default if math.isfinite(parameter.default) else "n"
    return f"{parameter.name}={default}"


def _written(declared: Sequence[Parameter]) -> list[Parameter]:
    """Return the parameters that a formula can pass. Calendar inputs are passed automatically."""
    return [parameter for parameter in declared if parameter.type is not ParameterType.CALENDAR]


def signature(op: Op) -> str:
    """Return an operator's usage as users see it, such as `ts_var(x, n, ddof=1)` or `a + b`."""
    names = [_describe_parameter(parameter) for parameter in _written(op.parameters)]
    if op.symbol:
        return f" {op.symbol} ".join(names) if len(names) == 2 else f"{op.symbol} {names[0]}"
    return f"{op.name}({', '.join(names)})"


def match_arguments(
    call: Term, names: Sequence[str], optional: Collection[str], usage: str, by_name_only: Sequence[str] = ()
) -> Sequence[str]:
    """Return the name of the parameter that each of a call's arguments fills. Raise TermError if they do not match.

    `names` are the parameters in order, and those in `optional` may be omitted. `by_name_only` are further optional
    parameters that cannot be passed by position. `usage` is shown in hints.
    """
    # Most calls pass every parameter, by position.
    for arg in call.args:
        if arg.keyword:
            break
    else:
        if len(call.args) == len(names):
            return names

    # The dict serves as an ordered set.
    given: dict[str, None] = {}
    usage_hint = f"call it as {usage}"
    after_keyword = False
    for position, arg in enumerate(call.args):
        if arg.keyword:
            name = arg.keyword.text.casefold()
            after_keyword = True
            if name not in (*names, *by_name_only):
                hint = nearest(name, [*names, *by_name_only], usage_hint)
                raise TermError(arg.keyword, f"{call.text} has no argument {arg.keyword.text!r}", hint)
            if name in given:
                raise TermError(arg.keyword, f"{call.text} is given {name!r} twice", usage_hint)
        elif after_keyword:
            raise TermError(arg, f"{call.text}: an argument without a name follows a named one", usage_hint)
        elif position >= len(names):
            raise TermError(arg, f"too many arguments for {call.text}", usage_hint)
        else:
            name = names[position]
        given[name] = None
    for name in names:
        if name not in given and name not in optional:
            raise TermError(call, f"{call.text} lacks its argument {name!r}", usage_hint)
    return list(given)


@dataclass(frozen=True)
class Parameters:
    """An operator's parameters, in the forms that matching and building a call require."""

    # The parameters that become the node's series and its attributes, in order, each with whether it is a series.
    declared: tuple[tuple[Parameter, bool], ...]
    # The names of the parameters that a formula can pass by position, and of those among them that it may omit.
    names: tuple[str, ...]
    optional: tuple[str, ...]
    # The keyword arguments that the operator accepts because of its kind, and its extra parameters.
    by_name_only: tuple[str, ...]
    usage: str


def _parameters(op: Op, declared: Sequence[Parameter]) -> Parameters:
    written = [parameter for parameter in _written(declared) if not parameter.is_extra]
    usage = signature(op)
    by_name_only: tuple[str, ...] = ("min_periods",) if takes_min_periods(op) else ()
    if op.kind is Kind.CROSS_SECTION:
        usage += ", and pass by= and min_count= by name"
        by_name_only = ("by", "min_count")
    if extras := tuple(parameter.name for parameter in declared if parameter.is_extra):
        usage += f"; {extras[0]}= is optional, and must be passed by name"
    return Parameters(
        declared=tuple((parameter, parameter.type.is_series) for parameter in declared),
        names=tuple(parameter.name for parameter in written),
        optional=tuple(parameter.name for parameter in written if parameter.default is not None),
        by_name_only=by_name_only + extras,
        usage=usage,
    )


# With halflife= in place of n, no second argument may come by position, as it would look like n.
_EMA_BY_HALFLIFE = Parameters(
    declared=(
        (ema.parameters[0], True),
        (Parameter("halflife", ParameterType.HALFLIFE), False),
        (ema.parameters[2], False),
    ),
    names=("x",),
    optional=(),
    by_name_only=("halflife", "min_periods"),
    usage="ema(x, n) or ema(x, halflife=h)",
)


@cache
def _fixed_parameters(op: Op) -> Parameters | None:
    """Return the parameters of every call to an operator, or None if one repeats, so that they depend on the call."""
    return None if any(parameter.repeats for parameter in op.parameters) else _parameters(op, op.parameters)


def call_parameters(call: Term, op: Op) -> Parameters:
    """Return an operator's parameters for one call, with a repeating parameter expanded to x1, x2, and so on."""
    if op is ema and _has_keyword(call, "halflife"):
        return _EMA_BY_HALFLIFE
    if fixed := _fixed_parameters(op):
        return fixed
    # The repeating parameter takes the positional arguments that no other required parameter needs.
    others = [parameter.name for parameter in op.parameters if parameter.is_required and not parameter.repeats]
    count = sum(arg.keyword is None for arg in call.args) - sum(not _has_keyword(call, name) for name in others)
    fewest, most = op.spec.repeats
    if count > most:
        raise TermError(call, f"{call.text} takes at most {most} series x, and is given {count}", "use fewer series")
    expanded = []
    for parameter in op.parameters:
        if parameter.repeats:
            numbers = range(1, 1 + max(count, fewest))
            expanded += [replace(parameter, name=f"{parameter.name}{number}") for number in numbers]
        else:
            expanded.append(parameter)
    return _parameters(op, expanded)


def _has_keyword(call: Term, name: str) -> bool:
    return any(arg.keyword and arg.keyword.text.casefold() == name for arg in call.args)


def match_operator(call: Term, op: Op, parameters: Parameters) -> Sequence[str]:
    """Match the arguments of a call to an operator, as `match_arguments` does."""
    try:
        return match_arguments(call, parameters.names, parameters.optional, parameters.usage, parameters.by_name_only)
    except TermError as error:
        if op.name in OTHER_MEANINGS:
            error.hint = f"{error.hint}; {OTHER_MEANINGS[op.name]}"
        raise


def argument_term(call: Term, op: Op, name: str) -> Term:
    """Return the argument that fills a parameter, for an error to point at. Return the call if it omits it."""
    names = match_operator(call, op, call_parameters(call, op))
    return call.args[names.index(name)] if name in names else call


def refuse_qlib_window(call: Term, op: Op, values: Mapping[str, Value]) -> None:
    """Refuse a call of Min or Max such as Max(x, 20), which is a window in Qlib but would be a bound here."""
    length = values["b"]
    if isinstance(length, Fraction) and length.denominator == 1 and length >= 2 and not is_constant(values["a"]):
        message = f"{call.text}(x, {length}) is a window in Qlib's notation, but would be a bound here"
        hint = (
            f"write ts_{op.name}(x, {length}) for the window, or {op.name}(x, {length}) for the bound; "
            "for formulas pasted from Qlib, set `syntax: qlib`"
        )
        raise TermError(call, message, hint)
