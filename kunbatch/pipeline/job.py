"""A config joined to its input: the factors, their plan, and the rows and columns to write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config import Config, ConfigSource, Overrides, load_config
from kunbatch.config.field_types import DAY
from kunbatch.data.dataset.catalog import Tables, open_tables
from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.grid import Grid, build_grid
from kunbatch.data.dataset.key_index import KeyIndex, KeysByFile, build_key_index, index_files
from kunbatch.data.dataset.opener import Opener
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.read.reader import Reader
from kunbatch.data.storage.column_names import USUAL_COLUMNS
from kunbatch.data.storage.object_store import forget_connections
from kunbatch.data.storage.output_metadata import make_footer
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.errors import Diagnostics, SourceSpan, UserError
from kunbatch.formula.lower import Program, resolve
from kunbatch.ir.nodes import ALL_ROWS, Node, lookaheads, lookbacks, topological
from kunbatch.pipeline.chunking import MemoryEstimate, estimate_memory
from kunbatch.pipeline.provenance import provenance
from kunbatch.plan import Plan, inputs_of, make_plan
from kunbatch.util.parallel_map import ParallelMap, ThreadMap


@dataclass(frozen=True)
class Formulas:
    """All that a config says without its data."""

    config: Config
    program: Program

    @cached_property
    def roots(self) -> list[Node]:
        return [factor.node for factor in self.program.results]

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.roots, self.config.settings.precision)

    @cached_property
    def lookbacks(self) -> dict[Node, int]:
        return lookbacks(self.roots)

    @cached_property
    def window_rows(self) -> dict[Node, int]:
        """For each root, the earlier calendar rows that its windows read; 0 where they read a symbol's own bars."""
        rows = lookbacks(self.roots, running=0)
        return {root: 0 if self.config.settings.skips_gaps else rows[root] for root in self.roots}

    @cached_property
    def lookaheads(self) -> dict[Node, int]:
        return lookaheads(self.roots)

    @property
    def look_back(self) -> int:
        """The earlier calendar rows that a result can depend on."""
        rows = max(self.lookbacks[root] for root in self.roots)
        # A symbol's last few bars may lie any number of calendar rows back.
        return ALL_ROWS if rows and self.config.settings.skips_gaps else rows

    @property
    def look_ahead(self) -> int:
        """The later rows that a chunk needs."""
        return max(self.lookaheads.values(), default=0)


