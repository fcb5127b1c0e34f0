"""The state pre-pass: one stream that computes the state from which each time range starts.

It computes only the state that a warm-up cannot rebuild.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kunbatch.data.read.reader import Reader
from kunbatch.incremental.checkpoints import Checkpoint, stage_checkpoint
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.dataset import Dataset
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
    program: Program,
    dataset: Dataset,
    engine: Engine,
    store: StateStore,
    options: Options,
    first_row: int,
    resumed: Checkpoint | None,
    checkpoint_rows: Sequence[int],
) -> Iterator[tuple[int, str, int]]:
    """Stream from `first_row`, and stage a checkpoint at each of `checkpoint_rows`.

    After each checkpoint, yield its row, the name of its record and the number of kernels compiled. `resumed` must be a
    checkpoint of the program's own plan, whereas the staged checkpoints use the pre-pass's plan.
    """
    plan = prepass_plan(program)
    with open_stream(
        program,
        _prepass_reader(program, dataset, plan),
        range(first_row, max(checkpoint_rows)),
        options,
        engine,
        resume=resumed.for_plan(program.plan, plan).snapshot if resumed else None,
        breaks=checkpoint_rows,
        scratch=store.staging,
        plan=plan,
    ) as stream:
        for computed in stream:
            chunk = computed.chunk
            next_row = chunk.start + chunk.rows
            if chunk.rows and next_row in checkpoint_rows:
                name = stage_checkpoint(store, stream.executor, next_row, dataset.grid.symbols)
                yield next_row, name, stream.executor.kernels_compiled
