"""Builds the graph of a table's `where`, a condition that may use only the columns of a single row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from kunbatch.config import Config, Definition, Role, Text
from kunbatch.errors import Diagnostics, UserError, errors_at
from kunbatch.formula.build_node import NodeBuilder
from kunbatch.formula.expand import Evaluator
from kunbatch.formula.lookup import Names
from kunbatch.formula.scope import Entry, Scope, build_scope
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ops.inputs import ColumnFacts

_SINGLE_ROW_KINDS = (Kind.CONSTANT, Kind.INPUT, Kind.POINTWISE)


def resolve_row_condition(config: Config, formula: Text, key: str, columns: Mapping[str, ColumnFacts]) -> Node:
    """Return the condition's graph. `key` names the condition in errors, as in `input.where`.

    The condition may use `params` and `let`. If a column and a definition share a name, the name means the column.
    """
    facts = {name.casefold(): column for name, column in columns.items()}
    # Errors in other definitions are discarded here, because they are reported when the factors are resolved.
    entries = build_scope(config, Diagnostics()).entries
    usable = {
        (name, is_function): entry
        for (name, is_function), entry in entries.items()
        if is_function or not (entry.definition.role.is_written or name in facts)
    }
    diagnostics = Diagnostics()
    builder = NodeBuilder(config.settings, facts)
    entry = Entry(Definition(Role.SETTING, replace(formula, value=key), formula, {}, config.syntax), key)
    value = Evaluator(Names(Scope(usable), columns), builder, diagnostics).value(entry)
    diagnostics.raise_any()
    assert value is not None
    with errors_at(formula.span):
        condition = builder.result(value)
        for node in topological([condition]):
            if node.kind not in _SINGLE_ROW_KINDS:
                hint = "use `universe` or `output.where` for a condition on windows, cross-sections or the calendar"
                raise UserError(f"`{key}` sees only a row's own columns, so it cannot use {node.op.name}()", hint=hint)
    return condition
