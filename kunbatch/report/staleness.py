"""Whether the written output is what the config gives on today's input, over the times that a report scores."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kunbatch.config import Config
from kunbatch.data.keys.convert import name_time
from kunbatch.data.write.diff import Change, ChangedValues, ChangeKind, Comparison
from kunbatch.errors import Diagnostics, UserError, listing, some_of
from kunbatch.formula.lower import Program as Formulas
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
from kunbatch.report.output_reader import RUN_FIRST, OutputFiles, OutputReader
from kunbatch.runtime.engine import CAPABILITIES, ENGINES
from kunbatch.validate.stored_output import first_difference

_HINT = f"{RUN_FIRST}, or give the --set that it was run with; --as-written scores it as it is"
# They move the output's ends, which may lie outside what is scored.
_BOUNDS = (Setting.OUTPUT_START, Setting.OUTPUT_MASK)


@dataclass(frozen=True)
class _Appends:
    """What new bars change in an output: they add rows at its end, and fill in the labels that waited for them."""

    labels: Sequence[str]
    first_waiting_row: int
    last_time: str

    def other_changes(self, comparison: Comparison, values: Iterator[ChangedValues]) -> list[Change]:
        """Return a stored file's differences, apart from those and from columns that are yet to be written."""
        found = comparison.differences(self._unless_filled_in(changed, comparison) for changed in values)
        return [change for change in found if change.kind is not ChangeKind.COLUMNS and not self._is_appended(change)]

    def _unless_filled_in(self, changed: ChangedValues, comparison: Comparison) -> ChangedValues:
        if changed.column not in self.labels:
            return changed
        was_waiting = comparison.stored.rows[changed.positions] >= self.first_waiting_row
        return changed.only(~(changed.was_null & was_waiting))

    def _is_appended(self, change: Change) -> bool:
        return change.kind is ChangeKind.ADDED and change.time > self.last_time


