"""Declares all that Python and the C++ kernels must agree on: the kernels' argument, and the shared constants.

The header chunk.h is generated from these declarations. To add a field or a constant, declare it here and nowhere else.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kunbatch.ir.window_kernel import WEIGHTED, WindowKernelSpec
from kunbatch.ops.views.cross_section import COLLINEAR_DIGITS, COLLINEAR_SHARE
from kunbatch.ops.views.weighted import COLLINEAR_NOISE, LEAST_VARIATION, LEAST_WEIGHT

HEADER_NAME = "chunk.h"
# A kernel's argument: an array that holds one Chunk struct.
Argument = NDArray[np.void]

# The number of symbols in a tile. Panels are laid out as [tile][panel][row][TILE], so a window's rows lie at offsets
# that are known at compile time.
TILE = 32

# A work array has this many bytes for each value. An array of a larger type takes up several work arrays.
WORK_VALUE_BYTES = 8
# The number of work arrays that a cross-section may use, in addition to one for each of its series. They hold the
# members, the groups and their statistics, or the buffers of a sort.
CROSS_SECTION_ARRAYS = 13
# The number of work arrays that a rank or quantile over a long window uses (see wavelet.h).
WAVELET_ARRAYS = 12

# A long window is merged from blocks of this many rows (scan.h).
SCAN_BLOCK = 16
# Each block of each symbol stores this many summaries, and a summary has this many float64 fields unless
# `summary_fields` says otherwise.
SUMMARIES_PER_BLOCK = 2
SUMMARY_FIELDS = 10

# Ranking by counting (tally.h) needs TALLY_FIXED_BYTES of fast memory. For each value, it also needs two sort keys and
# TALLY_BYTES_PER_VALUE bytes, and 4 more if there are groups.
TALLY_FIXED_BYTES = 4352
TALLY_BYTES_PER_VALUE = 9

# The number of output values whose validity bits one job writes (validity.h).
VALIDITY_JOB_BARS = 1 << 15

# The rows of one job of a cell kernel on the CPU. With fewer, the jobs would read their look-back too many times.
CPU_JOB_ROWS = 64
# A precompiled operator over cells gives each thread or SIMD lane this many consecutive rows (operator.h).
STRIP_ROWS = 4
# On the GPU, the thread block of a cell kernel with a dense path covers this many rows of one tile.
GPU_DENSE_BLOCK_ROWS = 32
# The number of threads in the largest thread block. Kernels are compiled for one such block per multiprocessor, at 64
# registers per thread.
GPU_MAX_THREADS = 1024

# The scorer (score.h) needs this many symbols for a correlation. With two, it would always be 1 or -1.
MIN_CORRELATED = 3
# The scorer adds up SCORE_SUMS sums at once, each in at most SCORE_LANES separate parts.
SCORE_SUMS = 8
SCORE_LANES = 512

# The constants that the header declares, under the same names.
CONSTANTS: dict[str, int | float] = {
    "TILE": TILE,
    "WORK_VALUE_BYTES": WORK_VALUE_BYTES,
    "CROSS_SECTION_ARRAYS": CROSS_SECTION_ARRAYS,
    "WAVELET_ARRAYS": WAVELET_ARRAYS,
    "SCAN_BLOCK": SCAN_BLOCK,
    "SUMMARIES_PER_BLOCK": SUMMARIES_PER_BLOCK,
    "SUMMARY_FIELDS": SUMMARY_FIELDS,
    "TALLY_FIXED_BYTES": TALLY_FIXED_BYTES,
    "TALLY_BYTES_PER_VALUE": TALLY_BYTES_PER_VALUE,
    "VALIDITY_JOB_BARS": VALIDITY_JOB_BARS,
    "CPU_JOB_ROWS": CPU_JOB_ROWS,
    "STRIP_ROWS": STRIP_ROWS,
    "GPU_DENSE_BLOCK_ROWS": GPU_DENSE_BLOCK_ROWS,
    "GPU_MAX_THREADS": GPU_MAX_THREADS,
    "MIN_CORRELATED": MIN_CORRELATED,
    "SCORE_SUMS": SCORE_SUMS,
    "SCORE_LANES": SCORE_LANES,
    "COLLINEAR_SHARE": COLLINEAR_SHARE,
    "COLLINEAR_DIGITS": COLLINEAR_DIGITS,
    "COLLINEAR_NOISE": COLLINEAR_NOISE,
    "LEAST_WEIGHT": LEAST_WEIGHT,
    "LEAST_VARIATION": LEAST_VARIATION,
}

_NUMPY_TYPES: dict[str, type[np.number]] = {"int": np.int32, "long long": np.int64, "double": np.float64}


def summary_fields(spec: WindowKernelSpec) -> int:
    """Return the number of float64 fields that each stored summary of a long window has room for."""
    if spec.accumulator != WEIGHTED:
        return SUMMARY_FIELDS
    # Each series has a centre and a shift, and each pair a sum of products. Four more hold the weights and the count.
    series = spec.capacity
    return 2 * series + series * (series + 1) // 2 + 4


class ScanPhase(IntEnum):
    """The launches that compute a long window, in order. scan.h describes them."""

    SUM_BLOCKS = 0
    SCAN_RUNS = 1
    FINISH_ROWS = 2


class Figure(IntEnum):
    """The figures that the scorer computes for a factor and a label in each cross-section, in their stored order."""

    IC = 0
    RANK_IC = 1
    # The number of members that have the factor, and the number that have both the factor and the label.
    WITH_FACTOR = 2
    WITH_BOTH = 3


class QuantileFigure(IntEnum):
    """The further figures of a factor and a label that the report needs. They are stored after those of Figure."""

    # The highest quantile that has members, counted from 0. It is NaN unless at least two quantiles have members.
    TOP_QUANTILE = len(Figure)
    SPREAD = auto()
    LABEL_MEAN = auto()
    # The share of the top quantile that was in no top quantile one step before. Only the first label has it.
    NEW_SHARE = auto()
    # The mean label of the lowest quantile. The other quantiles follow.
    FIRST_MEAN = auto()


class TradeFigure(IntEnum):
    """The figures of a factor's portfolio at each time, in their stored order."""

    GROSS = 0
    TRADED = 1
    # The sum of the absolute weights, and the part of it whose symbols have no label.
    INVESTED = 2
    UNLABELLED = 3


