"""Scores formulas on an open market, as one row for each formula and label, or for each time too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.codegen.interface import Figure
from kunbatch.errors import UserError
from kunbatch.market.candidates import Candidate
from kunbatch.market.open_market import OpenMarket
from kunbatch.scoring.labels import Label
from kunbatch.scoring.newey_west import FALSE_DISCOVERY_RATE, q_values
from kunbatch.scoring.summary import as_slice_if_unbroken, summarise_ics

# Receives each candidate as soon as it is scored, with its error if it has one.
Callback = Callable[[Candidate, UserError | None], None]


@dataclass
class FormulaScore:
    """How well one formula predicts one label. The figures are those of the report, and NaN where undefined.

    The fields are the columns of `Market.score` and the fields of `screen --json`, so keep their names.
    """

    factor: str
    formula: str
    label: str
    times: int | None = None
    ic: float = math.nan
    rank_ic: float = math.nan
    rank_ic_t: float = math.nan
    p_value: float = math.nan
    q_value: float = math.nan
    significant: bool | None = None
    coverage: float = math.nan
    # Why the formula has no score, if it is invalid.
    error: str | None = None

    def as_row(self) -> dict[str, object]:
        """Return the fields by name, with None in place of NaN."""
        return {name: value if value == value else None for name, value in vars(self).items()}


_NAME_FIELDS = [("factor", pa.string()), ("formula", pa.string()), ("label", pa.string())]
_SCORE_FIELDS = [
    *_NAME_FIELDS,
    ("times", pa.int64()),
    ("ic", pa.float64()),
    ("rank_ic", pa.float64()),
    ("rank_ic_t", pa.float64()),
    ("p_value", pa.float64()),
    ("q_value", pa.float64()),
    ("significant", pa.bool_()),
    ("coverage", pa.float64()),
    ("error", pa.string()),
]
_DAILY_FIELDS = [
    *_NAME_FIELDS,
    ("ic", pa.float64()),
    ("rank_ic", pa.float64()),
    ("coverage", pa.float64()),
    ("symbols", pa.int64()),
    ("error", pa.string()),
]


class _Sample:
    """The cross-sections over which formulas are scored against one label."""

    def __init__(self, market: OpenMarket, label: Label, rows: range) -> None:
        self._label = label
        self._indices = as_slice_if_unbroken(market.rows.cross_sections_in(rows))
        self._rows = market.rows.members.rows[self._indices]
        self._members = int(market.rows.member_counts[self._indices].sum())

    def score(self, candidate: Candidate, figures: NDArray[np.float64]) -> FormulaScore:
        """Summarise a formula's figures, which are indexed as [Figure, cross-section]."""
        figures = figures[:, self._indices]
        summary = summarise_ics(figures[Figure.IC], figures[Figure.RANK_IC], self._rows, self._label.look_ahead)
        return FormulaScore(
            factor=candidate.name,
            formula=candidate.formula.value,
            label=self._label.name,
            times=summary.times,
            ic=summary.ic,
            rank_ic=summary.rank_ic,
            rank_ic_t=summary.rank_ic_t,
            p_value=summary.p_value,
            coverage=float(figures[Figure.WITH_FACTOR].sum()) / self._members,
        )


def score_formulas(
    market: OpenMarket,
    candidates: Sequence[Candidate],
    samples: Sequence[tuple[Label, range]],
    callback: Callback | None = None,
) -> list[FormulaScore]:
    """Return a score for each candidate and each label, in that order. Each label comes with its calendar rows."""
    labels = [label for label, _ in samples]
    prepared = [_Sample(market, label, rows) for label, rows in samples]
    scores: list[FormulaScore] = []

    def receive(candidate: Candidate, outcome: NDArray[np.float64] | UserError) -> None:
        if isinstance(outcome, UserError):
            name, formula, *_ = candidate
            scores.extend(FormulaScore(name, formula.value, label.name, error=_one_line(outcome)) for label in labels)
        else:
            scores.extend(sample.score(candidate, figures) for sample, figures in zip(prepared, outcome, strict=True))
        if callback:
            callback(candidate, outcome if isinstance(outcome, UserError) else None)

    market.measure(candidates, labels, receive)
    for first in range(len(labels)):
        _set_q_values([score for score in scores[first :: len(labels)] if score.error is None])
    return scores


def _set_q_values(scores: Sequence[FormulaScore]) -> None:
    """Adjust the p-values of all valid formulas against one label together."""
    adjusted = q_values(np.array([score.p_value for score in scores]))
    for score, q_value in zip(scores, adjusted.tolist(), strict=True):
        score.q_value = q_value
        score.significant = q_value <= FALSE_DISCOVERY_RATE


def _one_line(error: UserError) -> str:
    return f"{error.message}; {error.hint}" if error.hint else error.message


def score_table(scores: Sequence[FormulaScore]) -> pa.Table:
    """Return scores as a table, with null for each figure that is undefined."""
    return pa.Table.from_pylist([score.as_row() for score in scores], pa.schema(_SCORE_FIELDS))


def daily_table(market: OpenMarket, candidates: Sequence[Candidate], labels: Sequence[Label], rows: range) -> pa.Table:
    """Return the figures of each candidate against each label at each time that has members.

    An invalid candidate has one row for each label, with its error and no time.
    """
    indices = market.rows.cross_sections_in(rows)
    members = market.rows.member_counts[indices]
    times = market.rows.times_at(market.rows.members.rows[indices])
    time_name = market.rows.key_names[0]
    # The same rule as in the report's daily.parquet.
    is_taken = time_name.casefold() in dict(_DAILY_FIELDS)
    schema = pa.schema([("time" if is_taken else time_name, times.type), *_DAILY_FIELDS])
    batches = []

    def receive(candidate: Candidate, outcome: NDArray[np.float64] | UserError) -> None:
        for number, label in enumerate(labels):
            names = {"factor": candidate.name, "formula": candidate.formula.value, "label": label.name}
            if isinstance(outcome, UserError):
                batches.append(pa.RecordBatch.from_pylist([names | {"error": _one_line(outcome)}], schema))
                continue
            figures = outcome[number].take(indices, axis=1)
            ratios = figures[Figure.IC], figures[Figure.RANK_IC], figures[Figure.WITH_FACTOR] / members
            columns = [
                times,
                *(pa.repeat(name, len(times)) for name in names.values()),
                *(pa.array(values, from_pandas=True) for values in ratios),
                figures[Figure.WITH_BOTH].astype(np.int64),
                pa.nulls(len(times), pa.string()),
            ]
            batches.append(pa.record_batch(columns, schema))

    market.measure(candidates, labels, receive)
    return pa.Table.from_batches(batches, schema)
