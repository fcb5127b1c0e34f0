"""What `kunbatch report` reads, says, saves and refuses."""

import json
import os
import shutil
from dataclasses import asdict, replace
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import assert_says, day, one_symbol, one_time, slow_case

import kunbatch
from kunbatch.reporting import scan
from kunbatch.reporting.budget import ScanBudget
from kunbatch.scoring.stream_scorer import ScoringSpec, Trading

pytestmark = pytest.mark.usefixtures("precompiled_operators")

KEYS = {"factors": {"level": "close", "size": "volume"}, "labels": {"y": "lead(signed, 2)"}}


@pytest.fixture
def written(project, market):
    project.bars(market)
    project.config(**KEYS).run()
    return project


def test_the_table(written, reports):
    report, lines = reports.json(), reports.result("--by", "year").stdout.splitlines()
    assert lines[0] == f"{report['rows']:,} rows from 2024-01-29 to 2024-12-23"
    assert_says(lines[2], "y looks 2 rows ahead", f"{report['labels'][0]['rows_without_label']:,} rows")
    for line, score in zip(lines[4:6], report["scores"], strict=True):
        assert line.split()[:2] == [score["factor"], f"{score['rank_ic']:.4f}"]
    assert abs(report["scores"][0]["rank_ic_t"]) > abs(report["scores"][1]["rank_ic_t"])
    assert [line.split()[:2] for line in lines[-2:]] == [line.split()[:2] for line in lines[4:6]]


@pytest.mark.parametrize("partition", [slow_case("day"), "year"])
def test_the_report_is_bit_identical_however_the_output_is_partitioned(
    project, reports, market, small_chunks, engine, partition
):
    project.bars(market)
    project.config(universe="volume > 1e5", **KEYS).run(engine="cpu")
    options = ("--by", "sector", "--trade", "y", "--hold", 3)
    report, daily = reports.saved(*options)
    correlations = pq.read_table(reports.folder / "correlations.parquet")
    project.config(universe="volume > 1e5", output={"partition": partition}, **KEYS)
    project.run("--chunk-rows", 50, engine="cpu")
    small_chunks()
    assert reports.saved(*options, "--threads", 3, "--memory", "200MB", engine=engine) == (report, daily)
    assert pq.read_table(reports.folder / "correlations.parquet") == correlations


def test_figures_that_do_not_fit_in_memory_take_several_passes(project, reports, market, any_engine, monkeypatch):
    project.bars(market.slice(0, 2000))
    factors = {f"f{n}": f"ts_mean(volume, {n})" for n in range(1, 8)}
    project.config(factors=factors, labels=KEYS["labels"], universe="volume > 1e5").run(engine="cpu")
    options = ("--by", "sector", "--trade", "y", "--hold", 4, "--factor", "f[2-6]")
    in_one = reports.saved(*options, engine=any_engine), pq.read_table(reports.folder / "correlations.parquet")
    monkeypatch.setattr(ScanBudget, "factors_per_pass", lambda *_: 3)
    in_three = reports.saved(*options, engine=any_engine), pq.read_table(reports.folder / "correlations.parquet")
    assert in_three == in_one


@pytest.mark.parametrize(("groups", "hold"), [(1, 1), (30, 1), (1, 250), (1000, 20)])
def test_a_pass_and_its_chunks_fit_the_budget(groups, hold):
    size, times, widest = 512 << 20, 2520, 5000
    spec = ScoringSpec("float32", 158, 1, 2, 5, Trading(0, hold), times, widest, widest)
    budget = ScanBudget(size, 16, np.full(times, widest), np.full(times, 1 + groups), range(0, times, 21))
    spec = replace(spec, factors=min(158, budget.factors_per_pass(spec)))
    chunks = budget.chunks(spec)
    figures = 8 * spec.factors * spec.figures * times * (1 + groups)
    values = 5 * 4 * spec.columns * widest * max(map(len, chunks))
    assert figures + spec.factors * spec.state_bytes + values < size
    assert [time for chunk in chunks for time in chunk] == list(range(times))
    assert (spec.factors == 158) == (groups == hold == 1)


