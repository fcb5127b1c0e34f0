"""Sparse markets, and formulas whose values depend on the rows on which a symbol has no bar."""

import numpy as np
import pyarrow as pa
from helpers import day

# Each of these has a bounded look-back.
WINDOWS = {
    "filled": "ts_mean(fill(close, 0), 7) + delay(fill(signed, -1), 3)",
    "since_listing": "ts_sum(1, 30) + ts_argmax(close, 20, min_periods=1)",
    "long": "ts_std(close, 70, min_periods=2) + ts_slope(fill(signed, 0.3), 67, min_periods=2)",
    "sorted": "ts_quantile(fill(close, 1), 130, 0.5, min_periods=1)",
    "with_now": "ts_sum(abs(fill(close, 2) - now(close)) * age(), 5, min_periods=1)",
    "nested": "ts_max(fill(rank(ts_count(close, 9), by=sector), -1), 4, min_periods=1)",
    "across": "zscore(close) + neutralize(signed, close, by=sector)",
    "ties": "rank(close, by=top(signed, 2))",
    "clock": "ts_sum(minute_of_day(), 6, min_periods=1)",
}
RECURSIVE = {
    "decaying": "ema(ts_mean(fill(close, 0), 5, min_periods=1), 40)",
    "counting": "cumsum(1, reset=new_month()) + bars_since(signed > 1)",
    "held": "ts_mean(ffill(close, 25), 10, min_periods=1) + fill(sar(close + 1, close - 1), 0)",
    "own": "recur(prev() * 0.99 + fill(rank(close), 0.5), close)",
}
LABELS = {
    "forward": "lead(fill(close, 0), 3)",
    "around": "ts_mean(fill(lead(rank(ts_count(close, 3)), 2), 0), 4, min_periods=1)",
}
CONFIGS = {
    "windows": {"factors": WINDOWS, "labels": LABELS, "gaps": "missing"},
    "recursive": {
        "factors": WINDOWS | RECURSIVE,
        "labels": LABELS | {"smooth": "ema(lead(close, 2), 4)"},
        "gaps": "missing",
    },
    "skipping": {"factors": WINDOWS | RECURSIVE, "labels": LABELS, "gaps": "skip"},
}


def bars_of(has_bar, seed=0):
    """Return random bars on the cells of a [time, symbol] mask. Each row is a day, at a varying time of day."""
    rng = np.random.default_rng(seed)
    rows, columns = np.nonzero(has_bar)
    sectors = (columns + (rng.random(len(rows)) < 0.05)) % 4
    return pa.table(
        {
            "date": time_of(rows),
            "symbol": [f"S{number:05}" for number in columns],
            "close": pa.array(rng.lognormal(3, 1, len(rows)).round(2), mask=rng.random(len(rows)) < 0.02),
            "signed": rng.integers(-3, 4, len(rows)) * 1.0,
            "sector": pa.array(np.array(list("abcd"))[sectors], mask=sectors == 3),
        }
    )


def time_of(rows):
    minutes = np.asarray(rows) * 24 * 60 + 570 + np.asarray(rows) % 37
    return np.datetime64(day(0), "ms") + minutes * np.timedelta64(1, "m")


def sparse_mask(rows=400, symbols=150, seed=0):
    """Return which cells have bars. Most symbols live briefly, and many of them return, soon or much later.

    A few symbols have single bars at random, and one has a bar at every time.
    """
    rng = np.random.default_rng(seed)
    time = np.arange(rows)[:, None]
    has_bar = np.zeros((rows, symbols), bool)
    for share in (1, 0.5, 0.3):
        starts = rng.integers(rows, size=symbols)
        has_bar |= (time >= starts) & (time <= starts + rng.integers(25, size=symbols)) & (rng.random(symbols) < share)
    has_bar &= rng.random(has_bar.shape) < 0.9
    has_bar |= rng.random(has_bar.shape) < rng.choice([0, 0, 0, 0, 0.01, 0.1], symbols)
    has_bar[:, rng.integers(symbols)] = True
    return has_bar


def churning_mask(rows, listed_per_row, life):
    """Return which cells have bars if some symbols are listed on every row, and each lives for `life` rows."""
    ages = np.arange(rows)[:, None] - np.arange(rows * listed_per_row) // listed_per_row
    return (ages >= 0) & (ages < life)
