"""A report from start to end: what to read, the pass over it, and the scores of what that found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from kunbatch.data.keys.convert import name_time
from kunbatch.errors import UserError, some_of
from kunbatch.pipeline.chunking import default_budget
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.program import Program
from kunbatch.report.correlation import FactorCorrelation
from kunbatch.report.cross_sections import GroupCodes
from kunbatch.report.label_overlap import reaches_as_written, reaches_of
from kunbatch.report.metrics import FIGURES
from kunbatch.report.output_reader import RUN_FIRST, OutputFiles, OutputReader, find_written, open_stored
from kunbatch.report.ranks import Places
from kunbatch.report.render.export import ReportFolder, saving
from kunbatch.report.scan import OutputScan, View
from kunbatch.report.scores import LabelFacts, Report, Score, strength, summarise, with_q_values
from kunbatch.report.spill import SpillFile
from kunbatch.report.staleness import Staleness
from kunbatch.report.universe import UniverseReader, universe_to_compute

_YEAR = "year"
_NO_REACH = "label {!r} has no lead(), so its overlap is unknown\nhint: if it spans n rows, give a --lag of twice n"


@dataclass(frozen=True)
class ReportOptions:
    by: str | None
    start: date | None
    end: date | None
    quantiles: int
    lag: int | None
    out: Path | None
    as_written: bool = False

    @property
    def column(self) -> str | None:
        return None if self.by is None or self.by.casefold() == _YEAR else self.by


def make_report(program: Program, question: ReportOptions, options: Options, reporter: Reporter) -> Report:
    written = find_written(program.config)
    with ExitStack() as stack:
        saved = stack.enter_context(saving(question.out, program.config, written)) if question.out else None
        with written.unchanged():
            _refuse_nothing_to_score(program, written)
            stored = open_stored(written, program.config, question.start, question.end)
            staleness = Staleness(program, written, stored, options, reporter)
            if question.as_written:
                program, reaches, warnings = _as_written(program, written, staleness.config_changes(program.formulas))
            else:
                warnings = staleness.check()
                reaches = reaches_of(program)
            views = _views(written, stored, question, stack)
            sweep, calendar_rows = _sweep(program, written, stored, views, question, options, reporter)
        if not sweep.members:
            raise UserError("no written row is in the universe", hint="loosen `universe`, or widen --start and --end")
        groups = _groups(sweep, question.by)
        if question.column is not None and not groups:
            raise UserError(f"--by {question.by!r} is missing in every row of the universe")

        labels = [LabelFacts(name, reaches[name], sweep.unlabelled[name]) for name in sweep.labels]
        if question.lag is None:
            warnings += [_NO_REACH.format(each.name) for each in labels if not each.reach]
        scores = with_q_values(list(_scores(sweep, labels, groups, calendar_rows, question, saved)))
        report = _report(sweep, labels, scores, question.by, warnings)
        if saved and views[0].likeness:
            saved.finish(report, views[0].likeness)
    return report


def _refuse_nothing_to_score(program: Program, written: OutputFiles) -> None:
    folder = written.output.folder
    if not written.names("labels"):
        add = "add one, such as `labels: {next_day: 'lead(close, 2) / lead(close, 1) - 1'}`, and run the config again"
        hint = RUN_FIRST if program.formulas.labels else add
        raise UserError(f"{folder} has no label to score the factors against", hint=hint)
    if not written.names("factors"):
        raise UserError(f"{folder} has labels, but no factor to score", hint="add one under `factors`, and run again")


def _as_written(
    program: Program, written: OutputFiles, changes: Sequence[str]
) -> tuple[Program, dict[str, int], list[str]]:
    """Return the formulas to read the output by, its labels' look-ahead, and the warnings, for --as-written."""
    warning = "these scores are of what the last run wrote, which was not checked against the input"
    if not changes:
        return program, reaches_of(program), [warning]
    config = program.config
    config = replace(config, output=replace(config.output, every=written.footers[-1].get("every")))
    warnings = [f"changed since the last run: {some_of(changes, 5)}; {warning}"]
    return replace(program, config=config), reaches_as_written(config, written), warnings


