"""`kunbatch.Market`: checks its arguments, and converts its results to polars frames."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from functools import cache
from os import PathLike
from threading import Lock
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, Unpack

from kunbatch.api.arguments import (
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
from kunbatch.errors import UserError

if TYPE_CHECKING:
    import polars as pl

    from kunbatch.market.candidates import Candidate
    from kunbatch.market.open_market import OpenMarket
    from kunbatch.market.opening import OpenedInput

# One formula, several that are each named by their text, or a mapping from names to formulas.
AnyFormulas: TypeAlias = str | Iterable[str] | Mapping[str, str]
Result = TypeVar("Result")


class _MarketKeys(ConfigKeys, total=False):
    """The keywords of `Market` that stand for config keys."""

    factors: Definitions
    joins: object


class Market:
    """A config's input, read once and kept on the GPU or in memory, on which any formulas can be tried.

    A new formula needs no compiling and nothing is written. Formulas see the config's `let`, factors, universe, `post`
    and syntax. Use the market in a `with` block, or call `close`, to give back its memory. Several threads may share
    it, and their calls take turns.
    """

    def __init__(
        self,
        source: object,
        *,
        engine: EngineName = "auto",
        threads: int | None = None,
        memory: str | None = None,
        **keys: Unpack[_MarketKeys],
    ) -> None:
        """Read the input and its joins. Notes and warnings go to the logger `kunbatch`.

        Args:
            source: The path of a YAML config, a mapping with the same keys, or a frame of bars as `compute` takes it.
            engine: The engine that computes. "auto" picks the first of cuda, cpu and polars that works on this machine.
            threads: The number of threads. The default is one per core, within a container's CPU quota.
            memory: The memory budget for the host and the GPU together, such as "8GB". By default the market takes
                what it needs, and a limited amount for terms that formulas share.
            **keys: With a config, only `params`: new values for its params, as with `--set`. With a frame, the keywords
                of `compute`, and `joins`, in which a frame may take the place of a path.

        Raises:
            KunbatchError: The config or the input is wrong, or the market does not fit in memory.
            TypeError: A keyword is unknown, or `source` has the wrong type.
        """
        from kunbatch.market.open_market import OpenMarket

        with explaining_errors():
            options = checked_options(engine, memory, threads)
            self._market: OpenMarket | None = OpenMarket(_open(source, keys, options.threads), options, LogReporter())
        # The name of the engine that computes: "cuda", "cpu" or "polars".
        self.engine: str = self._market.engine.name
        self._lock = Lock()
        self._keys: pl.DataFrame | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back the market's memory. The frames that it has returned stay valid."""
        with self._lock:
            market = self._market
            self._market = self._keys = None
            if market:
                market.close()

    def compute(self, formulas: AnyFormulas | None = None) -> pl.DataFrame:
        """Return the time, the symbol and a column for each formula, bit-identical to what `run` would write.

        Args:
            formulas: One formula, a list, or a mapping from names to formulas. The default is the config's factors.

        Raises:
            UserError: A formula is invalid or looks ahead.
        """
        import polars as pl

        given = _given_candidates(formulas)
        with self._lock, explaining_errors():
            market = self._open_market()
            candidates = {candidate.name: candidate for candidate in _or_own(given, market)}
            for key in market.rows.key_names:
                if key.casefold() in map(str.casefold, candidates):
                    raise UserError(f"a formula is named like the key column {key!r}", hint="give it another name")
            columns = market.compute(list(candidates.values()))
            if self._keys is None:
                self._keys = pl.DataFrame(market.rows.keys())
            named = zip(candidates, columns, strict=True)
            return self._keys.hstack([pl.Series(name, values, nan_to_null=True) for name, values in named])

    def score(
        self,
        formulas: AnyFormulas | None = None,
        *,
        label: str | Iterable[str] | None = None,
        start: date | str | None = None,
        end: date | str | None = None,
        daily: bool = False,
    ) -> pl.DataFrame:
        """Return how well each formula predicts each label, as a row for each formula and label in the order given.

        The columns are `factor`, `formula`, `label`, `times`, `ic`, `rank_ic`, `rank_ic_t`, `p_value`, `q_value`,
        `significant`, `coverage` and `error`. The figures mean what they do in the report, and `q_value` counts the
        valid formulas of this call. A formula that is invalid or looks ahead has no figures, and a message in
        `error`.

        Args:
            formulas: One formula, a list, or a mapping from names to formulas. The default is the config's factors.
            label: The name of a label of the config, or several. The default is all of them.
            start: The first day to score, such as "2015-01-01".
            end: The last day to score. Its labels still use later bars.
            daily: Return a row for each time too, with the time, `factor`, `formula`, `label`, `ic`, `rank_ic`,
                `coverage`, `symbols` and `error`.

        Raises:
            UserError: The config has no such label, or there is no time to score.
        """
        import polars as pl

        from kunbatch.market.scores import daily_table, score_formulas

        label_names = [] if label is None else _texts(label, "labels are named by text, such as 'forward_5'")
        given = _given_candidates(formulas)
        with self._lock, explaining_errors():
            market = self._open_market()
            labels = market.labels(label_names)
            candidates = _or_own(given, market)
            rows = market.rows.between(to_date(start), to_date(end))
            if daily:
                return pl.DataFrame(daily_table(market, candidates, labels, rows))
            samples = [(label, rows) for label in labels]
            scores = score_formulas(market, candidates, samples)
        # Going through Arrow would add a third to the time that a call with one formula takes.
        return pl.from_dicts([score.as_row() for score in scores], _score_schema())

    def correlate(
        self, formulas: AnyFormulas | None = None, *, start: date | str | None = None, end: date | str | None = None
    ) -> pl.DataFrame:
        """Return `a`, `b` and `correlation` for each pair of formulas: the mean over time of their ranks' correlation.

        Each formula is ranked among the members of the universe that have it.

        Args:
            formulas: A list, or a mapping from names to formulas. The default is the config's factors.
            start: The first day to include, such as "2015-01-01".
            end: The last day to include.

        Raises:
            UserError: A formula is invalid or looks ahead, or there is no time to include.
        """
        import numpy as np
        import polars as pl

        given = _given_candidates(formulas)
        with self._lock, explaining_errors():
            market = self._open_market()
            candidates = _or_own(given, market)
            means = market.correlate(candidates, None, market.rows.between(to_date(start), to_date(end)))
        names = pl.Series([candidate.name for candidate in candidates], dtype=pl.String)
        first, second = np.triu_indices(len(names), 1)
        return pl.DataFrame({"a": names[first], "b": names[second], "correlation": means[first, second]}).fill_nan(None)

    def _open_market(self) -> OpenMarket:
        """Return the market unless it is closed.

        Callers take the lock themselves. A context manager written in Python could be left holding it by Ctrl-C.
        """
        if not self._market:
            raise UserError("the market is closed", hint="use it inside its `with` block")
        return self._market


