"""--until, --expect, --dry-run, restate, checks, the calendar, duplicates, and validate --written."""

import json
import shutil
from datetime import datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import assert_says, cli, day, one_symbol, read_folder

pytestmark = pytest.mark.usefixtures("precompiled_operators")


def tree(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(params=["with-state", "state-lost"])
def forget(request):
    return lambda job: job if request.param == "with-state" else shutil.rmtree(job.state) or job


def test_until_gives_what_that_night_would_have(job, any_engine):
    assert job.night("--until", day(50), engine=any_engine)["last_time"] == str(day(50))
    job.deliver(51).assert_as_if_rebuilt(engine=any_engine)
    assert "leave no rows" in job.edit(output={"path": "other"}).refusal("--until", "2020-01-01")


@pytest.mark.parametrize("options", [[], ["--full"]])
def test_an_earlier_until_removes_nothing(done, forget, options):
    before = done.snapshot()
    assert forget(done.deliver(110)).night("--until", day(50), *options)["last_time"] == str(day(99))
    assert done.snapshot() == before


def test_until_does_not_leave_later_rows_stale(done, forget):
    message = forget(done.correct(40)).refusal("--until", day(50), engine="cpu")
    assert_says(message, "stale", "'smooth'", f"'S00' at {day(51)}", str(day(99)))
    assert done.night("--until", day(99))["restated"]
    assert "stale" in done.edit(factors={"other": "close"}).refusal("--until", day(50), "--full", engine="cpu")


def test_until_takes_a_correction_that_affects_no_later_row(job):
    job.edit(factors=["ts_mean(close, 3)"]).night()
    assert job.correct(40).night("--until", day(50))["restated"] == 3
    job.assert_as_if_rebuilt()


def test_expect(done):
    assert_says(done.refusal("--expect", day(100), status=3), "no bars on 2024-05-08", "2024-05-07")
    assert done.night("--expect", day(99))["rows_computed"] == 0
    assert done.deliver(101).night("--expect", day(100))["last_time"] == str(day(100))


def test_a_dry_run_says_what_and_why_and_touches_nothing(job):
    def dry_run(*options):
        before, result = tree(job.folder), cli("run", job.file, "--engine", "cpu", "--dry-run", *options)
        assert result.exit_code == 0 and tree(job.folder) == before
        return result.stdout

    assert_says(dry_run(), "there is no output yet", "would write 5 files, 2024-01.parquet to 2024-05.parquet")
    job.night()
    assert "nothing to do" in dry_run()
    job.correct(70).deliver(101)
    assert_says(dry_run(), "changed, first on 2024-04-08", "from 2024-04-01 to 2024-05-08", "would write 2 files")
    planned, did = job.night("--dry-run"), job.night()
    assert planned["rows_computed"] == 0 < did["rows_computed"]
    assert [planned[key] for key in ("files", "reasons")] == [did[key] for key in ("files", "reasons")]
    job.edit(output={"end": day(70)})
    assert_says(dry_run("--accept-rows"), "now ends on", "would remove 2024-05.parquet")


@pytest.mark.parametrize(("restate", "row", "allowed"), [("5d", 94, True), ("5d", 93, False), ("never", 99, False)])
def test_restate(done, forget, restate, row, allowed):
    forget(done.edit(output={"restate": restate}).deliver(103).correct(row))
    if not allowed:
        assert_says(done.refusal(engine="cpu"), f"restate: {restate}", f"'S00' at {day(row)}", "'mean'", "--full")
    assert done.night(*["--full"] * (not allowed))["restated"]
    done.assert_as_if_rebuilt()


def test_never_restating_still_appends_and_adds_labels_and_factors(job):
    never = {"output": {"restate": "never"}}
    job.edit(**never).night()
    assert job.deliver(110).night()["restated"] == 0
    more = {"mean": "ts_mean(close, 3)", "smooth": "ema(close, 9)", "new": "close"}
    assert job.edit(**never, factors=more, labels={"next": "lead(close, 3)"}).night()["restated"] == 0


def test_min_symbols(job, forget):
    thin = (pc.field("symbol") == "S00") | ~pc.field("date").isin([day(10), day(101)])
    job.edit(checks={"min_symbols": 0.5}, gaps="missing").deliver(100, thin).night()
    message = forget(job).deliver(104, thin).refusal(status=3, engine="cpu")
    assert_says(message, "min_symbols: 0.5", f"{day(101)} has 1 symbols", "nothing was published")
    assert job.night("--full")["last_time"] == str(day(103))


def test_min_symbols_sees_the_time_before_a_new_file(job):
    job.edit(factors=["close"], labels={}, checks={"min_symbols": 0.5}).deliver(93).night()
    job.deliver(94, (pc.field("symbol") == "S00") | (pc.field("date") != day(93)))
    assert "min_symbols" in job.refusal(status=3, engine="cpu")
    assert job.deliver(94).night()["computed_from"] == "2024-05-01"


def test_max_missing(project, any_engine):
    def deliver(*last):
        times = [day(0)] * 5 + [day(1)] * 5
        project.bars(
            pa.table({"date": times, "symbol": list("ABCDE") * 2, "x": [None] * 5 + list(last), "y": [*range(5)] * 2})
        )

    keys = {"factors": {"f": "y", "g": "x"}, "labels": {"l": "lead(x, 1)"}, "checks": {"max_missing": 0.2}}
    deliver(None, None, 1, 1, 1)
    message = project.config(**keys).refusal(status=3, engine=any_engine)
    assert_says(message, "max_missing: 0.2", "'g' is null in 2 of 5 rows", str(day(1)))
    assert not project.out.exists()
    assert project.config(**keys, output={"where": "y > 1"}).night(engine=any_engine)["rows_written"] == 6
    deliver(None, 1, 1, 1, 1)
    assert project.config(**keys).night("--full", engine=any_engine)["rows_written"] == 10


def write_calendar(project, days, name="days.parquet", **columns):
    pq.write_table(pa.table(columns or {"session": days}), project.folder / name)
    return {"calendar": name}


@pytest.mark.parametrize("gaps", ["missing", "skip"])
def test_a_day_of_the_calendar_without_bars_is_a_gap(project, any_engine, gaps):
    # The empty days fill all of February, and the calendar goes on at both ends.
    project.bars(one_symbol(close=[1, 2, 3, *[0] * 29, 4, 5]).filter(pc.field("close") > 0))
    calendar = write_calendar(project, [day(row) for row in range(-5, 50)])
    factors, labels = {"d": "delay(close, 1)", "r": "rank(close)"}, {"l": "fill(lead(close, 1), 0)"}
    project.config(input=calendar, factors=factors, labels=labels, gaps=gaps)
    result = project.run("--chunk-rows", 2, engine=any_engine)
    assert result["d"].to_pylist() == [None, 1, 2, 3 if gaps == "skip" else None, 4]
    assert result["l"].to_pylist() == [2, 3, 0, 5, None]
    assert pq.read_metadata(project.out / "2024-02.parquet").num_rows == 0


def test_an_empty_day_between_intraday_bars_is_as_long_as_the_day_before(project):
    zone = ZoneInfo("America/New_York")
    times = [datetime(2024, 3, date, hour, tzinfo=zone) for date in (8, 12) for hour in (10, 23)]
    project.bars(pa.table({"time": times, "symbol": ["A"] * 4, "x": [1, 2, 3, 4]}))
    calendar = write_calendar(project, None, Date=[20240308, 20240311, 20240312], note=list("abc"))
    result = project.config(input=calendar, factors={"f": "delay(x, 4)"}).run()
    assert result["f"].to_pylist() == [None, None, 1, 2]


def test_the_calendar_decides_holidays_and_stray_bars(job):
    days, holiday = [day(row) for row in range(110) if row != 100], pc.field("date") != day(100)
    job.edit(input=write_calendar(job, days, "bars/days.parquet")).night()
    assert job.night("--expect", day(100), "--until", day(100))["rows_computed"] == 0
    assert "no bars" in job.refusal("--expect", day(101), status=3)
    assert_says(job.deliver(102).refusal(), "2024-05.parquet", "2024-05-08", "no day of `input.calendar`")
    job.deliver(102, holiday).night()

    write_calendar(job, [*days, day(100)], "bars/days.parquet")
    assert "no bars" in job.refusal("--expect", day(100), status=3)
    assert job.night()["reasons"] == ["the input has changed, first on 2024-05-08"]
    job.assert_as_if_rebuilt()


@pytest.mark.parametrize("calendar", ["index", "days"])
def test_a_calendar_among_the_bars_is_input_only_if_it_holds_bars(project, calendar):
    project.bars(one_symbol(close=[1, 2, 3]).drop("symbol"), "index.parquet")
    project.bars(one_symbol(close=[1, 2]).drop("symbol"), "stock.parquet")
    if calendar == "days":
        project.bars(one_symbol(note=[1, 2, 3]).drop("symbol"), "days.parquet")
    project.config(input={"calendar": f"bars/{calendar}.parquet", "symbol_from": "filename"}, factors=["close"])
    assert project.run()["symbol"].to_pylist() == ["index", "stock", "index", "stock", "index"]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"open": [day(0)], "close": [day(0)]}, "no one column of days"),
        ({"date": pa.array([], pa.date32())}, "no rows"),
        ({"date": ["29/01/2024"]}, "'29/01/2024'"),
        ({"date": [day(0), None]}, "null time"),
    ],
)
def test_a_bad_calendar(job, columns, words):
    assert_says(job.edit(input=write_calendar(job, None, **columns)).refusal(), "days.parquet", words)


