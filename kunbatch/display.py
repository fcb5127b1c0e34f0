"""Formats and prints what the commands show to people.

Results go to stdout. Progress and messages go to stderr, as plain lines if stderr is not a terminal.
"""

from __future__ import annotations

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kunbatch.errors import listing
from kunbatch.util.units import show_count, show_size

if TYPE_CHECKING:
    from rich.progress import Progress

    from kunbatch.commands.explain import Explanation
    from kunbatch.commands.ops import HelpEntry
    from kunbatch.commands.screen.command import Screening, ScreenRequest
    from kunbatch.market.scores import FormulaScore
    from kunbatch.pipeline.program import Program
    from kunbatch.pipeline.summary import ClusterWork, Summary
    from kunbatch.plan import Plan
    from kunbatch.reporting.results import Report
    from kunbatch.runtime.kernel_cache import Binary
    from kunbatch.validate.stepwise import ValidationResult

_SECONDS_BETWEEN_PROGRESS_LINES = 10
# Long lists of differences, factors and shared terms are cut off after this many items.
_MAX_LISTED = 10
# The number of `--by` groups that one table of the report shows side by side.
_GROUPS_PER_TABLE = 10
# The number of formulas that a screening's table shows for each label.
_MAX_RANKED = 30


def _escape(text: str) -> str:
    """Escape unprintable characters other than newlines, so that a name from a file cannot control the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def note(message: str) -> None:
    """Print a message on stderr."""
    print(_escape(message), file=sys.stderr, flush=True)


def _print_line(line: str = "") -> None:
    """Print a line of a command's result on stdout."""
    print(_escape(line))


def _print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table on stdout. A cell that is too wide continues on the next line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in titles:
        table.add_column(title, overflow="fold")
    for row in rows:
        cells = [f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row]
        # rich would read square brackets in a plain string as markup, so each cell is wrapped in Text.
        table.add_row(*(Text(_escape(cell)) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 120).print(table)


def _print_figures(rows: Sequence[Sequence[str]]) -> None:
    """Print rows that each have a left-aligned name and then right-aligned figures.

    Each row stays on one line however long it is, so that `grep` and `sort` see the whole row.
    """
    from rich.cells import cell_len

    escaped_rows = []
    for row in rows:
        escaped_rows.append([_escape(cell).replace("\n", "\\n") for cell in row])
    name_width, *figure_widths = (max(map(cell_len, column)) for column in zip(*escaped_rows, strict=True))
    for name, *figures in escaped_rows:
        cells = [name + " " * (name_width - cell_len(name))]
        for figure, width in zip(figures, figure_widths, strict=True):
            cells.append(" " * (width - cell_len(figure)) + figure)
        print("  ".join(cells).rstrip())


def _print_formulas(rows: Sequence[Sequence[str]]) -> None:
    """Print rows that each have right-aligned figures and then a formula.

    The formula comes last and is never cut or folded, so that a long one moves no figure and can be copied whole.
    """
    *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for *figures, formula in rows:
        cells = [figure.rjust(width) for figure, width in zip(figures, widths, strict=True)]
        _print_line("  ".join([*cells, formula.replace("\n", " ")]))


class ConsoleReporter:
    """A reporter that prints notes, warnings and progress on stderr."""

    def __init__(self) -> None:
        # The progress bars on the terminal, while there are any.
        self._bars: Progress | None = None

    def note(self, message: str) -> None:
        note(message)

    def warn(self, message: str) -> None:
        note(f"warning: {message}")

    @contextmanager
    def progress(self, label: str, rows: int, unit: str = "times") -> Iterator[Callable[[int], None]]:
        """Show progress through this many calendar rows, or through this many of another `unit`.

        Yield a callback that advances the progress by a given number of rows.
        """
        if not sys.stderr.isatty():
            yield _plain_progress(label, rows, unit)
            return
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        if bars := self._bars:
            # A terminal has room for one live display, so work within other work adds a bar to it for a while.
            inner_task = bars.add_task(label, total=rows)
            yield partial(bars.advance, inner_task)
            bars.remove_task(inner_task)
            return
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bars:
            self._bars = bars
            try:
                yield partial(bars.advance, bars.add_task(label, total=rows))
            finally:
                self._bars = None


def _plain_progress(label: str, rows: int, unit: str) -> Callable[[int], None]:
    """Return a progress callback for a log. It prints a plain line at intervals, and when all rows are done."""
    rows_done = 0
    last_printed = time.monotonic()

    def advance(count: int) -> None:
        nonlocal rows_done, last_printed
        rows_done += count
        if rows_done == rows or time.monotonic() - last_printed > _SECONDS_BETWEEN_PROGRESS_LINES:
            note(f"{label}: {rows_done:,} of {rows:,} {unit} ({rows_done / rows:.0%})")
            last_printed = time.monotonic()

    return advance


def _up_to_date_message(summary: Summary, folder: Path) -> str:
    return f"nothing to do: {folder} is up to date, with {summary.rows_total:,} rows up to {summary.last_time}"


def _describe_computed(summary: Summary) -> str:
    """Return the words for the computed columns, followed by a space, or nothing if every factor is among them."""
    computed = summary.columns_computed
    if {column.name for column in summary.columns} <= set(computed):
        return ""
    return f"only {listing(computed)} " if computed else "no column "


def show_dry_run(summary: Summary, folder: Path) -> None:
    """Print what a real run would compute, write and remove, and why."""
    if not summary.reasons:
        _print_line(_up_to_date_message(summary, folder))
        return
    for reason in summary.reasons:
        _print_line(f"why: {reason}")
    _print_line(f"would compute {_describe_computed(summary)}from {summary.computed_from} to {summary.last_time}")
    for action, files in (("write", summary.files), ("remove", summary.files_removed)):
        if len(files) == 1:
            _print_line(f"would {action} {files[0]}")
        elif files:
            _print_line(f"would {action} {len(files):,} files, {files[0]} to {files[-1]}")


def show_summary(summary: Summary, folder: Path) -> None:
    """Print on stderr what a run wrote, how well its joins matched, and how long it took."""
    for join in summary.joins:
        rates = f"{join.match_rate:.1%}; {join.last_day_rate:.1%} on the last day"
        note(f"join {join.path}: matches {join.matched:,} of {join.bars:,} bars ({rates})")
    if not summary.reasons:
        note(_up_to_date_message(summary, folder))
        return
    restated = f"; {summary.restated:,} earlier rows restated" if summary.restated else ""
    size = f"{summary.rows_written:,} rows of {show_count(summary.factors, 'factor')}"
    note(f"wrote {size} up to {summary.last_time} to {folder} in {summary.seconds:.1f} s{restated}")
    if computed := _describe_computed(summary):
        note(f"computed {computed}over the history, and kept the other columns' values")
    if summary.cluster:
        _show_cluster_work(summary.cluster)
    note("time: " + ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in summary.seconds_by_phase.items()))


