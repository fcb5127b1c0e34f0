"""The graph: operators, and the immutable, interned nodes that apply them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from threading import Lock
from typing import Any, ClassVar
from weakref import WeakValueDictionary

Setting = int | float | str


class Kind(Enum):
    CONSTANT = auto()
    INPUT = auto()
    POINTWISE = auto()
    # now() and age(), which only mean something while a window is walked.
    VARIABLE = auto()
    # Reads one earlier row.
    SHIFT = auto()
    # Reduces the last rows, and binds the variables in its arguments.
    WINDOW = auto()


class Slot(Enum):
    """What an argument is. All but a series are baked into the kernel, with this type whatever their literal's."""

    SERIES = "a series"
    LENGTH = "a window length"
    LAG = "a lag"
    COUNT = "a count"
    SHARE = "a quantile"


@dataclass(frozen=True)
class Parameter:
    name: str
    slot: Slot
    default: int | None = None


class Sums(Enum):
    """What an accumulator adds up, which decides the precision that it needs."""

    NONE = auto()
    LINEAR = auto()
    SQUARES = auto()
    FLOAT64 = auto()


# Centred sums lose up to n * n / 4 last digits when the newest value is a spike: in float32, 6e-5 at this length.
_LONGEST_FLOAT32_SUM = 64


@dataclass(frozen=True)
class Method:
    """How a kernel reduces a window: `result` is a method of `accumulator`, or without one a function of the rows."""

    accumulator: str | None
    result: str
    sums: Sums = Sums.NONE
    # The one constant besides the length that the result may read, and how many values the accumulator keeps.
    setting: float = 0
    capacity: int = 0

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
    # Pointwise: a C++ expression over {0}, {1}, ...
    code: str = ""
    # Windows, both from the node's settings: the kernel's method, and the fewest values that give a result.
    method: Callable[..., Method] | None = None
    fewest: Callable[..., int] | None = None

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Node, **settings: Setting) -> Node:
        return Node(self, args, settings)


class Node:
    """An operator applied to series and settings. Equal terms are one object, so `is` compares whole formulas."""

    __slots__ = ("__weakref__", "args", "free", "op", "settings")
    __match_args__ = ("op", "args", "settings")
    _interned: ClassVar[WeakValueDictionary[object, Node]] = WeakValueDictionary()
    _interning: ClassVar[Lock] = Lock()

    op: Op
    args: tuple[Node, ...]
    settings: dict[str, Any]
    # Holds a now() or age() that no window binds yet, so it has no value of its own.
    free: bool

    def __new__(cls, op: Op, args: Sequence[Node], settings: dict[str, Any]) -> Node:
        # By repr, as NaN is not equal to itself. By id, so that freeing a deep graph does not recurse through keys.
        key = (op, tuple(map(id, args)), repr(sorted(settings.items())))
        with cls._interning:
            node = cls._interned.get(key)
            if node is None:
                node = cls._interned[key] = super().__new__(cls)
                free = op.kind is Kind.VARIABLE or (op.kind is not Kind.WINDOW and any(arg.free for arg in args))
                for name, value in (("op", op), ("args", tuple(args)), ("settings", dict(settings)), ("free", free)):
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
    def method(self) -> Method:
        assert self.op.method is not None
        return self.op.method(**self.settings)

    @property
    def reach(self) -> int:
        """How many rows before the current one this operator reads."""
        match self.kind:
            case Kind.WINDOW:
                return int(self.settings["n"]) - 1
            case Kind.SHIFT:
                return int(self.settings["n"])
        return 0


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
    """What a window evaluates at each row that it walks: its arguments' free terms and the series right under them."""
    return topological(args, lambda node: node.args if node.free and node.kind is Kind.POINTWISE else ())


def walked_inputs(node: Node) -> list[Node]:
    """The series that a node reads at earlier rows."""
    if node.kind not in (Kind.SHIFT, Kind.WINDOW):
        return []
    return [term for term in per_row_terms(node.args) if not term.free and term.kind is not Kind.CONSTANT]


def current_inputs(node: Node) -> list[Node]:
    """The series that a node reads at the current row."""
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
            reach[series] = max(reach.get(series, 0), node.reach)
    return reach


def lookbacks(roots: Iterable[Node]) -> dict[Node, int]:
    """For each series, how many earlier rows of input its value can depend on."""
    rows: dict[Node, int] = {}
    for node in topological(roots, series_inputs):
        walked = node.reach + max((rows[series] for series in walked_inputs(node)), default=0)
        rows[node] = max([walked, *(rows[series] for series in current_inputs(node))])
    return rows


def describe(node: Node, depth: int = 4) -> str:
    """A node as a formula, cut off below a few levels."""
    match node.kind, node.settings:
        case Kind.CONSTANT, {"value": value}:
            return f"{value:.12g}" if value == value else "missing"
        case Kind.INPUT, {"column": column, "equals": text}:
            return f"({column} == {text!r})"
        case Kind.INPUT, {"column": column}:
            return str(column)
    if depth == 0:
        return "..."
    args = [describe(arg, depth - 1) for arg in node.args]
    if symbol := node.op.symbol:
        args = [
            f"({text})" if arg.op.symbol and text != "..." else text for arg, text in zip(node.args, args, strict=True)
        ]
        return f" {symbol} ".join(args) if len(args) == 2 else f"{symbol} {args[0]}"
    baked = [str(node.settings[each.name]) for each in node.op.parameters if each.slot is not Slot.SERIES]
    return f"{node.op.name}({', '.join(args + baked)})"
