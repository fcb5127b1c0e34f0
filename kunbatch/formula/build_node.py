"""An operator's node from the values of its arguments, under a config's coverage, gaps and universe."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from kunbatch import ops
from kunbatch.config.settings import Settings
from kunbatch.errors import UserError
from kunbatch.formula.arguments import TermError, blame, parameters
from kunbatch.formula.constants import Value, as_series, as_setting, column_name, fold
from kunbatch.formula.integers import IntegerComparer
from kunbatch.formula.parse import Term
from kunbatch.ir.nodes import Attribute, Kind, Node, Op, Parameter, ParameterType
from kunbatch.ops import calendar, cross_section, group_by, pointwise, rolling
from kunbatch.ops.declare import MISSING, ZERO, takes_min_periods
from kunbatch.ops.group_by import Chain, Groups
from kunbatch.ops.inputs import ColumnFacts

# By the kind of operator that binds them.
_VARIABLES = {
    Kind.WINDOW: ("now() or age()", "now() and age() go inside a ts_* or decay_linear argument"),
    Kind.RECURSIVE: ("prev()", "prev() goes inside the first argument of recur"),
}


def _compare_text(op: Op, values: Sequence[Value]) -> Node | None:
    if op in (pointwise.equal, pointwise.unequal):
        for column, text in (values, reversed(values)):
            if isinstance(text, str) and (name := column_name(column)):
                matches = ops.column(column=name, equals=text)
                return matches if op is pointwise.equal else pointwise.not_(matches)
    return None


def _bound(node: Node, message: str, binder: Kind | None = None) -> Node:
    for kind, (names, hint) in _VARIABLES.items():
        if kind in node.free and kind is not binder:
            raise UserError(message.format(names), hint=f"{hint}, with only pointwise operators between")
    return node


class NodeBuilder:
    def __init__(self, settings: Settings, columns: Mapping[str, ColumnFacts]) -> None:
        """`columns` are by case-folded name."""
        self._coverage = settings.coverage
        self._skips_gaps = settings.skips_gaps
        self._integers = IntegerComparer(columns)
        self.text_columns = {name for name, facts in columns.items() if not facts.is_number}
        self.other_columns = {name for name in self.text_columns if not columns[name].is_text}
        # What every cross-section starts from.
        self.universe = Groups()

    def numbers(self, value: Value) -> Node:
        node = as_series(value)
        if column_name(node) in self.other_columns:
            hint = "it can only go in by=, or be kept; store it as numbers to compute with it"
            raise UserError(f"arithmetic on the column {column_name(node)!r}, which does not hold numbers", hint=hint)
        return node

    def result(self, value: Value) -> Node:
        """A series that has a value of its own."""
        return _bound(self.numbers(value), "{} stands outside the operator that gives it a value")

    def chain(self, value: Value) -> Chain:
        if isinstance(value, Chain):
            return value
        if isinstance(value, str):
            raise UserError(f"the text {value!r} is no grouping", hint="name the column without quotes")
        name = column_name(value)
        return Chain((group_by.by_value(ops.column(column=name, codes=True) if name else self.result(value)),))

    def members(self, value: Value) -> Groups:
        """Those that a condition or a chain keeps, as one group."""
        if isinstance(value, Chain):
            return Groups().among(value.after(self.universe).membership())
        return Groups().among(self.result(value))

    def apply(self, op: Op, call: Term, terms: Mapping[str, Term], values: Mapping[str, Value]) -> Value:
        ordered = [values[each.name] for each in op.parameters if each.name in values]
        if (folded := fold(op, ordered)) is not None:
            return folded
        if compared := _compare_text(op, ordered) or self._integers.compare(op, ordered):
            return compared
        if op is pointwise.is_missing and (name := column_name(ordered[0])) and name in self.text_columns:
            return op(ops.column(column=name, equals=""))

        args: list[Node] = []
        settings: dict[str, Attribute] = {}
        for each in parameters(call, op):
            with blame(terms.get(each.name, call), op.symbol or op.name):
                if each.type.is_series:
                    args.append(self._series(op, len(args), each, values.get(each.name)))
                else:
                    settings[each.name] = self._setting(each, values.get(each.name))
        if op.objection and (objection := op.objection(**settings)):
            raise TermError(call, f"{op.name}: {objection}", f"`kunbatch ops {op.name}` describes it")

        match op.kind:
            case Kind.WINDOW:
                with blame(terms.get("min_periods", call), op.name):
                    settings["needed"] = self._needed(op, settings, values.get("min_periods"))
            case Kind.CROSS_SECTION:
                return self._section(op, args, settings, terms, values)
            case Kind.STEP:
                return Chain((op(*args, **settings),))
        if op is rolling.lead and self._skips_gaps:
            return Groups().apply(cross_section.lead, *args, calendar.symbol(), n=settings["n"])
        return op(*args, **settings)

    def _series(self, op: Op, position: int, parameter: Parameter, value: Value | None) -> Node:
        if parameter.type is ParameterType.CALENDAR:
            return ops.INTERNAL[parameter.name]()
        if value is None:
            assert parameter.default is not None
            return ops.constant(value=float(parameter.default))
        node = self.numbers(value)
        if op.kind is not Kind.POINTWISE:
            _bound(node, "its argument holds {}", op.kind if position < op.binds else None)
        if parameter.type is ParameterType.WEIGHT:
            return pointwise.where(pointwise.at_least(node, ZERO), node, MISSING)
        return node

    def _setting(self, parameter: Parameter, value: Value | None) -> float:
        if value is not None:
            return as_setting(value, parameter.type)
        assert parameter.default is not None
        # As it would be if written, so that both are one node.
        return float(parameter.default) if parameter.type is ParameterType.NUMBER else parameter.default

    def one_or_coverage(self, length: Value) -> int:
        """Return the min_periods of a library's window that needs one value, unless the config sets `coverage`."""
        return math.ceil(self._coverage * int(as_setting(length, ParameterType.LENGTH))) if self._coverage else 1

    def _needed(self, op: Op, settings: Mapping[str, Attribute], min_periods: Value | None) -> int:
        assert op.fewest is not None
        length = int(settings["n"])
        needed = math.ceil((self._coverage or 1) * length) if takes_min_periods(op) else 0
        if min_periods is not None:
            needed = int(as_setting(min_periods, ParameterType.COUNT))
            if not 1 <= needed <= length:
                raise UserError(f"min_periods is {needed}", hint=f"it goes from 1 to the window's length, {length}")
        return max(needed, op.fewest(**settings))

    def _section(
        self,
        op: Op,
        args: Sequence[Node],
        settings: Mapping[str, Attribute],
        terms: Mapping[str, Term],
        values: Mapping[str, Value],
    ) -> Value:
        groups, min_count = self.universe, 0
        if "min_count" in values:
            with blame(terms["min_count"], op.name):
                min_count = int(as_setting(values["min_count"], ParameterType.COUNT))
        if "by" in values:
            with blame(terms["by"], op.name):
                groups = self.chain(values["by"]).after(groups)
        node = groups.apply(op, args[0], *args[1:], min_count=min_count, **settings)
        if op.name in ops.STEPS and "by" not in values:
            return Chain((ops.STEPS[op.name](*args, **settings, min_count=min_count),), node)
        return node
