"""What earlier runs have left: the output's files and, if it can be used, the manifest."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.data.keys import local_days, nanoseconds
from kunbatch.data.publish import Output
from kunbatch.job import Job
from kunbatch.state.fingerprint import keys_fingerprint
from kunbatch.state.manifest import load_manifest
from kunbatch.state.store import Store


class Past:
    def __init__(self, output: Output) -> None:
        self.output, self.store = output, Store(output.state, output.staging)
        self.manifest = load_manifest(self.store)
        self.written = output.written(self.manifest.stamps if self.manifest else {})

    @cached_property
    def _last(self) -> pa.Array | None:
        """From the files themselves, so that losing the state lifts no check and no guard."""
        return self.output.last_time(self.written)

    @property
    def last_time(self) -> int | None:
        return None if self._last is None else int(nanoseconds(self._last)[0])

    @property
    def last_day(self) -> date | None:
        return None if self._last is None else local_days(self._last)[0].item()

    def lengths(self, names: Iterable[str] | None = None) -> dict[str, int]:
        """The rows of these written files, or of all."""
        periods = self.manifest.periods if self.manifest else {}
        known = {name: each.length for name, each in periods.items() if each.stamp == self.written.get(name)}
        return {
            name: known[name] if name in known else pq.read_metadata(self.output.folder / name).num_rows
            for name in (self.written if names is None else names)
        }

    def with_inventory(self, job: Job) -> Job:
        if self.manifest and self.manifest.keys == keys_fingerprint(job):
            return replace(job, known=self.manifest.inventory)
        return job

    def up_to(self, job: Job, day: date) -> Job:
        """`output.where` or `output.end` may have taken the last run beyond its last row."""
        is_current = self.manifest and self.written == self.manifest.stamps
        reached = int(self.manifest.calendar[-1]) if self.manifest and is_current else self.last_time
        return replace(job, until=day, reached=reached)
