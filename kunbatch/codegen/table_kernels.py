"""The tasks of the kernels that go by a table: cross-sections and long windows.

Tasks that differ only in their numbers share their code. Written out, 300 of them take NVRTC half a minute. The numbers
are not in the source at all, so most stages of a plan, and most configs, share their kernels too.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.expressions import call, literal
from kunbatch.ir.nodes import Kind, Node, Sums
from kunbatch.passes.fusion import Group, KernelKind
from kunbatch.plan import Kernel, Plan

TABLED = (KernelKind.TIMES, KernelKind.BLOCKS, KernelKind.STRETCHES)
_POWERS = {Sums.NONE: 0, Sums.LINEAR: 1, Sums.SQUARES: 2, Sums.FLOAT64: 4}


def tabulate(plan: Plan, kernel: Kernel) -> tuple[list[tuple[str, ...]], NDArray[np.int32]]:
    """The statements of each case; and for each task its case, and then its numbers."""
    write = {KernelKind.TIMES: _Task.section, KernelKind.BLOCKS: _Task.scan, KernelKind.STRETCHES: _Task.in_order}[
        kernel.kind
    ]
    tasks = [_Task(plan, kernel) for _ in kernel.groups]
    statements = [tuple(write(task, group)) for task, group in zip(tasks, kernel.groups, strict=True)]
    cases = sorted(set(statements))
    table = np.zeros((len(tasks), 1 + max(len(task.numbers) for task in tasks)), np.int32)
    for row, task, lines in zip(table, tasks, statements, strict=True):
        row[: 1 + len(task.numbers)] = cases.index(lines), *task.numbers
    return cases, table


class _Task:
    """A group's statements, and the numbers that they find in `own`."""

    def __init__(self, plan: Plan, kernel: Kernel) -> None:
        self._plan, self._kernel = plan, kernel
        self.numbers: list[int] = []

    def _listed(self, number: int) -> str:
        self.numbers.append(number)
        return f"own[{len(self.numbers)}]"

    def _column(self, series: Node) -> str:
        if series.kind is Kind.CONSTANT:
            return f"Column(scalar({literal(series.attributes['value'])}))"
        number = self._plan.inputs.index(series) if series.kind is Kind.INPUT else self._kernel.columns.loads[series]
        return f"row.column({self._listed(number)})"

    def _result(self, node: Node) -> str:
        return f"row.result({self._listed(self._kernel.columns.stores[node])}, {node.attributes['needed']})"

    def _sections(self, nodes: Sequence[Node]) -> list[str]:
        return [f"{call(node, 's', self._result(node))};" for node in nodes]

    def section(self, group: Group) -> list[str]:
        *series, start, place = map(self._column, group[0].args)
        lines = ["const Row row(chunk, item);", f"const Column series[] = {{{', '.join(series)}}};"]
        members = [f"Section s(row, scratch, series, {len(series)}, {start}, {place});"]
        # Sums come first, so that they run in symbol order whether or not another factor wants the members sorted.
        sorting = [node for node in group if node.op.sorts]
        if summing := [node for node in group if not node.op.sorts]:
            lines, members = [*lines, *members, *self._sections(summing)], []
        if len(sorting) == 1 and (node := sorting[0]).op.shortcut and node.args[-1].kind is Kind.CONSTANT:
            lines.append(
                f"if ({node.op.shortcut}(row, {'s.' * bool(summing)}scratch, series[0], {self._result(node)})) break;"
            )
        return [*lines, *members, "s.sort();", *self._sections(sorting)] if sorting else lines

    def _panels(self, node: Node) -> list[str]:
        return [self._listed(self._kernel.panels.loads[arg]) for arg in node.args]

    def _ending(self, node: Node) -> str:
        return f"{self._listed(self._kernel.panels.stores[node])}, {self._listed(node.attributes['needed'])}"

    def scan(self, group: Group) -> list[str]:
        methods = [node.method for node in group]
        powers, timed = max(_POWERS[each.sums] for each in methods), any(each.timed for each in methods)
        results = [
            f"  at.keep({self._ending(node)}, {float(method.setting)!r}, "
            f"[&](const Window& w) {{ return sums.{method.result}(w); }});"
            for node, method in zip(group, methods, strict=True)
        ]
        return [
            f"const Stretch stretch(chunk, symbol, step, {self._listed(group[0].attributes['n'])});",
            f"using S = Summary<{methods[0].accumulator}<wide>, {powers}, {str(timed).lower()}>;",
            "scan<S>(stretch, [&](const auto& sums, const Ending& at) {",
            *results,
            f"}}, {', '.join(f'stretch.panel({panel})' for panel in self._panels(group[0]))});",
        ]

    def in_order(self, group: Group) -> list[str]:
        (node,) = group
        kind = f"{node.method.in_order}{{{float(node.method.setting)!r}}}"
        window = f"{self._listed(node.attributes['n'])}, {self._panels(node)[0]}, {self._ending(node)}"
        return [f"in_order(chunk, item, scratch, {kind}, {window});"]
