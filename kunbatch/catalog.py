"""What `kunbatch ops` knows: every operator and library, from its declaration."""

from __future__ import annotations

from dataclasses import dataclass

from kunbatch import ops, unbuilt
from kunbatch.config import Definition, Role, libraries, read_library, read_operator_formulas
from kunbatch.errors import UserError, nearest
from kunbatch.formula.calls import signature
from kunbatch.formula.scope import read_head
from kunbatch.ir import Kind, Op
from kunbatch.ops.declare import takes_min_periods

_KINDS = {Kind.POINTWISE: "pointwise", Kind.SHIFT: "window", Kind.WINDOW: "window", Kind.VARIABLE: "window"}


@dataclass(frozen=True)
class Article:
    name: str
    kind: str
    usage: str
    description: str
    details: tuple[str, ...] = ()


def _operator(name: str, op: Op) -> Article:
    details = ("Needs ceil(coverage * n) present values, or min_periods=k.",) if takes_min_periods(op) else ()
    return Article(name, _KINDS[op.kind], signature(op), op.doc, details)


def _formula(definition: Definition, kind: str) -> Article:
    bindings = "".join(f", with {name} = {value.value}" for name, value in definition.bindings.items())
    formula = f"{definition.head.value}: {' '.join(definition.formula.value.split())}{bindings}"
    return Article(read_head(definition).name, kind, definition.head.value, definition.description, (formula,))


def _members(library: str) -> list[Article]:
    definitions = read_library(libraries()[library]).definitions
    return [
        _formula(each, f"{'factor' if each.role is Role.FACTOR else 'definition'} of {library}") for each in definitions
    ]


def articles() -> list[Article]:
    found = [_operator(name, op) for name, op in ops.OPERATORS.items()]
    found.append(Article("missing", "pointwise", "missing", "The missing value."))
    found += [_formula(definition, "formula") for definition in read_operator_formulas()]
    for name, path in libraries().items():
        details = tuple(each.details[0] for each in _members(name))
        found.append(Article(name, "library", name, read_library(path).description, details))
    return sorted(found, key=lambda article: ("pointwise", "window", "formula", "library").index(article.kind))


def look_up(name: str) -> Article:
    known = {each.name.casefold(): each for each in [*(m for each in libraries() for m in _members(each)), *articles()]}
    if name.casefold() in unbuilt.OPERATORS | unbuilt.LIBRARIES:
        raise unbuilt.refusal(name)
    if name.casefold() not in known:
        hint = nearest(name, (each.name for each in known.values()), "`kunbatch ops` lists them")
        raise UserError(f"no operator or library is named {name!r}", hint=hint)
    return known[name.casefold()]
