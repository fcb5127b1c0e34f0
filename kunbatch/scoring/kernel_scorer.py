"""Scores factors on the device that computes them, so that only a few figures for each time reach the host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Selection
from kunbatch.codegen.interface import Figure
from kunbatch.codegen.scoring_kernels import SCORE
from kunbatch.ir.nodes import Node
from kunbatch.ops.declare import ZERO
from kunbatch.resident.evaluator import ResidentEvaluator
from kunbatch.resident.launcher import KernelCall
from kunbatch.resident.steps import rank_within, slots_needed
from kunbatch.runtime import launch_config
from kunbatch.scoring.scorer import PairCorrelations, Scorer, batch_capacity

# The number of slots that a label keeps: one for its values, and one for its ranks.
SLOTS_PER_LABEL = 2
# The slots that correlating leaves for terms that the factors share.
_SPARE_SLOTS = 8
# The operand of a column that is left out.
_NO_COLUMN = -1
# Stands for the kernel that ranks the factors.
_ANY_RANK = rank_within(ZERO)


class KernelScorer(Scorer):
    """Ranks each factor with the kernel of `rank`, and reduces it against the labels with the kernel of score.h."""

    def __init__(self, evaluator: ResidentEvaluator, members: Selection, labels: int) -> None:
        """`labels` is the number of labels that the market has. The evaluator must have slots for them."""
        self._evaluator = evaluator
        self._members = members
        self._device = evaluator.launcher.engine
        self._source = SCORE.source(evaluator.launcher.shape.precision)
        times = len(members.rows)
        self.capacity = batch_capacity(times, labels)
        self._figures = self._device.zeros((self.capacity, len(Figure), times), np.float64)
        host_memory = self._device.host_memory(self._figures.nbytes)
        self._host_figures = np.frombuffer(host_memory, np.float64).reshape(self._figures.shape)
        self._pairs = 0
        # The operands of each label's values and ranks, which stay on the device once they are computed.
        self._labels: dict[Node, tuple[int, int]] = {}
        self._call: KernelCall | None = None

    def compile(self, nodes: Sequence[Node]) -> None:
        self._evaluator.compile([_ANY_RANK, *nodes], [self._source])

    def keep_labels(self, labels: Sequence[Node]) -> None:
        for label in labels:
            if label not in self._labels:
                self._keep_label(label)

    def add(self, factor: Node, labels: Sequence[Node]) -> None:
        evaluator = self._evaluator
        label_operands = [self._labels[label] for label in labels]
        terms = (factor, self._members), (rank_within(factor), self._members)
        values, ranks = map(evaluator.hold, terms)
        for label_values, label_ranks in label_operands:
            self._launch(values, label_values, ranks, label_ranks)
        for term in terms:
            evaluator.pool.release(term, is_worth_keeping=False)

    def collect(self) -> NDArray[np.float64]:
        pairs = self._pairs
        self._pairs = 0
        figures = self._host_figures[:pairs]
        if self._device.is_host:
            figures[...] = self._figures[:pairs]
        elif pairs:
            self._device.download(self._figures[:pairs], figures)
        return figures

    def correlate_values(self, x: Node, y: Node) -> NDArray[np.float64]:
        evaluator = self._evaluator
        terms = (x, self._members), (y, self._members)
        x_values, y_values = map(evaluator.hold, terms)
        self._launch(x_values, y_values, _NO_COLUMN, _NO_COLUMN)
        for term in terms:
            evaluator.pool.release(term, is_worth_keeping=False)
        return np.array(self.collect()[0, Figure.IC])

    def correlations(self, left: Sequence[Node], right: Sequence[Node]) -> Iterator[PairCorrelations]:
        started: list[tuple[int, int]] = []

        def finished() -> list[PairCorrelations]:
            by_pair = self.collect()[:, Figure.RANK_IC].copy()
            pairs = [(*pair, by_time) for pair, by_time in zip(started, by_pair, strict=True)]
            started.clear()
            return pairs

        for pair, left_ranks, right_ranks in self._ranked_pairs(left, right):
            self._launch(left_ranks, right_ranks, _NO_COLUMN, _NO_COLUMN)
            started.append(pair)
            if len(started) == self.capacity:
                yield from finished()
        yield from finished()

    def _ranked_pairs(self, left: Sequence[Node], right: Sequence[Node]) -> Iterator[tuple[tuple[int, int], int, int]]:
        """Yield the indices of each pair of factors, and the operands of their ranks.

        As many left factors as fit stay on the device while all the right factors pass by.
        """
        evaluator = self._evaluator
        working_slots = max((slots_needed(rank_within(factor)) for factor in {*left, *right}), default=0)
        at_once = max(1, evaluator.pool.available - working_slots - _SPARE_SLOTS)
        for first in range(0, len(left), at_once):
            left_terms = [(rank_within(factor), self._members) for factor in left[first : first + at_once]]
            left_ranks = [evaluator.hold(term) for term in left_terms]
            for right_index in range(first + 1 if left is right else 0, len(right)):
                right_term = rank_within(right[right_index]), self._members
                right_ranks = evaluator.hold(right_term)
                for left_index, ranks in enumerate(left_ranks, first):
                    if left is not right or left_index < right_index:
                        yield (left_index, right_index), ranks, right_ranks
                evaluator.pool.release(right_term)
            for term in left_terms:
                evaluator.pool.release(term)

    def _keep_label(self, label: Node) -> None:
        evaluator = self._evaluator
        terms = (label, self._members), (rank_within(label), self._members)
        values, ranks = map(evaluator.hold, terms)
        for term in terms:
            evaluator.pool.pin(term)
        self._labels[label] = values, ranks

    def _launch(self, x: int, y: int, x_ranks: int, y_ranks: int) -> None:
        """Launch the kernel that writes the next pair's figures."""
        call = self._call or self._prepare_call()
        call((self._pairs * len(Figure) * len(self._members.rows), 0, x, 0, y, 0, x_ranks, 0, y_ranks, 0))
        self._pairs += 1

    def _prepare_call(self) -> KernelCall:
        launcher = self._evaluator.launcher
        launcher.compile([], [self._source])
        symbols = self._members.widest
        fields = {"items": len(self._members.rows), "tasks": 1, **launch_config.score_arrays(symbols)}
        fields["outputs"] = self._device.address(self._figures)
        block = launch_config.score_thread_block(symbols)
        scratch = launcher.scratch(fields["thread_block_bytes"])
        self._call = launcher.prepare_call(self._source, block, [fields], self._members, scratch, SCORE.operands)
        return self._call
