"""A plan's kernel as C++ for either target.

Only operators' fragments and numbers go into the source. Columns and factors appear as their positions, never by name.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kunbatch.fuse import Group
from kunbatch.ir import Kind, Node, Sums, current_inputs, per_row_terms, topological
from kunbatch.kernels.layout import SHORT_WINDOW
from kunbatch.plan import Kernel, Plan

_SCALARS = {"float32": "float", "float64": "double"}
_SOURCE = """\
using scalar = {scalar};
#include "target.h"
#include "cell.h"
#include "order.h"

FN void cell(const Cell& at) {{
{body}
}}

KERNEL(cell)
"""

# A point in a group's evaluation: which walk, and after how many of its rows. Before any walk it is (0, 0).
Moment = tuple[int, int]


@dataclass
class _Accumulator:
    name: str
    template: str
    lane: str
    args: tuple[Node, ...]
    capacity: int = 0
    rows: int = 0


def render(plan: Plan, kernel: Kernel) -> str:
    writer = _Writer(plan, kernel)
    if not kernel.stores:
        writer.lines.append("if (at.bars.none()) return;")
    for group in kernel.groups:
        writer.group(group)
    return _SOURCE.format(scalar=_SCALARS[plan.precision], body="\n".join(f"  {line}" for line in writer.lines))


def _moments(group: Group) -> dict[Node, Moment]:
    """When each node can be known. A window that takes another's result through now() needs a walk of its own."""
    moments: dict[Node, Moment] = {}
    for node in group:
        ready = max((moments.get(series, (0, 0)) for series in current_inputs(node)), default=(0, 0))
        moments[node] = (ready[0] + 1, node.settings["n"]) if node.kind is Kind.WINDOW else ready
    return moments


def _depth(rows: int) -> str:
    return str(rows) if rows <= SHORT_WINDOW else f"at.at_most({rows})"


def _constant(node: Node) -> str:
    value = float(node.settings["value"])
    return f"constant({value!r})" if math.isfinite(value) else "missing()"


