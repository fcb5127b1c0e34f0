"""What a run recomputes, and what it keeps. Row 93 is 1 May, row 63 is 1 April, and row 32 is 1 March."""

import os
import shutil
import subprocess
import sys
from datetime import time, timedelta
from decimal import Decimal
from pathlib import Path
from time import time_ns

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, assert_says, cli, day, one_symbol, ragged_market, read_folder, slow_case

from kunbatch.data.storage import output_metadata
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.incremental import manifest, store

MAY, APRIL, MARCH = 93, 63, 32


def test_nothing_changed_reads_no_bar_and_opens_no_engine(done, monkeypatch):
    before = done.file_signatures()
    (done.state / "kunbatch-receipt.json").unlink()
    monkeypatch.setattr(FileBatch, "batches", None)
    monkeypatch.setattr("kunbatch.data.storage.parquet_file.opened", None)
    monkeypatch.setattr("kunbatch.pipeline.options.open_engine", None)
    summary = done.night()
    assert (summary["rows_computed"], summary["rows_written"], summary["files"], summary["reasons"]) == (0, 0, [], [])
    assert (summary["rows_total"], summary["last_time"]) == (done.bars_between(0, 100), "2024-05-07")
    assert done.file_signatures() == before and "nothing to do" in cli("run", done.file).stderr


def test_an_append_reads_computes_and_writes_only_its_month(job, engine, monkeypatch):
    job.night(engine=engine)
    before, read, batches = job.file_signatures(), set(), FileBatch.batches

    def noted(file_batch, names):
        read.update(group_run.file.path.name for group_run in file_batch.group_runs)
        return batches(file_batch, names)

    monkeypatch.setattr(FileBatch, "batches", noted)
    summary = job.deliver(101).night(engine=engine)
    assert summary["rows_computed"] == summary["rows_written"] == job.bars_between(MAY, 101)
    assert (summary["reasons"], summary["computed_from"]) == (["new bars from 2024-05-08"], "2024-05-01")
    assert read == set(summary["files"]) == {name for name, _ in job.file_signatures().items() - before.items()}
    assert read == {"2024-05.parquet"}
    job.assert_as_if_rebuilt(engine=engine)


def test_labels_are_filled_in_across_a_month(job):
    def last_of_april():
        return pq.read_table(job.out / "2024-04.parquet", filters=[("symbol", "=", "S00")])["next"][-1].as_py()

    job.deliver(MAY + 1).night()
    assert last_of_april() is None
    summary = job.deliver(MAY + 2).night()
    assert summary["files"] == ["2024-04.parquet", "2024-05.parquet"] and summary["restated"] == 0
    assert last_of_april() is not None
    assert job.deliver(MAY + 3).night()["files"] == ["2024-05.parquet"]


def test_one_big_file_written_again_is_an_append(project):
    market = ragged_market(rows=100, symbols=5)
    project.bars(market.filter(pc.field("date") < day(99)))
    project.config(factors=["cumsum(close)"], output={"keep": ["sector"]}).night()
    # In another order, with other row groups, a new column, and another type for the same numbers.
    shuffled = market.take(np.random.default_rng(0).permutation(len(market))).append_column("more", market["wild"])
    project.bars(shuffled.set_column(2, "close", shuffled["close"].cast(pa.float32())), row_group_size=50)
    assert project.night()["computed_from"] == "2024-05-01"
    project.assert_as_if_rebuilt()


def test_a_touched_file_and_an_unused_column_are_no_change(done, monkeypatch):
    assert done.correct(40, "volume").night()["rows_computed"] == 0
    (done.state / "kunbatch-receipt.json").unlink()
    monkeypatch.setattr(FileBatch, "batches", None)
    assert done.night()["rows_computed"] == 0


def test_a_correction_that_keeps_the_files_size_and_time_is_noticed(project):
    plain = {"compression": "none", "write_statistics": False}
    before = project.bars(one_symbol(close=[1, 2, 3]), **plain).stat()
    project.config(factors=["close"]).night()
    path = project.bars(one_symbol(close=[1, 5, 3]), **plain)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size and project.night()["restated"] == 1


