"""A market's input is opened, guarded and read as `run` would do it, from files or from tables in memory."""

import shutil
import sys
from datetime import UTC, datetime, timedelta
from subprocess import run

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import assert_says, day, one_symbol, ragged_market

from kunbatch import ops
from kunbatch.commands.dataframes import joins_to_arrow, to_arrow
from kunbatch.config import Overrides, Text
from kunbatch.errors import BusyError, UserError
from kunbatch.ir.analysis import topological
from kunbatch.market.market_data import MarketData
from kunbatch.market.opening import open_files, open_frame
from kunbatch.pipeline.options import Options

BARS = ragged_market(rows=70, symbols=9).drop_columns("wild")
CLOSE = ops.column(column="close")


class Opened:
    """A market's data, with the warnings that opening gave."""

    def __init__(self, opened, **options):
        self.warnings = []
        self.warn = self.warnings.append
        self.resolver = opened.resolver
        self.data = MarketData(opened, Options(threads=2, **options), self)

    def check(self, formula):
        factor = self.resolver.factor("f", Text.from_option("f", formula))
        self.data.check(factor, topological([factor.node]))

    def refusal(self, formula):
        with pytest.raises(UserError) as caught:
            self.check(formula)
        return caught.value

    def numeric_names(self):
        return [node.attributes["column"] for node in self.data.numeric_inputs()]

    def table(self, nodes=None):
        """Return the keys and the values of these inputs, or of all the numeric ones."""
        nodes = self.data.numeric_inputs() if nodes is None else nodes
        chunk = self.data.read(nodes)
        grid = self.data.dataset.grid
        rows, symbols = np.divmod(chunk.cells, chunk.symbols)
        values = [pa.array(column, from_pandas=True) for column in chunk.values]
        names = ["date", "symbol", *map(repr, nodes)]
        return pa.table([grid.times.take(rows), grid.symbols.take(symbols), *values], names)


def from_files(project, chunk_rows=None, **keys):
    return Opened(open_files(project.config(**keys).file, Overrides()), chunk_rows=chunk_rows)


def from_frame(table, **keys):
    return Opened(open_frame(table, keys, 2))


def shuffled(table):
    return table.take(np.random.default_rng(0).permutation(len(table)))


def assert_same_rows(ours, theirs):
    assert [column.to_pylist() for column in ours.columns] == [column.to_pylist() for column in theirs.columns]


def assert_refused_as_by_run(project, error, formula, **keys):
    factors = {**keys.pop("factors", {}), "f": formula}
    said = project.config(factors=factors, **keys).refusal()
    assert_says(said, *(text.replace(f"{project.folder}/", "") for text in (error.message, error.hint)))


def write_bars(project, layout):
    if layout == "by symbol":
        for symbol in BARS["symbol"].unique().to_pylist():
            project.bars(BARS.filter(pc.field("symbol") == symbol), f"{symbol}.parquet")
    else:
        project.bars(shuffled(BARS) if layout == "unsorted" else BARS, row_group_size=100)


@pytest.mark.parametrize("layout", ["sorted", "unsorted", "by symbol"])
@pytest.mark.parametrize("keeps_files", [False, True])
def test_values_are_those_of_run(project, layout, keeps_files):
    write_bars(project, layout)
    caps = project.table("caps", {"date": [day(3), day(40)], "symbol": ["S00", "S01"], "cap": [1.1, 2.2]})
    joins = {"path": caps, "asof": True}
    expected = project.config(joins=joins, factors=["close", "volume", "signed", "cap", 'sector == "a"']).run()

    market = from_files(project, chunk_rows=16, joins=joins)
    assert market.data.file_bytes == sum(
        path.stat().st_size for path in [*project.folder.glob("bars/*"), project.folder / caps]
    )
    if keeps_files:
        market.data.keep_files()
        shutil.rmtree(project.folder / "bars")
        (project.folder / caps).write_bytes(b"no longer Parquet")
    assert market.numeric_names() == ["close", "volume", "signed", "cap"]
    assert_same_rows(market.table(), expected.select(range(6)))
    assert_same_rows(market.table([ops.column(column="sector", equals="a")]), expected.select([0, 1, 6]))
    assert_same_rows(market.table([ops.column(column="cap")]), expected.select([0, 1, 5]))
    assert_same_rows(market.table([]), expected.select([0, 1]))


