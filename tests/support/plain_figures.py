"""The report's figures from their definitions, in plain Python and NumPy."""

import math
from collections import defaultdict
from fractions import Fraction

import numpy as np
from scipy import stats


def mean(values):
    present = [value for value in values if value is not None]
    return math.fsum(present) / len(present) if present else None


def figures_of(x, y, quantiles):
    """Return one cross-section's figures, with None for missing, and the indices of its top quantile."""
    present = [index for index, value in enumerate(x) if value is not None]
    ranks = stats.rankdata([x[index] for index in present])
    bucket = {e: math.ceil(Fraction(rank) * quantiles / len(present)) for e, rank in zip(present, ranks, strict=True)}
    paired = [index for index in present if y[index] is not None]
    xs, ys, used = [x[index] for index in paired], [y[index] for index in paired], sorted(set(bucket.values()))
    means = {q: mean(y[index] for index in paired if bucket[index] == q) for q in range(1, quantiles + 1)}
    is_defined = len(paired) >= 3 and len(set(xs)) > 1 and len(set(ys)) > 1
    has_spread = len(used) > 1 and None not in (means[used[0]], means[used[-1]])
    figures = {
        "ic": stats.pearsonr(xs, ys).statistic if is_defined else None,
        "rank_ic": stats.spearmanr(xs, ys).statistic if is_defined else None,
        "spread": means[used[-1]] - means[used[0]] if has_spread else None,
        "coverage": len(present) / len(x),
        "symbols": len(paired),
        "label_mean": mean(ys),
        **{f"q{q}": value for q, value in means.items()},
    }
    return figures, [index for index in present if len(used) > 1 and bucket[index] == used[-1]]


def expected_daily(rows, factor, label, quantiles=5, by=None):
    """Return the expected figures by time and group. `rows` holds the members of the universe."""
    times, expected, was_top = defaultdict(lambda: defaultdict(list)), {}, set()
    for row in rows:
        if not by or row[by] is not None:
            times[row["date"]][by and row[by]].append(row)
    for time, groups in times.items():
        is_top = set()
        for group, members in groups.items():
            figures, top_indices = figures_of([e[factor] for e in members], [e[label] for e in members], quantiles)
            is_top |= (top := {members[index]["symbol"] for index in top_indices})
            expected[time, group] = {**figures, "turnover": len(top - was_top) / len(top) if top and was_top else None}
        was_top = is_top
    return expected


def traded_daily(factor, label, is_member, hold):
    """Return gross, traded, invested and unlabelled by time. Each grid is [time, symbol], with NaN for missing."""
    weights = np.zeros(factor.shape)
    for time, values in enumerate(np.where(is_member, factor, np.nan)):
        has_factor = ~np.isnan(values)
        ranks = stats.rankdata(values[has_factor])
        if len(set(ranks)) > 1:
            weights[time, has_factor] = (ranks - ranks.mean()) / np.abs(ranks - ranks.mean()).sum()
    held = np.array([weights[max(0, time - hold + 1) : time + 1].sum(axis=0) / hold for time in range(len(weights))])
    gross = (held * np.nan_to_num(label)).sum(axis=1)
    traded = np.abs(np.diff(held, axis=0, prepend=0)).sum(axis=1)
    return np.array([gross, traded, np.abs(held).sum(axis=1), (np.abs(held) * np.isnan(label)).sum(axis=1)])
