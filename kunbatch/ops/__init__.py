"""The operators, one module per kind. Each is declared once, with its signature, description, reference and C++."""

from kunbatch.ops import calendar, cross_section, group_by, pointwise, recursive, rolling
from kunbatch.ops.declare import INTERNAL, OPERATORS, STEPS, column, constant

__all__ = [
    "INTERNAL",
    "OPERATORS",
    "STEPS",
    "calendar",
    "column",
    "constant",
    "cross_section",
    "group_by",
    "pointwise",
    "recursive",
    "rolling",
]
