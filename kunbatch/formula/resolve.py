"""Names to nodes: every factor of a config as one shared graph."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from kunbatch import limits, ops, unbuilt
from kunbatch.config import Config, Definition, Role, Text
from kunbatch.errors import LimitError, Problems, UserError, listing, nearest
from kunbatch.formula import calls
from kunbatch.formula.calls import TermError
from kunbatch.formula.parse import Form, Term, parse
from kunbatch.formula.scope import Entry, Scope, build_scope, select_factors
from kunbatch.formula.values import MISSING, Value, is_constant, number
from kunbatch.ir import Node, Op

# Evaluation reads as recursion but runs on a list: a task yields the task whose value it needs, and is sent that
# value. None is a term that failed; its error is already recorded, and what contains it fails silently.
Task: TypeAlias = Generator["Task", Value | None, Value | None]


@dataclass(frozen=True)
class Factor:
    name: str
    node: Node
    definition: Definition


@dataclass(frozen=True)
class Program:
    factors: tuple[Factor, ...]
    # The other definitions that those factors use.
    helpers: tuple[Definition, ...]


@dataclass(frozen=True)
class _Frame:
    """The text being evaluated, and the term that led to it."""

    entry: Entry
    text: Text
    caller: tuple[_Frame, Term] | None
    names: Mapping[str, Value] = field(default_factory=dict)


def resolve(config: Config, columns: Mapping[str, bool] | None, problems: Problems) -> Program:
    """`columns` says of each input column whether it holds numbers. Without it, any other name is taken for one."""
    scope = build_scope(config, problems)
    selected = select_factors(scope, config.output.select, problems)
    resolver = _Resolver(config, scope, columns, problems)
    factors = [resolver.factor(entry) for entry in selected]
    written = {*selected, *scope.operator_formulas.values()}
    helpers = tuple(entry.definition for entry in resolver.used if entry not in written)

    # What is not computed tonight needs no columns, but a slip in it should not wait to be found.
    resolver.check_columns(None)
    for entry in scope.entries.values():
        if not entry.definition.built_in and entry not in resolver.used:
            resolver.check(entry)
    problems.raise_any()
    if not factors:
        hint = "add `factors: {mom: delta(close, 20)}` or `include: [alpha158]`"
        raise UserError(f"{config.file} has no factor to compute", hint=hint)
    return Program(tuple(filter(None, factors)), helpers)


class _Resolver:
    def __init__(self, config: Config, scope: Scope, columns: Mapping[str, bool] | None, problems: Problems) -> None:
        self._coverage, self._scope, self._problems = config.settings.coverage, scope, problems
        self._values: dict[tuple[Entry, tuple[Value, ...]], Value | None] = {}
        self._trees: dict[Text, Term | None] = {}
        # Dicts, for their order.
        self._active: dict[Entry, None] = {}
        self.used: dict[Entry, None] = {}
        self._terms = 0
        self.check_columns(columns)

    def check_columns(self, columns: Mapping[str, bool] | None) -> None:
        self._columns = None if columns is None else {name.casefold(): name for name in columns}
        self._text_columns = {name.casefold() for name, numeric in (columns or {}).items() if not numeric}

    def factor(self, entry: Entry) -> Factor | None:
        value = self._run(self._definition(entry, None, {}))
        if value is None:
            return None
        try:
            node = calls.as_numbers(value, self._text_columns)
            if node.free:
                raise UserError("now() or age() stands outside any window", hint=calls.FREE_HINT)
        except UserError as error:
            at = entry.definition.included_at or entry.definition.formula.place
            self._problems.add(UserError(f"in factor {entry.name!r}: {error.message}", at=at, hint=error.hint))
            return None
        return Factor(entry.name, node, entry.definition)

    def check(self, entry: Entry) -> None:
        if entry.parameters is None:
            self._run(self._definition(entry, None, {}))
        else:
            self._tree(_Frame(entry, entry.definition.formula, None))

    def _run(self, task: Task) -> Value | None:
        stack, value = [task], None
        while stack:
            try:
                stack.append(stack[-1].send(value))
                value = None
            except StopIteration as done:
                stack.pop()
                value = done.value
        return value

    def _tree(self, frame: _Frame) -> Term | None:
        if frame.text not in self._trees:
            self._trees[frame.text] = None
            try:
                self._trees[frame.text] = parse(frame.text)
            except UserError as error:
                self._problems.add(
                    UserError(f"in {_title(frame.entry)}: {error.message}", at=error.at, hint=error.hint)
                )
        return self._trees[frame.text]

    def _formula(self, frame: _Frame) -> Task:
        tree = self._tree(frame)
        return (yield self._term(tree, frame)) if tree else None

    def _definition(self, entry: Entry, caller: tuple[_Frame, Term] | None, arguments: Mapping[str, Value]) -> Task:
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
        if definition.role is Role.PARAM and isinstance(value, Node) and not is_constant(value):
            hint = "a series goes under `let`; text needs quotes of its own, as in '\"Energy\"'"
            self._problems.add(UserError(f"{_title(entry)} is not a constant", at=definition.formula.place, hint=hint))
            value = None
        del self._active[entry]
        self._values[key] = value
        return value

    def _term(self, term: Term, frame: _Frame) -> Task:
        self._terms += 1
        if self._terms > limits.TERMS:
            message = f"the formulas expand to more than the limit of {limits.TERMS:,} terms"
            raise LimitError(message, at=frame.text.place, hint="look for functions that call one another")
        try:
            match term.form:
                case Form.NUMBER:
                    return number(term.text)
                case Form.STRING:
                    return term.text
                case Form.COLUMN:
                    return self._column(term, frame)
                case Form.NAME:
                    return (yield from self._name(term, frame))
                case _:
                    return (yield from self._call(term, frame))
        except TermError as error:
            self._report(error, frame)
            return None

    def _name(self, term: Term, frame: _Frame) -> Task:
        name = term.text.casefold()
        if name in frame.names:
            return frame.names[name]
        entry = self._scope.series(name)
        if entry and entry is not frame.entry:
            self._refuse_cycle(entry, term)
            return (yield self._definition(entry, (frame, term), {}))
        if name == "missing":
            return MISSING
        if name == "in_universe":
            raise _unbuilt(term)
        return self._column(term, frame)

    def _column(self, term: Term, frame: _Frame) -> Node:
        name = term.text.casefold()
        if self._columns is None or name in self._columns:
            return ops.column(column=name)
        if frame.entry.definition.built_in:
            hint = f"define {name} under `let` or `input.columns`, or leave out what needs it with `output.select`"
            raise TermError(term, f"the input has no column {name!r}", hint)
        columns = self._columns.values()
        known = [*columns, *frame.names, *(set(self._scope.names(functions=False)) - {frame.entry.name})]
        hint = nearest(name, known, f"the input's columns are {listing(columns)}")
        if name in ops.OPERATORS or self._scope.function(name):
            hint = f"{term.text} is a function: write {term.text}(...)"
        elif name in ("nan", "null", "none", "true", "false"):
            hint = "the missing value is written `missing`; true and false are 1 and 0"
        raise TermError(term, f"unknown name {term.text!r}: no definition or input column has it", hint)

    def _callee(self, term: Term, frame: _Frame) -> Op | Entry:
        """A definition comes before an operator, so that a new operator breaks no config."""
        name = term.text.casefold()
        built_in = ops.OPERATORS.get(name) or self._scope.operator_formulas.get(name)
        defined = self._scope.function(name) if term.form is Form.CALL else None
        if built_in and (frame.entry.definition.built_in or defined is frame.entry):
            return built_in
        if callee := defined or built_in:
            return callee
        if name in unbuilt.OPERATORS:
            raise _unbuilt(term)
        known = [*ops.OPERATORS, *self._scope.operator_formulas, *self._scope.names(functions=True)]
        raise TermError(term, f"unknown function {term.text!r}", nearest(name, known, "`kunbatch ops` lists them"))

    def _call(self, term: Term, frame: _Frame) -> Task:
        by_term = {}
        for arg in term.args:
            by_term[arg] = yield self._term(arg, frame)
        callee = self._callee(term, frame)
        if isinstance(callee, Op):
            given = calls.match_operator(term, callee)
            known = _all_known({name: by_term[arg] for name, arg in given.items()})
            return None if known is None else calls.apply(callee, given, known, self._coverage, self._text_columns)

        parameters = callee.parameters or {}
        optional = [name for name, default in parameters.items() if default]
        given = calls.match_arguments(term, list(parameters), optional, callee.definition.head.value)
        self._refuse_cycle(callee, term)
        values = {name: by_term[arg] for name, arg in given.items()}
        head = _Frame(callee, callee.definition.head, (frame, term))
        for name, default in parameters.items():
            if default and name not in values and (known := _all_known(values)) is not None:
                values[name] = yield self._term(default, replace(head, names=known))
        known = _all_known({name: values.get(name) for name in parameters})
        return None if known is None else (yield self._definition(callee, (frame, term), known))

    def _refuse_cycle(self, entry: Entry, term: Term) -> None:
        if entry in self._active:
            active = list(self._active)
            path = " -> ".join(each.name for each in [*active[active.index(entry) :], entry])
            raise TermError(term, f"a cycle: {path}", f"to mean the input column, write ${term.text}")

    def _report(self, error: TermError, frame: _Frame) -> None:
        """Point at the user's own text, and name the factor and the library function on the way to it."""
        term, message = error.term, error.message
        while frame.entry.definition.built_in and frame.caller:
            message = f"{frame.entry.name}: {message}"
            frame, term = frame.caller
        root = frame
        while root.caller:
            root = root.caller[0]
        title = _title(frame.entry) + (f", used by {_title(root.entry)}" if root.entry is not frame.entry else "")
        library = frame.entry.definition.included_at if frame.entry.definition.built_in else None
        at = library or frame.text.within(*term.span)
        self._problems.add(UserError(f"in {title}: {message}", at=at, hint=error.hint))


def _all_known(values: Mapping[str, Value | None]) -> dict[str, Value] | None:
    """The values, if none of them failed."""
    known = {name: value for name, value in values.items() if value is not None}
    return known if len(known) == len(values) else None


def _title(entry: Entry) -> str:
    kind = {Role.FACTOR: "factor ", Role.PARAM: "parameter ", Role.LET: ""}[entry.definition.role]
    return f"{kind}{entry.name!r}"


def _unbuilt(term: Term) -> TermError:
    refusal = unbuilt.refusal(f"the operator {term.text}")
    return TermError(term, refusal.message, refusal.hint)
