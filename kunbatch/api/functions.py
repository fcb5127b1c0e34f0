"""`kunbatch.run`, `kunbatch.report` and `kunbatch.compute`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from os import PathLike, fspath
from typing import TypeVar, Unpack

from kunbatch.api.arguments import (
    AnyPath,
    ConfigKeys,
    Definitions,
    EngineName,
    LogReporter,
    checked_options,
    config_source,
    explaining_errors,
    nest_config_keys,
    param_overrides,
    to_date,
)
from kunbatch.pipeline.summary import Summary
from kunbatch.reporting.options import COST_BPS, QUANTILES, ReportOptions
from kunbatch.reporting.results import Report
from kunbatch.util.timer import Timer

Frame = TypeVar("Frame")


def run(
    config: AnyPath | Mapping[str, object],
    *,
    engine: EngineName = "auto",
    params: Mapping[str, float | str] | None = None,
    full: bool = False,
    accept: Sequence[str] = (),
    accept_rows: bool = False,
    drop_vanished: bool = False,
    until: date | str | None = None,
    expect: date | str | None = None,
    memory: str | None = None,
    threads: int | None = None,
) -> Summary:
    """Bring a config's output up to date, and return a summary of the work. This is the same as `kunbatch run`.

    Only new or changed rows and columns are computed. Notes and warnings go to the logger `kunbatch`.

    Args:
        config: The path of a YAML config, or a mapping with the same keys. Paths in a mapping are relative to the
            working folder.
        engine: The engine that computes. "auto" picks the first of cuda, cpu and polars that works on this machine.
        params: New values for the config's `params`, by name, as with `--set`.
        full: Rebuild the whole output, and accept any loss or change.
        accept: The names or patterns of the stored columns that the run may drop or restate.
        accept_rows: Allow the run to delete stored rows that the config no longer selects.
        drop_vanished: Accept that bars or joined rows were removed from the input.
        until: Treat the input as ending on this day, such as "2024-12-31". Stored rows after that day are kept.
        expect: Raise a BusyError if all or most of this day's bars are absent from the input.
        memory: The memory budget, such as "512MB". The default is at most 2GB.
        threads: The number of threads. The default is one per core, within a container's CPU quota.

    Raises:
        KunbatchError: The run failed or was refused. The subclasses are UserError, BusyError and MachineError.
    """
    timer = Timer()
    from kunbatch.commands import run as run_command
    from kunbatch.commands.run_request import RunRequest
    from kunbatch.incremental.previous_run import earlier_footers
    from kunbatch.pipeline.inputs import open_config

    with explaining_errors():
        options = checked_options(engine, memory, threads)
        request = RunRequest(
            full=full,
            until=to_date(until),
            expect=to_date(expect),
            drop_vanished=drop_vanished,
            accept=_as_list(accept),
            accept_rows=accept_rows,
        )
        program, inputs = open_config(config_source(config), param_overrides(params), None if full else earlier_footers)
        return run_command.run(program, inputs, options, LogReporter(), request, timer)


def report(
    config: AnyPath | Mapping[str, object],
    *,
    factor: Sequence[str] = (),
    trade: str | None = None,
    cost_bps: float = COST_BPS,
    hold: int = 1,
    by: str | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    out: AnyPath | None = None,
    quantiles: int = QUANTILES,
    lag: int | None = None,
    as_written: bool = False,
    engine: EngineName = "auto",
    input: AnyPath | Sequence[AnyPath] = (),
    output: AnyPath | None = None,
    params: Mapping[str, float | str] | None = None,
    memory: str | None = None,
    threads: int | None = None,
) -> Report:
    """Score a config's written factors against its labels. This is the same as `kunbatch report`.

    The result has the fields of `--json`. Notes and warnings go to the logger `kunbatch`.

    Args:
        config: The path of a YAML config, or a mapping with the same keys. Its output must have been written.
        factor: The names or patterns of the factors to show. The default is all of them.
        trade: The label to trade each factor on. It must be one row's return.
        cost_bps: With `trade`, the cost of each purchase or sale, in basis points.
        hold: With `trade`, the number of times whose weights are averaged.
        by: Also score each calendar year, with "year", or each group of the column with this name.
        start: The first day to score, such as "2024-01-31".
        end: The last day to score.
        out: The folder in which to save report.html, and its data as Parquet.
        quantiles: The number of quantiles to divide each factor into, from 2 to 100.
        lag: The Newey-West lag of the t-statistics. The default is twice the label's look-ahead.
        as_written: Score the output even if it is out of date with the config or the input.
        engine: The engine that scores. "auto" picks the first of cuda, cpu and polars that works on this machine.
        input: The paths to read instead of the config's `input.path`.
        output: The folder to use instead of the config's `output.path`.
        params: New values for the config's `params`, by name, as with `--set`.
        memory: The memory budget, such as "512MB". The default is at most 2GB.
        threads: The number of threads. The default is one per core, within a container's CPU quota.

    Raises:
        KunbatchError: The report failed or was refused, for example because the output is out of date.
    """
    from kunbatch.config.paths import expand_home
    from kunbatch.pipeline.program import load_program
    from kunbatch.reporting.build import make_report

    with explaining_errors():
        options = checked_options(engine, memory, threads)
        asked = ReportOptions(
            by=by,
            start=to_date(start),
            end=to_date(end),
            factors=_as_list(factor),
            quantiles=quantiles,
            lag=lag,
            trade=trade,
            cost_bps=cost_bps,
            hold=hold,
            out=None if out is None else expand_home(out),
            as_written=as_written,
        )
        overrides = replace(param_overrides(params), input=_as_list(input), output=fspath(output) if output else None)
        reporter = LogReporter()
        program = load_program(config_source(config), overrides)
        result = make_report(program, asked, options, reporter)
    for warning in result.warnings:
        reporter.warn(warning)
    return result


def _as_list(given: AnyPath | Sequence[AnyPath]) -> list[str]:
    """Return one name or path, or several, as a list of texts."""
    return [fspath(given)] if isinstance(given, str | PathLike) else [fspath(item) for item in given]


def compute(
    frame: Frame,
    factors: Definitions | None = None,
    *,
    engine: EngineName = "auto",
    threads: int | None = None,
    **keys: Unpack[ConfigKeys],
) -> Frame:
    """Compute factors for the bars in a table, and return them as a table of the same type.

    The values are bit-identical to those that `run` would write. Notes and warnings go to the logger `kunbatch`.

    Args:
        frame: A polars DataFrame, a pandas DataFrame or an Arrow Table, with its rows in any order.
        factors: The formula of each factor, by name, such as {"move": "delta(close, 1)"}.
        engine: The engine that computes. "auto" picks the first of cuda, cpu and polars that works on this machine.
        threads: The number of threads. The default is one per core, within a container's CPU quota.
        **keys: Config keys, with the same meanings as in a config. They may be top-level keys such as `labels` and
            `gaps`, keys under `input` such as `time` and `symbol`, or `select`, which stands for `output.select`.

    Returns:
        A table with the time, the symbol, the factors and the labels. It has the same rows as `frame`, in the same
        order. If `frame` is wide or is resampled, the result has one row per bar instead.

    Raises:
        KunbatchError: The computation failed, for example because a formula or the table is wrong.
        TypeError: A keyword is unknown, or `frame` or `factors` has the wrong type.
    """
    from kunbatch.commands import dataframes
    from kunbatch.commands.compute import compute_table

    if unknown := keys.keys() - ConfigKeys.__annotations__.keys():
        raise TypeError(f"compute() got an unexpected keyword argument {min(unknown)!r}")
    if not isinstance(factors, Mapping | None):
        raise TypeError("compute() takes its factors by name, as in {'move': 'delta(close, 1)'}")
    config = nest_config_keys({"factors": factors, **keys})
    with explaining_errors():
        table = dataframes.to_arrow(frame, is_wide=bool(keys.get("wide")))
        computed = compute_table(table, config, checked_options(engine, None, threads), LogReporter())
        return dataframes.from_computed(frame, computed)
