"""Renders a plan's kernels as C++ source, which compiles for both the CPU and the GPU.

Only operators' code fragments and numbers go into the source. Columns and factors appear by position, never by name.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from kunbatch.codegen.cell_kernel import cell_parts
from kunbatch.codegen.expressions import TermWriter, braced, call, indented
from kunbatch.codegen.table_kernels import tabulate
from kunbatch.ir.nodes import Node
from kunbatch.passes.fusion import Group, KernelKind
from kunbatch.plan import Kernel, Plan

_SCALARS = {"float32": "float", "float64": "double"}
_CELL_KERNEL = """\
#include "cell.h"
#include "dense.h"
#include "order.h"
#include "walk.h"

FN void parts(const Patch<Cell>& patch) {{
{body}
}}

CELL_KERNEL(parts)
"""
_RECURSIVE_KERNEL = """\
#include "recursive.h"

FN void work(const Chunk& chunk, int symbol, int, int task) {{
  switch (task) {{
{body}
  }}
}}

SYMBOL_KERNEL(work)
"""
# `own` points to the task's row of the run-time table. The row holds the task's case in the switch, and then the task's
# integer arguments.
_TABLE_KERNEL = """\
#include "{header}"

FN void work(const Chunk& chunk, {parameters}) {{
  const int* const own = chunk.table + task * {width};
  switch (own[0]) {{
{body}
  }}
}}

{entry}(work)
"""
_THREAD_BLOCK_ENTRY = {"parameters": "int item, int task, Scratch scratch", "entry": "THREAD_BLOCK_KERNEL"}
_SYMBOL_ENTRY = {"parameters": "int symbol, int step, int task", "entry": "SYMBOL_KERNEL"}
_HEADERS = {KernelKind.TIMES: "cross_section.h", KernelKind.BLOCKS: "scan.h", KernelKind.STRETCHES: "wavelet.h"}
_LOOK_BACK_KERNEL = '#include "look_back.h"\n\nTHREAD_BLOCK_KERNEL(exchange_look_back)\n'
_RING_KERNEL = '#include "ring.h"\n\nSYMBOL_KERNEL(advance_rings)\n'
_VALIDITY_KERNEL = '#include "validity.h"\n\nTHREAD_BLOCK_KERNEL(write_validity)\n'


# A stream needs the sources twice: to see whether they are compiled, and to load them.
@lru_cache(maxsize=3)
def sources(plan: Plan) -> Sequence[str]:
    """Return the source of each kernel of the plan, then of the look-back kernel, then of the validity kernel."""
    own = [kernel.call.source if kernel.call else render(plan, kernel) for kernel in plan.kernels]
    return [*own, with_precision(plan.precision, _LOOK_BACK_KERNEL), with_precision(plan.precision, _VALIDITY_KERNEL)]


def row_sources(plan: Plan) -> list[str]:
    """Return the source of each kernel of the plan, then of the ring kernel, then of the validity kernel."""
    *own, _, validity = sources(plan)
    return [*own, with_precision(plan.precision, _RING_KERNEL), validity]


def render(plan: Plan, kernel: Kernel) -> str:
    """Return the source of one kernel of the plan."""
    match kernel.kind:
        case KernelKind.CELLS:
            parts = ", ".join(cell_parts(plan, kernel))
            source = _CELL_KERNEL.format(body=indented([f"patch.each({parts});"]))
        case KernelKind.SYMBOLS:
            tasks = (_recursive_task(plan, kernel, group) for group in kernel.groups)
            source = _RECURSIVE_KERNEL.format(body=_cases(tasks))
        case _:
            cases, table = tabulate(plan, kernel)
            header = _HEADERS[kernel.kind]
            entry = _SYMBOL_ENTRY if kernel.kind is KernelKind.BLOCKS else _THREAD_BLOCK_ENTRY
            source = _TABLE_KERNEL.format(header=header, width=table.shape[1], body=_cases(cases), **entry)
    return with_precision(plan.precision, source)


def with_precision(precision: str, source: str) -> str:
    """Return a kernel's source, preceded by the declaration of its number type."""
    return f"using scalar = {_SCALARS[precision]};\n{source}"


def _cases(tasks: Iterable[Sequence[str]]) -> str:
    """Return the body of a switch that has one case for each list of statements."""
    return indented(braced(f"case {number}:", [*lines, "break;"]) for number, lines in enumerate(tasks))


class _RecursiveWriter(TermWriter):
    """Writes the statements that advance recursive operators by one row."""

    def _operator_expression(self, node: Node) -> str:
        state = f"s{self._plan.states[node]}"
        names: dict[Node, str] = {}
        self.lines += self._unbound_terms(node.args, names, self.value, lambda _: f"real({state}.now[0])")
        return call(node, f"{state}.now", *(f"at.if_listed(0, {names[arg]})" for arg in node.args))


def _recursive_task(plan: Plan, kernel: Kernel, group: Group) -> list[str]:
    """Return the statements that load a group's states, loop over one symbol's rows, and save the states."""
    writer = _RecursiveWriter(plan, kernel)
    for node in group:
        writer.finish(node)
    state_rows = [plan.states[node] for node in group]
    loads = [
        f"State<{node.state_rows}> s{state_row}(chunk, {state_row}, symbol);"
        for node, state_row in zip(group, state_rows, strict=True)
    ]
    saves = [f"s{state_row}.save(at);" for state_row in state_rows]
    return [
        *loads,
        "UNROLL_ROWS for (int row = 0; row < chunk.rows; row++) {",
        "  const Cell at(chunk, row, symbol);",
        indented([*writer.lines, *saves]),
        "}",
    ]
