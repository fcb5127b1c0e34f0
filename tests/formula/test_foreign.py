"""The hints for functions of other tools give formulas that mean the same."""

import re

import pyarrow as pa
import pytest
from helpers import assert_says, assert_values, one_symbol, one_time

import kunbatch
from kunbatch.formula.foreign import TRANSLATIONS

_ = None
LET = {"c": "x > 2", "y": "x * x", "w": "1", "v": "0"}


def hinted(bars, call):
    """The values of the formula that the hint for this call gives."""
    keys = {"let": LET, "params": {"n": 3}, "engine": "polars"}
    with pytest.raises(kunbatch.UserError, match="unknown function") as refusal:
        kunbatch.compute(bars, {"f": call}, **keys)
    assert "syntax" not in refusal.value.hint
    formula = re.search(r", write ([^;]+)", refusal.value.hint)[1]
    return kunbatch.compute(bars, {"f": formula}, **keys)["f"].to_pylist()


OVER_TIME = {
    "ts_arg_max(x, n)": [_, _, 1, 2, 0],
    "ts_arg_min(x, n)": [_, _, 2, 0, 1],
    "ts_std_dev(x, n)": [_, _, (14 / 9) ** 0.5, (14 / 9) ** 0.5, (86 / 9) ** 0.5],
    "ts_scale(x, n)": [_, _, 1 / 3, 0, 1],
    "days_from_last_change(x)": [_, 0, 0, 0, 0],
}
ACROSS = {
    "group_neutralize(x, g)": [-2, -1, 3, -1, 1],
    "group_rank(x, g)": [0, 0.5, 1, 0, 1],
    "normalize(x)": [-3, -2, 2, 0.5, 2.5],
}


def test_translations_by_hand():
    bars = one_symbol(x=[1, 4, 2, 1, 8])
    assert_values({call: hinted(bars, call) for call in OVER_TIME}, OVER_TIME)
    bars = one_time(x=[1, 2, 6, 4.5, 6.5], g=list("aaabb"))
    assert_values({call: hinted(bars, call) for call in ACROSS}, ACROSS)


def test_every_translation_is_given_and_has_values():
    times = [one_symbol(x=[1 + shift, 4, 2, 1, 8 + shift], g=[1] * 5) for shift in range(3)]
    bars = pa.concat_tables(table.set_column(1, "symbol", pa.array([name] * 5)) for name, table in enumerate(times))
    for translation in TRANSLATIONS.values():
        assert set(hinted(bars, translation.call)) != {None}, translation.call


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("COUNT(x > 1, 3)", ["it belongs to `syntax: gtja`, which"]),
        ("SMA(x, 3, 1)", ["it belongs to `syntax: gtja`, which"]),
        ("MEAN(x, 3)", ["it belongs to `syntax: gtja`, which"]),
        ("WMA(x, 3)", ["`syntax: qlib` or `syntax: gtja`"]),
        ("ts_sum(DTM, 3)", ["`syntax: gtja`"]),
        ("sma(x, 3)", ["ts_mean(x, n)", "`syntax: gtja`"]),
        ("count(x > 1, 3)", ["ts_sum(c != 0, n)", "`syntax: qlib`", "`syntax: gtja`"]),
        ("std(x, 3)", ["ts_std(x, n)"]),
    ],
)
def test_a_word_of_another_syntax_points_to_it(formula, words):
    with pytest.raises(kunbatch.UserError) as refusal:
        kunbatch.compute(one_symbol(x=[1]), {"f": formula}, engine="polars")
    assert_says(refusal.value.hint, *words)