def test_a_fresh_file_time_in_whole_seconds_is_not_trusted(project, monkeypatch):
    """On a file system that counts whole seconds, two writes within one second leave the same file signature."""
    # In the future, so that the file is still fresh however slowly the test runs.
    second = (time_ns() // 10**9 + 100) * 10**9
    real_stat = Path.stat

    def stat_in_whole_seconds(path, **options):
        status = real_stat(path, **options)
        if path.name != "bars.parquet":
            return status
        return os.stat_result(status, {"st_mtime_ns": second, "st_ctime_ns": second})

    monkeypatch.setattr(Path, "stat", stat_in_whole_seconds)
    plain = {"compression": "none", "write_statistics": False}
    size = project.bars(one_symbol(close=[1, 2, 3]), **plain).stat().st_size
    project.config(factors=["close"]).night()
    assert project.bars(one_symbol(close=[1, 5, 3]), **plain).stat().st_size == size
    assert project.night()["restated"] == 1


@pytest.mark.parametrize(
    ("formula", "row", "start"),
    [
        ("ema(close, 9)", MAY + 2, MAY),
        # The label of 30 April reads it.
        ("ema(close, 9)", MAY + 1, APRIL),
        ("ema(close, 9)", MARCH + 9, 0),
        ("ts_mean(close, 3)", MARCH + 9, MARCH - 2),
    ],
)
def test_a_correction_recomputes_from_before_it(job, formula, row, start):
    job.edit(factors=[formula]).night()
    summary = job.correct(row).night()
    assert summary["rows_computed"] == job.bars_between(start, 100) and summary["restated"] > 0
    assert summary["reasons"] == [f"the input has changed, first on {day(row)}"]
    job.assert_as_if_rebuilt()


def test_a_checkpoint_that_has_read_a_corrected_row_for_a_label_is_taken_again(job):
    job.edit(labels={"l": "ema(lead(close, 2), 9)"}).night()
    job.correct(MAY + 1).night()
    assert job.deliver(101).night()["computed_from"] == "2024-05-01"
    job.assert_as_if_rebuilt()


def test_no_checkpoint_is_taken_during_a_warm_up(job):
    job.edit(factors=["ts_mean(close, 40)"], labels={}).night()
    for path in job.state.glob("*.arrays"):
        if "row" in store.load_record(path).header:
            path.unlink()
    # April starts inside May's warm-up.
    assert job.deliver(101).night()["computed_from"] == str(day(MAY - 39))
    job.correct(APRIL + 5).night()
    job.assert_as_if_rebuilt()


def test_a_bar_that_goes_to_another_symbol_is_noticed(project):
    def deliver(symbol):
        project.bars(pa.table({"date": [day(0), day(0), day(1)], "symbol": ["A", "B", symbol], "x": [1, 2, 3]}))

    deliver("A")
    project.config(factors=["x"]).night()
    deliver("B")
    assert project.night("--drop-vanished")["restated"] == 1


def test_files_that_a_correction_does_not_affect_stay_as_they_are(job):
    job.edit(factors=["ts_mean(close, 3)"]).night()
    assert job.correct(MARCH + 9).night()["files"] == ["2024-03.parquet"]


def test_an_old_correction_starts_from_a_sparse_checkpoint(job):
    job.edit(output={"partition": "day"}).night()
    assert [job.correct(row).night()["computed_from"] for row in (92, 80)] == [str(day(88)), str(day(64))]
    job.assert_as_if_rebuilt()


@pytest.mark.parametrize("gaps", ["missing", "skip"])
def test_a_new_symbol_joins_without_a_rebuild(job, engine, gaps):
    job.edit(gaps=gaps).night(engine=engine)
    job.bars(pa.table({"date": [day(99), day(100)], "symbol": ["A first"] * 2, "close": [1.0, 2.0]}), "new.parquet")
    assert job.deliver(101).night(engine=engine)["computed_from"] == "2024-05-01"
    job.assert_as_if_rebuilt(engine=engine)


def test_a_bar_before_the_warm_up_can_list_a_symbol(job):
    job.edit(factors=["ts_sum(1, 5)"], output={"start": day(MAY)})
    job.bars(pa.table({"date": [day(MAY)], "symbol": ["new"], "close": [1.0]}), "new.parquet")
    job.night()
    assert job.correct(5).night()["rows_computed"] == 0
    job.bars(pa.table({"date": [day(5)], "symbol": ["new"], "close": [1.0]}), "older.parquet")
    assert job.night()["restated"] == 1
    job.assert_as_if_rebuilt()


def test_a_removed_bar_recomputes_from_before_it_once_that_is_allowed(done):
    done.deliver(100, (pc.field("date") != day(97)) | (pc.field("symbol") != "S00"))
    assert_says(done.refusal(engine="cpu"), "1 rows", "'S00' at 2024-05-05", "--drop-vanished")
    assert done.night("--drop-vanished")["computed_from"] == "2024-05-01"
    done.assert_as_if_rebuilt()


@pytest.mark.parametrize(
    ("keys", "options", "said"),
    [
        ({"factors": {"mean": "ts_mean(close, n + 1)"}}, [], "factor 'mean'"),
        ({}, ["--set", "n=4"], "factor 'mean'"),
        ({"labels": {"next": "lead(close, 3)"}}, [], "label 'next'"),
        ({"coverage": 1}, [], "factor 'mean'"),
        ({"post": "x + 1"}, [], "factor 'mean'"),
        ({"gaps": "skip"}, [], "`gaps`"),
        ({"precision": "float64"}, [], "`precision`"),
        ({"input": {"columns": {"close": "volume"}}}, [], "`input.columns`"),
        ({"output": {"where": "close > 100"}}, ["--accept-rows"], "`output.where`"),
        ({"output": {"compression": "zstd"}}, [], "`output.compression`"),
        ({"output": {"keep": "volume"}}, [], "the output's columns"),
    ],
)
def test_an_edit_is_noticed(job, keys, options, said):
    base = {"params": {"n": 3}, "factors": {"mean": "ts_mean(close, n)"}}
    job.edit(**base).night()
    summary = job.edit(**base | keys).night(*options)
    assert said in summary["reasons"][0] and len(summary["files"]) == 5
    job.assert_as_if_rebuilt(*options)


def test_another_way_to_say_the_same_is_no_edit(done):
    done.file.write_text(
        "# Remarks.\noutput: {path: ./out/, restate: never}\ninput: bars/*.parquet\ncoverage: 0.50\n"
        "checks: {min_symbols: 0.1}\nlet: {price: CLOSE, unused: volume}\nlabels: {next: 'lead(price,2)'}\n"
        "factors:\n  mean: {formula: 'ts_mean( price, 1 + 2 )', description: words}\n  smooth: ema(close, 9)  # Too.\n"
    )
    assert done.night()["rows_computed"] == 0


def test_a_moved_project_computes_nothing(done, tmp_path_factory):
    shutil.copytree(done.folder, moved := tmp_path_factory.mktemp("moved"), dirs_exist_ok=True)
    assert type(done)(moved).night()["rows_computed"] == 0


def test_the_release_is_its_code(tmp_path):
    copy = shutil.copytree(ROOT / "kunbatch", tmp_path / "kunbatch")

    def release_of_copy():
        script = "from kunbatch.incremental.release import source_hash; print(source_hash())"
        environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)

    seen = {release_of_copy()}
    for path in (min(copy.glob("codegen/include/*.h")), copy / "passes" / "simplify.py"):
        path.write_bytes(path.read_bytes() + b"\n")
        seen.add(release_of_copy())
    assert len(seen) == 3


