"""Sparse markets: bands give the values of the full grid on every path, and their size follows the bars."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import assert_bit_identical, cli, compute_in_market, day, read_folder, slow_except, using_operators
from sparse_markets import CONFIGS, LABELS, RECURSIVE, bars_of, churning_mask, sparse_mask, time_of

import kunbatch
from kunbatch.codegen.operator_plan import operator_plan
from kunbatch.config import Overrides
from kunbatch.errors import UserError
from kunbatch.ops.views.rolling import Windows
from kunbatch.pipeline.inputs import open_config
from kunbatch.pipeline.job import scan_job
from kunbatch.pipeline.options import Options, open_engine
from kunbatch.pipeline.stream import open_stream, stream_memory
from kunbatch.util.units import parse_size

MARKET = bars_of(sparse_mask())
# Each config compiles many kernels, so the quick cases share the one that has every formula.
each_config = pytest.mark.parametrize("name", slow_except(CONFIGS, "recursive"))


def in_full_grids(project, engine, *options):
    """Return the output of a run that gives every symbol a lane on every row."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kunbatch.pipeline.arrange.SPARSE_SHARE", 0)
        table = project.run(*options, engine=engine)
    shutil.rmtree(project.out)
    return table


def computed_chunks(project, engine, **options):
    """Stream a project's whole input. Return its chunks, and its last snapshot."""
    job = scan_job(*open_config(project.file, Overrides()), threads=1)
    opened = open_engine(engine, 1)
    with open_stream(job.program, job.dataset.reader, job.read_rows, Options(threads=1, **options), opened) as stream:
        chunks = [computed.chunk for computed in stream]
        snapshot = stream.executor.snapshot()
        return chunks, replace(snapshot, arrays=list(snapshot.arrays))


def cells_in(chunks):
    return sum(band.size for chunk in chunks for band in chunk.bands)


def before(row):
    return pc.field("date") < pa.scalar(time_of(row))


def tight_budget(project):
    """Return a budget that holds the stream's widest row, and little more."""
    job = scan_job(*open_config(project.file, Overrides()), threads=1)
    return 2 * stream_memory(job.program.plan, job.dataset.reader, job.read_rows).total_bytes(1)


def test_a_symbol_that_returns_has_had_rows_all_along(project, any_engine):
    has_bar = np.eye(60, dtype=bool)
    has_bar[[1, 50], 0] = True
    bars = bars_of(has_bar).drop_columns("close")
    bars = bars.append_column("close", pa.array([8.0] * len(bars)))
    formulas = [
        "cumsum(1)",
        "ts_sum(fill(close, 1), 4)",
        "ema(fill(close, 0), 3)",
        "ts_count(close, 50)",
        "ffill(close)",
    ]
    results = project.evaluate(any_engine, bars, formulas, "--chunk-rows", 7, gaps="missing")
    returned = np.flatnonzero(bars["symbol"].to_numpy() == "S00000")[-1]
    assert [results[formula][returned] for formula in formulas] == [51, 11, 4, 2, 8]


@each_config
def test_bands_are_bit_identical_to_full_grids(project, engine, name, seed):
    project.bars(bars_of(sparse_mask(seed=seed), seed))
    project.config(**CONFIGS[name], precision=["float32", "float64"][seed % 2])
    expected = in_full_grids(project, engine)
    chunks, _ = computed_chunks(project, engine)
    assert max(len(chunk.bands) for chunk in chunks) > 2
    for options in ([], ["--chunk-rows", 11 + seed, "--threads", 3], ["--memory", tight_budget(project)]):
        assert_bit_identical(project.run(*options, engine=engine), expected)
    assert_bit_identical(compute_in_market(project, engine), expected)


@pytest.mark.slow
@each_config
def test_precompiled_operators_in_bands_are_bit_identical(project, engine, name):
    project.bars(MARKET)
    config = CONFIGS[name]
    factors = {
        name: formula
        for name, formula in config["factors"].items()
        if operator_plan(project.config(factors=[formula]).program().plan)
    }
    expected = project.config(**config | {"factors": factors}).run(engine=engine)
    assert operator_plan(project.program().plan)
    with using_operators():
        assert_bit_identical(project.run("--chunk-rows", 11, engine=engine), expected)


@each_config
def test_bands_match_the_reference(project, engine, name):
    project.bars(MARKET.filter(before(150)))
    project.config(**CONFIGS[name]).validate(engine, "--chunk-rows", 80, status=0)


