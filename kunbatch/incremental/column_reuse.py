"""Finds the factors and labels whose stored values an edit has left valid."""

from __future__ import annotations

from kunbatch.incremental.fingerprint import READING_SETTINGS, Fingerprint, Setting, changed_settings, column_key
from kunbatch.ir.analysis import dependants
from kunbatch.ir.nodes import Node
from kunbatch.pipeline.job import Job
from kunbatch.plan import inputs_of

# An edit to any other setting may change the output's rows, or every column's values.
_KEEPING_COLUMNS = READING_SETTINGS | {Setting.OUTPUT_SCHEMA, Setting.OUTPUT_COMPRESSION, Setting.CHECKS_REQUIRE}


def reusable_columns(job: Job, now: Fingerprint, then: Fingerprint) -> dict[str, str]:
    """Return the name of a stored column with the same values, for each of the job's columns that has one.

    `now` is the job's fingerprint, and `then` is the previous run's. The values are the same only for as long as the
    input is. A column may be found under another name, as it is recognised by its graph.
    """
    if not _KEEPING_COLUMNS.issuperset(changed_settings(now.settings, then.settings)):
        return {}
    formulas = job.program.formulas
    unproven = _nodes_with_unhashed_inputs(job, then)
    if formulas.where and formulas.where.node in unproven:
        return {}

    graphs = {**now.factors, **now.labels}
    earlier_graphs = {**then.factors, **then.labels}
    earlier_names = {graph: name for name, graph in earlier_graphs.items()}
    reusable = {}
    for column in formulas.columns:
        graph = graphs[column.name]
        if graph in earlier_names and column.node not in unproven:
            reusable[column.name] = column.name if earlier_graphs.get(column.name) == graph else earlier_names[graph]
    return reusable


def _nodes_with_unhashed_inputs(job: Job, then: Fingerprint) -> set[Node]:
    """Return the nodes that depend on an input column which the previous run did not read, or read in another way."""
    roots = job.program.roots
    hashed = set(then.inputs)
    inputs = zip(inputs_of(roots), job.dataset.wanted, strict=True)
    unhashed = {node for node, column in inputs if column_key(column) not in hashed}
    return dependants(roots, lambda node: node in unhashed)
