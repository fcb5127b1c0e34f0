"""Every value that `Live` returns is bit-identical to the one that a run over the same bars writes."""

import random

import markets
import numpy as np
import pyarrow.compute as pc
import pytest
import sparse_markets
from helpers import Project, day, ragged_market, slow_except
from hypothesis import given, settings
from hypothesis import strategies as st
from pushing import assert_pushes_match_run
from strategies import EVERY_OPERATOR, Draw


def assert_has_values(factors):
    assert [name for name in factors.column_names if len(factors[name].drop_null()) < 20] == []


@pytest.mark.parametrize("name", slow_except(sparse_markets.CONFIGS, "recursive"))
@settings(max_examples=6)
@given(
    seed=st.integers(0, 1000),
    symbols=st.sampled_from([3, 33, 90]),
    stored=st.integers(1, 75),
    share=st.sampled_from([1, 0.9, 0.3, 0.03]),
    has_state=st.booleans(),
)
def test_random_markets(tmp_path_factory, engine, name, seed, symbols, stored, share, has_state):
    rng = np.random.default_rng(seed)
    rows = stored + 40
    time = np.arange(rows)[:, None]
    listed = rng.integers(-rows, rows, symbols)
    has_bar = (time >= listed) & (time < listed + rng.integers(10, 4 * rows, symbols))
    has_bar &= rng.random(has_bar.shape) < share
    has_bar[:, rng.integers(symbols)] = True
    keys = sparse_markets.CONFIGS[name] | {"input": {"intraday": True}}
    project = Project(tmp_path_factory.mktemp("live")).config(**keys)
    market = sparse_markets.bars_of(has_bar, seed)
    assert_pushes_match_run(project, engine, market, stored, has_state=has_state, seed=seed)


@pytest.mark.parametrize("name", slow_except(sparse_markets.CONFIGS, "recursive"))
def test_a_sparse_market(project, engine, name):
    market = sparse_markets.bars_of(sparse_markets.sparse_mask(rows=220))
    project.config(**sparse_markets.CONFIGS[name])
    assert_has_values(assert_pushes_match_run(project, engine, market, 120, has_state=True))


@pytest.mark.parametrize("name", slow_except(sparse_markets.CONFIGS, "recursive"))
def test_a_market_that_becomes_sparse(project, engine, name):
    market = sparse_markets.bars_of(sparse_markets.churning_mask(100, listed_per_row=3, life=4))
    assert_pushes_match_run(project.config(**sparse_markets.CONFIGS[name]), engine, market, 5)


@pytest.mark.parametrize("name", slow_except(markets.CONFIGS, "everything"))
def test_joins_groups_and_long_absences(project, engine, name):
    markets.prepare(project, name, rows=300)
    assert_has_values(assert_pushes_match_run(project, engine, markets.MARKET, 300, has_state=True))


@pytest.mark.parametrize("gaps", slow_except(["missing", "skip"], "skip"))
def test_the_universe_post_and_new_groups(project, engine, gaps):
    market = ragged_market(60, 40)
    is_late = pc.greater(market["date"], day(45))
    sectors = pc.if_else(is_late, pc.binary_join_element_wise("new ", market["sector"], ""), market["sector"])
    market = market.set_column(market.schema.get_field_index("sector"), "sector", sectors)
    keys = {"universe": "ts_count(close, 3) == 3", "post": "neutralize(x, signed, by=sector)", "gaps": gaps}
    project.config(factors=["delta(close, 2)", 'volume * (sector == "new a") + close'], **keys)
    assert_has_values(assert_pushes_match_run(project, engine, market, 30))


@pytest.mark.parametrize("factors", slow_except([["close", "close + 0", "2"], ["rank(close)"]], ["rank(close)"]))
def test_factors_without_any_state(project, engine, factors):
    market = sparse_markets.bars_of(sparse_markets.churning_mask(12, listed_per_row=9, life=12))
    assert_has_values(assert_pushes_match_run(project.config(factors=factors), engine, market, 1))


@pytest.mark.slow
@pytest.mark.parametrize(("gaps", "precision"), [("missing", "float32"), ("skip", "float64")])
def test_every_operator(project, engine, gaps, precision):
    project.config(factors=EVERY_OPERATOR, gaps=gaps, precision=precision, coverage=0.5)
    assert_pushes_match_run(project, engine, ragged_market(170, 70), 20)


@pytest.mark.slow
def test_random_formulas(project, engine, seed):
    draw = Draw(random.Random(seed))
    keys = {"gaps": ["missing", "skip"][seed % 2], "coverage": 0.5}
    project.config(factors=["close", *(draw.formula() for _ in range(30))], **keys)
    assert_pushes_match_run(project, engine, ragged_market(120, 40, seed), 40, has_state=True, seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize("gaps", ["missing", "skip"])
def test_windows_that_outgrow_their_first_buffers(project, engine, gaps):
    factors = ["delay(close, 1100)", "ts_std(close, 1200, min_periods=2)", "ts_rank(close, 5000, min_periods=1)"]
    factors += ["ts_drawdown(close, 1500, min_periods=2)"]
    market = ragged_market(1400, 4)
    assert_has_values(assert_pushes_match_run(project.config(factors=factors, gaps=gaps), engine, market, 3))


@pytest.mark.parametrize("gaps", slow_except(["missing", "skip"], "missing"))
@pytest.mark.parametrize("is_sparse", slow_except([False, True], False))
def test_calendar_days_without_bars(project, engine, gaps, is_sparse):
    has_bar = sparse_markets.sparse_mask(rows=120) if is_sparse else np.random.default_rng(0).random((120, 9)) < 0.9
    has_bar[[61, 70, 71, 72, 90, 91]] = False
    valid = [day(row) for row in range(125) if row != 71]
    keys = sparse_markets.CONFIGS["recursive"] | {"gaps": gaps}
    project.config(**keys, input={"calendar": project.table("days", {"date": valid})})
    assert_has_values(assert_pushes_match_run(project, engine, sparse_markets.bars_of(has_bar), 61))
