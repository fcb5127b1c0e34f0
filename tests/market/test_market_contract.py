"""What `kunbatch.Market` takes and returns, what it refuses, and that no call disturbs a later one."""

import gc
import inspect
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from itertools import count, product

import numpy as np
import polars as pl
import pytest
from helpers import assert_bit_identical, assert_says, day, ragged_market, slow_case, slow_except

import kunbatch
from kunbatch import Market, UserError
from kunbatch.commands import demo
from kunbatch.ir.nodes import Node
from kunbatch.resident.evaluator import ResidentEvaluator
from kunbatch.util.units import parse_size

BARS = pl.from_arrow(ragged_market(rows=60, symbols=19, seed=3)).drop("wild")
LABELS = {"next": "lead(signed, 1)", "week": "lead(close, 5) / lead(close, 1) - 1"}
KEYS = {"labels": LABELS, "gaps": "skip"}
FORMULAS = ["delta(close, 2)", "rank(volume, by=sector)", "ts_mean(signed, 3)"]
METHODS = ["compute", "score", "correlate"]
FIGURES = ["times", "ic", "rank_ic", "rank_ic_t", "p_value", "q_value", "significant", "coverage"]


@pytest.fixture(params=["cpu", "cuda", slow_case("polars")])
def any_engine(request):
    """Each engine's name. The polars engine takes the longest over each formula, so its cases here are slow."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def opened(any_engine):
    with Market(BARS, factors={"own": "-close"}, engine=any_engine, **KEYS) as market:
        yield market


def refusal(call, *args, **keywords):
    with pytest.raises(UserError) as caught:
        call(*args, **keywords)
    return str(caught.value)


def assert_same_values(ours, theirs):
    assert ours.schema == theirs.schema
    assert_bit_identical(ours.to_arrow(), theirs.to_arrow())


def test_formulas_come_in_any_collection(opened):
    for method in (opened.compute, opened.score, opened.correlate):
        expected = method(FORMULAS)
        named = dict(zip(FORMULAS, FORMULAS, strict=True))
        for given in (tuple(FORMULAS), iter(FORMULAS), pl.Series(FORMULAS), np.array(FORMULAS), named, named.keys()):
            assert method(given).equals(expected)
        assert method(FORMULAS[0]).equals(method(FORMULAS[:1]))
        assert method().equals(method({"own": "-close"}))


def test_the_columns_of_each_result(opened, any_engine):
    assert opened.engine == any_engine
    formulas = {"b": "close", "A *": "volume"}
    assert opened.compute(formulas).columns == ["date", "symbol", "b", "A *"]
    assert opened.correlate(formulas).columns == ["a", "b", "correlation"]
    scores = opened.score(formulas)
    assert scores.columns == ["factor", "formula", "label", *FIGURES, "error"]
    assert scores[:, :3].rows() == [(*formula, label) for formula in formulas.items() for label in LABELS]
    daily = opened.score(formulas, daily=True)
    assert daily.columns == ["date", "factor", "formula", "label", "ic", "rank_ic", "coverage", "symbols", "error"]
    assert len(daily) == len(scores) * 60


def test_an_empty_list_is_no_formula_at_all(opened):
    assert opened.compute([]).equals(BARS["date", "symbol"])
    for method, keywords in [(opened.score, {}), (opened.score, {"daily": True}), (opened.correlate, {})]:
        empty = method([], **keywords)
        assert empty.is_empty() and empty.schema == method(FORMULAS, **keywords).schema


def test_a_repeated_formula_has_a_row_each_time_and_one_column(opened):
    twice = ["close", "volume", "close"]
    scores = opened.score(twice, label="next")
    assert scores["factor"].to_list() == twice and scores.row(0) == scores.row(2)
    assert opened.correlate(twice).row(1) == ("close", "close", pytest.approx(1))
    assert opened.compute(twice).columns[2:] == twice[:2]


def test_labels_are_picked_by_name_in_the_order_given(opened):
    every = opened.score(FORMULAS)
    assert opened.score(FORMULAS, label="WEEK").equals(every.filter(label="week"))
    for names in (["week", "next", "week"], pl.Series(["week", "next"])):
        assert opened.score("close", label=names)["label"].to_list() == ["week", "next"]
    assert_says(refusal(opened.score, label="weak"), "unknown label 'weak'", "did you mean 'week'?")


def test_days_are_inclusive_and_come_as_dates_or_text(opened):
    for start in (day(3), "2024-02-01", datetime(2024, 2, 1, 16), np.datetime64("2024-02-01T16:00")):
        daily = opened.score(label="next", start=start, end=day(5), daily=True)
        assert daily["date"].to_list() == [day(3), day(4), day(5)]
    for method in (opened.score, opened.correlate):
        for days in ({"start": "2030-01-01"}, {"end": "2020-01-01"}, {"start": day(9), "end": day(8)}):
            assert_says(refusal(method, FORMULAS, **days), "no time to score", f"from {day(0)} to {day(59)}")
        assert_says(refusal(method, FORMULAS, start="1/2/2024"), "is not a date")


def test_python_of_the_wrong_shape_is_a_type_error(opened):
    for formulas in (5, [5], ["close", None], {"f": 1.5}, {1: "close"}, b"close", BARS):
        with pytest.raises(TypeError, match="formulas"):
            opened.score(formulas)
    with pytest.raises(TypeError, match="a day is a date"):
        opened.score(start=2024)
    with pytest.raises(TypeError, match="label"):
        opened.score(label=[1])
    with pytest.raises(TypeError, match=r"not LazyFrame; collect\(\)"):
        Market(BARS.lazy())
    with pytest.raises(TypeError, match="unexpected keyword argument 'lables'"):
        Market(BARS, lables=LABELS)
    with pytest.raises(TypeError, match="'universe' only with a frame"):
        Market("config.yaml", universe="close > 5")


def test_what_a_market_lacks_is_explained(any_engine):
    with Market(BARS, engine=any_engine) as market:
        assert_says(refusal(market.compute), "the config has no factor")
        assert_says(refusal(market.score, "close"), "no label to score against")
        assert_says(refusal(market.compute, {"Symbol": "close"}), "named like the key column 'symbol'")
        assert len(market.correlate(FORMULAS)) == 3
    with Market(BARS, universe="close < 0", engine=any_engine, **KEYS) as market:
        assert_says(refusal(market.score, "close"), "no row is in the universe")
        assert market.compute("rank(close)")[:, 2].null_count() == len(BARS)


INVALID = {
    "clsoe + 1": "did you mean 'close'?",
    "ts_mean(close": "close the bracket",
    "ts_mean(close, 0)": "ts_mean",
    "ts_mean(close, volume)": "constant",
    " ": "is empty",
    "lead(close, 1)": "would see the future",
    "rank(week)": "would see the future",
    "delay(close, -1)": "delay",
    "sector + 1": "sector",
    "ts_mean(close, 2) + sector": "sector",
    "sector >> top(close, 2)": "a grouping is not a series",
    "close\0": "unexpected character",
}


def test_an_invalid_formula_is_an_error_in_its_own_row(opened):
    scores = opened.score([formula for pair in zip(INVALID, FORMULAS * 4, strict=True) for formula in pair])
    assert scores.filter(pl.col("error").is_null()).equals(opened.score(FORMULAS * 4))
    invalid = scores.filter(pl.col("error").is_not_null())
    assert invalid["formula", "label"].rows() == list(product(INVALID, LABELS))
    assert set(invalid[FIGURES].rows()) == {(None,) * len(FIGURES)}
    for formula, error in invalid["formula", "error"].rows():
        assert INVALID[formula] in error and "\n" not in error

    assert opened.score(INVALID.keys()).equals(invalid)
    daily = opened.score([*INVALID, "close"], daily=True)
    assert daily.filter(pl.col("date").is_null())["formula", "error"].equals(invalid["formula", "error"])
    assert daily.drop_nulls("date").equals(opened.score("close", daily=True))


def test_an_invalid_formula_stops_compute_and_correlate(opened):
    for method in (opened.compute, opened.correlate):
        expected = method(FORMULAS)
        for formula, words in INVALID.items():
            assert words in refusal(method, [*FORMULAS, formula])
        assert_says(refusal(method, ["clsoe", "close", "volme"]), "'clsoe'", "'volme'")
        assert method(FORMULAS).equals(expected)


def test_a_label_that_cannot_be_read_is_no_fault_of_the_formulas(any_engine):
    def score():
        with Market(BARS, labels={"odd": "lead(sector + 1, 1)"}, engine=any_engine) as market:
            return market.score(FORMULAS)

    assert_says(refusal(score), "sector")


def test_text_columns(any_engine):
    bars = BARS.with_columns(
        digits=pl.col("signed").cast(pl.String), issuer=pl.col("symbol").str.slice(1).cast(pl.Int64) % 3 + 2**60
    )
    texts = [f'sector == "{letter}" ? close : volume' for letter in "abcdez"]
    texts += [
        "digits * 2",
        "rank(close, by=sector)",
        "rank(close, by=issuer)",
        'symbol == "S03"',
        "rank(close, by=digits)",
    ]
    formulas = {f"f{number}": text for number, text in enumerate(texts)}
    expected = kunbatch.compute(bars, formulas, engine="polars")
    with Market(bars, engine=any_engine) as market:
        for _ in range(2):
            assert_says(refusal(market.compute, "sector * 2"), "sector")
            assert_same_values(market.compute(formulas), expected)


def test_formulas_see_the_config(project, any_engine):
    project.bars(BARS.to_arrow())
    keys = {
        "syntax": "qlib",
        "let": {"ret": "$close / Ref($close, 1) - 1", "smooth(x)": "Mean(x, n)"},
        "universe": "$signed > -2",
        "post": "x * 2",
        "params": {"n": 2},
    }
    formulas = {"f": "smooth(ret)", "g": "own + n", "h": "in_universe"}
    written = project.config(factors={"own": "-ret", **formulas}, **keys).run("--set", "n=4", engine=any_engine)
    project.config(factors={"own": "-ret"}, **keys)
    with Market(str(project.file), params={"n": 4}, engine=any_engine) as market:
        assert_same_values(market.compute(formulas), pl.from_arrow(written).drop("own"))
        # A formula's name neither hides a definition nor becomes one.
        assert market.compute({"ret": "ret * 1", "f": "smooth(ret)"})["f"].equals(pl.from_arrow(written["f"]))
        assert_says(refusal(market.compute, {"f": "ret", "g": "f"}), "unknown name 'f'")


CAPS = pl.DataFrame({"date": [day(3), day(40), day(9)], "symbol": ["S00", "S00", "S02"], "cap": [1.5, 2.5, 7]})
TIERS = BARS.select(pl.col("symbol").unique(maintain_order=True)).with_columns(tier=pl.int_range(pl.len()) % 3)
JOINED = {"f": "cap * close", "g": "rank(close, by=tier)", "h": 'sector == "b"', "i": "rank(close, by=signed)"}


@pytest.mark.parametrize("kind", ["polars", "pandas", "arrow"])
def test_frames_and_mappings_are_like_files(project, any_engine, kind, monkeypatch):
    project.bars(BARS.to_arrow())
    joins = [{"path": project.table("caps", CAPS), "asof": True}, project.table("tiers", TIERS)]
    with Market(project.config(joins=joins, **KEYS).file, engine=any_engine) as market:
        values, scores = market.compute(JOINED), market.score(JOINED)

    convert = {"polars": pl.DataFrame.clone, "pandas": pl.DataFrame.to_pandas, "arrow": pl.DataFrame.to_arrow}[kind]
    frames = [{"path": convert(CAPS), "asof": True}, convert(TIERS)]
    monkeypatch.chdir(project.folder)
    sources = [
        ({"input": "bars", "joins": joins, **KEYS}, {}),
        ({"input": "bars", "joins": frames, **KEYS}, {}),
        (convert(BARS.sample(fraction=1, shuffle=True, seed=0)), {"joins": frames, **KEYS}),
        (convert(BARS), {"joins": joins, **KEYS}),
    ]
    for source, keys in sources:
        with Market(source, engine=any_engine, **keys) as market:
            assert_same_values(market.compute(JOINED).cast({"date": pl.Date}), values)
            assert market.score(JOINED).equals(scores)


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_files_are_read_once_and_none_is_written(project, any_engine, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.bars(BARS.to_arrow())
    project.config(joins=[{"path": project.table("caps", CAPS), "asof": True}, project.table("tiers", TIERS)], **KEYS)
    before = files_in(project.folder)
    with Market(project.file, engine=any_engine) as first, Market(project.file, engine=any_engine) as second:
        expected = first.compute(JOINED), first.score(JOINED), first.correlate(JOINED)
        assert files_in(project.folder) == before
        shutil.rmtree("bars")
        project.table("tiers", TIERS.with_columns(tier=1))
        project.file.unlink()
        for method, frame in zip((second.compute, second.score, second.correlate), expected, strict=True):
            assert method(JOINED).equals(frame)


def test_changing_a_frame_later_has_no_effect(any_engine):
    bars, tiers = BARS.fill_null(0).to_pandas().copy(), TIERS.to_pandas().copy()
    with Market(bars, joins=[CAPS, tiers], engine=any_engine) as market:
        expected = market.compute(JOINED)
    with Market(bars, joins=[CAPS, tiers], engine=any_engine) as market:
        bars.loc[:, ["close", "signed"]] = 1.0
        tiers.loc[:, "tier"] = 1
        for result in (market.compute([]), market.compute(JOINED)):
            result[0, "date"] = day(500)
            result.insert_column(0, pl.lit(1).alias("mine"))
        assert market.compute(JOINED).equals(expected)


def least_memory(source, **keys):
    """Return the size that a market asks for when it is given too little."""
    message = refusal(Market, source, memory="1KB", **keys)
    assert_says(message, "a memory budget of 1KB does not hold a market of")
    return re.search(r"give at least (\S+);", message)[1]


def many_formulas(number, first=0):
    templates = [
        "ts_mean(close, {n}) / close - {k}",
        "rank(delta(volume, {n}) + {k}, by=sector) - rank(ts_mean(signed, {n}))",
        'sector == "{k}" or sector == "a" ? ts_mean(signed, {n}) : close * {k}',
        "ts_mean(rank(close) * signed + {k}, {n})",
    ]
    return [templates[k % 4].format(n=1 + k % 11, k=k) for k in range(first, first + number)]


@pytest.mark.parametrize("number", slow_except([40, 400], 40))
def test_the_size_that_a_refusal_names_is_enough_for_any_number_of_formulas(engine, number):
    keys = {"universe": "top(volume, 15)", "engine": engine, **KEYS}
    formulas = many_formulas(number)
    with Market(BARS, **keys) as ample, Market(BARS, memory=least_memory(BARS, **keys), **keys) as tight:
        assert tight.score(formulas).equals(ample.score(formulas))
        assert tight.correlate(formulas[:40]).equals(ample.correlate(formulas[:40]))
        assert_same_values(tight.compute(formulas), ample.compute(formulas))


@pytest.mark.slow
@pytest.mark.parametrize("library", ["alpha101", "alpha158", "alpha360"])
def test_the_least_memory_is_enough_for_the_libraries(engine, library):
    bars = pl.concat(pl.from_arrow(table) for _, table in demo.market(symbols=40, days=300))
    bars = bars.with_columns(cap=pl.col("close") * 1e6, industry="sector", subindustry="sector")
    keys = {"include": [library], "labels": {"next": "lead(close, 1) / close"}, "gaps": "skip", "engine": engine}
    with Market(bars, **keys) as ample, Market(bars, memory=least_memory(bars, **keys), **keys) as tight:
        scores = tight.score()
        assert len(scores) > 100 and scores["error"].is_null().all()
        assert scores.equals(ample.score())


def test_a_formula_that_is_too_wide_for_the_memory_fails_alone(engine):
    # Both sums read every term, so all the terms are held until the second sum begins.
    terms = [f"delta(close, {n})" for n in range(1, 50)]
    wide = f"({' + '.join(terms)}) / ({' * '.join(reversed(terms))})"
    keys = {"engine": engine, **KEYS}
    memory = least_memory(BARS, **keys)
    with Market(BARS, memory=memory, **keys) as market:
        scores = market.score([FORMULAS[0], wide, *FORMULAS[1:]])
        assert scores.filter(pl.col("error").is_null()).equals(market.score(FORMULAS))
        message = refusal(market.compute, wide)
    assert_says(scores["error"][2], "more intermediate results at once than the market has memory for")

    more = re.search(r"raise the market's memory by (\S+),", message)[1]
    with Market(BARS, memory=str(parse_size(memory) + parse_size(more)), **keys) as market:
        assert market.score(wide)["error"].is_null().all()


def test_correlate_leaves_room_for_a_wide_formula(engine):
    terms = [f"delta(close, {n})" for n in range(1, 30)]
    wide = f"({' + '.join(terms)}) / ({' + '.join(f'abs({term})' for term in reversed(terms))})"
    formulas = [*(f"close + {k} * signed" for k in range(60)), wide]
    keys = {"engine": engine, **KEYS}
    with Market(BARS, **keys) as market:
        expected = market.correlate(formulas)
    with Market(BARS, memory=str(parse_size(least_memory(BARS, **keys)) + 200_000), **keys) as market:
        assert market.correlate(formulas).equals(expected)


def test_a_formula_past_the_limit_is_not_told_to_add_memory():
    terms = [f"(close + {n})" for n in range(600)]
    with Market(BARS, engine="cpu", memory="1GB", **KEYS) as market:
        message = refusal(market.compute, f"({' + '.join(terms)}) / ({' * '.join(reversed(terms))})")
    assert "limit of 512" in message and "raise" not in message


def test_a_lone_surrogate_is_an_error_in_its_own_row(opened):
    scores = opened.score(["close", "close + \ud800"], label="next")
    assert scores["error"].is_null().to_list() == [True, False]


def test_stray_bars_are_treated_as_by_run_and_by_compute(project, caplog):
    bars = BARS.filter((pl.col("date") != day(30)) | (pl.col("symbol") == "S00"))
    project.bars(bars.to_arrow())
    project.config(labels=LABELS)
    assert_says(refusal(Market, project.file, engine="cpu"), f"{day(30)} has very few bars", "gaps: skip")
    for source in (bars, project.config(**KEYS).file):
        caplog.clear()
        Market(source, engine="cpu").close()
        assert f"{day(30)} has very few bars" in caplog.text


def test_a_closed_market_refuses_and_its_results_stay(any_engine):
    with Market(BARS, engine=any_engine, **KEYS) as market:
        results = [market.compute(FORMULAS), market.score(FORMULAS, daily=True)]
        rows = [result.rows() for result in results]
    market.close()
    for method in (market.compute, market.score, market.correlate):
        assert_says(refusal(method, FORMULAS), "the market is closed")
    with Market(BARS.with_columns(close=1.0), engine=any_engine, **KEYS) as other:
        other.score(FORMULAS)
    assert [result.rows() for result in results] == rows


def test_closing_gives_back_the_memory_without_waiting_for_the_collector(engine):
    def evaluators():
        return sum(type(thing) is ResidentEvaluator for thing in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = evaluators()
        with Market(BARS, engine=engine, **KEYS) as market:
            market.score(["close", "clsoe", "sector + 1"])
        assert evaluators() == before
    finally:
        gc.enable()


def test_threads_may_share_a_market_or_have_their_own(opened, any_engine):
    def work(market, first):
        formulas = many_formulas(2, first)
        return [method(formulas).rows() for method in (market.score, market.compute, market.correlate)]

    with Market(BARS, engine=any_engine, **KEYS) as other, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [opened, other] * 4, range(8)))
    assert results == [work(opened, first) for first in range(8)]


def test_a_generator_of_formulas_may_use_the_market(opened):
    present = (formula for formula in FORMULAS if opened.compute(formula)[formula].count())
    assert opened.score(present).equals(opened.score(FORMULAS))


def interrupt(call, after):
    """Make a call, as if Ctrl-C were pressed on entering a function. Return the exception, or None if the call ends."""
    entered = count()

    def trace(frame, event, argument):
        is_ours = frame.f_globals.get("__name__", "").startswith(("kunbatch.", "contextlib"))
        # Python ignores an exception in a generator that it is discarding.
        if is_ours and not frame.f_code.co_flags & inspect.CO_GENERATOR and next(entered) == after:
            raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(previous)
    return None


@pytest.mark.parametrize(("method", "step"), slow_except([("score", 131), *product(METHODS, [17])], ("score", 131)))
def test_an_interrupted_call_leaves_the_market_right(engine, method, step):
    keys = {"universe": "delta(signed, 1) < 2", "labels": {"next": "lead(signed, 1)"}, "engine": engine, "threads": 1}
    formulas = ["ts_mean(signed, 3)", "rank(delta(signed, 1), by=sector)"]
    with Market(BARS, **keys) as market:
        expected = getattr(market, method)(formulas)
    for after in count(0, step):
        with Market(BARS, **keys) as market:
            call = partial(getattr(market, method), formulas)
            # A notebook keeps the last exception, and with it every frame that the exception passed through.
            error = interrupt(call, after)
            assert call().equals(expected), after
        if not error:
            break
    assert after > 500


def live_nodes():
    gc.collect()
    return sum(isinstance(thing, Node) for thing in gc.get_objects())


@pytest.mark.slow
def test_a_long_search_does_not_pile_up_formulas(engine):
    def search(first):
        formulas = many_formulas(2000, first)
        market.score([*formulas, *(f"{formula} + nothing" for formula in formulas[::10])])
        return live_nodes()

    with Market(BARS, engine=engine, **KEYS) as market:
        before = live_nodes()
        # The market keeps up to 512 terms, each with the few nodes below it.
        assert search(0) - before < 2000
        assert search(2000) - before < 2000


def test_the_import_is_light():
    heavy = {"numpy", "polars", "pandas", "pyarrow", "cupy", "scipy", "yaml"}
    program = f"import sys, kunbatch; kunbatch.Market; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_a_market_needs_no_compiler_and_prints_nothing(project):
    project.bars(BARS.to_arrow())
    project.config(**KEYS)
    program = f"""
import kunbatch
with kunbatch.Market("config.yaml") as market:
    assert market.engine == "polars"
    assert market.score({FORMULAS})["rank_ic"].count() == 6
    assert len(market.compute({FORMULAS})) and len(market.correlate({FORMULAS}))
"""
    environment = os.environ | {"CXX": "no-such-compiler", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", program], cwd=project.folder, env=environment, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
