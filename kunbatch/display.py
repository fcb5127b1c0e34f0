"""Everything that people read. Results go to stdout; progress and messages to stderr, plain when it is no terminal."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from kunbatch.errors import listing
from kunbatch.ir.nodes import ALL_ROWS, Kind, describe
from kunbatch.util.units import show_count, show_size

if TYPE_CHECKING:
    from kunbatch.commands.explain import Explanation
    from kunbatch.commands.ops import HelpEntry
    from kunbatch.pipeline.summary import Summary
    from kunbatch.plan import Plan
    from kunbatch.report.scores import Report
    from kunbatch.runtime.kernel_cache import Binary
    from kunbatch.validate.stepwise import ValidationResult

_SECONDS_BETWEEN_LINES = 10
_MOST_LISTED = 10
_GROUPS_ABREAST = 10


def _harmless(text: str) -> str:
    """A name from a file must not be able to steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def note(message: str) -> None:
    print(_harmless(message), file=sys.stderr, flush=True)


def _say(message: str = "") -> None:
    print(_harmless(message))


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        # As Text, or rich would read square brackets in a name as markup.
        table.add_row(*(Text(_harmless(f"{cell:,}" if isinstance(cell, int) else str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 120).print(table)


def _figures(rows: Sequence[Sequence[str]]) -> None:
    """A name, and then figures that line up. No row is folded, so that `grep` and `sort` find it whole."""
    from rich.cells import cell_len

    rows = [[_harmless(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print("  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip())


class ConsoleReporter:
    def note(self, message: str) -> None:
        note(message)

    def warn(self, message: str) -> None:
        note(f"warning: {message}")

    @contextmanager
    def progress(self, label: str, rows: int) -> Iterator[Callable[[int], None]]:
        if not sys.stderr.isatty():
            yield _plain_progress(label, rows)
            return
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
            task = bar.add_task(label, total=rows)
            yield lambda count: bar.advance(task, count)


def _plain_progress(label: str, rows: int) -> Callable[[int], None]:
    done, said = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, said
        done += count
        if done == rows or time.monotonic() - said > _SECONDS_BETWEEN_LINES:
            note(f"{label}: {done:,} of {rows:,} times ({done / rows:.0%})")
            said = time.monotonic()

    return advance


def _up_to_date(summary: Summary, folder: Path) -> str:
    return f"nothing to do: {folder} is up to date, with {summary.rows_total:,} rows up to {summary.last_time}"


def show_dry_run(summary: Summary, folder: Path) -> None:
    if not summary.reasons:
        _say(_up_to_date(summary, folder))
        return
    for reason in summary.reasons:
        _say(f"why: {reason}")
    _say(f"would compute from {summary.computed_from} to {summary.last_time}")
    for action, files in (("write", summary.files), ("remove", summary.files_removed)):
        if files:
            _say(f"would {action} " + (f"{len(files):,} files, {files[0]} to {files[-1]}" if files[1:] else files[0]))


def show_summary(summary: Summary, folder: Path) -> None:
    for each in summary.joins:
        share = f"{each.match_rate:.1%}; {each.last_day_rate:.1%} on the last day"
        note(f"join {each.path}: matches {each.matched:,} of {each.bars:,} bars ({share})")
    if not summary.reasons:
        note(_up_to_date(summary, folder))
        return
    restated = f"; {summary.restated:,} earlier rows restated" if summary.restated else ""
    size = f"{summary.rows_written:,} rows of {show_count(summary.factors, 'factor')}"
    note(f"wrote {size} up to {summary.last_time} to {folder} in {summary.seconds:.1f} s{restated}")
    if work := summary.cluster:
        replay, first = (each / (work.worker_seconds or 1) for each in (work.replay_seconds, work.first_pass_seconds))
        shares = (
            f"of {work.worker_seconds:.1f} s of their work, replay took {replay:.0%} and the first pass {first:.0%}"
        )
        note(f"ray: {show_count(work.ranges, 'range')} on {show_count(work.workers, 'worker')}; {shares}")
    note("time: " + ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in summary.seconds_by_phase.items()))


def show_validation(verdict: ValidationResult) -> None:
    wrong: Counter[str] = Counter()
    for difference in verdict.differences:
        wrong[difference.operator] += difference.cells
    used = verdict.tolerance_used
    _table(
        ("operator", "steps", "wrong cells", "tolerance used"),
        ((name, steps, wrong[name], f"{used[name]:.0%}") for name, steps in sorted(verdict.steps.items())),
    )
    _say("\nEnd to end, where last digits add up; the factors furthest from the reference:")
    drifts = sorted(
        verdict.end_to_end.items(), key=lambda item: (-item[1].missing_differs, -item[1].largest_difference)
    )
    _table(
        ("factor", "largest difference (relative above 1)", "missing on one side"),
        ((name, f"{drift.largest_difference:.2g}", drift.missing_differs) for name, drift in drifts[:_MOST_LISTED]),
    )
    outcome = (
        f"differs from the reference in {len(verdict.differences)} of" if wrong else "matches the reference in all"
    )
    _say(f"\n{verdict.engine} {outcome} {verdict.steps.total():,} steps, on {verdict.rows:,} rows")
    if verdict.written is not None:
        _say(f"the stored output is {'not ' * bool(verdict.written)}what {verdict.engine} gives now")


def show_differences(verdict: ValidationResult) -> None:
    differences, written = verdict.differences, verdict.written or []
    for each in differences[:_MOST_LISTED]:
        got, expected = ("missing" if value is None else repr(value) for value in (each.got, each.expected))
        against = "the reference gives" if each.check == "step" else "step by step the same engine gives"
        note(
            f"difference: factor {listing(each.factors, 5)}, operator {each.operator}, "
            f"at {each.time}, symbol {each.symbol}\n"
            f"  {each.term} is {got}; {against} {expected} (tolerance {each.tolerance:.2g}); "
            f"{each.cells:,} cells in all"
        )
    if len(differences) > _MOST_LISTED:
        note(f"... and {len(differences) - _MOST_LISTED} more steps; --json lists them all")
    for change in written[:_MOST_LISTED]:
        note(f"difference: the stored {change}")
    if len(written) > _MOST_LISTED:
        note(f"... and {len(written) - _MOST_LISTED} more in the stored output; --json lists them all")


def show_report(report: Report) -> None:
    from kunbatch.report.render import wording

    def marked(texts: Iterable[str], mark: str) -> list[str]:
        return [text + mark * (column is wording.T) for text, column in zip(texts, wording.COLUMNS, strict=True)]

    _say(wording.extent(report))
    for label in report.labels:
        _say(f"\nlabel {label.name} {wording.about(label, report)}")
        rows = [(e.factor, *marked(texts, " *"[e.significant])) for e, texts in wording.overview(label, report)]
        _figures([("factor", *marked((column.title for column in wording.COLUMNS), " ")), *rows])
        _say(wording.verdict(label, report))

        scores, by_group = [each for each in report.groups if each.label == label.name], dict[str, list[str]]()
        for score, text in zip(scores, wording.RANK_IC.texts(scores), strict=True):
            by_group.setdefault(str(score.group), [f"{score.group} "]).append(text + " *"[score.significant])
        names, columns = ["factor", *(row[0] for row in rows)], list(by_group.values())
        for first in range(0, len(columns), _GROUPS_ABREAST):
            _say(f"\nrank IC by {report.by}")
            _figures(list(zip(names, *columns[first : first + _GROUPS_ABREAST], strict=True)))


def close_report(report: Report, out: Path | None) -> None:
    """After the tables, which may be hundreds of lines."""
    sys.stdout.flush()
    if out:
        note(f"saved {out / 'daily.parquet'} and {out / 'report.html'}")
    for warning in report.warnings:
        ConsoleReporter().warn(warning)


def show_explanation(explanation: Explanation) -> None:
    program, needs = explanation.program, explanation.memory
    plan = program.plan
    terms, stages = sum(len(kernel.nodes) for kernel in plan.kernels), plan.kernels[-1].stage + 1
    formulas = program.formulas
    written = f"{len(formulas.factors)} factors" + (f" and {len(formulas.labels)} labels" if formulas.labels else "")
    _say(f"{written} in {plan.precision}: {terms} terms, {stages} stages, {len(plan.kernels)} kernels")
    _say(f"inputs: {', '.join(map(describe, plan.inputs)) or 'none'}\n")
    rows = []
    for number, kernel in enumerate(plan.kernels, 1):
        windows = sum(node.kind is Kind.WINDOW for node in kernel.nodes)
        panels, columns = kernel.panels, kernel.columns
        buffer_use = (
            len(panels.loads) + len(columns.loads),
            len(panels.stores) + len(columns.stores),
            len(kernel.writes),
        )
        rows.append((number, kernel.stage + 1, kernel.kind.name.lower(), len(kernel.nodes), windows, *buffer_use))
    _table(("kernel", "stage", "over", "terms", "windows", "series read", "series left", "outputs"), rows)

    _say(f"\n{len(explanation.shared)} shared terms, each computed once")
    if explanation.shared:
        _table(("readers", "term"), ((count, describe(node)) for node, count in explanation.shared[:_MOST_LISTED]))
    _say()
    back = {node: "all" if rows == ALL_ROWS else rows for node, rows in program.lookbacks.items()}
    _table(("factor", "look-back"), ((each.name, back[each.node]) for each in formulas.factors))
    if formulas.labels:
        _say()
        reach = ((each.name, back[each.node], program.lookaheads.get(each.node, 0)) for each in formulas.labels)
        _table(("label", "look-back", "look-ahead"), reach)

    size = "no input found, so for" if explanation.rows is None else f"{explanation.rows:,} times by"
    held = f"{plan.panels} panels, {plan.columns} columns, {len(plan.look_back_rows)} tails, {len(plan.states)} states"
    _say(f"\nmemory: {held}; {size} {needs.symbols:,} symbols:")
    _say(f"{show_size(needs.fixed)} and {show_size(needs.per_row)} a row")
    _say(f"{show_size(explanation.schedule.size)} in chunks of {explanation.schedule.chunk_rows:,} rows")


def show_binaries(plan: Plan, binaries: Sequence[Binary], seconds: float) -> None:
    rows = []
    stages = [*(kernel.stage + 1 for kernel in plan.kernels), "tails", "nulls"]
    for number, (stage, binary) in enumerate(zip(stages, binaries, strict=False), 1):
        resources = [binary.resources.get(name, "-") for name in ("registers", "spilled_bytes")]
        rows.append((number, stage, f"{binary.seconds:.2f}", *resources, "yes" if binary.cached else "no"))
    _table(("kernel", "stage", "seconds", "registers", "spilled bytes", "was cached"), rows)
    _say(f"\ncompiled {sum(not binary.cached for binary in binaries)} of {len(binaries)} kernels in {seconds:.2f} s")


def show_help_entries(help_entries: Sequence[HelpEntry]) -> None:
    _table(("kind", "usage", "description"), ((each.kind, each.usage, each.description) for each in help_entries))


def show_help_entry(article: HelpEntry) -> None:
    _say("\n".join(filter(None, [f"{article.usage}  ({article.kind})", article.description, *article.details])))
