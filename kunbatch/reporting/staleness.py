"""Checks that the written output equals what the config would produce from today's input, over the scored times."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kunbatch.config import Config
from kunbatch.data.dataset.grid import Grid
from kunbatch.data.keys.convert import iso_time
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.write.diff import ChangedValues, Comparison
from kunbatch.data.write.file_rows import Change, ChangeKind
from kunbatch.errors import Diagnostics, UserError, listing, some_of
from kunbatch.formula.lower import Formulas
from kunbatch.incremental.fingerprint import (
    Setting,
    changed_settings,
    describe_setting,
    fingerprint,
    formulas_fingerprint,
    settings_fingerprint,
)
from kunbatch.incremental.input_diff import first_change
from kunbatch.incremental.manifest import Manifest, load_manifest
from kunbatch.incremental.store import StateStore
from kunbatch.pipeline.inputs import Inputs, bind_config, open_config_tables
from kunbatch.pipeline.job import Job, scan_job
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.provenance import WHERE, edited_formulas, provenance, reworded
from kunbatch.reporting.output_index import RUN_FIRST, OutputFiles
from kunbatch.runtime.engine import CAPABILITIES, ENGINES, Engine
from kunbatch.validate.stored_output import first_stored_difference

_HINT = f"{RUN_FIRST}, or pass the --set options that it was run with; --as-written scores the output as it is"
# A change to these settings only moves the output's first or last time, which may leave the scored times unaffected.
_RANGE_SETTINGS = (Setting.OUTPUT_START, Setting.OUTPUT_MASK)


@dataclass(frozen=True)
class _Appends:
    """The changes that new bars cause: rows are added at the end, and labels that needed those bars are filled in.

    These changes do not make the scored rows out of date.
    """

    # The names of the written labels.
    labels: Sequence[str]
    # The first calendar row whose labels may have been written as null because the later bars that they need had not
    # arrived.
    first_waiting_row: int
    # The last scored time, as ISO text.
    last_time: str

    def other_changes(self, comparison: Comparison, values: Iterator[ChangedValues]) -> list[Change]:
        """Return a stored file's differences, except appended rows, filled-in labels and columns not yet written."""
        changes = comparison.differences(self._without_filled_in_labels(changed, comparison) for changed in values)
        return [change for change in changes if change.kind is not ChangeKind.COLUMNS and not self._is_appended(change)]

    def _without_filled_in_labels(self, changed: ChangedValues, comparison: Comparison) -> ChangedValues:
        if changed.column not in self.labels:
            return changed
        was_waiting = comparison.stored.located.rows >= self.first_waiting_row
        return changed.only(~(changed.was_null & was_waiting))

    def _is_appended(self, change: Change) -> bool:
        return change.kind is ChangeKind.ADDED and change.time > self.last_time


