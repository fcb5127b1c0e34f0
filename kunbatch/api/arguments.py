"""The types and checks of the arguments that the Python interface takes, and its handling of errors and notes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from os import PathLike
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

from kunbatch.errors import KunbatchError, UserError, explain_error

if TYPE_CHECKING:
    from kunbatch.config import ConfigSource, Overrides
    from kunbatch.pipeline.options import Options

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


class ConfigKeys(_InputKeys, total=False):
    """All the keywords of `compute` that stand for config keys."""

    labels: Definitions
    let: Definitions
    params: Mapping[str, float | str]
    include: Sequence[AnyPath]
    select: Sequence[str]
    syntax: Literal["kunbatch", "alpha101", "qlib", "gtja", "alphagen"]
    universe: str
    post: str
    gaps: Literal["missing", "skip"]
    coverage: float
    precision: Literal["float32", "float64"]


def nest_config_keys(keywords: Mapping[str, object]) -> dict[str, object]:
    """Turn the flat keywords of `compute` into a config, by moving some of them under `input` and `output`."""
    config = dict(keywords)
    input_keys = {key: config.pop(key) for key in _InputKeys.__annotations__ if key in config}
    if input_keys:
        config["input"] = input_keys
    if "select" in config:
        config["output"] = {"select": config.pop("select")}
    return config


@contextmanager
def explaining_errors() -> Iterator[None]:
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


def checked_options(engine: str, memory: str | None, threads: int | None, engines: Sequence[str] = ()) -> Options:
    """Check the arguments that the whole interface shares, and return them as options.

    `engines` are those that the caller can use, if it cannot use them all.
    """
    from kunbatch.pipeline.options import Options
    from kunbatch.runtime.engine import ENGINES
    from kunbatch.util.machine import available_threads
    from kunbatch.util.units import parse_size

    choices = ("auto", *(engines or ENGINES))
    if engine not in choices:
        problem = f"the {engine} engine cannot do this" if engine in ENGINES else f"unknown engine {engine!r}"
        raise UserError(problem, hint=f"use one of {', '.join(choices)}")
    if threads is not None and threads < 1:
        raise UserError(f"threads must be at least 1, not {threads}")
    budget = None if memory is None else parse_size(str(memory))
    return Options(engine, chunk_rows=None, memory=budget, threads=threads or available_threads())


def config_source(config: AnyPath | Mapping[str, object]) -> ConfigSource:
    """Return a config's mapping as it is, or its path with `~` expanded."""
    from kunbatch.config.paths import expand_home

    return config if isinstance(config, Mapping) else expand_home(config)


def param_overrides(params: Mapping[str, float | str] | None) -> Overrides:
    """Return new values for a config's `params` as the overrides of `--set`."""
    from kunbatch.config import Overrides

    return Overrides(params=[f"{name}={value}" for name, value in (params or {}).items()])


def to_date(day: date | str | None) -> date | None:
    """Convert a datetime, NumPy's datetime64 or an ISO string to a date."""
    import numpy as np

    if isinstance(day, np.datetime64):
        day = np.datetime_as_string(day, "D")
    if isinstance(day, datetime):
        return day.date()
    if day is None or isinstance(day, date):
        return day
    if not isinstance(day, str):
        raise TypeError(f"a day is a date, or text such as '2024-12-31', not {type(day).__name__}")
    try:
        return date.fromisoformat(day)
    except ValueError:
        raise UserError(f"{day!r} is not a date", hint="write it as year-month-day, such as 2024-12-31") from None


class LogReporter:
    """A reporter that sends notes and warnings to the logger `kunbatch`, and shows no progress."""

    def note(self, message: str) -> None:
        _log.info(message)

    def warn(self, message: str) -> None:
        _log.warning(message)

    @contextmanager
    def progress(self, label: str, rows: int, unit: str = "times") -> Iterator[Callable[[int], None]]:
        yield lambda count: None
