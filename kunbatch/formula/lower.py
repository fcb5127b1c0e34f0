"""A config's factors, labels, row filter and checks as one shared graph, in which only the labels see later rows."""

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
from kunbatch.formula.scope import Entry, Scope, build_scope, select_factors
from kunbatch.ir.nodes import Kind, Node, lookaheads, topological
from kunbatch.ops import calendar, pointwise
from kunbatch.ops.declare import MISSING
from kunbatch.ops.group_by import Groups
from kunbatch.ops.inputs import ColumnFacts

Result = TypeVar("Result")


@dataclass(frozen=True)
class Factor:
    """A factor, a label, `output.where`, the `universe` or a condition of `checks.require`."""

    name: str
    node: Node
    definition: Definition


@dataclass(frozen=True)
class Program:
    factors: tuple[Factor, ...]
    labels: tuple[Factor, ...]
    # 1 for the rows to write.
    where: Factor | None
    # The other definitions that those use.
    helpers: tuple[Definition, ...]
    # 1 for its members. A run has no result for it.
    universe: Factor | None = None
    # Those of `checks.require`: 0 on the rows that fail.
    conditions: tuple[Factor, ...] = ()

    @property
    def columns(self) -> tuple[Factor, ...]:
        return self.factors + self.labels

    @property
    def results(self) -> tuple[Factor, ...]:
        """What an engine computes, in order."""
        return (*self.columns, *([self.where] if self.where else []), *self.conditions)


def resolve(config: Config, columns: Mapping[str, ColumnFacts] | None, diagnostics: Diagnostics) -> Program:
    """Build a config's graph on these input columns. Without them, any unknown name is taken for a column."""
    scope = build_scope(config, diagnostics)
    # A dict, for its order.
    selected = dict.fromkeys(select_factors(scope, config.output.select, diagnostics) + scope.with_role(Role.LABEL))
    resolver = _Resolver(config, scope, columns, diagnostics)
    written = [each for each in map(resolver.column, selected) if each]
    where = resolver.where(config.output.where) if config.output.where else None
    helpers = [each for each in resolver.used if scope.entries.get(each.key) is each and each not in selected]
    conditions = tuple(filter(None, (resolver.condition(*named) for named in config.checks.require)))
    for result in filter(None, (resolver.universe, *written, where, *conditions)):
        resolver.refuse_stored_labels(result)

    # What is not computed tonight needs no columns, but a slip in it should not wait to be found.
    resolver.check(each for each in scope.entries.values() if not (each.definition.built_in or each in selected))
    diagnostics.raise_any()
    if not written:
        hint = "add `factors: {mom: delta(close, 20)}` or `include: [alpha158]`"
        raise UserError(f"{config.file} has no factor to compute", hint=hint)
    factors, labels = (tuple(f for f in written if f.definition.role is role) for role in (Role.FACTOR, Role.LABEL))
    assert not any(each.node.leads for each in (*factors, where, *conditions) if each)
    return Program(factors, labels, where, tuple(each.definition for each in helpers), resolver.universe, conditions)


def _once_known(label: Node) -> Node:
    """A label waits for all the rows that it can read: `fill` or a partial window must not stand in for the future."""
    if not (rows := lookaheads([label]).get(label)):
        return label
    return pointwise.where(pointwise.at_least(calendar.rows_left(), ops.constant(value=float(rows))), label, MISSING)


