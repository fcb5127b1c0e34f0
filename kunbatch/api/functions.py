"""`kunbatch.run` and `kunbatch.compute`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from typing import TypeVar, Unpack

from kunbatch.api.arguments import (
    AnyPath,
    ConfigKeys,
    Definitions,
    EngineName,
    LogReporter,
    checked_options,
    explaining_errors,
    nest_config_keys,
    param_overrides,
    to_date,
)
from kunbatch.pipeline.summary import Summary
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
    from kunbatch.config.paths import expand_home
    from kunbatch.incremental.previous_run import earlier_footers
    from kunbatch.pipeline.inputs import open_config

    with explaining_errors():
        options = checked_options(engine, memory, threads)
        request = RunRequest(
            full=full,
            until=to_date(until),
            expect=to_date(expect),
            drop_vanished=drop_vanished,
            accept=[accept] if isinstance(accept, str) else list(accept),
            accept_rows=accept_rows,
        )
        config_source = config if isinstance(config, Mapping) else expand_home(config)
        program, inputs = open_config(config_source, param_overrides(params), None if full else earlier_footers)
        return run_command.run(program, inputs, options, LogReporter(), request, timer)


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
        if computed.is_row_for_row:
            return dataframes.with_key_columns(frame, computed.key_names, computed.results)
        return dataframes.to_same_type(frame, computed.results)