@dataclass(frozen=True)
class Job(Formulas):
    tables: Tables
    wanted: Sequence[Column]
    # By their names in the output.
    kept: Mapping[str, Column]
    parallel_map: ParallelMap
    # An earlier run's, which spares reading the files that have not changed.
    known: KeyIndex | None = None
    known_joins: Sequence[KeysByFile] = ()
    # The input is taken to end with this day, but not before `reached`, the last time that an earlier run saw.
    until: date | None = None
    reached: pa.Array | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """For a worker, which makes the graph again from the config, and reads no key again."""
        found = {"until": self.until, "reached": self.reached, "key_index": self.key_index, "entries": self.entries}
        return _arrived, (self.config, self.tables, self.threads), found

    @property
    def threads(self) -> int:
        return self.parallel_map.threads

    @cached_property
    def key_index(self) -> KeyIndex:
        return build_key_index(self.tables.bars, self.parallel_map, self.known)

    @cached_property
    def entries(self) -> list[KeysByFile]:
        """Of the joined tables."""
        known = self.known_joins or [{} for _ in self.tables.joins]
        return [
            index_files(e.source, self.parallel_map, before) for e, before in zip(self.tables.joins, known, strict=True)
        ]

    @property
    def valid_days(self) -> NDArray[np.datetime64] | None:
        return self.tables.calendar.days if self.tables.calendar else None

    @cached_property
    def grid(self) -> Grid:
        return build_grid(self.tables.bars, self.key_index, self.valid_days)

    @cached_property
    def visibilities(self) -> list[Visibility]:
        return [Visibility(*each, self.grid) for each in zip(self.tables.joins, self.entries, strict=True)]

    @property
    def joined_columns(self) -> dict[str, int]:
        """Those that are read, each with the number of its join."""
        tables, names = self.tables, sorted(each.name.casefold() for each in (*self.wanted, *self.kept.values()))
        return {name: number for name in names if (number := tables.sources.index(tables.supplier(name)))}

    def refuse_reversed_columns(self) -> None:
        """Refuse `input.columns` written as for pandas' `rename`, which would leave formulas on the wrong column."""
        bars, used = self.tables.bars, {each.name.casefold() for each in (*self.wanted, *self.kept.values())}
        stored = {name.casefold() for file in bars.samples for name in file.types}
        for key, (name, column) in bars.aliases.items():
            # An entry such as {close: vwap} is the right way round, even if no selected factor uses close.
            hides_unused_column = key in stored - used and key not in USUAL_COLUMNS
            if hides_unused_column and column.casefold() in used - bars.aliases.keys():
                message = f"`input.columns` names the column {column!r} {name!r}, which nothing uses"
                hint = f"the name in formulas comes first, as in {{{column}: {name}}}; or delete the entry"
                raise UserError(message, hint=hint)

    @cached_property
    def horizon(self) -> int:
        """The calendar rows that this run can see."""
        seen = 0 if self.reached is None else self.grid.rows_through(self.reached)
        return self.grid.last_busy_row(max(self.grid.rows_between(None, self.until).stop, seen)) + 1

    @cached_property
    def reader(self) -> Reader:
        settings = self.config.settings
        return Reader(
            self.tables,
            self.grid,
            self.visibilities,
            self.wanted,
            list(self.kept.values()),
            settings.precision,
            settings.skips_gaps,
            self.look_ahead,
            self.horizon,
            self.threads,
        )

    def estimate_memory(
        self, plan: Plan, rows: range, rows_before: int = 0, reader: Reader | None = None
    ) -> MemoryEstimate:
        """`rows_before` are those of the stream that this one goes on with. The reader is by default its own."""
        reader = reader or self.reader
        look_ahead, (fixed, per_row) = min(reader.look_ahead, self.horizon - rows.start - 1), reader.working_bytes
        needs = estimate_memory(plan, len(self.grid.symbols), rows_before + len(rows), look_ahead, len(reader.kept))
        return needs + replace(needs, fixed=fixed + look_ahead * per_row, per_row=per_row)

    def rows(self, start: date | None = None, end: date | None = None) -> range:
        """The calendar rows that the output holds, narrowed to these days."""
        output, grid = self.config.output, self.grid
        configured, asked = grid.rows_between(output.start, output.end), grid.rows_between(start, end)
        rows = range(max(configured.start, asked.start, output.mask), min(configured.stop, asked.stop, self.horizon))
        if not grid.has_bars(rows):
            hint = f"the input has {len(grid.calendar):,} times, from {grid.days[0]} to {grid.days[-1]}"
            raise UserError(f"{'--until, ' if self.until else ''}`start`, `end` and `mask` leave no rows", hint=hint)
        return rows

    def with_warm_up(self, rows: range) -> range:
        """Earlier rows than these cannot change any of them."""
        return range(max(0, rows.start - self.look_back), rows.stop)

    @cached_property
    def read(self) -> range:
        """The calendar rows that the output depends on."""
        return self.reader.rows_to_read(self.with_warm_up(self.target.rows))

    @cached_property
    def target(self) -> OutputSpec:
        output, grid, program, bars = self.config.output, self.grid, self.program, self.tables.bars
        is_daily = output.every == "day"
        has_many_a_day = grid.is_intraday and not is_daily and self.config.input.resample != DAY
        partition = output.partition or ("day" if has_many_a_day else "month")
        keys = [(bars.time, pa.date32() if is_daily else grid.time_type), (bars.symbol, grid.symbols.type)]
        kept = [(name, column.type) for name, column in self.kept.items()]
        values = [(each.name, pa.type_for_alias(self.config.settings.precision)) for each in program.columns]
        footer = provenance(self.config, program, partition) | self._kept_columns()
        schema = pa.schema([*keys, *kept, *values], make_footer(footer))
        counts = len(program.factors), len(program.labels)
        return OutputSpec(
            grid, self.rows(), schema, *counts, partition, output.compression, is_daily, bool(program.where)
        )

    def _kept_columns(self) -> dict[str, list[str]]:
        """Return the footer's fields for `output.keep`. A label of another output still looks ahead once it is kept."""
        labels = {name.casefold() for name, facts in self.tables.columns().items() if facts.label_of}
        kept_labels = [name for name, column in self.kept.items() if column.name.casefold() in labels]
        return {field: names for field, names in (("keep", list(self.kept)), ("kept_labels", kept_labels)) if names}


