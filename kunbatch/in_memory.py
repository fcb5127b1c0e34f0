"""A config's results for a table in memory, in the order of its rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config import Overrides, load_config
from kunbatch.data.bundles import Bundle
from kunbatch.data.held import held_source
from kunbatch.data.regroup import by_cell
from kunbatch.data.tables import Tables
from kunbatch.errors import Problems
from kunbatch.formula.resolve import resolve
from kunbatch.gaps import GapWatch, gap_warnings, sampling_step
from kunbatch.job import Job, make_job
from kunbatch.session import ENGINES, Options, Reporter, choose_engine, choose_pace, stream_shape
from kunbatch.stream import read_ahead


def compute_table(
    table: pa.Table, keys: Mapping[str, object], options: Options, reporter: Reporter
) -> tuple[list[str], pa.Table]:
    """The names of the table's time and symbol, and a column for each factor and label."""
    problems, tables = Problems(), None
    config = load_config(keys, Overrides(), problems)
    with problems.gather():
        tables = Tables(held_source(table, config.input), (), None)
    program = resolve(config, tables.columns() if tables else None, problems)
    job = make_job(config, program, tables, options.threads, problems)
    job.refuse_reversed_columns()
    job, order = _in_order(job, table)

    engine, rows = choose_engine(options, ENGINES, reporter), range(len(job.survey.calendar))
    needs = job.footprint(job.plan, rows)
    pace, watch = choose_pace(needs, rows, options, engine), GapWatch(job, rows, sampling_step(job, rows))
    values = np.empty((len(job.roots), len(table)), config.settings.precision)
    done = 0
    with read_ahead(job.reader.chunks(pace.cuts, pace.room)) as chunks:
        compute = watch.around(engine.prepare(job.roots, job.plan, stream_shape(needs, pace))[0])
        for chunk in chunks:
            own = slice(done, done + chunk.bars)
            done = own.stop
            for column, result in zip(values, compute(chunk).values, strict=True):
                column[own if order is None else order[own]] = result
    for warning in gap_warnings(job, watch.counts(), watch.bars, 0):
        reporter.warn(warning)
    columns = {each.name: pa.array(own, mask=np.isnan(own)) for each, own in zip(program.columns, values, strict=True)}
    return [job.tables.bars.time, job.tables.bars.symbol], pa.table(columns)


def _in_order(job: Job, table: pa.Table) -> tuple[Job, NDArray[np.int64] | None]:
    """The job on its rows sorted by time and symbol, and where each was; None if they were in order."""
    source, survey = job.tables.bars, job.survey
    (file,) = source.files
    cells = np.concatenate(
        [survey.cells_of(keys, survey.rows_of(keys.times)) for keys, _ in source.read(Bundle(file.pieces))]
    )
    if (cells[1:] >= cells[:-1]).all():
        return job, None
    order = by_cell(pa.table({"cell": cells, "row": np.arange(len(cells))}))["row"].to_numpy()
    used = file.stored([*source.keys(file), *(source.column(file, each.name) for each in job.wanted)])
    ordered = pa.table({name: table[name].cast(file.types[name]).take(order) for name in used})
    return replace(job, tables=Tables(held_source(ordered, job.config.input), (), None)), order