@pytest.mark.parametrize("name", slow_except(CONFIGS, "skipping"))
def test_the_reference_gives_the_same_values_in_bands(project, name):
    project.bars(MARKET.filter(before(120)))
    expected = in_full_grids(project.config(**CONFIGS[name]), "polars")
    ours = project.run("--chunk-rows", 50)
    for column in expected.column_names[2:]:
        np.testing.assert_allclose(ours[column].to_numpy(), expected[column].to_numpy(), 1e-5, err_msg=column)


@each_config
def test_appends_are_bit_identical_while_a_market_turns_sparse_and_dense(project, engine, name):
    has_bar = sparse_mask()
    # Each of these stretches is dense by itself. The second follows a sparse one, so some of its symbols lag behind.
    has_bar[:70, :100] = has_bar[300:370, 20:] = True
    bars = bars_of(has_bar)
    project.bars(bars)
    expected = in_full_grids(project.config(**CONFIGS[name]), engine)
    for row in (65, 130, 260, 261, 335, 368, 400):
        project.bars(bars.filter(before(row)))
        summary = project.night(engine=engine)
    assert summary["rows_computed"] < len(bars) / 2
    assert_bit_identical(read_folder(project.out), expected)


@each_config
def test_time_ranges_are_bit_identical(project, in_process, name):
    project.bars(MARKET)
    expected = in_full_grids(project.config(**CONFIGS[name]), "cpu")
    assert project.summary(*in_process(5), engine="cpu")["cluster"]["ranges"] == 5
    assert_bit_identical(read_folder(project.out), expected)


@pytest.mark.parametrize("chunk_rows", slow_except([9, 150], 9))
def test_joins_find_the_same_rows_by_search_as_on_the_grid(project, monkeypatch, chunk_rows):
    rng = np.random.default_rng(0)
    project.bars(MARKET)

    def table(name, **more):
        keys = bars_of(rng.random((400, 150)) < 0.03).select([0, 1])
        columns = {
            name: rng.random(len(keys)),
            **{key: rng.integers(most, size=len(keys)) for key, most in more.items()},
        }
        return project.table(name, keys.to_pydict() | columns)

    joins = [
        {"path": table("exact")},
        {"path": table("recent"), "asof": True, "max_age": "20d"},
        {"path": table("filed", quarter=4), "asof": True, "period": "quarter", "max_age": "90d"},
        {"path": table("paid"), "events": True, "combine": "sum"},
        project.table("strikes", {"symbol": MARKET["symbol"].unique(), "strike": rng.random(150)}),
    ]
    project.config(joins=joins, factors=["exact", "recent", "filed", "paid", "strike"], output={"start": day(30)})
    by_search = project.run("--chunk-rows", chunk_rows)
    assert all(column.null_count < len(column) for column in by_search.columns)
    monkeypatch.setattr("kunbatch.data.read.cell_search.MAX_CELLS_PER_BAR", 1000)
    assert_bit_identical(by_search, project.run())


@pytest.mark.slow
def test_a_long_absence_is_made_up_within_the_budget(project, engine):
    has_bar = np.zeros((1500, 64), bool)
    has_bar[:, 0] = has_bar[:2] = has_bar[-8:] = True
    project.bars(bars_of(has_bar))
    project.config(factors=RECURSIVE, labels=LABELS, gaps="missing", output={"partition": "year"})
    expected = in_full_grids(project, engine)
    budget = 8 * tight_budget(project)
    chunks, _ = computed_chunks(project, engine, memory=budget)
    assert sum(not chunk.rows for chunk in chunks) > 1
    assert max(cells_in([chunk]) for chunk in chunks) < 1500 * 64 / 10
    assert_bit_identical(project.run("--memory", budget, engine=engine), expected)
    assert project.validate(engine, "--memory", 8 * budget, "--start", day(1490), status=0)


