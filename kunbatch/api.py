"""The Python interface: `kunbatch.run` and `kunbatch.compute`.

Neither function prints, exits or changes a setting of the process. Each function imports the rest of kunbatch only when
it is called, because the command line loads this module too and must start quickly.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from os import PathLike
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from kunbatch.errors import KunbatchError, UserError, explain_error
from kunbatch.pipeline.summary import Summary

if TYPE_CHECKING:
    from kunbatch.pipeline.options import Options

Frame = TypeVar("Frame")
EngineName: TypeAlias = Literal["auto", "cuda", "cpu", "polars"]
AnyPath: TypeAlias = str | PathLike[str]
# Maps each name to its formula, or to a mapping with the keys `formula` and `for`.
Definitions: TypeAlias = Mapping[str, str | float | Mapping[str, object]]

_log = logging.getLogger("kunbatch")
# Without a handler, Python would print warnings in a program that has not set up logging.
_log.addHandler(logging.NullHandler())


class _InputKeys(TypedDict, total=False):
    """The keywords of `compute` that stand for config keys under `input`."""

    time: str
    symbol: str
    time_unit: Literal["s", "ms", "us", "ns"]
    timezone: str | Mapping[str, str]
    intraday: bool
    columns: Mapping[str, str]
    wide: str
    where: str
    missing: Sequence[float] | Mapping[str, Sequence[float | str]]
    stamp: Literal["end", "start"]
    session: str | Sequence[str]
    resample: str
    combine: Mapping[str, Literal["first", "last", "min", "max", "sum", "mean"]]
    auction: bool


class _ConfigKeys(_InputKeys, total=False):
    """All the keywords of `compute` that stand for config keys."""

    labels: Definitions
    let: Definitions
    params: Mapping[str, float | str]
    include: Sequence[AnyPath]
    select: Sequence[str]
    syntax: Literal["kunbatch", "alpha101", "qlib"]
    universe: str
    post: str
    gaps: Literal["missing", "skip"]
    coverage: float
    precision: Literal["float32", "float64"]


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

    Only new or changed rows are computed. Notes and warnings go to the logger `kunbatch`.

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
    from kunbatch.commands import run as run_command
    from kunbatch.config import Overrides
    from kunbatch.config.paths import expand_home
    from kunbatch.incremental.previous_run import earlier_footers
    from kunbatch.pipeline.inputs import open_config

    with _explaining_errors():
        options = _options(engine, memory, threads)
        request = run_command.RunRequest(
            full=full,
            until=_to_date(until),
            expect=_to_date(expect),
            drop_vanished=drop_vanished,
            accept=[accept] if isinstance(accept, str) else list(accept),
            accept_rows=accept_rows,
        )
        overrides = Overrides(params=[f"{name}={value}" for name, value in (params or {}).items()])
        config_source = config if isinstance(config, Mapping) else expand_home(config)
        program, inputs = open_config(config_source, overrides, None if full else earlier_footers)
        return run_command.run(program, inputs, options, _LogReporter(), request)


def compute(
    frame: Frame,
    factors: Definitions | None = None,
    *,
    engine: EngineName = "auto",
    threads: int | None = None,
    **keys: Unpack[_ConfigKeys],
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

    if unknown := keys.keys() - _ConfigKeys.__annotations__.keys():
        raise TypeError(f"compute() got an unexpected keyword argument {min(unknown)!r}")
    if not isinstance(factors, Mapping | None):
        raise TypeError("compute() takes its factors by name, as in {'move': 'delta(close, 1)'}")
    config = _nest_config_keys({"factors": factors, **keys})
    with _explaining_errors():
        table = dataframes.to_arrow(frame, is_wide=bool(keys.get("wide")))
        computed = compute_table(table, config, _options(engine, None, threads), _LogReporter())
        if computed.is_row_for_row:
            return dataframes.with_key_columns(frame, computed.key_names, computed.results)
        return dataframes.to_same_type(frame, computed.results)


def _nest_config_keys(keywords: Mapping[str, object]) -> dict[str, object]:
    """Turn the flat keywords of `compute` into a config, by moving some of them under `input` and `output`."""
    config = dict(keywords)
    input_keys = {key: config.pop(key) for key in _InputKeys.__annotations__ if key in config}
    if input_keys:
        config["input"] = input_keys
    if "select" in config:
        config["output"] = {"select": config.pop("select")}
    return config


@contextmanager
def _explaining_errors() -> Iterator[None]:
    """Convert an exception with a known cause, such as a full disk, to a KunbatchError.

    Any other exception is raised unchanged.
    """
    try:
        yield
    except KunbatchError:
        raise
    except Exception as error:
        if explained := explain_error(error):
            raise explained from error
        raise


def _options(engine: str, memory: str | None, threads: int | None) -> Options:
    """Check the arguments that both functions share, and return them as options."""
    from kunbatch.pipeline.options import Options
    from kunbatch.runtime.engine import ENGINES
    from kunbatch.util.machine import available_threads
    from kunbatch.util.units import parse_size

    if engine not in ("auto", *ENGINES):
        raise UserError(f"unknown engine {engine!r}", hint=f"use one of auto, {', '.join(ENGINES)}")
    if threads is not None and threads < 1:
        raise UserError(f"threads must be at least 1, not {threads}")
    budget = None if memory is None else parse_size(str(memory))
    return Options(engine, chunk_rows=None, memory=budget, threads=threads or available_threads())


def _to_date(day: date | str | None) -> date | None:
    """Convert a datetime or an ISO string to a date."""
    if isinstance(day, datetime):
        return day.date()
    if not isinstance(day, str):
        return day
    try:
        return date.fromisoformat(day)
    except ValueError:
        raise UserError(f"{day!r} is not a date", hint="write it as year-month-day, such as 2024-12-31") from None


class _LogReporter:
    """A reporter that sends notes and warnings to the logger `kunbatch`, and shows no progress."""

    def note(self, message: str) -> None:
        _log.info(message)

    def warn(self, message: str) -> None:
        _log.warning(message)

    @contextmanager
    def progress(self, label: str, rows: int) -> Iterator[Callable[[int], None]]:
        yield lambda count: None
