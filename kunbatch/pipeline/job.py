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
from kunbatch.data.dataset.grid import Survey, survey_source
from kunbatch.data.dataset.key_index import Entries, Inventory, take_entries, take_inventory
from kunbatch.data.dataset.opener import Opener
from kunbatch.data.read.point_in_time import Sight
from kunbatch.data.read.reader import Reader
from kunbatch.data.storage.column_names import USUAL_COLUMNS
from kunbatch.data.storage.object_store import forget_connections
from kunbatch.data.storage.output_metadata import make_footer
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.data.write.parquet_writer import Target
from kunbatch.errors import Place, Problems, UserError
from kunbatch.formula.lower import Program, resolve
from kunbatch.ir.nodes import ALL_ROWS, Node, lookaheads, lookbacks, topological
from kunbatch.pipeline.chunking import Footprint, footprint
from kunbatch.pipeline.provenance import provenance
from kunbatch.plan import Plan, inputs_of, make_plan
from kunbatch.util.parallel_map import Spread, Threads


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
    def back(self) -> int:
        """The earlier calendar rows that a result can depend on."""
        rows = max(self.lookbacks[root] for root in self.roots)
        # A symbol's last few bars may lie any number of calendar rows back.
        return ALL_ROWS if rows and self.config.settings.skips_gaps else rows

    @property
    def ahead(self) -> int:
        """The later rows that a chunk needs."""
        return max(self.lookaheads.values(), default=0)


@dataclass(frozen=True)
class Job(Formulas):
    tables: Tables
    wanted: Sequence[Column]
    # By their names in the output.
    kept: Mapping[str, Column]
    spread: Spread
    # An earlier run's, which spares reading the files that have not changed.
    known: Inventory | None = None
    known_joins: Sequence[Entries] = ()
    # The input is taken to end with this day, but not before `reached`, the last time that an earlier run saw.
    until: date | None = None
    reached: pa.Array | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """For a worker, which makes the graph again from the config, and reads no key again."""
        found = {"until": self.until, "reached": self.reached, "inventory": self.inventory, "entries": self.entries}
        return _arrived, (self.config, self.tables, self.threads), found

    @property
    def threads(self) -> int:
        return self.spread.threads

    @cached_property
    def inventory(self) -> Inventory:
        return take_inventory(self.tables.bars, self.spread, self.known)

    @cached_property
    def entries(self) -> list[Entries]:
        """Of the joined tables."""
        known = self.known_joins or [{} for _ in self.tables.joins]
        return [take_entries(e.source, self.spread, before) for e, before in zip(self.tables.joins, known, strict=True)]

    @property
    def valid_days(self) -> NDArray[np.datetime64] | None:
        return self.tables.calendar.days if self.tables.calendar else None

    @cached_property
    def survey(self) -> Survey:
        return survey_source(self.tables.bars, self.inventory, self.valid_days)

    @cached_property
    def sights(self) -> list[Sight]:
        return [Sight(*each, self.survey) for each in zip(self.tables.joins, self.entries, strict=True)]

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
        seen = 0 if self.reached is None else self.survey.rows_through(self.reached)
        return self.survey.last_busy_row(max(self.survey.rows_between(None, self.until).stop, seen)) + 1

    @cached_property
    def reader(self) -> Reader:
        settings = self.config.settings
        return Reader(
            self.tables,
            self.survey,
            self.sights,
            self.wanted,
            list(self.kept.values()),
            settings.precision,
            settings.skips_gaps,
            self.ahead,
            self.horizon,
            self.threads,
        )

    def footprint(self, plan: Plan, rows: range, rows_before: int = 0, reader: Reader | None = None) -> Footprint:
        """`rows_before` are those of the stream that this one goes on with. The reader is by default its own."""
        reader = reader or self.reader
        ahead, (fixed, per_row) = min(reader.ahead, self.horizon - rows.start - 1), reader.working_bytes
        needs = footprint(plan, len(self.survey.symbols), rows_before + len(rows), ahead, len(reader.kept))
        return needs + replace(needs, fixed=fixed + ahead * per_row, per_row=per_row)

    def rows(self, start: date | None = None, end: date | None = None) -> range:
        """The calendar rows that the output holds, narrowed to these days."""
        output, survey = self.config.output, self.survey
        configured, asked = survey.rows_between(output.start, output.end), survey.rows_between(start, end)
        rows = range(max(configured.start, asked.start, output.mask), min(configured.stop, asked.stop, self.horizon))
        if not survey.has_bars(rows):
            hint = f"the input has {len(survey.calendar):,} times, from {survey.days[0]} to {survey.days[-1]}"
            raise UserError(f"{'--until, ' if self.until else ''}`start`, `end` and `mask` leave no rows", hint=hint)
        return rows

    def with_warm_up(self, rows: range) -> range:
        """Earlier rows than these cannot change any of them."""
        return range(max(0, rows.start - self.back), rows.stop)

    @cached_property
    def read(self) -> range:
        """The calendar rows that the output depends on."""
        return self.reader.reach(self.with_warm_up(self.target.rows))

    @cached_property
    def target(self) -> Target:
        output, survey, program, bars = self.config.output, self.survey, self.program, self.tables.bars
        is_daily = output.every == "day"
        has_many_a_day = survey.is_intraday and not is_daily and self.config.input.resample != DAY
        partition = output.partition or ("day" if has_many_a_day else "month")
        keys = [(bars.time, pa.date32() if is_daily else survey.time_type), (bars.symbol, survey.symbols.type)]
        kept = [(name, column.type) for name, column in self.kept.items()]
        values = [(each.name, pa.type_for_alias(self.config.settings.precision)) for each in program.columns]
        footer = provenance(self.config, program, partition) | self._kept_columns()
        schema = pa.schema([*keys, *kept, *values], make_footer(footer))
        counts = len(program.factors), len(program.labels)
        return Target(
            survey, self.rows(), schema, *counts, partition, output.compression, is_daily, bool(program.where)
        )

    def _kept_columns(self) -> dict[str, list[str]]:
        """Return the footer's fields for `output.keep`. A label of another output still looks ahead once it is kept."""
        labels = {name.casefold() for name, facts in self.tables.columns().items() if facts.label_of}
        kept_labels = [name for name, column in self.kept.items() if column.name.casefold() in labels]
        return {field: names for field, names in (("keep", list(self.kept)), ("kept_labels", kept_labels)) if names}


