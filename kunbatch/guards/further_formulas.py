"""Applies the guards on ambiguous input to formulas that arrive after the input has been opened and scanned."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

from kunbatch import ops
from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.table import Source
from kunbatch.errors import UserError
from kunbatch.formula.lower import Factor
from kunbatch.guards.reversed_columns import refuse_reversed_columns
from kunbatch.guards.unclear_days import may_depend_on_days, refuse_unclear_bar_days
from kunbatch.guards.unclear_joins import date_columns, refuse_unknown_time
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import Kind
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.inputs import unreadable_column_error
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program


class FormulaGuard:
    """Refuses a formula if `run` would refuse the config with that formula added. The config itself must have passed.

    A formula passes if each of its inputs and operators passes alone, so the guard remembers those that do. The reverse
    does not hold: reading a second column can show that the first is meant as it is written.
    """

    def __init__(self, program: Program, dataset: Dataset, options: Options) -> None:
        self._program = program
        self._dataset = dataset
        self._options = options
        # The operators that pass alone, and the columns that do, each with the way in which it is read.
        self._passed: set[Hashable] = set()
        # The findings that took reading a file: each joined table's date columns, and each operator's refusal, if any.
        self._date_columns: dict[Source, list[str]] = {}
        self._day_refusals: dict[Op | Kind, UserError | None] = {}

    def check(self, factor: Factor, nodes: Sequence[Node]) -> None:
        """Raise a UserError if the formula is refused. `nodes` are all the nodes of its graph."""
        passed = self._passed
        for node in nodes:
            if node.op not in passed and not (node.op is ops.column and _reading(node) in passed):
                self._check_in_full(factor, nodes)
                return

    def _check_in_full(self, factor: Factor, nodes: Sequence[Node]) -> None:
        tables = self._dataset.tables
        columns = []
        for node in nodes:
            if node.op is not ops.column:
                continue
            try:
                column = tables.input_column(self._program.config.settings.precision, **node.attributes)
            except UserError as error:
                raise unreadable_column_error(error, factor) from None
            columns.append(column)
            with suppress(UserError):
                self._check_columns([column])
                self._passed.add(_reading(node))
        self._check_columns(columns)

        for node in nodes:
            if node.op is not ops.column:
                self._check_days(node.op)
                self._passed.add(node.op)

    def _check_columns(self, columns: Sequence[Column]) -> None:
        """Refuse to read these columns in addition to the config's own."""
        inputs = replace(self._dataset, wanted=[*self._dataset.wanted, *columns])
        refuse_reversed_columns(inputs)
        # Reading more columns cannot make a join's symbol column unclear, so only its time column is checked again.
        for join in inputs.tables.joins:
            refuse_unknown_time(inputs, join.source, self._find_dates)

    def _find_dates(self, source: Source) -> list[str]:
        if source not in self._date_columns:
            self._date_columns[source] = list(date_columns(source))
        return self._date_columns[source]

    def _check_days(self, operator: Op) -> None:
        """Refuse an operator that depends on the bars' days, if those are ambiguous."""
        if not may_depend_on_days(operator):
            return
        # All cross-sections depend on the days in the same way.
        key = operator.kind if operator.kind is Kind.CROSS_SECTION else operator
        if key not in self._day_refusals:
            try:
                refuse_unclear_bar_days(self._program, self._dataset, self._options, [operator])
                self._day_refusals[key] = None
            except UserError as error:
                self._day_refusals[key] = _copy(error)
        if refusal := self._day_refusals[key]:
            raise _copy(refusal)


def _reading(node: Node) -> tuple[str, ...]:
    """Return an input's column and the way in which it is read.

    The text that the column is compared with is left out, as no guard depends on it and there is no end of such texts.
    """
    return node.attributes["column"], *node.attributes


def _copy(error: UserError) -> UserError:
    """Return an error without its traceback, which would keep formulas alive and would grow with every `raise`."""
    return UserError(error.message, at=error.at, hint=error.hint)
