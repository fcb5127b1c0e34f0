"""What earlier runs have left: the output's files and, if it can be used, the manifest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.config import Config
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.errors import UserError
from kunbatch.incremental.manifest import load_manifest
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.dataset import Cutoff


def earlier_footers(config: Config) -> Mapping[str, Footer]:
    """They need no lock, as each holds for as long as its file has the same stamp."""
    with suppress(UserError):
        output = OutputFolder(config.output_path(), config.state_path())
        if manifest := load_manifest(StateStore.of(output)):
            return manifest.footers
    return {}


class PreviousRun:
    def __init__(self, output: OutputFolder) -> None:
        self.output, self.store = output, StateStore.of(output)
        self.manifest = load_manifest(self.store)
        self.written = output.written(self.manifest.signatures if self.manifest else {})

    @cached_property
    def last_time(self) -> pa.Array | None:
        """From the files themselves, so that losing the state lifts no check and no guard."""
        return self.output.last_time(self.written)

    def lengths(self, names: Iterable[str] | None = None) -> dict[str, int]:
        """The rows of these written files, or of all."""
        periods = self.manifest.periods if self.manifest else {}
        known = {name: each.length for name, each in periods.items() if each.signature == self.written.get(name)}
        return {
            name: known[name] if name in known else pq.read_metadata(self.output.folder / name).num_rows
            for name in (self.written if names is None else names)
        }

    def cutoff(self, day: date) -> Cutoff:
        """Return where the input ends for `--until`, which is never before the last time that this run saw."""
        # With `output.where` or `output.end`, the run may have seen times after the last row that it wrote.
        if self.manifest and self.written == self.manifest.signatures:
            return Cutoff(day, pa.array(self.manifest.calendar[-1:], pa.timestamp("ns")))
        return Cutoff(day, self.last_time)
