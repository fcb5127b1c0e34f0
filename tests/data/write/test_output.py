"""The output folder: its files, rows and metadata, and what happens when writing fails."""

import errno
import json
from pathlib import Path

import polars as pl
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import day, one_symbol, ragged_market, read_folder

from kunbatch.data.write.output_folder import OutputFolder

pytestmark = pytest.mark.usefixtures("precompiled_operators")

BARS = ragged_market(rows=40, symbols=5)
FACTORS = {"f": "ts_mean(close, 3)", "g": "1 / signed"}


@pytest.fixture(autouse=True)
def config(project):
    project.bars(BARS)
    project.config(factors=FACTORS)


def footer(path):
    return json.loads(pq.read_metadata(path).metadata[b"kunbatch"])


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_one_sorted_row_per_bar_with_nulls_for_missing(project, any_engine, precision):
    project.config(factors=FACTORS, precision=precision, output={"keep": ["wild", "date"]})
    result = project.run("--chunk-rows", 9, engine=any_engine)
    assert result.column_names == ["date", "symbol", "wild", "f", "g"]
    assert result.select([0, 1, 2]).equals(BARS.select(["date", "symbol", "wild"]))
    assert result["g"].type == precision and result["g"].null_count and pc.all(pc.is_finite(result["g"])).as_py()
    assert pl.read_parquet(project.out).shape == pq.read_table(project.out).shape == result.shape


def test_a_new_partition_replaces_the_old_files(project):
    whole = project.run()
    assert sorted(path.name for path in project.out.iterdir()) == [f"2024-0{month}.parquet" for month in (1, 2, 3)]
    for partition, first, count in (("day", "2024-01-29.parquet", 40), ("year", "2024.parquet", 1)):
        assert project.config(factors=FACTORS, output={"partition": partition}).run().equals(whole)
        assert (min(project.snapshot()), len(project.snapshot())) == (first, count)


@pytest.mark.parametrize("compression", ["none", "snappy", "lz4", "zstd"])
def test_compression(project, compression):
    whole = project.run()
    assert project.config(factors=FACTORS, output={"compression": compression}).run().equals(whole)
    codec = pq.read_metadata(project.out / "2024-02.parquet").row_group(0).column(2).compression
    assert codec == compression.replace("none", "uncompressed").upper()


def test_start_end_and_mask_leave_out_rows_and_change_none(project):
    whole = project.run()
    for output, first, last in (({"start": day(5), "end": day(33)}, 5, 33), ({"mask": 9, "start": day(5)}, 9, 39)):
        expected = whole.filter((pc.field("date") >= day(first)) & (pc.field("date") <= day(last)))
        assert project.config(factors=FACTORS, output=output).run("--accept-rows").equals(expected)


def test_the_summary_counts_restated_rows(project):
    project.bars(one_symbol(close=[1, 2, 3, 4, 5, 6], signed=[1] * 6))
    assert project.summary() | {"seconds": 0, "seconds_by_phase": {}} == {
        **{"engine": "polars", "rows_written": 6, "rows_computed": 6, "factors": 2, "seconds": 0},
        **{"last_time": "2024-02-03", "restated": 0, "kernels_compiled": 0, "seconds_by_phase": {}},
        **{"rows_total": 6, "files": ["2024-01.parquet", "2024-02.parquet"], "files_removed": [], "cluster": None},
        **{"computed_from": "2024-01-29", "reasons": ["the polars engine recomputes everything"], "joins": []},
        "columns_computed": ["f", "g"],
        "columns": [{"name": name, "restated": 0, "missing": 0} for name in "fg"],
    }
    project.bars(one_symbol(close=[1, 9, 3, 4, 5, 6, 7], signed=[1] * 7))
    assert [project.summary()["restated"] for _ in range(2)] == [2, 0]


def test_rows_whose_input_has_vanished_are_only_dropped_by_full(project):
    project.run()
    later = BARS.filter(pc.field("date") >= day(3))
    project.bars(later)
    message = project.refusal()
    assert "no longer in the input" in message and "2024-01-29" in message and "--full" in message
    assert len(project.run("--full")) == len(later) and "2024-01.parquet" not in project.snapshot()


