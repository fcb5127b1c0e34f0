"""What the benchmarks conclude from their figures. The manual's examples run them, small."""

import numpy as np
import pytest

from benchmarks import agreement
from benchmarks.figures import Sample, at_most, faster

PRICES = np.random.default_rng(0).lognormal(3, 1, 1000)


def test_a_peer_may_round_otherwise_and_define_some_columns_otherwise(capsys):
    agreement.check("it", {"a": PRICES, "b": PRICES}, {"a": PRICES * (1 + 1e-4), "b": -PRICES}, alike=["a"])
    assert "agrees on 1 of 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    "theirs", [{"a": np.roll(PRICES, 1)}, {"a": PRICES * 1.1}, {"a": PRICES * np.nan}, {"b": PRICES}]
)
def test_other_columns_stop_the_comparison(theirs):
    with pytest.raises(SystemExit, match="'a'"):
        agreement.check("it", {"a": PRICES}, theirs, alike=["a"])


def test_targets_are_judged_by_the_median():
    ours = Sample([0.1, 2, 50])
    assert [faster("", ours, "", Sample([peer]), 3).outcome for peer in (5.9, 6.1)] == ["MISSED", "met"]
    assert [at_most("", ours, "", Sample([base]), 1.3, 1.5).outcome for base in (0.38, 0.39)] == ["MISSED", "met"]
    assert faster("", ours, "", None, 3).outcome == ""
