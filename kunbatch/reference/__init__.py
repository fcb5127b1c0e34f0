"""The graph as written, evaluated by polars in float64 and rounded to the precision after each operator.

It knows nothing of plans or kernels. A series is a run of whole calendar rows, flattened as [time, symbol].
"""

from kunbatch.reference.block import Floats, evaluate_constant
from kunbatch.reference.interpreter import Reference, Step

__all__ = ["Floats", "Reference", "Step", "evaluate_constant"]
