"""Finds what a run would remove or change in each stored file, and why. restatement.py decides what to refuse."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.storage.output_metadata import footer_of
from kunbatch.data.write.diff import ChangedValues, Comparison, RowTally, comparing
from kunbatch.data.write.file_rows import Change, ChangeKind
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.data.write.restated_values import Flags, Restated
from kunbatch.guards.lost_input import Loss
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.provenance import WHERE, edited_formulas, formula_names, may_be_redefined


@dataclass(frozen=True)
class Accepted:
    """The changes to the stored output that the user has accepted with command-line flags."""

    # Names or patterns of the columns that may be dropped, or restated beyond the limit of `output.restate`.
    columns: Sequence[str] = ()
    # Whether rows that the config no longer selects may be removed (`--accept-rows`). This also allows rows to be
    # removed beyond the limit of `output.restate`.
    rows: bool = False
    # Whether stored rows and values may change because the input has lost rows (`--drop-vanished`).
    lost_input: bool = False

    def covers(self, column: str) -> bool:
        """Return whether a column matches an accepted name or pattern, ignoring case."""
        name = column.casefold()
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in map(str.casefold, self.columns))


@dataclass
class Findings:
    """The columns, rows and values that a run would remove or change in one or more stored files."""

    restated: Restated = field(default_factory=Restated)
    # The columns that are dropped without being accepted, and the number of stored rows that have such columns.
    dropped_columns: list[str] = field(default_factory=list)
    rows_with_dropped_columns: int = 0
    # Rows that are removed because the config no longer selects them.
    unwanted: list[Change] = field(default_factory=list)
    # Rows that are removed because their bars are no longer in the input.
    vanished: list[Change] = field(default_factory=list)
    # Rows that are removed because their corrected bars now fail `output.where`.
    filtered: list[Change] = field(default_factory=list)
    # If `output.restate` sets a limit: the rows in which a factor's value changes without `--accept` for that factor,
    # and the names of those factors.
    changed: list[Change] = field(default_factory=list)
    changed_factors: list[str] = field(default_factory=list)
    # Changes that lost input may have caused, each with the index of its loss in `Inspector.losses`.
    caused_by_losses: list[tuple[int, Change]] = field(default_factory=list)

    def add(self, other: Findings) -> None:
        """Add another file's findings to these. Lists grow in place, because an output may have thousands of files."""
        for name, value in vars(other).items():
            vars(self)[name] += value


