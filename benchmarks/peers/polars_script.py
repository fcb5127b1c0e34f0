"""Computes Alpha158 from Parquet to Parquet in hand-written polars: `polars_script.py BARS OUTPUT COMPRESSION`.

It computes 143 columns. IMAX, IMIN and IMXD are left out, because polars has no rolling argmax or argmin.
"""

import sys
from typing import Any

import polars as pl

opening, high, low, close, vwap, volume, row = map(pl.col, ("open", "high", "low", "close", "vwap", "volume", "row"))


def bar_columns() -> dict[str, pl.Expr]:
    """Return the columns that use only the current bar."""
    bar_range = high - low + 1e-12
    lengths = {
        "KMID": close - opening,
        "KUP": high - pl.max_horizontal(opening, close),
        "KLOW": pl.min_horizontal(opening, close) - low,
        "KSFT": 2 * close - high - low,
    }
    prices = {"OPEN0": opening, "HIGH0": high, "LOW0": low, "VWAP0": vwap}
    return {
        "KLEN": (high - low) / opening,
        **{name: length / opening for name, length in lengths.items()},
        **{f"{name}2": length / bar_range for name, length in lengths.items()},
        **{name: price / close for name, price in prices.items()},
    }


def window_columns(n: int) -> dict[str, pl.Expr]:
    """Return the columns that use a window of `n` bars."""
    mean = close.rolling_mean(n)
    slope = pl.rolling_cov(close, row, window_size=n) * (12 / (n * n + n))
    top = high.rolling_max(n)
    bottom = low.rolling_min(n)
    rises = (close.diff() > 0).cast(pl.Float32).rolling_mean(n)
    falls = (close.diff() < 0).cast(pl.Float32).rolling_mean(n)
    growth = close / close.shift()
    weighted_move = (growth - 1).abs() * volume
    columns = {
        "ROC": close.shift(n) / close,
        "MA": mean / close,
        "STD": close.rolling_std(n) / close,
        "BETA": slope / close,
        "RSQR": pl.rolling_corr(close, row, window_size=n) ** 2,
        "RESI": (close - mean - slope * ((n - 1) / 2)) / close,
        "MAX": top / close,
        "MIN": bottom / close,
        "QTLU": close.rolling_quantile(0.8, "linear", n) / close,
        "QTLD": close.rolling_quantile(0.2, "linear", n) / close,
        "RANK": close.rolling_rank(n) / n,
        "RSV": (close - bottom) / (top - bottom + 1e-12),
        "CORR": pl.rolling_corr(close, volume.log1p(), window_size=n),
        "CORD": pl.rolling_corr(growth, (volume / volume.shift()).log1p(), window_size=n),
        "CNTP": rises,
        "CNTN": falls,
        "CNTD": rises - falls,
        "VMA": volume.rolling_mean(n) / volume,
        "VSTD": volume.rolling_std(n) / volume,
        "WVMA": weighted_move.rolling_std(n) / weighted_move.rolling_mean(n),
    }
    for prefix, move in (("SUM", close.diff()), ("VSUM", volume.diff())):
        up = move.clip(0).rolling_sum(n)
        down = (-move).clip(0).rolling_sum(n)
        total = move.abs().rolling_sum(n)
        columns |= {f"{prefix}P": up / total, f"{prefix}N": down / total, f"{prefix}D": (up - down) / total}
    return {f"{name}{n}": column.over("symbol") for name, column in columns.items()}


def main(bars: str, output: str, compression: Any) -> None:
    columns = bar_columns()
    for n in (5, 10, 20, 30, 60):
        columns |= window_columns(n)
    (
        pl.scan_parquet(bars)
        .sort("symbol", "date")
        .with_columns(row=pl.business_day_count(pl.col("date").first(), "date").cast(pl.Float32))
        .select("date", "symbol", **{name: column.cast(pl.Float32) for name, column in columns.items()})
        .collect()
        .write_parquet(output, compression=compression)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
