"""Builds a report: checks that the written output is up to date, scans it once, and scores each factor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from kunbatch.data.keys.convert import iso_time
from kunbatch.errors import UserError, some_of
from kunbatch.pipeline.chunking import default_budget
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.program import Program
from kunbatch.report.correlation import FactorCorrelation
from kunbatch.report.cross_sections import GroupCodes
from kunbatch.report.label_overlap import written_look_aheads
from kunbatch.report.metrics import FIGURES
from kunbatch.report.output_reader import RUN_FIRST, OutputFiles, OutputReader, find_output_files, open_reader
from kunbatch.report.ranks import Indices
from kunbatch.report.render.export import ReportFolder, saving
from kunbatch.report.scan import OutputScan, View
from kunbatch.report.scores import LabelFacts, Report, Score, strongest_first, summarise, with_q_values
from kunbatch.report.spill import SpillFile
from kunbatch.report.staleness import Staleness
from kunbatch.report.universe import UniverseReader, universe_to_compute

_YEAR = "year"
_UNKNOWN_OVERLAP = (
    "label {!r} has no lead(), so its overlap is estimated from the ICs\n"
    "hint: if it spans n rows, set --lag to twice that number"
)


@dataclass(frozen=True)
class ReportOptions:
    """The options of `kunbatch report`, which say what to score and where to save the result."""

    # What to group the scores by: "year", the name of a column, or None for no groups.
    by: str | None
    # The first and the last day to score. None means no limit.
    start: date | None
    end: date | None
    # The number of quantiles that each cross-section is split into.
    quantiles: int
    # The Newey-West lag for t-statistics, in rows. None means twice the label's look-ahead.
    lag: int | None
    # The folder to save the report in, or None if the report is not saved.
    out: Path | None
    # Whether to score the output as it is, without checking that it is up to date.
    as_written: bool = False

    @property
    def column(self) -> str | None:
        """The column to group by, or None if the scores are grouped by year or not at all."""
        return None if self.by is None or self.by.casefold() == _YEAR else self.by


def make_report(program: Program, report_options: ReportOptions, options: Options, reporter: Reporter) -> Report:
    """Score the written factors against the written labels, and return the report.

    1. Open the written output, and refuse it if it has no factor or no label.
    2. Refuse it if it is out of date, unless `--as-written` is set.
    3. Scan it once, and write the figures (IC, spread and so on) of every cross-section to temporary files.
    4. Split the cross-sections into the groups of `--by`.
    5. Summarise the figures as scores, for each factor, label and group.
    6. Finish saving the report, if `--out` is set.
    """
    written = find_output_files(program.config)
    with ExitStack() as stack:
        report_folder = None
        if report_options.out:
            report_folder = stack.enter_context(saving(report_options.out, program.config, written))

        with written.unchanged():
            # 1. Open the output.
            _refuse_nothing_to_score(program, written)
            reader = open_reader(written, program.config, report_options.start, report_options.end)

            # 2. Check that it is up to date.
            staleness = Staleness(program, written, reader, options, reporter)
            if report_options.as_written:
                config_changes = staleness.config_changes(program.formulas)
                program, look_aheads, warnings = _as_written(program, written, config_changes)
            else:
                warnings = staleness.check()
                look_aheads = program.label_look_aheads

            # 3. Scan it.
            views = _make_views(written, reader, report_options, stack)
            scan, calendar_rows = _scan_output(program, written, reader, views, report_options, options, reporter)
        if not scan.members:
            raise UserError("no written row is in the universe", hint="loosen `universe`, or widen --start and --end")

        # 4. Find the groups.
        groups = _find_groups(scan, report_options.by)
        if report_options.column is not None and not groups:
            raise UserError(f"--by {report_options.by!r} is missing in every row of the universe")

        # 5. Compute the scores.
        labels = [LabelFacts(name, look_aheads[name], scan.unlabelled[name]) for name in scan.labels]
        if report_options.lag is None:
            warnings += [_UNKNOWN_OVERLAP.format(name) for name in scan.labels if not look_aheads[name]]
        scores = with_q_values(list(_scores(scan, labels, groups, calendar_rows, report_options, report_folder)))
        report = _assemble_report(scan, labels, scores, report_options.by, warnings)

        # 6. Save the report.
        if report_folder and views[0].correlation:
            report_folder.finish(report, views[0].correlation)
    return report


def _refuse_nothing_to_score(program: Program, written: OutputFiles) -> None:
    """Refuse an output that has no label or no factor."""
    folder = written.output.folder
    if not written.names("labels"):
        add_label = (
            "add one, such as `labels: {next_day: 'lead(close, 2) / lead(close, 1) - 1'}`, and run the config again"
        )
        hint = RUN_FIRST if program.formulas.labels else add_label
        raise UserError(f"{folder} has no label to score the factors against", hint=hint)
    if not written.names("factors"):
        raise UserError(f"{folder} has labels, but no factor to score", hint="add one under `factors`, and run again")


def _as_written(
    program: Program, written: OutputFiles, config_changes: Sequence[str]
) -> tuple[Program, dict[str, int], list[str]]:
    """For `--as-written`, return the program to read the output with, each label's look-ahead, and the warnings.

    If the config has changed since the run, `output.every` and the look-aheads are taken from the output's footer.
    """
    warning = "these scores are of what the last run wrote, which was not checked against the input"
    if not config_changes:
        return program, program.label_look_aheads, [warning]
    output_settings = replace(program.config.output, every=written.footers[-1].get("every"))
    config = replace(program.config, output=output_settings)
    warnings = [f"changed since the last run: {some_of(config_changes, 5)}; {warning}"]
    return replace(program, config=config), written_look_aheads(config, written), warnings


def _make_views(
    written: OutputFiles, reader: OutputReader, report_options: ReportOptions, stack: ExitStack
) -> list[View]:
    """Return the views to score: the whole universe and, if `--by` names a column, that column's groups."""
    factor_count = len(written.names("factors"))
    label_count = len(written.names("labels"))
    figure_count = len(FIGURES) + report_options.quantiles

    def new_spill_file() -> SpillFile:
        return SpillFile(stack.enter_context(TemporaryFile()), factor_count, label_count, figure_count)

    # Only a saved report shows the correlations between factors.
    correlation = FactorCorrelation(factor_count, len(reader.counts)) if report_options.out else None
    views = [View(new_spill_file(), None, correlation)]
    if report_options.column is not None:
        views.append(View(new_spill_file(), GroupCodes(report_options.column)))
    return views


