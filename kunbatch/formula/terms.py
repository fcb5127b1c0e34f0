"""Defines the terms that a formula's syntax tree is made of."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


class Form(Enum):
    """The kind of a term in a syntax tree."""

    NUMBER = auto()
    STRING = auto()
    NAME = auto()
    # An explicit input column, such as $close.
    COLUMN = auto()
    # An industry level in the alpha101 syntax, such as IndClass.sector.
    LEVEL = auto()
    # An operator written as a sign or a keyword, such as + or `and`. A config cannot redefine these operators.
    SIGN = auto()
    CALL = auto()


# The class is not frozen, because that makes a term four times as slow to create.
@dataclass(eq=False, repr=False, slots=True)
class Term:
    """A node of a formula's syntax tree. Trees are cached and shared, so never change a term."""

    form: Form
    # The literal, name or sign, without quotes or a leading $.
    text: str
    # The start and end of the term's own token in the formula. It does not cover the arguments.
    span: tuple[int, int]
    args: tuple[Term, ...] = ()
    # For a keyword argument: the name before the =.
    keyword: Term | None = None
