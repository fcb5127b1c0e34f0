"""No change of the config, and no loss of input, removes anything from the output unless the user accepts it."""

import shutil
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import assert_says, cli, day, read_folder

import kunbatch

pytestmark = pytest.mark.usefixtures("precompiled_operators")

FACTORS = {"level": "close", "mean": "ts_mean(close, 5)"}
KEYS = {"factors": FACTORS, "labels": {"next": "lead(close, 1)"}}


def bars(rows=range(90), **closes):
    """Five symbols, from 29 January to 27 April. `closes` replace those of a symbol on day 40."""
    cells = [(row, symbol) for row in rows for symbol in "ABCDE"]
    close = [(row == 40 and closes.get(symbol)) or 100.0 + row + "ABCDE".index(symbol) for row, symbol in cells]
    keys = {"date": [day(row) for row, _ in cells], "symbol": [symbol for _, symbol in cells]}
    return pa.table(keys | {"close": close, "sector": ["Tech"] * len(cells)})


def by_month(project, folder, table):
    for month in range(1, 5):
        project.table(f"{folder}/{month}", table.filter(pc.month(table["date"]).to_numpy() == month))


@pytest.fixture(params=["with-state", "state-lost"])
def write(request, project):
    """Runs a config on the bars, and then perhaps loses the state."""

    def write(**keys):
        project.config(**KEYS | keys).night()
        if request.param == "state-lost":
            shutil.rmtree(project.state)
        return project

    by_month(project, "bars", bars())
    return write


def refusal(project, *options):
    return project.refusal(*options, engine="cpu")


@pytest.mark.parametrize(
    ("output", "rows", "is_foreseen"),
    [
        ({"start": day(50)}, 250, True),
        ({"start": day(1)}, 5, True),
        ({"end": day(9)}, 400, True),
        ({"mask": 40}, 200, True),
        ({"where": 'sector == "Tehc"'}, 450, False),
        ({"where": 'symbol != "B"', "start": day(50)}, 290, False),
    ],
)
def test_rows_go_only_with_accept_rows(write, output, rows, is_foreseen):
    project = write().config(**KEYS, output=output)
    for options in ([], ["--accept", "*", "--drop-vanished"], *[["--dry-run"]] * is_foreseen):
        assert_says(refusal(project, *options), f"delete {rows} of the 450 rows", "--accept-rows")
    assert project.night("--accept-rows")["restated"] == rows
    assert len(read_folder(project.out)) == 450 - rows


@pytest.mark.parametrize(
    ("keys", "lost"),
    [
        ({"output": {"select": ["level"], "keep": "sector"}}, "mean"),
        ({"factors": {"level": "close"}}, "mean"),
        ({"factors": {"level": "close", "average": "ts_mean(close, 5)"}}, "mean"),
        ({"labels": {}}, "next"),
        ({"output": {}}, "sector"),
    ],
)
def test_columns_go_only_if_they_are_accepted(write, keys, lost):
    kept = {"output": {"keep": "sector"}}
    project = write(**kept).config(**KEYS | kept | keys)
    for options in ([], ["--dry-run"], ["--accept", "level", "--accept-rows", "--drop-vanished"]):
        assert_says(refusal(project, *options), "1 column of 450 rows", f"--accept {lost}")
    project.night("--accept", "level", "--accept", f"{lost[:2].upper()}*")
    assert lost not in read_folder(project.out).column_names
    project.assert_as_if_rebuilt()


def test_a_second_config_is_told_of_the_rows_and_the_columns_at_once(write):
    project = write()
    project.config(input=project.table("other", bars(range(200, 230))), factors={"other": "close"})
    assert "level, mean, next" in refusal(project)
    assert "no longer in the input" in refusal(project, "--accept", "*", "--accept-rows")
    project.config(factors={"level": "close"}, output={"start": day(50)})
    assert_says(refusal(project), "2 columns of 450 rows", "250 of the 450 rows")
    assert project.night("--full")["rows_total"] == 200


def test_two_configs_with_a_state_each_cannot_undo_one_another(project):
    project.bars(bars())
    narrow = {"where": 'symbol == "A"', "state": "narrow.state"}
    project.config(**KEYS, output=narrow).night()
    project.config(**KEYS).night()
    assert "360 of the 450 rows" in refusal(project.config(**KEYS, output=narrow))


def test_editing_and_adding_need_no_flag_until_rows_leave_where(write):
    def config(**factors):
        return KEYS | {"factors": FACTORS | factors, "output": {"where": "cheap"}, "let": {"cheap": "level < 150"}}

    project = write(**config())
    assert project.config(**config(mean="ts_mean(close, 9)", new="-close")).night()["restated"]
    project = write(**config(mean="ts_mean(close, 9)", new="-close"))
    assert "--accept-rows" in refusal(project.config(**config(level="close + 1", new="-close")))


def test_a_corrected_bar_may_leave_where_even_while_another_factor_is_edited(write):
    output = {"where": "level < 1000"}
    project = write(output=output)
    by_month(project, "bars", bars(B=5000.0))
    assert (
        project.config(**KEYS | {"factors": FACTORS | {"mean": "-close"}}, output=output).night()["rows_total"] == 449
    )


