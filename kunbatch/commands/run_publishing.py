"""Step 5 of `kunbatch run`: moves the staged files into the output if the guards allow it, and saves the manifest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from kunbatch.batch.task import TaskResult
from kunbatch.data.storage.local_file import LocalSignature, signature_of
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.data.write.restated_values import Restated
from kunbatch.guards.lost_input import find_losses
from kunbatch.guards.restatement import Guards
from kunbatch.incremental.compiled_graph import dump_graph
from kunbatch.incremental.fingerprint import fingerprint, keys_fingerprint
from kunbatch.incremental.invalidation import RecomputePlan
from kunbatch.incremental.manifest import Manifest, Period, join_sizes, save_manifest
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.job import Job
from kunbatch.runtime.engine import CAPABILITIES
from kunbatch.util.parallel_map import ParallelMap


@dataclass(frozen=True)
class Published:
    """What publishing did to the output folder."""

    # The names of the files that were added or replaced.
    written_files: Sequence[str]
    # The number of rows in each file of the whole output.
    row_counts: Mapping[str, int]
    # The signature of each file of the whole output.
    signatures: Mapping[str, LocalSignature | None]
    restated: Restated
    # Each factor's share of nulls at the output's last time.
    last_missing: Mapping[str, float]


def files_to_remove(output: OutputSpec, previous: PreviousRun) -> list[str]:
    """Return the names of the stored files that are no longer part of the output."""
    return sorted(previous.written.keys() - output.files.keys())


def files_at_risk(output: OutputSpec, previous: PreviousRun, recompute: RecomputePlan) -> list[str]:
    """Return the names of the stored files from which the run might drop or restate something."""
    recomputed = {name for name, _ in output.periods(recompute.rows)}
    affected = {*recomputed, *files_to_remove(output, previous)} - recompute.unchanged_files
    return sorted(affected & previous.written.keys())


def publish(
    job: Job,
    previous: PreviousRun,
    recompute: RecomputePlan,
    staged: TaskResult,
    guards: Guards,
    engine: str,
    *,
    is_full: bool,
) -> Published:
    """Refuse changes that the user has not accepted. Then publish the staged files and save the manifest."""
    # Do not replace a file whose bytes are unchanged, so that rsync and file watchers see no update.
    keeps_identical_files = CAPABILITIES[engine].runs_kernels and not is_full
    identical = _identical_files(previous, staged, job.parallel_map) if keeps_identical_files else set()
    to_write = [name for name in staged.lengths if name not in identical]
    to_remove = files_to_remove(job.output, previous)
    replaced = sorted({*to_write, *to_remove} & previous.written.keys())

    losses = [] if guards.accepted.lost_input else find_losses(job, previous, staged.input_record)
    # A file in `unchanged_files` keeps its rows and factors, so it is normally not compared. If input was lost, the
    # file is compared anyway, because its last labels may have read the lost input.
    to_compare = [name for name in replaced if losses or name not in recompute.unchanged_files]
    restated = guards.count_restated(to_compare, losses, staged.restated)
    guards.refuse_stale_rows(replaced)
    job.dataset.tables.check_unchanged()

    previous.output.publish(to_write, to_remove, previous.written)
    untouched = job.output.files.keys() - staged.lengths.keys()
    row_counts = {**previous.lengths(untouched), **staged.lengths}
    manifest = _make_manifest(job, previous, staged, row_counts, engine)
    save_manifest(manifest, previous.store)
    return Published(
        to_write,
        row_counts,
        manifest.signatures,
        restated,
        manifest.last_missing,
    )


def record_touched_input(dataset: Dataset, previous: PreviousRun) -> None:
    """Update the manifest if input files have changed in a way that leaves the output up to date.

    Otherwise every later run would read those files again, only to find that their rows are the same.
    """
    manifest = previous.manifest
    if not manifest:
        return
    keys = keys_fingerprint(dataset.tables)
    scanned = (keys, dataset.keys.bars.files, dataset.keys.joins)
    recorded = (manifest.keys_fingerprint, manifest.key_index.files, manifest.joins)
    if scanned == recorded:
        return
    dataset.tables.check_unchanged()
    updated = replace(
        manifest,
        keys_fingerprint=keys,
        key_index=dataset.keys.bars,
        joins=dataset.keys.joins,
        join_sizes=join_sizes(dataset),
        footers=dataset.tables.footers,
    )
    save_manifest(updated, previous.store)


def _identical_files(previous: PreviousRun, staged: TaskResult, parallel_map: ParallelMap) -> set[str]:
    """Return the names of the staged files whose bytes equal those of the stored file."""
    names = sorted(previous.written.keys() & staged.lengths.keys())
    are_identical = parallel_map.map(OutputFolder.is_staged_identical, previous.output, names)
    return set(compress(names, are_identical))


def _make_manifest(
    job: Job, previous: PreviousRun, staged: TaskResult, row_counts: Mapping[str, int], engine: str
) -> Manifest:
    """Describe the published output and its input, so that the next run can find what has changed."""
    dataset = job.dataset
    read_rows = job.read_rows
    periods = {
        name: Period(rows.start, rows.stop, row_counts[name], signature_of(previous.output.folder / name))
        for name, rows in job.output.files.items()
    }
    last_missing = staged.last_missing
    if last_missing is None:
        # The last files have no bars, and the run has left the file with the last time as it was.
        last_missing = previous.manifest.last_missing if previous.manifest else {}
    compiled_graph = previous.manifest.compiled_graph if previous.manifest else None
    return Manifest(
        engine=engine,
        fingerprint=fingerprint(job),
        keys_fingerprint=keys_fingerprint(dataset.tables),
        key_index=dataset.keys.bars,
        joins=dataset.keys.joins,
        join_sizes=join_sizes(dataset),
        footers=dataset.tables.footers,
        calendar=dataset.grid.calendar[: read_rows.stop],
        read_rows=read_rows,
        input_record=staged.input_record,
        periods=periods,
        checkpoints=staged.checkpoints,
        last_missing=last_missing,
        compiled_graph=dump_graph(job.program.roots) if staged.ran_own_kernels else compiled_graph,
    )