@pytest.mark.parametrize("options", [[], ["--chunk-rows", 1], ["--memory", "40KB"]])
def test_the_last_duplicate_wins(project, options):
    def bars(*rows):
        return pa.table({"date": [day(row) for row, _ in rows], "symbol": ["A"] * len(rows), "x": [x for _, x in rows]})

    project.bars(bars((1, 1), (2, 2), (3, 3)), "a.parquet")
    project.bars(bars((3, 7), (0, 4), (3, 8), (2, None)), "b.parquet")
    project.bars(bars((1, 9)), "c.parquet")
    paths = {"path": ["bars/c.parquet", "bars"]}
    assert "on_duplicate: last" in project.config(input=paths, factors=["x"]).refusal()
    project.config(input=paths | {"on_duplicate": "last"}, factors=["x"], labels={"l": "lead(x, 1)"})
    assert project.run(*options, engine="cpu")["= x"].to_pylist() == [4, 9, None, 8]


def test_a_correction_file_comes_and_goes(done):
    before = read_folder(done.out)
    done.edit(input={"on_duplicate": "last"}).night()
    path = done.bars(pa.table({"date": [day(96)], "symbol": ["S00"], "close": [5.0]}), "fixes/1.parquet")
    assert done.night()["computed_from"] == "2024-05-01" and not read_folder(done.out).equals(before)
    path.unlink()
    assert done.night()["restated"] and read_folder(done.out).equals(before)


