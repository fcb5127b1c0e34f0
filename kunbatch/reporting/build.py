"""Builds a report: checks that the written output is up to date, scans it, and summarises each factor."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from kunbatch.data.keys.convert import iso_time
from kunbatch.errors import UserError, nearest, some_of
from kunbatch.formula.scope import matching_names
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.pipeline.program import Program
from kunbatch.reporting.correlation import FactorCorrelation
from kunbatch.reporting.cross_sections import GroupCodes
from kunbatch.reporting.footer_labels import labels_in_footer
from kunbatch.reporting.options import ReportOptions
from kunbatch.reporting.output_index import RUN_FIRST, OutputFiles, OutputIndex, find_output_files, index_output
from kunbatch.reporting.portfolios import refuse_long_label, refuse_skipped_times
from kunbatch.reporting.render.export import saving
from kunbatch.reporting.results import LabelFacts, Report
from kunbatch.reporting.scan import Grouping, OutputScan
from kunbatch.reporting.staleness import Staleness
from kunbatch.reporting.summaries import Summaries
from kunbatch.reporting.universe import UniverseReader, universe_to_compute
from kunbatch.runtime.engine import ENGINES
from kunbatch.scoring.labels import ADD_A_LABEL, Label, find_label, labels_of
from kunbatch.scoring.stream_scorer import Trading

_UNKNOWN_OVERLAP = (
    "label {!r} {}, so its overlap is estimated from the ICs\nhint: if it spans n rows, set --lag to twice that number"
)
_UNKNOWN_SPAN = (
    "label {!r} {}, so kunbatch cannot check that it is one later row's return\n"
    "hint: if it spans more rows, or is known at the time, the portfolios' returns are too high"
)


def make_report(program: Program, asked: ReportOptions, options: Options, reporter: Reporter) -> Report:
    """Score the written factors against the written labels, and return the report.

    1. Open the written output, and refuse it if it has no factor or no label.
    2. Refuse it if it is out of date, unless `--as-written` is set.
    3. Open the input, if the output lacks the universe, the `--by` column or the calendar.
    4. Scan the output, and summarise each factor's figures. Every factor is scored, as the q-values depend on them all.
    5. Finish saving the report, if `--out` is set.
    """
    written = find_output_files(program.config)
    with ExitStack() as stack:
        folder = stack.enter_context(saving(asked.out, program.config, written)) if asked.out else None
        with written.unchanged():
            # 1. Open the output, and the engine.
            _refuse_nothing_to_score(program, written)
            shown = _shown_factors(written.names("factors"), asked.factors)
            # Importing CuPy takes as long as reading the output's keys, so the two overlap.
            with ThreadPoolExecutor(1) as pool:
                indexing = pool.submit(index_output, written, program.config, asked.start, asked.end, options.threads)
                engine = choose_engine(options, ENGINES, reporter)
            index = indexing.result()

            # 2. Check that it is up to date.
            staleness = Staleness(program, written, index.timeline, engine, options, reporter)
            program, labels, warnings = _checked(staleness, as_written=asked.as_written)
            trading = _trading(labels, asked)
            warnings += _label_warnings(labels, trading, asked)

            # 3. Open the input.
            grouping = _grouping(written, asked.column)
            universe = _open_input(program, index, grouping, asked, options)
            calendar_rows = universe.calendar_rows if universe else np.arange(len(index.counts))
            if trading:
                refuse_skipped_times(index.timeline, calendar_rows)

            # 4. Scan the output.
            scan = OutputScan(written, index, universe, grouping, engine, options)
            summaries = Summaries(scan, index.timeline, calendar_rows, labels, trading, asked)
            correlation = FactorCorrelation(shown, len(index.counts)) if folder else None
            if folder:
                folder.begin(index.timeline, shown, asked, traded_label=labels[trading.label].name if trading else None)
            factors = list(dict.fromkeys([*shown, *written.names("factors")]))
            with closing(scan.scores(factors, asked.quantiles, trading, correlation, reporter)) as scored:
                for number, factor in enumerate(scored):
                    daily = summaries.add(factor)
                    if folder and number < len(shown):
                        folder.add(daily)

        members = int(scan.members.sum())
        scores, groups, portfolios = summaries.ranked(shown)
        report = Report(
            start=iso_time(index.timeline.times, 0),
            end=iso_time(index.timeline.times, len(index.counts) - 1),
            rows=int(index.counts.sum()),
            rows_in_universe=members,
            factors_scored=len(factors),
            labels=[
                LabelFacts(label.name, label.look_ahead, members - int(labelled.sum()))
                for label, labelled in zip(labels, scan.labelled, strict=True)
            ],
            scores=scores,
            by=asked.by,
            groups=groups,
            trade=summaries.trade,
            portfolios=portfolios,
            warnings=warnings,
        )

        # 5. Save the report.
        if folder and correlation:
            folder.finish(report, correlation)
    return report


def _refuse_nothing_to_score(program: Program, written: OutputFiles) -> None:
    """Refuse an output that has no label or no factor."""
    folder = written.output.folder
    if not written.names("labels"):
        hint = RUN_FIRST if program.formulas.labels else f"{ADD_A_LABEL}, and run the config again"
        raise UserError(f"{folder} has no label to score the factors against", hint=hint)
    if not written.names("factors"):
        raise UserError(f"{folder} has labels, but no factor to score", hint="add one under `factors`, and run again")


def _shown_factors(factors: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the factors that `--factor` picks, in their written order."""
    names = {factor.casefold() for factor in factors}
    picked = set()
    for pattern in patterns:
        matches = matching_names(pattern, names)
        if not matches:
            hint = nearest(pattern, factors, f"the output has {some_of(factors, 10)}")
            raise UserError(f"--factor {pattern!r} matches no written factor", hint=hint)
        picked.update(matches)
    return [factor for factor in factors if not patterns or factor.casefold() in picked]


