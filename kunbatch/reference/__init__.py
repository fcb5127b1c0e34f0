"""The reference: evaluates the graph as written, with polars in float64, and rounds after each operator.

It uses no plans or kernels, so it is an independent check on them. A series here has a value for each cell of a
chunk's bands.
"""

from kunbatch.reference.block import Floats, evaluate_constant
from kunbatch.reference.interpreter import Reference, Step

__all__ = ["Floats", "Reference", "Step", "evaluate_constant"]