@dataclass(frozen=True)
class Inspector:
    """Compares one stored file at a time with what the run would write. It may be sent to a worker."""

    # The output folder.
    folder: Path
    # The staging folder, or None if nothing has been computed yet.
    staging: Path | None
    accepted: Accepted
    # Whether `output.restate` protects any stored value.
    limits_restating: bool
    losses: Sequence[Loss]
    # The output files that are unchanged since the run that saved the state. For any other file, such as a file that a
    # second config wrote, the settings and formulas are read from its footer.
    known_files: Collection[str]
    # Whether anything that `output.where` depends on has changed since the state was saved.
    is_filter_edited: bool
    # Whether a setting that decides which input rows are bars, such as `input.where`, has changed since the state was
    # saved.
    picks_other_bars: bool

    def inspect(self, job: Job, name: str) -> Findings:
        """Return what the run would remove or change in the stored file of this name."""
        with comparing(self.folder / name, job.output, job.program.config.output) as comparison:
            edited = self._edited_formulas(job.output, name, comparison)
            # The values are compared first, because comparing them also finds out which rows are removed.
            findings, has_changed_factor = self._find_changed_values(comparison, edited)
            picks_other_bars = self._picks_other_bars(job.output, name, comparison)
            self._add_removed_rows(findings, comparison, edited, picks_other_bars)
            findings.restated += Restated(rows=int((comparison.removed | has_changed_factor).sum()))
            if row_count := comparison.stored.count:
                unaccepted = [column for column in comparison.dropped_columns if not self.accepted.covers(column)]
                findings.dropped_columns = unaccepted
                findings.rows_with_dropped_columns = row_count if unaccepted else 0
        return findings

    def _edited_formulas(self, output: OutputSpec, name: str, comparison: Comparison) -> set[str]:
        """Return the names of the formulas that may have changed since the file was written.

        For a file in `known_files`, only an edit to `output.where` matters, so the result holds WHERE or nothing.
        """
        if name in self.known_files:
            return {WHERE} if self.is_filter_edited else set()
        new_footer = footer_of(output.schema)
        if may_be_redefined(new_footer, comparison.footer):
            return formula_names(new_footer)
        return edited_formulas(new_footer, comparison.footer)

    def _picks_other_bars(self, output: OutputSpec, name: str, comparison: Comparison) -> bool:
        """Return whether the settings that decide which input rows are bars have changed since the file was written."""
        if name in self.known_files:
            return self.picks_other_bars
        return footer_of(output.schema).get("input") != comparison.footer.get("input")

    def _find_changed_values(self, comparison: Comparison, edited: set[str]) -> tuple[Findings, Flags]:
        """Return the findings about changed values, and for each stored row whether any factor changes in it."""
        stored = comparison.stored
        findings = Findings()
        has_changed_factor = np.zeros(stored.count, bool)
        unaccepted = RowTally(stored)
        loss_tallies = [RowTally(stored) for _ in self.losses]
        changed_columns = comparison.compare_with_staged(self.staging) if self.staging else ()
        for values in changed_columns:
            if values.is_factor:
                has_changed_factor |= values.is_changed
                findings.restated.by_factor[values.column] += int(np.count_nonzero(values.is_changed))
                if self.limits_restating and not self.accepted.covers(values.column):
                    unaccepted.add(values.column, values.is_changed)
                    findings.changed_factors.append(values.column)
            for loss, tally in zip(self.losses, loss_tallies, strict=True):
                tally.add(values.column, values.is_changed & _may_be_caused_by(loss, values, comparison, edited))
        findings.changed = unaccepted.changes(ChangeKind.FACTOR)
        for loss_index, tally in enumerate(loss_tallies):
            findings.caused_by_losses += [(loss_index, change) for change in tally.changes(ChangeKind.OTHER)]
        return findings, has_changed_factor

    def _add_removed_rows(
        self, findings: Findings, comparison: Comparison, edited: set[str], picks_other_bars: bool
    ) -> None:
        """Add the rows that the run would remove to the findings, each under its cause."""
        stored = comparison.stored
        unwanted = comparison.unwanted
        filtered = comparison.filtered
        if picks_other_bars:
            # The edit to the config may have removed the vanished bars, so they do not count as lost input.
            unwanted = unwanted | comparison.vanished
        else:
            findings.vanished = stored.changes(ChangeKind.VANISHED, comparison.vanished)
        for loss_index, loss in enumerate(self.losses):
            if loss.is_certain or WHERE not in edited:
                is_affected = filtered & _is_within(stored.located.rows, loss.affected.get(WHERE, range(0)))
                changes = stored.changes(ChangeKind.DROPPED, is_affected)
                findings.caused_by_losses += [(loss_index, change) for change in changes]
        if WHERE in edited:
            findings.unwanted = stored.changes(ChangeKind.DROPPED, unwanted | filtered)
        else:
            findings.unwanted = stored.changes(ChangeKind.DROPPED, unwanted)
            findings.filtered = stored.changes(ChangeKind.DROPPED, filtered)


def _is_within(rows: NDArray[np.int64], bounds: range) -> Flags:
    return np.asarray((rows >= bounds.start) & (rows < bounds.stop))


def _may_be_caused_by(loss: Loss, values: ChangedValues, comparison: Comparison, edited: set[str]) -> Flags:
    """Return for each stored row whether the loss may have caused a change to this column's value."""
    is_affected = _is_within(comparison.stored.located.rows, loss.affected.get(values.column, range(0)))
    if loss.is_certain:
        # A stored label that was null was only waiting for new bars, so filling it in is not caused by the loss.
        return is_affected & (values.is_factor | ~values.was_null)
    # A suspected loss is confirmed only by a value that turns null although its formula is unchanged.
    return is_affected & values.is_null & (values.column.casefold() not in edited)
