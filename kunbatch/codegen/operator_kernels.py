"""Writes the precompiled operators: a kernel for each operator that takes its buffers and numbers as data.

A fused kernel has a config's lengths and constants in its source, so every new formula must be compiled. These kernels
are compiled once for a machine. They are made of the same expressions and accumulators, and choose float64 sums and
long windows by the same rules, so their values are bit-identical.

An operator's operands are its result, then its series, and then its numbers. Only an operator whose argument contains
now(), age() or prev() has a source that depends on the formula.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kunbatch.codegen.render import render, with_precision
from kunbatch.codegen.rolling_kernel import rescued, sums_fit
from kunbatch.codegen.table_kernels import summary_type
from kunbatch.ir.analysis import series_inputs
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import Kind, PointwiseSpec
from kunbatch.ir.window_kernel import Sums, WindowKernelSpec
from kunbatch.ops import OPERATORS
from kunbatch.ops.declare import ZERO
from kunbatch.passes.fusion import KernelKind, is_long_window, kernel_kind
from kunbatch.plan import BufferUse, Kernel, Plan

# These three only move a series. Each reads a different layout: a panel or a constant, a column, or a calendar input's
# grid.
FROM_PANEL = Op("from_panel", PointwiseSpec("{0}"))
FROM_COLUMN = Op("from_column", PointwiseSpec("{0}"))
FROM_GRID = Op("from_grid", PointwiseSpec("{0}"))
_READS = {
    FROM_COLUMN: "finite(at.bars.gather(at.chunk.columns + at.chunk.panel_start(1), 0, 0))",
    FROM_GRID: "load(at.chunk.columns + at.chunk.panel_start(1) + at.index)",
}

# An operator with any number of series has room for a multiple of this many, so that one kernel serves most formulas.
_SERIES_STEP = 16
_WITH_ANY_SERIES = {op for op in OPERATORS.values() if any(parameter.repeats for parameter in op.parameters)}

_STRIP_KERNEL = """\
#include "operator.h"

FN void compute(const Strip& strip) {{
{body}
}}

FN void parts(const Patch<Strip>& patch) {{
  patch.each(part<0>([](const Strip& strip) {{ compute(strip); }}));
}}

CELL_KERNEL(parts)
"""
_EACH_CELL = """\
  strip.fill([](const Cell& at) {{
    {statements}
  }});"""
_WALK = """\
  const WindowNumbers n(strip.chunk, {first_number});
  switch (n.variant) {{
{cases}
  }}"""
_WALK_CASE = """\
    case {variant}:
      return walk<{accumulator}>(strip, n, [&](const {accumulator}& sums, const Window& w, {parameters}) {{
        {result}
      }}, {panels});"""
_SCAN_KERNEL = """\
#include "operator.h"
#include "scan.h"

FN void work(const Chunk& chunk, int symbol, int step, int) {{
  const WindowNumbers n(chunk, {first_number});
  const Stretch stretch(chunk, symbol, step, n.length);
  scan<{summary}>(stretch, n.decay, [&](const auto& sums, const WindowEnd& at) {{
    at.keep(0, n.min_periods, n.setting, [&](const Window& w) {{ return sums.{result}(w); }});
  }}, {panels});
}}

SYMBOL_KERNEL(work)
"""
_SORTING_KERNEL = """\
#include "wavelet.h"

FN void work(const Chunk& chunk, int item, int, Scratch scratch) {{
  const Operand* const n = chunk.operands + 2;
  in_order(chunk, item, scratch, {sorting_class}{{n[2].value}}, int(n[0].whole), 1, 0, int(n[1].whole));
}}

THREAD_BLOCK_KERNEL(work)
"""
_RECURSIVE_KERNEL = """\
#include "operator.h"
#include "recursive.h"

FN void work(const Chunk& chunk, int symbol, int, int) {{
  State<{state_size}> state(chunk, 0, symbol);
  UNROLL_ROWS for (int row = 0; row < chunk.rows; row++) {{
    const Cell at(chunk, row, symbol);
    finish(at, {function}(state.now, {arguments}));
    state.save(at);
  }}
}}

SYMBOL_KERNEL(work)
"""
_CROSS_SECTION_KERNEL = """\
#include "cross_section.h"

