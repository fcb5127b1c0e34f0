"""Rewrites the parts of `syntax: gtja` that no function can define: SELF, SEQUENCE, FILTER in a window, and REGRESI."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kunbatch.config import Text
from kunbatch.errors import UserError
from kunbatch.formula.terms import Form, Term

# For each regression, the operator that regresses on time.
_TRENDS = {"REGBETA": "ts_slope", "REGRESI": "ts_resid"}
# The windows that can take a FILTER, each with its operator.
_WINDOWS = {
    "SUM": "ts_sum",
    "MEAN": "ts_mean",
    "MA": "ts_mean",
    "STD": "ts_std",
    "PROD": "ts_product",
    "TSMIN": "ts_min",
    "TSMAX": "ts_max",
    "CORR": "ts_corr",
    "COVIANCE": "ts_cov",
    "REGBETA": "ts_beta",
    "REGRESI": "ts_ols_resid",
}


def rewrite(tree: Term, text: Text) -> Term:
    """Return a formula's tree with those parts written as kunbatch's operators."""
    tree = _transform(tree, lambda term: _rewrite_call(term, text))
    first = _transform(tree, lambda term: _replace_self(term, Form.NUMBER, "1"))
    if first is tree:
        return tree
    step = _transform(tree, lambda term: _replace_self(term, Form.CALL, "prev"))
    return _call("recur", tree, step, first)


def _transform(tree: Term, change: Callable[[Term], Term]) -> Term:
    """Apply a change to every term, from the leaves up. Return the same tree if nothing changes."""
    # A formula may be nested too deeply for recursion. The loop also visits the terms that it appends.
    terms = [tree]
    for term in terms:
        terms.extend(term.args)
    changed: dict[Term, Term] = {}
    for term in reversed(terms):
        args = tuple(changed[arg] for arg in term.args)
        result = change(term if args == term.args else replace(term, args=args))
        changed[term] = result if result.keyword is term.keyword else replace(result, keyword=term.keyword)
    return changed[tree]


def _is(term: Term, form: Form, word: str) -> bool:
    return term.form is form and term.text.upper() == word


def _call(operator: str, place: Term, *args: Term) -> Term:
    """Return a call to an operator, whose errors point to the term `place`."""
    return Term(Form.CALL, operator, place.span, args)


def _replace_self(term: Term, form: Form, text: str) -> Term:
    return Term(form, text, term.span) if _is(term, Form.NAME, "SELF") else term


def _rewrite_call(term: Term, text: Text) -> Term:
    name = term.text.upper()
    if term.form is not Form.CALL or name not in _WINDOWS or any(arg.keyword for arg in term.args):
        return term
    operator, args = _WINDOWS[name], term.args
    if name in _TRENDS and (length := _sequence_length(term, text)):
        operator, args = _TRENDS[name], (args[0], length)
    elif not any(map(_condition, args)) and not (name == "REGRESI" and len(args) > 3):
        return term
    window = _call(operator, term, *args)
    condition = next(filter(None, map(_condition, args[:-1])), None)
    return _filtered(window, condition) if condition else window


def _sequence_length(regression: Term, text: Text) -> Term | None:
    """Return the window's length if a regression is on SEQUENCE, and None otherwise."""
    match regression.args:
        case [_, sequence] if _is(sequence, Form.CALL, "SEQUENCE") and len(sequence.args) == 1:
            return sequence.args[0]
        case [_, sequence, length] if _is(sequence, Form.NAME, "SEQUENCE"):
            return length
        case [_, sequence, length] if _is(sequence, Form.CALL, "SEQUENCE") and len(sequence.args) == 1:
            [count] = sequence.args
            if length.args or count.args or count.text != length.text:
                hint = f"give the length once: {regression.text}(y, SEQUENCE, n)"
                raise UserError("SEQUENCE and the window differ in length", at=text.within(*sequence.span), hint=hint)
            return length
    return None


def _condition(term: Term) -> Term | None:
    """Return the condition of a call to FILTER, or None if the term is anything else."""
    if _is(term, Form.CALL, "FILTER") and len(term.args) == 2 and not term.args[1].keyword:
        return term.args[1]
    return None


def _filtered(window: Term, condition: Term) -> Term:
    """Return a window that uses the rows that pass a FILTER, however few they are.

    `coverage` applies to the condition instead, so that the result is still missing until the window is full.
    """
    one = Term(Form.NUMBER, "1", window.span, keyword=Term(Form.NAME, "min_periods", window.span))
    is_short = _call("is_missing", window, _call("ts_sum", window, condition, window.args[-1]))
    missing = Term(Form.NAME, "missing", window.span)
    return _call("where", window, is_short, missing, replace(window, args=(*window.args, one)))
