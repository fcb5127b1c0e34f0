"""The graph: operators, and the immutable, interned nodes that apply them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from threading import Lock
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from kunbatch.ir.window_kernel import WindowKernelSpec


class Kind(Enum):
    """The kind of an operator. Each kind has a spec class below, which describes it."""

    CONSTANT = auto()
    INPUT = auto()
    CALENDAR = auto()
    POINTWISE = auto()
    VARIABLE = auto()
    SHIFT = auto()
    WINDOW = auto()
    RECURSIVE = auto()
    CROSS_SECTION = auto()
    STEP = auto()


class ParameterType(Enum):
    """The type of an operator's parameter. The value is the type's name in error messages.

    A parameter that is not a series is a compile-time constant. Its argument is converted to the parameter's type,
    however the literal was written.
    """

    SERIES = "a series"
    WEIGHT = "a weight"
    # Never written in a formula: the calendar input with the parameter's name is passed automatically.
    CALENDAR = "a calendar input"
    LENGTH = "a window length"
    LAG = "a lag"
    COUNT = "a count"
    SIZE = "a size"
    SHARE = "a quantile"
    SPAN = "a span"
    NUMBER = "a number"

    @property
    def is_series(self) -> bool:
        return self in (ParameterType.SERIES, ParameterType.WEIGHT, ParameterType.CALENDAR)


@dataclass(frozen=True)
class Parameter:
    """One parameter of an operator."""

    name: str
    type: ParameterType
    # None if the argument is required.
    default: float | None = None
    # Whether it takes any number of arguments, like *args. Later parameters must then be passed by name.
    repeats: bool = False


class Spec:
    """The base of the specs. A spec holds the facts about an operator that only its kind has.

    Every node that is built reads the three attributes below, so they have defaults here. The kinds to which one
    applies declare it as a field.
    """

    kind: ClassVar[Kind]
    # Whether the operator reads the row `n` calendar rows later.
    leads: bool = False
    # For a variable, the kind of operator that binds it.
    bound_by: Kind | None = None
    # The number of the operator's leading arguments in which it binds variables.
    binds: int = 0


@dataclass(frozen=True)
class ConstantSpec(Spec):
    """A number, which the node holds in its attribute `value`."""

    kind = Kind.CONSTANT


@dataclass(frozen=True)
class InputSpec(Spec):
    """A column of the input, which the node names in its attribute `column`."""

    kind = Kind.INPUT


@dataclass(frozen=True)
class CalendarSpec(Spec):
    """An input that is computed from the calendar, and so can have a value in gaps too."""

    kind = Kind.CALENDAR


@dataclass(frozen=True)
class PointwiseSpec(Spec):
    """An operator that reads only the current row of one symbol."""

    kind = Kind.POINTWISE
    # A C++ expression, in which {0}, {1}, ... stand for the arguments.
    expression: str


@dataclass(frozen=True)
class VariableSpec(Spec):
    """now(), age() or prev(), which have a value only inside the operator that binds them."""

    kind = Kind.VARIABLE
    bound_by: Kind


@dataclass(frozen=True)
class ShiftSpec(Spec):
    """An operator that returns its argument's value on one other row."""

    kind = Kind.SHIFT
    leads: bool = False


@dataclass(frozen=True)
class WindowSpec(Spec):
    """An operator that reduces a symbol's last `n` rows. Both functions take the node's attributes as keywords."""

    kind = Kind.WINDOW
    kernel: Callable[..., WindowKernelSpec]
    # Returns the smallest number of present values for which the result is defined.
    min_count: Callable[..., int]
    # A window has at most two series, and now() and age() may appear in both.
    binds: int = 2


@dataclass(frozen=True)
class RecursiveSpec(Spec):
    """An operator that takes a symbol's rows in order, and keeps a state over its whole history."""

    kind = Kind.RECURSIVE
    # The name of the C++ function that advances the state by one row.
    function: str
    # The number of float64 values in each symbol's state.
    state_size: int
    binds: int = 0


