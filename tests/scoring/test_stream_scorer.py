"""Each engine's quantiles, turnover and trades match their definitions, on any market and in any chunks."""

from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest
from helpers import slow_except
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_figures import expected_daily, traded_daily

from kunbatch.pipeline.options import open_engine
from kunbatch.reporting.cross_sections import ViewKeys
from kunbatch.reporting.series import FIGURES, series_of
from kunbatch.scoring.kernel_stream_scorer import KernelStreamScorer
from kunbatch.scoring.polars_stream_scorer import PolarsStreamScorer
from kunbatch.scoring.stream_scorer import FIRST_STEP, CrossSections, ScoringSpec, StoredChunk, Trading

# What a cell of the market holds.
NO_BAR, OUTSIDE, MEMBER = range(3)
opened = cache(open_engine)


def score(engine, factors, label, cells, quantiles, hold, chunk_times):
    """Score grids of [time, symbol]. Return each factor's series, and the trades as [factor, figure, time]."""
    times, symbols = cells.shape
    spec = ScoringSpec(label.dtype.name, len(factors), 1, 1, quantiles, Trading(0, hold), times, symbols, symbols)
    if engine == "polars":
        scorer = PolarsStreamScorer(spec, cells.size)
    else:
        scorer = KernelStreamScorer(opened(engine, 2), spec, cells.size, scratch_bytes=8 << 20)
    members = (cells == MEMBER).sum(axis=1)
    steps = FIRST_STEP - 1 + (members > 0).cumsum()
    values = scorer.new_buffer()
    results = []
    for start, stop in pairwise([*range(0, times, chunk_times), times]):
        has_bar = cells[start:stop] != NO_BAR
        values[:, : has_bar.sum()] = [grid[start:stop][has_bar] for grid in (label, *factors)]
        starts = np.append(0, has_bar.sum(axis=1).cumsum())
        bars = np.flatnonzero(cells[start:stop][has_bar] == MEMBER)
        view = CrossSections(
            *(array.astype(np.int32) for array in (bars, bars.searchsorted(starts), steps[start:stop]))
        )
        numbers = has_bar.nonzero()[1].astype(np.int32)
        results.append(scorer.step(StoredChunk(values, numbers, starts.astype(np.int32), [view], [])))
    figures = np.concatenate([result.views[0] for result in results], axis=-1)
    keys = ViewKeys(np.arange(times), np.zeros(times, int), steps, members)
    return [series_of(own, keys)[0] for own in figures], np.concatenate([result.trades for result in results], axis=-1)


def assert_as_defined(series, trades, factor, label, cells, quantiles, hold):
    factor, label = (np.where(cells == NO_BAR, np.nan, grid.astype(float)) for grid in (factor, label))
    np.testing.assert_allclose(trades, traded_daily(factor, label, cells == MEMBER, hold), rtol=0, atol=1e-10)

    def or_none(value):
        return None if np.isnan(value) else value

    rows = [
        {"date": time, "symbol": symbol, "x": or_none(factor[time, symbol]), "y": or_none(label[time, symbol])}
        for time, symbol in np.argwhere(cells == MEMBER).tolist()
    ]
    expected = expected_daily(rows, "x", "y", quantiles)
    assert series.times.tolist() == [time for time, _ in expected]
    names = [*FIGURES, *(f"q{number + 1}" for number in range(quantiles))]
    for figures, own in zip(series.figures.T, expected.values(), strict=True):
        assert dict(zip(names, map(or_none, figures), strict=True)) == pytest.approx(own, abs=1e-9)


VALUES = st.one_of(st.sampled_from([np.nan, -0.0, 0.0, 1.0, -1.0]), st.integers(-999, 999).map(lambda n: n / 8))
CELLS = st.tuples(st.sampled_from([NO_BAR, OUTSIDE, MEMBER, MEMBER, MEMBER]), VALUES, VALUES)
MARKETS = st.integers(1, 12).flatmap(
    lambda n: st.lists(st.lists(CELLS, min_size=n, max_size=n), min_size=1, max_size=6)
)
SCALES = {"float32": [1, 2.0**100], "float64": [2.0**900, 2.0**-900]}


@pytest.mark.parametrize("precision", slow_except(SCALES, "float32"))
@settings(max_examples=80)
@given(MARKETS, st.integers(2, 7), st.integers(1, 8), st.integers(1, 6), st.integers(0, 1))
def test_any_market_at_any_scale(any_engine, precision, market, quantiles, hold, chunk_times, scale):
    cells, factor, label = np.array(market, precision).transpose(2, 0, 1)
    # A time is written only if it has a bar.
    cells[(cells == NO_BAR).all(axis=1), 0] = OUTSIDE
    scaled = factor * SCALES[precision][scale]
    (series,), (trades,) = score(any_engine, [scaled], label, cells, quantiles, hold, chunk_times)
    assert_as_defined(series, trades, factor, label, cells, quantiles, hold)


def wide_market(symbols, precision):
    """Return factors with no ties, with a few values and with last digits only, a label, and what each cell holds."""
    rng = np.random.default_rng(symbols)
    shape = (5, symbols)
    signal = rng.normal(size=symbols) + rng.normal(size=shape)
    grids = [
        signal,
        signal.round(),
        1 + (signal * 9).round() * np.finfo(precision).eps,
        signal + rng.normal(size=shape),
    ]
    *factors, label = (np.where(rng.random(shape) < 0.95, grid, np.nan).astype(precision) for grid in grids)
    cells = rng.choice([NO_BAR, OUTSIDE, MEMBER], shape, p=[0.05, 0.05, 0.9])
    cells[0] = MEMBER
    cells[3, symbols // 9 :] = NO_BAR
    return factors, label, cells


# The sizes on both sides of each point where the kernels change the way that they add up or rank, each with a number
# of quantiles.
WIDTHS = {17: 3, 128: 15, 129: 16, 1024: 100, 1025: 31, 9_001: 5, 70_003: 10}


@pytest.mark.parametrize(("symbols", "precision"), slow_except(product(WIDTHS, SCALES), (1025, "float32")))
def test_wide_markets(any_engine, symbols, precision):
    factors, label, cells = wide_market(symbols, precision)
    all_series, all_trades = score(any_engine, factors, label, cells, WIDTHS[symbols], hold=2, chunk_times=3)
    # SciPy cannot correlate values that differ only in their last digits, so it gets those digits alone.
    factors[2] = (factors[2] - 1) / np.finfo(precision).eps
    for series, trades, factor in zip(all_series, all_trades, factors, strict=True):
        assert_as_defined(series, trades, factor, label, cells, WIDTHS[symbols], hold=2)


@pytest.mark.parametrize(("symbols", "precision"), slow_except(product(WIDTHS, SCALES), (1025, "float32")))
def test_the_gpu_and_the_cpu_are_bit_identical(gpu, symbols, precision):
    def bits(engine, chunk_times):
        all_series, trades = score(engine, *wide_market(symbols, precision), WIDTHS[symbols], 2, chunk_times)
        figures = np.concatenate([trades, *(series.figures for series in all_series)], axis=None)
        return [value.hex() for value in figures.tolist()]

    assert bits("cuda", 2) == bits("cpu", 5)