def _find_written_column(written: OutputFiles, name: str) -> str | None:
    """Return the output's spelling of the `--by` column, or None if the output does not have that column."""
    matches: list[str] = [column for column in written.schema.names if column.casefold() == name.casefold()]
    if not matches:
        return None
    if matches[0] in written.schema.names[:2]:
        raise UserError(f"--by {name!r} is a key column", hint="group by `year`, or by a column such as the sector")
    return matches[0]


def _scan_output(
    program: Program,
    written: OutputFiles,
    reader: OutputReader,
    views: Sequence[View],
    report_options: ReportOptions,
    options: Options,
    reporter: Reporter,
) -> tuple[OutputScan, Indices]:
    """Scan the output into the views. Return the finished scan, and the calendar row of each scored time.

    The input is opened only for what the output does not contain: the universe, a `--by` column, or the calendar.
    """
    config = program.config
    formulas = program.formulas
    column = report_options.column
    written_column = None if column is None else _find_written_column(written, column)
    input_column = None if written_column else column
    # The default lag counts rows of the input's calendar, and `output.where` or `output.every` may leave some of those
    # rows out of the output.
    needs_calendar = report_options.lag is None and (formulas.where or config.output.every)
    universe_reader = None
    if universe_to_compute(formulas) or input_column is not None or needs_calendar:
        universe_reader = UniverseReader(config, input_column, reader, options.threads)

    budget = options.memory or default_budget()
    factors = written.names("factors")
    labels = written.names("labels")
    symbol_column = written.schema.names[1]
    with ExitStack() as stack:
        # If the input is streamed too, it gets half of the memory and the scan gets the other half.
        look_up = None
        if universe_reader:
            input_options = replace(options, memory=options.memory and options.memory // 2)
            look_up = stack.enter_context(universe_reader.stream(input_options, reporter))
        scan_budget = budget // 2 if look_up else budget
        scan = OutputScan(
            reader, symbol_column, factors, labels, report_options.quantiles, views, written_column, look_up
        )
        with reporter.progress("scoring", len(reader.counts)) as advance:
            scan.run(scan_budget, bool(options.memory), options.threads, advance)
    calendar_rows = universe_reader.calendar_rows if universe_reader else np.arange(len(reader.counts))
    return scan, calendar_rows


def _find_groups(scan: OutputScan, by: str | None) -> Mapping[str, Indices]:
    """Return the groups in order, each with its name and the indices of its cross-sections in the scan's last view."""
    view = scan.views[-1]
    times, group_codes, _ = view.spill.keys()
    if view.groups:
        return {name: np.flatnonzero(group_codes == code) for code, name in view.groups.names().items()}
    if not by:
        return {}
    years = scan.reader.timeline.days[times].astype("datetime64[Y]")
    return {str(year): np.flatnonzero(years == year) for year in np.unique(years)}


def _scores(
    scan: OutputScan,
    labels: Sequence[LabelFacts],
    groups: Mapping[str, Indices],
    calendar_rows: Indices,
    report_options: ReportOptions,
    report_folder: ReportFolder | None,
) -> Iterator[Score]:
    """Yield the score of each factor against each label: first for the whole universe, then for each group.

    If the report is saved, the time series behind each score is also added to the report's folder.
    """
    whole_spill = scan.views[0].spill
    # Groups by a column have their own view. Groups by year are subsets of the whole universe's cross-sections.
    group_spill = scan.views[-1].spill if len(scan.views) > 1 else None
    if report_folder:
        report_folder.begin(scan.reader.timeline, report_options.quantiles, has_groups=bool(group_spill))
    for factor_index, factor in enumerate(scan.factors):
        for label_index, label in enumerate(labels):
            whole = whole_spill.read(factor_index, label_index)
            all_groups = group_spill.read(factor_index, label_index) if group_spill else whole
            by_group = {name: all_groups.subset(indices) for name, indices in groups.items()}
            if report_folder:
                report_folder.add(factor, label.name, whole, by_group if group_spill else {})
            for group, series in [(None, whole), *by_group.items()]:
                yield summarise(series, factor, label, group, calendar_rows, report_options.lag)


def _assemble_report(
    scan: OutputScan, labels: Sequence[LabelFacts], scores: Sequence[Score], by: str | None, warnings: Sequence[str]
) -> Report:
    """Return the report, with its scores sorted by label and then strongest first. Groups follow the same order."""
    whole_scores = [score for score in scores if score.group is None]
    whole_scores.sort(key=lambda score: (scan.labels.index(score.label), strongest_first(score)))
    positions = {(score.factor, score.label): position for position, score in enumerate(whole_scores)}
    group_scores = [score for score in scores if score.group is not None]
    group_scores.sort(key=lambda score: positions[score.factor, score.label])
    reader = scan.reader
    return Report(
        start=iso_time(reader.timeline.times, 0),
        end=iso_time(reader.timeline.times, len(reader.counts) - 1),
        rows=int(reader.counts.sum()),
        rows_in_universe=scan.members,
        labels=labels,
        scores=whole_scores,
        by=by,
        groups=group_scores,
        warnings=warnings,
    )
