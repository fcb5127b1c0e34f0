"""The operators, each declared once: signature, description, polars reference and kernel fragment."""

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