@pytest.mark.parametrize("gaps", ["missing", "skip"])
def test_the_chunk_is_the_whole_market_whatever_the_output_and_the_labels(project, gaps):
    project.bars(BARS)
    output = {"start": str(day(10)), "keep": ["sector"]}
    market = from_files(project, chunk_rows=7, gaps=gaps, labels={"y": "lead(close, 5)"}, output=output)
    chunk = market.data.read([CLOSE])
    grid = market.data.dataset.grid
    assert (chunk.start, chunk.rows, chunk.look_ahead, chunk.kept, chunk.bars) == (0, 70, 0, (), len(BARS))
    assert len(chunk.times) == len(chunk.days) == 70 and chunk.skips_gaps == (gaps == "skip")
    assert (chunk.bands[0].history == (0 if gaps == "skip" else -grid.first_rows)).all()
    assert market.data.output.rows == range(10, 70)


def test_a_kept_file_may_have_several_row_group_runs_and_days_without_bars(project, monkeypatch):
    monkeypatch.setattr("kunbatch.data.storage.parquet_file.GROUP_RUN_ROWS", 1)
    path = project.bars({"date": [day(0), day(2), day(3)], "A": [1.0, 2.0, 3.0]}, row_group_size=1)
    calendar = project.table("days", {"date": [day(row) for row in range(6)]})
    market = from_files(project, chunk_rows=1, input={"wide": "close", "calendar": calendar})
    market.data.keep_files()
    path.unlink()
    chunk = market.data.read([CLOSE, ops.column(column="close", codes=True)])
    assert (chunk.rows, chunk.cells.tolist(), chunk.values[0].tolist()) == (4, [0, 2, 3], [1, 2, 3])


def test_a_config_needs_no_output_and_no_factors_and_nothing_is_written(project):
    path = project.bars(BARS)
    market = Opened(open_files({"input": str(path), "precision": "float64"}, Overrides()))
    assert market.table([CLOSE])["close"].equals(BARS["close"])
    assert market.data.output.rows == range(70) and market.data.output.computed == []
    assert [entry.name for entry in project.folder.iterdir()] == ["bars"]


def test_codes_digits_and_text_are_read_from_an_unsorted_frame():
    bars = {"date": [day(1), day(0), day(0), day(0)], "symbol": list("ACBA")}
    columns = {"sector": [None, "x", "y", "x"], "id": [7, (1 << 21) + 5, 3, None], "size": ["1.5", "", "2", "3"]}
    market = from_frame(pa.table(bars | columns))
    nodes = [ops.column(column="sector", codes=True), ops.column(column="id", digit=1), ops.column(column="size")]
    codes, digits, sizes = (column.to_pylist() for column in market.table(nodes).columns[2:])
    assert codes[0] == codes[2] != codes[1] and codes[3] is None
    assert (digits, sizes) == ([None, 0, 1, 0], [3, 2, None, 1.5])
    assert market.numeric_names() == ["id"] and market.data.file_bytes == 0


@pytest.mark.parametrize("layout", ["sorted", "by symbol"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_file_that_changes_before_it_is_kept_or_read_is_refused(project, layout, is_deleted):
    write_bars(project, layout)
    market = from_files(project)
    path = max(project.folder.glob("bars/*"))
    contents = path.read_bytes()
    path.unlink()
    if not is_deleted:
        path.write_bytes(contents)
    for step in (market.data.keep_files, market.table):
        with pytest.raises(BusyError, match="changed during the run"):
            step()


def minute_bars(**columns):
    times = [datetime(2024, 1, 2, 9, 31) + timedelta(minutes=minute) for minute in range(10)]
    return pa.table({"date": times, "symbol": ["A"] * 10, "close": np.arange(10.0), **columns})


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (shuffled(BARS), {}),
        (pa.concat_tables([BARS[200:], BARS[:200]]), {"where": "close > 50", "missing": [0]}),
        (pa.table({"date": [day(1), day(0)], "A": [1.0, None], "B": [2.0, 3.0]}), {"wide": "close"}),
        (shuffled(minute_bars(volume=range(10))), {"resample": "5m", "stamp": "end", "session": "09:32-09:39"}),
    ],
)
def test_a_frame_is_read_as_the_same_table_in_a_file(project, table, settings):
    project.bars(table)
    market = from_frame(table, input=settings)
    market.data.keep_files()
    assert_same_rows(market.table(), from_files(project, input=settings).table())