@dataclass(frozen=True)
class Staleness:
    program: Program
    written: OutputFiles
    stored: OutputReader
    options: Options
    reporter: Reporter

    def check(self) -> list[str]:
        """Refuse an output that is out of date within what is scored, and return notes on the rest."""
        config, diagnostics = self._config, Diagnostics()
        try:
            tables = open_config_tables(config, diagnostics, self._manifest.footers if self._manifest else {})
            diagnostics.raise_any()
        except UserError as error:
            self._refuse_config_changes(self.program.formulas)
            return [*self._unwritten(), f"the output was not checked against its input: {error.message}"]
        try:
            program, inputs = bind_config(config, tables, diagnostics)
        except UserError as error:
            raise self._stale(f"the config no longer fits the input: {error.message}") from error
        self._refuse_config_changes(program.formulas)
        return self._unwritten() + self._check_input(program, inputs)

    def config_changes(self, formulas: Formulas) -> list[str]:
        """Return the settings and definitions that have changed since the run, if a written column depends on one."""
        config, written = self.program.config, self.written
        changes = []
        if self._manifest:
            edited = changed_settings(settings_fingerprint(config), self._manifest.fingerprint.settings)
            changes = [describe_setting(setting) for setting in edited if setting not in _BOUNDS]
        doubted = self._possibly_edited(formulas)
        now = json.loads(json.dumps(provenance(config, formulas, "")))
        for footer in written.footers:
            if doubted & edited_formulas(now, footer):
                changes += reworded(now, footer)
            if footer.get("every") != config.output.every:
                changes.append(describe_setting(Setting.OUTPUT_EVERY))
        # A factor that is no longer selected may live on, in the same words, as a helper.
        computed = {column.name for column in formulas.columns}
        changes += [repr(name) for name in written.names("factors") + written.names("labels") if name not in computed]
        return list(dict.fromkeys(changes))

    def _possibly_edited(self, formulas: Formulas) -> set[str]:
        """Return the case-folded names of the written formulas, and WHERE, unless the state shows them unchanged.

        A run keeps its files, and so their footers, when a formula is only reworded. The state records its graph.
        """
        factors, labels = self.written.names("factors"), self.written.names("labels")
        if not self._manifest:
            return {WHERE, *(name.casefold() for name in factors + labels)}
        now, then = formulas_fingerprint(formulas), self._manifest.fingerprint
        edited = set()
        if Setting.OUTPUT_WHERE in changed_settings(now.settings, then.settings):
            edited.add(WHERE)
        for names, graphs, earlier in ((factors, now.factors, then.factors), (labels, now.labels, then.labels)):
            edited |= {name.casefold() for name in names if name not in graphs or graphs[name] != earlier.get(name)}
        return edited

    @cached_property
    def _config(self) -> Config:
        """The config, cut into files as the output is."""
        config = self.program.config
        return replace(config, output=replace(config.output, partition=self.written.footers[-1].get("partition")))

    @cached_property
    def _manifest(self) -> Manifest | None:
        """That of the run which left exactly these files."""
        manifest = load_manifest(StateStore.of(self.written.output))
        return manifest if manifest and manifest.signatures == self.written.signatures else None

    def _stale(self, why: str) -> UserError:
        return UserError(f"{self.written.output.folder} is out of date: {why}", hint=_HINT)

    def _refuse_config_changes(self, formulas: Formulas) -> None:
        if changes := self.config_changes(formulas):
            raise self._stale(f"the config has changed since the last run, in {some_of(changes, 5)}")

    def _unwritten(self) -> list[str]:
        stored = set(self.written.schema.names)
        names = [column.name for column in self.program.formulas.columns if column.name not in stored]
        return [f"not written yet, and so not scored: {listing(names)}"] if names else []

    def _check_input(self, program: Program, inputs: Inputs) -> list[str]:
        earlier = self._manifest
        try:
            job = scan_job(
                program, inputs, self.options.threads, earlier.known_keys(inputs.tables) if earlier else None
            )
            change = None if self._is_vouched_for(job) else self._first_difference(job)
        except UserError as error:
            raise self._stale(error.message) from error
        if change:
            raise self._stale(f"the input or the config has changed since the last run, as in {change.first}")
        if self._rows_written(job) < job.output.rows.stop and not (earlier and job.read_rows == earlier.read):
            last = name_time(job.dataset.grid.times, job.output.rows.stop - 1)
            return [f"the input now goes on to {last}; its new bars are not scored\nhint: `kunbatch run` adds them"]
        return []

    def _rows_written(self, job: Job) -> int:
        """Return how many calendar rows there are up to the last written time."""
        return job.dataset.grid.rows_through(self.written.output.last_time(self.written.signatures))

    def _is_vouched_for(self, job: Job) -> bool:
        """Return whether the state shows that all the input which the scored rows read is as it was."""
        earlier = self._manifest
        if not earlier or fingerprint(job) != earlier.fingerprint:
            return False
        changed = first_change(job, earlier, self.options, None)
        scored_stop = job.dataset.grid.rows_through(self.stored.timeline.times[-1:])
        return changed is None or changed >= min(earlier.read.stop, scored_stop + job.program.look_ahead)

    def _first_difference(self, job: Job) -> Change | None:
        """Compute the scored days again, and return the first way in which the output differs."""
        days, times = self.stored.timeline.days, self.stored.timeline.times
        scored_days = days[0].item(), days[-1].item()
        first_waiting = self._rows_written(job) - 1 - job.program.look_ahead
        appends = _Appends(self.written.names("labels"), first_waiting, name_time(times, len(times) - 1))
        changes = []
        for name in self._possible_writers():
            options = replace(self.options, engine=name)
            engine = choose_engine(options, ENGINES, self.reporter)
            change = first_difference(job, engine, options, self.reporter, scored_days, appends.other_changes)
            if change is None:
                return None
            changes.append(change)
        # The engine that did not write it may differ at once, in a last digit.
        return max(changes, key=lambda change: change.time)

    def _possible_writers(self) -> Sequence[str]:
        """Return the engines to compare with. Those that run kernels are bit-identical, so one stands for them all."""
        named = self.options.engine
        names_reference = named in CAPABILITIES and not CAPABILITIES[named].runs_kernels
        kernels = "auto" if names_reference else named
        if self._manifest:
            writer = self._manifest.engine
            return [kernels if CAPABILITIES[writer].runs_kernels else writer]
        references = [name for name, capabilities in CAPABILITIES.items() if not capabilities.runs_kernels]
        return [*references, kernels] if names_reference else [kernels, *references]
