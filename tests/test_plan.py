import pytest
from helpers import Project, one_symbol
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import formulas

from kunbatch.ir.analysis import ALL_ROWS, walked_inputs
from kunbatch.ir.nodes import describe
from kunbatch.ir.specs import Kind
from kunbatch.passes.fusion import KernelKind, computed_inputs, kernel_kind


def plan_of(project, *factors, **keys):
    return project.config(factors=list(factors), **keys).program().plan


def test_equal_terms_are_computed_once(project):
    plan = plan_of(project, "ts_mean(a - b, 5) + 1", "2 * ts_mean((A-B), 5.0)", "a > b", "b < a")
    computed = [describe(node) for kernel in plan.kernels for node in kernel.nodes]
    assert computed.count("ts_mean(a - b, 5)") == computed.count("a - b") == 1
    assert plan.roots == (0, 1, 2, 2)


@pytest.mark.parametrize(
    ("formula", "rows"),
    [
        ("a + 1", 0),
        ("delta(a, 3)", 3),
        ("ts_std(ts_mean(delay(a, 3), 20), 30)", 51),
        ("ts_corr(a, delay(b, 4), 10) + delay(a, 12)", 13),
        ("ts_sum(a - now(ts_mean(a, 20)), 10)", 19),
        ("ts_sum(delay(a, 15) - now(a), 10)", 24),
        ("rank(a, by=top(delay(b, 7), 3))", 7),
        ("delay(ema(a, 2), 3)", ALL_ROWS),
    ],
)
def test_look_back(project, formula, rows):
    loaded = project.config(factors=[formula]).program()
    assert loaded.lookbacks[loaded.roots[0]] == rows


@pytest.mark.parametrize(
    ("written", "planned"),
    [
        ("delay(delay(a, 2), 3)", "delay(a, 5)"),
        ("delay(a, 0) * 1 + 0", "a"),
        ("--a", "a"),
        ("a - a", "a - a"),
        ("a * 0", "a * 0"),
        ("log(a) - log(b)", "log(a) - log(b)"),
    ],
)
def test_only_exact_rewrites_are_made(project, written, planned):
    assert describe(plan_of(project, written).outputs[0]) == planned


def test_windows_over_computed_series_are_fused_and_a_custom_reduction_stores_nothing_of_its_own(project):
    plan = plan_of(project, *(f"ts_std(a * b, {n}) / ts_max(abs(a - now(a)), {n})" for n in (5, 10, 20)))
    assert [sorted(map(describe, kernel.panels.stores)) for kernel in plan.kernels] == [["a", "a * b"], []]


def test_panels_are_reused_after_their_last_reader(project):
    plan = plan_of(project, "ts_mean(" * 40 + "a" + ", 3)" * 40)
    assert (len(plan.kernels), plan.panels) == (41, 2)


@settings(max_examples=60)
@given(st.lists(formulas(depth=4), min_size=1, max_size=30))
def test_a_kernel_finds_in_the_pool_what_it_reads(tmp_path_factory, factors):
    plan = plan_of(Project(tmp_path_factory.getbasetemp()), *factors)
    panels, columns, written = {}, dict(enumerate(plan.inputs + plan.calendar_inputs)), []
    for kernel in plan.kernels:
        for pool, buffer_use in ((panels, kernel.panels), (columns, kernel.columns)):
            assert [pool[number] for number in buffer_use.loads.values()] == list(buffer_use.loads)
            assert not set(buffer_use.loads.values()) & set(buffer_use.stores.values())
            pool |= {number: series for series, number in buffer_use.stores.items()}
        known = {*kernel.panels.loads, *kernel.columns.loads}
        for group in kernel.groups:
            # Only a kernel over cells runs its groups in order, so only there may a group read an earlier one.
            own = known if kernel.kind is KernelKind.CELLS else set(known)
            for node in group:
                assert not node.unbound and kernel_kind(node) is kernel.kind and own >= set(computed_inputs(node))
                for series in walked_inputs(node):
                    assert series in kernel.panels.loads and plan.look_back_rows.get(series, 0) >= node.look_back
                own.add(node)
        written += kernel.writes.values()
    assert sorted(written) == list(range(len(plan.outputs))) and (len(panels), len(columns)) == (
        plan.panels,
        plan.columns,
    )
    assert tuple(columns.values())[: len(plan.inputs)] == plan.inputs
    assert all(node.kind is Kind.INPUT for node in plan.inputs)


@pytest.mark.slow
def test_a_sum_of_5000_terms_plans_and_runs(project, any_engine):
    project.bars(one_symbol(x=[1, 2, None]))
    project.config(factors={"f": " + ".join(f"x * {k}" for k in range(1, 5001))}, precision="float64")
    assert project.run(engine=any_engine)["f"].to_pylist() == [12_502_500, 25_005_000, None]


@pytest.mark.slow
def test_a_chain_of_5000_definitions_plans(project):
    let = {f"s{k + 1}": f"s{k} + 1" for k in range(5000)}
    assert sum(len(kernel.nodes) for kernel in plan_of(project, "s5000", let=let).kernels) == 5000


"""Planning: shared terms, look-back, exact rewrites, fusion and the reuse of buffers."""