@pytest.mark.parametrize("change", [(manifest, "source_hash", lambda: "later"), (store, "FORMAT", 2)])
def test_another_releases_state_costs_only_time(done, monkeypatch, change):
    before = done.edit(output={"restate": "never"}).file_signatures()
    monkeypatch.setattr(*change)
    assert done.night()["rows_computed"] == done.bars_between(0, 100) and done.file_signatures() == before
    assert done.night()["rows_computed"] == 0


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1], slow_case(lambda data: b""), slow_case(lambda data: b"[]"), slow_case(lambda data: None)],
)
def test_any_damaged_state_file_costs_only_time(done, damage):
    for number in range(5):
        # The index, the receipt, the manifest and two checkpoints, one each night.
        victim = sorted(done.state.glob("kunbatch-*"), key=lambda path: path.stat().st_size)[number]
        data = damage(victim.read_bytes())
        victim.unlink() if data is None else victim.write_bytes(data)
        assert done.correct(MAY + number, value=5.0).night()["restated"]
        done.assert_as_if_rebuilt()
        done.night("--full")


def test_the_state_holds_no_pickle_and_stays_bounded(project):
    market, sizes = ragged_market(rows=1200, symbols=3), []
    project.config(factors=["ema(close, 9)", "ts_mean(close, 50)"], output={"partition": "day"}).bars(market)
    (project.state / "notes.txt").parent.mkdir()
    (project.state / "notes.txt").write_text("someone else's")
    for row in (*range(60, 75), 200, 600, 1199):
        project.night("--until", day(row))
        sizes.append(len(list(project.state.glob("*.arrays"))))
    assert max(sizes) <= 1 + 8 and (project.state / "notes.txt").exists()
    for path in project.state.glob("*.arrays"):
        with path.open("rb") as file:
            while file.peek(1):
                assert not np.load(file, allow_pickle=False).dtype.hasobject


