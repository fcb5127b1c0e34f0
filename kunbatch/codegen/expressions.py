"""Writes the C++ statements that load, compute and store the series at one cell."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from textwrap import indent

from kunbatch.ir.analysis import current_inputs, per_row_terms, topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.plan import Kernel, Plan


def literal(value: float) -> str:
    """Return a number as a C++ literal or named constant. Negative infinity never occurs."""
    if math.isnan(value):
        return "NOT_A_NUMBER"
    if math.isinf(value):
        return "INFINITE"
    return repr(value)


def call(node: Node, *first: object) -> str:
    """Return a C++ call to a recursive operator.

    The call passes `first`, followed by the node's compile-time arguments.
    """
    arguments = [*map(str, first), *map(literal, node.compile_time_arguments.values())]
    return f"{node.op.recursive.function}({', '.join(arguments)})"


def indented(lines: Iterable[str]) -> str:
    """Return C++ statements as one text, indented by one level."""
    return indent("\n".join(lines), "  ")


def braced(head: str, lines: Iterable[str]) -> str:
    """Return a C++ block of statements, preceded by `head`."""
    return f"{head} {{\n{indented(lines)}\n}}"


def readable_columns(plan: Plan, kernel: Kernel) -> dict[Node, int]:
    """Return the column number of each series that a kernel can read from a column."""
    return {node: index for index, node in enumerate(plan.inputs + plan.calendar_inputs)} | dict(kernel.columns.loads)


def _constant(node: Node) -> str:
    return f"constant({literal(float(node.attributes['value']))})"


class TermWriter:
    """Collects in `lines` the C++ statements for one cell of a kernel, computing each series only once.

    This class writes constants, loads, stores and pointwise operators. A subclass writes the operators that read other
    rows. In the generated code, `at` is the current `Cell`.
    """

    def __init__(self, plan: Plan, kernel: Kernel) -> None:
        self.lines: list[str] = []
        # The number of those statements that store a value for a bar, in a column or an output.
        self.column_stores = 0
        self._plan = plan
        self._kernel = kernel
        self._columns = readable_columns(plan, kernel)
        # The C++ variable or literal that holds each series computed so far.
        self._values: dict[Node, str] = {}
        self._numbers = count()

    def _operator_expression(self, node: Node) -> str:
        """Return the C++ expression for an operator that reads other rows."""
        raise NotImplementedError

    def _pointwise_expression(self, node: Node) -> str:
        """Return the C++ expression for a pointwise operator whose arguments have been computed."""
        return node.op.pointwise.expression.format(*(self._values[arg] for arg in node.args))

    def _panel(self, series: Node) -> str:
        """Return the C++ that reads a series' panel by age."""
        return f"at.panel({self._kernel.panels.loads[series]})"

    def _current_row(self, series: Node) -> str:
        """Return the C++ that loads the cell's own value from a series' panel."""
        return f"{self._panel(series)}(0)"

    def _declare(self, cpp_type: str, prefix: str, value: str) -> str:
        """Add a statement that declares a new C++ variable, and return the variable's name."""
        name = f"{prefix}{next(self._numbers)}"
        self.lines.append(f"const {cpp_type} {name} = {value};")
        return name

    def destinations(self, node: Node) -> list[tuple[str, int]]:
        """Return where the kernel stores a series, as pairs of a `Cell` method and the number of a buffer."""
        output_method = "report" if self._plan.per_cell else "output"
        buffers_by_method = {
            "keep": self._kernel.panels.stores,
            "put": self._kernel.columns.stores,
            output_method: self._kernel.writes,
        }
        return [(method, buffers[node]) for method, buffers in buffers_by_method.items() if node in buffers]

    def finish(self, node: Node) -> None:
        """Add the statements that compute a node and store it in all its destinations."""
        value = self.value(node)
        for method, buffer in self.destinations(node):
            self.lines.append(f"at.{method}({buffer}, {value});")
            if method in ("put", "output"):
                self.column_stores += 1

    def value(self, root: Node) -> str:
        """Return the C++ name or literal for a node's value, and add the statements that compute it if necessary."""

        def unknown_inputs(node: Node) -> list[Node]:
            known = node in self._values or node in self._kernel.panels.loads or node in self._columns
            return [] if known else current_inputs(node)

        for node in topological([root], unknown_inputs):
            if node not in self._values:
                self._values[node] = self._evaluate(node)
        return self._values[root]

    def _evaluate(self, node: Node) -> str:
        if node.kind is Kind.CONSTANT:
            return _constant(node)
        if node in self._kernel.panels.loads:
            code = self._current_row(node)
        elif node in self._columns:
            method = "calendar_input" if node.kind is Kind.CALENDAR else "column"
            code = f"at.{method}({self._columns[node]})"
        elif node.kind is Kind.POINTWISE:
            code = self._pointwise_expression(node)
        else:
            code = self._operator_expression(node)
        return self._declare("real", "v", code)

    def _unbound_terms(
        self,
        args: Sequence[Node],
        names: dict[Node, str],
        series: Callable[[Node], str],
        variable: Callable[[Node], str],
    ) -> list[str]:
        """Return the statements that evaluate an operator's arguments, which may use now(), age() or prev().

        The callback `series` returns the C++ that reads an ordinary series. The callback `variable` does the same for a
        variable such as prev(). The C++ name of every term is added to `names`.
        """
        lines = []
        for term in per_row_terms(args):
            if term.kind is Kind.CONSTANT:
                code = _constant(term)
            elif term.kind is Kind.VARIABLE:
                code = variable(term)
            elif term.unbound:
                code = term.op.pointwise.expression.format(*(names[arg] for arg in term.args))
            else:
                code = series(term)
            names[term] = f"t{next(self._numbers)}"
            lines.append(f"const real {names[term]} = {code};")
        return lines
