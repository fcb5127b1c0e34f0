"""`kunbatch.AlphaGenCalculator`: its scores, its periods, what it refuses, and what it does not compute again."""

import gc
import math
import weakref
from collections import Counter
from datetime import datetime
from itertools import product

import numpy as np
import polars as pl
import pytest
from helpers import assert_says, day

from kunbatch import AlphaGenCalculator, Market, UserError
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.market import alphagen_scores, open_market
from kunbatch.resident import polars_evaluator
from kunbatch.resident.evaluator import ResidentEvaluator
from kunbatch.runtime import kernel_cache

ROWS, SYMBOLS, AHEAD = 40, 9, 3
KEYS = {"labels": {"ret": f"lead(close, {AHEAD}) / close - 1"}, "gaps": "missing", "precision": "float64"}
# The last symbol lists late, another has a gap, one close is null, and `volume` is flat on one day.
CLOSE, VOLUME = np.random.default_rng(0).uniform(1, 2, (2, ROWS, SYMBOLS))
HAS_BAR = np.ones(CLOSE.shape, bool)
HAS_BAR[:25, -1] = HAS_BAR[12:15, 2] = False
CLOSE[8, 4] = np.nan
VOLUME[17] = 1.5
CLOSE[~HAS_BAR] = VOLUME[~HAS_BAR] = np.nan
BARS = pl.DataFrame(
    {
        "date": [day(row) for row in np.nonzero(HAS_BAR)[0]],
        "symbol": [f"S{number}" for number in np.nonzero(HAS_BAR)[1]],
        "close": CLOSE[HAS_BAR],
        "volume": VOLUME[HAS_BAR],
    }
)


def shifted(grid, rows):
    """Return each cell's value this many rows earlier."""
    padded = np.pad(grid, [(ROWS, ROWS), (0, 0)], constant_values=np.nan)
    return padded[ROWS - rows :][:ROWS]


LABEL = shifted(CLOSE, -AHEAD) / CLOSE - 1
VALUES = {"Delta($close,2d)": CLOSE - shifted(CLOSE, 2), "$volume": VOLUME, "Div(-0.5,$close)": -0.5 / CLOSE}
POOL, WEIGHTS = list(VALUES), [0.3, -0.2, 0.1]


def z_scores(grid):
    scores = np.zeros(grid.shape)
    for row, values in zip(scores, grid, strict=True):
        present = values[~np.isnan(values)]
        if len(set(present)) > 1:
            row[~np.isnan(values)] = (present - present.mean()) / present.std()
    return scores


def daily_ics(x, y):
    return np.array([np.corrcoef(a, b)[0, 1] if np.ptp(a) and np.ptp(b) else 0 for a, b in zip(x, y, strict=True)])


def ranks(grid):
    return (grid[:, :, None] > grid[:, None]).sum(2) + (grid[:, :, None] == grid[:, None]).sum(2) / 2


def assert_matches_numpy(calculator, rows, members=HAS_BAR, post=lambda grid: grid, tolerance=1e-12):
    """Check every method against NumPy, on these rows and on the symbols that are members on any of them."""
    symbols = np.flatnonzero(members[rows].any(0))
    label, *alphas = (
        z_scores(np.where(members, grid, np.nan))[rows][:, symbols] for grid in (LABEL, *map(post, VALUES.values()))
    )
    pool = sum(weight * alpha for weight, alpha in zip(WEIGHTS, alphas, strict=True))

    def check(found, expected):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)

    assert calculator.times.to_list() == [day(row) for row in rows]
    assert calculator.symbols.to_list() == [f"S{number}" for number in symbols]
    assert (calculator.n_days, calculator.data.n_days, calculator.data.n_stocks) == (len(rows), len(rows), len(symbols))
    check(calculator.target, label)
    for expression, alpha in zip(POOL, alphas, strict=True):
        check(calculator.evaluate_alpha(expression), alpha)
        ics, rank_ics = daily_ics(alpha, label), daily_ics(ranks(alpha), ranks(label))
        check(calculator.calc_single_IC_ret_daily(expression), ics)
        check(calculator.calc_single_all_ret(expression), (ics.mean(), rank_ics.mean()))
    check(calculator.calc_mutual_IC_daily(*POOL[:2]), daily_ics(*alphas[:2]))
    check(calculator.calc_mutual_IC(POOL[1], POOL[1]), daily_ics(alphas[1], alphas[1]).mean())

    ics, rank_ics = daily_ics(pool, label), daily_ics(ranks(pool), ranks(label))
    check(calculator.make_ensemble_alpha(POOL, WEIGHTS), pool)
    check(calculator.calc_pool_IC_ret(POOL, WEIGHTS), ics.mean())
    check(calculator.calc_pool_rIC_ret(POOL, np.array(WEIGHTS)), rank_ics.mean())
    check(calculator.calc_pool_all_ret(iter(POOL), iter(WEIGHTS)), (ics.mean(), rank_ics.mean()))
    figures = [figure for daily in (ics, rank_ics) for figure in (daily.mean(), daily.mean() / daily.std(ddof=1))]
    check(calculator.calc_pool_all_ret_with_ir(POOL, WEIGHTS), figures)


