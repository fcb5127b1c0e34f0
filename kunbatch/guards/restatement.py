"""What a run may not do to the stored output unasked: drop columns or rows, restate values, or leave rows stale."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property, partial
from pathlib import Path

import pyarrow.parquet as pq

from kunbatch.data.storage.parquet_file import reading
from kunbatch.data.write.diff import Change, Days, combined, comparing
from kunbatch.errors import Diagnostics, UserError, listing
from kunbatch.guards.findings import Accepted, Findings, Inspector
from kunbatch.guards.lost_input import Loss
from kunbatch.incremental.fingerprint import fingerprint, is_filter_edited, picks_other_bars
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.job import Job
from kunbatch.util.units import show_count

_MOST_FLAGS_SHOWN = 5


@dataclass(frozen=True)
class Guards:
    """Each method takes the names of stored files, and raises all that it refuses together."""

    job: Job
    previous: PreviousRun
    accepted: Accepted

    def refuse_early(self, names: Sequence[str]) -> None:
        """Before a run computes, refuse a config that plainly asks for less than is stored."""
        loses_files = not self.accepted.rows and any(name not in self.job.output.files for name in names)
        if loses_files or any(map(self._loses_columns, names)):
            found = self._inspect(names, None, ())
            rows = list(self._unwanted_rows(found))
            # Only the staged files show the rows that leave a `where`, without which the count would be short.
            if not (rows and (self.job.program.formulas.where or self.job.dataset.tables.bars.where)):
                self._raise([*self._lost_columns(found), *rows])

    def foresee(self, names: Sequence[str]) -> None:
        """Refuse what shows without computing: lost columns, and rows whose time or symbol has no place."""
        self._refuse(self._inspect(names, None, ()), ())

    def count_restated(self, names: Sequence[str], losses: Sequence[Loss]) -> int:
        """Return the rows that publishing the staged files would restate, unless that is refused."""
        found = self._inspect(names, self.previous.output.staging, losses)
        self._refuse(found, losses)
        return found.restated

    def refuse_stale_rows(self, names: Sequence[str]) -> None:
        """Refuse a run that stops at `--until`, but changes rows after that day."""
        cutoff = self.job.dataset.cutoff
        until = cutoff.day if cutoff else None
        if not (until and (last_day := self._last_day) and until < last_day):
            return
        output = self.previous.output
        compare = partial(_differences, output.folder, output.staging, (until + timedelta(days=1), None))
        if changes := [change for found in self.job.parallel_map.map(compare, self.job, names) for change in found]:
            kind = min(changes, key=lambda change: change.time).kind
            first = combined([change for change in changes if change.kind is kind])
            hint = f"the output goes on to {last_day}: run up to that day or further"
            raise UserError(f"--until {until} would leave later rows stale, as in {first}", hint=hint)

    def _loses_columns(self, name: str) -> bool:
        with reading(path := self.previous.output.folder / name):
            stored = pq.read_schema(path).names[2:]
        return not all(map(self.accepted.covers, set(stored) - set(self.job.output.schema.names)))

    def _inspect(self, names: Sequence[str], staging: Path | None, losses: Sequence[Loss]) -> Findings:
        earlier = self.previous.manifest
        signatures = earlier.signatures if earlier else {}
        known = {name for name in names if signatures.get(name) == self.previous.written[name]}
        edits = False, False
        if earlier:
            now = fingerprint(self.job)
            edits = is_filter_edited(now, earlier.fingerprint), picks_other_bars(now, earlier.fingerprint)
        inspector = Inspector(self.previous.output.folder, staging, self.accepted, losses, known, *edits)
        found = Findings()
        for part in self.job.parallel_map.map(inspector.inspect, self.job, names):
            found.add(part)
        return found

    def _refuse(self, found: Findings, losses: Sequence[Loss]) -> None:
        errors = [*self._lost_columns(found), *self._unwanted_rows(found), *self._lost_input(found, losses)]
        self._raise(errors or list(self._restating(found)))

    @staticmethod
    def _raise(errors: Sequence[UserError]) -> None:
        diagnostics = Diagnostics()
        for error in errors:
            diagnostics.add(error)
        diagnostics.raise_any()

    def _lost_columns(self, found: Findings) -> Iterator[UserError]:
        if columns := list(dict.fromkeys(found.columns)):
            size = f"{show_count(len(columns), 'column')} of {show_count(found.rows_of_columns, 'row')}"
            message = f"this config would delete {size} from {self.previous.output.folder}: {listing(columns)}"
            hint = f"undo the change, write to another folder, or give {_accepting(columns)} to let them go"
            yield UserError(message, hint=hint)

    def _unwanted_rows(self, found: Findings) -> Iterator[UserError]:
        if found.unwanted and not self.accepted.rows:
            first = combined(found.unwanted)
            size = (
                f"{first.rows:,} of the {sum(self.previous.lengths().values()):,} rows in {self.previous.output.folder}"
            )
            message = f"this config would delete {size}, first {first.row}"
            hint = (
                "check `start`, `end`, `mask`, `where` and what else picks the rows; "
                "write to another folder; or give --accept-rows to let them go"
            )
            yield UserError(message, hint=hint)

    def _lost_input(self, found: Findings, losses: Sequence[Loss]) -> Iterator[UserError]:
        if self.accepted.lost_input:
            return
        folder = self.previous.output.folder
        if found.vanished:
            first = combined(found.vanished)
            message = f"{first.rows:,} rows of {folder} would go, as bars are no longer in the input; first {first.row}"
            yield UserError(message, hint="restore the input, or give --drop-vanished or --full to drop them")
            return
        for number, loss in enumerate(losses):
            if changes := [change for cause, change in found.harmed if cause == number]:
                first = combined(changes)
                what = f"{first.column!r} of {first.row}" if first.column else first.row
                size = f"{show_count(first.rows, 'row')} of {folder}"
                message = f"{loss.message}; what is no longer in the input would change or drop {size}, first {what}"
                yield UserError(message, hint="restore the input, or give --drop-vanished or --full to do without it")

    def _restating(self, found: Findings) -> Iterator[UserError]:
        gone = [] if self.accepted.rows else found.vanished + found.filtered
        flags = []
        if found.changed and not self._may_restate(combined(found.changed)):
            flags.append(_accepting(list(dict.fromkeys(found.changed_factors))))
        if gone and not self._may_restate(combined(gone)):
            flags.append("--accept-rows")
        if flags:
            first = combined(found.changed + gone)
            message = f"`output.restate: {self.job.program.config.output.restate}` refuses this change to {first}"
            yield UserError(message, hint=f"undo the change, or accept it with {' '.join(flags)}, or with --full")

    @cached_property
    def _last_day(self) -> date | None:
        last_time = self.previous.last_time
        return None if last_time is None else self.job.dataset.grid.days_of(last_time)[0].item()

    def _may_restate(self, first: Change) -> bool:
        if (restate := self.job.program.config.output.restate) in ("all", "never"):
            return restate == "all"
        assert self._last_day is not None
        return (self._last_day - date.fromisoformat(first.day)).days <= int(restate.removesuffix("d"))


def _accepting(columns: Sequence[str]) -> str:
    """Return the options that accept these columns, as a shell takes them."""
    if len(columns) > _MOST_FLAGS_SHOWN:
        return f"--accept {shlex.quote(columns[0])} and so on (it takes patterns, such as '*')"
    return " ".join(f"--accept {shlex.quote(column)}" for column in columns)


def _differences(folder: Path, staging: Path, days: Days, job: Job, name: str) -> list[Change]:
    with comparing(folder / name, job.output, job.program.config.output, days) as comparison:
        return comparison.differences(comparison.meet_staged(staging))