def _show_cluster_work(work: ClusterWork) -> None:
    total_seconds = work.worker_seconds or 1
    warm_up_share = work.replay_seconds / total_seconds
    pre_pass_share = work.first_pass_seconds / total_seconds
    note(
        f"ray: {show_count(work.ranges, 'range')} on {show_count(work.workers, 'worker')}; "
        f"of {work.worker_seconds:.1f} s of worker time, "
        f"warm-up took {warm_up_share:.0%} and the state pre-pass {pre_pass_share:.0%}"
    )


def show_validation(result: ValidationResult) -> None:
    """Print a validation's figures for each operator, the factors that drift most, and the outcome."""
    wrong_cells: Counter[str] = Counter()
    for difference in result.differences:
        wrong_cells[difference.operator] += difference.cells
    operator_rows = [
        (operator, steps, wrong_cells[operator], f"{result.tolerance_used[operator]:.0%}")
        for operator, steps in sorted(result.steps.items())
    ]
    _print_table(("operator", "steps", "wrong cells", "tolerance used"), operator_rows)

    _print_line(
        "\nThe factors furthest from the reference's end-to-end result (for information; rounding errors add up):"
    )
    drifts = sorted(result.end_to_end.items(), key=lambda item: (-item[1].missing_differs, -item[1].largest_difference))
    drift_rows = [
        (name, f"{drift.largest_difference:.2g}", drift.missing_differs) for name, drift in drifts[:_MAX_LISTED]
    ]
    _print_table(("factor", "largest difference (relative for values above 1)", "missing on one side"), drift_rows)

    extent = f"{result.steps.total():,} steps, on {result.rows:,} rows"
    if result.differences:
        _print_line(f"\n{result.engine} differs from the reference in {len(result.differences)} of {extent}")
    else:
        _print_line(f"\n{result.engine} matches the reference in all {extent}")
    if result.written is not None:
        verb = "differs from" if result.written else "matches"
        _print_line(f"the stored output {verb} what {result.engine} computes now")


