"""Times a rolling regression with polars-ols: `polars_ols_script.py BARS WINDOW RUNS RESULT Y X...`.

It prints the seconds of each run as JSON, for the rows in time order and for the rows sorted by symbol beforehand. The
slopes of the first X are saved in RESULT, in time order.
"""

import json
import sys
import time

import numpy as np
import polars as pl
import polars_ols


def main(bars: str, window: str, runs: str, result: str, y: str, *x: str) -> None:
    settings = polars_ols.RollingKwargs(window_size=int(window), min_periods=int(window))
    fit = polars_ols.compute_rolling_least_squares(
        y, *x, add_intercept=True, mode="coefficients", rolling_kwargs=settings
    )
    frame = pl.read_parquet(bars)
    seconds: dict[str, list[float]] = {}
    for order, rows in (("by symbol", frame.sort("symbol", "date")), ("by time", frame)):
        seconds[order] = []
        for _ in range(int(runs)):
            start = time.perf_counter()
            coefficients = rows.select(fit.over("symbol")).to_series()
            seconds[order].append(time.perf_counter() - start)
    np.save(result, coefficients.struct.field(x[0]).to_numpy())
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