def _views(written: OutputFiles, stored: OutputReader, question: ReportOptions, stack: ExitStack) -> list[View]:
    factors, labels = len(written.names("factors")), len(written.names("labels"))

    def spill() -> SpillFile:
        return SpillFile(stack.enter_context(TemporaryFile()), factors, labels, len(FIGURES) + question.quantiles)

    whole = View(spill(), likeness=FactorCorrelation(factors, len(stored.counts)) if question.out else None)
    return [whole] if question.column is None else [whole, View(spill(), GroupCodes(question.column))]


def _written_column(written: OutputFiles, name: str) -> str | None:
    found = [each for each in written.schema.names if each.casefold() == name.casefold()]
    if found and found[0] in written.schema.names[:2]:
        raise UserError(f"--by {name!r} is a key column", hint="go by `year`, or by a column such as the sector")
    return found[0] if found else None


def _sweep(
    program: Program,
    written: OutputFiles,
    stored: OutputReader,
    views: Sequence[View],
    question: ReportOptions,
    options: Options,
    reporter: Reporter,
) -> tuple[OutputScan, Places]:
    """Also gives each time's row of the calendar. The input is opened only for what the output cannot tell."""
    config, formulas, column = program.config, program.formulas, question.column
    by = None if column is None else _written_column(written, column)
    input_by = None if by else column
    may_skip_rows = question.lag is None and (formulas.where or config.output.every)
    needs_input = universe_to_compute(formulas) or input_by is not None or may_skip_rows
    members = UniverseReader(config, input_by, stored, options.threads) if needs_input else None

    budget, names = options.memory or default_budget(), (written.names("factors"), written.names("labels"))
    with ExitStack() as stack:
        half = replace(options, memory=options.memory and options.memory // 2)
        look_up = stack.enter_context(members.stream(half, reporter)) if members else None
        sweep = OutputScan(stored, written.schema.names[1], *names, question.quantiles, views, by, look_up)
        with reporter.progress("scoring", len(stored.counts)) as advance:
            sweep.run(budget // 2 if look_up else budget, bool(options.memory), options.threads, advance)
    return sweep, members.rows if members else np.arange(len(stored.counts))


def _groups(sweep: OutputScan, by: str | None) -> Mapping[str, Places]:
    """By name, in order: the sections of each, in the last view."""
    view = sweep.views[-1]
    times, numbers, _ = view.spill.keys()
    if view.groups:
        return {name: np.flatnonzero(numbers == number) for number, name in view.groups.names().items()}
    years = sweep.stored.timeline.days[times].astype("datetime64[Y]")
    return {str(year): np.flatnonzero(years == year) for year in np.unique(years)} if by else {}


def _scores(
    sweep: OutputScan,
    labels: Sequence[LabelFacts],
    groups: Mapping[str, Places],
    calendar_rows: Places,
    question: ReportOptions,
    saved: ReportFolder | None,
) -> Iterator[Score]:
    in_groups = sweep.views[-1].spill if sweep.views[1:] else None
    if saved:
        saved.begin(sweep.stored.timeline, question.quantiles, has_groups=bool(in_groups))
    for factor_number, factor in enumerate(sweep.factors):
        for label_number, label in enumerate(labels):
            whole = sweep.views[0].spill.read(factor_number, label_number)
            source = in_groups.read(factor_number, label_number) if in_groups else whole
            parts = {name: source.only(sections) for name, sections in groups.items()}
            if saved:
                saved.add(factor, label.name, whole, parts if in_groups else {})
            for group, series in [(None, whole), *parts.items()]:
                yield summarise(series, factor, label, group, calendar_rows, question.lag)


def _report(
    sweep: OutputScan, labels: Sequence[LabelFacts], scores: Sequence[Score], by: str | None, warnings: Sequence[str]
) -> Report:
    whole = sorted((e for e in scores if e.group is None), key=lambda e: (sweep.labels.index(e.label), strength(e)))
    places = {(each.factor, each.label): place for place, each in enumerate(whole)}
    groups = sorted((each for each in scores if each.group is not None), key=lambda e: places[e.factor, e.label])
    start, end = (name_time(sweep.stored.timeline.times, row) for row in (0, len(sweep.stored.counts) - 1))
    return Report(start, end, int(sweep.stored.counts.sum()), sweep.members, labels, whole, by, groups, warnings)