def show_differences(result: ValidationResult) -> None:
    """Print on stderr the first wrong steps of a validation, and the first differences in the stored output."""
    for difference in result.differences[:_MAX_LISTED]:
        if difference.check == "step":
            expectation = f"the reference computes {_show_value(difference.expected)}"
        else:
            expectation = f"step by step, the same engine computes {_show_value(difference.expected)}"
        note(
            f"difference: factor {listing(difference.factors, 5)}, operator {difference.operator}, "
            f"at {difference.time}, symbol {difference.symbol}\n"
            f"  {difference.term} is {_show_value(difference.got)}; {expectation} "
            f"(tolerance {difference.tolerance:.2g}); {difference.cells:,} wrong cells in all"
        )
    if len(result.differences) > _MAX_LISTED:
        note(f"... and {len(result.differences) - _MAX_LISTED} more steps; --json lists them all")

    changes = result.written or []
    for change in changes[:_MAX_LISTED]:
        note(f"difference: the stored {change}")
    if len(changes) > _MAX_LISTED:
        note(f"... and {len(changes) - _MAX_LISTED} more in the stored output; --json lists them all")


def _show_value(value: float | None) -> str:
    return "missing" if value is None else repr(value)


def show_report(report: Report) -> None:
    """Print a table of the factors' scores for each label, their rank IC in each group, and their portfolios."""
    from kunbatch.reporting.render import wording

    def mark_t_statistic(cells: Iterable[str], mark: str) -> list[str]:
        """Append a mark to the cell in the t-statistic's column."""
        pairs = zip(cells, wording.COLUMNS, strict=True)
        return [cell + mark if column is wording.T else cell for cell, column in pairs]

    titles = ("factor", *mark_t_statistic((column.title for column in wording.COLUMNS), " "))
    _print_line(wording.describe_rows(report))
    for label in report.labels:
        _print_line(f"\nlabel {label.name} {wording.describe_label(label, report)}")
        factor_names = []
        rows = [titles]
        for score, cells in wording.score_rows(label, report):
            factor_names.append(score.factor)
            rows.append((score.factor, *mark_t_statistic(cells, _significance_mark(score.significant))))
        _print_figures(rows)
        _print_line(wording.significance_note(label, report))
        _show_group_scores(report, label.name, factor_names)
    if report.trade:
        _print_line(f"\ntraded on {report.trade.label} {wording.describe_trade(report.trade)}")
        rows = [(portfolio.factor, *cells) for portfolio, cells in wording.portfolio_rows(report)]
        _print_figures([("factor", *(column.title for column in wording.PORTFOLIO_COLUMNS)), *rows])
        _print_line(wording.portfolio_note(report.trade, report))


def _show_group_scores(report: Report, label_name: str, factor_names: Sequence[str]) -> None:
    """Print the rank IC for one label, with a row for each factor and a column for each `--by` group."""
    from kunbatch.reporting.render import wording

    scores = [score for score in report.groups if score.label == label_name]
    column_by_group: dict[str, list[str]] = {}
    for score, rank_ic in zip(scores, wording.RANK_IC.texts(scores), strict=True):
        column = column_by_group.setdefault(str(score.group), [f"{score.group} "])
        column.append(rank_ic + _significance_mark(score.significant))
    name_column = ["factor", *factor_names]
    group_columns = list(column_by_group.values())
    for start in range(0, len(group_columns), _GROUPS_PER_TABLE):
        _print_line(f"\nrank IC by {report.by}")
        _print_figures(list(zip(name_column, *group_columns[start : start + _GROUPS_PER_TABLE], strict=True)))


def _significance_mark(is_significant: bool) -> str:
    """Return a star, or a space that keeps the figures aligned."""
    return "*" if is_significant else " "


def show_report_notes(report: Report, out: Path | None) -> None:
    """Print a report's saved files and warnings. They come last, because the tables may be hundreds of lines long."""
    sys.stdout.flush()
    if out:
        note(f"saved {out / 'report.html'}, with daily.parquet and correlations.parquet beside it")
    for warning in report.warnings:
        ConsoleReporter().warn(warning)


def show_screening(screening: Screening) -> None:
    """Print the strongest formulas for each label, and then the picks with their held-out scores."""
    for number, sample in enumerate(screening.samples):
        if number:
            _print_line()
        label = sample.label
        rows = show_count(label.look_ahead, "row") if label.look_ahead else "an unknown number of rows"
        _print_line(f"label {label.name} looks {rows} ahead; scored from {sample.first} to {sample.last}")
        _show_ranking(screening.ranked(label.name))
    if screening.picks is not None:
        _show_picks(screening)
    elif screening.holdout:
        _print_line(f"\nthe times from {screening.holdout} on are held out; --top tests its picks on them")