class StructField(NamedTuple):
    """A field of a struct that Python fills and a kernel reads."""

    cpp_type: str
    name: str
    comment: str

    @property
    def numpy_type(self) -> type[np.number]:
        return np.uintp if self.cpp_type.endswith("*") else _NUMPY_TYPES[self.cpp_type]


# The struct LookBackBuffer: the last rows of a panel, which are saved for the next chunk.
LOOK_BACK_FIELDS = (
    StructField("long long", "panel", "The panel that the rows come from."),
    StructField("long long", "start", "The total rows of the buffers that precede this buffer in `look_backs`."),
    StructField("long long", "rows", "The number of rows that are saved."),
)

# The struct Operand: one input, result or number of an operator's kernel (see operator_kernels.py).
OPERAND_FIELDS = (
    StructField("long long", "whole", "A count, an address, an offset in `panels`, or -1 for a constant series."),
    StructField("double", "value", "A number, or the value of a constant series."),
)

# The struct Chunk, which is every kernel's only argument. `scalar` is float or double, depending on the plan's
# precision.
#
# A row is one of a symbol's rows: a time of the calendar or, if gaps are skipped, the symbol's next bar. Only the grid
# `bars` differs between the two modes, so the same kernels serve both.
CHUNK_FIELDS = (
    StructField("scalar*", "columns", "[column][bar], in output row order. A calendar input has a value per cell."),
    StructField("scalar*", "outputs", "[output][bar], followed by the validity bitmaps."),
    StructField("scalar*", "panels", "[tile][panel][row][TILE]. A panel starts with its look-back rows."),
    StructField("const long long*", "panel_starts", "[panel]: the offset of its row 0 within a tile."),
    StructField("const int*", "bars", "[row][symbol]: the cell's index in a column, or -1 if it has no bar."),
    StructField("const scalar*", "history", "[symbol]: its rows before this chunk; negative before its first bar."),
    StructField("const double*", "own_rows", "[symbol]: its rows in this chunk, not counting the look-ahead."),
    StructField("const double*", "anchors", "[symbol]: a number for its row 0 that no chunking or `start` changes."),
    StructField("const int*", "row_starts", "[time]: the index of its first bar in a column."),
    StructField("double*", "states", "[value][symbol]: the state of the recursive operators."),
    StructField("scalar*", "look_backs", "The look-back buffers, one after another, each as [tile][row][TILE]."),
    StructField("const LookBackBuffer*", "look_back_table", "[buffer]: its panel, position and length."),
    StructField("const int*", "table", "[task]: its case in the kernel's switch, and then its integer arguments."),
    StructField("char*", "scratch", "Work space that no kernel leaves results in, usually as [thread block][array]."),
    StructField("long long", "column_stride", "The distance between two columns, in values."),
    StructField("long long", "output_stride", "The distance between two outputs, in values."),
    StructField("long long", "tile_stride", "The distance between two tiles of `panels`, in values."),
    StructField("long long", "array_bytes", "The size of one work array."),
    StructField("long long", "thread_block_bytes", "The size of one thread block's part of `scratch`."),
    StructField("int", "rows", "The chunk's rows, including the look-ahead."),
    StructField("int", "tiles", "The number of tiles that the symbols fill."),
    StructField("int", "rows_before", "The stream's rows before this chunk."),
    StructField("int", "items", "A launch runs one job for each item and task. See runtime/launch_config.py."),
    StructField("int", "first_task", "The number of the launch's first task."),
    StructField("int", "tasks", "The number of tasks in the launch."),
    StructField("int", "thread_blocks", "The number of thread blocks that share the jobs."),
    StructField("int", "writes_column", "Whether an operator's kernel writes its result as a column, not a panel."),
    StructField("int", "phase", "The ScanPhase of a long window."),
    StructField("int", "first_tile", "A long window may take a few tiles at a time, starting with this tile."),
    StructField("int", "first_step", "The number of a long window's first block of rows."),
    StructField(
        "int", "steps", "The number of parts that the launch divides the rows into: rows, blocks or stretches."
    ),
)


