"""The dense path is bit-identical to the precompiled operators, which have no such path."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_bit_identical, compute_in_market, day, slow_except

from kunbatch.codegen.dense_path import has_dense_path
from kunbatch.codegen.interface import CPU_JOB_ROWS, GPU_DENSE_BLOCK_ROWS, TILE
from kunbatch.codegen.render import sources

LENGTH = 20
ONE_SERIES = (
    *("ts_sum", "ts_mean", "decay_linear", "ts_product", "ts_min", "ts_argmax", "ts_rank", "ts_median"),
    *("ts_var", "ts_zscore", "ts_skew", "ts_slope", "ts_rsquare", "ts_resid", "ts_drawdown"),
)
EVERY_WINDOW = [f"{name}(x, {LENGTH}, min_periods=1)" for name in ONE_SERIES]
EVERY_WINDOW += [f"{name}(x, y, {LENGTH}, min_periods=1)" for name in ("ts_cov", "ts_corr", "ts_beta")]
EVERY_WINDOW += [f"ts_count(x, {LENGTH})"]
# The series have different look-backs, and the shift reads further back than any window.
FEW_WINDOWS = [
    f"ts_std(x, {LENGTH}, min_periods=2) + ts_mean(x, 3) / delay(x, 70)",
    "ts_corr(x, y, 7, min_periods=2)",
    f"ts_slope(z, {LENGTH}, min_periods=2)",
]


def random_grids(rows, tiles):
    """Return [row, symbol] grids of positive values, with some ties."""
    rng = np.random.default_rng(0)
    return {name: rng.uniform(1, 2, (rows, tiles * TILE)).round(2) for name in "xyz"}


def assert_matches_operators(project, engine, grids, factors, has_bar=None, **keys):
    """Run the factors on the grids as one chunk, and compare every value with that of the precompiled operators."""
    rows, symbols = grids["x"].shape
    row, symbol = np.nonzero(np.ones((rows, symbols)) if has_bar is None else has_bar)
    dates = pa.array(map(day, range(rows))).take(row)
    names = pa.array(f"S{number:05}" for number in range(symbols)).take(symbol)
    project.bars({"date": dates, "symbol": names} | {name: grid[row, symbol] for name, grid in grids.items()})
    project.config(factors=factors, output={"partition": "year"}, **keys)
    assert any(map(has_dense_path, sources(project.program().plan)))
    fused = project.run("--chunk-rows", rows, engine=engine)
    assert all(column.null_count < len(column) for column in fused.columns)
    assert_bit_identical(fused, compute_in_market(project, engine))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("ts_mean(x, 16, min_periods=1)", True),
        ("ts_mean(x, 15, min_periods=1)", False),
        ("ts_mean(x, 16)", False),
        ("ts_rank(x, 256, min_periods=1)", True),
        ("ts_rank(x, 257, min_periods=1)", False),
        ("ts_mean(x - now(x), 16, min_periods=1)", False),
    ],
)
def test_which_windows_have_a_dense_path(project, formula, expected):
    assert any(map(has_dense_path, sources(project.config(factors=[formula]).program().plan))) == expected


@pytest.mark.parametrize("flaw", slow_except(["x", "y", "z", "bar"], "x", "bar"))
def test_one_missing_value_on_every_row_of_a_patch_and_of_its_look_back(project, engine, flaw):
    # The first patch is never dense, because its windows start before the first row. The third patch is cut short.
    rows = 2 * max(CPU_JOB_ROWS, GPU_DENSE_BLOCK_ROWS) + 5
    grids = random_grids(rows, tiles=rows)
    has_bar = np.ones_like(grids["x"], bool)
    for row in range(rows):
        symbol = row * TILE + row % TILE
        if flaw == "bar":
            has_bar[row, symbol] = False
        else:
            grids[flaw][row, symbol] = np.nan
    assert_matches_operators(project, engine, grids, FEW_WINDOWS, has_bar)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_values_of_every_magnitude(project, engine, precision):
    exponents = np.arange(-148, 127, 2) * (1 if precision == "float32" else 7)
    grids = random_grids(CPU_JOB_ROWS + 40, tiles=len(exponents))
    # Each tile has symbols whose values are flat, zero, a last digit apart, and of both signs.
    grids["x"][:, 1::TILE] = 1
    grids["x"][:, 2::TILE] = 0
    grids["x"][:, 3::TILE] = 1 + (grids["x"][:, 3::TILE] > 1.9) * np.finfo(precision).eps
    grids["x"][::2, 4::TILE] *= -1
    grids["x"] *= 2.0 ** exponents.repeat(TILE)
    grids["z"] *= 2.0 ** exponents.repeat(TILE)
    linear = [f"{name}(z, 64, min_periods=1)" for name in ("ts_sum", "ts_mean", "decay_linear", "ts_resid")]
    assert_matches_operators(project, engine, grids, EVERY_WINDOW + linear, precision=precision)


def test_quotients_of_every_magnitude(project, engine):
    exponents = np.arange(-149, 127, 5)
    grids = random_grids(CPU_JOB_ROWS + len(exponents), tiles=len(exponents))
    grids["y"] *= 2.0 ** exponents.repeat(TILE)
    grids["z"][CPU_JOB_ROWS:] *= 2.0 ** exponents[:, None]
    for name, first in (("y", 0), ("z", 1)):
        grids[name][:, first::7] = 0
        grids[name][:, first::11] = np.nan
    # The window is exactly 1, and puts the division in a dense path.
    factors = [f"y * (ts_count(x, {LENGTH}) > 0) / z"]
    assert_matches_operators(project, engine, grids, factors)


@pytest.mark.parametrize("gaps", slow_except(["missing", "skip"], "missing"))
def test_late_listings_and_delistings_beside_dense_symbols(project, engine, gaps):
    rows = 3 * CPU_JOB_ROWS
    grids = random_grids(rows, tiles=12)
    has_bar = np.ones_like(grids["x"], bool)
    for tile, row in enumerate(range(10, rows, 32)):
        has_bar[:row, 2 * tile * TILE + 5] = False
        has_bar[row:, (2 * tile + 1) * TILE + 20] = False
    # The inner windows fill a panel and a column, so they are also computed for cells that have no bar.
    inner = f"ts_mean(y, {LENGTH}, min_periods=1)"
    factors = [*FEW_WINDOWS, f"ts_max({inner} / x, {LENGTH}, min_periods=1)", f"rank({inner})"]
    assert_matches_operators(project, engine, grids, factors, has_bar, gaps=gaps)
