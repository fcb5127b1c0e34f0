"""The graph: operators, and the immutable, interned nodes that apply them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from threading import Lock
from typing import Any, ClassVar
from weakref import WeakValueDictionary

Attribute = int | float | str
# The look-back of what depends on a symbol's whole history: more rows than any calendar has.
ALL_ROWS = 1 << 40


class Kind(Enum):
    CONSTANT = auto()
    INPUT = auto()
    # An input that the calendar gives, and so has a value in gaps too.
    CALENDAR = auto()
    POINTWISE = auto()
    # now(), age() and prev(), which only mean something inside the operator that binds them.
    VARIABLE = auto()
    # Reads one other row.
    SHIFT = auto()
    # Reduces the last rows.
    WINDOW = auto()
    # Takes a symbol's rows in order, and carries a state.
    RECURSIVE = auto()
    # Takes the bars of one time. Its last two arguments are its groups; see ops.group_by.
    CROSS_SECTION = auto()
    # A link of a `by=` chain. It makes nodes, and is in no graph itself.
    STEP = auto()


class ParameterType(Enum):
    """What an argument is. All but the series are baked into the kernel, with this type whatever their literal's."""

    SERIES = "a series"
    WEIGHT = "a weight"
    # Supplied by the clock of the parameter's name, and never written in a formula.
    CALENDAR = "a clock"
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
    name: str
    type: ParameterType
    default: float | None = None
    # Takes any number of arguments; those after it go by name.
    repeats: bool = False


class Sums(Enum):
    """What an accumulator adds up, which decides the precision that it needs."""

    NONE = auto()
    LINEAR = auto()
    SQUARES = auto()
    FLOAT64 = auto()


# Centred sums lose up to n * n / 4 last digits when the newest value is a spike: in float32, 6e-5 at this length.
_LONGEST_FLOAT32_SUM = 64


@dataclass(frozen=True)
class WindowKernelSpec:
    """How a kernel reduces a window: `result` is a method of `accumulator`, or without one a function of the rows."""

    accumulator: str | None
    result: str
    sums: Sums = Sums.NONE
    # The one constant besides the length that the result may read, and how many values the accumulator keeps.
    setting: float = 0
    capacity: int = 0
    # Whether the result reads the values' ages.
    timed: bool = False
    # A longer window is not walked. It is found in order by the C++ class `in_order` or, without one, by scans.
    longest_walk: float = _LONGEST_FLOAT32_SUM
    in_order: str | None = None

    def in_float64(self, length: int) -> bool:
        return self.sums is Sums.FLOAT64 or (self.sums is not Sums.NONE and length > _LONGEST_FLOAT32_SUM)


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """Everything about one operator. The decorators in `ops.declare` make these."""

    name: str
    kind: Kind
    parameters: tuple[Parameter, ...] = ()
    doc: str = ""
    # How formulas write it, if not by name.
    symbol: str | None = None
    reference: Callable[..., Any] | None = None
    # Last digits by which an engine may differ from the reference.
    ulps: int = 0
    # Pointwise: a C++ expression over {0}, {1}, ... Running and cross-section: the name of a C++ function.
    code: str = ""
    # Both from the node's settings: a window's method, and the fewest values that give it or a group a result.
    method: Callable[..., WindowKernelSpec] | None = None
    fewest: Callable[..., int] | None = None
    # From the node's settings: what is wrong with them together, if anything.
    objection: Callable[..., str | None] | None = None
    # A variable: the kind of operator that binds it. Such an operator: in how many of its first arguments.
    bound_by: Kind | None = None
    binds: int = 0
    # Whether it reads the row `n` calendar rows later.
    leads: bool = False
    # Running: the float64 values that it carries. Cross-section: its work arrays, beside one for each series.
    memory: int = 0
    # Cross-sections: whether it needs its members sorted, and whether all with a group's key get its result.
    sorts: bool = False
    for_whole_group: bool = False
    # A C++ function that may find the result without the sort, where there are no groups, and says whether it has.
    shortcut: str | None = None

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Node, **settings: Attribute) -> Node:
        return Node(self, args, settings)


