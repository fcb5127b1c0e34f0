"""The `ops` command: builds a help entry for every operator, syntax and library from its declaration."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from kunbatch import ops
from kunbatch.config import SYNTAXES, Definition, Role, libraries, read_library, read_prelude
from kunbatch.config.definitions import Library
from kunbatch.errors import UserError, nearest
from kunbatch.formula.arguments import signature
from kunbatch.formula.scope import read_head
from kunbatch.ir.nodes import Op
from kunbatch.ir.specs import Kind
from kunbatch.ops.declare import takes_min_periods

# The heading under which each kind of operator is listed.
_KINDS = {
    Kind.POINTWISE: "pointwise",
    Kind.CALENDAR: "pointwise",
    Kind.SHIFT: "window",
    Kind.WINDOW: "window",
    Kind.RECURSIVE: "recursive",
    Kind.CROSS_SECTION: "cross-section",
    Kind.STEP: "step",
    Kind.PERIOD: "period",
}
_ORDER = [*_KINDS.values(), "formula", "library", "syntax"]


@dataclass(frozen=True)
class HelpEntry:
    """The help for one operator, built-in formula, library or syntax."""

    name: str
    # The heading that it is listed under, such as "window" or "library".
    kind: str
    # How a formula writes it, such as "ts_mean(x, n)".
    usage: str
    description: str
    # Further lines, which only `kunbatch ops NAME` shows.
    details: tuple[str, ...] = ()


# The parts of the formula language that are neither operators nor functions.
_KEYWORDS = (
    HelpEntry("missing", "pointwise", "missing", "The missing value."),
    HelpEntry(
        "in_universe",
        "pointwise",
        "in_universe",
        "1 for the symbols in the `universe`, else 0. If the config has no universe, it is 1 for all symbols.",
    ),
    HelpEntry(
        ">>",
        "step",
        "a >> b",
        "In by= or the universe: applies step b to the groups from step a. "
        "A column or series used as a step splits each group by its value.",
    ),
)


def _operator_entry(name: str, op: Op) -> HelpEntry:
    details = []
    if takes_min_periods(op):
        details.append("Requires ceil(coverage * n) present values. Pass min_periods=k to require k instead.")
    if op.kind is Kind.CROSS_SECTION:
        details.append("Accepts by= to compute within groups, and min_count= to require that many members.")
        if op.cross_section.for_whole_group:
            details.append("Every symbol in the group receives the result, even if it is not a member.")
        else:
            details.append("The result is missing for symbols that are not members.")
    # A variable has a value only inside certain operators, so it is listed under the same heading as those operators.
    kind = op.spec.bound_by or op.kind
    return HelpEntry(name, _KINDS[kind], signature(op), op.doc, tuple(details))


def _formula_entry(definition: Definition, kind: str) -> HelpEntry:
    bindings = "".join(f", with {name} = {value.value}" for name, value in definition.bindings.items())
    formula = f"{definition.head.value}: {' '.join(definition.formula.value.split())}{bindings}"
    return HelpEntry(read_head(definition).name, kind, definition.head.value, definition.description, (formula,))


@cache
def _libraries_and_syntaxes() -> dict[str, Library]:
    """Return the built-in libraries and the definitions of each foreign syntax, by the name that `ops` lists."""
    found = {name: read_library(path) for name, path in libraries().items()}
    return found | {f"{name}-syntax": read_prelude(name) for name in SYNTAXES[1:]}


def members(name: str) -> list[HelpEntry]:
    """Return a help entry for each public definition of a library or syntax."""
    entries = []
    for definition in _libraries_and_syntaxes()[name].definitions:
        if not read_head(definition).is_private:
            role = "factor" if definition.role is Role.FACTOR else "definition"
            entries.append(_formula_entry(definition, f"{role} of {name}"))
    return entries


def help_entries() -> list[HelpEntry]:
    """Return the entries that `kunbatch ops` lists, ordered by kind. The members of libraries are not included."""
    found = [_operator_entry(name, op) for name, op in (ops.STEPS | ops.OPERATORS).items()]
    found += _KEYWORDS
    found += [_formula_entry(definition, "formula") for definition in read_prelude(SYNTAXES[0]).definitions]
    for name, library in _libraries_and_syntaxes().items():
        kind = "library" if name in libraries() else "syntax"
        formulas = tuple(member.details[0] for member in members(name))
        found.append(HelpEntry(name, kind, name, library.description, formulas))
    return sorted(found, key=lambda entry: _ORDER.index(entry.kind))


def _by_name() -> dict[str, HelpEntry]:
    """Return every help entry, including the members of libraries, by case-folded name.

    If names clash, an operator takes precedence over a library's member, and an earlier library over a later one.
    """
    library_members = [entry for owner in reversed(_libraries_and_syntaxes()) for entry in members(owner)]
    return {entry.name.casefold(): entry for entry in [*library_members, *help_entries()]}


def names() -> list[str]:
    """Return the names for shell completion, leaving out any name that would need quotes."""
    return [entry.name for entry in _by_name().values() if re.fullmatch(r"\w[\w-]*", entry.name)]


def look_up(name: str) -> HelpEntry:
    """Return the help entry with this name, ignoring case. Raise UserError if there is none."""
    known = _by_name()
    if name.casefold() not in known:
        hint = nearest(name, (entry.name for entry in known.values()), "`kunbatch ops` lists them")
        raise UserError(f"no operator or library is named {name!r}", hint=hint)
    return known[name.casefold()]
