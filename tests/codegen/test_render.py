"""The generated C++: no user text reaches it, code is shared, and it compiles for a GPU."""

import pyarrow as pa
import pytest
from helpers import CONFIGS, cli, one_symbol

from kunbatch.codegen.render import render

TEXT = "*/ ; marker\n#error marker"


def test_no_name_or_text_reaches_the_source(project, engine):
    project.bars(one_symbol(**{TEXT: [1, 2]}).append_column("marker_s", pa.array([TEXT, "b"])))
    project.config(
        input={"columns": {"marker_x": TEXT}},
        params={"marker_n": 2},
        let={"marker_f(marker_a)": "ts_sum(marker_a, marker_n)"},
        factors={TEXT: f'marker_f(marker_x + (marker_s == "{TEXT}")) * cumsum(rank(marker_x, by=marker_s))'},
    )
    plan = project.program().plan
    assert all("marker" not in render(plan, kernel) for kernel in plan.kernels)
    assert project.run(engine=engine)[TEXT].to_pylist() == [None, 8]


def test_windows_over_one_series_share_one_walk(project):
    plan = project.config(factors=[f"ts_{op}(x, {n})" for op in ("std", "max") for n in (5, 20)]).program().plan
    source = render(plan, plan.kernels[-1])
    assert source.count("UNROLL_WALK") == 2 and "age = 0; age < 5;" in source and "age = 5; age < 20;" in source


def test_a_group_with_many_accumulators_takes_several_walks(project):
    plan = project.config(factors=[f"ts_corr(x, y{k}, 5)" for k in range(9)]).program().plan
    assert render(plan, plan.kernels[-1]).count("age = 0; age < 5;") == 3


def test_cross_sections_that_differ_only_in_their_columns_share_their_code(project):
    plan = project.config(factors=[f"rank(x + {k})" for k in range(50)]).program().plan
    assert render(plan, plan.kernels[1]).count("rank(s, ") == 1 and len(plan.kernels[1].groups) == 50


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_example_compiles_for_a_gpu_with_no_data(nvrtc, config, tmp_path, monkeypatch):
    monkeypatch.delenv("BARS", raising=False)
    result = cli("compile", config, "--arch", "sm_90", "--emit", tmp_path)
    assert result.exit_code == 0, result.stderr
    sources = list(tmp_path.glob("*.cu"))
    assert sources and (tmp_path / "target.h").exists() and "registers" in result.stdout
    assert all(source.with_suffix(".cubin").read_bytes().startswith(b"\x7fELF") for source in sources)


def test_an_unknown_architecture_is_refused(nvrtc, project):
    result = cli("compile", project.config(factors=["x"]).file, "--arch", "sm_9")
    assert result.exit_code == 2 and "sm_90" in result.stderr
