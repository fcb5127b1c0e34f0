"""Whatever a name holds, it stays text: in the output, the state, the kernels and the messages."""

import json
import shutil
from urllib.parse import quote

import pyarrow.parquet as pq
import pytest
from helpers import cli, day, read_folder, slow_except

NAMES = [
    'it\'s "quoted"',
    "two\nlines",
    "*/ #error /*",
    "../../escaped",
    "$(touch x) `y` {} %s",
    "\x1b[2J[red]",
    "a.b",
]


@pytest.mark.parametrize("name", slow_except(NAMES, "*/ #error /*", "\x1b[2J[red]"))
def test_as_a_symbol_a_column_a_key_and_a_factor(project, engine, name):
    time, symbol, value, group, period, factor = (f"{letter}{name}" for letter in "tsvgpf")

    def deliver(rows):
        for ticker in (name, "~other"):
            for row in rows:
                folder = f"{quote(symbol, safe='')}={quote(ticker, safe='')}"
                project.bars({time: [day(row)], value: [row + 1.0]}, f"{folder}/{row}.parquet")

    table = {time: [day(0)], symbol: [name], group: [name], period: [1]}
    join = {"path": project.table("t", table), "asof": True, "period": period, "columns": {"g": group}}
    keys = {"time": time, "symbol": symbol, "columns": {"x": value}}
    columns = {"factors": {factor: "cumsum(cs_sum(x, by=g))"}, "labels": {f"l{name}": "lead(x, 1)"}}
    project.config(input=keys, joins=[join], output={"keep": [value, "g"]}, **columns)
    deliver(range(5))
    project.night(engine=engine)
    deliver([5])
    assert project.night(engine=engine)["computed_from"] == "2024-02-01"

    rows = [row for row in read_folder(project.out).to_pylist() if row[symbol] == name]
    assert rows[-1] == {time: day(5), symbol: name, value: 6, "g": name, factor: 21, f"l{name}": None}
    assert [*json.loads(pq.read_metadata(project.out / "2024-01.parquet").metadata[b"kunbatch"])["factors"]] == [factor]
    assert {path.name for path in project.folder.iterdir()} == {"bars", "config.yaml", "out", "out.state", "t.parquet"}
    assert not [*project.folder.parent.glob("escaped*")]

    results = [cli("explain", project.file), cli("validate", project.file, "--engine", engine, "--written")]
    results.append(cli("compile", project.file, "--arch", "cpu", "--emit", project.folder / "emitted"))
    results.append(cli("report", project.file, "--engine", engine, "--by", value, "--out", project.folder / "report"))
    assert [result.exit_code for result in results] == [0, 0, 0, 0]
    assert not [path for path in (project.folder / "emitted").glob("*.cpp") if name in path.read_text()]
    shutil.copytree(project.folder / "bars", project.folder / "bars" / "twice")
    said = project.refusal(engine=engine)
    assert repr(name) in said and "\x1b" not in said + "".join(result.output for result in results)