FN void work(const Chunk& chunk, int item, int, Scratch scratch) {{
  const Row row(chunk, item);
  const auto start_of = [&](int number) {{ return chunk.columns + chunk.operands[number].whole + row.first; }};
  const auto column = [&](int number) {{
    const Operand& own = chunk.operands[number];
    return own.whole < 0 ? Column(scalar(own.value)) : Column(start_of(number));
  }};
  const Operand* const n = chunk.operands + {first_number};
  const Result out{{start_of(0), int(n[0].whole)}};
  const Column start = column(1), place = column(2), series[] = {{{series}}};
  {body}
}}

THREAD_BLOCK_KERNEL(work)
"""


@dataclass(frozen=True)
class OperatorKernel:
    """The kernel that computes a node, and the numbers that it takes after its result and its series."""

    source: str
    numbers: Sequence[float]
    # The sources that the same operator needs for other lengths. They are compiled together with `source`.
    related: Sequence[str] = ()


def has_variables(node: Node) -> bool:
    """Return whether a node binds now(), age() or prev() in its arguments, so that it needs a kernel of its own."""
    return node.op.spec.binds > 0 and any(arg.unbound for arg in node.args)


def takes_strips(node: Node) -> bool:
    """Return whether a node's kernel gives each thread STRIP_ROWS rows, instead of one."""
    return kernel_kind(node) is KernelKind.CELLS and not has_variables(node)


def number_operands(numbers: Sequence[float]) -> list[tuple[int, float]]:
    """Return the operands for an operator's numbers. A kernel reads the integer field only if the number is a count."""
    return [(number if isinstance(number, int) else 0, float(number)) for number in numbers]


def operand_series(node: Node) -> Sequence[Node]:
    """Return the series that a node's kernel takes, in the order of its operands."""
    if node.kind is Kind.CROSS_SECTION:
        *series, start, place = node.args
        if node.op in _WITH_ANY_SERIES:
            series += [ZERO] * (-len(series) % _SERIES_STEP)
        return start, place, *series
    if has_variables(node):
        return [series for series in dict.fromkeys(series_inputs(node)) if series.kind is not Kind.CONSTANT]
    return node.args


def single_node_plan(node: Node, precision: str) -> Plan:
    """Return a plan with one kernel, which computes only this node. Its panels are numbered as the operands are."""
    loads = {series: number for number, series in enumerate(operand_series(node), 1)}
    kernel = Kernel(0, ((node,),), BufferUse(loads, {node: 0}), BufferUse({}, {}), {})
    return Plan(
        precision=precision,
        inputs=(),
        calendar_inputs=(),
        outputs=(),
        roots=(),
        per_cell=False,
        kernels=(kernel,),
        panels=1 + len(loads),
        columns=0,
        look_back_rows={},
        states={node: 0} if node.kind is Kind.RECURSIVE else {},
    )


def with_operands(count: int, source: str) -> str:
    """Return a kernel's source, preceded by the number of operands in its argument."""
    return f"#define OPERANDS {count}\n{source}"


def operator_kernel(node: Node, precision: str) -> OperatorKernel:
    """Return the kernel that computes a node from its series."""
    first_number = 1 + len(operand_series(node))
    if has_variables(node):
        plan = single_node_plan(node, precision)
        return OperatorKernel(with_operands(first_number, render(plan, plan.kernels[0])), ())

    numbers: Sequence[float] = list(node.compile_time_arguments.values())
    match node.kind:
        case Kind.POINTWISE:
            sources = [_pointwise(node)]
        case Kind.SHIFT:
            sources = [_shift(node)]
        case Kind.RECURSIVE:
            sources = [_recursive(node)]
        case Kind.CROSS_SECTION:
            sources = [_cross_section(node, first_number)]
            numbers = [node.min_count, len(node.series), *numbers]
        case _:
            sources = _window_sources(node, precision)
            numbers = _window_numbers(node)
    operands = first_number + len(numbers)
    source, *related = (with_operands(operands, with_precision(precision, text)) for text in sources)
    return OperatorKernel(source, numbers, related)


def _each_cell(*statements: str) -> str:
    """Return the source of a kernel that runs these statements, which return the result, for each cell `at`."""
    return _STRIP_KERNEL.format(body=_EACH_CELL.format(statements="\n    ".join(statements)))


def _pointwise(node: Node) -> str:
    if node.op in _READS:
        return _each_cell(f"return {_READS[node.op]};")
    names = [f"x{number}" for number in range(1, 1 + len(node.args))]
    loads = [f"const real {name} = operand(at, {number});" for number, name in enumerate(names, 1)]
    return _each_cell(*loads, f"return {node.op.pointwise.expression.format(*names)};")


