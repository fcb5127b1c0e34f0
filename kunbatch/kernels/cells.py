"""The body of a kernel with one thread or lane per cell: pointwise operators, shifts, and windows that share walks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kunbatch.fuse import Group
from kunbatch.ir import Kind, Node, Sums, current_inputs
from kunbatch.kernels.layout import SHORT_WINDOW
from kunbatch.kernels.terms import TermWriter
from kunbatch.plan import Kernel, Plan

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


def _moments(group: Group) -> dict[Node, Moment]:
    """When each node can be known. A window that takes another's result through now() needs a walk of its own."""
    moments: dict[Node, Moment] = {}
    for node in group:
        ready = max((moments.get(series, (0, 0)) for series in current_inputs(node)), default=(0, 0))
        moments[node] = (ready[0] + 1, node.settings["n"]) if node.kind is Kind.WINDOW else ready
    return moments


def _depth(rows: int) -> str:
    return str(rows) if rows <= SHORT_WINDOW else f"at.at_most({rows})"


class CellWriter(TermWriter):
    def __init__(self, plan: Plan, kernel: Kernel) -> None:
        super().__init__(plan, kernel)
        self._walkers: dict[Node, str] = {}
        self._accumulators: dict[tuple[str, str, tuple[Node, ...]], _Accumulator] = {}

    def write(self) -> list[str]:
        if self._plan.needs_only_bars(self._kernel):
            self.lines.append("if (at.bars.none()) return;")
        for group in self._kernel.groups:
            self._group(group)
        return self.lines

    def _group(self, group: Group) -> None:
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
            if walk or self.leaves(node):
                self.finish(node)

    def _operate(self, node: Node) -> str:
        if node.kind is Kind.WINDOW:
            return self._window(node)
        code = f"{self._walker(node.args[0])}({node.reach - node.ahead})"
        if node.ahead:
            return f"at.rows_after > {node.ahead - 1} ? {code} : missing()"
        return f"at.rows_so_far > {node.reach} ? {code} : missing()" if node.reach > SHORT_WINDOW else code

    def _walker(self, series: Node) -> str:
        """A function from an age to the series' value on that row."""
        if series not in self._walkers:
            if series in self._kernel.panels.loads:
                self._walkers[series] = self._declare("Stored", "x", f"at.panel({self._kernel.panels.loads[series]})")
            else:
                self._walkers[series] = self._declare("auto", "x", self._custom_walker(series))
        return self._walkers[series]

    def _custom_walker(self, series: Node) -> str:
        def variable(term: Node) -> str:
            return self.value(term.args[0]) if term.args else "real(age)"

        names: dict[Node, str] = {}
        body = self._free_terms([series], names, lambda term: f"{self._walker(term)}(age)", variable)
        body.append(f"return only_if(history > real(age), {names[series]});")
        return "\n    ".join(["[=, history = at.history](int age) {", *body]) + "\n  }"

    def _accumulator(self, node: Node, *, counting: bool = False) -> _Accumulator:
        """The one that a window reads. All windows of a walk that name it over the same series share it."""
        method = node.method
        template = "Count" if counting else method.accumulator or "Count"
        wide = template != "Count" and self._plan.precision == "float32" and method.in_float64(node.settings["n"])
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
        if self._plan.precision == "float32" and accumulator.lane == "real" and method.sums is not Sums.NONE:
            result = self._declare("real", "r", result)
            fits = f"{accumulator.name}.squares_fit()" if method.sums is Sums.SQUARES else f"present(finite({result}))"
            wide = f"{method.accumulator}<wide>"
            result = f"rescued<{wide}, &{wide}::{method.result}>({result}, {fits}, {window}, {rows})"
        return f"{window}.checked({result})"
