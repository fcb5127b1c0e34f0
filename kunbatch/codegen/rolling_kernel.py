"""Writes the C++ body of a kernel over cells, which computes pointwise operators, shifts and short windows.

Each thread or SIMD lane handles one cell. A walk is a loop from the cell's own row through its earlier rows. Windows of
different lengths share one walk. Each window takes its result as soon as the walk has covered that window's rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kunbatch.codegen.expressions import TermWriter
from kunbatch.codegen.layout import SHORT_WINDOW
from kunbatch.ir.analysis import current_inputs
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ir.window_kernel import Sums, WindowKernelSpec
from kunbatch.passes.fusion import Group
from kunbatch.plan import Kernel, Plan


class _Progress(NamedTuple):
    """A point in the evaluation of a group."""

    # The number of the walk, from 1. It is 0 before the first walk.
    walk: int
    # The number of rows that this walk has covered.
    rows: int


_START = _Progress(0, 0)


@dataclass
class _Accumulator:
    """A C++ accumulator variable, which the windows of one walk share."""

    name: str
    # The C++ class template, and the type of its sums: "real" for the plan's precision, or "wide" for float64.
    template: str
    number_type: str
    # The series that it accumulates.
    args: tuple[Node, ...]
    # The number of values that it keeps, for quantiles.
    capacity: int = 0
    # The length of the longest window that reads it.
    rows: int = 0
    # Whether every window that reads the accumulator requires all of its rows to be present. If so, the accumulator
    # does not have to skip missing values.
    requires_all_rows: bool = True


def cell_parts(plan: Plan, kernel: Kernel) -> list[list[str]]:
    """Return a kernel's statements as independent parts.

    The groups without windows share the first part. Each group with windows has a part of its own.
    """
    without_windows = [group for group in kernel.groups if not _has_windows(group)]
    parts = [without_windows] if without_windows else []
    parts += [[group] for group in kernel.groups if _has_windows(group)]
    return [_PartWriter(plan, kernel).write(groups) for groups in parts]


def _has_windows(group: Group) -> bool:
    return any(node.kind is Kind.WINDOW for node in group)


def _ready_points(group: Group) -> dict[Node, _Progress]:
    """Return the earliest point at which each node's value is known.

    A window that reads another window's result through now() must wait for a later walk.
    """
    ready: dict[Node, _Progress] = {}
    for node in group:
        inputs_ready = max((ready.get(series, _START) for series in current_inputs(node)), default=_START)
        if node.kind is Kind.WINDOW:
            ready[node] = _Progress(inputs_ready.walk + 1, node.window_length)
        else:
            ready[node] = inputs_ready
    return ready


def _loop_bound(rows: int) -> str:
    """Return the C++ bound for a walk of this many rows. Only a short walk has a compile-time bound."""
    return str(rows) if rows <= SHORT_WINDOW else f"at.at_most({rows})"


def _requires_all_rows(node: Node) -> bool:
    """Return whether a window is short and has a result only if none of its values is missing."""
    return node.min_periods == node.window_length <= SHORT_WINDOW


def sums_fit(spec: WindowKernelSpec, accumulator: str, result: str) -> str:
    """Return the C++ condition that an accumulator's float32 sums have stayed within the safe range."""
    return f"{accumulator}.squares_fit()" if spec.sums is Sums.SQUARES else f"present(finite({result}))"


def rescued(spec: WindowKernelSpec, result: str, is_safe: str, window: str, readers: str) -> str:
    """Return the C++ for a window's float32 result, which is computed again in float64 unless `is_safe` holds."""
    wide = f"{spec.accumulator}<wide>"
    return f"rescued<{wide}, &{wide}::{spec.result}>({result}, {is_safe}, {window}, {readers})"