def _shift(node: Node) -> str:
    shifted = "at.rows_after >= n ? at.panel(1)(-n)" if node.op.leads else "at.rows_so_far > n ? at.panel(1)(n)"
    return _each_cell("const int n = int(at.chunk.operands[2].whole);", f"return {shifted} : missing();")


def _recursive(node: Node) -> str:
    first_number = 1 + len(node.args)
    series = [f"at.if_listed(0, operand(at, {number}))" for number in range(1, first_number)]
    numbers = [f"chunk.operands[{first_number + index}].value" for index in range(len(node.compile_time_arguments))]
    arguments = ", ".join([*series, *numbers])
    return _RECURSIVE_KERNEL.format(
        state_size=node.state_rows, function=node.op.recursive.function, arguments=arguments
    )


def _cross_section(node: Node, first_number: int) -> str:
    spec = node.op.cross_section
    # A constant count lets the compiler drop the loops over the series.
    count = "int(n[1].whole)" if node.op in _WITH_ANY_SERIES else len(node.series)
    lines = [f"CrossSection s(row, scratch, series, {count}, start, place);"]
    if spec.sorts:
        lines.append("s.sort();")
    numbers = [f"n[{2 + index}].value" for index in range(len(node.compile_time_arguments))]
    lines.append(f"{node.cross_section_function}({', '.join(['s', 'out', *numbers])});")
    series = ", ".join(f"column({number})" for number in range(3, first_number))
    return _CROSS_SECTION_KERNEL.format(first_number=first_number, series=series, body="\n  ".join(lines))


def _variants(node: Node) -> Sequence[WindowKernelSpec]:
    """Return the kernel specs that are the cases of a window's walk."""
    return node.op.window.variants or [node.window_kernel]


def _window_numbers(node: Node) -> list[float]:
    """Return a window's numbers, in the order in which `WindowNumbers` of operator.h reads them."""
    spec = node.window_kernel
    variant = next(
        number
        for number, variant in enumerate(_variants(node))
        if variant.accumulator == spec.accumulator and variant.capacity >= spec.capacity
    )
    length = node.window_length
    return [length, node.min_periods, spec.constant, variant, spec.sums_in_float64(length), spec.decay]


def _window_sources(node: Node, precision: str) -> list[str]:
    """Return the sources of a window's kernels for all lengths. The one for this node's length comes first."""
    spec = node.window_kernel
    walk = _walk(node, precision)
    if math.isinf(spec.longest_walk):
        return [walk]
    if spec.sorting_class:
        long = _SORTING_KERNEL.format(sorting_class=spec.sorting_class)
    else:
        panels = ", ".join(f"stretch.panel({number})" for number in range(1, 1 + len(node.args)))
        long = _SCAN_KERNEL.format(
            first_number=1 + len(node.args), summary=summary_type([spec]), result=spec.result, panels=panels
        )
    return [long, walk] if is_long_window(node) else [walk, long]


def _walk(node: Node, precision: str) -> str:
    names = [f"x{number}" for number in range(len(node.args))]
    parameters = ", ".join(f"Stored {name}" for name in names)
    panels = ", ".join(str(number) for number in range(1, 1 + len(names)))
    cases = []
    for variant, spec in enumerate(_variants(node)):
        accumulator, result = _walk_result(spec, precision, ", ".join(names))
        fields = {"accumulator": accumulator, "parameters": parameters, "result": result, "panels": panels}
        cases.append(_WALK_CASE.format(variant=variant, **fields))
    return _STRIP_KERNEL.format(body=_WALK.format(first_number=1 + len(names), cases="\n".join(cases)))


def _walk_result(spec: WindowKernelSpec, precision: str, readers: str) -> tuple[str, str]:
    """Return the C++ type of a walk's accumulator, and the statements that return the window's result from it."""
    if spec.accumulator is None:
        return "Count<real>", f"return {spec.result}(w, {readers});"
    number_type = "wide" if spec.sums is Sums.FLOAT64 else "real"
    capacity = f", {spec.capacity}" if spec.capacity else ""
    accumulator = f"{spec.accumulator}<{number_type}{capacity}>"
    result = f"real(sums.{spec.result}(w))"
    if precision == "float64" or spec.sums in (Sums.NONE, Sums.FLOAT64):
        return accumulator, f"return {result};"
    # A walk is so long that it needs float64 only if its argument is a constant. That is rare, so it is simply redone.
    is_safe = f"mask({sums_fit(spec, 'sums', 'r')} & (real(n.in_float64) == 0))"
    return accumulator, f"const real r = {result}; return {rescued(spec, 'r', is_safe, 'w', readers)};"