def test_what_the_polars_engine_wrote_is_not_built_upon(done):
    assert done.night(engine="polars")["rows_written"] == done.bars_between(0, 100)
    assert done.deliver(101).night()["rows_computed"] == done.bars_between(0, 101)
    done.assert_as_if_rebuilt()


@pytest.mark.parametrize(
    "values",
    [
        ["a", "bc", "", "ab", "c"],
        [True, False, True, True, False],
        [Decimal(f"{number}.25") for number in range(5)],
        [time(hour) for hour in range(5)],
        [timedelta(days) for days in range(5)],
        [[1.0], [], [np.nan], [2.0, 3.0], [4.0]],
        [{"a": number} for number in range(5)],
        [2**60 + number for number in range(5)],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_a_kept_column_of_any_type_is_watched(project, values):
    def deliver(kept, **options):
        times = [np.datetime64("2024-01-01T10", "s") + np.timedelta64(8 * row, "h") for row in range(len(kept))]
        project.bars(pa.table({"time": times, "symbol": ["A"] * len(kept), "x": [1] * len(kept), "k": kept}), **options)

    deliver([None, *values, None, None])
    project.config(factors=["x"], output={"keep": "k"}).night("--chunk-rows", 1)
    deliver([None, *values, None, None], row_group_size=3)
    assert project.night()["rows_computed"] == 0
    deliver([None, *values[:3], values[4], values[3], None, None])
    assert project.night()["reasons"] == ["the input has changed, first on 2024-01-02"]
    assert repr(read_folder(project.out)["k"][4].as_py()) == repr(values[4])


@pytest.mark.parametrize("version", range(1, output_metadata.FORMAT + 1))
def test_output_of_each_format_opens_and_is_extended(project, version):
    """Each fixture is as the first release with that format wrote it."""
    shutil.copytree(ROOT / "tests" / "formats" / f"output-{version}", project.folder, dirs_exist_ok=True)
    stored = read_folder(project.out)
    assert pq.read_table(project.out).shape == stored.shape == (12, 6)
    project.bars(pq.read_table(project.folder / "later.parquet"), "later.parquet")
    assert project.night()["restated"] == 0
    extended = read_folder(project.out)
    assert len(extended) == 18 and extended.drop("next")[:12].equals(stored.drop("next"))
    assert extended["next"][:12].null_count < stored["next"].null_count
    project.assert_as_if_rebuilt()