def _dtype(fields: Sequence[StructField]) -> np.dtype[np.void]:
    return np.dtype([(field.name, field.numpy_type) for field in fields], align=True)


LOOK_BACK_DTYPE = _dtype(LOOK_BACK_FIELDS)
OPERAND_DTYPE = _dtype(OPERAND_FIELDS)
CHUNK_DTYPE = _dtype(CHUNK_FIELDS)
_ZEROS = {field.name: 0 for field in CHUNK_FIELDS}


@cache
def _dtype_with_operands(count: int) -> np.dtype[np.void]:
    fields = [(field.name, field.numpy_type) for field in CHUNK_FIELDS]
    return np.dtype([*fields, ("operands", OPERAND_DTYPE, (count,))], align=True)


def pack_argument(fields: Mapping[str, int], operands: Sequence[tuple[int, float]] = ()) -> Argument:
    """Return a Chunk struct with these fields set, and the other fields 0. Raise KeyError for an unknown field.

    An operator's kernel also takes `operands`, which follow the fields.
    """
    # The merged dict keeps the order of the struct's fields. It has extra entries only if a name is unknown.
    values = {**_ZEROS, **fields}
    if len(values) != len(_ZEROS):
        raise KeyError(f"the kernel argument has no field {', '.join(sorted(values.keys() - _ZEROS.keys()))}")
    if operands:
        return np.array((*values.values(), list(operands)), _dtype_with_operands(len(operands)))
    return np.array(tuple(values.values()), CHUNK_DTYPE)


_HEADER = """\
// The kernels' argument, and the constants that they share with Python.
//
// This file is generated from kunbatch/codegen/interface.py, which explains the constants.
#pragma once

{constants}

enum ScanPhase {{ {phases} }};
enum Figure {{ {figures} }};
enum QuantileFigure {{ {quantile_figures} }};
enum TradeFigure {{ {trade_figures} }};

struct LookBackBuffer {{
{look_back_fields}
}};
static_assert(sizeof(LookBackBuffer) == {look_back_size}, "Python lays out LookBackBuffer differently");

struct Operand {{
{operand_fields}
}};

#ifdef OPERANDS
constexpr int OPERAND_BYTES = OPERANDS * {operand_size};
#else
constexpr int OPERAND_BYTES = 0;
#endif

struct Chunk {{
{chunk_fields}

  // An operator's kernel defines OPERANDS. Its panels are then numbered as its operands are.
#ifdef OPERANDS
  Operand operands[OPERANDS];
  FN long long panel_start(int number) const {{ return operands[number].whole; }}
  template <class T> FN T* array(int number) const {{ return reinterpret_cast<T*>(operands[number].whole); }}
#else
  FN long long panel_start(int number) const {{ return load_constant(panel_starts + number); }}
#endif

  // Returns the address of a symbol's first value in its tile of `panels`.
  FN scalar* in_tile(unsigned symbol) const {{ return panels + symbol / TILE * tile_stride + symbol % TILE; }}
}};
static_assert(sizeof(Chunk) == {chunk_size} + OPERAND_BYTES, "Python lays out Chunk differently");
"""


def render_header() -> str:
    """Return the text of chunk.h."""
    return _HEADER.format(
        constants="\n".join(_declare_constant(name, value) for name, value in CONSTANTS.items()),
        phases=_declare_members(ScanPhase),
        figures=_declare_members(Figure),
        quantile_figures=_declare_members(QuantileFigure),
        trade_figures=_declare_members(TradeFigure),
        look_back_fields=_declare_fields(LOOK_BACK_FIELDS),
        look_back_size=LOOK_BACK_DTYPE.itemsize,
        operand_fields=_declare_fields(OPERAND_FIELDS),
        operand_size=OPERAND_DTYPE.itemsize,
        chunk_fields=_declare_fields(CHUNK_FIELDS),
        chunk_size=CHUNK_DTYPE.itemsize,
    )


def _declare_constant(name: str, value: int | float) -> str:
    return f"constexpr {'int' if isinstance(value, int) else 'double'} {name} = {value!r};"


def _declare_members(enum: type[IntEnum]) -> str:
    return ", ".join(f"{member.name} = {member.value}" for member in enum)


def _declare_fields(fields: Sequence[StructField]) -> str:
    return "\n".join(f"  // {field.comment}\n  {field.cpp_type} {field.name};" for field in fields)