@pytest.fixture
def opened(engine):
    with Market(BARS, engine=engine, **KEYS) as market:
        yield market


def refusal(call, *args, **keywords):
    with pytest.raises(UserError) as caught:
        call(*args, **keywords)
    return str(caught.value)


def test_every_method_matches_numpy(opened, monkeypatch):
    monkeypatch.setattr(alphagen_scores, "_RANKED_CELLS", 20 * SYMBOLS)
    assert_matches_numpy(AlphaGenCalculator(opened, "ret"), range(ROWS - AHEAD))


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "gaps", "tolerance"), [("float32", "missing", 1e-5), ("float64", "skip", 1e-12)])
def test_every_engine_matches_numpy(any_engine, precision, gaps, tolerance):
    # With `gaps: skip`, Delta has other values for two rows after the gap.
    with Market(BARS, engine=any_engine, **KEYS | {"precision": precision, "gaps": gaps}) as market:
        calculator = AlphaGenCalculator(market, "ret", start=day(17))
        assert_matches_numpy(calculator, range(17, ROWS - AHEAD), tolerance=tolerance)


def test_a_period_leaves_out_the_times_whose_label_passes_its_end(opened):
    train = AlphaGenCalculator(opened, "RET", start=day(5), end=str(day(20)))
    test = AlphaGenCalculator(opened, "ret", start=day(21))
    assert_matches_numpy(train, range(5, 21 - AHEAD))
    assert_matches_numpy(test, range(21, ROWS - AHEAD))


def test_bars_after_the_end_change_no_score(engine):
    def scores(bars):
        with Market(bars, engine=engine, **KEYS) as market:
            return AlphaGenCalculator(market, "ret", end=day(26)).calc_pool_all_ret_with_ir(POOL, WEIGHTS)

    assert scores(BARS) == scores(BARS.filter(pl.col("date") <= day(26)))


@pytest.mark.slow
def test_the_universe_the_rows_and_post_apply_in_any_syntax(any_engine, tmp_path):
    BARS.write_parquet(tmp_path / "bars.parquet")
    config = {"input": tmp_path / "bars.parquet", "syntax": "qlib", "universe": "$volume > 1.1", "post": "Power(x, 3)"}
    config["output"] = {"where": "$volume < 1.9", "start": day(2)}
    with Market(config | KEYS, engine=any_engine) as market:
        calculator = AlphaGenCalculator(market, "ret")
        members = (VOLUME > 1.1) & (VOLUME < 1.9)
        assert_matches_numpy(calculator, range(2, ROWS - AHEAD), members, lambda grid: grid**3)
        # In Qlib, this would be the first close.
        assert calculator.calc_single_IC_ret("Ref($close,0d)") == calculator.calc_single_IC_ret("$close")


@pytest.mark.slow
def test_flat_series_score_0(any_engine):
    calculator = AlphaGenCalculator(Market(BARS, engine=any_engine, **KEYS), "ret")
    for expression in ("Constant(2.0)", "Sub($close,$close)", "Std($close,1d)", "Corr($close,$close,5d)"):
        assert calculator.calc_single_all_ret(expression) == (0, 0)
    assert calculator.calc_pool_all_ret([], []) == (0, 0)
    assert calculator.calc_pool_all_ret(["$close", "$close"], [1, -1]) == (0, 0)
    assert math.isnan(calculator.calc_pool_all_ret_with_ir([], [])[1])
    # The deviation of the sum is about its weight.
    ic, rank_ic = calculator.calc_single_all_ret("$close")
    assert calculator.calc_pool_all_ret(["$close"], [2**-9]) == (ic, rank_ic)
    assert calculator.calc_pool_all_ret(["$close"], [2**-10]) == (0, rank_ic)


def test_a_time_with_two_members_scores_0(any_engine):
    with Market(BARS.filter(pl.col("symbol") < "S3"), engine=any_engine, **KEYS) as market:
        calculator = AlphaGenCalculator(market, "ret", start=day(12), end=day(14 + AHEAD))
        assert calculator.calc_single_all_ret("$close") == (0, 0)


