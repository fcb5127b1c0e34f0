"""Evaluates formulas to constants, graph nodes and grouping chains, expanding the definitions that they use.

Each definition is evaluated once, and each function once per set of arguments.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from types import GeneratorType
from typing import Any, TypeAlias, cast

from kunbatch.config import SYNTAXES, Role, Text
from kunbatch.errors import Diagnostics, LimitError, SourceSpan, UserError
from kunbatch.formula.arguments import (
    TermError,
    blame,
    call_parameters,
    match_arguments,
    match_operator,
    refuse_qlib_window,
)
from kunbatch.formula.build_node import NodeBuilder
from kunbatch.formula.constants import Value, exact_value, is_constant, leads, number
from kunbatch.formula.lookup import Names
from kunbatch.formula.parse import parse
from kunbatch.formula.scope import Entry
from kunbatch.formula.terms import Form, Term
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import ParameterType
from kunbatch.ops.declare import MISSING
from kunbatch.ops.group_by import Chain, Groups
from kunbatch.util import limits

# One step of evaluation. Steps are generators, so that deep formulas cannot overflow Python's stack. Instead of calling
# another step, a step yields it, and `Evaluator.value` runs it and sends the result to the step that yielded it. A
# value of None means that a term failed. Its error is already recorded, so the enclosing terms just return None.
Expansion: TypeAlias = Generator["Pending", Value | None, Value | None]
# A step, or the value itself if it takes no step, as for a number or a column. A step may yield either.
Pending: TypeAlias = Expansion | Value | None
# Every term is compared with these, and in Python 3.11 a global is much quicker to read than a member of an enum.
_CALL = Form.CALL
_NAME = Form.NAME
_NUMBER = Form.NUMBER
# The functions that are evaluated at compile time when a built-in formula calls them.
_COMPILE_TIME_CALLS = ("where", "_refuse", "_is_constant", "_one_or_coverage")


@dataclass(slots=True)
class _Frame:
    """A frame of the evaluator's call stack: one formula that is being evaluated."""

    # The definition that the formula belongs to.
    entry: Entry
    text: Text
    # The frame and the term that used this definition, or None at the top level.
    caller: tuple[_Frame, Term] | None
    # The values of the definition's arguments and `for` variables.
    names: Mapping[str, Value] = field(default_factory=dict)


