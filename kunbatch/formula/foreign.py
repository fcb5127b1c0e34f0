"""Hints that translate functions of pandas and WorldQuant BRAIN into kunbatch formulas.

BRAIN's engine is not public, so the meanings of its functions come from copies of its manual that users have shared.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Translation:
    """The kunbatch formula that matches another tool's function."""

    # The other tool's name, as a possessive such as "BRAIN's".
    source: str
    # The call as that tool writes it.
    call: str
    formula: str
    # A caveat to append to the hint.
    remark: str = ""

    @property
    def hint(self) -> str:
        hint = f"for {self.source} {self.call}, write {self.formula}"
        return f"{hint}; {self.remark}" if self.remark else hint


_FROM_TODAY = "BRAIN counts from the current row, and kunbatch counts from the window's oldest row"

_PANDAS = [
    ("shift(x, n)", "delay(x, n)"),
    ("diff(x, n)", "delta(x, n)"),
    ("pct_change(x, n)", "x / delay(x, n) - 1"),
    ("fillna(x, v)", "fill(x, v)"),
    ("ewm(x, n)", "ema(x, n)"),
]
_BRAIN = [
    ("ts_arg_max(x, n)", "n - ts_argmax(x, n)", _FROM_TODAY),
    ("ts_arg_min(x, n)", "n - ts_argmin(x, n)", _FROM_TODAY),
    ("ts_std_dev(x, n)", "ts_std(x, n, ddof=0)"),
    ("ts_delay(x, n)", "delay(x, n)"),
    ("ts_delta(x, n)", "delta(x, n)"),
    ("ts_decay_linear(x, n)", "decay_linear(x, n)"),
    ("ts_covariance(y, x, n)", "ts_cov(y, x, n)"),
    ("ts_av_diff(x, n)", "x - ts_mean(x, n)"),
    ("ts_count_nans(x, n)", "n - ts_count(x, n)"),
    ("ts_backfill(x, n)", "ffill(x, limit=n)"),
    ("ts_scale(x, n)", "(x - ts_min(x, n)) / (ts_max(x, n) - ts_min(x, n))"),
    ("ts_regression(y, x, n)", "ts_ols_resid(y, x, n)", "this is the residual"),
    ("days_from_last_change(x)", "bars_since(x != delay(x, 1))"),
    ("normalize(x)", "demean(x)"),
    ("regression_neut(y, x)", "neutralize(y, x)"),
    ("vector_neut(x, y)", "x - y * cs_sum(x * y) / cs_sum(y * y)"),
    ("group_neutralize(x, g)", "demean(x, by=g)"),
    ("group_zscore(x, g)", "zscore(x, by=g)"),
    ("group_rank(x, g)", "(rank(x, by=g) * cs_count(x, by=g) - 1) / (cs_count(x, by=g) - 1)", "it runs from 0 to 1"),
    ("group_mean(x, w, g)", "cs_mean(x, weight=w, by=g)"),
    ("group_median(x, g)", "cs_median(x, by=g)"),
    ("group_sum(x, g)", "cs_sum(x, by=g)"),
    ("group_count(x, g)", "cs_count(x, by=g)"),
    ("group_min(x, g)", "cs_min(x, by=g)"),
    ("group_max(x, g)", "cs_max(x, by=g)"),
    ("if_else(c, x, y)", "where(c, x, y)"),
    ("is_nan(x)", "is_missing(x)"),
    ("reverse(x)", "-x"),
    ("inverse(x)", "1 / x"),
]

# The translations, by case-folded function name.
TRANSLATIONS = {
    call.partition("(")[0].casefold(): Translation(source, call, *rest)
    for source, rows in (("pandas'", _PANDAS), ("BRAIN's", _BRAIN))
    for call, *rest in rows
}

# Hints for names that mean one operator in kunbatch and another in BRAIN. A call in BRAIN's form never matches
# kunbatch's signature, so the call always fails, and the error shows the hint.
OTHER_MEANINGS = {
    "winsorize": "BRAIN's winsorize(x, std=k) is clip(x, cs_mean(x) - k * cs_std(x), cs_mean(x) + k * cs_std(x))",
    "ts_quantile": "BRAIN's ts_quantile(x, n) is a different operator: ts_rank, mapped to a normal distribution",
    "bucket": 'for BRAIN\'s bucket(rank(x), range="0, 1, 0.1"), write bucket(x, 10)',
}
