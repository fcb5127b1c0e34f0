"""Formulas over every declared operator, so that a new operator is tested without being listed here."""

from hypothesis import strategies as st

from kunbatch.ir import Kind, Slot
from kunbatch.ops import OPERATORS
from kunbatch.ops.declare import takes_min_periods

POINTWISE = [op for op in OPERATORS.values() if op.kind is Kind.POINTWISE]
WINDOWS = [op for op in OPERATORS.values() if op.kind is Kind.WINDOW]
COLUMNS = ["close", "volume", "signed", "wild"]


def call(op, series, n=5, q=0.8, min_periods=None):
    if op.symbol:
        return f"({f' {op.symbol} '.join(series)})" if len(series) == 2 else f"({op.symbol} {series[0]})"
    baked = [str(q if each.slot is Slot.SHARE else n) for each in op.parameters[len(series) :] if each.default is None]
    extra = [f"min_periods={min(min_periods, n)}"] if min_periods and takes_min_periods(op) else []
    return f"{op.name}({', '.join([*series, *baked, *extra])})"


def arity(op):
    return sum(each.slot is Slot.SERIES for each in op.parameters)


EVERY_OPERATOR = [call(op, ["wild", "signed", "close"][: arity(op)]) for op in POINTWISE] + [
    call(op, series[: arity(op)], n, min_periods=2)
    for op in WINDOWS
    for series, n in ((["wild", "close"], 6), (["close", "signed"], 70))
]


@st.composite
def formulas(draw, depth=3, in_window=False):
    kinds = ["column", "column", "constant", *(["age", "now"] if in_window else [])]
    kind = draw(st.sampled_from(["window", "window", "pointwise", "pointwise", "delay", *kinds] if depth else kinds))
    if kind == "column":
        return draw(st.sampled_from(COLUMNS))
    if kind == "constant":
        return draw(st.sampled_from(["0", "1", "2", "0.5", "(-1.25)", "1e-12", "missing"]))
    if kind == "age":
        return "age()"
    below = max(depth - 1, 0)
    if kind == "now":
        return f"now({draw(formulas(below))})"
    if kind == "delay":
        return f"delay({draw(formulas(below))}, {draw(st.integers(0, 12))})"
    op = draw(st.sampled_from(WINDOWS if kind == "window" else POINTWISE))
    series = [draw(formulas(below, in_window or kind == "window")) for _ in range(arity(op))]
    n, q = draw(st.sampled_from([5, 1, 2, 3, 12, 70])), draw(st.sampled_from([0.8, 0, 0.25, 0.5, 1]))
    return call(op, series, n, q, draw(st.sampled_from([1, 3, None])))