@dataclass(frozen=True)
class CrossSectionSpec(Spec):
    """An operator that compares the symbols at one time, within groups."""

    kind = Kind.CROSS_SECTION
    # The name of the C++ function.
    function: str
    # The smallest number of members for which a group's result is defined.
    min_count: int
    # The number of scratch arrays that the function uses, besides one for each series.
    work_arrays: int
    # Whether the function requires the members to be sorted.
    sorts: bool
    # Whether every symbol in the group receives the result, including those that are not members.
    for_whole_group: bool
    # A C++ function that tries to compute an ungrouped result without sorting, and returns whether it succeeded.
    shortcut: str | None
    # Takes the compile-time arguments as keywords, and returns an error message if they contradict each other.
    check_arguments: Callable[..., str | None] | None
    leads: bool = False


@dataclass(frozen=True)
class StepSpec(Spec):
    """A step of a `by=` chain. It builds other nodes, and never appears in a finished graph itself."""

    kind = Kind.STEP


# The value of a node's attribute: a compile-time argument, a constant's value or a column's name.
Attribute = int | float | str


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operator. The decorators in `ops.declare` create operators, and calling an operator builds a node.

    The properties named after a kind return `spec` with its exact type. Use them only on operators of that kind.
    """

    name: str
    spec: Spec
    parameters: tuple[Parameter, ...] = ()
    # The description that `kunbatch ops` prints.
    doc: str = ""
    # The symbol that formulas use in place of the name, such as "+".
    symbol: str | None = None
    # The declared function, which computes the operator in float64.
    reference: Callable[..., Any] | None = None
    # The number of last digits (units in the last place) by which an engine may differ from the reference.
    ulps: int = 0

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Node, **attributes: Attribute) -> Node:
        return Node(self, args, attributes)

    @cached_property
    def kind(self) -> Kind:
        return self.spec.kind

    @property
    def leads(self) -> bool:
        """Whether the operator reads a later row."""
        return self.spec.leads

    @property
    def memory(self) -> int:
        """The size of a recursive operator's state."""
        return self.recursive.state_size

    @property
    def pointwise(self) -> PointwiseSpec:
        assert isinstance(self.spec, PointwiseSpec), self
        return self.spec

    @property
    def window(self) -> WindowSpec:
        assert isinstance(self.spec, WindowSpec), self
        return self.spec

    @property
    def recursive(self) -> RecursiveSpec:
        assert isinstance(self.spec, RecursiveSpec), self
        return self.spec

    @property
    def cross_section(self) -> CrossSectionSpec:
        assert isinstance(self.spec, CrossSectionSpec), self
        return self.spec


