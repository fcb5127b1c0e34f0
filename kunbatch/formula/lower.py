"""Builds one shared graph from a config's factors, labels, row filter and checks.

It also enforces the rule that only labels may depend on later rows.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from kunbatch import ops
from kunbatch.config import Config, Definition, Role, Text
from kunbatch.errors import Diagnostics, UserError
from kunbatch.formula.build_node import NodeBuilder
from kunbatch.formula.constants import Value, leads
from kunbatch.formula.expand import Evaluator
from kunbatch.formula.lookup import Names
from kunbatch.formula.scope import Entry, Scope, build_scope, prelude, select_factors
from kunbatch.ir.analysis import lookaheads, topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ops import calendar, pointwise
from kunbatch.ops.declare import MISSING
from kunbatch.ops.group_by import Groups
from kunbatch.ops.inputs import ColumnFacts

Result = TypeVar("Result")


@dataclass(frozen=True)
class Factor:
    """A named node of the graph: a factor, a label, `output.where`, `universe` or a condition of `checks.require`."""

    name: str
    node: Node
    definition: Definition
    # For a label, the first input column that it reads and that another output wrote as a label.
    stored_label: str | None = None


@dataclass(frozen=True)
class Formulas:
    """Everything that a config asks to compute, as named nodes of one graph."""

    factors: tuple[Factor, ...]
    labels: tuple[Factor, ...]
    # `output.where`, whose value is 1 on the rows to write.
    where: Factor | None
    # The other definitions that the factors, the labels, `output.where` and `universe` use.
    helpers: tuple[Definition, ...]
    # `universe`, whose value is 1 for its members. It is not among a run's results.
    universe: Factor | None = None
    # The conditions of `checks.require`, whose value is 0 on the rows that fail.
    conditions: tuple[Factor, ...] = ()

    @property
    def columns(self) -> tuple[Factor, ...]:
        """The computed output columns: the factors, followed by the labels."""
        return self.factors + self.labels

    @property
    def results(self) -> tuple[Factor, ...]:
        """The series that an engine computes, in order: the columns, `output.where` and the conditions."""
        where = [self.where] if self.where else []
        return (*self.columns, *where, *self.conditions)


def resolve(config: Config, columns: Mapping[str, ColumnFacts] | None, diagnostics: Diagnostics) -> Formulas:
    """Build a config's graph for these input columns, and raise all errors together.

    If `columns` is None, every otherwise unknown name is accepted as a column.
    """
    formulas = FormulaResolver(config, columns, diagnostics).formulas
    if not formulas.columns:
        hint = "add `factors: {mom: delta(close, 20)}` or `include: [alpha158]`"
        raise UserError(f"{config.file} has no factor to compute", hint=hint)
    return formulas


class FormulaResolver:
    """A config's graph, which can also resolve formulas from outside the config as if they were its factors."""

    def __init__(self, config: Config, columns: Mapping[str, ColumnFacts] | None, diagnostics: Diagnostics) -> None:
        """Build the config's graph as `resolve` does, but accept a config that has no factor and no label."""
        scope = build_scope(config, diagnostics)
        # The dict serves as an ordered set.
        selected = dict.fromkeys(select_factors(scope, config.output.select, diagnostics) + scope.with_role(Role.LABEL))
        resolver = _Resolver.for_config(config, scope, columns, diagnostics)
        universe = resolver.universe(config.settings.universe, columns or ())
        written = [column for column in map(resolver.column, selected) if column]
        where = resolver.where(config.output.where) if config.output.where else None
        used = [entry for entry in resolver.evaluator.used if scope.entries.get(entry.key) is entry]
        helpers = tuple(entry.definition for entry in used if entry not in selected)
        required = [resolver.condition(name, formula) for name, formula in config.checks.require]
        conditions = tuple(condition for condition in required if condition)
        for result in filter(None, (universe, *written, where, *conditions)):
            resolver.refuse_stored_labels(result.node, Entry(result.definition, result.name))

        # A definition that this run does not compute may use columns that the input lacks. Its other errors are still
        # reported now.
        own = [entry for entry in scope.entries.values() if not entry.definition.built_in]
        resolver.check([entry for entry in own if entry not in selected], scope)
        diagnostics.raise_any()
        factors = tuple(column for column in written if column.definition.role is Role.FACTOR)
        labels = tuple(column for column in written if column.definition.role is Role.LABEL)
        assert not any(result.node.leads for result in (*factors, where, *conditions) if result)
        self.formulas = Formulas(factors, labels, where, helpers, universe, conditions)
        self._resolver = resolver
        self._scope = scope

    def refuse_hidden_functions(self, syntax: str) -> None:
        """Refuse a function of the config that would change the meaning of further formulas in this syntax.

        A function that is itself written in that syntax is meant to replace the built-in one, so it is accepted.
        """
        for key, built_in in prelude(syntax).items():
            own = self._scope.entries.get(key)
            if own and not built_in.is_private and own.definition.syntax != syntax:
                message = f"the config's {own.name!r} would take the place of {built_in.name} in the {syntax} syntax"
                raise UserError(message, at=own.definition.head.span, hint="give it another name")

    def factor(self, name: str, formula: Text, syntax: str | None = None) -> Factor:
        """Build a further formula as a factor of the config, with the config's `post`. Raise all its errors together.

        The formula does not join the config's definitions, so its name hides nothing and no other formula can use it.
        Valid or not, it has no effect on later formulas, and memory does not grow with their number. Its syntax is the
        config's, unless `syntax` names another.
        """
        definition = Definition(Role.FACTOR, Text(name, formula.span), formula, {}, syntax or self._resolver.syntax)
        entry = Entry(definition, name, is_further=True)
        if not formula.value.strip():
            raise UserError(f"{entry.title} is empty", at=formula.span, hint="write a formula, as in delta(close, 20)")
        diagnostics = Diagnostics()
        resolver = self._resolver.fork(diagnostics)
        resolver.evaluator.builder.drop_cache()
        factor = resolver.column(entry)
        if factor:
            resolver.refuse_stored_labels(factor.node, entry)
        diagnostics.raise_any()
        assert factor is not None
        assert not factor.node.leads
        return factor


