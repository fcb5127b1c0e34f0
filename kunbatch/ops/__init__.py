"""The operators, each declared once: signature, description, polars reference and kernel fragment."""

from kunbatch.ops import clock, grouping, pointwise, running, section, window
from kunbatch.ops.declare import INTERNAL, OPERATORS, STEPS, column, constant

__all__ = [
    "INTERNAL",
    "OPERATORS",
    "STEPS",
    "clock",
    "column",
    "constant",
    "grouping",
    "pointwise",
    "running",
    "section",
    "window",
]
