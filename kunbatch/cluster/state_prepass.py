"""The state pre-pass: one stream that computes the state from which each time range starts.

It computes only the state that a warm-up cannot rebuild.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kunbatch.batch.task import Task
from kunbatch.data.read.reader import Reader
from kunbatch.incremental.checkpoints import Checkpoint, Contents, stage_checkpoint
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import open_stream
from kunbatch.plan import Plan, state_plan
from kunbatch.runtime.engine import Engine


def prepass_plan(program: Program) -> Plan:
    """Return the plan that computes only the recursive operators and, with `gaps: skip`, the look-back buffers."""
    return state_plan(program.plan, with_look_back_buffers=program.config.settings.skips_gaps)


def _prepass_reader(program: Program, dataset: Dataset, plan: Plan) -> Reader:
    """Return a reader for only the columns, joins and look-ahead that the pre-pass's plan uses."""
    columns = [dataset.wanted[program.plan.inputs.index(node)] for node in plan.inputs]
    sources = [dataset.tables.supplier(column.name) for column in columns]
    visibilities = [visibility for visibility in dataset.visibilities if visibility.join.source in sources]
    reader = dataset.reader.narrowed(columns, visibilities)
    if any(node.leads for node in (*plan.states, *plan.look_back_rows)):
        return reader
    return replace(reader, look_ahead=0)


def run_state_prepass(
    job: Job,
    whole: Task,
    engine: Engine,
    store: StateStore,
    options: Options,
    resumed: Checkpoint | None,
    checkpoint_rows: Sequence[int],
) -> Iterator[tuple[int, str, int]]:
    """Stream from the start of a whole task, and stage a checkpoint at each of `checkpoint_rows`.

    After each checkpoint, yield its row, the name of its record and the number of kernels compiled.
    """
    dataset = job.dataset
    program = whole.program_of(job)
    plan = prepass_plan(program)
    with open_stream(
        job.program,
        _prepass_reader(program, dataset, plan),
        range(whole.stream.start, max(checkpoint_rows)),
        options,
        engine,
        resume=resumed.snapshot(plan) if resumed else None,
        breaks=checkpoint_rows,
        scratch=store.staging,
        plan=plan,
    ) as stream:
        for computed in stream:
            chunk = computed.chunk
            next_row = chunk.start + chunk.rows
            if chunk.rows and next_row in checkpoint_rows:
                snapshot = stream.executor.snapshot()
                name = stage_checkpoint(store, snapshot, Contents.of(plan), next_row, dataset.grid.symbols)
                yield next_row, name, stream.executor.kernels_compiled
