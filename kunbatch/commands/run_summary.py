"""Builds the summary of a run, which `kunbatch.run` returns and `kunbatch run --json` prints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kunbatch.batch.task import TaskResult
from kunbatch.commands.run_publishing import Published, files_to_remove
from kunbatch.data.keys.convert import iso_time
from kunbatch.guards.join_coverage import join_match_rates
from kunbatch.incremental.invalidation import RecomputePlan
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.summary import ColumnSummary, Summary
from kunbatch.util.timer import Timer


def summarise_unwritten(
    job: Job, previous: PreviousRun, recompute: RecomputePlan, engine: str, timer: Timer
) -> Summary:
    """Return the summary of a run that wrote no output: a dry run, or a run with nothing to compute."""
    planned_files = [name for name, _ in job.output.periods(recompute.rows)]
    rows_total = sum(previous.lengths().values())
    summary = _summarise_plan(job, previous, recompute, engine, timer, planned_files, rows_total)
    # The stored match counts and shares of nulls are current only if there is nothing to recompute.
    if previous.manifest and not recompute.rows:
        joins = list(join_match_rates(job, previous.manifest.input_record))
        return replace(summary, joins=joins, columns=_summarise_columns(job, {}, previous.manifest.last_missing))
    return summary


def summarise_published(
    job: Job,
    previous: PreviousRun,
    recompute: RecomputePlan,
    staged: TaskResult,
    published: Published,
    engine: str,
    timer: Timer,
) -> Summary:
    """Return the summary of a run that has published its files."""
    rows_total = sum(published.row_counts.values())
    return replace(
        _summarise_plan(job, previous, recompute, engine, timer, published.written_files, rows_total),
        rows_written=sum(published.row_counts[name] for name in published.written_files),
        rows_computed=staged.bars_computed,
        restated=published.restated.rows,
        kernels_compiled=staged.kernels_compiled,
        joins=list(join_match_rates(job, staged.input_record)),
        columns=_summarise_columns(job, published.restated.by_factor, published.last_missing),
    )


def _summarise_columns(job: Job, restated: Mapping[str, int], missing: Mapping[str, float]) -> list[ColumnSummary]:
    names = [factor.name for factor in job.program.formulas.factors]
    return [ColumnSummary(name, restated.get(name, 0), missing.get(name)) for name in names]


def _summarise_plan(
    job: Job,
    previous: PreviousRun,
    recompute: RecomputePlan,
    engine: str,
    timer: Timer,
    files: Sequence[str],
    rows_total: int,
) -> Summary:
    """Return a summary of the recompute plan, in which every count of work done is 0."""
    grid = job.dataset.grid
    output = job.output
    summary = Summary(
        engine=engine,
        rows_written=0,
        rows_computed=0,
        factors=output.factors,
        seconds=0,
        last_time=iso_time(output.times, grid.last_row_with_bars(output.rows.stop)),
        restated=0,
        kernels_compiled=0,
        seconds_by_phase={},
        rows_total=rows_total,
        files=files,
        files_removed=files_to_remove(output, previous),
        computed_from=iso_time(grid.times, recompute.stream.start) if recompute.stream else None,
        reasons=recompute.reasons,
        joins=[],
        columns_computed=recompute.computed_columns(output),
        columns=_summarise_columns(job, {}, {}),
    )
    return summary.timed(timer.seconds())