def stored(job, *options, engine="cpu"):
    before, result = tree(job.folder), cli("validate", job.file, "--engine", engine, "--written", "--json", *options)
    validation = json.loads(result.stdout)
    assert tree(job.folder) == before and result.exit_code == (not validation["ok"]) == bool(validation["written"])
    assert result.stderr.count("difference: the stored") == min(10, len(validation["written"]))
    return [(change["kind"], change["file"][:7], change["time"], change["column"]) for change in validation["written"]]


def test_validate_passes_what_was_written_night_by_night(job, engine):
    job.edit(output={"keep": ["sector", "wild"], "where": "close > 50", "start": day(9)}).night(engine=engine)
    job.deliver(102).night(engine=engine)
    assert stored(job, "--chunk-rows", 20, engine=engine) == stored(job, "--start", day(70), "--end", day(95)) == []


def test_validate_finds_one_wrong_bit(done):
    table = pq.ParquetFile(path := done.out / "2024-03.parquet").read()
    values = table["smooth"].to_numpy().copy()
    values.view("int32")[0] ^= 1
    pq.write_table(table.set_column(3, "smooth", pa.array(values, from_pandas=True)), path)
    assert stored(done) == [("factor", "2024-03", "2024-03-01", "smooth")]
    assert stored(done, "--start", "2024-03-02") == []
    assert done.night()["restated"] == 1 and stored(done) == []


def test_validate_finds_what_is_absent_stale_or_left_over(done):
    (done.out / "2024-02.parquet").unlink()
    assert stored(done.deliver(101)) == [
        ("added", "2024-02", "2024-02-01", None),
        ("added", "2024-05", str(day(100)), None),
        ("other", "2024-05", str(day(98)), "next"),
    ]
    done.night()
    assert stored(done.edit(output={"end": day(92)})) == [("dropped", "2024-05", "2024-05-01", None)]
    assert {kind for kind, *_ in stored(done.edit(output={"keep": "volume"}))} == {"columns"}
    shutil.rmtree(done.out)
    assert cli("validate", done.file, "--written").exit_code == 2


def test_a_dry_run_refuses_a_budget_too_small_for_the_labels_look_ahead(project, market):
    project.bars(market)
    options = "--memory", "500KB"
    assert project.config(factors=["close"]).night(*options, "--dry-run")["files"]
    project.config(factors=["close"], labels={"later": "lead(close, 200) / close"})
    for dry_run in ([], ["--dry-run"]):
        assert "does not hold one row" in project.refusal(*options, *dry_run, engine="cpu")
