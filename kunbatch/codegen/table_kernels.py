"""Writes the C++ for cross-sections and long windows, whose kernels read their numbers from a table at run time.

The numbers are buffer numbers, window lengths and min_periods. Groups of operators that differ only in those numbers
share one case of the kernel's switch. Without that sharing, 300 groups take NVRTC half a minute to compile. The numbers
do not appear in the source at all, so most stages of a plan, and most configs, also share compiled kernels.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.expressions import literal
from kunbatch.codegen.interface import summary_fields
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ir.window_kernel import WEIGHTED, Sums, WindowKernelSpec
from kunbatch.passes.fusion import Group, KernelKind
from kunbatch.passes.share_regressions import is_shared_regression
from kunbatch.plan import Kernel, Plan

# The kinds of kernel that read a table.
TABLE_KERNEL_KINDS = (KernelKind.TIMES, KernelKind.BLOCKS, KernelKind.STRETCHES)
# Inlining a cross-section makes it faster, as it is then compiled for its own constants and grouping. But each copy
# takes about a second to compile, and longer the more there are.
_MAX_INLINED_OPERATORS = 4
# The highest power of the values that a scan must sum.
_HIGHEST_POWER = {Sums.NONE: 0, Sums.LINEAR: 1, Sums.SQUARES: 2, Sums.FLOAT64: 4}


def tabulate(plan: Plan, kernel: Kernel) -> tuple[list[tuple[str, ...]], NDArray[np.int32]]:
    """Return the statements of each case of a kernel's switch, and the table that the kernel reads at run time.

    The table has a row for each group. The row holds the number of the group's case, and then the group's numbers.
    """
    is_outlined = kernel.kind is KernelKind.TIMES and _inlined_operators(kernel) > _MAX_INLINED_OPERATORS
    writers = [_GroupWriter(plan, kernel, is_outlined=is_outlined) for _ in kernel.groups]
    statements = [tuple(writer.write(group)) for writer, group in zip(writers, kernel.groups, strict=True)]
    cases = sorted(set(statements))
    width = 1 + max(len(writer.numbers) for writer in writers)
    table = np.zeros((len(writers), width), np.int32)
    for row, writer, lines in zip(table, writers, statements, strict=True):
        row[: 1 + len(writer.numbers)] = cases.index(lines), *writer.numbers
    return cases, table


def _inlined_operators(kernel: Kernel) -> int:
    """Return how many copies of operators' code a kernel of cross-sections would have, if they were inlined."""

    def without_columns(node: Node) -> object:
        return node.op, *node.attributes.items(), *(arg if arg.kind is Kind.CONSTANT else None for arg in node.args)

    # The sort is never inlined, and the operators that read its result are short.
    cases = {
        frozenset(without_columns(node) for node in group if not node.op.cross_section.sorts) for group in kernel.groups
    }
    return sum(map(len, cases))


def summary_type(specs: Sequence[WindowKernelSpec]) -> str:
    """Return the C++ type of the partial results that serve these long windows, which have one accumulator."""
    highest_power = max(_HIGHEST_POWER[spec.sums] for spec in specs)
    reads_ages = "true" if any(spec.reads_ages for spec in specs) else "false"
    first = specs[0]
    if first.accumulator == WEIGHTED:
        return f"Summary<{WEIGHTED}<wide, {first.capacity}>, 2, false, {summary_fields(first)}>"
    return f"Summary<{first.accumulator}<wide>, {highest_power}, {reads_ages}>"


