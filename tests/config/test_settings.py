"""The config's keys: their values, their defaults and their errors."""

import pytest
from helpers import assert_says, evaluate, one_symbol, read_folder

F = {"f": "close"}


@pytest.fixture(autouse=True)
def bars(project):
    project.bars(one_symbol(close=[1, 2, 4]))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"precision": "float16"}, ["float32 or float64"]),
        ({"gaps": "drop"}, ["missing or skip"]),
        ({"universe": "volme > 0"}, ["in `universe`", "unknown name 'volme'"]),
        ({"universe": "in_universe"}, ["a cycle"]),
        ({"universe": "f > 0", "factors": {"f": "close * in_universe"}}, ["a cycle"]),
        ({"post": "zscor(x)"}, ["in `post`", "'zscore'"]),
        ({"post": "zscore(close)"}, ["does not use x"]),
        ({"output": {"where": "age()"}}, ["in `output.where`", "now() or age()"]),
        ({"let": {"g": {"formula": "close", "post": "none"}}}, ["unknown key 'post'"]),
        ({"labels": {"f": "close"}}, ["duplicate name 'f'"]),
        ({"labels": {"symbol": "close"}}, ["label 'symbol' is named like"]),
        ({"coverage": 0}, ["above 0"]),
        ({"coverage": "80%"}, ["'80%'", "0.8"]),
        ({"output": {"partition": "mnth"}}, ["did you mean 'month'"]),
        ({"output": {"start": "01/02/2024"}}, ["a date", "2024-12-31"]),
        ({"output": {"start": "2024-03-01", "end": "2024-02-01"}}, ["start is after"]),
        ({"output": {"start": "2030-01-01"}}, ["no rows", "2024-01-31"]),
        ({"output": {"restate": "5"}}, ["all, never or a number of days", "5d"]),
        ({"input": {"on_duplicate": "first"}}, ["error or last"]),
        ({"input": {"calendar": "absent.parquet"}}, ["cannot read", "absent.parquet"]),
        ({"checks": {"min_symbols": 500}}, ["from 0 to 1", "0.9"]),
        ({"checks": {"max_mising": 0.1}}, ["unknown key", "'max_missing'"]),
        ({"checks": ["min_symbols"]}, ["must be a mapping"]),
        ({"output": {"mask": -1}}, ["whole number"]),
        ({"output": {"select": ["g*"]}}, ["no factor matches 'g*'"]),
        ({"output": {"keep": ["clos"]}}, ["no column 'clos'", "'close'"]),
        ({"output": {"kep": ["close"]}}, ["unknown key 'kep'", "'keep'"]),
        ({"output": "bars"}, ["both the input and the output"]),
        ({"output": {"state": "out/state"}}, ["inside the output"]),
        ({"input": "nowhere"}, ["nowhere does not exist"]),
        ({"input": "${KUNBATCH_TEST_UNSET}/bars"}, ["KUNBATCH_TEST_UNSET is not set"]),
        ({"input": {"symbol": "symbol", "symbol_from": "filename"}}, ["keep one"]),
        ({"include": ["alpha185"]}, ["unknown library", "'alpha158'"]),
        ({"include": ["./absent.yaml"]}, ["cannot read", "absent.yaml"]),
        ({"factors": {"Date": "close"}}, ["named like the time column"]),
        ({"factors": {"close": "close"}, "output": {"keep": "close"}}, ["named like a column in `keep`"]),
    ],
)
def test_a_bad_setting_names_its_cause(project, keys, words):
    message = project.config(**{"factors": F, **keys}).refusal()
    assert_says(message, *words)


def test_a_key_may_say_its_default(project):
    project.config(factors=F, gaps="missing", post="none", input={"on_duplicate": "error"}, output={"restate": "all"})
    assert len(project.run()) == 3


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"input": "ftp://host/bars"}, "ftp://"),
        ({"output": "s3://bucket/factors"}, "s3://"),
    ],
)
def test_what_this_release_lacks_is_refused_by_name(project, keys, name):
    message = project.config(**{"factors": F, **keys}).refusal()
    assert name in message and "not supported" in message


def test_paths_follow_the_config_and_options_follow_the_working_folder(project, monkeypatch):
    (elsewhere := project.folder / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    monkeypatch.setenv("WHERE", "bars")
    assert len(project.config(input="${WHERE}/*.parquet", factors=F).run()) == 3

    project.config(input="${KUNBATCH_TEST_UNSET}", factors=F).summary("--input", "../bars", "--output", "here")
    assert len(read_folder(elsewhere / "here")) == 3


def test_coverage_is_counted_exactly():
    # In floating point 0.28 * 25 is a little over 7, and would ask for 8.
    bars = one_symbol(close=[1] * 8)
    assert evaluate("polars", bars, ["ts_sum(close, 25)"], coverage=0.28) == {"ts_sum(close, 25)": [None] * 6 + [7, 8]}
