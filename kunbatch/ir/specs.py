"""The types that declare an operator: its kind, its parameters, and the spec of each kind."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from kunbatch.ir.window_kernel import WindowKernelSpec

# The most series that a window regresses on. The work for each row grows with the square of their number.
MOST_REGRESSORS = 8


class Kind(Enum):
    """The kind of an operator. Each kind has a spec class below, which describes it."""

    CONSTANT = auto()
    INPUT = auto()
    CALENDAR = auto()
    POINTWISE = auto()
    VARIABLE = auto()
    SHIFT = auto()
    WINDOW = auto()
    RECURSIVE = auto()
    CROSS_SECTION = auto()
    STEP = auto()
    PERIOD = auto()


class ParameterType(Enum):
    """The type of an operator's parameter. The value is the type's name in error messages.

    A parameter that is not a series is a compile-time constant. Its argument is converted to the parameter's type, so a
    window length of 20.0 means the same as 20.
    """

    SERIES = "a series"
    WEIGHT = "a weight"
    # A formula never passes this argument. The calendar input with the parameter's name is passed automatically.
    CALENDAR = "a calendar input"
    LENGTH = "a window length"
    LAG = "a lag"
    COUNT = "a count"
    SIZE = "a size"
    SHARE = "a quantile"
    SPAN = "a span"
    HALFLIFE = "a half-life"
    NUMBER = "a number"

    @property
    def is_series(self) -> bool:
        return self in (ParameterType.SERIES, ParameterType.WEIGHT, ParameterType.CALENDAR)


@dataclass(frozen=True)
class Parameter:
    """One parameter of an operator."""

    name: str
    type: ParameterType
    # None if the parameter has no default.
    default: float | None = None
    # Whether the parameter takes any number of arguments, like *args. Later parameters must then be passed by name.
    repeats: bool = False
    # Whether the argument is passed only by name, and is no part of the node unless it is given. So adding such a
    # parameter to an operator leaves the stored fingerprints of its calls as they were.
    is_extra: bool = False

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.is_extra


class Spec:
    """The base class of the specs. A spec holds the facts that apply to only one kind of operator.

    Building any node reads `leads`, `bound_by` and `binds`, so they have defaults here. A subclass that needs another
    value declares the attribute as a field.
    """

    kind: ClassVar[Kind]
    # Whether the operator reads the row `n` calendar rows later.
    leads: bool = False
    # For a variable such as now(), the kind of operator that binds it (that is, gives it a value).
    bound_by: Kind | None = None
    # The operator binds variables in this many of its arguments, counting from the first.
    binds: int = 0
    # The fewest and the most arguments of a parameter that repeats.
    repeats: tuple[int, float] = (0, math.inf)


@dataclass(frozen=True)
class ConstantSpec(Spec):
    """A number, which the node holds in its attribute `value`."""

    kind = Kind.CONSTANT


@dataclass(frozen=True)
class InputSpec(Spec):
    """A column of the input, which the node names in its attribute `column`."""

    kind = Kind.INPUT


@dataclass(frozen=True)
class CalendarSpec(Spec):
    """An input that is computed from the calendar, and so can have a value even where a symbol has no bar."""

    kind = Kind.CALENDAR


@dataclass(frozen=True)
class PointwiseSpec(Spec):
    """An operator that reads only the current row of one symbol."""

    kind = Kind.POINTWISE
    # A C++ expression, in which {0}, {1}, ... stand for the arguments.
    expression: str


@dataclass(frozen=True)
class VariableSpec(Spec):
    """now(), age() or prev(), which have a value only inside the operator that binds them."""

    kind = Kind.VARIABLE
    bound_by: Kind


@dataclass(frozen=True)
class ShiftSpec(Spec):
    """An operator that returns its argument's value on one other row."""

    kind = Kind.SHIFT
    leads: bool = False


@dataclass(frozen=True)
class WindowSpec(Spec):
    """An operator that reduces a symbol's last `n` rows.

    `kernel` and `min_count` are called with the node's attributes as keywords, and with `series`, the number of its
    series.
    """

    kind = Kind.WINDOW
    kernel: Callable[..., WindowKernelSpec]
    # Returns the smallest number of present values for which the result is defined.
    min_count: Callable[..., int]
    # If the attributes choose the accumulator: a set of kernel specs of which one can stand in for any choice, with
    # the smaller capacities first. The operator's precompiled kernel contains them all.
    variants: tuple[WindowKernelSpec, ...] = ()
    # now() and age() may appear in all of a window's series.
    binds: int = 1 + MOST_REGRESSORS
    repeats: tuple[int, float] = (1, MOST_REGRESSORS)


@dataclass(frozen=True)
class RecursiveSpec(Spec):
    """An operator that takes a symbol's rows in order, and keeps a state over its whole history."""

    kind = Kind.RECURSIVE
    # The name of the C++ function that advances the state by one row.
    function: str
    # The number of float64 values in each symbol's state.
    state_size: int
    binds: int = 0


@dataclass(frozen=True)
class CrossSectionSpec(Spec):
    """An operator that compares the symbols at one time, within groups."""

    kind = Kind.CROSS_SECTION
    # The name of the C++ function. A call that passes a weight uses this name with the prefix `weighted_`.
    function: str
    # The smallest number of members for which a group's result is defined. A member is a symbol that counts towards its
    # group's statistics.
    min_count: int
    # Whether the function requires the members to be sorted.
    sorts: bool
    # Whether every symbol in the group receives the result, including those that are not members.
    for_whole_group: bool
    # Takes the compile-time arguments as keywords, and returns an error message if they contradict each other.
    check_arguments: Callable[..., str | None] | None
    leads: bool = False
    repeats: tuple[int, float] = (0, math.inf)


@dataclass(frozen=True)
class StepSpec(Spec):
    """A step of a `by=` chain. A step builds other nodes, and never appears in a finished graph itself."""

    kind = Kind.STEP


@dataclass(frozen=True)
class PeriodSpec(Spec):
    """An operator over the reporting periods of a joined table. Like a step, it only builds other nodes."""

    kind = Kind.PERIOD