class Node:
    """An operator applied to series and settings. Equal terms are one object, so `is` compares whole formulas."""

    __slots__ = ("__weakref__", "args", "attributes", "free", "leads", "op")
    __match_args__ = ("op", "args", "attributes")
    _interned: ClassVar[WeakValueDictionary[object, Node]] = WeakValueDictionary()
    _interning: ClassVar[Lock] = Lock()

    op: Op
    args: tuple[Node, ...]
    attributes: dict[str, Any]
    # The kinds of operator that have yet to bind a variable in it. With any, it has no value of its own.
    free: frozenset[Kind]
    # Whether it, or anything under it, reads a later row.
    leads: bool

    def __new__(cls, op: Op, args: Sequence[Node], settings: dict[str, Any]) -> Node:
        # By repr, as NaN is not equal to itself. By id, so that freeing a deep graph does not recurse through keys.
        key = (op, tuple(map(id, args)), repr(sorted(settings.items())))
        with cls._interning:
            node = cls._interned.get(key)
            if node is None:
                node = cls._interned[key] = super().__new__(cls)
                unbound = [kind for arg in args[op.binds :] for kind in arg.free]
                free = frozenset([op.bound_by] if op.bound_by else unbound)
                leads = op.leads or any(arg.leads for arg in args)
                facts = {"op": op, "args": tuple(args), "attributes": dict(settings), "free": free, "leads": leads}
                for name, value in facts.items():
                    object.__setattr__(node, name, value)
            return node

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("nodes are immutable")

    def __repr__(self) -> str:
        return describe(self)

    @property
    def kind(self) -> Kind:
        return self.op.kind

    @property
    def method(self) -> WindowKernelSpec:
        assert self.op.method is not None
        return self.op.method(**self.attributes)

    @property
    def look_back(self) -> int:
        """How many rows before the current one this operator reads."""
        match self.kind:
            case Kind.WINDOW:
                return int(self.attributes["n"]) - 1
            case Kind.SHIFT if not self.op.leads:
                return int(self.attributes["n"])
        return 0

    @property
    def look_ahead(self) -> int:
        """How many calendar rows after the current one this operator reads."""
        return int(self.attributes["n"]) if self.op.leads else 0

    @property
    def state_rows(self) -> int:
        """The number of float64 values that a recursive operator keeps for each symbol."""
        return self.op.memory

    @property
    def work_arrays(self) -> int:
        """The number of scratch arrays that a cross-section needs, including one for each of its series."""
        return self.op.memory + len(self.series)

    @property
    def series(self) -> tuple[Node, ...]:
        """Its arguments, without a cross-section's groups."""
        return self.args[:-2] if self.kind is Kind.CROSS_SECTION else self.args

    @property
    def compile_time_arguments(self) -> dict[str, Any]:
        """The settings that are arguments, in their order."""
        return {each.name: self.attributes[each.name] for each in self.op.parameters if not each.type.is_series}


def topological(roots: Iterable[Node], inputs: Callable[[Node], Sequence[Node]] = lambda node: node.args) -> list[Node]:
    """Every node under the roots, once, each after its inputs."""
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
    """What an operator evaluates at each row it walks: its arguments' free terms and the series right under them."""
    return topological(args, lambda node: node.args if node.free and node.kind is Kind.POINTWISE else ())


def walked_inputs(node: Node) -> list[Node]:
    """The series that a node reads at other rows."""
    if node.kind not in (Kind.SHIFT, Kind.WINDOW):
        return []
    return [term for term in per_row_terms(node.args) if not term.free and term.kind is not Kind.CONSTANT]


def current_inputs(node: Node) -> list[Node]:
    """The series that a node reads at the current row."""
    if node.kind is Kind.RECURSIVE:
        return [term for term in per_row_terms(node.args) if not term.free]
    if node.kind not in (Kind.SHIFT, Kind.WINDOW):
        return list(node.args)
    return [arg for term in per_row_terms(node.args) if term.kind is Kind.VARIABLE for arg in term.args]


def series_inputs(node: Node) -> list[Node]:
    """A node's inputs that have a value of their own; its free terms count as part of it."""
    return walked_inputs(node) + current_inputs(node)


def reaches(nodes: Iterable[Node]) -> dict[Node, int]:
    """For each series that the nodes walk, the most rows back that one of them reads it."""
    reach: dict[Node, int] = {}
    for node in nodes:
        for series in walked_inputs(node):
            reach[series] = max(reach.get(series, 0), node.look_back)
    return reach


def lookbacks(roots: Iterable[Node], running: int = ALL_ROWS) -> dict[Node, int]:
    """For each series, how many of a symbol's earlier rows it can depend on. A running operator reads `running`."""
    rows: dict[Node, int] = {}
    for node in topological(roots, series_inputs):
        walked = node.look_back + max((rows[series] for series in walked_inputs(node)), default=0)
        own = running if node.kind is Kind.RECURSIVE else 0
        rows[node] = min(ALL_ROWS, max([walked, own, *(rows[series] for series in current_inputs(node))]))
    return rows


def lookaheads(roots: Iterable[Node]) -> dict[Node, int]:
    """For each series that leads, how many later rows of the calendar it can depend on."""
    rows: dict[Node, int] = {}
    for node in topological([root for root in roots if root.leads], lambda node: [a for a in node.args if a.leads]):
        delayed = node.look_back if node.kind is Kind.SHIFT else 0
        rows[node] = max(0, max(rows.get(arg, 0) for arg in node.args) + node.look_ahead - delayed)
    return rows


def describe(node: Node, depth: int = 4) -> str:
    """A node as a formula, cut off below a few levels."""
    match node.kind, node.attributes:
        case [Kind.CONSTANT, {"value": value}]:
            return f"{value:.12g}" if value == value else "missing"
        case [Kind.INPUT, {"column": column, "equals": text}]:
            return f"({column} == {text!r})"
        case [Kind.INPUT, {"column": column, "digit": digit}]:
            return f"(digit {digit} of {column})"
        case [Kind.INPUT, {"column": column}]:
            return str(column)
    if depth == 0:
        return "..."
    args = [describe(arg, depth - 1) for arg in node.series]
    if symbol := node.op.symbol:
        args = [
            f"({text})" if arg.op.symbol and text != "..." else text for arg, text in zip(node.args, args, strict=True)
        ]
        return f" {symbol} ".join(args) if len(args) == 2 else f"{symbol} {args[0]}"
    args += [f"{value:.12g}" for value in node.compile_time_arguments.values()]
    if node.kind is Kind.CROSS_SECTION and node.args[-2].kind is not Kind.CONSTANT:
        args.append(f"by={describe(node.args[-2], depth - 1)}")
    return f"{node.op.name}({', '.join(args)})"
