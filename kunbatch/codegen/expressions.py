"""C++ statements for the series at one cell: where each comes from, and where each goes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import count

from kunbatch.ir.nodes import Kind, Node, current_inputs, per_row_terms, topological
from kunbatch.plan import Kernel, Plan


def literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else "INFINITE" if math.isinf(value) else "NOT_A_NUMBER"


def call(node: Node, *first: object) -> str:
    """The operator's function, on these arguments and then its settings."""
    return f"{node.op.code}({', '.join([*map(str, first), *map(literal, node.compile_time_arguments.values())])})"


def _constant(node: Node) -> str:
    return f"constant({literal(float(node.attributes['value']))})"


class TermWriter:
    """A subclass writes the operators that read other rows."""

    def __init__(self, plan: Plan, kernel: Kernel) -> None:
        self.lines: list[str] = []
        self._plan, self._kernel = plan, kernel
        self._columns = {node: index for index, node in enumerate(plan.inputs + plan.calendar_inputs)} | {
            **kernel.columns.loads
        }
        self._values: dict[Node, str] = {}
        self._numbers = count()

    def _operate(self, node: Node) -> str:
        raise NotImplementedError

    def _declare(self, kind: str, prefix: str, value: str) -> str:
        name = f"{prefix}{next(self._numbers)}"
        self.lines.append(f"const {kind} {name} = {value};")
        return name

    def leaves(self, node: Node) -> list[tuple[str, int]]:
        """The methods of Cell that take a series out of the kernel, each with its place."""
        kernel, output = self._kernel, "report" if self._plan.per_cell else "output"
        exits = (("keep", kernel.panels.stores), ("put", kernel.columns.stores), (output, kernel.writes))
        return [(method, places[node]) for method, places in exits if node in places]

    def finish(self, node: Node) -> None:
        value = self.value(node)
        self.lines += [f"at.{method}({place}, {value});" for method, place in self.leaves(node)]

    def value(self, root: Node) -> str:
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
            code = f"at.panel({self._kernel.panels.loads[node]})(0)"
        elif node in self._columns:
            code = f"at.{'clock' if node.kind is Kind.CALENDAR else 'column'}({self._columns[node]})"
        elif node.kind is Kind.POINTWISE:
            code = node.op.code.format(*(self._values[arg] for arg in node.args))
        else:
            code = self._operate(node)
        return self._declare("real", "v", code)

    def _free_terms(
        self,
        args: Sequence[Node],
        names: dict[Node, str],
        series: Callable[[Node], str],
        variable: Callable[[Node], str],
    ) -> list[str]:
        """Statements for arguments that may hold variables, with each term's name left in `names`."""
        lines = []
        for term in per_row_terms(args):
            if term.kind is Kind.CONSTANT:
                code = _constant(term)
            elif term.kind is Kind.VARIABLE:
                code = variable(term)
            else:
                code = term.op.code.format(*(names[arg] for arg in term.args)) if term.free else series(term)
            names[term] = f"t{next(self._numbers)}"
            lines.append(f"const real {names[term]} = {code};")
        return lines
