"""Measures whole runs on input as vendors deliver it: with one file per symbol, and with tables to join."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import Bench, Market
from benchmarks.figures import Row, at_most
from benchmarks.processes import BUDGET, measure_config, peak_on_budget

_ONE_FACTOR = "factors: {momentum: 'close / delay(close, 20) - 1'}"
_JOINED = """
include: [alpha158]
joins:
  - sectors
  - index
  - flows
  - {path: filings, asof: true, lag: 1d, max_age: 200d, period: quarter}
  - {path: splits, events: true, combine: product}
factors:
  joined: rank(book / close, by=sector) + ts_mean(flow, 20) / level * cumprod(fill(ratio, 1))
"""


def _write_by_symbol(table: pa.Table, folder: Path) -> Path:
    """Write the table to the folder with one file per symbol, unless the folder exists. Return the folder."""
    if not folder.exists():
        folder.mkdir(parents=True)
        codes = table["symbol"].combine_chunks().dictionary_encode().indices.to_numpy()
        table = table.take(np.argsort(codes, kind="stable"))
        counts = np.bincount(codes)
        parts = (table.slice(end - count, count) for end, count in zip(counts.cumsum(), counts, strict=True))
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda part: pq.write_table(part, folder / f"{part['symbol'][0]}.parquet"), parts))
    return folder


def _bars_by_symbol(market: Market) -> Path:
    return _write_by_symbol(pa.concat_tables(market.months.values()), market.home / "by-symbol")


def _write_config(market: Market, text: str) -> Path:
    market.home.mkdir(exist_ok=True)
    (market.home / "config.yaml").write_text(text)
    return market.home / "config.yaml"


def by_symbol(bench: Bench) -> Iterator[Row]:
    """Compare a run on one file per symbol with a run on one file per month."""
    market = bench.market()
    output = bench.ram / "factors"
    monthly_bars = market.parquet
    per_symbol_bars = _bars_by_symbol(market)
    for name, text, max_ratio in (("Alpha158", "include: [alpha158]", 1.4), ("one factor", _ONE_FACTOR, None)):
        config = _write_config(market, text)
        monthly, _ = measure_config(bench, config, monthly_bars, output)
        per_symbol, _ = measure_config(bench, config, per_symbol_bars, output)
        work = f"a file per symbol, {name} on {bench.engine}, {market}, RAM disk"
        if max_ratio:
            yield at_most(work, per_symbol, "a file per month", monthly, max_ratio)
        else:
            yield Row(work, per_symbol, "a file per month", monthly)


def _write_joined(market: Market) -> None:
    """Write the tables to join. `flows` is as large as the bars and has a file per symbol. Filings are unsorted."""
    bars = pa.concat_tables(market.months.values())
    rng = np.random.default_rng(0)
    days = bars["date"].unique()
    symbols = bars["symbol"].unique()

    def sample_keys(one_in: int) -> pa.Table:
        return bars.select(["date", "symbol"]).take(rng.choice(len(bars), len(bars) // one_in + 1, replace=False))

    filings = sample_keys(one_in=50)
    splits = sample_keys(one_in=2000)
    quarters = filings["date"].cast(pa.int32()).to_numpy() // 91 - rng.integers(1, 3, len(filings))
    tables = {
        "sectors": pa.table({"symbol": symbols, "sector": rng.choice([*"abcdefghijk"], len(symbols))}),
        "index": pa.table({"date": days, "level": rng.random(len(days))}),
        "filings": filings.append_column("quarter", [quarters]).append_column("book", [rng.random(len(filings))]),
        "splits": splits.append_column("ratio", [np.full(len(splits), 2.0)]),
    }
    for name, table in tables.items():
        pq.write_table(table, market.home / name)
    flows = bars.select(["date", "symbol", "volume"]).rename_columns({"volume": "flow"})
    _write_by_symbol(flows, market.home / "flows")


def memory_with_joins(bench: Bench) -> Iterator[Row]:
    """Compare the peak memory of a run with five joins on a long history and on a short history."""
    short = bench.market(days=0.1)
    long = bench.market()
    peaks = []
    for market in (short, long):
        config = _write_config(market, _JOINED)
        bars = _bars_by_symbol(market)
        _write_joined(market)
        peaks.append(peak_on_budget(bench, config, bars))
    work = f"peak memory on {bench.engine}, a file per symbol and five joins, --memory {BUDGET}, {long}"
    short_peak, long_peak = peaks
    yield at_most(work, long_peak, str(short), short_peak, 1.25)
