"""Input as vendors deliver it, a file per symbol, and with tables to join: whole processes."""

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
    if not folder.exists():
        folder.mkdir(parents=True)
        codes = table["symbol"].combine_chunks().dictionary_encode().indices.to_numpy()
        table, counts = table.take(np.argsort(codes, kind="stable")), np.bincount(codes)
        parts = (table.slice(end - count, count) for end, count in zip(counts.cumsum(), counts, strict=True))
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda part: pq.write_table(part, folder / f"{part['symbol'][0]}.parquet"), parts))
    return folder


def _by_symbol(market: Market) -> Path:
    return _write_by_symbol(pa.concat_tables(market.months.values()), market.home / "by-symbol")


def _config(market: Market, text: str) -> Path:
    market.home.mkdir(exist_ok=True)
    (market.home / "config.yaml").write_text(text)
    return market.home / "config.yaml"


def by_symbol(bench: Bench) -> Iterator[Row]:
    market, output = bench.market(), bench.ram / "factors"
    for work, text, times in (("Alpha158", "include: [alpha158]", 2), ("one factor", _ONE_FACTOR, None)):
        monthly, ours = (
            measure_config(bench, _config(market, text), bars, output)[0]
            for bars in (market.parquet, _by_symbol(market))
        )
        work = f"a file per symbol, {work} on {bench.engine}, {market}, RAM disk"
        yield (
            at_most(work, ours, "a file per month", monthly, times)
            if times
            else Row(work, ours, "a file per month", monthly)
        )


def _write_joined(market: Market) -> None:
    """`flows` is as large as the bars, and is split by symbol. The filings are in no order."""
    bars, rng = pa.concat_tables(market.months.values()), np.random.default_rng(0)
    days, symbols = (bars[key].unique() for key in ("date", "symbol"))

    def some(one_in: int) -> pa.Table:
        return bars.select(["date", "symbol"]).take(rng.choice(len(bars), len(bars) // one_in + 1, replace=False))

    filings, splits = some(50), some(2000)
    quarters = filings["date"].cast(pa.int32()).to_numpy() // 91 - rng.integers(1, 3, len(filings))
    tables = {
        "sectors": pa.table({"symbol": symbols, "sector": rng.choice([*"abcdefghijk"], len(symbols))}),
        "index": pa.table({"date": days, "level": rng.random(len(days))}),
        "filings": filings.append_column("quarter", [quarters]).append_column("book", [rng.random(len(filings))]),
        "splits": splits.append_column("ratio", [np.full(len(splits), 2.0)]),
    }
    for name, table in tables.items():
        pq.write_table(table, market.home / name)
    _write_by_symbol(
        bars.select(["date", "symbol", "volume"]).rename_columns({"volume": "flow"}), market.home / "flows"
    )


def memory_with_joins(bench: Bench) -> Iterator[Row]:
    markets, peaks = (bench.market(days=0.1), bench.market()), []
    for market in markets:
        config, bars = _config(market, _JOINED), _by_symbol(market)
        _write_joined(market)
        peaks.append(peak_on_budget(bench, config, bars))
    work = f"peak memory on {bench.engine}, a file per symbol and five joins, --memory {BUDGET}, {markets[1]}"
    yield at_most(work, peaks[1], str(markets[0]), peaks[0], 1.25)