def load_formulas(file: Path, overrides: Overrides) -> Formulas:
    diagnostics = Diagnostics()
    config = load_config(file, overrides, diagnostics)
    return Formulas(config, resolve(config, None, diagnostics))


def load_job(
    given: ConfigSource,
    overrides: Overrides,
    threads: int,
    recall: Callable[[Config], Mapping[str, Footer]] | None = None,
) -> Job:
    """Reads the config and the input's footers, and raises all their faults together.

    `recall` gives the footers that an earlier run read.
    """
    diagnostics = Diagnostics()
    config = load_config(given, overrides, diagnostics)
    tables = open_input(config, diagnostics, recall(config) if recall else {})
    return make_job(
        config, resolve(config, tables.columns() if tables else None, diagnostics), tables, threads, diagnostics
    )


def open_input(config: Config, diagnostics: Diagnostics, footers: Mapping[str, Footer]) -> Tables | None:
    # An output folder inside the input folder is not input. Only `run` needs there to be one.
    own_folders: list[Path] = []
    with suppress(UserError):
        own_folders = [config.output_path().resolve(), config.state_path().resolve()]
    with diagnostics.gather():
        paths = list(config.source_paths())
        if own_folders and own_folders[0] in (path.resolve() for path in paths if isinstance(path, Path)):
            raise UserError(f"{own_folders[0]} is both the input and the output", hint="give the output its own folder")
        forget_connections()
        return open_tables(config, Opener(own_folders, footers), diagnostics)
    return None


def make_job(config: Config, program: Program, tables: Tables | None, threads: int, diagnostics: Diagnostics) -> Job:
    """Without `tables`, resolving the program has raised what kept them from being opened."""
    assert tables is not None
    wanted = []
    text_columns = {name.casefold() for name, facts in tables.columns().items() if facts.is_text}
    for node in inputs_of([factor.node for factor in program.results]):
        try:
            column = tables.wanted(config.settings.precision, **node.attributes)
        except UserError as error:
            name, at = _first_reader(node, program)
            diagnostics.add(UserError(f"{error.message}; {name!r} reads it", at=at, hint=error.hint))
            continue
        # Only its values show whether text holds numbers.
        is_parsed = column.is_computed_with and column.name in text_columns
        wanted.append(replace(column, reader=_first_reader(node, program)) if is_parsed else column)
    taken = {tables.bars.time.casefold(): "the time column", tables.bars.symbol.casefold(): "the symbol column"}
    kept = {}
    for each in config.output.keep:
        with diagnostics.gather():
            name, column = tables.kept(each)
            # The keys are written anyway, and a column listed twice once.
            if name.casefold() not in taken:
                kept[name], taken[name.casefold()] = column, "a column in `keep`"
    for factor in program.columns:
        if other := taken.get(factor.name.casefold()):
            at = factor.definition.included_at or factor.definition.head.span
            kind = "label" if factor in program.labels else "factor"
            diagnostics.add(
                UserError(f"{kind} {factor.name!r} is named like {other}", at=at, hint=f"rename the {kind}")
            )
    diagnostics.raise_any()
    return Job(config, program, tables, wanted, kept, ThreadMap(threads))


def _first_reader(column: Node, program: Program) -> tuple[str, SourceSpan]:
    """Return the name and the place of the first formula that reads an input."""
    reader = next(result for result in program.results if column in topological([result.node]))
    return reader.name, reader.definition.included_at or reader.definition.formula.span


def _arrived(config: Config, tables: Tables, threads: int) -> Job:
    diagnostics = Diagnostics()
    return make_job(config, resolve(config, tables.columns(), diagnostics), tables, threads, diagnostics)