class Node:
    """An operator applied to series and attributes.

    Nodes are interned: equal expressions are the same object, so `is` compares whole formulas.
    """

    __slots__ = ("__weakref__", "args", "attributes", "free", "leads", "op")
    __match_args__ = ("op", "args", "attributes")
    _interned: ClassVar[WeakValueDictionary[object, Node]] = WeakValueDictionary()
    _interning: ClassVar[Lock] = Lock()

    op: Op
    # The nodes that it reads. For a cross-section, these are `series`, `group_start` and `group_place`.
    args: tuple[Node, ...]
    # Its compile-time values. The keys are part of stored fingerprints, so renaming one would restate every output.
    attributes: dict[str, Any]
    # The kinds of operator that must still bind a variable in this expression. If there are any, the expression is
    # unbound: it has no value of its own, and is evaluated inside the operator that binds it.
    free: frozenset[Kind]
    # Whether this node, or any node below it, reads a later row.
    leads: bool

    def __new__(cls, op: Op, args: Sequence[Node], attributes: dict[str, Any]) -> Node:
        # Attributes are compared by repr, because NaN is not equal to itself. Arguments are compared by id, so that
        # freeing a deep graph does not recurse through the keys.
        key = (op, tuple(map(id, args)), repr(sorted(attributes.items())))
        with cls._interning:
            node = cls._interned.get(key)
            if node is None:
                node = cls._interned[key] = super().__new__(cls)
                spec = op.spec
                unbound = [kind for arg in args[spec.binds :] for kind in arg.free]
                initialise = object.__setattr__
                initialise(node, "op", op)
                initialise(node, "args", tuple(args))
                initialise(node, "attributes", dict(attributes))
                initialise(node, "free", frozenset([spec.bound_by] if spec.bound_by else unbound))
                initialise(node, "leads", spec.leads or any(arg.leads for arg in args))
            return node

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("nodes are immutable")

    def __repr__(self) -> str:
        return describe(self)

    @property
    def kind(self) -> Kind:
        return self.op.kind

    @property
    def series(self) -> tuple[Node, ...]:
        """The series that the operator is applied to: its arguments, without a cross-section's grouping."""
        return self.args[:-2] if self.kind is Kind.CROSS_SECTION else self.args

    @property
    def compile_time_arguments(self) -> dict[str, Any]:
        """The arguments that are not series, by name, in the order of the operator's parameters."""
        names = [parameter.name for parameter in self.op.parameters if not parameter.type.is_series]
        return {name: self.attributes[name] for name in names}

    @property
    def look_back(self) -> int:
        """The number of rows before the current one that this operator itself reads."""
        match self.kind:
            case Kind.WINDOW:
                return self.window_length - 1
            case Kind.SHIFT if not self.op.leads:
                return int(self.attributes["n"])
        return 0

    @property
    def look_ahead(self) -> int:
        """The number of calendar rows after the current one that this operator itself reads."""
        return int(self.attributes["n"]) if self.op.leads else 0

    @property
    def window_length(self) -> int:
        """The number of rows in a window, including the current one."""
        return int(self.attributes["n"])

    @property
    def window_kernel(self) -> WindowKernelSpec:
        """The C++ code and constants with which a kernel reduces this window."""
        return self.op.window.kernel(**self.attributes)

    @property
    def min_periods(self) -> int:
        """The number of present values that a window requires. With fewer, its result is missing."""
        return int(self.attributes["needed"])

    @property
    def state_rows(self) -> int:
        """The number of float64 values that a recursive operator keeps for each symbol."""
        return self.op.recursive.state_size

    @property
    def group_start(self) -> Node:
        """For a cross-section, the series that holds where each bar's group starts. See `ops.group_by.Groups`."""
        assert self.kind is Kind.CROSS_SECTION, self
        return self.args[-2]

    @property
    def group_place(self) -> Node:
        """For a cross-section, the series that holds each bar's position when the bars are ordered by group."""
        assert self.kind is Kind.CROSS_SECTION, self
        return self.args[-1]

    @property
    def is_grouped(self) -> bool:
        """Whether a cross-section splits the symbols into groups. If not, they all form one group."""
        return self.group_start.kind is not Kind.CONSTANT

    @property
    def min_count(self) -> int:
        """The number of members that a cross-section's group requires. With fewer, its result is missing."""
        return int(self.attributes["needed"])

    @property
    def work_arrays(self) -> int:
        """The number of scratch arrays that a cross-section uses, including one for each of its series."""
        return self.op.cross_section.work_arrays + len(self.series)


def describe(node: Node, depth: int = 4) -> str:
    """Return a node as the text of a formula, with "..." for everything more than `depth` levels down."""
    match node.kind, node.attributes:
        case [Kind.CONSTANT, {"value": value}]:
            return "missing" if math.isnan(value) else f"{value:.12g}"
        case [Kind.INPUT, {"column": column, "equals": text}]:
            return f"({column} == {text!r})"
        case [Kind.INPUT, {"column": column, "digit": digit}]:
            return f"(digit {digit} of {column})"
        case [Kind.INPUT, {"column": column}]:
            return str(column)
    if depth == 0:
        return "..."
    if symbol := node.op.symbol:
        operands = [_describe_operand(arg, depth - 1) for arg in node.args]
        return f" {symbol} ".join(operands) if len(operands) == 2 else f"{symbol} {operands[0]}"
    args = [describe(series, depth - 1) for series in node.series]
    args += [f"{value:.12g}" for value in node.compile_time_arguments.values()]
    if node.kind is Kind.CROSS_SECTION and node.is_grouped:
        args.append(f"by={describe(node.group_start, depth - 1)}")
    return f"{node.op.name}({', '.join(args)})"


