"""The operators, one module per kind.

Each operator is declared once, with its signature, its description, its reference implementation and its C++ code.
"""

from kunbatch.ops import calendar, cross_section, group_by, periods, pointwise, recursive, regression, rolling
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
    "periods",
    "pointwise",
    "recursive",
    "regression",
    "rolling",
]
