"""Decides what a program writes for a dataset: the rows, the columns and the files."""

from __future__ import annotations

from dataclasses import replace
from datetime import date

import pyarrow as pa

from kunbatch.config import Config
from kunbatch.config.field_types import DAY
from kunbatch.data.storage.output_metadata import make_footer
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.errors import UserError
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.provenance import provenance


def make_output_spec(program: Program, dataset: Dataset) -> OutputSpec:
    """Return the rows, schema and partitioning of the output. No file is read or written."""
    config = program.config
    is_daily = config.output.every == "day"
    has_many_rows_a_day = dataset.grid.is_intraday and not is_daily and config.input.resample != DAY
    partition = config.output.partition or ("day" if has_many_rows_a_day else "month")
    metadata = provenance(config, program.formulas, partition) | _kept_metadata(dataset)
    rows = output_rows(config, dataset)
    last_row = dataset.grid.last_row_with_bars(rows.stop)
    output = OutputSpec(
        grid=dataset.grid,
        rows=rows,
        schema=pa.schema(_fields(program, dataset, is_daily), make_footer(metadata)),
        factors=len(program.formulas.factors),
        labels=len(program.formulas.labels),
        partition=partition,
        compression=config.output.compression,
        is_daily=is_daily,
        is_filtered=bool(program.formulas.where),
        last_row=last_row,
    )
    return replace(output, last_row=int(output.day_ends[last_row])) if is_daily else output


def output_rows(config: Config, dataset: Dataset, start: date | None = None, end: date | None = None) -> range:
    """Return the calendar rows that the output holds, narrowed to the days from `start` to `end`."""
    grid = dataset.grid
    configured = grid.rows_between(config.output.start, config.output.end)
    narrowed = grid.rows_between(start, end)
    first = max(configured.start, narrowed.start, config.output.mask)
    rows = range(first, min(configured.stop, narrowed.stop, dataset.horizon))
    if not grid.has_bars(rows):
        causes = "--until, `start`, `end` and `mask`" if dataset.cutoff else "`start`, `end` and `mask`"
        hint = f"the input has {len(grid.calendar):,} times, from {grid.days[0]} to {grid.days[-1]}"
        raise UserError(f"{causes} leave no rows", hint=hint)
    return rows


def _fields(program: Program, dataset: Dataset, is_daily: bool) -> list[tuple[str, pa.DataType]]:
    """Return the output's columns: the time, the symbol, the kept columns, the factors and the labels."""
    bars = dataset.tables.bars
    time_type = pa.date32() if is_daily else dataset.grid.time_type
    value_type = pa.type_for_alias(program.config.settings.precision)
    return [
        (bars.time, time_type),
        (bars.symbol, dataset.grid.symbols.type),
        *((name, column.type) for name, column in dataset.kept.items()),
        *((column.name, value_type) for column in program.formulas.columns),
    ]


def _kept_metadata(dataset: Dataset) -> dict[str, list[str]]:
    """Return the metadata fields for `output.keep`.

    A kept column that is a label of another kunbatch output is also listed under `kept_labels`, because it looks ahead.
    """
    labels = {name.casefold() for name, facts in dataset.tables.columns().items() if facts.label_of}
    kept_labels = [name for name, column in dataset.kept.items() if column.name.casefold() in labels]
    fields = {"keep": list(dataset.kept), "kept_labels": kept_labels}
    return {field: names for field, names in fields.items() if names}
