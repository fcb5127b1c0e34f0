"""kunbatch computes windowed factors from Parquet to Parquet, on generated CUDA or CPU kernels.

The names exported here are the whole public interface. All the modules are internal.
"""

from kunbatch.api import compute, run
from kunbatch.errors import BusyError, KunbatchError, MachineError, UserError
from kunbatch.pipeline.summary import Summary
from kunbatch.version import __version__ as __version__

__all__ = ["BusyError", "KunbatchError", "MachineError", "Summary", "UserError", "compute", "run"]
