"""What a run would take from each stored file, sorted by its cause. The guards decide what of that is refused."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kunbatch.data.storage.output_metadata import footer_of
from kunbatch.data.write.diff import Change, ChangedValues, ChangeKind, Comparison, Flags, RowTally, comparing
from kunbatch.guards.lost_input import Loss
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.provenance import WHERE, edited_formulas, formula_names, may_be_redefined


@dataclass(frozen=True)
class Accepted:
    """The losses that the user has asked for."""

    # Names or patterns of the columns that may be dropped, or restated past `output.restate`.
    columns: Sequence[str] = ()
    rows: bool = False
    lost_input: bool = False

    def covers(self, column: str) -> bool:
        name = column.casefold()
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in map(str.casefold, self.columns))


@dataclass
class Findings:
    """What a run takes from some stored files."""

    # Rows that go, or in which a factor gets another value.
    restated: int = 0
    # The columns that go unaccepted, and the rows that have them.
    columns: list[str] = field(default_factory=list)
    rows_of_columns: int = 0
    # Rows that go: because the config no longer asks for them; with their bars; or because corrected bars fail `where`.
    unwanted: list[Change] = field(default_factory=list)
    vanished: list[Change] = field(default_factory=list)
    filtered: list[Change] = field(default_factory=list)
    # Factors that get other values and are not accepted, and their names.
    changed: list[Change] = field(default_factory=list)
    changed_factors: list[str] = field(default_factory=list)
    # What lost input changes, each with the number of its loss.
    harmed: list[tuple[int, Change]] = field(default_factory=list)

    def add(self, other: Findings) -> None:
        """Add up the counts, and extend the lists in place: an output may have thousands of files."""
        for name, value in vars(other).items():
            vars(self)[name] += value


@dataclass(frozen=True)
class Inspector:
    """Compares one stored file with what the run would leave. It may be sent to a worker."""

    folder: Path
    # None before anything is computed.
    staging: Path | None
    accepted: Accepted
    losses: Sequence[Loss]
    # The files that are as the state's run left them. Any other, such as a second config's, is judged by its footer.
    known_files: Collection[str]
    # Whether anything that `output.where` depends on has changed since that run.
    is_filter_edited: bool
    # Whether a setting such as `input.where` has, which decides what rows are bars.
    picks_other_bars: bool

    def inspect(self, job: Job, name: str) -> Findings:
        with comparing(self.folder / name, job.output, job.program.config.output) as comparison:
            stored = comparison.stored
            edited = self._edited(job, name, comparison)
            found, restated = self._values(comparison, edited)
            self._rows(comparison, edited, self._picks_other_bars(job, name, comparison), found)
            found.restated = int((comparison.gone | restated).sum())
            if len(stored.cells):
                found.columns = [column for column in comparison.dropped_columns if not self.accepted.covers(column)]
                found.rows_of_columns = len(stored.cells) if found.columns else 0
        return found

    def _edited(self, job: Job, name: str, comparison: Comparison) -> set[str]:
        """Return the formulas that may have changed since the file was written. With the state, only WHERE matters."""
        if name in self.known_files:
            return {WHERE} if self.is_filter_edited else set()
        now = footer_of(job.output.schema)
        if may_be_redefined(now, comparison.footer):
            return formula_names(now)
        return edited_formulas(now, comparison.footer)

    def _picks_other_bars(self, job: Job, name: str, comparison: Comparison) -> bool:
        if name in self.known_files:
            return self.picks_other_bars
        return footer_of(job.output.schema).get("input") != comparison.footer.get("input")

    def _values(self, comparison: Comparison, edited: set[str]) -> tuple[Findings, Flags]:
        """Return the findings about changed values, and the rows in which any factor changes."""
        stored, found = comparison.stored, Findings()
        restated, unaccepted = RowTally(stored), RowTally(stored)
        harmed = [RowTally(stored) for _ in self.losses]
        for values in comparison.meet_staged(self.staging) if self.staging else ():
            if values.is_factor:
                restated.add(values.column, values.positions)
            if values.is_factor and not self.accepted.covers(values.column):
                unaccepted.add(values.column, values.positions)
                found.changed_factors.append(values.column)
            for loss, tally in zip(self.losses, harmed, strict=True):
                tally.add(values.column, values.positions[_is_harmed(loss, values, comparison, edited)])
        found.changed = unaccepted.changes(ChangeKind.FACTOR)
        found.harmed = [
            (number, change) for number, tally in enumerate(harmed) for change in tally.changes(ChangeKind.OTHER)
        ]
        return found, restated.flags

    def _rows(self, comparison: Comparison, edited: set[str], picks_other_bars: bool, found: Findings) -> None:
        """Add the rows that go to the findings, each by its cause."""
        stored, unwanted, filtered = comparison.stored, comparison.unwanted, comparison.filtered
        if picks_other_bars:
            unwanted = unwanted | comparison.vanished
        else:
            found.vanished = stored.changes(ChangeKind.VANISHED, comparison.vanished)
        for number, loss in enumerate(self.losses):
            if loss.is_certain or WHERE not in edited:
                harmed = filtered & _within(stored.rows, loss.affected.get(WHERE, range(0)))
                found.harmed += [(number, change) for change in stored.changes(ChangeKind.DROPPED, harmed)]
        if WHERE in edited:
            found.unwanted = stored.changes(ChangeKind.DROPPED, unwanted | filtered)
        else:
            found.unwanted = stored.changes(ChangeKind.DROPPED, unwanted)
            found.filtered = stored.changes(ChangeKind.DROPPED, filtered)


def _within(rows: NDArray[np.int64], bounds: range) -> Flags:
    return np.asarray((rows >= bounds.start) & (rows < bounds.stop))


def _is_harmed(loss: Loss, values: ChangedValues, comparison: Comparison, edited: set[str]) -> Flags:
    """Return, for each of the changed values, whether the loss may be its cause."""
    is_affected = _within(comparison.stored.rows[values.positions], loss.affected.get(values.column, range(0)))
    if loss.is_certain:
        # A label that waited for tonight's bars has lost nothing.
        return is_affected & (values.is_factor | ~values.was_null)
    return is_affected & values.is_null & (values.column.casefold() not in edited)
