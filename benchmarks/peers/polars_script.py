"""Alpha158 from Parquet to Parquet in hand-written polars: `polars_script.py BARS OUTPUT COMPRESSION`.

It has 143 columns, as polars has no rolling position of an extreme for IMAX, IMIN and IMXD.
"""

import sys
from typing import Any

import polars as pl

opening, high, low, close, vwap, volume, row = map(pl.col, ("open", "high", "low", "close", "vwap", "volume", "row"))


def of_the_bar() -> dict[str, pl.Expr]:
    spread = high - low + 1e-12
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
        **{f"{name}2": length / spread for name, length in lengths.items()},
        **{name: price / close for name, price in prices.items()},
    }


def of_the_window(n: int) -> dict[str, pl.Expr]:
    mean, slope = close.rolling_mean(n), pl.rolling_cov(close, row, window_size=n) * (12 / (n * n + n))
    top, bottom = high.rolling_max(n), low.rolling_min(n)
    rises, falls = (test.cast(pl.Float32).rolling_mean(n) for test in (close.diff() > 0, close.diff() < 0))
    growth = close / close.shift()
    turmoil = (growth - 1).abs() * volume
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
        "WVMA": turmoil.rolling_std(n) / turmoil.rolling_mean(n),
    }
    for prefix, move in (("SUM", close.diff()), ("VSUM", volume.diff())):
        up, down, both = (part.rolling_sum(n) for part in (move.clip(0), (-move).clip(0), move.abs()))
        columns |= {f"{prefix}P": up / both, f"{prefix}N": down / both, f"{prefix}D": (up - down) / both}
    return {f"{name}{n}": column.over("symbol") for name, column in columns.items()}


def main(bars: str, output: str, compression: Any) -> None:
    columns = of_the_bar() | {name: each for n in (5, 10, 20, 30, 60) for name, each in of_the_window(n).items()}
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