def test_where_picks_the_rows_and_what_it_leaves_out_has_not_vanished(project, any_engine):
    whole = project.config(factors=FACTORS, output={"keep": "signed"}).run(engine=any_engine)
    for where, kept in (("signed > 0", pc.field("signed") > 0), ("signed", pc.field("signed") != 0), ("missing", None)):
        project.config(factors=FACTORS, output={"keep": "signed", "where": where})
        summary = project.summary("--accept-rows", "--chunk-rows", 9, engine=any_engine)
        expected = whole.slice(0, 0) if kept is None else whole.filter(kept)
        assert read_folder(project.out).equals(expected) and summary["rows_written"] == len(expected)
    assert pl.read_parquet(project.out).shape == (0, 5)

    assert len(project.config(factors=FACTORS, output={"where": "close > 0"}).run("--full", engine=any_engine)) > 0
    project.bars(BARS.slice(1))
    assert "no longer in the input" in project.refusal(engine=any_engine)


def test_the_footer_holds_formulas_that_give_the_same_output(project):
    factors = {"m{d}": {"formula": "f(close, d)", "for": {"d": [2, 3]}}, "unwritten": "close * k", "h": "unwritten + 1"}
    keys = {"params": {"k": 1}, "let": {"f(x, n)": "ts_sum(x, n)"}, "output": {"select": ["m*", "h"]}}
    keys |= {"gaps": "skip", "universe": "volume > k", "post": "rank(x)", "labels": {"y": "lead(h, 1)"}}
    factors["h"] = {"formula": factors["h"], "post": "none"}
    whole = project.config(factors=factors, coverage=0.5, **keys).run("--set", "k=3")
    said = footer(project.out / "2024-02.parquet")
    assert said["format"] == 1
    sections = {key: said[key] for key in said.keys() - {"format", "version", "partition", "columns"}}
    assert project.config(**sections).run().equals(whole)


def test_output_of_a_later_format_is_not_touched(project):
    project.out.mkdir()
    pq.write_table(BARS.replace_schema_metadata({"kunbatch": '{"format": 2}'}), project.out / "2024-01.parquet")
    assert "format 2" in project.refusal("--full")


@pytest.mark.parametrize("name", ["2024-02.parquet", "mine.parquet", "prices.csv", "a.jsonl", "old/2023-01.parquet"])
def test_a_folder_with_other_peoples_data_is_refused(project, name):
    path = project.out / name
    path.parent.mkdir(parents=True)
    pq.write_table(BARS, path)
    assert name in project.refusal("--full") and path.exists()


def test_a_copy_of_an_output_file_is_not_taken_for_output(project):
    project.run()
    (project.out / "backup.parquet").write_bytes((project.out / "2024-02.parquet").read_bytes())
    assert "backup.parquet" in project.refusal("--full")


def test_a_locked_output_means_retry_later(project):
    with OutputFolder(project.out, project.folder / "out.state").locked():
        assert "another run" in project.refusal(status=3)
    assert project.summary()["rows_written"] == len(BARS)


def test_a_full_disk_leaves_the_earlier_output_and_nothing_staged(project, monkeypatch):
    project.run()
    write_table = pq.ParquetWriter.write_table

    def until_march(writer, table):
        if table["date"][0].as_py().month == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_table(writer, table)

    monkeypatch.setattr(pq.ParquetWriter, "write_table", until_march)
    assert "No space left" in project.config(factors={"other": "close"}).refusal("--full", "--chunk-rows", 4, status=4)
    assert not list(project.folder.glob("out.state/**/*.parquet"))


def test_the_output_may_be_a_mount_point(project, monkeypatch):
    replace = Path.replace

    def within_one_folder(path, target):
        if path.parent != target.parent == project.out:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", within_one_folder)
    assert len(project.run()) == len(BARS) and len(list(project.out.iterdir())) == 3