def test_an_expression_is_anything_with_its_text(opened):
    class Expression:
        def __str__(self):
            return POOL[0]

    calculator = AlphaGenCalculator(opened, "ret")
    assert calculator.calc_single_IC_ret(Expression()) == calculator.calc_single_IC_ret(POOL[0]) != 0
    assert type(calculator.calc_mutual_IC(Expression(), POOL[1])) is float


INVALID = {"Ref($close,-1d)": "would see the future", "ret": "would see the future", "$vwap": "vwap", "Abs(": "early"}


def test_an_invalid_expression_is_refused_or_scores_nan(opened, caplog):
    strict, lenient = AlphaGenCalculator(opened, "ret"), AlphaGenCalculator(opened, "ret", strict=False)
    before = strict.calc_pool_all_ret(POOL, WEIGHTS)
    for expression, words in INVALID.items():
        assert_says(refusal(strict.calc_single_IC_ret, expression), words)
        assert_says(refusal(strict.calc_pool_rIC_ret, ["$close", expression], [1, 1]), words)
        caplog.clear()
        assert np.isnan(lenient.calc_single_all_ret(expression)).all()
        assert_says(caplog.text, words)
        assert math.isnan(lenient.calc_mutual_IC("$close", expression))
        assert np.isnan(lenient.calc_pool_all_ret_with_ir([expression], [1])).all()
        assert np.isnan(lenient.evaluate_alpha(expression)).sum() == lenient.target.size
    assert lenient.calc_pool_all_ret(POOL, WEIGHTS) == before


def test_wrong_arguments_are_refused():
    labels = KEYS["labels"] | {"given": "volume"}
    with Market(BARS, engine="polars", **KEYS | {"labels": labels}) as market:
        assert_says(refusal(AlphaGenCalculator, market, "rett"), "unknown label", "'ret'")
        assert_says(refusal(AlphaGenCalculator, market, "ret", start=day(ROWS)), "no time to score")
        assert_says(refusal(AlphaGenCalculator, market, "ret", end=day(AHEAD - 1)), "looks 3 rows ahead")
        assert_says(refusal(AlphaGenCalculator, market, "given", end=day(20)), "may reach past `end`", "no lead()")
        assert AlphaGenCalculator(market, "given", start=day(20)).n_days == ROWS - 20
        calculator = AlphaGenCalculator(market, "ret", strict=False)
        assert_says(refusal(calculator.calc_pool_IC_ret, POOL, [1]), "one weight for each")
        assert_says(refusal(calculator.calc_pool_IC_ret, POOL, [1, math.nan, 1]), "NaN")
        with pytest.raises(TypeError, match="list of expressions"):
            calculator.calc_pool_IC_ret("$close", [1])
        with pytest.raises(TypeError, match="named by text"):
            AlphaGenCalculator(market, None)
    with pytest.raises(TypeError, match="Market"):
        AlphaGenCalculator(BARS, "ret")


def test_only_a_function_in_the_alphagen_syntax_may_replace_an_operator():
    keys = KEYS | {"engine": "polars", "let": {"mad(x, n)": "-x"}}
    with Market(BARS, **keys) as market:
        assert_says(refusal(AlphaGenCalculator, market, "ret"), "'mad' would take the place of Mad")
    with Market(BARS, syntax="alphagen", **keys) as market:
        assert AlphaGenCalculator(market, "ret").calc_mutual_IC("Mad($close,5d)", "$close") == pytest.approx(-1)


def test_a_days_last_bars_must_share_their_time(tmp_path):
    def calculator(bars):
        bars.write_parquet(tmp_path / "bars.parquet")
        config = {"input": tmp_path / "bars.parquet", "output": {"every": "day"}, **KEYS}
        with Market(config, engine="polars") as market:
            return AlphaGenCalculator(market, "ret")

    cells = product(range(2, 6), (10, 11), "ABC")
    rows = [(datetime(2024, 1, date, hour), symbol, 1.0) for date, hour, symbol in cells]
    bars = pl.DataFrame(rows, ["time", "symbol", "close"], orient="row")
    assert calculator(bars).n_days == 2
    assert_says(refusal(calculator, bars[:-1]), "different times", "output.every")


def test_a_closed_market_is_refused_and_freed(opened):
    calculator = AlphaGenCalculator(opened, "ret", strict=False)
    calculator.calc_pool_all_ret(POOL, WEIGHTS)
    evaluator = weakref.ref(opened._market._evaluator)
    opened.close()
    assert evaluator() is None
    assert_says(refusal(calculator.calc_single_IC_ret, POOL[0]), "closed")
    assert_says(refusal(AlphaGenCalculator, opened, "ret"), "closed")


