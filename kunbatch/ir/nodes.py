"""The graph: operators, and the immutable, interned nodes that apply them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any
from weakref import ref

from kunbatch.ir.specs import (
    CrossSectionSpec,
    Kind,
    Parameter,
    ParameterType,
    PointwiseSpec,
    RecursiveSpec,
    Spec,
    WindowSpec,
)
from kunbatch.ir.window_kernel import WindowKernelSpec

# The value of a node's attribute: a compile-time argument, a constant's value or a column's name.
Attribute = int | float | str
# The value of `Node.unbound` for an expression that has a value of its own.
_BOUND: frozenset[Kind] = frozenset()


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operator. The decorators in `ops.declare` create operators, and calling an operator builds a node.

    Properties such as `window` return `spec`, typed as that kind's spec class. Use each property only on operators of
    its kind.
    """

    name: str
    spec: Spec
    parameters: tuple[Parameter, ...] = ()
    # The description that `kunbatch ops` prints.
    doc: str = ""
    # The symbol that formulas use in place of the name, such as "+".
    symbol: str | None = None
    # The reference: the decorated Python function, which computes the operator in float64.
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

    @cached_property
    def leads(self) -> bool:
        """Whether the operator reads a later row."""
        return self.spec.leads

    @property
    def pointwise(self) -> PointwiseSpec:
        assert isinstance(self.spec, PointwiseSpec), self
        return self.spec

    @cached_property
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


class _NodeTable:
    """Weak references to all nodes, by what they compute.

    A WeakValueDictionary would run Python code for each node that is added or freed, which doubles the cost of a node.
    This table drops its dead references in one sweep, whenever it has doubled in size.
    """

    _FEWEST_TO_SWEEP = 1000

    def __init__(self) -> None:
        self.lock = Lock()
        self.references: dict[object, ref[Node]] = {}
        self._sweep_at = self._FEWEST_TO_SWEEP

    def add(self, key: object, node: Node) -> None:
        self.references[key] = ref(node)
        if len(self.references) > self._sweep_at:
            self.references = {key: reference for key, reference in self.references.items() if reference()}
            self._sweep_at = 2 * len(self.references) + self._FEWEST_TO_SWEEP


_INTERNED = _NodeTable()


class Node:
    """An operator applied to series and attributes.

    Nodes are interned: equal expressions are the same object, so `is` compares whole formulas.
    """

    __slots__ = ("__weakref__", "args", "attributes", "leads", "op", "unbound")
    __match_args__ = ("op", "args", "attributes")

    op: Op
    # The nodes that this node reads. For a cross-section, these are `series`, `group_start` and `group_place`.
    args: tuple[Node, ...]
    # The node's compile-time values, such as a window's length. The keys are part of stored fingerprints, so renaming
    # one would restate every output.
    attributes: dict[str, Any]
    # The kinds of operator that must still enclose this expression to give its variables a value. For example,
    # `x - now(x)` must be inside a window. If the set is not empty, the expression is unbound: it has no value of its
    # own, and is evaluated inside the enclosing operator.
    unbound: frozenset[Kind]
    # Whether this node, or any node that it depends on, reads a later row.
    leads: bool

    def __new__(cls, op: Op, args: Sequence[Node], attributes: dict[str, Any]) -> Node:
        # Arguments are compared by id, so that a key keeps no node alive.
        key: tuple[object, ...] = (op, *map(id, args))
        if attributes:
            for name in sorted(attributes):
                value = attributes[name]
                # Any value but an int is compared by repr, because 1.0 equals 1, -0.0 equals 0.0, and NaN is not equal
                # to itself.
                key += (name, value if type(value) is int else repr(value))
        with _INTERNED.lock:
            reference = _INTERNED.references.get(key)
            if reference and (node := reference()):
                return node
            spec = op.spec
            leads = spec.leads
            unbound = _BOUND
            for position, arg in enumerate(args):
                leads = leads or arg.leads
                if arg.unbound and position >= spec.binds:
                    unbound |= arg.unbound
            node = object.__new__(cls)
            initialise = object.__setattr__
            initialise(node, "op", op)
            initialise(node, "args", tuple(args))
            initialise(node, "attributes", dict(attributes))
            initialise(node, "unbound", frozenset([spec.bound_by]) if spec.bound_by else unbound)
            initialise(node, "leads", leads)
            # This comes last, so that an interrupt cannot leave a half-built node in the table.
            _INTERNED.add(key, node)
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
        return {name: self.attributes[name] for name in names if name in self.attributes}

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
        return self.op.window.kernel(series=len(self.args), **self.attributes)

    @property
    def min_periods(self) -> int:
        """The number of present values that a window requires. With fewer, its result is missing."""
        return int(self.attributes["min_count"])

    @property
    def state_rows(self) -> int:
        """The number of float64 values that a recursive operator keeps for each symbol."""
        return self.op.recursive.state_size

    @property
    def weight_parameter(self) -> Parameter | None:
        """The parameter that takes the last series as a weight, or None if the node has no weight."""
        declared = [parameter for parameter in self.op.parameters if parameter.type.is_series]
        if not declared or declared[-1].type is not ParameterType.WEIGHT:
            return None
        is_left_out = declared[-1].is_extra and len(self.series) < len(declared)
        return None if is_left_out else declared[-1]

    @property
    def cross_section_function(self) -> str:
        """The name of the C++ function that computes a cross-section."""
        function = self.op.cross_section.function
        weight = self.weight_parameter
        return f"weighted_{function}" if weight and weight.is_extra else function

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
        return int(self.attributes["min_count"])


def describe(node: Node, depth: int = 4) -> str:
    """Return a node as the text of a formula, with "..." for everything more than `depth` levels down."""
    match node.kind, node.attributes:
        case [Kind.CONSTANT, {"value": value}]:
            return "missing" if math.isnan(value) else f"{value:.12g}"
        case [Kind.INPUT, {"period_lag": lag, **others}]:
            return f"period_lag({describe(node.op(**others))}, {lag})"
        case [Kind.INPUT, {"column": column, "date_part": part}]:
            return f"(part {part} of {column})"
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
    for name, value in node.compile_time_arguments.items():
        args.append(f"{name}={value:.12g}" if name == "halflife" else f"{value:.12g}")
    if node.kind is Kind.CROSS_SECTION and node.is_grouped:
        args.append(f"by={describe(node.group_start, depth - 1)}")
    return f"{node.op.name}({', '.join(args)})"


def _describe_operand(node: Node, depth: int) -> str:
    text = describe(node, depth)
    return f"({text})" if node.op.symbol and text != "..." else text
