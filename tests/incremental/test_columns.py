"""An edit computes only the columns that it changes. The job has bars up to row 99, which is 7 May."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import assert_says, cli, computing_again, day, read_folder, slow_except
from nightly import KEYS
from sparse_markets import CONFIGS, WINDOWS, bars_of, sparse_mask, time_of
from strategies import EVERY_OPERATOR

from kunbatch.data.write.file_rows import FileRows
from kunbatch.data.write.reused_columns import ReusedFile
from kunbatch.incremental.compiled_graph import dump_graph, load_graph
from kunbatch.runtime.executor import KernelExecutor

FACTORS = KEYS["factors"]
EDITED = {"factors": FACTORS | {"mean": "ts_mean(close, 9)"}}


@pytest.fixture
def results_computed(monkeypatch):
    """Return a set that collects the number of results of each chunk that any executor computes."""
    counts = set()
    step = KernelExecutor.step

    def counted(executor, chunk):
        results = step(executor, chunk)
        counts.add(len(results.values))
        return results

    monkeypatch.setattr(KernelExecutor, "step", counted)
    return counts


@pytest.mark.parametrize(
    ("keys", "options", "computed"),
    [
        (EDITED, [], ["mean"]),
        ({"factors": {"first": "cumsum(close)"} | FACTORS}, [], ["first"]),
        ({"factors": FACTORS | {"new_input": "ts_max(volume, 40)"}}, [], ["new_input"]),
        ({"labels": {"next": "lead(close, 1)"}}, [], ["next"]),
        ({"factors": {"renamed": FACTORS["mean"], "smooth": FACTORS["smooth"]}}, ["--accept", "mean"], []),
        ({"factors": {"smooth": FACTORS["mean"], "mean": FACTORS["smooth"]}}, [], []),
        ({"factors": {"smooth": FACTORS["smooth"]}}, ["--accept", "mean"], []),
        ({"output": {"keep": "sector", "compression": "zstd"}}, [], []),
        ({"factors": FACTORS | {"f": "size"}, "input": {"columns": {"size": "volume"}}}, [], ["f"]),
    ],
)
def test_only_the_edited_columns_are_computed(job, engine, results_computed, keys, options, computed):
    job.night(engine=engine)
    results_computed.clear()
    assert job.edit(**keys).night("--dry-run", *options, engine=engine)["columns_computed"] == computed
    summary = job.night(*options, engine=engine)
    assert summary["columns_computed"] == computed and results_computed == {len(computed)}
    assert len(summary["reasons"]) == 1 and summary["reasons"][0].startswith("changed since the last run")
    job.assert_as_if_rebuilt(engine=engine)

    # The checkpoints hold the state of the old columns and of the new ones.
    assert job.deliver(101).night(engine=engine)["computed_from"] == "2024-05-01"
    job.assert_as_if_rebuilt(engine=engine)


def test_a_factor_on_a_new_join_is_no_change_of_history(done):
    done.table("sizes", {"symbol": ["S00", "S01"], "size": [1.0, 2.0]})
    summary = done.edit(factors=FACTORS | {"f": "size * close"}, joins=["sizes.parquet"]).night()
    assert (summary["columns_computed"], summary["restated"]) == (["f"], 0)
    done.assert_as_if_rebuilt()


def test_an_edit_that_reads_a_column_otherwise_reuses_nothing_that_changes(done):
    summary = done.edit(input={"missing": {"close": [read_folder(done.folder / "bars")["close"][9].as_py()]}}).night()
    assert summary["restated"] and len(summary["columns_computed"]) == 3
    done.assert_as_if_rebuilt()


def test_a_new_factors_input_is_watched_from_then_on(done):
    done.edit(factors=FACTORS | {"f": "volume"}).night()
    assert done.correct(40, "volume").night()["reasons"] == [f"the input has changed, first on {day(40)}"]
    done.assert_as_if_rebuilt()


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("change", ["new bars", "correction", "lost file"])
def test_an_edit_composes_with_other_changes(done, in_process, results_computed, change, workers):
    match change:
        case "new bars":
            done.deliver(110)
        case "correction":
            done.correct(70)
        case "lost file":
            (done.out / "2024-04.parquet").unlink()
    summary = done.edit(**EDITED).night(*(in_process(workers) if workers else ()))
    assert summary["columns_computed"] == ["mean", "smooth", "next"] and {1, 3} <= results_computed
    # The later rows start from a checkpoint, although `smooth` depends on the whole history.
    assert summary["rows_computed"] < 1.3 * summary["rows_total"]
    done.assert_as_if_rebuilt()
    assert done.deliver(111).night()["computed_from"] == "2024-05-01"
    done.assert_as_if_rebuilt()


def test_a_longer_window_after_a_late_start_reads_more_input(job):
    late = {"labels": {}, "output": {"start": day(70)}}
    job.edit(factors={"short": "ts_mean(close, 3)"}, **late).night()
    summary = job.edit(factors={"short": "ts_mean(close, 3)", "long": "ts_mean(close, 30)"}, **late).night()
    assert (summary["columns_computed"], summary["computed_from"]) == (["long"], str(day(41)))
    job.assert_as_if_rebuilt()
    assert job.correct(50).night()["restated"]
    job.assert_as_if_rebuilt()


def test_rows_that_where_leaves_out_stay_out(job):
    where = {"output": {"where": "close > ts_mean(close, 2)"}}
    job.edit(**where).night("--chunk-rows", 20)
    assert job.edit(**EDITED, **where).night("--chunk-rows", 3)["columns_computed"] == ["mean"]
    job.assert_as_if_rebuilt()


# Each edit compiles all of a config's formulas again, so the quick case has few.
SPARSE_CONFIGS = CONFIGS | {"small": CONFIGS["windows"] | {"factors": {"filled": WINDOWS["filled"]}}}


@pytest.mark.parametrize("name", slow_except(SPARSE_CONFIGS, "small"))
def test_edits_in_a_sparse_market(project, engine, name):
    market = bars_of(sparse_mask())
    config = SPARSE_CONFIGS[name]
    added = [{}, {"short": "ts_sum(fill(close, 0), 3)"}, {"long": "ts_mean(fill(close, 0), 200) + cumsum(1)"}]
    for number, factors in enumerate(added):
        project.config(**config | {"factors": config["factors"] | factors})
        if number:
            assert project.night("--accept", "short", engine=engine)["columns_computed"] == list(factors)
        project.bars(market.filter(pc.field("date") < pa.scalar(time_of(200 + 60 * number))))
        summary = project.night(engine=engine)
        assert number != 1 or summary["rows_computed"] < summary["rows_total"] / 2
        project.assert_as_if_rebuilt(engine=engine)


def test_the_earlier_kernels_may_compute_the_other_columns_again(job, engine, results_computed, monkeypatch):
    where = {"output": {"where": "close > 0"}}
    job.edit(**where).night(engine=engine)
    read_back = set()
    complete = ReusedFile.complete

    def noted(file, table, schema):
        read_back.update(set(schema.names) - set(table.column_names))
        return complete(file, table, schema)

    monkeypatch.setattr(ReusedFile, "complete", noted)
    # After the first edit, only reading supplies `mean`, because the earlier kernels compute its old formula.
    for keys, expected in ((EDITED, set()), ({"factors": EDITED["factors"] | {"f": "volume"}}, {"mean"})):
        results_computed.clear()
        with computing_again():
            assert len(job.edit(**keys, **where).night(engine=engine)["columns_computed"]) == 1
        assert (results_computed, read_back) == ({2, 4}, expected)
        job.assert_as_if_rebuilt(engine=engine)
    assert job.deliver(101).night(engine=engine)["computed_from"] == "2024-05-01"
    job.assert_as_if_rebuilt(engine=engine)


def test_earlier_kernels_with_a_longer_window_than_the_warm_up_are_not_used(job, results_computed):
    late = {"labels": {}, "output": {"start": day(90)}}
    factors = {"short": "ts_mean(close, 3)", "other": "close * 2"}
    job.edit(factors=factors | {"edited": "ts_mean(close, 5000, min_periods=1)"}, **late).night()
    results_computed.clear()
    with computing_again():
        job.edit(factors=factors | {"edited": "close"}, **late).night()
    assert results_computed == {1}
    job.assert_as_if_rebuilt()


def test_a_stored_graph_loads_as_the_same_nodes(project):
    keys = {"labels": {"y": "lead(close, 1)"}, "universe": "sector >> top(close, 7)"}
    roots = project.config(factors=[*EVERY_OPERATOR, 'sector == "a"', "-0.0 * missing"], **keys).program().roots
    assert load_graph(dump_graph(roots)) == roots


@pytest.mark.parametrize("restate", ["all", "999d"])
def test_the_summary_has_each_factors_restated_rows_and_missing_share(job, restate):
    """The writer counts the changes unless `restate` sets a limit, in which case the guards do."""
    job.night()
    before = read_folder(job.out)
    keys = {"factors": FACTORS | {"mean": "where(close > 100, ts_mean(close, 3), missing)"}}
    summary = job.edit(**keys, output={"restate": restate}).night()
    after = read_folder(job.out)
    changed = sum(old != new for old, new in zip(before["mean"].to_pylist(), after["mean"].to_pylist(), strict=True))
    last = after.filter(pc.field("date") == day(99))
    missing = {name: last[name].null_count / len(last) for name in FACTORS}
    assert 0 < changed == summary["restated"] < len(after) and 0 < missing["mean"] < 1
    assert summary["columns"] == [
        {"name": "mean", "restated": changed, "missing": missing["mean"]},
        {"name": "smooth", "restated": 0, "missing": missing["smooth"]},
    ]
    job.file.write_text(job.file.read_text() + "# A remark.\n")
    idle = job.night()
    assert idle["columns"] == [column | {"restated": 0} for column in summary["columns"]]
    assert idle["columns_computed"] == []


def test_the_guards_apply_to_an_edit(done):
    assert_says(done.edit(**EDITED, output={"restate": "never"}).refusal(engine="cpu"), "--accept mean")
    assert_says(done.edit(factors={"other": FACTORS["mean"]}).refusal(engine="cpu"), "--accept mean --accept smooth")
    assert done.edit(**EDITED, output={"restate": "never"}).night("--accept", "mean")["columns_computed"] == ["mean"]


def test_a_file_that_someone_has_changed_is_not_copied_from(done):
    path = done.out / "2024-03.parquet"
    table = pq.ParquetFile(path).read()
    pq.write_table(table.set_column(3, "smooth", pa.array(np.zeros(len(table), np.float32))), path)
    done.edit(**EDITED).night()
    done.assert_as_if_rebuilt()


def test_messages_name_the_computed_columns(done):
    assert "would compute only mean from" in cli("run", done.edit(**EDITED).file, "--dry-run").stdout
    assert "computed only mean" in cli("run", done.file, "--engine", "cpu").stderr


def test_a_restating_run_decodes_only_the_columns_that_differ(job, monkeypatch):
    job.edit(factors={"price": "ema(close, 9)", "size": "ema(volume, 9)"}, labels={}).night()
    shutil.rmtree(job.state)
    decoded = set()
    columns = FileRows.columns
    monkeypatch.setattr(FileRows, "columns", lambda rows, names: decoded.update(names) or columns(rows, names))
    summary = job.correct(0).night()
    assert [bool(entry["restated"]) for entry in summary["columns"]] == [True, False] and decoded == {"price"}