def is_no_post(post: Text) -> bool:
    """Return whether a `post` is `none`, which leaves the factor as it is."""
    return post.value.strip().casefold() == "none"


def _mask_incomplete(label: Node) -> Node:
    """Return the label, made missing on each row whose look-ahead goes past the end of the calendar.

    Otherwise `fill` or a partial window would produce a value from future rows that do not exist yet.
    """
    rows = lookaheads([label]).get(label)
    if not rows:
        return label
    is_complete = pointwise.at_least(calendar.rows_left(), ops.constant(value=float(rows)))
    return pointwise.where(is_complete, label, MISSING)


def _setting(key: str, formula: Text, syntax: str) -> Entry:
    """Wrap a setting's formula as a definition that is named after its config key."""
    return Entry(Definition(Role.SETTING, replace(formula, value=key), formula, {}, syntax), key)


@dataclass
class _Resolver:
    """Builds a `Factor` for each of a config's formulas. A method returns None if the formula has an error."""

    evaluator: Evaluator
    diagnostics: Diagnostics
    syntax: str
    # The config's `post`.
    post: Entry | None
    # For each input column that is a label of another output, the path of that output.
    stored_labels: Mapping[str, str]

    @classmethod
    def for_config(
        cls, config: Config, scope: Scope, columns: Mapping[str, ColumnFacts] | None, diagnostics: Diagnostics
    ) -> _Resolver:
        settings = config.settings
        facts_by_name = {name.casefold(): facts for name, facts in (columns or {}).items()}
        stored_labels = {name: facts.label_of for name, facts in facts_by_name.items() if facts.label_of}
        evaluator = Evaluator(Names(scope, columns), NodeBuilder(settings, facts_by_name), diagnostics)
        post = _setting("post", settings.post, config.syntax) if settings.post else None
        return cls(evaluator, diagnostics, config.syntax, post, stored_labels)

    def fork(self, diagnostics: Diagnostics) -> _Resolver:
        """Return a resolver that sees all that this one has built, but whose own work leaves this one unchanged."""
        return _Resolver(self.evaluator.fork(diagnostics), diagnostics, self.syntax, self.post, self.stored_labels)

    def universe(self, formula: Text | None, columns: Iterable[str]) -> Factor | None:
        """Build `universe`, if the config has one, and restrict all later cross-sections to it."""
        universe = None
        members = None
        if formula:
            entry = _setting("universe", formula, self.syntax)
            members = self._evaluate(entry, self.evaluator.builder.members)
            if members:
                universe = Factor(entry.name, members.membership(), entry.definition)
        # Without a universe, `in_universe` would be the constant 1. If the input has a column of that name, the name
        # must mean the column instead.
        if formula or "in_universe" not in map(str.casefold, columns):
            self.evaluator.set_universe(members or Groups())
        return universe

    def _evaluate(
        self, entry: Entry, convert: Callable[[Value], Result], may_lead: bool = False, **arguments: Value
    ) -> Result | None:
        """Evaluate a definition and convert its value. Unless `may_lead` is set, depending on lead() is an error."""
        value = self.evaluator.value(entry, **arguments)
        if value is None:
            return None
        if leads(value) and not may_lead and (found := self.evaluator.path_to_lead(entry)):
            path, span = found
            message = f"{entry.title} would see the future: {' -> '.join(path)}"
            self.diagnostics.add(UserError(message, at=span, hint="only formulas under `labels` may depend on lead()"))
        try:
            return convert(value)
        except UserError as error:
            at = entry.definition.error_span
            self.diagnostics.add(UserError(entry.locate(error.message), at=at, hint=error.hint))
            return None

    def column(self, entry: Entry) -> Factor | None:
        """Build a factor or a label, with its `post` applied. The config's `post` does not apply to labels."""
        definition = entry.definition
        is_label = definition.role is Role.LABEL
        post = None if is_label else self.post
        if definition.post:
            post = Entry(replace(definition, role=Role.SETTING, formula=definition.post), "post")
        node = self._evaluate(entry, self.evaluator.builder.result, is_label)
        if node and post and self._applies(post.definition.formula):
            node = self._evaluate(post, self.evaluator.builder.result, is_label, x=node)
        if not node:
            return None
        if is_label:
            return Factor(entry.name, _mask_incomplete(node), definition, self._stored_label_in(node))
        return Factor(entry.name, node, definition)

    def _applies(self, post: Text) -> bool:
        """Return whether a `post` is a formula rather than `none`. Record an error if the formula does not use x."""
        if is_no_post(post):
            return False
        if not re.search(r"(?<![\w$])x\b", post.value, re.IGNORECASE):
            hint = "x stands for the factor, as in `post: zscore(x)`"
            message = "`post` does not use x, so it would replace the factor"
            self.diagnostics.add(UserError(message, at=post.span, hint=hint))
        return True

    def where(self, formula: Text) -> Factor | None:
        """Build the row filter `output.where`."""
        entry = _setting("output.where", formula, self.syntax)
        members = self._evaluate(entry, self.evaluator.builder.members)
        return Factor(entry.name, members.membership(), entry.definition) if members else None

    def condition(self, name: Text, formula: Text) -> Factor | None:
        """Build one condition of `checks.require`."""
        entry = _setting(f"checks.require.{name.value}", formula, self.syntax)
        node = self._evaluate(entry, self.evaluator.builder.result)
        return Factor(entry.name, node, entry.definition) if node else None

    def refuse_stored_labels(self, result: Node, entry: Entry) -> None:
        """Refuse a formula that reads a label from another kunbatch output. Only labels may read such a column."""
        definition = entry.definition
        if definition.role is not Role.LABEL and (name := self._stored_label_in(result)):
            message = f"{entry.title} would see the future: it reads {name!r}, a label of {self.stored_labels[name]}"
            hint = "only formulas under `labels` may read a label"
            self.diagnostics.add(UserError(message, at=definition.error_span, hint=hint))

    def _stored_label_in(self, result: Node) -> str | None:
        """Return the first column that a formula reads and that another output wrote as a label."""
        if not self.stored_labels:
            return None
        inputs = (node.attributes["column"] for node in topological([result]) if node.kind is Kind.INPUT)
        return next((name for name in inputs if name in self.stored_labels), None)

    def check(self, entries: Iterable[Entry], scope: Scope) -> None:
        """Record the errors in definitions that the run may not compute.

        Every unknown name is accepted as a numeric column. A function cannot be evaluated without arguments, so only
        its syntax is checked.
        """
        # The values that are built here assume columns that may not exist, so they must stay out of this resolver.
        lenient = self.fork(self.diagnostics)
        evaluator = lenient.evaluator
        evaluator.builder = evaluator.builder.lenient()
        evaluator.names = Names(scope, None)
        evaluator.term_count = self.evaluator.term_count
        for entry in entries:
            if entry.definition.role is Role.FACTOR:
                lenient.column(entry)
            elif entry.parameters is None:
                evaluator.value(entry)
            else:
                evaluator.check_syntax(entry)
