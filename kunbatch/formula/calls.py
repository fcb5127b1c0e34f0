"""One call: matching its arguments to a signature, and making an operator's node from their values."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction

from kunbatch import ops
from kunbatch.errors import UserError, nearest
from kunbatch.formula.parse import Term
from kunbatch.formula.values import Value, as_series, as_setting, fold
from kunbatch.ir import Kind, Node, Op, Setting, Slot
from kunbatch.ops import pointwise
from kunbatch.ops.declare import takes_min_periods

FREE_HINT = "now() and age() go inside a ts_* or decay_linear argument, with only pointwise operators between"


class TermError(UserError):
    """A fault in one term of a formula. The resolver knows the file and the factor, and adds them."""

    def __init__(self, term: Term, message: str, hint: str | None) -> None:
        super().__init__(message, hint=hint)
        self.term = term


def signature(op: Op) -> str:
    names = [each.name if each.default is None else f"{each.name}={each.default}" for each in op.parameters]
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


def match_operator(call: Term, op: Op) -> dict[str, Term]:
    optional = [each.name for each in op.parameters if each.default is not None]
    by_name_only = ["min_periods"] if takes_min_periods(op) else []
    return match_arguments(call, [each.name for each in op.parameters], optional, signature(op), by_name_only)


@contextmanager
def _blame(term: Term, op: Op) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise TermError(term, f"{op.symbol or op.name}: {error.message}", error.hint) from None


def as_numbers(value: Value, text_columns: Collection[str]) -> Node:
    node = as_series(value)
    if _column_name(node) in text_columns:
        hint = 'a text column can only be compared, as in column == "text"; store numbers as numbers'
        raise UserError(f"arithmetic on the column {_column_name(node)!r}, which does not hold numbers", hint=hint)
    return node


def _column_name(value: Value) -> str | None:
    is_column = isinstance(value, Node) and value.op is ops.column and "equals" not in value.settings
    return value.settings["column"] if is_column else None  # type: ignore[union-attr]


def _compare_text(op: Op, values: Sequence[Value]) -> Node | None:
    if op in (pointwise.equal, pointwise.unequal):
        for column, text in (values, reversed(values)):
            if isinstance(text, str) and (name := _column_name(column)):
                matches = ops.column(column=name, equals=text)
                return matches if op is pointwise.equal else pointwise.not_(matches)
    return None


def apply(
    op: Op, terms: Mapping[str, Term], values: Mapping[str, Value], coverage: Fraction, text_columns: Collection[str]
) -> Value:
    ordered = [values[each.name] for each in op.parameters if each.name in values]
    if (folded := fold(op, ordered)) is not None:
        return folded
    if (compared := _compare_text(op, ordered)) is not None:
        return compared

    args: list[Node] = []
    settings: dict[str, Setting] = {}
    for each in op.parameters:
        if each.name not in values:
            assert each.default is not None
            settings[each.name] = each.default
            continue
        with _blame(terms[each.name], op):
            if each.slot is not Slot.SERIES:
                settings[each.name] = as_setting(values[each.name], each.slot)
                continue
            args.append(as_numbers(values[each.name], text_columns))
            if args[-1].free and op.kind in (Kind.SHIFT, Kind.VARIABLE):
                raise UserError("its argument holds now() or age()", hint=FREE_HINT)

    if op.fewest is not None:
        length = int(settings["n"])
        needed = math.ceil(coverage * length) if takes_min_periods(op) else 0
        if "min_periods" in values:
            with _blame(terms["min_periods"], op):
                needed = int(as_setting(values["min_periods"], Slot.COUNT))
                if not 1 <= needed <= length:
                    raise UserError(f"min_periods is {needed}", hint=f"it goes from 1 to the window's length, {length}")
        settings["needed"] = max(needed, op.fewest(**settings))
    return op(*args, **settings)
