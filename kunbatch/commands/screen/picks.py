"""Picks the strongest formulas of a screening that are not copies of each other, and tests them on the hold-out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kunbatch.commands.screen.holdout import Sample
from kunbatch.market.candidates import Candidate
from kunbatch.market.open_market import OpenMarket
from kunbatch.market.scores import FormulaScore, score_formulas
from kunbatch.scoring.summary import strength_key

# The number of candidates that are correlated with the picks at once. A larger batch waits for a GPU less often, and
# wastes more work on the candidates after the last pick.
_BATCH = 32


@dataclass(frozen=True)
class Pick:
    """A picked formula, with its figures multiplied by its sign. A figure that is undefined is NaN.

    The fields are those of `picked` in `screen --json`, so keep their names.
    """

    factor: str
    formula: str
    label: str
    # 1 or -1, whichever makes the in-sample rank IC positive.
    sign: int
    rank_ic: float
    rank_ic_t: float
    holdout_rank_ic: float = math.nan
    holdout_rank_ic_t: float = math.nan


def pick_formulas(
    market: OpenMarket,
    scored: Sequence[tuple[Candidate, FormulaScore]],
    sample: Sample,
    held_out: range,
    *,
    top: int,
    max_corr: float,
) -> list[tuple[Candidate, Pick]]:
    """Return up to `top` picks, strongest first. `scored` holds each candidate with its score on the sample."""
    # A repeated line has the same name and score each time, so it counts once here.
    scores = {candidate.name: score for candidate, score in scored if not math.isnan(score.rank_ic_t)}
    by_name = {candidate.name: candidate for candidate, _ in scored}
    ranked = sorted(scores.values(), key=lambda score: strength_key(score.rank_ic_t, score.rank_ic))
    picked = _first_unlike(market, [by_name[score.factor] for score in ranked], sample.rows, top, max_corr)

    later_scores: Sequence[FormulaScore | None] = [None] * len(picked)
    if held_out and picked:
        later_scores = score_formulas(market, picked, [(sample.label, held_out)])
    pairs = zip(picked, later_scores, strict=True)
    return [(candidate, _signed(scores[candidate.name], later)) for candidate, later in pairs]


def _first_unlike(
    market: OpenMarket, ranked: Sequence[Candidate], rows: range, top: int, max_corr: float
) -> list[Candidate]:
    """Return the first `top` candidates that do not correlate above `max_corr` with one that was returned before."""

    def unlike(picks: Sequence[Candidate], others: Sequence[Candidate]) -> Sequence[Candidate]:
        # Rounding can put a correlation just above 1, so that limit must not be tested.
        if not picks or not others or max_corr == 1:
            return others
        are_alike = np.abs(market.correlate(picks, others, rows)) > max_corr
        return [other for column, other in enumerate(others) if not are_alike[:, column].any()]

    picked: list[Candidate] = []
    for start in range(0, len(ranked), _BATCH):
        remaining = unlike(picked, ranked[start : start + _BATCH])
        while remaining:
            picked.append(remaining[0])
            if len(picked) == top:
                return picked
            remaining = unlike(remaining[:1], remaining[1:])
    return picked


def _signed(score: FormulaScore, later: FormulaScore | None) -> Pick:
    """Return the pick that has this score in sample, and the `later` one on the hold-out."""
    sign = -1 if score.rank_ic < 0 else 1
    figures = [score.rank_ic, score.rank_ic_t]
    if later:
        figures += [later.rank_ic, later.rank_ic_t]
    return Pick(score.factor, score.formula, score.label, sign, *(sign * figure for figure in figures))
