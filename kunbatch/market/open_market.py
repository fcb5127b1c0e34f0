"""A market in memory: computes, scores and correlates any formulas over an input that it has read once."""

from __future__ import annotations

import gc
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import Figure
from kunbatch.errors import Diagnostics, UserError
from kunbatch.ir.nodes import Node
from kunbatch.market.candidates import (
    Candidate,
    Combination,
    Resolved,
    own_candidates,
    resolve_candidate,
    simplified,
)
from kunbatch.market.loading import load_market
from kunbatch.market.market_data import MarketData
from kunbatch.market.opening import OpenedInput
from kunbatch.market.rows import MarketRows
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.resident.evaluator import MAX_CACHED_TERMS
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.scoring.labels import ADD_A_LABEL, Label, find_label, labels_of
from kunbatch.scoring.scorer import Scorer

# If a market is opened for at most this many formulas, it reads only the columns that they use.
_FEW_FORMULAS = 200
_UNKNOWN_OVERLAP = (
    "label {!r} {}, so kunbatch cannot tell how far it looks ahead\n"
    "hint: write it with lead(); otherwise its overlap is estimated from the ICs, and it cannot have a hold-out"
)

# Receives a candidate with its error, or with its figures as [label, Figure, cross-section of the members].
Receiver = Callable[[Candidate, NDArray[np.float64] | UserError], None]


