"""Formulas to values: each definition once, and each function once for the same arguments."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import TypeAlias

from kunbatch.config import SYNTAXES, Role, Text
from kunbatch.errors import Diagnostics, LimitError, SourceSpan, UserError
from kunbatch.formula import arguments
from kunbatch.formula.arguments import TermError, blame
from kunbatch.formula.build_node import NodeBuilder
from kunbatch.formula.constants import Value, exact_value, is_constant, leads, number
from kunbatch.formula.lookup import Names
from kunbatch.formula.parse import Form, Term, parse
from kunbatch.formula.scope import Entry
from kunbatch.ir.nodes import Node, Op, ParameterType
from kunbatch.ops.declare import MISSING
from kunbatch.ops.group_by import Chain, Groups
from kunbatch.util import limits

# Evaluation reads as recursion but runs on a list: a task yields the task whose value it needs, and is sent that
# value. None is a term that failed; its error is already recorded, and what contains it fails silently.
Expansion: TypeAlias = Generator["Expansion", Value | None, Value | None]
# Calls in built-in formulas that are decided while the graph is built.
_LIBRARY_FORMS = ("where", "_refuse", "_is_constant", "_one_or_coverage")


@dataclass(frozen=True)
class _Frame:
    """The text being evaluated, and the term that led to it."""

    entry: Entry
    text: Text
    caller: tuple[_Frame, Term] | None
    names: Mapping[str, Value] = field(default_factory=dict)


class Evaluator:
    def __init__(self, names: Names, builder: NodeBuilder, diagnostics: Diagnostics) -> None:
        self.names, self.builder, self._diagnostics = names, builder, diagnostics
        self._values: dict[tuple[Entry, tuple[Value, ...]], Value | None] = {}
        self._trees: dict[Text, Term | None] = {}
        # Dicts, for their order.
        self._active: dict[Entry, None] = {}
        self.used: dict[Entry, None] = {}
        # For a definition that reaches lead(): the first thing in it that does, and where.
        self._leads: dict[Entry, tuple[Op | Entry, Text, Term]] = {}
        self._terms = 0
        self._in_universe: Value | None = None

    def value(self, entry: Entry, **arguments: Value) -> Value | None:
        stack, value = [self._definition(entry, None, arguments)], None
        while stack:
            try:
                stack.append(stack[-1].send(value))
                value = None
            except StopIteration as done:
                stack.pop()
                value = done.value
        return value

    def check_syntax(self, entry: Entry) -> None:
        self._tree(_Frame(entry, entry.definition.formula, None))

    def enter(self, universe: Groups) -> None:
        """From now on, cross-sections take these, and `in_universe` is no column's name.

        A named series that the universe used keeps its one value.
        """
        self.builder.universe, self._in_universe = universe, universe.membership()
        self._values = {key: value for key, value in self._values.items() if key[0].parameters is None}

    def path_to_lead(self, entry: Entry) -> tuple[list[str], SourceSpan] | None:
        """The names on the way, and the first step's place. None if only the universe or an argument leads."""
        if entry not in self._leads:
            return None
        step, text, term = self._leads[entry]
        path = [entry.name]
        while isinstance(step, Entry):
            path.append(step.name)
            step = self._leads[step][0]
        return [*path, step.name], entry.definition.included_at or text.within(*term.span)

    def _tree(self, frame: _Frame) -> Term | None:
        if frame.text not in self._trees:
            self._trees[frame.text] = None
            try:
                self._trees[frame.text] = parse(frame.text, frame.entry.definition.syntax)
            except UserError as error:
                self._diagnostics.add(
                    UserError(f"in {frame.entry.title}: {error.message}", at=error.at, hint=error.hint)
                )
        return self._trees[frame.text]

    def _formula(self, frame: _Frame) -> Expansion:
        tree = self._tree(frame)
        return (yield self._term(tree, frame)) if tree else None

    def _definition(
        self, entry: Entry, caller: tuple[_Frame, Term] | None, arguments: Mapping[str, Value]
    ) -> Expansion:
        key = entry, tuple(arguments.values())
        if key in self._values:
            return self._values[key]
        self._active[entry] = self.used[entry] = None
        definition = entry.definition
        names = {}
        for name, text in definition.bindings.items():
            names[name] = yield self._formula(_Frame(entry, text, caller))
        value = None
        if (known := _all_known({**names, **arguments})) is not None:
            value = yield self._formula(_Frame(entry, definition.formula, caller, known))
        if definition.role is Role.PARAM and value is not None and not is_constant(value):
            hint = "a series goes under `let`; text needs quotes of its own, as in '\"Energy\"'"
            self._diagnostics.add(UserError(f"{entry.title} is not a constant", at=definition.formula.span, hint=hint))
            value = None
        del self._active[entry]
        self._values[key] = value
        return value

    def _term(self, term: Term, frame: _Frame) -> Expansion:
        self._terms += 1
        if self._terms > limits.TERMS:
            message = f"the formulas expand to more than the limit of {limits.TERMS:,} terms"
            raise LimitError(message, at=frame.text.span, hint="look for functions that call one another")
        try:
            match term.form:
                case Form.NUMBER:
                    return number(term.text)
                case Form.STRING:
                    return term.text
                case Form.COLUMN:
                    return self.names.column(term, term.text.casefold(), frame.entry, frame.names)
                case Form.NAME:
                    return (yield from self._name(term, term.text.casefold(), frame))
                case Form.LEVEL if frame.entry.definition.syntax == "alpha101":
                    return (yield from self._name(term, term.text.partition(".")[2].casefold(), frame))
                case Form.LEVEL:
                    raise TermError(term, f"{term.text} is the paper's notation", "set `syntax: alpha101` in the file")
                case _ if frame.entry.definition.built_in and term.text in _LIBRARY_FORMS:
                    return (yield from self._decide(term, frame))
                case _:
                    return (yield from self._call(term, frame))
        except TermError as error:
            self._report(error, frame)
            return None

    def _name(self, term: Term, name: str, frame: _Frame) -> Expansion:
        if name in frame.names:
            return frame.names[name]
        if found := self.names.series(name, frame.entry):
            return (yield from self._use(*found, term, frame))
        if name == "missing":
            return MISSING
        if name == "in_universe" and self._in_universe is not None:
            return self._in_universe
        return self.names.column(term, name, frame.entry, frame.names)

    def _decide(self, term: Term, frame: _Frame) -> Expansion:
        """What lets a built-in formula go by a constant argument: only the branch that it takes must make sense."""
        if term.text == "_refuse":
            message, hint = term.args
            raise TermError(term, message.text, hint.text)
        first = yield self._term(term.args[0], frame)
        if first is None:
            return None
        if term.text == "_is_constant":
            return Fraction(is_constant(first))
        if term.text == "_one_or_coverage":
            return Fraction(self.builder.one_or_coverage(first))
        if not is_constant(first):
            return (yield from self._call(term, frame, first))
        with blame(term, "its argument"):
            holds = exact_value(first, ParameterType.NUMBER) != 0
        return (yield self._term(term.args[1 if holds else 2], frame))

    def _call(self, term: Term, frame: _Frame, *evaluated: Value) -> Expansion:
        by_term: dict[Term, Value | None] = dict(zip(term.args, evaluated, strict=False))
        for arg in term.args[len(evaluated) :]:
            by_term[arg] = yield self._term(arg, frame)
        if term.text == ">>":
            return self._chain(by_term)
        callee = self.names.callee(term, frame.entry)
        if isinstance(callee, Op):
            given = arguments.match_operator(term, callee)
            known = _all_known({name: by_term[arg] for name, arg in given.items()})
            if callee.leads:
                self._leads.setdefault(frame.entry, (callee, frame.text, term))
            if known is None:
                return None
            if frame.entry.definition.syntax == SYNTAXES[0]:
                arguments.refuse_qlib_window(term, callee, known)
            return self.builder.apply(callee, term, given, known)

        parameters = callee.parameters or {}
        optional = [name for name, default in parameters.items() if default]
        given = arguments.match_arguments(term, list(parameters), optional, callee.definition.head.value)
        self._refuse_cycle(callee, term)
        values = {name: by_term[arg] for name, arg in given.items()}
        head = _Frame(callee, callee.definition.head, (frame, term))
        for name, default in parameters.items():
            if default and name not in values and (known := _all_known(values)) is not None:
                values[name] = yield self._term(default, replace(head, names=known))
        known = _all_known({name: values.get(name) for name in parameters})
        return None if known is None else (yield from self._use(callee, known, term, frame))

    def _chain(self, links: Mapping[Term, Value | None]) -> Chain | None:
        steps: list[Node] = []
        for term, value in links.items():
            if value is None:
                return None
            with blame(term, ">>"):
                steps += self.builder.chain(value).steps
        if len(steps) > limits.STEPS:
            raise TermError(term, f"a chain is longer than the limit of {limits.STEPS} steps", "use fewer")
        return Chain(tuple(steps))

    def _use(self, entry: Entry, arguments: Mapping[str, Value], term: Term, frame: _Frame) -> Expansion:
        self._refuse_cycle(entry, term)
        value = yield self._definition(entry, (frame, term), arguments)
        if entry in self._leads and value is not None and leads(value):
            self._leads.setdefault(frame.entry, (entry, frame.text, term))
        return value

    def _refuse_cycle(self, entry: Entry, term: Term) -> None:
        if entry in self._active:
            active = list(self._active)
            path = " -> ".join(each.name for each in [*active[active.index(entry) :], entry])
            raise TermError(term, f"a cycle: {path}", f"to mean the input column, write ${term.text}")

    def _report(self, error: TermError, frame: _Frame) -> None:
        """Point at the user's own text, and name the factor and the library function on the way to it."""
        term, message = error.term, error.message
        while frame.entry.definition.built_in and frame.caller:
            message = message if frame.entry.is_private else f"{frame.entry.name}: {message}"
            frame, term = frame.caller
        root = frame
        while root.caller:
            root = root.caller[0]
        title = frame.entry.title + (f", used by {root.entry.title}" if root.entry is not frame.entry else "")
        library = frame.entry.definition.included_at if frame.entry.definition.built_in else None
        at = library or frame.text.within(*term.span)
        self._diagnostics.add(UserError(f"in {title}: {message}", at=at, hint=error.hint))


def _all_known(values: Mapping[str, Value | None]) -> dict[str, Value] | None:
    """The values, if none of them failed."""
    known = {name: value for name, value in values.items() if value is not None}
    return known if len(known) == len(values) else None