@pytest.fixture
def computed(monkeypatch):
    """Count how often any engine computes an operator with each name."""
    counts = Counter()
    run, make_plan = ResidentEvaluator._run, polars_evaluator.make_plan

    def counting_run(self, term, step):
        counts.update([step.node.op.name] if step.node else [])
        run(self, term, step)

    def counting_plan(roots, precision):
        counts.update(node.op.name for node in topological(roots))
        return make_plan(roots, precision)

    monkeypatch.setattr(ResidentEvaluator, "_run", counting_run)
    monkeypatch.setattr(polars_evaluator, "make_plan", counting_plan)
    return counts


def try_candidate(calculator, candidate, members):
    """Make the calls that a pool of AlphaGen's makes for one candidate."""
    calculator.calc_single_IC_ret(candidate)
    for member in members:
        calculator.calc_mutual_IC(candidate, member)


def test_members_are_not_computed_again(any_engine, computed, monkeypatch):
    # The caches are so small that the candidates soon fill them, and a pool's terms do not all fit at once.
    monkeypatch.setattr(open_market, "MAX_CACHED_TERMS", 8)
    monkeypatch.setattr(polars_evaluator, "_MAX_CACHED", 12)
    members = [f"Max($close,{n}d)" for n in range(2, 10)]
    with Market(BARS, engine=any_engine, **KEYS) as market:
        train, test = AlphaGenCalculator(market, "ret", end=day(20)), AlphaGenCalculator(market, "ret", start=day(21))
        for number in range(12):
            try_candidate(train, f"Sum(Add($volume,{number}.5),3d)", members)
            if number % 6 == 5:
                train.calc_pool_IC_ret(members, np.arange(8) + number)
                test.calc_pool_all_ret(members, np.arange(8) - number)
    assert (computed["ts_max"], computed["ts_sum"], computed["zscore"]) == (8, 12, 1 + 8 + 12)


@pytest.mark.slow
def test_a_pool_that_is_larger_than_the_cache_has_the_same_scores(any_engine, monkeypatch):
    # Members that are far apart share a term, and those terms do not all fit at once.
    members = [f"{name}(Add($close,Mul($volume,{n}.0)),3d)" for name in ("Max", "Min") for n in range(20)]

    def scores():
        with Market(BARS, engine=any_engine, **KEYS) as market:
            calculator = AlphaGenCalculator(market, "ret")
            return [calculator.calc_pool_all_ret(members, np.arange(40) - shift) for shift in (3, 20)]

    expected = scores()
    monkeypatch.setattr(open_market, "MAX_CACHED_TERMS", 0)
    monkeypatch.setattr(polars_evaluator, "_MAX_CACHED", 2)
    assert scores() == expected


@pytest.mark.slow
def test_memory_stays_flat(any_engine, monkeypatch):
    monkeypatch.setattr(alphagen_scores, "_MAX_GRAPHS", 10)
    monkeypatch.setattr(open_market, "MAX_CACHED_TERMS", 20)
    monkeypatch.setattr(polars_evaluator, "_MAX_CACHED", 10)

    def nodes_after(numbers):
        # Nodes are shared, so these constants are ones that no other test can have left behind.
        for number in numbers:
            try_candidate(calculator, f"Mean(Add($close,{number}.7310585),5d)", POOL[:1])
        gc.collect()
        return sum(type(thing) is Node for thing in gc.get_objects())

    with Market(BARS, engine=any_engine, **KEYS) as market:
        calculator = AlphaGenCalculator(market, "ret")
        early = nodes_after(range(40))
        assert nodes_after(range(40, 80)) <= early


WINDOWS = [
    "Ref",
    "Delta",
    "Sum",
    "Mean",
    "Std",
    "Var",
    "Skew",
    "Kurt",
    "Max",
    "Min",
    "Med",
    "Mad",
    "Rank",
    "WMA",
    "EMA",
]


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [[20], [4, 7, 32, 33, 40, 65, 100, 128]], ids=len)
def test_a_new_window_or_constant_compiles_nothing(engine, lengths, monkeypatch):
    def score_all(n, constant):
        x = f"Pow(Add($close,{constant}),{constant})"
        expressions = [f"{name}({x},{n}d)" for name in WINDOWS] + [f"Cov({x},$volume,{n}d)", f"Corr({x},$volume,{n}d)"]
        return calculator.calc_pool_IC_ret(expressions, [constant] * len(expressions))

    with Market(BARS, engine=engine, **KEYS) as market:
        calculator = AlphaGenCalculator(market, "ret")
        score_all(5, 0.5)
        # This fails even for a kernel that an earlier test has left in the cache.
        monkeypatch.setattr(kernel_cache, "build", lambda *_: pytest.fail("a kernel was asked for"))
        for n in lengths:
            assert score_all(n, n / 50) != 0
