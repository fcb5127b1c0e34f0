"""Writes the C++ statements that compute pointwise operators, shifts and short windows at one cell.

Each thread or SIMD lane handles one cell. A walk is a loop from the cell's own row through its earlier rows. Windows of
different lengths share one walk. Each window takes its result as soon as the walk has covered that window's rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
# An accumulator's C++ class template with its decay, and the series that it accumulates.
_AccumulatorKey = tuple[tuple[str | None, float], tuple[Node, ...]]
# More accumulators than this, with their counts and their rows, would not fit in the registers.
_MAX_WALK_ACCUMULATORS = 4


@dataclass
class _Accumulator:
    """A C++ accumulator variable, which the windows of one walk share."""

    name: str
    # The C++ class template, and the type of its sums: "real" for the plan's precision, or "wide" for float64.
    template: str
    number_type: str
    # The series that it accumulates.
    args: tuple[Node, ...]
    # `WindowKernelSpec` explains these two.
    decay: float
    capacity: int = 0
    # The length of the longest window that reads it.
    rows: int = 0
    # Whether every window that reads the accumulator requires all of its rows to be present. If so, the accumulator
    # does not have to skip missing values.
    requires_all_rows: bool = True


def _ready_points(group: Group) -> dict[Node, _Progress]:
    """Assign each window to a walk, and return the earliest point at which each node's value is known.

    A window that reads another window's result through now() must wait for a later walk.
    """
    ready: dict[Node, _Progress] = {}
    walks: list[set[_AccumulatorKey]] = []
    for node in group:
        inputs_ready = max((ready.get(series, _START) for series in current_inputs(node)), default=_START)
        if node.kind is Kind.WINDOW:
            ready[node] = _Progress(_join_walk(node, walks, inputs_ready.walk) + 1, node.window_length)
        else:
            ready[node] = inputs_ready
    return ready


def _join_walk(node: Node, walks: list[set[_AccumulatorKey]], first: int) -> int:
    """Add a window's accumulator to one of the walks from index `first` on, or to a new walk. Return that walk's index.

    The best walk already has the accumulator. The next best has room for it, and reads the most of its series.
    """
    key = node.window_kernel.shared_sums, node.args

    def shared_work(index: int) -> tuple[bool, int]:
        series = {arg for _, args in walks[index] for arg in args}
        return key in walks[index], len(series.intersection(node.args))

    possible = [index for index in range(first, len(walks)) if len(walks[index] | {key}) <= _MAX_WALK_ACCUMULATORS]
    best = max(possible, key=shared_work, default=len(walks))
    if best == len(walks):
        walks.append(set())
    walks[best].add(key)
    return best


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


class WalkWriter(TermWriter):
    """Writes the statements of one part of a kernel, for a cell whose windows may hold any values."""

    _UNROLL = "UNROLL_WALK"

    def __init__(self, plan: Plan, kernel: Kernel, window_rows: Mapping[Node, str]) -> None:
        """`window_rows` has the C++ type of the rows that the part's test reads, if any, for each series."""
        super().__init__(plan, kernel)
        self._window_rows = window_rows
        # For each series, the name of the C++ function that reads it at a given age.
        self._readers: dict[Node, str] = {}
        # The accumulators of the current walk, by template, number type, series and decay.
        self._accumulators: dict[tuple[str, str, tuple[Node, ...], float], _Accumulator] = {}
        # Maps a window's series to the C++ variable that holds their newest present values. Sums are centred on those
        # values.
        self._newest: dict[tuple[Node, ...], str] = {}
        # The C++ condition under which a cell's results are used.
        self.is_used = "at.bars.some()" if plan.needs_only_bars(kernel) else "at.is_listed()"

    def write(self, groups: Sequence[Group]) -> list[str]:
        """Return the statements that compute and store the groups."""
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
        series = node.args[0]
        # A shift may read further back than the windows do.
        reader = self._panel(series) if series in self._window_rows else self._reader(series)
        shifted = f"{reader}({node.look_back - node.look_ahead})"
        if node.look_ahead:
            return f"at.rows_after > {node.look_ahead - 1} ? {shifted} : missing()"
        if node.look_back > SHORT_WINDOW:
            return f"at.rows_so_far > {node.look_back} ? {shifted} : missing()"
        return shifted

    def _current_row(self, series: Node) -> str:
        return f"{self._reader(series)}(0)"

    def _reader(self, series: Node) -> str:
        """Return the name of a C++ function that takes an age and returns the series' value on that row."""
        if series not in self._readers:
            if series in self._window_rows:
                self._readers[series] = self._declare("auto", "x", f"at.window_rows<{self._window_rows[series]}>()")
            elif series in self._kernel.panels.loads:
                self._readers[series] = self._declare("Stored", "x", self._panel(series))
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

    def _accumulator(self, node: Node, template: str, *, wide: bool = False, decay: float = 1) -> _Accumulator:
        """Return the current walk's accumulator of this template over the node's series, creating it if necessary."""
        key = template, "wide" if wide else "real", node.args, decay
        name = f"a{len(self.lines)}_{len(self._accumulators)}"
        return self._accumulators.setdefault(key, _Accumulator(name, *key))

    def _value_accumulator(self, node: Node) -> _Accumulator:
        """Return the accumulator that a window's result is read from."""
        spec = node.window_kernel
        if spec.accumulator is None:
            return self._accumulator(node, "Count")
        wide = self._plan.precision == "float32" and spec.sums_in_float64(node.window_length)
        return self._accumulator(node, spec.accumulator, wide=wide, decay=spec.decay)

    def _is_full(self, node: Node) -> bool:
        """Return whether a window's result is used only where all its rows are present."""
        return _requires_all_rows(node)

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
                accumulator.requires_all_rows &= self._is_full(node)

        for args in dict.fromkeys(node.args for node in windows):
            # Only a window that allows missing values has to search past the current row for its newest value.
            lengths = [node.window_length for node in windows if node.args == args and not self._is_full(node)]
            bound = _loop_bound(max(lengths, default=1))
            readers = ", ".join(map(self._reader, args))
            self._newest[args] = self._declare(f"Newest<{len(args)}>", "n", f"{{{self.is_used}, {bound}, {readers}}}")

        for accumulator in self._accumulators.values():
            capacity = f", {accumulator.capacity}" if accumulator.capacity else ""
            cpp_type = f"{accumulator.template}<{accumulator.number_type}{capacity}>"
            empty = f"{self._newest[accumulator.args]}.start<{cpp_type}>()"
            if accumulator.decay != 1:
                empty = f"with_decay({empty}, {accumulator.decay!r})"
            self.lines.append(f"auto {accumulator.name} = {empty};")

    def _continue_walk(self, start: int, end: int) -> None:
        """Write the loop that adds the rows with ages from `start` up to `end` to the accumulators that use them."""
        active = [accumulator for accumulator in self._accumulators.values() if accumulator.rows >= end]
        readers = {arg: self._readers[arg] for accumulator in active for arg in accumulator.args}
        self.lines.append(f"{self._UNROLL} for (int age = {start}; age < {_loop_bound(end)}; age++) {{")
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
        count, enough = self._coverage(node)
        cell = f"{count}, at.history, {self._readers[node.args[0]]}(0), mask({self.is_used} & {enough})"
        window = self._declare("Window", "w", f"{{{cell}, {length}, {_loop_bound(length)}, {float(spec.constant)!r}}}")
        readers = ", ".join(self._readers[arg] for arg in node.args)
        if spec.accumulator is None:
            return f"{window}.checked({spec.result}({window}, {readers}))"
        return self._accumulated_result(node, window, readers)

    def _accumulated_result(self, node: Node, window: str, readers: str) -> str:
        """Return the C++ expression that reads a window's result from its accumulator."""
        spec = node.window_kernel
        accumulator = self._value_accumulator(node)
        result = f"real({accumulator.name}.{spec.result}({window}))"
        if self._plan.precision == "float32" and accumulator.number_type == "real" and spec.sums is not Sums.NONE:
            result = self._declare("real", "r", result)
            result = rescued(spec, result, sums_fit(spec, accumulator.name, result), window, readers)
        return f"{window}.checked({result})"