def test_the_python_function_returns_the_json(written, reports, any_engine, caplog):
    expected, daily = reports.saved(
        *("--by", "sector", "--trade", "y", "--cost-bps", 2, "--hold", 2, "--factor", "lev*", "--quantiles", 30),
        *("--start", day(3), "--end", day(12), "--lag", 6, "--as-written"),
        engine=any_engine,
    )
    options = {"by": "sector", "trade": "y", "cost_bps": 2, "hold": 2, "factor": "lev*", "quantiles": 30, "lag": 6}
    options |= {"start": day(3), "end": str(day(12)), "as_written": True, "engine": any_engine}
    report = kunbatch.report(written.file, out=written.folder / "again", **options)
    assert isinstance(report, kunbatch.Report) and asdict(report) == expected
    assert report.scores[0].rank_ic_t is None and None in report.groups[0].quantiles
    assert pq.read_table(written.folder / "again" / "daily.parquet") == daily
    assert caplog.messages[-1:] == report.warnings

    elsewhere = {"input": "nowhere", "output": "nothing", **KEYS}
    assert kunbatch.report(elsewhere, input=written.folder / "bars", output=written.out, **options) == report
    for wrong in ({"quantiles": 2.5}, {"hold": 0}, {"cost_bps": "5"}, {"lag": -1}, {"factor": ["level", "x"]}):
        with pytest.raises(kunbatch.UserError, match=next(iter(wrong)).replace("_", "-")):
            kunbatch.report(written.file, **options | wrong)


def test_the_saved_correlations_are_those_of_a_market(project, reports, market, any_engine):
    project.bars(market.filter(pc.less(market["date"], day(100))))
    factors = {"a": "volume", "b": "signed", "c": "-volume", "flat": "1", "half": "signed > 0 ? volume : missing"}
    factors |= {"late": "delay(close, 30)", "few": "signed > 2.5 ? wild : missing"}
    project.config(factors=factors, labels=KEYS["labels"], universe="close > 20").run(engine="cpu")
    reports.saved(engine=any_engine)
    saved = pq.read_table(reports.folder / "correlations.parquet")
    with kunbatch.Market(project.file, engine="cpu") as opened:
        expected = opened.correlate().to_dicts()
    assert saved.to_pylist() == [pytest.approx(pair, abs=1e-12) for pair in expected]
    assert 0 < saved["correlation"].null_count < len(saved) == 21
    assert json.loads(saved.schema.metadata[b"kunbatch-report"])["times"] == 100

    _, daily = reports.saved("--factor", "b")
    assert daily["factor"].unique().to_pylist() == ["b"]
    assert pq.read_table(reports.folder / "correlations.parquet").schema == saved.schema


def test_a_label_from_another_output_has_an_unknown_look_ahead(written, reports):
    joins = [{"path": "out"}]
    written.config(output="second", joins=joins, factors={"x": "volume"}, labels={"z": "lead(y, 1)"}).night()
    report = reports.json()
    assert report["labels"][0]["reach"] == 0
    assert_says(report["warnings"][0], "reads 'y', a label of another output", "--lag")
    assert_says(reports.refusal("--trade", "z"), "one row's return", "reads 'y'", "in this config")


def test_a_universe_is_the_same_whether_the_others_are_written_or_not(project, reports, market, any_engine):
    project.bars(market)
    found = []
    for output in ({}, {"where": "in_universe"}, {"where": "in_universe or fill(signed, 0) > 0"}):
        project.config(universe="top(ts_mean(volume, 5), 10)", output=output, **KEYS).run("--full", engine=any_engine)
        found.append(reports.json("--start", "2024-03-05", engine=any_engine))
    assert found[0]["scores"] == found[1]["scores"] == found[2]["scores"]
    assert found[0]["rows"] > found[2]["rows"] > found[1]["rows"] == found[0]["rows_in_universe"]


def test_the_input_is_read_only_for_what_the_output_lacks(written, reports):
    by_input = reports.json("--by", "sector")
    written.config(output={"keep": ["sector"]}, **KEYS).run()
    shutil.rmtree(written.folder / "bars")
    shutil.rmtree(written.state)
    report = reports.json("--by", "sector")
    assert_says(report["warnings"].pop(), "not checked against its input", "bars")
    assert report == by_input
    assert_says(reports.refusal("--by", "signed"), "bars")


def test_a_factor_as_the_groups(written, reports):
    written.config(factors={"level": "close", "third": "bucket(volume, 3)"}, labels=KEYS["labels"]).run("--full")
    groups = reports.json("--by", "third")["groups"]
    assert [(score["factor"], score["group"]) for score in groups if score["times"]] == [("level", e) for e in "123"]