class _Resolver:
    def __init__(
        self, config: Config, scope: Scope, columns: Mapping[str, ColumnFacts] | None, diagnostics: Diagnostics
    ) -> None:
        settings, self._syntax, self._scope, self._diagnostics = config.settings, config.syntax, scope, diagnostics
        facts_by_name = {name.casefold(): facts for name, facts in (columns or {}).items()}
        self._stored_labels = {name: facts.label_of for name, facts in facts_by_name.items() if facts.label_of}
        self._builder = NodeBuilder(settings, facts_by_name)
        self._evaluator = Evaluator(Names(scope, columns), self._builder, diagnostics)
        self.used = self._evaluator.used
        self._post = self._setting("post", settings.post) if settings.post else None
        entry = self._setting("universe", settings.universe) if settings.universe else None
        universe = entry and self._take(entry, self._builder.members)
        self.universe = Factor(entry.name, universe.membership(), entry.definition) if entry and universe else None
        # With no universe, a column of that name must not lose to a constant 1.
        if settings.universe or "in_universe" not in map(str.casefold, columns or ()):
            self._evaluator.enter(universe or Groups())

    def _setting(self, key: str, formula: Text) -> Entry:
        return Entry(Definition(Role.SETTING, replace(formula, value=key), formula, {}, self._syntax), key)

    def _take(
        self, entry: Entry, convert: Callable[[Value], Result], may_lead: bool = False, **arguments: Value
    ) -> Result | None:
        value = self._evaluator.value(entry, **arguments)
        if value is None:
            return None
        if leads(value) and not may_lead and (found := self._evaluator.path_to_lead(entry)):
            message = f"{entry.title} would see the future: {' -> '.join(found[0])}"
            self._diagnostics.add(UserError(message, at=found[1], hint="only what is under `labels` may reach lead()"))
        try:
            return convert(value)
        except UserError as error:
            at = entry.definition.included_at or entry.definition.formula.span
            self._diagnostics.add(UserError(f"in {entry.title}: {error.message}", at=at, hint=error.hint))
            return None

    def column(self, entry: Entry) -> Factor | None:
        definition, is_label = entry.definition, entry.definition.role is Role.LABEL
        post = None if is_label else self._post
        if definition.post:
            post = Entry(replace(definition, role=Role.SETTING, formula=definition.post), "post")
        node = self._take(entry, self._builder.result, is_label)
        if node and post and self._wraps(post.definition.formula):
            node = self._take(post, self._builder.result, is_label, x=node)
        return Factor(entry.name, _once_known(node) if is_label else node, definition) if node else None

    def _wraps(self, post: Text) -> bool:
        if post.value.strip().casefold() == "none":
            return False
        if not re.search(r"(?<![\w$])x\b", post.value, re.IGNORECASE):
            hint = "x stands for the factor, as in `post: zscore(x)`"
            self._diagnostics.add(
                UserError("`post` does not use x, so it would replace the factor", at=post.span, hint=hint)
            )
        return True

    def where(self, formula: Text) -> Factor | None:
        entry = self._setting("output.where", formula)
        members = self._take(entry, self._builder.members)
        return Factor(entry.name, members.membership(), entry.definition) if members else None

    def condition(self, name: Text, formula: Text) -> Factor | None:
        entry = self._setting(f"checks.require.{name.value}", formula)
        node = self._take(entry, self._builder.result)
        return Factor(entry.name, node, entry.definition) if node else None

    def refuse_stored_labels(self, result: Factor) -> None:
        """Refuse a formula that reads a label of another kunbatch output, unless it is a label itself."""
        definition = result.definition
        if definition.role is Role.LABEL or not self._stored_labels:
            return
        read = (node.attributes["column"] for node in topological([result.node]) if node.kind is Kind.INPUT)
        if name := next((name for name in read if name in self._stored_labels), None):
            title = Entry(definition, result.name).title
            message = f"{title} would see the future: it reads {name!r}, a label of {self._stored_labels[name]}"
            at = definition.included_at or definition.formula.span
            self._diagnostics.add(UserError(message, at=at, hint="only what is under `labels` may read a label"))

    def check(self, entries: Iterable[Entry]) -> None:
        self._evaluator.names = Names(self._scope, None)
        self._builder.text_columns = self._builder.other_columns = set()
        for entry in entries:
            if entry.definition.role is Role.FACTOR:
                self.column(entry)
            elif entry.parameters is None:
                self._evaluator.value(entry)
            else:
                self._evaluator.check_syntax(entry)