def _checked(staleness: Staleness, *, as_written: bool) -> tuple[Program, list[Label], list[str]]:
    """Return the program to read the output with, the written labels, and the warnings about the output's age.

    With `as_written`, nothing is refused. If the config has changed since the run, `output.every` and the labels are
    then taken from the output's footer.
    """
    program = staleness.program
    written = staleness.written
    unchecked = "these scores are of what the last run wrote, which was not checked against the input"
    if not as_written:
        program, warnings = staleness.check()
        labels = labels_of(program)
    elif changes := staleness.config_changes(program.formulas):
        output_settings = replace(program.config.output, every=written.footers[-1].get("every"))
        program = replace(program, config=replace(program.config, output=output_settings))
        warnings = [f"changed since the last run: {some_of(changes, 5)}; {unchecked}"]
        labels = labels_in_footer(program.config, written)
    else:
        warnings = [unchecked]
        labels = labels_of(program)
    return program, [find_label(name, labels) for name in written.names("labels")], warnings


def _trading(labels: Sequence[Label], asked: ReportOptions) -> Trading | None:
    """Return how to trade the factors, or None without `--trade`. Refuse a label that cannot be traded."""
    if asked.trade is None:
        return None
    label = find_label(asked.trade, labels)
    refuse_long_label(label)
    return Trading(labels.index(label), int(asked.hold))


def _label_warnings(labels: Sequence[Label], trading: Trading | None, asked: ReportOptions) -> list[str]:
    """Return a warning for each use of a label whose look-ahead is unknown."""
    unknown = [label for label in labels if not label.look_ahead]
    warnings = []
    if asked.lag is None:
        warnings += [_UNKNOWN_OVERLAP.format(label.name, label.why_unknown) for label in unknown]
    if trading and (label := labels[trading.label]) in unknown:
        warnings.append(_UNKNOWN_SPAN.format(label.name, label.why_unknown))
    return warnings


def _grouping(written: OutputFiles, column: str | None) -> Grouping | None:
    """Return the grouping by a `--by` column, which is looked for in the output first."""
    if column is None:
        return None
    matches: list[str] = [name for name in written.schema.names if name.casefold() == column.casefold()]
    if matches and matches[0] in written.schema.names[:2]:
        raise UserError(f"--by {column!r} is a key column", hint="group by `year`, or by a column such as the sector")
    return Grouping(GroupCodes(column), matches[0] if matches else None)


def _open_input(
    program: Program, index: OutputIndex, grouping: Grouping | None, asked: ReportOptions, options: Options
) -> UniverseReader | None:
    """Return a reader of what the output does not contain, or None if the output alone is enough."""
    input_column = asked.column if grouping and not grouping.written_name else None
    # The default lag and the portfolios count rows of the input's calendar, some of which the output may leave out.
    may_skip_times = program.formulas.where or program.config.output.every
    needs_calendar = may_skip_times and (asked.lag is None or asked.trade is not None)
    if universe_to_compute(program.formulas) or input_column is not None or needs_calendar:
        return UniverseReader(program.config, input_column, index, options.threads)
    return None
