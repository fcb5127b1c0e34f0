"""Estimates the memory that a market needs, refuses one that does not fit, and sizes its cache of terms."""

from __future__ import annotations

from dataclasses import dataclass

from kunbatch.errors import MachineError, UserError
from kunbatch.pipeline.chunking import MAX_CHUNK_CELLS, MAX_CHUNK_ROWS, default_budget
from kunbatch.resident.evaluator import WORKING_SLOTS
from kunbatch.resident.launcher import ResidentShape
from kunbatch.runtime.engine import Engine
from kunbatch.scoring.kernel_scorer import SLOTS_PER_LABEL
from kunbatch.scoring.scorer import batch_capacity, figure_bytes
from kunbatch.util.machine import total_memory
from kunbatch.util.units import show_size

# The share of a GPU's free memory that the cache of terms takes without a budget. Other programs may share the GPU.
_GPU_CACHE_SHARE = 1 / 4
# The selections of bars that may have a grid on the device: all bars, the output's rows, and the members.
_SELECTIONS = 3
_SMALLER = "read fewer times or symbols with `input.where`, or stream the input with `kunbatch run`"


@dataclass(frozen=True)
class MarketMemory:
    """The least memory that a market works in."""

    shape: ResidentShape
    # The numbers of input columns that are kept, and of labels.
    inputs: int
    labels: int
    # The size of the input's files, if they are kept in memory.
    file_bytes: int

    @property
    def slots(self) -> int:
        return self.inputs + SLOTS_PER_LABEL * self.labels + WORKING_SLOTS

    @property
    def _figure_bytes(self) -> int:
        return batch_capacity(self.shape.rows, self.labels) * figure_bytes(self.shape.rows)

    @property
    def device_bytes(self) -> int:
        return self.shape.device_bytes(self.slots, _SELECTIONS) + self._figure_bytes

    @property
    def host_bytes(self) -> int:
        """The bytes beside the device's. They include the inputs on their way to it, and a batch of figures."""
        return self.file_bytes + self.shape.host_bytes + self.inputs * self.shape.slot_bytes + self._figure_bytes

    @property
    def total_bytes(self) -> int:
        return self.device_bytes + self.host_bytes

    def refuse_too_large(self, budget: int | None) -> None:
        """Refuse a market that exceeds the budget, or that could not even be read into this machine."""
        shape = self.shape
        if shape.cells > MAX_CHUNK_CELLS or shape.rows > MAX_CHUNK_ROWS:
            limit = f"{MAX_CHUNK_ROWS:,} times, or {MAX_CHUNK_CELLS:,} cells in a grid of times by symbols"
            raise UserError(f"{self._title} is past the limit of {limit}", hint=_SMALLER)
        if budget and self.total_bytes > budget:
            hint = f"give at least {show_size(self.total_bytes * 1.01)}; or {_SMALLER}"
            raise UserError(f"a memory budget of {show_size(budget)} does not hold {self._title}", hint=hint)
        self._require(self.host_bytes, total_memory(), "this machine's memory is")

    def cache_slots(self, engine: Engine, budget: int | None) -> int:
        """Return how many spare slots can cache shared terms. Refuse a market that does not fit on the engine."""
        free = engine.free_memory()
        if free is None:
            self._require(self.total_bytes, total_memory(), "this machine's memory is")
            spare = total_memory() - self.total_bytes
            default = min(default_budget(), spare // 2)
        else:
            self._require(self.device_bytes, free, "the GPU's free memory is")
            # Kernels' code and stacks need some of what is free.
            spare = (free - self.device_bytes) * 9 // 10
            default = int(spare * _GPU_CACHE_SHARE)
        return min(spare, budget - self.total_bytes if budget else default) // self.shape.slot_bytes

    @property
    def _title(self) -> str:
        return f"a market of {self.shape.rows:,} times and {self.shape.symbols:,} symbols"

    def _require(self, needed: int, available: int, lead_in: str) -> None:
        if needed > available:
            message = f"{self._title} needs {show_size(needed * 1.01)}, and {lead_in} {show_size(available)}"
            raise MachineError(message, hint=_SMALLER)