def test_the_lag_counts_only_the_written_times_that_a_label_spans(written, reports):
    keys = {"factors": KEYS["factors"], "labels": {"y": "lead(signed, 35)"}}
    written.config(**keys).run()
    assert reports.json()["scores"][0]["lag"] == 70
    written.config(output={"where": "cs_min(new_month())", "start": "2024-02-01"}, **keys)
    written.run("--full")
    assert reports.json()["scores"][0]["lag"] == 2


def test_a_row_a_day_of_intraday_bars(project, reports, engine):
    rng, (days, bars, symbols) = np.random.default_rng(0), np.indices((30, 4, 8)).reshape(3, -1)
    times = [datetime(2024, 3, 1, 10) + timedelta(days=int(d), hours=int(b)) for d, b in zip(days, bars, strict=True)]
    table = pa.table({"time": times, "symbol": symbols, "close": rng.random(len(times)), "early": bars < 3})
    # Symbol 0 stops early each day, and is in the universe only then.
    project.bars(table.filter(pa.array((symbols > 0) | (bars < 2))))
    keys = {"factors": {"x": "close"}, "labels": {"y": "lead(close, 8)"}, "universe": "early or close > 0.2"}
    expected = project.config(output={"every": "day", "where": "in_universe"}, **keys).run(engine=engine)
    inside = reports.json(engine=engine)
    project.config(output={"every": "day"}, **keys).run("--full", engine=engine)
    report = reports.json(engine=engine)
    assert (report["rows"], report["rows_in_universe"]) == (240, len(expected))
    assert report["scores"] == inside["scores"] and report["scores"][0]["lag"] == 4


def test_days_are_the_markets(project, reports):
    times = [datetime(2024, 12, 31, 22) + timedelta(hours=3 * row) for row in range(5) for _ in range(4)]
    close = np.random.default_rng(0).random(20)
    project.bars({"time": pa.array(times, pa.timestamp("us", "UTC")), "symbol": list("ABCD") * 5, "close": close})
    project.config(input={"timezone": "America/New_York"}, factors={"x": "close"}, labels={"y": "lead(close, 1)"}).run()
    report, daily = reports.saved("--by", "year")
    assert [(score["group"], score["times"]) for score in report["groups"]] == [("2024", 3), ("2025", 1)]
    assert daily.schema.field(0) == pa.field("time", pa.timestamp("us", "UTC"))
    assert reports.json("--start", "2025-01-01")["rows"] == 8


def test_too_little_to_score(project, reports):
    project.bars(one_symbol(close=range(1, 30)))
    project.config(factors={"x": "close"}, labels={"y": "lead(close, 1)"}).run()
    (score,) = reports.saved()[0]["scores"]
    assert (score["times"], score["rank_ic"], score["rank_ic_t"], score["significant"]) == (0, None, None, False)
    assert "needs 3 symbols" in reports.result().stdout


def test_too_few_times_for_a_t(written, reports):
    (score, _) = reports.json("--end", day(8))["scores"]
    assert score["rank_ic"] and score["rank_ic_t"] is None
    assert "too few times" in reports.result("--end", day(8)).stdout


def test_a_label_that_is_an_input_column_needs_a_lag(written, reports):
    written.config(factors=KEYS["factors"], labels={"y": "signed"}).run()
    assert_says(reports.result().stderr, "warning: label 'y'", "--lag")
    assert "warning" not in reports.result("--lag", 10).stderr


def test_nothing_to_score(project, reports, market):
    project.bars(market)
    project.config(factors=KEYS["factors"])
    assert_says(reports.refusal(), "nothing is written", "kunbatch run")
    project.run()
    assert_says(reports.refusal(), "no label", "labels: {")
    project.config(labels=KEYS["labels"]).run("--full")
    assert_says(reports.refusal(), "no factor")
    project.config(universe="close < 0", **KEYS).run()
    assert_says(reports.refusal(), "no written row is in the universe")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--by", "sectr"], ["'sectr'", "did you mean 'sector'"]),
        (["--by", "Symbol"], ["key column"]),
        (["--by", "size"], ["limit of 1,000", "bucket(size, 5)"]),
        (["--by", ""], ["--by"]),
        (["--by", "year", "--by", "sector"], ["give it once"]),
        (["--start", "2030-01-01"], ["no rows between", "2024-01 to 2024-12"]),
        (["--start", "2024-03-09", "--end", "2024-03-02"], ["no rows between"]),
        (["--memory", "1MB"], ["raise --memory"]),
        (["--quantiles", "1"], ["--quantiles", "from 2 to 100"]),
        (["--factor", "levle"], ["--factor 'levle' matches no", "did you mean 'level'"]),
        (["--factor", "y"], ["--factor 'y' matches no", "level, size"]),
        (["--trade", "level"], ["unknown label 'level'", "the config has y"]),
        (["--trade", ""], ["unknown label ''"]),
        (["--trade", "y", "--hold", "0"], ["--hold", "from 1"]),
        (["--trade", "y", "--cost-bps", "-1"], ["--cost-bps", "from 0"]),
        (["--trade", "y", "--cost-bps", "nan"], ["--cost-bps"]),
        (["--hold", "5"], ["add --trade"]),
    ],
)
def test_bad_options(written, reports, options, words):
    assert_says(reports.refusal("--out", reports.folder, *options), *words)
    assert not [*reports.folder.glob("*")]