class _PartWriter(TermWriter):
    """Writes the statements of one part of a kernel."""

    def __init__(self, plan: Plan, kernel: Kernel) -> None:
        super().__init__(plan, kernel)
        # For each series, the name of the C++ function that reads it at a given age.
        self._readers: dict[Node, str] = {}
        # The accumulators of the current walk, by template, number type and series.
        self._accumulators: dict[tuple[str, str, tuple[Node, ...]], _Accumulator] = {}
        # Maps a window's series to the C++ variable that holds their newest present values. Sums are centred on those
        # values.
        self._newest: dict[tuple[Node, ...], str] = {}
        # The C++ condition under which a cell's results are used.
        self._is_used = "at.bars.some()" if plan.needs_only_bars(kernel) else "at.is_listed()"

    def write(self, groups: Sequence[Group]) -> list[str]:
        """Return the statements that compute and store the groups."""
        if self._plan.needs_only_bars(self._kernel):
            self.lines.append("if (at.bars.none()) return;")
        for group in groups:
            self._write_group(group)
        return self.lines

    def _write_group(self, group: Group) -> None:
        """Write a group's walks. Each result is stored as soon as the walk has covered its rows, to free registers."""
        ready = _ready_points(group)
        progress = _START
        for node in sorted(group, key=ready.__getitem__):
            walk, rows = ready[node]
            if walk > progress.walk:
                self._start_walk([other for other in group if other.kind is Kind.WINDOW and ready[other].walk == walk])
                progress = _Progress(walk, 0)
            if rows > progress.rows:
                self._continue_walk(progress.rows, rows)
                progress = ready[node]
            # Before the first walk, compute only the nodes that are stored. Any other node is computed when it is first
            # read, because otherwise it would occupy a register throughout the loops.
            if progress.walk or self.destinations(node):
                self.finish(node)

    def _operator_expression(self, node: Node) -> str:
        if node.kind is Kind.WINDOW:
            return self._window_result(node)
        shifted = f"{self._reader(node.args[0])}({node.look_back - node.look_ahead})"
        if node.look_ahead:
            return f"at.rows_after > {node.look_ahead - 1} ? {shifted} : missing()"
        if node.look_back > SHORT_WINDOW:
            return f"at.rows_so_far > {node.look_back} ? {shifted} : missing()"
        return shifted

    def _reader(self, series: Node) -> str:
        """Return the name of a C++ function that takes an age and returns the series' value on that row."""
        if series not in self._readers:
            if series in self._kernel.panels.loads:
                self._readers[series] = self._declare("Stored", "x", f"at.panel({self._kernel.panels.loads[series]})")
            else:
                self._readers[series] = self._declare("auto", "x", self._computed_reader(series))
        return self._readers[series]

    def _computed_reader(self, series: Node) -> str:
        """Return a C++ lambda that evaluates a constant or an unbound expression at a given age."""

        def variable(term: Node) -> str:
            # now(x) has an argument, and age() has none.
            return self.value(term.args[0]) if term.args else "real(age)"

        names: dict[Node, str] = {}
        body = self._unbound_terms([series], names, lambda term: f"{self._reader(term)}(age)", variable)
        body.append(f"return only_if(history > real(age), {names[series]});")
        return "\n    ".join(["[=, history = at.history](int age) {", *body]) + "\n  }"

    def _accumulator(self, node: Node, template: str, *, wide: bool = False) -> _Accumulator:
        """Return the current walk's accumulator of this template over the node's series, creating it if necessary."""
        key = template, "wide" if wide else "real", node.args
        name = f"a{len(self.lines)}_{len(self._accumulators)}"
        return self._accumulators.setdefault(key, _Accumulator(name, *key))

    def _value_accumulator(self, node: Node) -> _Accumulator:
        """Return the accumulator that a window's result is read from."""
        spec = node.window_kernel
        if spec.accumulator is None:
            return self._accumulator(node, "Count")
        wide = self._plan.precision == "float32" and spec.sums_in_float64(node.window_length)
        return self._accumulator(node, spec.accumulator, wide=wide)

    def _count_accumulator(self, node: Node) -> _Accumulator:
        """Return the accumulator that tracks whether a window has enough present values."""
        return self._accumulator(node, "AllPresent" if _requires_all_rows(node) else "Count")

    def _start_walk(self, windows: Sequence[Node]) -> None:
        """Declare the variables of a new walk, which computes these windows."""
        self._accumulators = {}
        for node in windows:
            values = self._value_accumulator(node)
            values.capacity = max(values.capacity, node.window_kernel.capacity)
            for accumulator in (values, self._count_accumulator(node)):
                accumulator.rows = max(accumulator.rows, node.window_length)
                accumulator.requires_all_rows &= _requires_all_rows(node)

        for args in dict.fromkeys(node.args for node in windows):
            # Only a window that allows missing values has to search past the current row for its newest value.
            lengths = [node.window_length for node in windows if node.args == args and not _requires_all_rows(node)]
            bound = _loop_bound(max(lengths, default=1))
            readers = ", ".join(map(self._reader, args))
            self._newest[args] = self._declare("Newest", "n", f"{{{self._is_used}, {bound}, {readers}}}")

        for accumulator in self._accumulators.values():
            members = "xy"[: len(accumulator.args)]
            newest = ", ".join(f"{self._newest[accumulator.args]}.{member}" for member in members)
            capacity = f", {accumulator.capacity}" if accumulator.capacity else ""
            cpp_type = f"{accumulator.template}<{accumulator.number_type}{capacity}>"
            self.lines.append(f"{cpp_type} {accumulator.name}({newest});")

    def _continue_walk(self, start: int, end: int) -> None:
        """Write the loop that adds the rows with ages from `start` up to `end` to the accumulators that use them."""
        active = [accumulator for accumulator in self._accumulators.values() if accumulator.rows >= end]
        readers = {arg: self._readers[arg] for accumulator in active for arg in accumulator.args}
        self.lines.append(f"UNROLL_WALK for (int age = {start}; age < {_loop_bound(end)}; age++) {{")
        self.lines += [f"  const real {reader}_row = {reader}(age);" for reader in readers.values()]
        for accumulator in active:
            policy = "AllRows" if accumulator.requires_all_rows else "PresentRows"
            values = ", ".join(f"{readers[arg]}_row" for arg in accumulator.args)
            self.lines.append(f"  {accumulator.name}.add({policy}{{}}, age, {values});")
        self.lines.append("}")

    def _coverage(self, node: Node) -> tuple[str, str]:
        """Return two C++ expressions: a window's number of present values, and whether that number is enough.

        If nothing reads the number, the compiler drops the counting.
        """
        counter = self._count_accumulator(node).name
        if _requires_all_rows(node):
            return f"real({node.window_length})", f"{counter}.holds()"
        if node.min_periods == 1:
            return f"{counter}.values", f"{self._newest[node.args]}.within({node.window_length})"
        return f"{counter}.values", f"({counter}.values >= real({node.min_periods}))"

    def _window_result(self, node: Node) -> str:
        """Return the C++ expression for a window's result, once the walk has covered its rows."""
        spec = node.window_kernel
        length = node.window_length
        accumulator = self._value_accumulator(node)
        count, enough = self._coverage(node)
        cell = f"{count}, at.history, {self._readers[node.args[0]]}(0), mask({self._is_used} & {enough})"
        window = self._declare("Window", "w", f"{{{cell}, {length}, {_loop_bound(length)}, {float(spec.constant)!r}}}")
        readers = ", ".join(self._readers[arg] for arg in node.args)
        if spec.accumulator is None:
            return f"{window}.checked({spec.result}({window}, {readers}))"

        result = f"real({accumulator.name}.{spec.result}({window}))"
        if self._plan.precision == "float32" and accumulator.number_type == "real" and spec.sums is not Sums.NONE:
            result = self._declare("real", "r", result)
            result = rescued(spec, result, sums_fit(spec, accumulator.name, result), window, readers)
        return f"{window}.checked({result})"