class Evaluator:
    """An evaluator of definitions. It caches their values, and records their errors in `diagnostics`."""

    def __init__(self, names: Names, builder: NodeBuilder, diagnostics: Diagnostics) -> None:
        self.names = names
        self.builder = builder
        self._diagnostics = diagnostics
        self._values: dict[tuple[Entry, tuple[Value, ...]], Value | None] = {}
        # For a fork, the values that its parent has cached.
        self._inherited: Mapping[tuple[Entry, tuple[Value, ...]], Value | None] = {}
        self._trees: dict[Text, Term] = {}
        self._unparsable: set[Text] = set()
        # The definitions that are being evaluated now, and all that have been evaluated. Both dicts are ordered sets.
        self._active: dict[Entry, None] = {}
        self.used: dict[Entry, None] = {}
        # For each definition that depends on lead(), this holds the first operator or definition in it that reads later
        # rows. It also holds the formula and the term where that use occurs.
        self._leads: dict[Entry, tuple[Op | Entry, Text, Term]] = {}
        self.term_count = 0
        self._in_universe: Value | None = None

    def fork(self, diagnostics: Diagnostics) -> Evaluator:
        """Return an evaluator that starts from this one's values, but keeps its own values, errors and term count."""
        fork = Evaluator(self.names, self.builder, diagnostics)
        fork._inherited = self._values
        # Sharing the trees spares each fork from parsing the same functions again. A scope has only so many.
        fork._trees = self._trees
        fork._leads = self._leads.copy()
        fork._in_universe = self._in_universe
        return fork

    def value(self, entry: Entry, **arguments: Value) -> Value | None:
        """Return a definition's value for these arguments, or None if it has an error."""
        stack: list[Expansion] = []
        pending: Any = self._definition(entry, None, arguments)
        while True:
            if type(pending) is GeneratorType:
                stack.append(pending)
                pending = None
            try:
                pending = stack[-1].send(pending)
            except StopIteration as done:
                stack.pop()
                pending = done.value
                if not stack:
                    return cast("Value | None", pending)

    def check_syntax(self, entry: Entry) -> None:
        """Parse a definition's formula without evaluating it, and record any syntax error."""
        self._tree(_Frame(entry, entry.definition.formula, None))

    def set_universe(self, universe: Groups) -> None:
        """Restrict all later cross-sections to the universe, and make `in_universe` test for membership.

        If the universe's own formula used a named series, that series keeps its value and is not restricted. Cached
        function calls are discarded, so they are evaluated again.
        """
        self.builder.universe = universe
        self._in_universe = universe.membership()
        self._values = {
            (entry, values): value for (entry, values), value in self._values.items() if entry.parameters is None
        }

    def path_to_lead(self, entry: Entry) -> tuple[list[str], SourceSpan] | None:
        """Return the chain of names from a definition to lead(), and the source span of the chain's first step.

        Return None if the definition depends on later rows only through the universe or an argument.
        """
        if entry not in self._leads:
            return None
        step, text, term = self._leads[entry]
        path = [] if entry.is_unnamed else [entry.name]
        while isinstance(step, Entry):
            path.append(step.name)
            step = self._leads[step][0]
        return [*path, step.name], entry.definition.included_at or text.within(*term.span)

    def _tree(self, frame: _Frame) -> Term | None:
        """Return the syntax tree of a frame's formula, or None if it has a syntax error. Each text is parsed once."""
        text = frame.text
        # A further formula is evaluated only once.
        is_cached = not frame.entry.is_further
        if is_cached and (tree := self._trees.get(text)):
            return tree
        if is_cached and text in self._unparsable:
            return None
        try:
            tree = parse(text, frame.entry.definition.syntax)
        except UserError as error:
            self._unparsable.add(text)
            self._diagnostics.add(UserError(frame.entry.locate(error.message), at=error.at, hint=error.hint))
            return None
        if is_cached:
            self._trees[text] = tree
        return tree

    def _formula(self, frame: _Frame) -> Pending:
        """Evaluate a frame's whole formula."""
        tree = self._tree(frame)
        return self._term(tree, frame) if tree else None

    def _definition(
        self, entry: Entry, caller: tuple[_Frame, Term] | None, arguments: Mapping[str, Value]
    ) -> Expansion:
        """Evaluate a definition with these arguments, or return its cached value."""
        key = entry, tuple(arguments.values())
        if key in self._values:
            return self._values[key]
        if key in self._inherited:
            return self._inherited[key]
        self._active[entry] = None
        self.used[entry] = None
        definition = entry.definition
        names: Mapping[str, Value] | None = arguments
        if definition.bindings:
            bound = {}
            for name, text in definition.bindings.items():
                bound[name] = yield self._formula(_Frame(entry, text, caller))
            names = _all_known({**bound, **arguments})
        value = None
        if names is not None:
            value = yield self._formula(_Frame(entry, definition.formula, caller, names))
        if definition.role is Role.PARAM and value is not None and not is_constant(value):
            hint = "a series goes under `let`; text needs quotes of its own, as in '\"Energy\"'"
            self._diagnostics.add(UserError(f"{entry.title} is not a constant", at=definition.formula.span, hint=hint))
            value = None
        del self._active[entry]
        self._values[key] = value
        return value

    def _term(self, term: Term, frame: _Frame) -> Pending:
        """Evaluate one term of a syntax tree. If the term has an error, record it and return None."""
        self.term_count += 1
        if self.term_count > limits.TERMS:
            message = f"the formulas expand to more than the limit of {limits.TERMS:,} terms"
            raise LimitError(message, at=frame.text.span, hint="look for functions that call one another")
        form = term.form
        if term.args or form is _CALL:
            if frame.entry.definition.built_in and term.text in _COMPILE_TIME_CALLS:
                return self._reporting(self._compile_time_call(term, frame), frame)
            return self._call(term, frame)
        try:
            if form is _NAME:
                return self._name(term, term.text.casefold(), frame)
            if form is _NUMBER:
                return number(term.text)
            if form is Form.COLUMN:
                return self.names.column(term, term.text.casefold(), frame.entry, frame.names)
            if form is Form.STRING:
                return term.text
            assert form is Form.LEVEL
            if frame.entry.definition.syntax == "alpha101":
                return self._name(term, term.text.partition(".")[2].casefold(), frame)
            raise TermError(term, f"{term.text} is the paper's notation", "set `syntax: alpha101` in the file")
        except TermError as error:
            self._report(error, frame)
            return None

    def _reporting(self, step: Expansion, frame: _Frame) -> Expansion:
        """Run a step that may raise TermError. If it does, record the error and return None."""
        try:
            return (yield from step)
        except TermError as error:
            self._report(error, frame)
            return None

    def _name(self, term: Term, name: str, frame: _Frame) -> Pending:
        """Evaluate a name.

        The name may be an argument, a `for` variable, a definition or a built-in word. Otherwise it is a column.
        """
        if name in frame.names:
            return frame.names[name]
        if found := self.names.series(name, frame.entry):
            entry, arguments = found
            self._refuse_cycle(entry, term)
            return self._use(entry, arguments, term, frame)
        if name == "missing":
            return MISSING
        if name == "in_universe" and self._in_universe is not None:
            return self._in_universe
        return self.names.column(term, name, frame.entry, frame.names)

    def _compile_time_call(self, term: Term, frame: _Frame) -> Expansion:
        """Evaluate one of the calls that let a built-in formula branch on a constant argument.

        - `_refuse(message, hint)` raises an error.
        - `_is_constant(x)` is 1 if x is a constant, and otherwise 0.
        - `_one_or_coverage(n)` is the min_periods of a window of length n: 1, unless the config sets `coverage`.
        - `where` with a constant condition evaluates only the chosen branch, so the other branch may be invalid.
        """
        if term.text == "_refuse":
            message, hint = term.args
            raise TermError(term, message.text, hint.text)
        first = yield self._term(term.args[0], frame)
        if first is None:
            return None
        if term.text == "_is_constant":
            return Fraction(is_constant(first))
        if term.text == "_one_or_coverage":
            return Fraction(self.builder.default_min_periods(first))
        if not is_constant(first):
            return (yield from self._call(term, frame, first))
        try:
            is_true = exact_value(first, ParameterType.NUMBER) != 0
        except UserError as error:
            raise blame(error, term, "its argument") from None
        branch = term.args[1] if is_true else term.args[2]
        return (yield self._term(branch, frame))

    def _call(self, term: Term, frame: _Frame, *evaluated: Value) -> Expansion:
        """Evaluate a call of an operator or a function.

        `evaluated` holds the values of the first arguments, if they have been evaluated already.
        """
        args: list[Value | None] = list(evaluated)
        for arg in term.args[len(args) :]:
            pending: Any = self._term(arg, frame)
            args.append((yield pending) if type(pending) is GeneratorType else pending)
        try:
            if term.text == ">>":
                return self._chain(term, args)
            callee = self.names.callee(term, frame.entry)
            if isinstance(callee, Op):
                return self._operator(callee, term, frame, args)
            return (yield from self._function(callee, term, frame, args))
        except TermError as error:
            self._report(error, frame)
            return None

    def _operator(self, op: Op, term: Term, frame: _Frame, args: Sequence[Value | None]) -> Value | None:
        """Apply an operator to the values of a call's arguments."""
        parameters = call_parameters(term, op)
        names = match_operator(term, op, parameters)
        if op.leads:
            self._leads.setdefault(frame.entry, (op, frame.text, term))
        values = {}
        for position, value in enumerate(args):
            if value is None:
                return None
            values[names[position]] = value
        if term.text in ("Min", "Max") and frame.entry.definition.syntax == SYNTAXES[0]:
            refuse_qlib_window(term, op, values)
        return self.builder.apply(op, parameters, term, values)

    def _function(self, callee: Entry, term: Term, frame: _Frame, args: Sequence[Value | None]) -> Expansion:
        """Apply a function that a config or a library defines to the values of a call's arguments."""
        parameters = callee.parameters or {}
        names = match_arguments(term, list(parameters), callee.defaults, callee.definition.head.value)
        self._refuse_cycle(callee, term)
        values = dict(zip(names, args, strict=True))
        # A parameter's default is written in the function's signature, and may use the other arguments.
        for name, default in callee.defaults.items():
            if name not in values and (known := _all_known(values)) is not None:
                values[name] = yield self._term(default, _Frame(callee, callee.definition.head, (frame, term), known))
        known = _all_known({name: values.get(name) for name in parameters})
        if known is None:
            return None
        return (yield from self._use(callee, known, term, frame))

    def _chain(self, chain: Term, sides: Sequence[Value | None]) -> Chain | None:
        """Return the grouping chain `a >> b` from the values of its two sides, or None if either side failed."""
        steps: list[Node] = []
        for term, value in zip(chain.args, sides, strict=True):
            if value is None:
                return None
            try:
                steps += self.builder.chain(value).steps
            except UserError as error:
                raise blame(error, term, ">>") from None
        if len(steps) > limits.STEPS:
            raise TermError(term, f"a chain is longer than the limit of {limits.STEPS} steps", "use fewer steps")
        return Chain(tuple(steps))

    def _use(self, entry: Entry, arguments: Mapping[str, Value], term: Term, frame: _Frame) -> Expansion:
        """Evaluate the definition that a term refers to, and record whether it makes the caller depend on lead()."""
        value = yield self._definition(entry, (frame, term), arguments)
        if entry in self._leads and value is not None and leads(value):
            self._leads.setdefault(frame.entry, (entry, frame.text, term))
        return value

    def _refuse_cycle(self, entry: Entry, term: Term) -> None:
        if entry in self._active:
            active = list(self._active)
            cycle = [*active[active.index(entry) :], entry]
            path = " -> ".join(member.name for member in cycle)
            raise TermError(term, f"a cycle: {path}", f"to mean the input column, write ${term.text}")

    def _report(self, error: TermError, frame: _Frame) -> None:
        """Record a term's error so that it points to the user's own text, even if the term is in a built-in formula.

        The message names the factor that was being evaluated, and the public library functions that led to the term.
        """
        term = error.term
        message = error.message
        while frame.entry.definition.built_in and frame.caller:
            if not frame.entry.is_private:
                message = f"{frame.entry.name}: {message}"
            frame, term = frame.caller
        root = frame
        while root.caller:
            root = root.caller[0]
        included_at = frame.entry.definition.included_at if frame.entry.definition.built_in else None
        at = included_at or frame.text.within(*term.span)
        self._diagnostics.add(UserError(frame.entry.locate(message, root.entry), at=at, hint=error.hint))


def _all_known(values: Mapping[str, Value | None]) -> dict[str, Value] | None:
    """Return the values if all of them were evaluated, or None if any of them failed."""
    known = {}
    for name, value in values.items():
        if value is None:
            return None
        known[name] = value
    return known