FACTS = {"date": [day(9), day(2), day(5)], "symbol": ["S00", "S00", "S01"], "x": [1.0, 2.0, 3.0]}


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        (FACTS, {}),
        (FACTS, {"asof": True, "lag": "2d", "max_age": "20d"}),
        (FACTS, {"events": True, "columns": {"y": "x"}}),
        (FACTS, {"asof": True, "where": "x > 1", "missing": [3]}),
        (FACTS | {"quarter": [1, 2, 1]}, {"asof": True, "period": "quarter"}),
        (FACTS | {"symbol": pa.array(FACTS["symbol"]).dictionary_encode()}, {"asof": True}),
        (FACTS | {"symbol": ["S02", "S00", "S01"]}, {"time": "none"}),
        ({"date": FACTS["date"], "x": FACTS["x"]}, {"asof": True}),
        ({"date": [day(4), day(2)], "S00": [1.0, 2.0], "S01": [None, 3.0]}, {"wide": "x", "asof": True}),
    ],
)
def test_a_joined_frame_is_read_as_the_same_table_in_a_file(project, columns, settings):
    project.bars(BARS)
    path = project.table("facts", columns)
    expected = from_files(project, joins={"path": path, **settings}).table()
    assert expected.column(-1).null_count < len(expected)
    for given in (pa.table(columns), pl.from_arrow(pa.table(columns)), pa.table(columns).to_pandas()):
        joins = joins_to_arrow([{"path": given, **settings}])
        assert_same_rows(from_frame(shuffled(BARS), joins=joins).table(), expected)
    market = from_frame(BARS, joins={"path": str(project.folder / path), **settings})
    market.data.keep_files()
    (project.folder / path).unlink()
    assert_same_rows(market.table(), expected)


def test_a_join_may_be_a_bare_frame_or_several_frames(project):
    facts = pa.table(FACTS)
    expected = from_frame(BARS, joins=facts).table()
    assert_same_rows(from_frame(BARS, joins={"path": [facts[:1], facts[1:]]}).table(), expected)
    joins = joins_to_arrow(pd.DataFrame(FACTS).set_index(["date", "symbol"]))
    assert_same_rows(Opened(open_files({"input": project.bars(BARS), "joins": joins}, Overrides())).table(), expected)


def test_a_wrong_type_of_frame_is_named():
    with pytest.raises(TypeError, match=r"^Market\(\) takes a polars"):
        to_arrow([], is_wide=False, taker="Market()")
    with pytest.raises(TypeError, match=r"`joins` takes a polars .* collect\(\) it first"):
        joins_to_arrow([{"path": pl.DataFrame(FACTS).lazy()}])


def test_errors_name_the_joined_frame():
    with pytest.raises(UserError, match="no rows at all in frame 2 in `joins`"):
        from_frame(BARS, joins=[pa.table(FACTS), pa.table(FACTS)[:0]])


def test_a_join_that_matches_no_bar_is_refused_by_every_read(project):
    project.bars(BARS)
    joins = project.table("facts", FACTS | {"symbol": ["x", "y", "z"]})
    market = from_files(project, joins=joins)
    for _ in range(2):
        with pytest.raises(UserError, match="matches no bar") as caught:
            market.data.read([])
    assert_refused_as_by_run(project, caught.value, "close", joins=joins)


def test_a_column_that_cannot_be_read_fails_only_the_formulas_that_use_it(project):
    project.bars(minute_bars(trades=range(10), open=["n/a"] * 10))
    settings = {"resample": "5m", "stamp": "end"}
    market = from_files(project, input=settings)
    assert market.numeric_names() == ["close"] and market.table()["close"].to_pylist() == [4, 9]
    market.check("close + rank(close, by=trades)")
    assert_refused_as_by_run(project, market.refusal("close + trades"), "close + trades", input=settings)


