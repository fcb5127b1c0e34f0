"""The operators, each declared once: signature, description, polars reference and kernel fragment."""

from kunbatch.ops import pointwise, window
from kunbatch.ops.declare import OPERATORS, column, constant

__all__ = ["OPERATORS", "column", "constant", "pointwise", "window"]