def load_formulas(file: Path, overrides: Overrides) -> Formulas:
    problems = Problems()
    config = load_config(file, overrides, problems)
    return Formulas(config, resolve(config, None, problems))


def load_job(
    given: ConfigSource,
    overrides: Overrides,
    threads: int,
    recall: Callable[[Config], Mapping[str, Footer]] | None = None,
) -> Job:
    """Reads the config and the input's footers, and raises all their faults together.

    `recall` gives the footers that an earlier run read.
    """
    problems = Problems()
    config = load_config(given, overrides, problems)
    tables = open_input(config, problems, recall(config) if recall else {})
    return make_job(config, resolve(config, tables.columns() if tables else None, problems), tables, threads, problems)


def open_input(config: Config, problems: Problems, footers: Mapping[str, Footer]) -> Tables | None:
    # An output folder inside the input folder is not input. Only `run` needs there to be one.
    own_folders: list[Path] = []
    with suppress(UserError):
        own_folders = [config.output_path().resolve(), config.state_path().resolve()]
    with problems.gather():
        paths = list(config.source_paths())
        if own_folders and own_folders[0] in (path.resolve() for path in paths if isinstance(path, Path)):
            raise UserError(f"{own_folders[0]} is both the input and the output", hint="give the output its own folder")
        forget_connections()
        return open_tables(config, Opener(own_folders, footers), problems)
    return None


def make_job(config: Config, program: Program, tables: Tables | None, threads: int, problems: Problems) -> Job:
    """Without `tables`, resolving the program has raised what kept them from being opened."""
    assert tables is not None
    wanted = []
    text_columns = {name.casefold() for name, facts in tables.columns().items() if facts.is_text}
    for node in inputs_of([factor.node for factor in program.results]):
        try:
            column = tables.wanted(config.settings.precision, **node.settings)
        except UserError as error:
            name, at = _first_reader(node, program)
            problems.add(UserError(f"{error.message}; {name!r} reads it", at=at, hint=error.hint))
            continue
        # Only its values show whether text holds numbers.
        is_parsed = column.is_computed_with and column.name in text_columns
        wanted.append(replace(column, reader=_first_reader(node, program)) if is_parsed else column)
    taken = {tables.bars.time.casefold(): "the time column", tables.bars.symbol.casefold(): "the symbol column"}
    kept = {}
    for each in config.output.keep:
        with problems.gather():
            name, column = tables.kept(each)
            # The keys are written anyway, and a column listed twice once.
            if name.casefold() not in taken:
                kept[name], taken[name.casefold()] = column, "a column in `keep`"
    for factor in program.columns:
        if other := taken.get(factor.name.casefold()):
            at = factor.definition.included_at or factor.definition.head.place
            kind = "label" if factor in program.labels else "factor"
            problems.add(UserError(f"{kind} {factor.name!r} is named like {other}", at=at, hint=f"rename the {kind}"))
    problems.raise_any()
    return Job(config, program, tables, wanted, kept, Threads(threads))


def _first_reader(column: Node, program: Program) -> tuple[str, Place]:
    """Return the name and the place of the first formula that reads an input."""
    reader = next(result for result in program.results if column in topological([result.node]))
    return reader.name, reader.definition.included_at or reader.definition.formula.place


def _arrived(config: Config, tables: Tables, threads: int) -> Job:
    problems = Problems()
    return make_job(config, resolve(config, tables.columns(), problems), tables, threads, problems)
