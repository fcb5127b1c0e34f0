"""Builds the node for a call to an operator, applying the config's coverage, gaps and universe."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import copy

from kunbatch import ops
from kunbatch.config.settings import Settings
from kunbatch.errors import UserError
from kunbatch.formula.arguments import Parameters, TermError, argument_term, blame
from kunbatch.formula.constants import Value, as_attribute, as_series, column_name, fold
from kunbatch.formula.dates import DateArithmetic
from kunbatch.formula.integers import COMPARISONS, IntegerComparer
from kunbatch.formula.terms import Term
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Attribute, Node, Op
from kunbatch.ir.specs import Kind, Parameter, ParameterType
from kunbatch.ops import calendar, cross_section, group_by, pointwise, recursive, rolling
from kunbatch.ops.declare import MISSING, ZERO
from kunbatch.ops.group_by import Chain, Groups
from kunbatch.ops.halflife import ema_span
from kunbatch.ops.inputs import DATE_HINT, ColumnFacts

# Every call reads these, and in Python 3.11 a global is much quicker to read than a member of an enum.
_POINTWISE = Kind.POINTWISE
_WINDOW = Kind.WINDOW
_CROSS_SECTION = Kind.CROSS_SECTION
_STEP = Kind.STEP
_PERIOD = Kind.PERIOD
_WEIGHT = ParameterType.WEIGHT
# For error messages: the variables that each kind of operator binds, and where they may appear.
_VARIABLES = {
    Kind.WINDOW: ("now() or age()", "use now() and age() inside an argument of a ts_* operator or decay_linear"),
    Kind.RECURSIVE: ("prev()", "use prev() inside the first argument of recur"),
}


def _compare_text(op: Op, values: Sequence[Value]) -> Node | None:
    """Return the node for `column == "text"` or `column != "text"`, or None if the call is anything else."""
    if op in (pointwise.equal, pointwise.unequal):
        for column, text in (values, reversed(values)):
            if isinstance(text, str) and (name := column_name(column)):
                matches = ops.column(column=name, equals=text)
                return matches if op is pointwise.equal else pointwise.not_(matches)
    return None


def _require_bound(node: Node, message: str, binder: Kind | None = None) -> Node:
    """Return the node, or raise UserError if it uses now(), age() or prev() outside the operator that binds them.

    The variables that the operator kind `binder` binds are allowed. The names of the refused variables replace {} in
    `message`.
    """
    if not node.unbound:
        return node
    for kind, (names, hint) in _VARIABLES.items():
        if kind in node.unbound and kind is not binder:
            raise UserError(message.format(names), hint=f"{hint}, and apply only pointwise operators to the result")
    return node


def _check_cross_section_arguments(op: Op, call: Term, attributes: Mapping[str, Attribute]) -> None:
    """Raise TermError if a cross-section's compile-time arguments contradict each other."""
    check = op.cross_section.check_arguments
    if check and (message := check(**attributes)):
        raise TermError(call, f"{op.name}: {message}", f"`kunbatch ops {op.name}` describes its arguments")


def _default_series(parameter: Parameter) -> Node:
    """Return the node for a series parameter that a call omits."""
    if parameter.type is ParameterType.CALENDAR:
        return ops.INTERNAL[parameter.name]()
    assert parameter.default is not None
    return ops.constant(value=float(parameter.default))


def _default_attribute(parameter: Parameter) -> float:
    """Return the value of a compile-time parameter that a call omits."""
    assert parameter.default is not None
    # Give the default the type that a written argument would have, so that both calls become the same node.
    return float(parameter.default) if parameter.type is ParameterType.NUMBER else parameter.default


