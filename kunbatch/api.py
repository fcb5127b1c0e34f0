"""`kunbatch.run` and `kunbatch.compute`. Neither prints, exits or changes a setting of the process.

Each imports what it needs, as the command line loads this module too.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from os import PathLike
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from kunbatch.errors import KunbatchError, UserError, explanation_of
from kunbatch.pipeline.summary import Summary

if TYPE_CHECKING:
    from kunbatch.pipeline.options import Options

Frame = TypeVar("Frame")
EngineName: TypeAlias = Literal["auto", "cuda", "cpu", "polars"]
AnyPath: TypeAlias = str | PathLike[str]
# By name: a formula, or a mapping with `formula` and `for`.
Definitions: TypeAlias = Mapping[str, str | float | Mapping[str, object]]

_log = logging.getLogger("kunbatch")
# Or Python would print warnings where the program has set up no logging.
_log.addHandler(logging.NullHandler())


class _InputKeys(TypedDict, total=False):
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


class _Keys(_InputKeys, total=False):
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
    """Bring a config's output up to date, as `kunbatch run` does with the options of these names.

    `config` is a YAML file, or a mapping with the same keys. `params` is `--set`. Raises a KunbatchError.
    """
    from kunbatch.commands.run import RunRequest, update
    from kunbatch.config import Overrides
    from kunbatch.config.paths import at_home
    from kunbatch.incremental.previous_run import earlier_footers
    from kunbatch.pipeline.inputs import open_config

    with _explaining():
        options = _options(engine, memory, threads)
        request = RunRequest(
            full=full,
            until=_day(until),
            expect=_day(expect),
            drop_vanished=drop_vanished,
            accept=[accept] if isinstance(accept, str) else list(accept),
            accept_rows=accept_rows,
        )
        overrides = Overrides(params=[f"{name}={value}" for name, value in (params or {}).items()])
        given = config if isinstance(config, Mapping) else at_home(config)
        program, opened = open_config(given, overrides, None if full else earlier_footers)
        return update(program, opened, options, _Logger(), request)


def compute(
    frame: Frame,
    factors: Definitions | None = None,
    *,
    engine: EngineName = "auto",
    threads: int | None = None,
    **keys: Unpack[_Keys],
) -> Frame:
    """Factors for the bars in a polars or pandas DataFrame or an Arrow Table, with the bits that `run` would write.

    Gives the same kind of table, row for row: the time, the symbol, the factors and the labels. A wide table, or one
    that is resampled, gives a row for each bar instead. `factors` and the other keywords mean what the config's keys of
    those names do. Raises a KunbatchError.
    """
    from kunbatch.commands import dataframes
    from kunbatch.commands.compute import compute_table

    if unknown := keys.keys() - _Keys.__annotations__.keys():
        raise TypeError(f"compute() got an unexpected keyword argument {min(unknown)!r}")
    if not isinstance(factors, Mapping | None):
        raise TypeError("compute() takes its factors by name, as in {'move': 'delta(close, 1)'}")
    config: dict[str, object] = {"factors": factors, **keys}
    if source := {key: config.pop(key) for key in _InputKeys.__annotations__ if key in config}:
        config["input"] = source
    if "select" in config:
        config["output"] = {"select": config.pop("select")}
    with _explaining():
        table = dataframes.to_arrow(frame, is_wide=bool(keys.get("wide")))
        computed = compute_table(table, config, _options(engine, None, threads), _Logger())
        if computed.is_row_for_row:
            return dataframes.beside_keys(frame, computed.keys, computed.results)
        return dataframes.of_same_kind(frame, computed.results)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except KunbatchError:
        raise
    except Exception as error:
        if explained := explanation_of(error):
            raise explained from error
        raise


def _options(engine: str, memory: str | None, threads: int | None) -> Options:
    from kunbatch.pipeline.options import Options
    from kunbatch.runtime.engine import ENGINES
    from kunbatch.util.machine import available_threads
    from kunbatch.util.units import parse_size

    if engine not in ("auto", *ENGINES):
        raise UserError(f"unknown engine {engine!r}", hint=f"there are auto, {', '.join(ENGINES)}")
    if threads is not None and threads < 1:
        raise UserError(f"threads must be at least 1, not {threads}")
    return Options(engine, None, None if memory is None else parse_size(str(memory)), threads or available_threads())


def _day(given: date | str | None) -> date | None:
    if not isinstance(given, str):
        return given.date() if isinstance(given, datetime) else given
    try:
        return date.fromisoformat(given)
    except ValueError:
        raise UserError(f"{given!r} is not a date", hint="write it as 2024-12-31") from None


class _Logger:
    def note(self, message: str) -> None:
        _log.info(message)

    def warn(self, message: str) -> None:
        _log.warning(message)

    @contextmanager
    def progress(self, label: str, rows: int) -> Iterator[Callable[[int], None]]:
        yield lambda count: None