class _GroupWriter:
    """Writes the statements of one group, and collects in `numbers` the values for its row of the table."""

    def __init__(self, plan: Plan, kernel: Kernel, *, is_outlined: bool) -> None:
        self._is_outlined = is_outlined
        self._plan = plan
        self._kernel = kernel
        self.numbers: list[int] = []

    def write(self, group: Group) -> list[str]:
        """Return the statements that compute a group and store its results."""
        match self._kernel.kind:
            case KernelKind.TIMES:
                return self._cross_sections(group)
            case KernelKind.BLOCKS:
                return self._scanned_windows(group)
        return self._sorted_window(group)

    def _from_table(self, number: int) -> str:
        """Add a number to the group's row, which the C++ calls `own`. Return the expression that reads the number."""
        self.numbers.append(number)
        return f"own[{len(self.numbers)}]"

    def _cross_sections(self, group: Group) -> list[str]:
        """Return the statements for cross-sections that have the same grouping, and the same series apart from y."""
        first = group[0]
        columns = [self._column(series) for series in first.series]
        start = self._column(first.group_start)
        place = self._column(first.group_place)
        lines = [
            "const Row row(chunk, item);",
            f"const Column series[] = {{{', '.join(columns)}}};",
            f"CrossSection s(row, scratch, series, {len(columns)}, {start}, {place});",
        ]
        if is_shared_regression(group):
            return [*lines, self._regressions(group)]
        lines += self._calls([node for node in group if not node.op.cross_section.sorts])
        # The sort comes last, because the other operators would overwrite its result.
        sorting = [node for node in group if node.op.cross_section.sorts]
        return [*lines, "s.sort();", *self._calls(sorting)] if sorting else lines

    def _regressions(self, group: Group) -> str:
        """Return the statement for regressions that differ only in y. It is the same for any number of them."""
        first, *others = group
        arguments = [self._result(first), self._from_table(len(others)), f"own + {len(self.numbers) + 1}"]
        for node in others:
            self.numbers += [self._column_number(node.args[0]), self._result_number(node)]
        return self._call("neutralize_several", arguments)

    def _column(self, series: Node) -> str:
        if series.kind is Kind.CONSTANT:
            return f"Column(scalar({literal(series.attributes['value'])}))"
        return f"row.column({self._from_table(self._column_number(series))})"

    def _column_number(self, series: Node) -> int:
        return self._plan.inputs.index(series) if series.kind is Kind.INPUT else self._kernel.columns.loads[series]

    def _result_number(self, node: Node) -> int:
        """Return the number by which `Row::result` of row.h knows a node's column or output."""
        return ~self._kernel.writes[node] if node in self._kernel.writes else self._kernel.columns.stores[node]

    def _result(self, node: Node) -> str:
        return f"row.result({self._from_table(self._result_number(node))}, {node.min_count})"

    def _calls(self, nodes: Sequence[Node]) -> list[str]:
        return [
            self._call(
                node.cross_section_function,
                [self._result(node), *map(literal, node.compile_time_arguments.values())],
            )
            for node in nodes
        ]

    def _call(self, function: str, arguments: Sequence[str]) -> str:
        name = f"outlined<{function}>" if self._is_outlined else function
        return f"{name}(s, {', '.join(arguments)});"

    def _scanned_windows(self, group: Group) -> list[str]:
        """Return the statements for long windows that all have the same series, length and accumulator."""
        first = group[0]
        results = [
            f"  at.keep({self._result_arguments(node)}, {float(node.window_kernel.constant)!r}, "
            f"[&](const Window& w) {{ return sums.{node.window_kernel.result}(w); }});"
            for node in group
        ]
        length = self._from_table(first.window_length)
        panels = ", ".join(f"stretch.panel({panel})" for panel in self._input_panels(first))
        return [
            f"const Stretch stretch(chunk, symbol, step, {length});",
            f"using S = {summary_type([node.window_kernel for node in group])};",
            f"scan<S>(stretch, {first.window_kernel.decay!r}, [&](const auto& sums, const WindowEnd& at) {{",
            *results,
            f"}}, {panels});",
        ]

    def _sorted_window(self, group: Group) -> list[str]:
        """Return the statement for one long rank or quantile."""
        (node,) = group
        statistic = f"{node.window_kernel.sorting_class}{{{float(node.window_kernel.constant)!r}}}"
        length = self._from_table(node.window_length)
        (panel,) = self._input_panels(node)
        return [f"in_order(chunk, item, scratch, {statistic}, {length}, {panel}, {self._result_arguments(node)});"]

    def _input_panels(self, node: Node) -> list[str]:
        return [self._from_table(self._kernel.panels.loads[arg]) for arg in node.args]

    def _result_arguments(self, node: Node) -> str:
        """Return the C++ arguments for a long window's result panel and its min_periods."""
        return f"{self._from_table(self._kernel.panels.stores[node])}, {self._from_table(node.min_periods)}"