def test_accepting_one_thing_lifts_restate_for_that_thing_only(write):
    never = {"restate": "never"}
    project = write(output=never)
    project.config(**KEYS | {"factors": {"level": "-close", "mean": "ts_mean(close, 6)"}}, output=never)
    assert_says(refusal(project), "450 rows in all", "--accept level --accept mean")
    assert_says(refusal(project, "--accept", "level", "--accept-rows"), "'mean'", "430 rows in all")
    project.night("--accept", "level", "--accept", "mean")
    project.config(**KEYS | {"factors": {"level": "-close"}}, output=never | {"start": day(3)})
    assert kunbatch.run(project.file, engine="cpu", accept=["mean"], accept_rows=True).rows_total == 435


@pytest.mark.parametrize(
    "keys", [{"output": {"every": "day"}}, {"input": {"stamp": "start", "session": "10:00-11:30"}}]
)
def test_fewer_intraday_rows_are_the_configs_doing(project, keys):
    times = [datetime(2024, 3, 1, 10) + timedelta(days=row // 3, hours=row % 3) for row in range(9)]
    project.bars({"time": times, "symbol": ["A"] * 9, "close": range(9)})
    project.config(factors=["close"]).night()
    assert "--accept-rows" in refusal(project.config(factors=["close"], **keys), "--drop-vanished")
    assert project.night("--accept-rows")["rows_total"] < 9


@pytest.mark.parametrize("output", [{}, {"mask": 30}, {"start": day(3)}])
def test_a_lost_file_of_bars(write, output):
    project = write(output=output)
    (project.folder / "bars" / "1.parquet").unlink()
    for options in ([], ["--accept", "*", "--accept-rows"]):
        assert_says(refusal(project, *options), "no longer in the input", "--drop-vanished")
    assert project.night("--drop-vanished")["restated"]
    project.assert_as_if_rebuilt()


def test_a_dry_run_foresees_lost_bars(write):
    project = write()
    (project.folder / "bars" / "2.parquet").unlink()
    assert_says(refusal(project, "--dry-run"), "145 rows", "no longer in the input")


@pytest.mark.parametrize(
    ("keys", "lost"),
    [
        ({"factors": {"f": "ema(close, 9)"}, "output": {"start": day(50)}}, 10),
        ({"factors": {"f": "rank(close)"}, "output": {"where": 'symbol != "A"'}}, 10),
        ({"output": {"end": day(50)}}, 51),
    ],
)
def test_the_state_knows_of_one_unwritten_bar_that_is_lost(project, any_engine, keys, lost):
    project.bars(bars())
    project.config(**KEYS | keys).night(engine=any_engine)
    project.bars(bars().filter((pc.field("date") != day(lost)) | (pc.field("symbol") != "A")))
    assert f"has lost 1 bar, first at {day(lost)}" in project.refusal(engine=any_engine)
    assert "will be refused" in cli("run", project.file, "--engine", any_engine, "--dry-run").stderr


def test_bars_that_nothing_stored_depends_on_may_go(write):
    project = write(output={"start": day(50)})
    (project.folder / "bars" / "1.parquet").unlink()
    project.bars(bars(range(33, 64), C=7.0).filter(pc.field("date") < day(63)), "3.parquet")
    assert project.night()["restated"] == 0


def book(rows=range(90)):
    return bars(rows).drop("sector").rename_columns(["date", "symbol", "book"])


@pytest.mark.parametrize(
    "keys",
    [
        {"factors": {"f": "ts_mean(book, 2)"}},
        {"output": {"keep": "book"}},
        {"output": {"where": "book > 0"}},
        {"labels": {"y": "lead(book, 1)"}},
    ],
)
def test_a_lost_file_of_a_joined_table(project, write, in_process, keys):
    by_month(project, "book", book())
    write(joins=["book"], **keys)
    (project.folder / "book" / "2.parquet").unlink()
    assert_says(refusal(project, "--accept", "*", "--accept-rows"), "book", "lost", "--drop-vanished")
    assert "lost" in refusal(project, *in_process(2))
    project.night("--drop-vanished")
    project.assert_as_if_rebuilt()


@pytest.mark.parametrize("kind", ["asof", "events"])
def test_the_state_knows_of_lost_joined_rows_that_leave_no_null(project, kind):
    project.bars(bars())
    project.table("book", book([0, 30, 60]))
    project.config(joins=[{"path": "book.parquet", kind: True}], factors=["fill(book, 0)"]).night()
    project.table("book", book([0, 31, 60]))
    assert project.night()["restated"]
    project.table("book", book([0, 60, 70, 80]))
    assert "book.parquet has lost 5 rows" in refusal(project)


def test_a_value_that_is_corrected_to_null_is_not_lost_input(project, write):
    by_month(project, "book", book())
    write(joins=["book"], factors={"f": "ts_mean(book + close, 3)"}, output={"start": day(9)})
    is_kept = np.arange(450) != 200
    by_month(project, "book", book().set_column(2, "book", pc.if_else(is_kept, book()["book"], None)))
    assert project.night()["restated"] == 3


@pytest.mark.parametrize("position", [0, 2, 3, 6])
def test_a_column_that_a_user_added_is_never_deleted(write, position):
    project = write(output={"keep": "sector"})
    table = pq.ParquetFile(path := project.out / "2024-02.parquet").read()
    pq.write_table(table.add_column(position, "mine", pa.array(range(len(table)))), path)
    for options in ([], ["--full"]):
        assert_says(refusal(project, *options), "2024-02.parquet has columns that kunbatch did not write")
