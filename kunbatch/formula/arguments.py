"""Matching a call's arguments to a signature."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

from kunbatch.errors import UserError, nearest
from kunbatch.formula.constants import Value, is_constant
from kunbatch.formula.foreign import OTHER_MEANINGS
from kunbatch.formula.parse import Term
from kunbatch.ir.nodes import Kind, Op, Parameter, ParameterType
from kunbatch.ops.declare import takes_min_periods


class TermError(UserError):
    """A fault in one term of a formula. The resolver knows the file and the factor, and adds them."""

    def __init__(self, term: Term, message: str, hint: str | None) -> None:
        super().__init__(message, hint=hint)
        self.term = term


@contextmanager
def blame(term: Term, operator: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise TermError(term, f"{operator}: {error.message}", error.hint) from None


def _shown(each: Parameter) -> str:
    if each.default is None:
        return f"{each.name}1, ..." if each.repeats else each.name
    return f"{each.name}={each.default if math.isfinite(each.default) else 'n'}"


def signature(op: Op) -> str:
    names = [_shown(each) for each in op.parameters if each.type is not ParameterType.CALENDAR]
    if op.symbol:
        return f" {op.symbol} ".join(names) if len(names) == 2 else f"{op.symbol} {names[0]}"
    return f"{op.name}({', '.join(names)})"


def match_arguments(
    call: Term, names: Sequence[str], optional: Collection[str], usage: str, by_name_only: Sequence[str] = ()
) -> dict[str, Term]:
    given: dict[str, Term] = {}
    named = False
    for position, arg in enumerate(call.args):
        if arg.keyword:
            name, named = arg.keyword.text.casefold(), True
            if name not in (*names, *by_name_only):
                hint = nearest(name, [*names, *by_name_only], f"it is {usage}")
                raise TermError(arg.keyword, f"{call.text} has no argument {arg.keyword.text!r}", hint)
            if name in given:
                raise TermError(arg.keyword, f"{call.text} is given {name!r} twice", f"it is {usage}")
        elif named:
            raise TermError(arg, f"{call.text}: an argument without a name follows a named one", f"it is {usage}")
        elif position >= len(names):
            raise TermError(arg, f"too many arguments for {call.text}", f"it is {usage}")
        else:
            name = names[position]
        given[name] = arg
    for name in names:
        if name not in given and name not in optional:
            raise TermError(call, f"{call.text} lacks its argument {name!r}", f"it is {usage}")
    return given


def parameters(call: Term, op: Op) -> list[Parameter]:
    """An operator's, with one that repeats written out as x1, x2, ... for this call."""
    repeats = range(1, sum(arg.keyword is None for arg in call.args))
    return [
        copy
        for each in op.parameters
        for copy in ([replace(each, name=f"{each.name}{k}") for k in repeats] if each.repeats else [each])
    ]


def _named_options(op: Op) -> list[str]:
    return ["by", "min_count"] if op.kind is Kind.CROSS_SECTION else ["min_periods"] * takes_min_periods(op)


def match_operator(call: Term, op: Op) -> dict[str, Term]:
    written = [each for each in parameters(call, op) if each.type is not ParameterType.CALENDAR]
    optional = [each.name for each in written if each.default is not None]
    usage = signature(op) + ", with by= and min_count= by name" * (op.kind is Kind.CROSS_SECTION)
    try:
        return match_arguments(call, [each.name for each in written], optional, usage, _named_options(op))
    except TermError as error:
        if op.name in OTHER_MEANINGS:
            error.hint = f"{error.hint}; {OTHER_MEANINGS[op.name]}"
        raise


def refuse_qlib_window(call: Term, op: Op, values: Mapping[str, Value]) -> None:
    """Refuse Min or Max of a series and a whole number, which is a window in Qlib and would be pointwise here."""
    if call.text not in ("Min", "Max"):
        return
    length = values["b"]
    if isinstance(length, Fraction) and length.denominator == 1 and length >= 2 and not is_constant(values["a"]):
        message = f"{call.text}(x, {length}) is a window in Qlib's notation, but would be a bound here"
        hint = (
            f"write ts_{op.name}(x, {length}) for the window, or {op.name}(x, {length}) for the bound; "
            "for formulas pasted from Qlib, set `syntax: qlib`"
        )
        raise TermError(call, message, hint)