class NodeBuilder:
    """Converts the values of a formula's terms to nodes and groupings, under one config's settings."""

    def __init__(self, settings: Settings, columns: Mapping[str, ColumnFacts]) -> None:
        """`columns` is keyed by case-folded column name."""
        self._coverage = settings.coverage
        self._skips_gaps = settings.skips_gaps
        self._columns = columns
        self._integers = IntegerComparer(columns)
        self._dates = DateArithmetic(columns)
        # The columns that do not hold numbers.
        self._non_numeric = {ops.column(column=name) for name, facts in columns.items() if not facts.is_number}
        # The columns that hold neither numbers nor text, and so cannot be parsed as numbers.
        self._unparsable = {node for node in self._non_numeric if not columns[node.attributes["column"]].is_text}
        # The grouping that every cross-section starts from.
        self.universe = Groups()

    def lenient(self) -> NodeBuilder:
        """Return a builder with the same settings and universe, for which every column holds numbers."""
        builder = copy(self)
        builder._non_numeric = builder._unparsable = set()
        return builder

    def drop_cache(self) -> None:
        """Let go of the nodes of earlier formulas. This changes no result."""
        self._integers = IntegerComparer(self._columns)
        self._dates = DateArithmetic(self._columns)

    def numbers(self, value: Value) -> Node:
        """Return a value as a numeric series. Raise UserError if it cannot be read as numbers."""
        node = value if isinstance(value, Node) else as_series(value)
        if node in self._unparsable:
            hint = "such a column can only go in by=, or be kept; to compute with it, store it as numbers"
            if self._columns[node.attributes["column"]].is_date:
                hint = f"{DATE_HINT}. Dates can also go in by="
            raise UserError(f"arithmetic on the column {column_name(node)!r}, which does not hold numbers", hint=hint)
        return node

    def result(self, value: Value) -> Node:
        """Return a value as a complete series: it is numeric, and has no unbound now(), age() or prev()."""
        return _require_bound(self.numbers(value), "{} stands outside the operator that defines it")

    def chain(self, value: Value) -> Chain:
        """Return a value as a `by=` chain. A column or series becomes one step that splits by its value."""
        if isinstance(value, Chain):
            return value
        if isinstance(value, str):
            raise UserError(f"the text {value!r} is not a grouping", hint="name the column without quotes")
        name = column_name(value)
        # A column is grouped by a code for each distinct value, so that a key of any type is never rounded.
        key = ops.column(column=name, codes=True) if name else self.result(value)
        return Chain((group_by.by_value(key),))

    def members(self, value: Value) -> Groups:
        """Return a single group whose members are the symbols that a condition or a chain keeps."""
        if isinstance(value, Chain):
            return Groups().among(value.after(self.universe).membership())
        return Groups().among(self.result(value))

    def apply(self, op: Op, parameters: Parameters, call: Term, values: Mapping[str, Value]) -> Value:
        """Return the value of a call to an operator: a folded number, a node, or a chain.

        `values` holds the arguments by parameter name.
        """
        kind = op.kind
        if kind is _POINTWISE:
            try:
                if (exact := self._exact(op, values)) is not None:
                    return exact
            except UserError as error:
                raise blame(error, call, op.symbol or op.name) from None

        args: list[Node] = []
        attributes: dict[str, Attribute] = {}
        for parameter, is_series in parameters.declared:
            value = values.get(parameter.name)
            if value is None and parameter.is_extra:
                continue
            try:
                if value is None and is_series:
                    args.append(_default_series(parameter))
                elif value is None:
                    attributes[parameter.name] = _default_attribute(parameter)
                elif is_series:
                    args.append(self._series(op, len(args), parameter, value))
                else:
                    attributes[parameter.name] = as_attribute(value, parameter.type)
            except UserError as error:
                raise blame(error, argument_term(call, op, parameter.name), op.symbol or op.name) from None

        if kind is _WINDOW:
            try:
                min_periods = self._min_periods(parameters, int(attributes["n"]), values.get("min_periods"))
            except UserError as error:
                raise blame(error, argument_term(call, op, "min_periods"), op.name) from None
            attributes["min_count"] = max(min_periods, op.window.min_count(series=len(args), **attributes))
        elif op is recursive.ema and "halflife" in attributes:
            attributes["n"] = ema_span(float(attributes.pop("halflife")))
        elif kind is _CROSS_SECTION:
            _check_cross_section_arguments(op, call, attributes)
            return self._cross_section(op, args, attributes, call, values)
        elif kind is _STEP:
            return Chain((Node(op, args, attributes),))
        elif kind is _PERIOD:
            try:
                return self._over_periods(op, args[0], attributes)
            except UserError as error:
                raise blame(error, call, op.name) from None
        elif op is rolling.lead and self._skips_gaps:
            return Groups().apply(cross_section.lead, *args, calendar.symbol(), n=attributes["n"])
        return Node(op, args, attributes)

    def _exact(self, op: Op, values: Mapping[str, Value]) -> Value | None:
        """Return the value of a pointwise call on constants, dates, text or integers, or None if floats will do."""
        if op.symbol:
            # Arithmetic and comparisons are written as signs, which take no keywords, so the operands are in order.
            operands = list(values.values())
            if (folded := fold(op, operands)) is not None:
                return folded
            if op in COMPARISONS:
                on_dates = self._dates.apply(op, operands)
                return on_dates or _compare_text(op, operands) or self._integers.compare(op, operands)
            return self._dates.apply(op, operands) if op is pointwise.subtract else None
        if op is pointwise.is_missing:
            [x] = values.values()
            if on_dates := self._dates.is_missing(x):
                return on_dates
            if isinstance(x, Node) and x in self._non_numeric:
                return op(ops.column(**x.attributes, equals=""))
        return None

    def _series(self, op: Op, position: int, parameter: Parameter, value: Value) -> Node:
        """Return the node for the argument of a series parameter."""
        if type(value) is Node and value in self._unparsable and self._dates.passes_through(op, position, value):
            return value
        node = self.numbers(value)
        if node.unbound and op.kind is not Kind.POINTWISE:
            binder = op.kind if position < op.spec.binds else None
            _require_bound(node, "its argument cannot contain {}", binder)
        if parameter.type is _WEIGHT:
            # A negative weight counts as missing.
            return pointwise.where(pointwise.at_least(node, ZERO), node, MISSING)
        return node

    def _over_periods(self, op: Op, x: Node, attributes: Mapping[str, Attribute]) -> Node:
        """Return the node for an operator over reporting periods. Raise UserError if x has no periods."""
        hint = "x is a column of a join that has `period`, or arithmetic on such columns"
        nodes = topological([x])
        for node in nodes:
            if node.kind is Kind.INPUT:
                facts = self._columns.get(name := node.attributes["column"])
                if facts and not facts.has_periods:
                    raise UserError(f"the column {name!r} has no reporting periods", hint=hint)
            elif node.kind not in (Kind.CONSTANT, Kind.POINTWISE):
                what = "the time of a bar" if node.kind is Kind.CALENDAR else f"{node.op.name}()"
                raise UserError(f"{what} has no reporting periods", hint=hint)
        if not any(node.kind is Kind.INPUT for node in nodes):
            raise UserError("a constant has no reporting periods", hint=hint)
        assert op.reference is not None
        result: Node = op.reference(x, **attributes)
        return result

    def default_min_periods(self, length: Value) -> int:
        """Return the default min_periods for a library's window: 1, unless the config sets `coverage`."""
        return math.ceil(self._coverage * int(as_attribute(length, ParameterType.LENGTH))) if self._coverage else 1

    def _min_periods(self, parameters: Parameters, length: int, given: Value | None) -> int:
        """Return the number of present values that a call requires. `given` is its min_periods=, if any."""
        min_periods = 0
        if "min_periods" in parameters.by_name_only:
            min_periods = math.ceil(self._coverage * length) if self._coverage else length
        if given is not None:
            min_periods = int(as_attribute(given, ParameterType.COUNT))
            if not 1 <= min_periods <= length:
                hint = f"it must be from 1 to the window's length, {length}"
                raise UserError(f"min_periods is {min_periods}", hint=hint)
        return min_periods

    def _cross_section(
        self,
        op: Op,
        args: Sequence[Node],
        attributes: Mapping[str, Attribute],
        call: Term,
        values: Mapping[str, Value],
    ) -> Value:
        """Return the value of a call to a cross-section, within the universe and the call's by= groups."""
        groups = self.universe
        min_count = 0
        if "min_count" in values:
            try:
                min_count = int(as_attribute(values["min_count"], ParameterType.COUNT))
            except UserError as error:
                raise blame(error, argument_term(call, op, "min_count"), op.name) from None
        if "by" in values:
            try:
                groups = self.chain(values["by"]).after(groups)
            except UserError as error:
                raise blame(error, argument_term(call, op, "by"), op.name) from None
        node = groups.apply(op, args[0], *args[1:], min_count=min_count, **attributes)
        if op.name in ops.STEPS and "by" not in values:
            # bucket() is both an operator and a step. Its value acts as a step inside `by=`, and as a series where a
            # series is expected.
            step = ops.STEPS[op.name](*args, **attributes, min_count=min_count)
            return Chain((step,), series=node)
        return node
