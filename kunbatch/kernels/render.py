"""A plan's kernels as C++ for either target.

Only operators' fragments and numbers go into the source. Columns and factors appear as their positions, never by name.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kunbatch.fuse import Group, Sweep
from kunbatch.ir import Kind, Node
from kunbatch.kernels.cells import CellWriter
from kunbatch.kernels.terms import TermWriter, literal
from kunbatch.plan import Kernel, Plan

_SCALARS = {"float32": "float", "float64": "double"}
_CELLS = """\
#include "cell.h"
#include "order.h"

FN void cell(const Cell& at) {{
{body}
}}

KERNEL(cell)
"""
_SYMBOLS = """\
#include "running.h"

FN void walk(const Chunk& chunk, int symbol, int task) {{
  switch (task) {{
{body}
  }}
}}

SYMBOL_KERNEL(walk)
"""
_TIMES = """\
#include "section.h"

FN void work(const Chunk& chunk, int time, int task, Scratch scratch) {{
  const Row row(chunk, time);
  switch (task) {{
{body}
  }}
}}

TEAM_KERNEL(work)
"""
_CARRY = """\
#include "carry.h"

TEAM_KERNEL(carry)
"""


def sources(plan: Plan) -> list[str]:
    """One for each kernel of the plan and then, if it has tails, the one that carries them."""
    return [render(plan, kernel) for kernel in plan.kernels] + [_typed(plan, _CARRY)] * bool(plan.tails)


def render(plan: Plan, kernel: Kernel) -> str:
    if kernel.sweep is Sweep.CELLS:
        template, lines = _CELLS, CellWriter(plan, kernel).write()
    else:
        template, task = (_TIMES, _section_task) if kernel.sweep is Sweep.TIMES else (_SYMBOLS, _running_task)
        lines = []
        for number, group in enumerate(kernel.groups):
            lines += [f"case {number}: {{", *_indented([*task(plan, kernel, group), "break;"]), "}"]
    return _typed(plan, template.format(body="\n".join(_indented(lines))))


def _typed(plan: Plan, source: str) -> str:
    return f"using scalar = {_SCALARS[plan.precision]};\n{source}"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _call(node: Node, *first: object) -> str:
    return f"{node.op.code}({', '.join([*map(str, first), *map(literal, node.baked.values())])})"


class _RunningWriter(TermWriter):
    def _operate(self, node: Node) -> str:
        state = f"s{self._plan.states[node]}"
        names: dict[Node, str] = {}
        self.lines += self._free_terms(node.args, names, self.value, lambda _: f"real({state}.now[0])")
        return _call(node, f"{state}.now", *(f"at.if_listed(0, {names[arg]})" for arg in node.args))


def _running_task(plan: Plan, kernel: Kernel, group: Group) -> list[str]:
    writer = _RunningWriter(plan, kernel)
    for node in group:
        writer.finish(node)
    slots = [plan.states[node] for node in group]
    return [
        *(f"State<{node.op.memory}> s{slot}(chunk, {slot}, symbol);" for node, slot in zip(group, slots, strict=True)),
        "UNROLL_ROWS for (int row = 0; row < chunk.rows; row++) {",
        "  const Cell at(chunk, row, symbol);",
        *_indented([*writer.lines, *(f"s{slot}.save(at);" for slot in slots)]),
        "}",
    ]


def _section_task(plan: Plan, kernel: Kernel, group: Sequence[Node]) -> list[str]:
    def column(series: Node) -> str:
        if series.kind is Kind.CONSTANT:
            return f"Column(scalar({literal(series.settings['value'])}))"
        return f"row.column({plan.inputs.index(series) if series.kind is Kind.INPUT else kernel.columns.loads[series]})"

    def calls(sorts: bool) -> list[str]:
        results = {node: f"row.result({kernel.columns.stores[node]}, {node.settings['needed']})" for node in group}
        return [f"{_call(node, 's', result)};" for node, result in results.items() if node.op.sorts == sorts]

    *series, start, place = map(column, group[0].args)
    lines = [
        f"const Column series[] = {{{', '.join(series)}}};",
        f"Section s(row, scratch, series, {len(series)}, {start}, {place});",
    ]
    # Sums come first, so that they run in symbol order whether or not another factor wants the members sorted.
    return [*lines, *calls(False), *["s.sort();"] * bool(calls(True)), *calls(True)]