def _describe_operand(node: Node, depth: int) -> str:
    text = describe(node, depth)
    return f"({text})" if node.op.symbol and text != "..." else text


# The look-back of a series that depends on a symbol's whole history. No calendar has this many rows.
ALL_ROWS = 1 << 40


def topological(roots: Iterable[Node], inputs: Callable[[Node], Sequence[Node]] = lambda node: node.args) -> list[Node]:
    """Return the roots and every node below them, once each, with every node after its inputs."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(inputs(node)))
    return order


def per_row_terms(args: Iterable[Node]) -> list[Node]:
    """Return the terms that an operator with these arguments evaluates on each row that it visits.

    These are the arguments, the unbound expressions inside them, and the series that those expressions read directly.
    """
    return topological(args, lambda node: node.args if node.free and node.kind is Kind.POINTWISE else ())


def walked_inputs(node: Node) -> list[Node]:
    """Return the series that a window or shift reads on rows other than the current one."""
    if node.kind not in (Kind.SHIFT, Kind.WINDOW):
        return []
    return [term for term in per_row_terms(node.args) if not term.free and term.kind is not Kind.CONSTANT]


def current_inputs(node: Node) -> list[Node]:
    """Return the series that a node reads only at the current time. For a window, these are the arguments of now()."""
    if node.kind is Kind.RECURSIVE:
        return [term for term in per_row_terms(node.args) if not term.free]
    if node.kind not in (Kind.SHIFT, Kind.WINDOW):
        return list(node.args)
    return [arg for term in per_row_terms(node.args) if term.kind is Kind.VARIABLE for arg in term.args]


def series_inputs(node: Node) -> list[Node]:
    """Return the series that a node reads. Unbound expressions in its arguments count as part of the node itself."""
    return walked_inputs(node) + current_inputs(node)


def look_back_buffer_rows(nodes: Iterable[Node]) -> dict[Node, int]:
    """Return, for each series that these nodes walk, the largest number of earlier rows that any of them reads."""
    rows: dict[Node, int] = {}
    for node in nodes:
        for series in walked_inputs(node):
            rows[series] = max(rows.get(series, 0), node.look_back)
    return rows


def lookbacks(roots: Iterable[Node], running: int = ALL_ROWS) -> dict[Node, int]:
    """Return, for each series, the number of a symbol's earlier rows that it can depend on.

    `running` is the look-back that a recursive operator counts as having.
    """
    rows: dict[Node, int] = {}
    for node in topological(roots, series_inputs):
        through_walk = node.look_back + max((rows[series] for series in walked_inputs(node)), default=0)
        through_current_row = max((rows[series] for series in current_inputs(node)), default=0)
        through_state = running if node.kind is Kind.RECURSIVE else 0
        rows[node] = min(ALL_ROWS, max(through_walk, through_current_row, through_state))
    return rows


def lookaheads(roots: Iterable[Node]) -> dict[Node, int]:
    """Return, for each series that uses lead(), the number of later calendar rows that it can depend on."""

    def leading(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node.leads]

    rows: dict[Node, int] = {}
    for node in topological(leading(roots), lambda node: leading(node.args)):
        through_arguments = max(rows.get(arg, 0) for arg in node.args)
        delay = node.look_back if node.kind is Kind.SHIFT else 0
        rows[node] = max(0, through_arguments + node.look_ahead - delay)
    return rows
