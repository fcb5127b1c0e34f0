"""One stream over only what cannot be replayed, which gives each range the state to start from."""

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
    return state_plan(program.plan, with_tails=program.config.settings.skips_gaps)


def _reader(program: Program, dataset: Dataset, plan: Plan) -> Reader:
    wanted = [dataset.wanted[program.plan.inputs.index(node)] for node in plan.inputs]
    suppliers = [dataset.tables.supplier(each.name) for each in wanted]
    reader = dataset.reader.narrowed(wanted, [each for each in dataset.visibilities if each.join.source in suppliers])
    return reader if any(node.leads for node in (*plan.states, *plan.look_back_rows)) else replace(reader, look_ahead=0)


def run_state_prepass(
    program: Program,
    dataset: Dataset,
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
    plan = prepass_plan(program)
    with open_stream(
        program,
        _reader(program, dataset, plan),
        range(start, max(marks)),
        options,
        engine,
        resume=resumed.moved(program.plan, plan).resume_point if resumed else None,
        breaks=marks,
        scratch=store.staging,
        plan=plan,
    ) as stream:
        for computed in stream:
            chunk = computed.chunk
            if (row := chunk.start + chunk.rows) in marks:
                before = chunk.before + chunk.own_rows
                name = stage_checkpoint(store, stream.executor, row, before, dataset.grid.symbols)
                yield row, name, stream.executor.kernels_compiled
