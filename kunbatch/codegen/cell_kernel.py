"""Divides a kernel over cells into independent parts, and writes each as an argument of `Patch::each` (see part.h)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kunbatch.codegen.dense_path import TEST_PARAMETER, DensePathWriter, irregular_condition, tested_look_backs
from kunbatch.codegen.expressions import braced, readable_columns
from kunbatch.codegen.layout import SHORT_WINDOW
from kunbatch.codegen.rolling_kernel import WalkWriter
from kunbatch.ir.analysis import current_inputs, walked_inputs
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.passes.fusion import Group
from kunbatch.plan import Kernel, Plan


def cell_parts(plan: Plan, kernel: Kernel) -> list[str]:
    """Return the C++ for each of a kernel's parts.

    The groups without windows share the first part. Each group with windows has a part of its own.
    """
    without_windows = [group for group in kernel.groups if not _has_windows(group)]
    parts = [without_windows] if without_windows else []
    parts += [[group] for group in kernel.groups if _has_windows(group)]

    written = []
    tested = 0
    total_look_back = 0
    for groups in parts:
        window_rows = {}
        for series, look_back in tested_look_backs(groups[0]).items():
            tested += 1
            total_look_back += look_back
            window_rows[series] = f"WindowRows<{kernel.panels.loads[series]}, {look_back}, {tested}, {total_look_back}>"
        written.append(_part(plan, kernel, groups, window_rows))
    return written


def _has_windows(group: Group) -> bool:
    return any(node.kind is Kind.WINDOW for node in group)


def _part(plan: Plan, kernel: Kernel, groups: Sequence[Group], window_rows: Mapping[Node, str]) -> str:
    """Return the C++ for one part. It has a dense path if it has `window_rows`, the C++ types of the rows to test."""
    nodes = [node for group in groups for node in group]
    skip = ["if (at.bars.none()) return;"] if plan.needs_only_bars(kernel) else []
    writer = WalkWriter(plan, kernel, window_rows)
    general = writer.write(groups)
    prefetch = _function("const Cell& at", _prefetches(plan, kernel, nodes, window_rows))

    if window_rows:
        is_irregular = irregular_condition(nodes, window_rows, plan.precision)
        condition = f"if (!any_in_step(irregular & {writer.is_used}))"
        dense = braced(condition, DensePathWriter(plan, kernel, window_rows).write(groups))
        compute = _function("const Cell& at, mask irregular", [*skip, dense, *general])
        functions = [compute, prefetch, _function(TEST_PARAMETER, [f"return mask({is_irregular});"])]
    else:
        functions = [_function("const Cell& at", [*skip, *general]), prefetch]
    return f"part<{writer.column_stores}>({', '.join(functions)})"


def _function(parameters: str, statements: Sequence[str]) -> str:
    return braced(f"[]({parameters}) INLINED", statements)


def _prefetches(plan: Plan, kernel: Kernel, nodes: Sequence[Node], window_rows: Mapping[Node, str]) -> list[str]:
    """Return the statements that announce which panels and columns these nodes read."""
    panels = kernel.panels.loads
    columns = readable_columns(plan, kernel)
    current = dict.fromkeys(series for node in nodes for series in [*current_inputs(node), node])

    # Maps a panel, and the age of the newest row that is read, to the number of older rows that are read too.
    older_rows = {(panels[series], 0): 0 for series in current if series in panels and series not in window_rows}
    for node in nodes:
        # The rows of a lead or of a long shift may lie outside the panel.
        if node.look_ahead or node.look_back > SHORT_WINDOW:
            continue
        if node.kind is Kind.WINDOW and window_rows:
            continue
        age, older = (0, node.look_back) if node.kind is Kind.WINDOW else (node.look_back, 0)
        for series in walked_inputs(node):
            key = panels[series], age
            older_rows[key] = max(older_rows.get(key, 0), older)

    lines = [f"at.prefetch_panel({panel}, {age}, {older});" for (panel, age), older in older_rows.items()]
    lines += [f"at.prefetch_window_rows<{rows}>();" for rows in window_rows.values()]
    by_bar = [series for series in current if series in columns and series.kind is not Kind.CALENDAR]
    return lines + [f"at.prefetch_column({columns[series]});" for series in by_bar if series not in panels]
