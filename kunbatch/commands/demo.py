"""`kunbatch demo`: generates a random market of daily bars, and writes a config and some formulas to try on it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.data.storage.parquet_file import reading
from kunbatch.errors import UserError

# This metadata marks a Parquet file as the demo's own, so that a later demo may replace it.
_MARKER = {b"kunbatch-demo": b"1"}
_SECTORS = ("Energy", "Finance", "Health", "Industry", "Technology", "Utilities")
_CONFIG = """\
input: bars/
output:
  path: factors/
  keep: [sector]
gaps: missing
coverage: 0.8
include: [alpha158]
params: {n: 20}
let:
  ret: close / delay(close, 1) - 1
  sharpe(x, days=60): ts_mean(x, days) / ts_std(x, days)
factors:
  quality: rank(sharpe(ret, n), by=sector)
  swing: ts_max(abs(close - now(close)), 10)
  mom_{d}: {formula: "close / delay(close, d) - 1", for: {d: [5, 20, 60]}}
labels:
  forward_5: lead(close, 6) / lead(close, 1) - 1
"""
_IDEAS = """\
# Formulas for `kunbatch screen`, one on each line. They may use the config's `let` and factors.
rank(-delta(close, 5))
-ts_sum(ret, 5)
-ts_std(ret, 20)
ts_corr(close, volume, 10)
volume / ts_mean(volume, 20)
(close - low) / (high - low)
demean(mom_20, by=sector)
sharpe(ret, 40)
"""


def market(symbols: int, days: int, *, seed: int = 0, ragged: bool = True) -> Iterator[tuple[str, pa.Table]]:
    """Yield each month's name and its table of random daily bars.

    A ragged market has late listings, delistings and 2% gaps. Otherwise, every symbol has a bar on every day.
    """
    rng = np.random.default_rng(seed)
    dates = np.busday_offset(np.datetime64("2015-01-02"), np.arange(days))
    names = pa.array([f"S{index:05}" for index in range(symbols)])
    sectors = pa.array(_SECTORS).take(rng.integers(len(_SECTORS), size=symbols))
    last_log_price = np.log(rng.uniform(10, 200, symbols))
    listed = np.where(rng.random(symbols) < 0.1, rng.integers(days, size=symbols), 0)
    delisted = np.where(rng.random(symbols) < 0.05, rng.integers(listed, days) + 1, days)

    months = dates.astype("datetime64[M]")
    for month in np.unique(months):
        rows = np.flatnonzero(months == month)
        noise = rng.standard_normal((5, len(rows), symbols))
        log_prices = last_log_price + np.cumsum(0.02 * noise[0], axis=0)
        last_log_price = log_prices[-1]
        close = np.exp(log_prices)
        open_ = close * (1 + 0.01 * noise[1])
        high = np.maximum(open_, close) * (1 + 0.005 * np.abs(noise[2]))
        low = np.minimum(open_, close) * (1 - 0.005 * np.abs(noise[3]))
        prices = {"open": open_, "high": high, "low": low, "close": close, "vwap": (high + low + close) / 3}
        values = {name: np.maximum(price.round(2), 0.01) for name, price in prices.items()}
        values["volume"] = np.exp(13 + 0.7 * noise[4]).round()
        values["amount"] = values["volume"] * values["vwap"]

        has_bar = (rows[:, None] >= listed) & (rows[:, None] < delisted) & (rng.random(close.shape) >= 0.02)
        # One symbol always trades, so that the calendar has every day.
        has_bar[:, 0] = True
        row, column = np.nonzero(has_bar | (not ragged))
        keys = {"date": dates[rows][row], "symbol": names.take(column), "sector": sectors.take(column)}
        yield str(month), pa.table(keys | {name: grid[row, column] for name, grid in values.items()})


def write_market(folder: Path, symbols: int, days: int, *, ragged: bool = True) -> None:
    """Write a random market to the folder, with one Parquet file per month."""
    folder.mkdir(parents=True, exist_ok=True)
    for month, table in market(symbols, days, ragged=ragged):
        pq.write_table(table.replace_schema_metadata(_MARKER), folder / f"{month}.parquet")


def write_demo(folder: Path, symbols: int, days: int) -> Path:
    """Write the demo's bars, config and ideas.txt to the folder, and return the config's path.

    The bars of an earlier demo are replaced. Its other files are kept, because the user may have edited them.
    """
    config = folder / "config.yaml"
    bars = folder / "bars"
    earlier = sorted(bars.glob("*"))
    foreign = [path for path in earlier if not _is_demo_file(path)]
    if not earlier and config.exists() and config.read_bytes() != _CONFIG.encode():
        foreign.append(config)
    if folder.is_file():
        foreign.append(folder)
    if foreign:
        raise UserError(f"{foreign[0]} is in the way of the demo", hint="name an empty or new folder")

    for path in earlier:
        path.unlink()
    write_market(bars, symbols, days)
    for path, text in ((config, _CONFIG), (folder / "ideas.txt", _IDEAS)):
        if not path.exists():
            path.write_text(text, encoding="utf-8")
    return config


def _is_demo_file(path: Path) -> bool:
    if path.suffix != ".parquet" or not path.is_file():
        return False
    with reading(path):
        return bool(pq.read_schema(path).metadata == _MARKER)