def _show_ranking(scores: Sequence[FormulaScore]) -> None:
    """Print the first of one label's ranked scores, and how many of them all are significant."""
    from kunbatch.scoring.newey_west import FALSE_DISCOVERY_RATE

    rows = [("rank IC", "t ", "IC", "coverage", "times", "factor")]
    for score in scores[:_MAX_RANKED]:
        t = _show_figure(score.rank_ic_t, ".2f") + _significance_mark(bool(score.significant))
        rank_ic, ic = _show_figure(score.rank_ic, ".4f"), _show_figure(score.ic, ".4f")
        rows.append((rank_ic, t, ic, _show_figure(score.coverage, ".0%"), f"{score.times:,}", score.factor))
    _print_formulas(rows)
    if len(scores) > _MAX_RANKED:
        _print_line(f"... and {len(scores) - _MAX_RANKED:,} more; --out FILE saves them all, and --json prints them")

    if tested := sum(not math.isnan(score.rank_ic_t) for score in scores):
        significant = sum(bool(score.significant) for score in scores)
        counts = f"{significant:,} of {show_count(tested, 'formula')} tested"
        _print_line(f"* significant at a false discovery rate of {FALSE_DISCOVERY_RATE:.0%}: {counts}")
    elif any(score.times for score in scores):
        _print_line("too few times for a t-statistic")
    else:
        _print_line("no time has an IC: too few symbols have both a value and a label, or one of the two is constant")


def _show_picks(screening: Screening) -> None:
    """Print each pick's signed scores, in sample and held out."""
    picks = screening.picks
    if not picks:
        _print_line("\npicked nothing: no formula has a t-statistic")
        return
    held_out = f"held out from {screening.holdout}" if screening.holdout else "nothing held out"
    _print_line(f"\npicked {len(picks):,} against {picks[0].label}, with their signs applied; {held_out}")
    titles = ["sign", "rank IC", "t"]
    if screening.holdout:
        titles += ["held-out rank IC", "held-out t"]
    rows = [[*titles, "factor"]]
    for pick in picks:
        cells = ["+" if pick.sign > 0 else "-", _show_figure(pick.rank_ic, ".4f"), _show_figure(pick.rank_ic_t, ".2f")]
        if screening.holdout:
            cells += [_show_figure(pick.holdout_rank_ic, ".4f"), _show_figure(pick.holdout_rank_ic_t, ".2f")]
        rows.append([*cells, pick.factor])
    _print_formulas(rows)

    tested = [pick for pick in picks if not math.isnan(pick.holdout_rank_ic)]
    if len(tested) > 1:
        in_sample = sum(pick.rank_ic for pick in tested) / len(tested)
        out_of_sample = sum(pick.holdout_rank_ic for pick in tested) / len(tested)
        _print_line(f"mean rank IC: {in_sample:.4f} in sample, {out_of_sample:.4f} held out")


def _show_figure(value: float, format_spec: str) -> str:
    """Return a figure's text, or a dash if it is undefined."""
    return "-" if math.isnan(value) else format(value, format_spec)


def show_screening_notes(screening: Screening, request: ScreenRequest) -> None:
    """Print on stderr how many formulas a screening scored, and which files it saved."""
    sys.stdout.flush()
    formulas = len(screening.scores) // len(screening.samples)
    invalid = f"; {screening.invalid:,} invalid" if screening.invalid else ""
    note(f"scored {show_count(formulas - screening.invalid, 'formula')} in {screening.seconds:.1f} s{invalid}")
    if request.out:
        note(f"saved the scores to {request.out}")
    if request.emit:
        note(f"saved the picks to {request.emit}; to compute them, list that file under the config's `include`")


def show_explanation(explanation: Explanation) -> None:
    """Print a config's kernels, its shared terms, each column's look-back and look-ahead, and its memory estimate."""
    from kunbatch.ir.nodes import describe

    _show_kernels(explanation.program)
    _print_line(f"\n{len(explanation.shared_terms)} shared terms, each computed once")
    if explanation.shared_terms:
        rows = [(readers, describe(term)) for term, readers in explanation.shared_terms[:_MAX_LISTED]]
        _print_table(("readers", "term"), rows)
    _show_look_backs(explanation.program)
    _show_memory(explanation)


