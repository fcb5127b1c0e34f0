"""Reads what the previous run left: the output files and, if it is usable, the manifest."""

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
from kunbatch.incremental.manifest import Manifest, load_manifest
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.dataset import Cutoff


def earlier_manifest(config: Config) -> Manifest | None:
    """Return the manifest of a config's previous run, or None if there is no usable one.

    This takes no lock, because all that a manifest says about a file holds for as long as its signature is unchanged.
    """
    # A run that is going on may delete the manifest before all of it has been read.
    with suppress(UserError, FileNotFoundError):
        return load_manifest(StateStore.of(OutputFolder(config.output_path(), config.state_path())))
    return None


def earlier_footers(config: Config) -> Mapping[str, Footer]:
    """Return the input files' footers that the previous run saved, or none if there is no usable manifest."""
    manifest = earlier_manifest(config)
    return manifest.footers if manifest else {}


class PreviousRun:
    """The output files and the saved state, as this run found them."""

    def __init__(self, output: OutputFolder) -> None:
        self.output = output
        self.store = StateStore.of(output)
        # This is None if the state is absent, damaged or from another release.
        self.manifest = load_manifest(self.store)
        # The signature of each output file that exists now, by name.
        self.written = output.written(self.manifest.signatures if self.manifest else {})

    @cached_property
    def last_time(self) -> pa.Array | None:
        """The last time in the stored output, or None if the output has no rows.

        It is read from the output files, so that checks and guards still apply after the state is lost.
        """
        return self.output.last_time(self.written)

    def lengths(self, names: Iterable[str] | None = None) -> dict[str, int]:
        """Return the number of rows in each of the named output files. The default is all the files."""
        if names is None:
            names = self.written
        return {name: self._length(name) for name in names}

    def _length(self, name: str) -> int:
        """Return an output file's row count, from the manifest if the file is unchanged, or else from its footer."""
        period = self.manifest.periods.get(name) if self.manifest else None
        if period and period.signature == self.written.get(name):
            return period.length
        return int(pq.read_metadata(self.output.folder / name).num_rows)

    def cutoff(self, day: date) -> Cutoff:
        """Return where the input ends for `--until`.

        The end is never before the last time that the previous run saw.
        """
        # With `output.where` or `output.end`, the previous run may have seen times after the last row that it wrote.
        if self.manifest and self.written == self.manifest.signatures:
            return Cutoff(day, pa.array(self.manifest.calendar[-1:], pa.timestamp("ns")))
        return Cutoff(day, self.last_time)