def test_each_column_is_listed_once_under_the_name_that_formulas_use():
    table = one_symbol(**{"$close": [1], "Adj Close": [2], "Volume": [3], "__index_level_0__": [4]})
    market = from_frame(table, input={"columns": {"adjusted": "Adj Close"}})
    assert sorted(market.numeric_names()) == ["adjusted", "close", "volume"]


def test_reversed_columns_are_refused_for_the_formulas_that_would_read_the_wrong_one(project):
    project.bars(one_symbol(close=[1], adj_close=[2], volume=[3]))
    settings = {"columns": {"adj_close": "close"}}
    market = from_files(project, input=settings)
    market.table()
    market.check("volume")
    market.check("close / adj_close")
    assert_refused_as_by_run(project, market.refusal("close"), "close", input=settings)
    from_files(project, input=settings, factors=["adj_close"]).check("close")
    with pytest.raises(UserError, match="which nothing uses"):
        from_files(project, input=settings, factors=["close"])


def test_a_join_with_an_unclear_time_is_refused_for_the_formulas_that_use_its_numbers(project):
    project.bars(BARS)
    joins = project.table("facts", {"symbol": ["S00"], "known": [20240201], "x": [1.0], "kind": ["a"]})
    market = from_files(project, joins=joins)
    market.check("rank(close, by=kind)")
    market.check("x + known")
    error = market.refusal("x")
    assert_refused_as_by_run(project, error, "x", joins=joins)
    with pytest.raises(UserError, match="'known' holds dates"):
        from_files(project, joins=joins, factors=["x"])
    (project.folder / joins).unlink()
    assert market.refusal("x + close").message == error.message


def test_a_join_with_an_unclear_symbol_is_refused_at_opening():
    with pytest.raises(UserError, match="'name' holds the bars' symbols"):
        from_frame(BARS, joins=pa.table({"date": [day(0)], "name": ["S00"], "x": [1.0]}))


def test_misaligned_daily_bars_are_refused_for_cross_sections(project):
    times = [datetime(2024, 1, number, hour, tzinfo=UTC) for number in (2, 3, 4) for hour in (5, 15)]
    path = project.bars(pa.table({"date": times, "symbol": ["A", "B"] * 3, "close": np.arange(6.0)}))
    market = from_files(project)
    market.check("delta(close, 1)")
    assert_refused_as_by_run(project, market.refusal("rank(close)"), "rank(close)")
    with pytest.raises(UserError, match="never share a cross-section"):
        from_files(project, factors=["rank(close)"])
    path.unlink()
    assert "never share a cross-section" in market.refusal("zscore(close)").message


def test_an_unknown_zone_is_refused_for_the_formulas_that_need_the_day(project):
    times = [datetime(2024, 1, number, 15, tzinfo=UTC) for number in (2, 3, 4)]
    project.bars(pa.table({"date": times, "symbol": ["A"] * 3, "close": np.arange(3.0)}))
    market = from_files(project)
    market.check("rank(close) * new_day()")
    for _ in range(2):
        assert_refused_as_by_run(project, market.refusal("close * new_month()"), "close * new_month()")


def test_hidden_files_are_warned_of(project):
    for name in ("A.parquet", "_B.parquet"):
        project.bars(one_symbol(close=[1]).drop_columns("symbol"), name)
    (warning,) = from_files(project, input={"symbol_from": "filename"}).warnings
    assert_says(warning, "hidden files are skipped", "_B.parquet")


def test_reading_imports_neither_polars_nor_pandas(project):
    project.bars(BARS)
    script = f"""
import sys
from pathlib import Path
from kunbatch.util.process import skip_pandas_import
skip_pandas_import()
from kunbatch.config import Overrides
from kunbatch.market.market_data import MarketData, Options
from kunbatch.market.opening import open_files
data = MarketData(open_files(Path({str(project.config().file)!r}), Overrides()), Options(), None)
data.read(data.numeric_inputs())
assert not {{"polars", "pandas"}} & sys.modules.keys()
"""
    run([sys.executable, "-c", script], check=True)
