"""A job: a program, the dataset that it reads and the output that it writes."""

from __future__ import annotations

from dataclasses import dataclass

from kunbatch.config import Config
from kunbatch.data.dataset.catalog import Tables
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.errors import Diagnostics
from kunbatch.pipeline.dataset import Cutoff, Dataset, ScannedKeys, make_dataset, scan_dataset
from kunbatch.pipeline.inputs import Inputs, bind_config
from kunbatch.pipeline.output_spec import make_output_spec
from kunbatch.pipeline.program import Program
from kunbatch.util.parallel_map import ParallelMap, ThreadMap


@dataclass(frozen=True)
class Job:
    """The three parts of a run, for code that needs all of them. Other code takes only the parts that it uses."""

    program: Program
    dataset: Dataset
    output: OutputSpec
    # Where work on bulk data is done: in this process's threads, or on a cluster.
    parallel_map: ParallelMap

    @property
    def read_rows(self) -> range:
        """The calendar rows that the output depends on: the output rows, the warm-up and the labels' look-ahead."""
        return self.dataset.reader.rows_to_read(self.program.with_warm_up(self.output.rows))

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the job as its config, tables and scanned keys.

        A worker then rebuilds the graph, but does not scan the keys again.
        """
        dataset = self.dataset
        return _rebuild, (self.program.config, dataset.tables, dataset.keys, dataset.cutoff, self.parallel_map.threads)


def make_job(program: Program, dataset: Dataset, parallel_map: ParallelMap) -> Job:
    """Work out the output of a program on a dataset, and return a job with all three parts."""
    return Job(program, dataset, make_output_spec(program, dataset), parallel_map)


def scan_job(program: Program, inputs: Inputs, threads: int, known: ScannedKeys | None = None) -> Job:
    """Scan the input's keys in this process, and return the job."""
    parallel_map = ThreadMap(threads)
    return make_job(program, scan_dataset(program, inputs, parallel_map, known), parallel_map)


def _rebuild(config: Config, tables: Tables, keys: ScannedKeys, cutoff: Cutoff | None, threads: int) -> Job:
    program, inputs = bind_config(config, tables, Diagnostics())
    return make_job(program, make_dataset(program, inputs, keys, cutoff, threads), ThreadMap(threads))
