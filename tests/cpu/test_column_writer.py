"""Outputs that are large enough to be written around the cache hold every bar's value, wherever its lines start."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import day, slow_except

from kunbatch.codegen.interface import CPU_JOB_ROWS

ROWS = 2 * CPU_JOB_ROWS + 3
# With this many outputs, each of these markets is over MIN_STREAMED_BYTES of column_writer.h.
OUTPUTS = 32
# For each market: its symbols, the share of its cells that have a bar, and its `gaps`.
MARKETS = {
    "whole lines": (544, 1, "missing"),
    "every offset": (531, 1, "missing"),
    "a few gaps": (1031, 0.98, "missing"),
    "mostly gaps": (1031, 0.4, "missing"),
    "skipped gaps": (531, 0.9995, "skip"),
}


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("precision", slow_except(["float32", "float64"], "float32"))
def test_every_bar_gets_its_own_value(project, market, precision):
    symbols, share, gaps = MARKETS[market]
    has_bar = np.random.default_rng(0).random((ROWS, symbols)) < share
    has_bar[0] = True
    if share < 1 and gaps == "missing":
        # Whole registers have no bar, at a different place on each row.
        for row in range(1, ROWS):
            has_bar[row, 7 * row : 7 * row + 40] = False
    row, symbol = np.nonzero(has_bar)
    x = np.arange(len(row), dtype=float)
    dates = pa.array(map(day, range(ROWS))).take(row)
    names = pa.array(f"S{number:05}" for number in range(symbols)).take(symbol)
    project.bars({"date": dates, "symbol": names, "x": x})
    factors = {f"f{k}": f"x * {OUTPUTS} + {k}" for k in range(1, OUTPUTS + 1)}
    project.config(factors=factors, precision=precision, gaps=gaps, output={"partition": "year"})

    result = project.run("--chunk-rows", ROWS, "--threads", 3, engine="cpu")
    for k in range(1, OUTPUTS + 1):
        np.testing.assert_array_equal(result[f"f{k}"].to_numpy(), x * OUTPUTS + k)
