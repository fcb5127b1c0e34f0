"""Bugs planted in kernels, which `validate` must find."""

import pyarrow as pa
import pytest
from helpers import cli, day, ragged_market, slow_case

import kunbatch.codegen.render
from kunbatch.codegen.render import render
from kunbatch.cpu import compiler as cpu_compiler
from kunbatch.cuda import compiler as cuda_compiler
from kunbatch.runtime.kernel_cache import read_headers

FACTORS = {"calm": "ts_max(close, 5)", "swing": "ts_sum(close, 3) / close", "both": "swing + calm"}


@pytest.fixture(autouse=True)
def config(project):
    bars = ragged_market(rows=40, symbols=5).to_pydict()
    (marked,) = (i for i, key in enumerate(zip(bars["date"], bars["symbol"], strict=True)) if key == (day(30), "S00"))
    bars["close"][marked] = 77.25
    project.bars(pa.table(bars))
    project.config(factors=FACTORS)


@pytest.fixture
def plant(monkeypatch):
    def in_header(name, right, wrong):
        def with_bug(target):
            headers = read_headers(target)
            assert headers[name].count(right) == 1
            return headers | {name: headers[name].replace(right, wrong)}

        for compiler in (cpu_compiler, cuda_compiler):
            monkeypatch.setattr(compiler, "read_headers", with_bug)

    return in_header


def only_on_the_marked_cell(plant, value):
    sum_ = "FN explicit Sum(real) {}"
    plant("window.h", sum_, f"FN explicit Sum(real x) : sum(select(T(x) == T(77.25), T({value}), T(0))) {{}}")


def test_a_right_engine_passes(project, engine):
    result = cli("validate", project.file, "--engine", engine)
    assert result.exit_code == 0 and f"{engine} matches the reference in all 5 steps" in result.stdout
    assert not project.out.exists()


@pytest.mark.parametrize("wrong_value", ["0.01", slow_case("NOT_A_NUMBER")])
def test_one_wrong_cell_is_named_by_factor_operator_time_and_symbol(project, engine, plant, wrong_value):
    only_on_the_marked_cell(plant, wrong_value)
    result = cli("validate", project.file, "--engine", engine, "--chunk-rows", 7)
    assert result.exit_code == 1
    assert f"factor swing, both, operator ts_sum, at {day(30)}, symbol S00" in result.stderr

    # The steps that read the wrong value did their own work right.
    (difference,) = project.validate(engine, status=1)["differences"]
    assert (difference["check"], difference["operator"], difference["cells"]) == ("step", "ts_sum", 1)


def test_start_and_end_narrow_the_check(project, engine, plant):
    only_on_the_marked_cell(plant, "0.01")
    assert not project.validate(engine, "--start", day(30), "--end", day(30), status=1)["ok"]
    assert project.validate(engine, "--end", day(29), status=0)["ok"]
    assert project.validate(engine, "--start", day(38), status=0)["ok"]


@pytest.mark.slow
def test_a_value_where_there_should_be_none_is_found(project, engine, plant):
    plant("walk.h", "return present(zero);", "return real(0) == 0;")
    project.config(factors=["ts_max(close, 5)", "ts_argmin(close, 3)"])
    differences = project.validate(engine, status=1)["differences"]
    assert {(difference["operator"], difference["expected"]) for difference in differences} == {
        ("ts_max", None),
        ("ts_argmin", None),
    }


@pytest.mark.slow
def test_a_bug_inside_a_custom_reduction_is_found(project, engine, plant):
    plant("elementary.h", "finite(real(rounded_exp({wide(x), wide(0)})))", "real(rounded_exp({wide(x), wide(1e-5)}))")
    project.config(factors={"f": "ts_max(exp(now(close) / close), 3)"})
    (difference,) = project.validate(engine, status=1)["differences"]
    assert difference["term"].startswith("ts_max(exp(")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "header", "right", "wrong", "operators"),
    [
        ("rank(floor(log(close)))", "tally.h", "2 * start + 1 +", "2 * start +", {"rank"}),
        ("rank(signed, by=volume > 0)", "tally.h", "twice - 2 * high_of(group)", "twice", {"rank"}),
        ("bucket(signed, 7)", "sorted.h", "+ tie_end(index) + 1", "+ index + 2", {"bucket"}),
        ("cs_median(close)", "selection.h", "share > 0", "false", {"cs_median"}),
        ("ts_sum(close, 70, min_periods=1)", "scan.h", "if (start < block)", "if (start < block - 1)", {"ts_sum"}),
        ("ts_median(close, 200, min_periods=1)", "wavelet.h", "share(count) > 0", "false", {"ts_median"}),
        (
            "cs_sum(close, by=sector)",
            "cross_section.h",
            "return double(s.sorted.tie_start(i));",
            "return double(i);",
            {"split"},
        ),
        (
            "zscore(close)",
            "cross_section.h",
            "(members.members(group) - 1))",
            "(members.members(group) - 0.9999))",
            {"zscore"},
        ),
        (
            "neutralize(close, volume)",
            "regression.h",
            "regressor[m] * slope",
            "regressor[m] * slope * 1.0001",
            {"neutralize"},
        ),
        ("ema(close, 5)", "recursive.h", "(span + 1)", "(span + 1.0001)", {"ema"}),
        ("cumsum(close)", "recursive.h", "wide(at.row + 1)", "wide(at.row + 2)", {"cumsum"}),
        ("recur(prev() / 2 + close, 1)", "recursive.h", "wide(result));", "wide(result) * 1.0001);", {"recur"}),
        (
            "delay(close, 2)",
            "look_back.h",
            "copy(saved, panel, size);",
            "each(size, [&](int i) { panel[i] = 1; });",
            {"delay"},
        ),
    ],
)
def test_a_bug_in_any_kind_of_kernel_is_found(project, engine, plant, formula, header, right, wrong, operators):
    plant(header, right, wrong)
    differences = project.config(factors=[formula]).validate(engine, "--chunk-rows", 9, status=1)["differences"]
    assert {difference["operator"] for difference in differences if difference["check"] == "step"} == operators


def test_a_last_digit_that_only_the_fused_run_gets_wrong_is_found(project, engine, monkeypatch):
    def with_bug(plan, kernel):
        source = render(plan, kernel)
        is_fused = len(plan.outputs) == len(FACTORS)
        return source.replace("at.output(0, ", "at.output(0, real(1.0000001) * ") if is_fused else source

    monkeypatch.setattr(kunbatch.codegen.render, "render", with_bug)
    (difference,) = project.validate(engine, status=1)["differences"]
    assert (difference["check"], difference["factors"][0], difference["operator"]) == ("fused", "calm", "ts_max")


def test_the_reference_is_not_checked_against_itself(project):
    result = cli("validate", project.file, "--engine", "polars")
    assert result.exit_code == 2 and "cuda or cpu" in result.stderr