def test_bars_that_have_left_the_input(written, reports, market):
    written.bars(market.slice(1))
    assert_says(reports.refusal("--by", "sector", "--as-written"), "'S00' at 2024-01-29", "no bar")


def test_an_output_that_changes_meanwhile(written, reports, monkeypatch):
    scores = scan.OutputScan.scores
    monkeypatch.setattr(
        scan.OutputScan, "scores", lambda *args: os.utime(written.out / "2024-02.parquet", (1, 1)) or scores(*args)
    )
    assert_says(reports.refusal(status=3), "changed during the report")


def test_saving_replaces_only_an_earlier_report(written, reports):
    _, daily = reports.saved()
    assert json.loads(daily.schema.metadata[b"kunbatch-report"])["format"] == 1
    assert len(reports.saved("--end", day(9))[1]) == 20
    before = {path.name: path.read_bytes() for path in reports.folder.iterdir()}
    reports.refusal("--out", reports.folder, "--start", "2030-01-01")
    assert {path.name: path.read_bytes() for path in reports.folder.iterdir()} == before

    (reports.folder / "report.html").write_text("mine")
    assert_says(reports.refusal("--out", reports.folder), "report.html is not from a kunbatch report")
    (reports.folder / "report.html").unlink()
    for name in ("correlations.parquet", "daily.parquet"):
        pq.write_table(one_time(close=[1]), reports.folder / name)
        assert_says(reports.refusal("--out", reports.folder), f"{name} is not from a kunbatch report")
    assert_says(reports.refusal("--out", written.file), "is a file")


@pytest.mark.parametrize("bars", ["bars", "bars/**/*.parquet", "b*"])
def test_saving_cannot_spoil_the_next_run(written, reports, bars):
    written.config(input=bars, **KEYS)
    assert_says(reports.refusal("--out", written.out / "report"), "inside the output")
    assert_says(reports.refusal("--out", written.folder / "bars" / "report"), "inside the input")
    reports.result("--out", written.folder / "bars" / "_report")
    assert written.night(engine="polars")["restated"] == 0


def test_a_time_column_named_like_a_figure(project, reports):
    project.bars(one_time(a=[1, 2, 3]).rename_columns(["Label", "symbol", "a"]))
    project.config(input={"time": "Label"}, factors={"x": "a"}, labels={"y": "-a"}).run()
    assert reports.saved()[1].select(["time", "label", "rank_ic"]).to_pylist() == [
        {"time": day(0), "label": "y", "rank_ic": -1}
    ]


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        (pa.array([10, 9, None]), ["9", "10"]),
        (pa.array(np.array([-0.0, 0, np.nan], np.float16)), ["0"]),
        (pa.array([True, False, True]), ["false", "true"]),
        (pa.array(["b", "a", "b"]).dictionary_encode(), ["a", "b"]),
        (pa.array([b"\xc8", b"\xc9", b"a"]), ["a", "\\xc8", "\\xc9"]),
        (pa.array([day(1), day(0), None]), ["2024-01-29", "2024-01-30"]),
        (pa.array([[1], [2], [3]]), "holds list"),
        (pa.array([bytes(16)] * 3, pa.uuid()), "holds extension"),
        (pa.nulls(3, pa.string()), "missing in every row"),
    ],
)
def test_groups_of_any_type(project, reports, keys, names):
    project.bars(one_time(a=[1, 2, 3], key=keys))
    project.config(factors={"x": "a"}, labels={"y": "a"}).run()
    if isinstance(names, str):
        assert names in reports.refusal("--by", "key")
    else:
        assert [score["group"] for score in reports.saved("--by", "key")[0]["groups"]] == names
