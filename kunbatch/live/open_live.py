"""Opens a config at the end of its input, and computes the factors of each table of bars that is pushed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.codegen.render import row_sources
from kunbatch.config import ConfigSource, Overrides, load_config
from kunbatch.data.dataset.columns import Column
from kunbatch.data.read.reader import as_numbers
from kunbatch.errors import Diagnostics, UserError
from kunbatch.guards.opened_files import check_opened_files
from kunbatch.guards.unclear_days import refuse_unclear_days
from kunbatch.guards.unclear_joins import refuse_unclear_joins
from kunbatch.incremental.previous_run import earlier_manifest
from kunbatch.ir.nodes import Node
from kunbatch.live.calendar import LiveCalendar, NewRows
from kunbatch.live.factors import Factors
from kunbatch.live.frames import FrameReader, PushedRows
from kunbatch.live.joins import LiveJoin, open_live_join
from kunbatch.live.replay import replay
from kunbatch.live.stream import Row
from kunbatch.live.symbols import LiveSymbols, SortedBars
from kunbatch.pipeline.chunking import reading_schedule
from kunbatch.pipeline.dataset import Dataset, scan_dataset
from kunbatch.pipeline.frame_input import ComputedTable
from kunbatch.pipeline.inputs import open_loaded_config
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.plan import inputs_of
from kunbatch.runtime.engine import KERNEL_ENGINES
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.util.parallel_map import ThreadMap


@dataclass(frozen=True)
class _Push:
    """A push that has passed every check, with all that changes if it is final."""

    row: Row
    new_rows: NewRows
    bars: SortedBars
    joins: list[LiveJoin]


class OpenLive:
    """A config's stream, which stands just after the input's last bar or after the last final push."""

    def __init__(self, given: ConfigSource, overrides: Overrides, options: Options, reporter: Reporter) -> None:
        # 1. Open and scan the input as a run does, with the help of what the last run saw.
        diagnostics = Diagnostics()
        config = load_config(given, overrides, diagnostics)
        manifest = earlier_manifest(config)
        program, inputs = open_loaded_config(config, diagnostics, manifest.footers if manifest else {})
        if not program.formulas.factors:
            raise UserError(f"{config.file} has no factor", hint="labels look ahead, so a push cannot compute them")
        check_opened_files(inputs, reporter)
        known_keys = manifest.known_keys(inputs.tables) if manifest else None
        dataset = scan_dataset(program, inputs, ThreadMap(options.threads), known_keys)
        refuse_unclear_joins(dataset, known_keys)
        refuse_unclear_days(program, dataset, options)

        # 2. Bring the stream to the input's end. It runs the whole plan, labels too, so that it can use a run's
        # kernels and checkpoints.
        engine = choose_engine(options, KERNEL_ENGINES, reporter)
        assert isinstance(engine, CompiledEngine)
        # With the fused kernels compiled first, the replay does not compile precompiled operators as well.
        engine.build(row_sources(program.plan))
        self.engine = engine
        self._stream = replay(program, dataset, manifest, engine, options, reporter)

        # 3. Prepare to read pushed tables. They need only the columns that the factors read.
        self.config = config
        self._precision = config.settings.precision
        self._inputs = program.plan.inputs
        needed = inputs_of([factor.node for factor in program.formulas.factors])
        self._columns = {
            node: column for node, column in zip(self._inputs, inputs.wanted, strict=True) if node in needed
        }
        self._frames = FrameReader(inputs.tables, self._columns, self._precision)
        self._calendar = LiveCalendar(inputs.tables.bars, dataset.grid, dataset.valid_days)
        self._symbols = LiveSymbols(inputs.tables.bars, dataset.grid.symbols)
        self._open_joins(dataset, options)
        inputs.tables.check_unchanged()

        value_type = pa.type_for_alias(self._precision)
        self._result_type = pa.struct([(factor.name, value_type) for factor in program.formulas.factors])
        # Whether a push has changed only a part of the state.
        self._is_broken = False

    def _open_joins(self, dataset: Dataset, options: Options) -> None:
        """Read the joined tables that the factors use."""
        suppliers = {node: dataset.tables.supplier(column.name) for node, column in self._columns.items()}
        used = [visibility for visibility in dataset.visibilities if visibility.join.source in suppliers.values()]
        reader = dataset.reader.narrowed(list(self._columns.values()), used)
        budget = reading_schedule(dataset.grid.bar_counts, None, options.memory).scan_budget
        self._joins = [open_live_join(scan, reader.bar_scan, budget) for scan in reader.join_scans]
        # For each join, the input nodes that it supplies, in the order of its columns.
        self._joined_nodes = [
            [node for node, source in suppliers.items() if source is scan.source] for scan in reader.join_scans
        ]

    def push(self, table: pa.Table, *, is_final: bool) -> ComputedTable:
        """Return the factors of one time's bars. Nothing changes if the push is refused, or is not final."""
        if self._is_broken:
            hint = "open it again, and push the bars since the input's last once more"
            raise UserError("an earlier push was interrupted or failed, so the state is lost", hint=hint)
        rows = self._frames.read(table)
        push = self._prepare(rows)
        if push is None:
            nulls = np.full((self._result_type.num_fields, len(rows.table)), np.nan, self._precision)
            return self._result(rows, Factors.of(nulls))

        self._is_broken = True
        factors = self._stream.step(push.row, is_final=is_final)
        if is_final:
            self._calendar.advance(push.new_rows)
            self._symbols.add(push.bars)
            self._joins = push.joins
        self._is_broken = False
        return self._result(rows, _row_for_row(factors, rows, push.bars))

    def _prepare(self, rows: PushedRows) -> _Push | None:
        """Check and join the pushed rows, without changing anything. Return None if none of them is a bar."""
        if not len(rows.times):
            return None
        new_rows = self._calendar.rows_to(rows.times)
        if new_rows is None:
            return None
        bars = self._symbols.sort(rows.symbols)

        inputs: dict[Node, tuple[Column, pa.Array]] = {}
        joins = []
        for join, nodes in zip(self._joins, self._joined_nodes, strict=True):
            (*columns, is_matched), after = join.join(new_rows.axis, bars.symbols)
            joins.append(after)
            for node in nodes:
                column = self._columns[node]
                inputs[node] = column, is_matched.cast(column.type) if column.is_flag else columns.pop(0)
        for node, (column, values) in rows.inputs.items():
            inputs[node] = column, values if bars.positions is None else values.take(bars.positions)

        new = slice(-new_rows.count, None)
        row = Row(new_rows.axis.local_times[new], new_rows.axis.days[new], bars.numbers, self._values(inputs, bars))
        return _Push(row, new_rows, bars, joins)

    def _values(
        self, inputs: Mapping[Node, tuple[Column, pa.Array]], bars: SortedBars
    ) -> tuple[NDArray[np.floating], ...]:
        """Return the values of each of the plan's inputs. Those that no factor reads are missing."""
        rows = np.zeros(len(bars.numbers), np.int64)
        return tuple(
            as_numbers(*inputs[node], rows, self._precision)
            if node in inputs
            else np.full(len(rows), np.nan, self._precision)
            for node in self._inputs
        )

    def _result(self, rows: PushedRows, factors: Factors) -> ComputedTable:
        """Return the factors of each pushed row as a table."""
        columns = factors.columns()
        if rows.is_wide:
            keys = [rows.table[name].combine_chunks() for name in rows.key_names]
            results = pa.StructArray.from_arrays([*keys, *columns], [*rows.key_names, *self._result_type.names])
        else:
            results = pa.StructArray.from_buffers(self._result_type, factors.length, [None], children=columns)
        return ComputedTable(rows.key_names, results, is_row_for_row=not rows.is_wide)


def _row_for_row(factors: Factors, rows: PushedRows, bars: SortedBars) -> Factors:
    """Return the factors of each pushed row, given those of the sorted bars. A row that is no bar gets nulls."""
    positions = bars.positions
    if rows.positions is not None:
        positions = rows.positions if positions is None else rows.positions[positions]
    return factors if positions is None else factors.placed(positions, len(rows.table))
