"""One stream over only what cannot be replayed, which gives each range the state to start from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kunbatch.data.read.reader import Reader
from kunbatch.incremental.checkpoints import Checkpoint, stage_checkpoint
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options, choose_schedule, stream_shape
from kunbatch.pipeline.overlap import read_ahead
from kunbatch.plan import Plan, state_plan
from kunbatch.runtime.engine import Engine, Snapshot


def prepass_plan(job: Job) -> Plan:
    return state_plan(job.plan, with_tails=job.config.settings.skips_gaps)


def _reader(job: Job, plan: Plan) -> Reader:
    wanted = [job.wanted[job.plan.inputs.index(node)] for node in plan.inputs]
    suppliers = [job.tables.supplier(each.name) for each in wanted]
    reader = job.reader.narrowed(wanted, [each for each in job.visibilities if each.join.source in suppliers])
    return reader if any(node.leads for node in (*plan.states, *plan.look_back_rows)) else replace(reader, look_ahead=0)


def run_state_prepass(
    job: Job,
    engine: Engine,
    store: StateStore,
    options: Options,
    start: int,
    resumed: Checkpoint | None,
    marks: Sequence[int],
) -> Iterator[tuple[int, str, int]]:
    """For each of the rows marked, as it gets there: the row, the name of its staged record, and the kernels compiled.

    `resumed` is of the job's own plan, and the records are of the first pass's.
    """
    plan, rows = prepass_plan(job), range(start, max(marks))
    rows_before, earlier_bars = (resumed.rows_before, resumed.before) if resumed else (0, None)
    reader = _reader(job, plan)
    needs = job.estimate_memory(plan, rows, rows_before, reader)
    schedule = choose_schedule(needs, rows, options, engine, breaks=marks)
    with read_ahead(
        reader.chunks(schedule.ranges, replace(schedule.scan_budget, scratch=store.staging), None, earlier_bars)
    ) as chunks:
        runner = engine.prepare((), plan, stream_shape(needs, schedule, rows_before))
        if resumed:
            runner.restore(Snapshot(rows_before, resumed.moved(job.plan, plan).state))
        for chunk in chunks:
            runner.step(chunk)
            if (row := chunk.start + chunk.rows) in marks:
                before = chunk.before + chunk.own_rows
                yield row, stage_checkpoint(store, runner, row, before, job.grid.symbols), runner.kernels_compiled
