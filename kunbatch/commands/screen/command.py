"""`kunbatch screen`: scores formulas on a market in memory, picks the best of them, and saves the results."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Protocol

import pyarrow.parquet as pq

from kunbatch.commands.screen.emit import formula_file, free_names
from kunbatch.commands.screen.files import check_paths, replacing
from kunbatch.commands.screen.formulas import GivenFormulas
from kunbatch.commands.screen.holdout import Holdout, Sample, split_times
from kunbatch.commands.screen.picks import Pick, pick_formulas
from kunbatch.config import Overrides
from kunbatch.errors import GatheredErrors, UserError
from kunbatch.market.candidates import Candidate, own_candidates
from kunbatch.market.open_market import OpenMarket
from kunbatch.market.opening import open_files
from kunbatch.market.scores import FormulaScore, score_formulas, score_table
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.scoring.summary import strength_key
from kunbatch.util.json_values import finite_or_none
from kunbatch.util.units import show_count

# The number of invalid formulas whose errors are shown in full.
_ERRORS_SHOWN = 20


class ScreenReporter(Reporter, Protocol):
    """A reporter whose progress can count formulas."""

    def progress(self, label: str, rows: int, unit: str = ...) -> AbstractContextManager[Callable[[int], None]]:
        """Start a progress bar over this many of `unit`."""


@dataclass(frozen=True)
class ScreenRequest:
    """The options that say what a screening scores, picks and saves."""

    labels: Sequence[str]
    start: date | None
    end: date | None
    top: int | None
    max_corr: float
    holdout: Holdout
    emit: Path | None
    out: Path | None

    def __post_init__(self) -> None:
        if self.emit and not self.top:
            raise UserError("--emit saves the picks, so it needs --top", hint="add --top 10, for example")
        if math.isnan(self.max_corr):
            raise UserError("--max-corr is not a number", hint="give a number from 0 to 1")


@dataclass(frozen=True)
class Screening:
    """The result of a screening."""

    samples: list[Sample]
    # A score for each formula and label, in the order given.
    scores: list[FormulaScore]
    # The number of formulas that have an error.
    invalid: int
    # None without --top.
    picks: list[Pick] | None
    holdout: date | None
    engine: str
    kernels_compiled: int
    seconds: float

    def ranked(self, label: str) -> list[FormulaScore]:
        """Return the valid formulas' scores against a label, with the largest absolute t-statistic first."""
        scores = [score for score in self.scores if score.label == label and score.error is None]
        return sorted(scores, key=lambda score: strength_key(score.rank_ic_t, score.rank_ic))

    def to_json(self) -> dict[str, object]:
        """Return the object that `--json` prints."""
        return {
            "scores": [_to_json(score) for score in self.scores],
            "picked": [_to_json(pick) for pick in self.picks or ()],
            "holdout": self.holdout.isoformat() if self.holdout else None,
            "engine": self.engine,
            "kernels_compiled": self.kernels_compiled,
            "seconds": self.seconds,
        }


def _to_json(record: FormulaScore | Pick) -> dict[str, object]:
    """Return a record's fields, with None for NaN and the infinities, which JSON lacks."""
    return {name: finite_or_none(value) if isinstance(value, float) else value for name, value in vars(record).items()}


def screen(
    config_file: Path,
    overrides: Overrides,
    given: GivenFormulas,
    request: ScreenRequest,
    options: Options,
    reporter: ScreenReporter,
) -> Screening:
    """Score the given formulas, or else the config's own factors. Raise a UserError if none is valid."""
    started = time.perf_counter()
    opened = open_files(config_file, overrides)
    config = opened.program.config
    check_paths(request.emit, request.out, opened, given)
    candidates = given.candidates or own_candidates(opened.program.formulas.factors)
    if not candidates:
        hint = "give a FILE of formulas, or one such as -f 'rank(-delta(close, 5))'"
        raise UserError(f"there is no formula, and {config.file} has no factor", hint=hint)

    market = OpenMarket(opened, options, reporter, only_for=candidates)
    labels = market.labels(request.labels)
    if request.top and not request.labels:
        labels = labels[:1]
    samples, holdout, held_out = split_times(market.rows, labels, request.start, request.end, request.holdout)
    scores, invalid = _score(market, candidates, samples, reporter)
    if request.out:
        with replacing(request.out) as staged, staged.open("wb") as file:
            pq.write_table(score_table(scores), file)

    picks = []
    if request.top:
        scored = list(zip(candidates, scores[:: len(samples)], strict=True))
        picks = pick_formulas(market, scored, samples[0], held_out, top=request.top, max_corr=request.max_corr)
    if request.emit:
        names = free_names(request.emit, config, opened.inputs.tables.columns())
        with replacing(request.emit) as staged:
            staged.write_text(formula_file(config, picks, names, samples[0], holdout), encoding="utf-8")
        if config.output.select is not None:
            reporter.warn("a run computes the picks only if the config's `output.select` matches their names")

    return Screening(
        samples=samples,
        scores=scores,
        invalid=invalid,
        picks=[pick for _, pick in picks] if request.top else None,
        holdout=holdout,
        engine=market.engine.name,
        kernels_compiled=market.kernels_compiled,
        seconds=time.perf_counter() - started,
    )


def _score(
    market: OpenMarket, candidates: Sequence[Candidate], samples: Sequence[Sample], reporter: ScreenReporter
) -> tuple[list[FormulaScore], int]:
    """Return the candidates' scores and the number of invalid ones. Report the first errors as they are found."""
    invalid = 0
    with reporter.progress("scoring", len(candidates), "formulas") as advance:

        def count(candidate: Candidate, error: UserError | None) -> None:
            nonlocal invalid
            if error:
                invalid += 1
                if invalid <= _ERRORS_SHOWN:
                    reporter.note(f"{_located(error, candidate)}\n")
            advance(1)

        scores = score_formulas(market, candidates, [(sample.label, sample.rows) for sample in samples], count)
    are_all_invalid = invalid == len(candidates)
    if invalid > _ERRORS_SHOWN:
        where = "" if are_all_invalid else "; --out and --json have every error"
        reporter.note(f"... and {show_count(invalid - _ERRORS_SHOWN, 'more invalid formula')}{where}")
    if are_all_invalid:
        raise UserError("no formula is valid")
    return scores, invalid


def _located(error: UserError, candidate: Candidate) -> UserError:
    """Return a candidate's first error, made to point to the candidate if it points elsewhere or nowhere."""
    first = error.errors[0] if isinstance(error, GatheredErrors) else error
    span = candidate.formula.span
    if first.at and first.at.file == span.file:
        return first
    message = f"{first.message} (at {first.at})" if first.at else first.message
    return UserError(message, at=span, hint=first.hint)
