"""The body of a kernel with one thread or lane per cell: pointwise operators, shifts, and windows that share walks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kunbatch.codegen.expressions import TermWriter
from kunbatch.codegen.layout import SHORT_WINDOW
from kunbatch.ir.nodes import Kind, Node, Sums, current_inputs
from kunbatch.passes.fusion import Group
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
    # Whether every window that reads it needs all its rows.
    whole: bool = True


def _moments(group: Group) -> dict[Node, Moment]:
    """When each node can be known. A window that takes another's result through now() needs a walk of its own."""
    moments: dict[Node, Moment] = {}
    for node in group:
        ready = max((moments.get(series, (0, 0)) for series in current_inputs(node)), default=(0, 0))
        moments[node] = (ready[0] + 1, node.attributes["n"]) if node.kind is Kind.WINDOW else ready
    return moments


def _depth(rows: int) -> str:
    return str(rows) if rows <= SHORT_WINDOW else f"at.at_most({rows})"


def _is_whole(node: Node) -> bool:
    return bool(node.attributes["needed"] == node.attributes["n"] <= SHORT_WINDOW)


def cell_parts(plan: Plan, kernel: Kernel) -> list[list[str]]:
    """The statements of each group that walks, and of the other groups together. No part needs another."""
    walking = [group for group in kernel.groups if any(node.kind is Kind.WINDOW for node in group)]
    others = [group for group in kernel.groups if all(node.kind is not Kind.WINDOW for node in group)]
    return [_PartWriter(plan, kernel).write(groups) for groups in [others, *([each] for each in walking)] if groups]


class _PartWriter(TermWriter):
    def __init__(self, plan: Plan, kernel: Kernel) -> None:
        super().__init__(plan, kernel)
        self._walkers: dict[Node, str] = {}
        self._accumulators: dict[tuple[str, str, tuple[Node, ...]], _Accumulator] = {}
        self._newest: dict[tuple[Node, ...], str] = {}
        self._wanted = "at.bars.some()" if plan.needs_only_bars(kernel) else "at.is_listed()"

    def write(self, groups: Sequence[Group]) -> list[str]:
        if self._plan.needs_only_bars(self._kernel):
            self.lines.append("if (at.bars.none()) return;")
        for group in groups:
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
        code = f"{self._walker(node.args[0])}({node.look_back - node.look_ahead})"
        if node.look_ahead:
            return f"at.rows_after > {node.look_ahead - 1} ? {code} : missing()"
        return f"at.rows_so_far > {node.look_back} ? {code} : missing()" if node.look_back > SHORT_WINDOW else code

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

    def _accumulator(self, node: Node, template: str, *, wide: bool = False) -> _Accumulator:
        """All windows of a walk that name it over the same series share it."""
        key = template, "wide" if wide else "real", node.args
        return self._accumulators.setdefault(key, _Accumulator(f"a{len(self.lines)}_{len(self._accumulators)}", *key))

    def _reducing(self, node: Node) -> _Accumulator:
        wide = self._plan.precision == "float32" and node.method.in_float64(node.attributes["n"])
        return self._accumulator(node, node.method.accumulator or "Count", wide=wide and bool(node.method.accumulator))

    def _counting(self, node: Node) -> _Accumulator:
        return self._accumulator(node, "Unbroken" if _is_whole(node) else "Count")

    def _start_walk(self, windows: Sequence[Node]) -> None:
        self._accumulators = {}
        for node in windows:
            reducing = self._reducing(node)
            reducing.capacity = max(reducing.capacity, node.method.capacity)
            for each in (reducing, self._counting(node)):
                each.rows, each.whole = max(each.rows, node.attributes["n"]), each.whole and _is_whole(node)

        for args in dict.fromkeys(node.args for node in windows):
            depth = max(
                (node.attributes["n"] for node in windows if node.args == args and not _is_whole(node)), default=1
            )
            rows = ", ".join(map(self._walker, args))
            self._newest[args] = self._declare("Newest", "n", f"{{{self._wanted}, {_depth(depth)}, {rows}}}")
        for each in self._accumulators.values():
            newest = ", ".join(f"{self._newest[each.args]}.{member}" for member in "xy"[: len(each.args)])
            size = f", {each.capacity}" if each.capacity else ""
            self.lines.append(f"{each.template}<{each.lane}{size}> {each.name}({newest});")

    def _walk(self, start: int, end: int) -> None:
        active = [each for each in self._accumulators.values() if each.rows >= end]
        rows = {arg: self._walkers[arg] for each in active for arg in each.args}
        self.lines.append(f"UNROLL_WALK for (int age = {start}; age < {_depth(end)}; age++) {{")
        self.lines += [f"  const real {walker}_row = {walker}(age);" for walker in rows.values()]
        for each in active:
            values = ", ".join(f"{rows[arg]}_row" for arg in each.args)
            self.lines.append(f"  {each.name}.add({'AllRows' if each.whole else 'PresentRows'}{{}}, age, {values});")
        self.lines.append("}")

    def _coverage(self, node: Node) -> tuple[str, str]:
        """Its count of values, and whether they are enough. Where nothing reads a count, the compiler drops it."""
        counting, length, needed = self._counting(node).name, node.attributes["n"], node.attributes["needed"]
        if _is_whole(node):
            return f"real({length})", f"{counting}.holds()"
        enough = (
            f"{self._newest[node.args]}.within({length})" if needed == 1 else f"({counting}.values >= real({needed}))"
        )
        return f"{counting}.values", enough

    def _window(self, node: Node) -> str:
        method, length, accumulator = node.method, node.attributes["n"], self._reducing(node)
        count, enough = self._coverage(node)
        cell = f"{count}, at.history, {self._walkers[node.args[0]]}(0), mask({self._wanted} & {enough})"
        window = self._declare("Window", "w", f"{{{cell}, {length}, {_depth(length)}, {float(method.setting)!r}}}")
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
