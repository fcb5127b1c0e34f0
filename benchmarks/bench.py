"""Defines what all benchmarks share: the sizes, the scratch folders and the generated markets."""

from __future__ import annotations

import math
import mmap
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from os import environ
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks.figures import Sample
from kunbatch.commands.demo import market

COLUMNS = ("open", "high", "low", "close", "vwap", "volume", "amount")
_SCHEMA = pa.schema([("date", pa.date32()), ("symbol", pa.string()), *((name, pa.float32()) for name in COLUMNS)])


@dataclass(frozen=True)
class Market:
    """A random market. Each form of it is generated on first use."""

    days: int
    symbols: int
    # Whether the market has late listings, delistings and gaps.
    ragged: bool
    # The folder for the market's files.
    home: Path

    def __str__(self) -> str:
        return f"{self.days:,} by {self.symbols:,}"

    @cached_property
    def months(self) -> dict[str, pa.Table]:
        """The bars of each month, in float32, by the month's name."""
        tables = market(self.symbols, self.days, ragged=self.ragged)
        return {month: table.select(_SCHEMA.names).cast(_SCHEMA, safe=False) for month, table in tables}

    def column(self, name: str) -> NDArray[np.float32]:
        """Return one column of all the bars."""
        return np.concatenate([table[name].to_numpy() for table in self.months.values()])

    @cached_property
    def cells(self) -> NDArray[np.int64]:
        """Each bar's index in the flattened [time, symbol] grid."""
        table = pa.concat_tables(self.months.values())
        row, column = (pc.index_in(key, key.unique().sort()).to_numpy() for key in (table["date"], table["symbol"]))
        return np.asarray(row.astype(np.int64) * self.symbols + column)

    @cached_property
    def parquet(self) -> Path:
        """A folder with one Parquet file per month, written with pyarrow's default settings."""
        folder = self.home / "bars"
        folder.mkdir(parents=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda month: pq.write_table(self.months[month], folder / f"{month}.parquet"), self.months))
        return folder

    @cached_property
    def grids(self) -> Path:
        """A folder with one NumPy file of [time, symbol] per column. The market must not be ragged."""
        self.home.mkdir(exist_ok=True)
        for name in COLUMNS:
            np.save(self.home / f"{name}.npy", self.column(name).reshape(self.days, self.symbols))
        return self.home


@dataclass(frozen=True)
class Bench:
    """The settings of one run of the benchmarks, and the markets generated so far."""

    engine: str
    days: int
    symbols: int
    runs: int
    threads: int
    # Scratch folders, on a RAM disk and on a real disk.
    ram: Path
    disk: Path
    # KunQuant's GPU compile time for each library. The kernel benchmark records it for the compile benchmark.
    peer_compile_times: dict[str, Sample] = field(default_factory=dict)
    _markets: dict[str, Market] = field(default_factory=dict)

    def market(self, days: float = 1, symbols: float = 1, *, ragged: bool = False, multiple: int = 1) -> Market:
        """Return a market whose size is the main market's, scaled by the factors `days` and `symbols`.

        The number of symbols is rounded up to a multiple of `multiple`.
        """
        rows = max(1, round(self.days * days))
        width = max(2, round(self.symbols * symbols))
        width = math.ceil(width / multiple) * multiple
        name = f"{rows}-{width}-{ragged}"
        return self._markets.setdefault(name, Market(rows, width, ragged, self.ram / name))


def python(args: Sequence[object], env: Mapping[str, str] = {}) -> str:
    """Run Python in a new process, and return the last line that it prints. Exit if that process fails."""
    done = subprocess.run([sys.executable, *map(str, args)], env={**environ, **env}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, args))} failed:\n{done.stderr[-3000:]}")
    return done.stdout.strip().rpartition("\n")[2]


def resident_bytes() -> int:
    """Return this process's resident memory."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def note(message: str) -> None:
    """Print a progress message to stderr, which keeps it out of the table."""
    print(message, file=sys.stderr, flush=True)
