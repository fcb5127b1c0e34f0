"""A plan's kernels as C++ for either target.

Only operators' fragments and numbers go into the source. Columns and factors appear as their positions, never by name.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from textwrap import indent

from kunbatch.codegen.expressions import TermWriter, call
from kunbatch.codegen.rolling_kernel import cell_parts
from kunbatch.codegen.table_kernels import tabulate
from kunbatch.ir.nodes import Node
from kunbatch.passes.fusion import Group, KernelKind
from kunbatch.plan import Kernel, Plan

_SCALARS = {"float32": "float", "float64": "double"}
_CELLS = """\
#include "cell.h"
#include "order.h"
#include "walk.h"

FN void parts(const Patch<Cell>& patch) {{
{body}
}}

CELL_KERNEL(parts)
"""
_SYMBOLS = """\
#include "running.h"

FN void work(const Chunk& chunk, int symbol, int, int task) {{
  switch (task) {{
{body}
  }}
}}

SYMBOL_KERNEL(work)
"""
_TABLED = """\
{includes}

FN void work(const Chunk& chunk, {parameters}) {{
  const int* const own = chunk.table + task * {width};
  switch (own[0]) {{
{body}
  }}
}}

{entry}(work)
"""
_IN_TEAMS = {"parameters": "int item, int task, Scratch scratch", "entry": "TEAM_KERNEL"}
_IN_LANES = {"parameters": "int symbol, int step, int task", "entry": "SYMBOL_KERNEL"}
_HEADERS = {
    KernelKind.TIMES: ["section.h", "slices.h"],
    KernelKind.BLOCKS: ["scan.h"],
    KernelKind.STRETCHES: ["wavelet.h"],
}
_CARRY = '#include "carry.h"\n\nTEAM_KERNEL(carry)\n'
_MARK = '#include "validity.h"\n\nTEAM_KERNEL(mark)\n'


def sources(plan: Plan) -> list[str]:
    """One for each kernel of the plan, the one that carries tails, and the one that marks the missing outputs."""
    return [*(render(plan, kernel) for kernel in plan.kernels), _typed(plan, _CARRY), _typed(plan, _MARK)]


def render(plan: Plan, kernel: Kernel) -> str:
    match kernel.kind:
        case KernelKind.CELLS:
            parts = (f"patch.each([](const Cell& at) {{\n{_block(lines)}\n}});" for lines in cell_parts(plan, kernel))
            source = _CELLS.format(body=_block(parts))
        case KernelKind.SYMBOLS:
            source = _SYMBOLS.format(body=_cases(_running_task(plan, kernel, group) for group in kernel.groups))
        case _:
            cases, table = tabulate(plan, kernel)
            includes = "\n".join(f'#include "{header}"' for header in _HEADERS[kernel.kind])
            form = _IN_LANES if kernel.kind is KernelKind.BLOCKS else _IN_TEAMS
            source = _TABLED.format(includes=includes, width=table.shape[1], body=_cases(cases), **form)
    return _typed(plan, source)


def _typed(plan: Plan, source: str) -> str:
    return f"using scalar = {_SCALARS[plan.precision]};\n{source}"


def _block(lines: Iterable[str]) -> str:
    return indent("\n".join(lines), "  ")


def _cases(tasks: Iterable[Sequence[str]]) -> str:
    return _block(f"case {number}: {{\n{_block([*lines, 'break;'])}\n}}" for number, lines in enumerate(tasks))


class _RunningWriter(TermWriter):
    def _operate(self, node: Node) -> str:
        state = f"s{self._plan.states[node]}"
        names: dict[Node, str] = {}
        self.lines += self._free_terms(node.args, names, self.value, lambda _: f"real({state}.now[0])")
        return call(node, f"{state}.now", *(f"at.if_listed(0, {names[arg]})" for arg in node.args))


def _running_task(plan: Plan, kernel: Kernel, group: Group) -> list[str]:
    writer = _RunningWriter(plan, kernel)
    for node in group:
        writer.finish(node)
    slots = [plan.states[node] for node in group]
    return [
        *(
            f"State<{node.op.memory}> s{parameter_type}(chunk, {parameter_type}, symbol);"
            for node, parameter_type in zip(group, slots, strict=True)
        ),
        "UNROLL_ROWS for (int row = 0; row < chunk.rows; row++) {",
        "  const Cell at(chunk, row, symbol);",
        _block([*writer.lines, *(f"s{parameter_type}.save(at);" for parameter_type in slots)]),
        "}",
    ]
