"""Refuses unaccepted changes to the stored output: dropped columns or rows, restated values, and rows left stale."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property, partial
from pathlib import Path

import pyarrow.parquet as pq

from kunbatch.data.storage.parquet_file import reading
from kunbatch.data.write.diff import comparing
from kunbatch.data.write.file_rows import Change, Days, combined
from kunbatch.data.write.restated_values import Restated
from kunbatch.errors import Diagnostics, UserError, listing
from kunbatch.guards.findings import Accepted, Findings, Inspector
from kunbatch.guards.lost_input import Loss
from kunbatch.incremental.fingerprint import fingerprint, is_filter_edited, picks_other_bars
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.pipeline.job import Job
from kunbatch.util.units import show_count

# A hint lists an `--accept` flag for each column, up to this number of columns.
_MAX_FLAGS_SHOWN = 5


@dataclass(frozen=True)
class Guards:
    """The guards that protect the stored output during one run.

    Each public method takes the names of the stored files to inspect, and raises all the errors that it finds together.
    """

    job: Job
    previous: PreviousRun
    accepted: Accepted

    def refuse_early(self, names: Sequence[str]) -> None:
        """Before a run computes, refuse a config that clearly selects fewer files or columns than are stored."""
        job = self.job
        loses_files = not self.accepted.rows and any(name not in job.output.files for name in names)
        # The files that the last run left all have the same columns, so one of them stands for the others.
        known_files = self._known_files(names)
        samples = [*known_files[:1], *set(names).difference(known_files)]
        if not (loses_files or any(map(self._loses_columns, samples))):
            return
        findings = self._inspect(names, None, ())
        row_errors = list(self._unwanted_row_errors(findings))
        # Only the staged files show which rows a `where` removes, so the count of rows would be too low at this point.
        # `count_restated` refuses the run later, with the full count.
        if row_errors and (job.program.formulas.where or job.dataset.tables.bars.where):
            return
        _raise_together([*self._dropped_column_errors(findings), *row_errors])

    def refuse_without_computing(self, names: Sequence[str]) -> None:
        """Refuse the changes that are visible without computing.

        These are dropped columns, and rows whose time or symbol is gone.
        """
        self._refuse(self._inspect(names, None, ()), ())

    def count_restated(self, names: Sequence[str], losses: Sequence[Loss], counted: Mapping[str, Restated]) -> Restated:
        """Return what publishing the staged files would restate. Raise an error if that is not allowed.

        `counted` holds the files that keep their rows, and whose changed values the writer has counted already.
        """
        may_refuse = losses or self._limits_restating or any(map(self._loses_columns, list(counted)[:1]))
        settled = {} if may_refuse else counted
        findings = self._inspect([name for name in names if name not in settled], self.previous.output.staging, losses)
        self._refuse(findings, losses)
        return sum(settled.values(), findings.restated)

    @property
    def _limits_restating(self) -> bool:
        return self.job.program.config.output.restate != "all"

    def refuse_stale_rows(self, names: Sequence[str]) -> None:
        """Refuse a run that stops at `--until` although stored rows after that day would change too."""
        cutoff = self.job.dataset.cutoff
        if not cutoff:
            return
        until = cutoff.day
        last_day = self._last_written_day
        if not last_day or until >= last_day:
            return
        output = self.previous.output
        later_days = until + timedelta(days=1), None
        compare = partial(_differences, output.folder, output.staging, later_days)
        changes: list[Change] = []
        for file_changes in self.job.parallel_map.map(compare, self.job, names):
            changes += file_changes
        if changes:
            earliest_kind = min(changes, key=lambda change: change.time).kind
            example = combined([change for change in changes if change.kind is earliest_kind])
            hint = f"the output goes on to {last_day}: run up to that day or further"
            raise UserError(f"--until {until} would leave later rows stale, as in {example}", hint=hint)

    def _known_files(self, names: Sequence[str]) -> list[str]:
        """Return those of the stored files that are unchanged since the run that saved the state."""
        manifest = self.previous.manifest
        signatures = manifest.signatures if manifest else {}
        return [name for name in names if signatures.get(name) == self.previous.written[name]]

    def _loses_columns(self, name: str) -> bool:
        """Return whether a stored file has a column that the run would drop, and that the user has not accepted."""
        path = self.previous.output.folder / name
        with reading(path):
            stored_columns = pq.read_schema(path).names[2:]
        dropped_columns = set(stored_columns) - set(self.job.output.schema.names)
        return not all(map(self.accepted.covers, dropped_columns))

    def _inspect(self, names: Sequence[str], staging: Path | None, losses: Sequence[Loss]) -> Findings:
        """Inspect the stored files in parallel, and merge the findings. `staging` is None before the run computes."""
        manifest = self.previous.manifest
        has_new_filter = False
        has_other_bars = False
        if manifest:
            new_fingerprint = fingerprint(self.job)
            has_new_filter = is_filter_edited(new_fingerprint, manifest.fingerprint)
            has_other_bars = picks_other_bars(new_fingerprint, manifest.fingerprint)
        inspector = Inspector(
            folder=self.previous.output.folder,
            staging=staging,
            accepted=self.accepted,
            limits_restating=self._limits_restating,
            losses=losses,
            known_files=set(self._known_files(names)),
            is_filter_edited=has_new_filter,
            picks_other_bars=has_other_bars,
        )
        findings = Findings()
        for file_findings in self.job.parallel_map.map(inspector.inspect, self.job, names):
            findings.add(file_findings)
        return findings

    def _refuse(self, findings: Findings, losses: Sequence[Loss]) -> None:
        """Raise the errors about lost columns, rows and input.

        If there are no such errors, enforce `output.restate`.
        """
        errors = [
            *self._dropped_column_errors(findings),
            *self._unwanted_row_errors(findings),
            *self._lost_input_errors(findings, losses),
        ]
        _raise_together(errors or list(self._restatement_errors(findings)))

    def _dropped_column_errors(self, findings: Findings) -> Iterator[UserError]:
        """Yield an error if the run would drop columns that the user has not accepted."""
        columns = list(dict.fromkeys(findings.dropped_columns))
        if not columns:
            return
        size = f"{show_count(len(columns), 'column')} of {show_count(findings.rows_with_dropped_columns, 'row')}"
        message = f"this config would delete {size} from {self.previous.output.folder}: {listing(columns)}"
        hint = f"undo the change, write to another folder, or pass {_accept_flags(columns)} to delete them"
        yield UserError(message, hint=hint)

    def _unwanted_row_errors(self, findings: Findings) -> Iterator[UserError]:
        """Yield an error if the config no longer selects some stored rows, unless the user has accepted that."""
        if not findings.unwanted or self.accepted.rows:
            return
        total = combined(findings.unwanted)
        stored_rows = sum(self.previous.lengths().values())
        size = f"{total.rows:,} of the {stored_rows:,} rows in {self.previous.output.folder}"
        hint = (
            "check `start`, `end`, `mask`, `where` and the other settings that select rows; "
            "write to another folder; or pass --accept-rows to delete them"
        )
        yield UserError(f"this config would delete {size}, first {total.row}", hint=hint)

    def _lost_input_errors(self, findings: Findings, losses: Sequence[Loss]) -> Iterator[UserError]:
        """Yield errors if lost input would remove or change stored rows, unless the user has accepted that."""
        if self.accepted.lost_input:
            return
        folder = self.previous.output.folder
        if findings.vanished:
            total = combined(findings.vanished)
            message = f"{total.rows:,} rows of {folder} would go, as bars are no longer in the input; first {total.row}"
            yield UserError(message, hint="restore the input, or pass --drop-vanished or --full to drop the rows")
            return
        for loss_index, loss in enumerate(losses):
            changes = [change for cause, change in findings.caused_by_losses if cause == loss_index]
            if not changes:
                continue
            total = combined(changes)
            example = f"{total.column!r} of {total.row}" if total.column else total.row
            size = f"{show_count(total.rows, 'row')} of {folder}"
            message = f"{loss.message}; what is no longer in the input would change or drop {size}, first {example}"
            yield UserError(message, hint="restore the input, or pass --drop-vanished or --full to accept the loss")

    def _restatement_errors(self, findings: Findings) -> Iterator[UserError]:
        """Yield an error if the run would change factors or remove rows that `output.restate` protects."""
        removed = [] if self.accepted.rows else findings.vanished + findings.filtered
        flags = []
        if findings.changed and not self._may_restate(combined(findings.changed)):
            flags.append(_accept_flags(list(dict.fromkeys(findings.changed_factors))))
        if removed and not self._may_restate(combined(removed)):
            flags.append("--accept-rows")
        if flags:
            total = combined(findings.changed + removed)
            message = f"`output.restate: {self.job.program.config.output.restate}` refuses this change to {total}"
            yield UserError(message, hint=f"undo the change, or accept it with {' '.join(flags)}, or with --full")

    @cached_property
    def _last_written_day(self) -> date | None:
        """The trading day of the last stored row, or None if no row is stored."""
        last_time = self.previous.last_time
        if last_time is None:
            return None
        day: date = self.job.dataset.grid.days_of(last_time)[0].item()
        return day

    def _may_restate(self, change: Change) -> bool:
        """Return whether `output.restate` allows stored rows to change from the day `change.day` on."""
        restate = self.job.program.config.output.restate
        if restate in ("all", "never"):
            return restate == "all"
        assert self._last_written_day is not None
        age = self._last_written_day - date.fromisoformat(change.day)
        return age.days <= int(restate.removesuffix("d"))


def _raise_together(errors: Sequence[UserError]) -> None:
    """Raise these errors as one, if there are any."""
    diagnostics = Diagnostics()
    for error in errors:
        diagnostics.add(error)
    diagnostics.raise_any()


def _accept_flags(columns: Sequence[str]) -> str:
    """Return the `--accept` flags for these columns, quoted for a shell."""
    if len(columns) > _MAX_FLAGS_SHOWN:
        return f"--accept {shlex.quote(columns[0])} and so on (it takes patterns, such as '*')"
    return " ".join(f"--accept {shlex.quote(column)}" for column in columns)


def _differences(folder: Path, staging: Path, days: Days, job: Job, name: str) -> list[Change]:
    """Return the ways in which a stored file differs from the staged files within these days."""
    with comparing(folder / name, job.output, job.program.config.output, days) as comparison:
        return comparison.differences(comparison.compare_with_staged(staging))
