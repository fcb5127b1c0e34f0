"""What `kunbatch ops` knows: every operator, syntax and library, from its declaration."""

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
from kunbatch.ir.nodes import Kind, Op
from kunbatch.ops.declare import takes_min_periods

_KINDS = {
    Kind.POINTWISE: "pointwise",
    Kind.CALENDAR: "pointwise",
    Kind.SHIFT: "window",
    Kind.WINDOW: "window",
    Kind.RECURSIVE: "running",
    Kind.CROSS_SECTION: "cross-section",
    Kind.STEP: "step",
}
_ORDER = [*_KINDS.values(), "formula", "library", "syntax"]


@dataclass(frozen=True)
class HelpEntry:
    name: str
    kind: str
    usage: str
    description: str
    details: tuple[str, ...] = ()


# What formulas can say that is neither an operator nor a function.
_WORDS = (
    HelpEntry("missing", "pointwise", "missing", "The missing value."),
    HelpEntry(
        "in_universe",
        "pointwise",
        "in_universe",
        "1 for the symbols in the `universe`, else 0; without one, 1 for all.",
    ),
    HelpEntry(
        ">>",
        "step",
        "a >> b",
        "In by= or the universe: each step takes the groups of the one before. A series splits by value.",
    ),
)


def _operator(name: str, op: Op) -> HelpEntry:
    details = ["Needs ceil(coverage * n) present values, or min_periods=k."] * takes_min_periods(op)
    if op.kind is Kind.CROSS_SECTION:
        details.append("Takes by= and min_count=.")
        details.append(
            "Goes to every symbol with the group's key." if op.for_whole_group else "Missing for non-members."
        )
    return HelpEntry(name, _KINDS[op.bound_by or op.kind], signature(op), op.doc, tuple(details))


def _formula(definition: Definition, kind: str) -> HelpEntry:
    bindings = "".join(f", with {name} = {value.value}" for name, value in definition.bindings.items())
    formula = f"{definition.head.value}: {' '.join(definition.formula.value.split())}{bindings}"
    return HelpEntry(read_head(definition).name, kind, definition.head.value, definition.description, (formula,))


@cache
def _collections() -> dict[str, Library]:
    """The libraries, and what each foreign syntax defines."""
    found = {name: read_library(path) for name, path in libraries().items()}
    return found | {f"{name}-syntax": read_prelude(name) for name in SYNTAXES[1:]}


def members(name: str) -> list[HelpEntry]:
    return [
        _formula(each, f"{'factor' if each.role is Role.FACTOR else 'definition'} of {name}")
        for each in _collections()[name].definitions
        if not read_head(each).is_private
    ]


def help_entries() -> list[HelpEntry]:
    found = [_operator(name, op) for name, op in (ops.STEPS | ops.OPERATORS).items()]
    found += _WORDS
    found += [_formula(definition, "formula") for definition in read_prelude(SYNTAXES[0]).definitions]
    for name, library in _collections().items():
        details = tuple(each.details[0] for each in members(name))
        found.append(
            HelpEntry(name, "library" if name in libraries() else "syntax", name, library.description, details)
        )
    return sorted(found, key=lambda article: _ORDER.index(article.kind))


def _by_name() -> dict[str, HelpEntry]:
    """Of equal names, an operator's comes first, then a library's, in their order."""
    held = [each for owner in reversed(_collections()) for each in members(owner)]
    return {each.name.casefold(): each for each in [*held, *help_entries()]}


def names() -> list[str]:
    """Those that a shell takes without quotes."""
    return [each.name for each in _by_name().values() if re.fullmatch(r"\w[\w-]*", each.name)]


def look_up(name: str) -> HelpEntry:
    if name.casefold() not in (known := _by_name()):
        hint = nearest(name, (each.name for each in known.values()), "`kunbatch ops` lists them")
        raise UserError(f"no operator or library is named {name!r}", hint=hint)
    return known[name.casefold()]