class OpenMarket:
    """A market on its engine. It is the work behind `kunbatch.Market` and `kunbatch screen`, for one thread."""

    def __init__(
        self, opened: OpenedInput, options: Options, reporter: Reporter, only_for: Sequence[Candidate] | None = None
    ) -> None:
        """Read the input, or refuse it if it is ambiguous or does not fit.

        A caller that knows all its formulas passes them as `only_for`. The market then keeps no more than they need,
        and the input's files must stay as they are while it is open.
        """
        self.program = opened.program
        self.resolver = opened.resolver
        self._data = MarketData(opened, options, reporter)
        if universe := self.program.formulas.universe:
            self._data.check(universe, simplified(universe.node).nodes)
        if only_for is not None and len(only_for) <= _FEW_FORMULAS:
            inputs, terms = self._needs_of(only_for)
        else:
            inputs, terms = self._data.numeric_inputs(), MAX_CACHED_TERMS
        self._loaded = load_market(self._data, inputs, options, reporter, keeps_files=only_for is None, terms=terms)
        self._evaluator = self._loaded.evaluator
        self.engine = self._loaded.engine
        self.rows = MarketRows(self._loaded.chunk, self._data.output, self.program.formulas, self._evaluator)
        self._scorer: Scorer | None = None
        self._labels = labels_of(self.program)
        for label in self._labels:
            if not label.look_ahead:
                reporter.warn(_UNKNOWN_OVERLAP.format(label.name, label.why_unknown))

    def _needs_of(self, candidates: Sequence[Candidate]) -> tuple[list[Node], int]:
        """Return the numeric columns that scoring these candidates reads, and the most terms that it computes."""
        formulas = self.program.formulas
        settings = [*formulas.labels, *filter(None, (formulas.where, formulas.universe))]
        nodes = {node for setting in settings for node in simplified(setting.node).nodes}
        for candidate in candidates:
            with suppress(UserError):
                nodes.update(self.resolve(candidate).nodes)
        inputs = [node for node in self._data.numeric_inputs() if node in nodes]
        return inputs, min(MAX_CACHED_TERMS, 2 * len(nodes))

    @property
    def kernels_compiled(self) -> int:
        return self._evaluator.kernels_compiled

    def close(self) -> None:
        """Give back the market's memory. Nothing else may be called afterwards."""
        evaluator = weakref.ref(self._evaluator)
        del self._data, self._loaded, self._evaluator, self._scorer, self.rows
        if evaluator():
            # The traceback of an invalid formula's error is a cycle, and its frames refer to the evaluator.
            gc.collect()
        if isinstance(self.engine, CompiledEngine):
            self.engine.release_memory()

    def own_candidates(self) -> list[Candidate]:
        """Return the config's own factors, or raise a UserError if it has none."""
        if not self.program.formulas.factors:
            hint = "give a formula, such as 'delta(close, 20)', or add `factors` to the config"
            raise UserError("there is no formula, and the config has no factor", hint=hint)
        return own_candidates(self.program.formulas.factors)

    def labels(self, names: Sequence[str] = ()) -> list[Label]:
        """Return the config's labels with these names, or all of them. Raise a UserError if there is none."""
        if not self._labels:
            raise UserError("the config has no label to score against", hint=ADD_A_LABEL)
        return list(dict.fromkeys(find_label(name, self._labels) for name in names)) or self._labels

    def resolve(self, candidate: Candidate) -> Resolved:
        """Return a candidate's graph. Raise a UserError if the formula is invalid or looks ahead."""
        return resolve_candidate(candidate, self.resolver, self._data)

    def compute(self, candidates: Sequence[Candidate]) -> list[NDArray[np.floating]]:
        """Return each candidate's value on the written bars, with NaN where it is missing."""
        graphs = self._resolve_all(candidates)
        with self._recovering():
            self._evaluator.compile(_nodes_of(graphs))
            return [self._evaluator.values(graph.root, self.rows.written) for graph in graphs]

    def correlate(
        self, left: Sequence[Candidate], right: Sequence[Candidate] | None, rows: range
    ) -> NDArray[np.float64]:
        """Return the mean correlation of the ranks of each left and each right candidate, on these calendar rows.

        If `right` is None, each left candidate is paired with those after it. Any other entry is NaN, and so is that of
        a pair with no correlation at any time.
        """
        graphs = self._resolve_all([*left, *(right or ())])
        left_roots = [graph.root for graph in graphs[: len(left)]]
        right_roots = left_roots if right is None else [graph.root for graph in graphs[len(left) :]]
        means = np.full((len(left_roots), len(right_roots)), math.nan)
        with self._recovering():
            cross_sections = self.rows.cross_sections_in(rows)
            scorer = self._open_scorer()
            scorer.compile(_nodes_of(graphs))
            for first, second, by_time in scorer.correlations(left_roots, right_roots):
                correlations = by_time[cross_sections]
                correlations = correlations[~np.isnan(correlations)]
                if len(correlations):
                    means[first, second] = correlations.mean()
        return means

    def measure(self, candidates: Sequence[Candidate], labels: Sequence[Label], receive: Receiver) -> None:
        """Compute each candidate's figures against the labels, and pass them to `receive` in the order given.

        While a GPU works on one batch, the next batch is parsed and the previous one is received.
        """
        with self._recovering():
            scorer = self._open_scorer()
            label_graphs = [simplified(label.node) for label in labels]
            label_roots = [graph.root for graph in label_graphs]
            size = max(1, scorer.capacity // len(labels))
            batches = [candidates[start : start + size] for start in range(0, len(candidates), size)]
            graphs = [self._resolve_or_error(candidate) for candidate in candidates[:size]]
            finished: list[tuple[Candidate, NDArray[np.float64] | UserError]] = []
            for batch, next_batch in pairwise([*batches, []]):
                scorer.compile(_nodes_of([*graphs, *label_graphs]))
                scorer.keep_labels(label_roots)
                errors = [self._start_scoring(scorer, graph, label_roots) for graph in graphs]
                graphs = [self._resolve_or_error(candidate) for candidate in next_batch]
                for candidate, outcome in finished:
                    receive(candidate, outcome)
                figures = iter(scorer.collect().reshape(-1, len(labels), len(Figure), len(self.rows.members.rows)))
                finished = [(candidate, error or next(figures)) for candidate, error in zip(batch, errors, strict=True)]
            for candidate, outcome in finished:
                receive(candidate, outcome)

    def compile(self, nodes: Sequence[Node]) -> None:
        """Build the kernels for scoring these nodes in parallel, instead of one by one as they are needed."""
        with self._recovering():
            self._open_scorer().compile(nodes)

    def member_values(self, series: Combination) -> NDArray[np.floating]:
        """Return a series' value for each member."""
        with self._recovering():
            self._add_up(series)
            values = self._evaluator.values(series.root, self.rows.members)
            self._evaluator.release(series.totals[-1])
        return values

    def correlate_values(self, x: Combination, y: Combination) -> NDArray[np.float64]:
        """Return the IC of two series in each cross-section of the members, or NaN where it is undefined."""
        with self._recovering():
            self._add_up(x)
            self._add_up(y)
            ics = self._open_scorer().correlate_values(x.root, y.root)
            self._evaluator.release(x.totals[-1])
            self._evaluator.release(y.totals[-1])
        return ics

    def _add_up(self, series: Combination) -> None:
        """Cache a combination's parts, and retain its last total.

        It adds one part at a time. Computed as one formula, it would hold all the terms that its parts share at once.
        """
        previous = None
        for part, total in zip(series.parts, series.totals, strict=True):
            self._evaluator.cache(part)
            self._evaluator.retain(total)
            if previous:
                self._evaluator.release(previous)
            previous = total

    def _open_scorer(self) -> Scorer:
        self._scorer = self._scorer or self._loaded.new_scorer(self.rows.members, len(self._labels))
        return self._scorer

    def _start_scoring(self, scorer: Scorer, graph: Resolved | UserError, labels: Sequence[Node]) -> UserError | None:
        """Add a formula to the scorer's batch, or return the error that keeps it out."""
        if isinstance(graph, UserError):
            return graph
        try:
            scorer.add(graph.root, labels)
        except UserError as error:
            self._evaluator.recover()
            return error
        return None

    def _resolve_or_error(self, candidate: Candidate) -> Resolved | UserError:
        try:
            return self.resolve(candidate)
        except UserError as error:
            return error

    def _resolve_all(self, candidates: Sequence[Candidate]) -> list[Resolved]:
        """Return the candidates' graphs, or raise all their errors together."""
        diagnostics = Diagnostics()
        graphs = []
        for candidate in candidates:
            with diagnostics.gather():
                graphs.append(self.resolve(candidate))
        diagnostics.raise_any()
        return graphs

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """Leave the market usable if the block fails or is interrupted."""
        try:
            yield
        except BaseException:
            self._evaluator.recover()
            self._scorer = None
            raise


def _nodes_of(graphs: Sequence[Resolved | UserError]) -> list[Node]:
    return [node for graph in graphs if isinstance(graph, Resolved) for node in graph.nodes]