class _Writer:
    def __init__(self, plan: Plan, kernel: Kernel) -> None:
        self.lines: list[str] = []
        self._precision, self._kernel = plan.precision, kernel
        self._inputs = {node: index for index, node in enumerate(plan.inputs)}
        self._values: dict[Node, str] = {}
        self._walkers: dict[Node, str] = {}
        self._accumulators: dict[tuple[str, str, tuple[Node, ...]], _Accumulator] = {}

    def _declare(self, kind: str, prefix: str, value: str) -> str:
        name = f"{prefix}{len(self.lines)}"
        self.lines.append(f"const {kind} {name} = {value};")
        return name

    def group(self, group: Group) -> None:
        """Each result is finished as soon as the walk has gone far enough, which frees its registers."""
        moments = _moments(group)
        walk, walked = 0, 0
        for node in sorted(group, key=moments.__getitem__):
            if moments[node][0] > walk:
                walk, walked = moments[node][0], 0
                self._start_walk([each for each in group if each.kind is Kind.WINDOW and moments[each][0] == walk])
            if moments[node][1] > walked:
                self._walk(walked, moments[node][1])
                walked = moments[node][1]
            # The rest waits for its first reader, so as not to be held through the loops.
            if walk or node in self._kernel.stores or node in self._kernel.writes:
                self._finish(node)

    def _finish(self, node: Node) -> None:
        value = self._value(node)
        if node in self._kernel.stores:
            self.lines.append(f"at.keep({self._kernel.stores[node]}, {value});")
        if node in self._kernel.writes:
            self.lines.append(f"at.output({self._kernel.writes[node]}, {value});")

    def _value(self, root: Node) -> str:
        def unknown_inputs(node: Node) -> list[Node]:
            return [] if node in self._values or node in self._kernel.loads else current_inputs(node)

        for node in topological([root], unknown_inputs):
            if node not in self._values:
                self._values[node] = self._evaluate(node)
        return self._values[root]

    def _evaluate(self, node: Node) -> str:
        if node.kind is Kind.CONSTANT:
            return _constant(node)
        if node in self._kernel.loads:
            code = f"at.panel({self._kernel.loads[node]})(0)"
        elif node.kind is Kind.INPUT:
            code = f"at.input({self._inputs[node]})"
        elif node.kind is Kind.POINTWISE:
            code = node.op.code.format(*(self._values[arg] for arg in node.args))
        elif node.kind is Kind.SHIFT:
            code = f"{self._walker(node.args[0])}({node.reach})"
            if node.reach > SHORT_WINDOW:
                code = f"at.rows_so_far > {node.reach} ? {code} : missing()"
        else:
            code = self._window(node)
        return self._declare("real", "v", code)

    def _walker(self, series: Node) -> str:
        """A function from an age to the series' value on that row."""
        if series not in self._walkers:
            if series in self._kernel.loads:
                self._walkers[series] = self._declare("Stored", "x", f"at.panel({self._kernel.loads[series]})")
            else:
                self._walkers[series] = self._declare("auto", "x", self._custom_walker(series))
        return self._walkers[series]

    def _custom_walker(self, series: Node) -> str:
        names: dict[Node, str] = {}
        body = []
        for term in per_row_terms([series]):
            if term.kind is Kind.CONSTANT:
                code = _constant(term)
            elif term.kind is Kind.VARIABLE:
                code = self._value(term.args[0]) if term.args else "real(age)"
            elif term.free:
                code = term.op.code.format(*(names[arg] for arg in term.args))
            else:
                code = f"{self._walker(term)}(age)"
            names[term] = f"t{len(names)}"
            body.append(f"    const real {names[term]} = {code};\n")
        result = f"only_if(history > real(age), {names[series]})"
        return f"[=, history = at.history](int age) {{\n{''.join(body)}    return {result};\n  }}"

    def _accumulator(self, node: Node, *, counting: bool = False) -> _Accumulator:
        """The one that a window reads. All windows of a walk that name it over the same series share it."""
        method = node.method
        template = "Count" if counting else method.accumulator or "Count"
        wide = template != "Count" and self._precision == "float32" and method.in_float64(node.settings["n"])
        key = template, "wide" if wide else "real", node.args
        return self._accumulators.setdefault(key, _Accumulator(f"a{len(self.lines)}_{len(self._accumulators)}", *key))

    def _start_walk(self, windows: Sequence[Node]) -> None:
        self._accumulators = {}
        for node in windows:
            reducing = self._accumulator(node)
            reducing.capacity = max(reducing.capacity, node.method.capacity)
            for each in (reducing, self._accumulator(node, counting=True)):
                each.rows = max(each.rows, node.settings["n"])
        for each in self._accumulators.values():
            current = ", ".join(f"{self._walker(arg)}(0)" for arg in each.args)
            size = f", {each.capacity}" if each.capacity else ""
            self.lines.append(f"{each.template}<{each.lane}{size}> {each.name}({current});")

    def _walk(self, start: int, end: int) -> None:
        active = [each for each in self._accumulators.values() if each.rows >= end]
        rows = {arg: self._walkers[arg] for each in active for arg in each.args}
        self.lines.append(f"UNROLL_WALK for (int age = {start}; age < {_depth(end)}; age++) {{")
        self.lines += [f"  const real {walker}_row = {walker}(age);" for walker in rows.values()]
        self.lines += [
            f"  {each.name}.add(age, {', '.join(f'{rows[arg]}_row' for arg in each.args)});" for each in active
        ]
        self.lines.append("}")

    def _window(self, node: Node) -> str:
        method, settings, accumulator = node.method, node.settings, self._accumulator(node)
        count = f"{self._accumulator(node, counting=True).name}.values"
        shape = f"{settings['n']}, {_depth(settings['n'])}, {settings['needed']}, {float(method.setting)!r}"
        window = self._declare("Window", "w", f"{{{count}, at.history, {shape}}}")
        rows = ", ".join(self._walkers[arg] for arg in node.args)
        if method.accumulator is None:
            return f"{window}.checked({method.result}({window}, {rows}))"

        result = f"real({accumulator.name}.{method.result}({window}))"
        if self._precision == "float32" and accumulator.lane == "real" and method.sums is not Sums.NONE:
            result = self._declare("real", "r", result)
            fits = f"{accumulator.name}.squares_fit()" if method.sums is Sums.SQUARES else f"present(finite({result}))"
            wide = f"{method.accumulator}<wide>"
            result = f"rescued<{wide}, &{wide}::{method.result}>({result}, {fits}, {window}, {rows})"
        return f"{window}.checked({result})"
