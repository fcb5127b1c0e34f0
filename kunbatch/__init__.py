"""kunbatch computes windowed factors from Parquet to Parquet, on generated CUDA or CPU kernels.

The names exported here are the whole public interface. All the modules are internal.
"""

from kunbatch.api.alphagen import AlphaGenCalculator
from kunbatch.api.functions import compute, report, run
from kunbatch.api.live import Live
from kunbatch.api.market import Market
from kunbatch.errors import BusyError, KunbatchError, MachineError, UserError
from kunbatch.pipeline.summary import Summary
from kunbatch.reporting.results import Report
from kunbatch.version import __version__ as __version__

__all__ = [
    "AlphaGenCalculator",
    "BusyError",
    "KunbatchError",
    "Live",
    "MachineError",
    "Market",
    "Report",
    "Summary",
    "UserError",
    "compute",
    "report",
    "run",
]