def _show_kernels(program: Program) -> None:
    from kunbatch.ir.nodes import describe
    from kunbatch.ir.specs import Kind

    plan = program.plan
    formulas = program.formulas
    terms = sum(len(kernel.nodes) for kernel in plan.kernels)
    stages = plan.kernels[-1].stage + 1
    results = f"{len(formulas.factors)} factors"
    if formulas.labels:
        results += f" and {len(formulas.labels)} labels"
    _print_line(f"{results} in {plan.precision}: {terms} terms, {stages} stages, {len(plan.kernels)} kernels")
    _print_line(f"inputs: {', '.join(map(describe, plan.inputs)) or 'none'}\n")

    rows = []
    for number, kernel in enumerate(plan.kernels, 1):
        kind = kernel.kind.name.lower()
        windows = sum(node.kind is Kind.WINDOW for node in kernel.nodes)
        reads = len(kernel.panels.loads) + len(kernel.columns.loads)
        writes = len(kernel.panels.stores) + len(kernel.columns.stores)
        rows.append((number, kernel.stage + 1, kind, len(kernel.nodes), windows, reads, writes, len(kernel.writes)))
    _print_table(("kernel", "stage", "kind", "terms", "windows", "buffers read", "buffers written", "outputs"), rows)


def _show_look_backs(program: Program) -> None:
    """Print how many earlier rows each factor and label depends on, and how many later rows each label depends on."""
    from kunbatch.ir.analysis import ALL_ROWS

    formulas = program.formulas
    look_backs = {node: "all" if rows == ALL_ROWS else rows for node, rows in program.lookbacks.items()}
    _print_line()
    _print_table(("factor", "look-back"), [(factor.name, look_backs[factor.node]) for factor in formulas.factors])
    if formulas.labels:
        label_rows = [
            (label.name, look_backs[label.node], program.label_look_aheads[label.name]) for label in formulas.labels
        ]
        _print_line()
        _print_table(("label", "look-back", "look-ahead"), label_rows)


def _show_memory(explanation: Explanation) -> None:
    plan = explanation.program.plan
    memory = explanation.memory
    schedule = explanation.schedule
    if explanation.rows is None:
        _print_line(f"\nmemory estimate for {memory.symbols:,} symbols (assumed; no input found):")
    elif schedule.band_limit:
        _print_line(f"\nmemory estimate for {explanation.rows:,} times with up to {memory.symbols:,} bars each:")
    else:
        _print_line(f"\nmemory estimate for {explanation.rows:,} times by {memory.symbols:,} symbols:")
    _print_line(
        f"  {plan.panels} panels, {plan.columns} columns, "
        f"{len(plan.look_back_rows)} look-back buffers, {len(plan.states)} states"
    )
    _print_line(f"  {show_size(memory.fixed)} fixed, plus {show_size(memory.per_row)} for each row of a chunk")
    _print_line(f"  {show_size(schedule.size)} in total, in chunks of {schedule.chunk_rows:,} rows")


def show_binaries(plan: Plan, binaries: Sequence[Binary], seconds: float) -> None:
    """Print each compiled kernel's compile time, registers and register spills."""
    # The helper kernels come after the plan's own kernels. The helpers copy the look-back buffers, and mark the null
    # results.
    stages = [*(kernel.stage + 1 for kernel in plan.kernels), "look-back", "nulls"]
    rows = []
    for number, (stage, binary) in enumerate(zip(stages, binaries, strict=False), 1):
        resources = [binary.resources.get(name, "-") for name in ("registers", "spilled_bytes")]
        rows.append((number, stage, f"{binary.seconds:.2f}", *resources, "yes" if binary.cached else "no"))
    _print_table(("kernel", "stage", "seconds", "registers", "spilled bytes", "was cached"), rows)
    compiled = sum(not binary.cached for binary in binaries)
    _print_line(f"\ncompiled {compiled} of {len(binaries)} kernels in {seconds:.2f} s")


def show_next_steps(config: Path, ideas: Path) -> None:
    """Print the commands to try after `kunbatch demo`."""
    note(f"next: score the factors with `kunbatch report {config}`")
    note(f"or try new formulas with `kunbatch screen {config} {ideas} --top 3`")
    note(f"or edit the config, and compute it again with `kunbatch run {config}`")


def show_help_entries(entries: Sequence[HelpEntry]) -> None:
    """Print a table of operators, libraries and syntaxes."""
    _print_table(("kind", "usage", "description"), [(entry.kind, entry.usage, entry.description) for entry in entries])


def show_help_entry(entry: HelpEntry) -> None:
    """Print the whole description of one operator, library or syntax."""
    for line in (f"{entry.usage}  ({entry.kind})", entry.description, *entry.details):
        if line:
            _print_line(line)
