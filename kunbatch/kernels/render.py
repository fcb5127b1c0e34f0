"""A plan's kernels as C++ for either target.

Only operators' fragments and numbers go into the source. Columns and factors appear as their positions, never by name.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from textwrap import indent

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

// For each task: its case, and then its columns.
TABLE int TASKS[][{width}] = {{
{table}
}};

FN void work(const Chunk& chunk, int time, int task, Scratch scratch) {{
  const Row row(chunk, time);
  const int* const own = TASKS[task];
  switch (own[0]) {{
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
    match kernel.sweep:
        case Sweep.CELLS:
            source = _CELLS.format(body=_block(CellWriter(plan, kernel).write()))
        case Sweep.SYMBOLS:
            source = _SYMBOLS.format(body=_cases(_running_task(plan, kernel, group) for group in kernel.groups))
        case Sweep.TIMES:
            source = _sections(plan, kernel)
    return _typed(plan, source)


def _typed(plan: Plan, source: str) -> str:
    return f"using scalar = {_SCALARS[plan.precision]};\n{source}"


def _block(lines: Iterable[str]) -> str:
    return indent("\n".join(lines), "  ")


def _cases(tasks: Iterable[Sequence[str]]) -> str:
    return _block(f"case {number}: {{\n{_block([*lines, 'break;'])}\n}}" for number, lines in enumerate(tasks))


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
        _block([*writer.lines, *(f"s{slot}.save(at);" for slot in slots)]),
        "}",
    ]


def _section_task(plan: Plan, kernel: Kernel, group: Sequence[Node]) -> tuple[tuple[str, ...], list[int]]:
    """Its statements, and the numbers of the columns that they find in `own`."""
    numbers: list[int] = []

    def listed(number: int) -> str:
        numbers.append(number)
        return f"own[{len(numbers)}]"

    def column(series: Node) -> str:
        if series.kind is Kind.CONSTANT:
            return f"Column(scalar({literal(series.settings['value'])}))"
        number = plan.inputs.index(series) if series.kind is Kind.INPUT else kernel.columns.loads[series]
        return f"row.column({listed(number)})"

    *series, start, place = map(column, group[0].args)
    lines = [
        f"const Column series[] = {{{', '.join(series)}}};",
        f"Section s(row, scratch, series, {len(series)}, {start}, {place});",
    ]
    # Sums come first, so that they run in symbol order whether or not another factor wants the members sorted.
    for sorts, nodes in groupby(sorted(group, key=_sorts), _sorts):
        lines += ["s.sort();"] * sorts
        for node in nodes:
            result = f"row.result({listed(kernel.columns.stores[node])}, {node.settings['needed']})"
            lines.append(f"{_call(node, 's', result)};")
    return tuple(lines), numbers


def _sorts(node: Node) -> bool:
    return node.op.sorts


def _sections(plan: Plan, kernel: Kernel) -> str:
    """Tasks that differ only in their columns share their code. Written out, 300 of them take NVRTC half a minute."""
    cases: dict[tuple[str, ...], int] = {}
    table = []
    for group in kernel.groups:
        lines, numbers = _section_task(plan, kernel, group)
        table.append([cases.setdefault(lines, len(cases)), *numbers])
    rows = _block(f"{{{', '.join(map(str, row))}}}," for row in table)
    return _TIMES.format(width=max(map(len, table)), table=rows, body=_cases(cases))