def call_in_turn(market: Market, work: Callable[[OpenMarket], Result]) -> Result:
    """Call `work` with the open market behind a `Market`, taking turns with its other users."""
    with market._lock, explaining_errors():
        return work(market._open_market())


@cache
def _score_schema() -> pl.Schema:
    """Return the columns of `Market.score` with their polars types."""
    import polars as pl

    from kunbatch.market.scores import score_table

    return pl.DataFrame(score_table([])).schema


def _open(source: object, keys: _MarketKeys, threads: int) -> OpenedInput:
    """Open a config or a frame, with the keywords that belong to it."""
    from kunbatch.commands import dataframes
    from kunbatch.config.paths import expand_home
    from kunbatch.market.opening import open_files, open_frame

    if unknown := keys.keys() - _MarketKeys.__annotations__.keys():
        raise TypeError(f"Market() got an unexpected keyword argument {min(unknown)!r}")
    if isinstance(source, str | PathLike | Mapping):
        if misplaced := keys.keys() - {"params"}:
            raise TypeError(f"Market() takes {min(misplaced)!r} only with a frame; set it in the config instead")
        if not isinstance(source, Mapping):
            return open_files(expand_home(source), param_overrides(keys.get("params")))
        config = {**source, "joins": dataframes.joins_to_arrow(source.get("joins"))}
        return open_files(config, param_overrides(keys.get("params")))
    frame = dataframes.detached(source)
    table = dataframes.to_arrow(frame, is_wide=bool(keys.get("wide")), taker="besides a config, Market()")
    config = nest_config_keys({**keys, "joins": dataframes.joins_to_arrow(keys.get("joins"))})
    return open_frame(table, config, threads)


def _texts(given: object, rule: str) -> list[str]:
    """Return one text or a collection of texts as a list. `rule` starts the TypeError for anything else."""
    if isinstance(given, str):
        return [given]
    texts: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{rule}, not {type(text).__name__}")
    return texts


def _given_candidates(formulas: AnyFormulas | None) -> list[Candidate] | None:
    """Return the formulas as named candidates. Call this outside the lock, as a generator may use the market."""
    from kunbatch.config import Text
    from kunbatch.market.candidates import Candidate

    if formulas is None:
        return None
    rule = "formulas and their names are text, such as 'delta(close, 5)'"
    names = _texts(formulas, rule)
    texts = _texts(formulas.values(), rule) if isinstance(formulas, Mapping) else names
    named = zip(map(_encodable, names), map(_encodable, texts), strict=True)
    return [Candidate(name, Text.from_option("formula", text)) for name, text in named]


def _encodable(text: str) -> str:
    """Return the text with an escape in place of each lone surrogate, which no frame can hold."""
    return text.encode(errors="backslashreplace").decode()


def _or_own(given: list[Candidate] | None, market: OpenMarket) -> list[Candidate]:
    return market.own_candidates() if given is None else given