@dataclass(frozen=True)
class Staleness:
    """Compares a written output with the current config and input, before a report scores it."""

    program: Program
    written: OutputFiles
    # The scored times.
    timeline: TimeAxis
    # The engine that scores.
    engine: Engine
    options: Options
    reporter: Reporter

    def check(self) -> tuple[Program, list[str]]:
        """Refuse an output that is out of date within the scored times. Otherwise return the program and any warnings.

        The program is bound to the input's columns. If the input cannot be opened, only the config is compared.
        """
        config = self._config
        diagnostics = Diagnostics()
        try:
            tables = open_config_tables(config, diagnostics, self._manifest.footers if self._manifest else {})
            diagnostics.raise_any()
        except UserError as error:
            self._refuse_config_changes(self.program.formulas)
            unchecked = f"the output was not checked against its input: {error.message}"
            return self.program, [*self._unwritten_column_warnings(), unchecked]
        try:
            program, inputs = bind_config(config, tables, diagnostics)
        except UserError as error:
            raise self._stale_error(f"the config no longer matches the input: {error.message}") from error
        self._refuse_config_changes(program.formulas)
        return program, self._unwritten_column_warnings() + self._check_input(program, inputs)

    def config_changes(self, formulas: Formulas) -> list[str]:
        """Return the names of the changed settings and definitions that a written column depends on."""
        config = self.program.config
        changes = []
        if self._manifest:
            edited = changed_settings(settings_fingerprint(config), self._manifest.fingerprint.settings)
            changes = [describe_setting(setting) for setting in edited if setting not in _RANGE_SETTINGS]
        possibly_edited = self._possibly_edited(formulas)
        # The stored footers were parsed from JSON. The same round trip makes this footer comparable with them.
        new_footer = json.loads(json.dumps(provenance(config, formulas, "")))
        for footer in self.written.footers:
            if possibly_edited & edited_formulas(new_footer, footer):
                changes += reworded(new_footer, footer)
            if footer.get("every") != config.output.every:
                changes.append(describe_setting(Setting.OUTPUT_EVERY))
        # A factor that is no longer selected may remain in the footer as a helper with the same text. The comparison
        # above does not notice that, so the names are compared too.
        computed_names = {column.name for column in formulas.columns}
        written_names = self.written.names("factors") + self.written.names("labels")
        changes += [repr(name) for name in written_names if name not in computed_names]
        return list(dict.fromkeys(changes))

    def _possibly_edited(self, formulas: Formulas) -> set[str]:
        """Return the case-folded names of the written formulas that may have been edited, including WHERE.

        A formula is left out if the stored state shows that it is unchanged. If a formula is only reworded, a run keeps
        its files, so their footers still have the old text. The state records the formula's graph, which is the same
        for both wordings.
        """
        factors = self.written.names("factors")
        labels = self.written.names("labels")
        if not self._manifest:
            return {WHERE, *(name.casefold() for name in factors + labels)}
        new = formulas_fingerprint(formulas)
        old = self._manifest.fingerprint
        edited = set()
        if Setting.OUTPUT_WHERE in changed_settings(new.settings, old.settings):
            edited.add(WHERE)
        for names, new_graphs, old_graphs in ((factors, new.factors, old.factors), (labels, new.labels, old.labels)):
            for name in names:
                if name not in new_graphs or new_graphs[name] != old_graphs.get(name):
                    edited.add(name.casefold())
        return edited

    @cached_property
    def _config(self) -> Config:
        """The config, with `output.partition` set to the value that the output was written with."""
        config = self.program.config
        return replace(config, output=replace(config.output, partition=self.written.footers[-1].get("partition")))

    @cached_property
    def _manifest(self) -> Manifest | None:
        """The manifest of the run that wrote exactly these files, or None if the state has no such manifest."""
        manifest = load_manifest(StateStore.of(self.written.output))
        return manifest if manifest and manifest.signatures == self.written.signatures else None

    def _stale_error(self, reason: str) -> UserError:
        return UserError(f"{self.written.output.folder} is out of date: {reason}", hint=_HINT)

    def _refuse_config_changes(self, formulas: Formulas) -> None:
        if changes := self.config_changes(formulas):
            raise self._stale_error(f"the config has changed since the last run, in {some_of(changes, 5)}")

    def _unwritten_column_warnings(self) -> list[str]:
        """Return a warning if the config has factors or labels that the output does not have yet."""
        written_names = set(self.written.schema.names)
        names = [column.name for column in self.program.formulas.columns if column.name not in written_names]
        return [f"not written yet, and so not scored: {listing(names)}"] if names else []

    def _check_input(self, program: Program, inputs: Inputs) -> list[str]:
        """Refuse the output if today's input changes a scored row. Return a warning if the input only has new bars."""
        manifest = self._manifest
        try:
            known_keys = manifest.known_keys(inputs.tables) if manifest else None
            job = scan_job(program, inputs, self.options.threads, known_keys)
            change = None if self._state_shows_unchanged(job) else self._first_difference(job)
        except UserError as error:
            raise self._stale_error(error.message) from error
        if change:
            raise self._stale_error(f"the input or the config has changed since the last run, as in {change.summary}")
        grid = job.dataset.grid
        has_unwritten_rows = self._rows_written(grid) < job.output.rows.stop
        if has_unwritten_rows and not (manifest and job.read_rows == manifest.read_rows):
            last_time = iso_time(grid.times, job.output.rows.stop - 1)
            warning = f"the input now goes on to {last_time}; its new bars are not scored"
            return [f"{warning}\nhint: `kunbatch run` adds them"]
        return []

    def _rows_written(self, grid: Grid) -> int:
        """Return the number of calendar rows up to and including the last written time."""
        return grid.rows_through(self.written.output.last_time(self.written.signatures))

    def _state_shows_unchanged(self, job: Job) -> bool:
        """Return whether the stored state proves that the input of the scored rows is unchanged."""
        manifest = self._manifest
        if not manifest or fingerprint(job) != manifest.fingerprint:
            return False
        changed_row = first_change(job, manifest.fingerprint, manifest, self.options, None)
        scored_stop = job.dataset.grid.rows_through(self.timeline.times[-1:])
        return changed_row is None or changed_row >= min(manifest.read_rows.stop, scored_stop + job.program.look_ahead)

    def _first_difference(self, job: Job) -> Change | None:
        """Recompute the scored days, and return the first difference from the output, or None if there is none."""
        timeline = self.timeline
        scored_days = timeline.days[0].item(), timeline.days[-1].item()
        appends = _Appends(
            labels=self.written.names("labels"),
            first_waiting_row=self._rows_written(job.dataset.grid) - 1 - job.program.look_ahead,
            last_time=iso_time(timeline.times, len(timeline.times) - 1),
        )
        changes = []
        for engine_name in self._engines_to_compare():
            options = replace(self.options, engine=engine_name)
            is_open = engine_name in (self.options.engine, self.engine.name)
            engine = self.engine if is_open else choose_engine(options, ENGINES, self.reporter)
            change = first_stored_difference(job, engine, options, self.reporter, scored_days, appends.other_changes)
            if change is None:
                return None
            changes.append(change)
        # If another engine wrote the output, values may differ in the last digit from the very first row onwards. So
        # among the engines' first differences, the latest is the real change.
        return max(changes, key=lambda change: change.time)

    def _engines_to_compare(self) -> Sequence[str]:
        """Return the names of the engines that may have written the output, in the order in which to try them.

        The engines that run kernels are bit-identical, so the list has at most one of them.
        """
        requested = self.options.engine
        is_reference_requested = requested in CAPABILITIES and not CAPABILITIES[requested].runs_kernels
        kernel_engine = "auto" if is_reference_requested else requested
        if self._manifest:
            writer = self._manifest.engine
            return [kernel_engine if CAPABILITIES[writer].runs_kernels else writer]
        references = [name for name, capabilities in CAPABILITIES.items() if not capabilities.runs_kernels]
        return [*references, kernel_engine] if is_reference_requested else [kernel_engine, *references]
