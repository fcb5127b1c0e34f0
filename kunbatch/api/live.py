"""`kunbatch.Live`: checks its arguments, and converts the frames that go in and out."""

from __future__ import annotations

from collections.abc import Mapping
from threading import Lock
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from kunbatch.api.arguments import (
    AnyPath,
    LogReporter,
    checked_options,
    config_source,
    explaining_errors,
    param_overrides,
)
from kunbatch.errors import UserError

if TYPE_CHECKING:
    from kunbatch.live.open_live import OpenLive

Frame = TypeVar("Frame")


class Live:
    """A config's factors, computed for one time's bars as they arrive, bit-identical to what `run` will write.

    It continues from the end of the config's input, and writes nothing. Use it in a `with` block, or call `close`, to
    give back its memory. Several threads may share it, and their calls take turns.
    """

    def __init__(
        self,
        config: AnyPath | Mapping[str, object],
        *,
        engine: Literal["auto", "cuda", "cpu"] = "auto",
        threads: int | None = None,
        params: Mapping[str, float | str] | None = None,
    ) -> None:
        """Read the joined tables, and compute up to the input's last bar, from the stored state if that is sound.

        Notes and warnings go to the logger `kunbatch`.

        Args:
            config: The path of a YAML config, or a mapping with the same keys.
            engine: The engine that computes. "auto" picks the first of cuda and cpu that works on this machine.
            threads: The number of threads. The default is one per core, within a container's CPU quota.
            params: New values for the config's `params`, by name, as with `--set`.

        Raises:
            KunbatchError: The config or the input is wrong, or the input changed while it was being read.
        """
        from kunbatch.live.open_live import OpenLive
        from kunbatch.runtime.engine import KERNEL_ENGINES

        with explaining_errors():
            options = checked_options(engine, None, threads, KERNEL_ENGINES)
            self._live: OpenLive | None = OpenLive(
                config_source(config), param_overrides(params), options, LogReporter()
            )
        # The name of the engine that computes: "cuda" or "cpu".
        self.engine: str = self._live.engine.name
        self._lock = Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back the memory. The frames that `push` has returned stay valid."""
        with self._lock:
            if self._live:
                engine = self._live.engine
                self._live = None
                engine.release_memory()

    def push(self, bars: Frame, *, final: bool = True) -> Frame:
        """Return the factors of one time's bars, as a table of the same type.

        Args:
            bars: A polars DataFrame, a pandas DataFrame or an Arrow Table with the input's columns, and with its rows
                in any order. A column that is named like a joined column is used in its place.
            final: Whether the bars are finished. If not, nothing changes, and the same time can be pushed again.

        Returns:
            A table with the time, the symbol and the factors. It has the same rows as `bars`, in the same order. If
            `bars` is wide, the result has one row per bar instead.

        Raises:
            UserError: The push is refused, and nothing has changed. For example, its time is not later than the last
                final one, a symbol has two rows, or a column is missing.
            TypeError: `bars` has the wrong type.
        """
        from kunbatch.commands import dataframes

        with self._lock, explaining_errors():
            if not self._live:
                raise UserError("this Live is closed", hint="open a new one")
            table = dataframes.to_arrow(bars, is_wide=bool(self._live.config.input.wide), taker="push()")
            return dataframes.from_computed(bars, self._live.push(table, is_final=final))