@pytest.mark.slow
def test_chunks_without_bars_change_no_output_and_no_report(project, engine):
    has_bar = np.zeros((700, 64), bool)
    has_bar[:, 0] = has_bar[:2] = has_bar[-8:] = True
    has_bar[300:340] = False
    project.bars(bars_of(has_bar))
    project.config(
        input={"calendar": project.table("days", {"date": [day(row) for row in range(700)]})},
        output={"every": "day", "where": "close > 10", "keep": ["sector"], "partition": "year"},
        universe="cumsum(fill(signed, 1)) > 0",
        factors={"f": "ts_sum(rank(ema(fill(close, 0), 50)), 3, min_periods=1)"},
        labels={"y": "lead(fill(close, 0), 2)"},
        checks={"require": {"positive": "fill(f, 1) > 0"}},
    )
    tight = ["--memory", 2 * tight_budget(project)]
    chunks, _ = computed_chunks(project, engine, memory=tight[1], chunk_rows=10)
    assert any(not chunk.rows for chunk in chunks) and any(not chunk.bands for chunk in chunks)

    def scores():
        return cli("report", project.file, "--engine", engine, "--json", "--out", project.folder / "report").stdout

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kunbatch.pipeline.arrange.SPARSE_SHARE", 0)
        expected = project.run(engine=engine)
        expected_scores = json.loads(scores())["scores"]
    assert project.run(*tight, "--chunk-rows", 10, engine=engine).equals(expected)
    assert json.loads(scores())["scores"] == expected_scores
    project.validate(engine, "--written", "--chunk-rows", 25, status=0)


def test_validate_finds_a_wrong_value_in_a_band(project, monkeypatch):
    project.bars(MARKET)
    project.config(factors=["ts_max(fill(close, 0), 3)"], gaps="missing")
    monkeypatch.setattr("kunbatch.ops.views.rolling.Windows.max", Windows.min)
    (in_bands,) = project.validate("cpu", status=1)["differences"]
    monkeypatch.setattr("kunbatch.pipeline.arrange.SPARSE_SHARE", 0)
    (in_grid,) = project.validate("cpu", status=1)["differences"]
    # Bands leave out the rows after a symbol's last bar.
    assert 0 < in_bands.pop("cells") < in_grid.pop("cells")
    assert in_bands == in_grid


@each_config
def test_the_cells_follow_the_bars_of_short_lived_symbols(project, engine, name):
    bars = bars_of(churning_mask(rows=600, listed_per_row=5, life=10))
    project.bars(bars)
    chunks, snapshot = computed_chunks(project.config(**CONFIGS[name]), engine, chunk_rows=200)
    # Each symbol has 3 rows of look-ahead after its 10 bars.
    assert cells_in(chunks) < 1.5 * len(bars)
    assert max(map(len, snapshot.arrays[1:])) <= 16
    assert len(snapshot.symbols) == 3000 if name != "windows" else 600 < len(snapshot.symbols) < 750


@pytest.mark.parametrize(("gaps", "cells_per_bar"), [("skip", 1), ("missing", 5)])
def test_the_cells_follow_the_bars_of_symbols_that_share_no_time(project, engine, gaps, cells_per_bar):
    bars = bars_of(np.tile(np.eye(320, dtype=bool), (8, 1)))
    project.bars(bars)
    chunks, _ = computed_chunks(project.config(factors=["ts_mean(close, 5)"], gaps=gaps), engine)
    assert len(bars) <= cells_in(chunks) <= cells_per_bar * len(bars)


def test_one_busy_symbol_does_not_lengthen_the_lanes_of_the_others(project, engine):
    has_bar = churning_mask(rows=500, listed_per_row=8, life=4)
    has_bar[:, 0] = True
    project.bars(bars_of(has_bar))
    chunks, _ = computed_chunks(project.config(factors=["ts_mean(close, 5)"]), engine)
    assert cells_in(chunks) <= has_bar.sum() + 32 * 500


def test_a_sparse_market_opens_in_less_memory_than_its_grid_would_take(project, engine):
    has_bar = churning_mask(rows=2000, listed_per_row=5, life=4)
    has_bar[-1, :40] = True
    project.bars(bars_of(has_bar))
    project.config(factors=["ts_count(close, 250)"])
    with pytest.raises(UserError, match="does not hold") as refusal:
        kunbatch.Market(project.file, engine=engine, memory="1KB")
    enough = re.search(r"at least (\S+);", refusal.value.hint)[1]
    assert parse_size(enough) < 2000 * 10_000 * 4
    with kunbatch.Market(project.file, engine=engine, memory=enough) as market:
        assert set(market.compute().to_arrow()[2].to_pylist()) <= {0, 1, 2, 3, 4}


def test_the_warning_about_gaps_is_the_same_in_bands(project, monkeypatch):
    project.bars(MARKET)
    project.config(factors=["ts_mean(close, 3)", "ts_mean(close, 2)"], gaps="missing")

    def warning():
        result = cli("run", project.file, "--engine", "cpu", "--full", "--chunk-rows", 37)
        return re.search("gaps blank.*", result.stderr)[0]

    in_bands = warning()
    monkeypatch.setattr("kunbatch.pipeline.arrange.SPARSE_SHARE", 0)
    assert warning() == in_bands
