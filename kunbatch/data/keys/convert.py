"""Times and symbols as files store them, brought to one form each. A time becomes nanoseconds since 1970."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.config.field_types import DAY
from kunbatch.data.keys.zones import Times, rules_of, to_wall, zone_of
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import cast, is_text
from kunbatch.errors import UserError

# Their type in the output, and their nanoseconds.
_Times = tuple[pa.DataType, NDArray[np.int64]]

# The time of a row in a table without times, and one later than any.
ALWAYS, NEVER = -np.iinfo(np.int64).max // DAY * DAY + 2 * DAY, np.iinfo(np.int64).max
_ISO_TYPES = (pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")))
_TIME_HINT = "times may be dates, timestamps, ISO text, yyyymmdd, or epoch integers with `input.time_unit`"


@dataclass(frozen=True)
class Keys:
    """A batch's distinct times and symbols, and for each row which of them it has. Some symbols may have no row."""

    time_type: pa.DataType
    times: NDArray[np.int64]
    time_codes: NDArray[np.int32]
    symbols: pa.Array
    symbol_codes: NDArray[np.int32]
    # The rows that come from each piece.
    lengths: Sequence[int]
    # For each distinct time: the offset that it is written with. None unless some text has one besides that of UTC.
    offsets: Times | None = None

    @property
    def wall_times(self) -> Times:
        """The distinct times as their own clocks show them."""
        return to_wall(self.times, zone_of(self.time_type)) if self.offsets is None else self.times + self.offsets


def read_keys(times: pa.Array | None, symbols: pa.Array | None, unit: str | None, file: Location) -> Keys:
    """A joined table may lack one of the two. All its rows then have the same."""
    times, symbols = _whole(times, "time", file), _whole(symbols, "symbol", file)
    for role, values, other in (("time", times, symbols), ("symbol", symbols, times)):
        if values is not None and values.null_count:
            row = pc.index(values.is_null(), True).as_py()
            beside = "" if other is None else f", beside {_shown(other.slice(row, 1))}"
            raise UserError(f"{file} has a row with a null {role}{beside}", hint="remove or repair that row")
    rows = len(symbols or ()) if times is None else len(times)
    names, symbol_codes = (pa.array([""]), np.zeros(rows, np.int32)) if symbols is None else _symbols(symbols, file)
    if times is None:
        return Keys(pa.date32(), np.array([ALWAYS]), np.zeros(rows, np.int32), names, symbol_codes, [rows])
    distinct, time_codes = _distinct_times(times, file)
    kind, instants = _typed_times(distinct, unit, file)
    offsets = _offsets(distinct, instants) if is_text(distinct.type) and zone_of(kind) else None
    return Keys(kind, instants, time_codes, names, symbol_codes, [rows], offsets)


def holds_fractions(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _whole(values: pa.Array | None, role: str, file: Location) -> pa.Array | None:
    """Return keys that are floats or decimals as integers. R, Stata and SQL exports store identifiers that way."""
    if values is None or not holds_fractions(values.type):
        return values
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        is_null = np.isnan(numbers)
        # From this size on, a float stands for several integers, and two symbols may have become one.
        is_rounded = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        is_bad = ~is_null & (is_rounded | (numbers != np.floor(numbers)))
        if not is_bad.any():
            return pa.array(np.where(is_null, 0, numbers).astype(np.int64), mask=is_null)
    else:
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
        is_bad = [value is not None and (value % 1 != 0 or abs(value) >= NEVER) for value in values.to_pylist()]
    example = _shown(values.slice(int(np.argmax(is_bad)), 1))
    message = f"{file} has the {role} {example}, of type {values.type}, which is no exact whole number"
    raise UserError(message, hint=_TIME_HINT if role == "time" else "symbols must be text or whole numbers")


def _shown(value: pa.Array) -> str:
    """Of an array of one, whatever it holds."""
    try:
        return str(value.cast(pa.string())[0].as_py())
    except pa.ArrowException:
        return " ".join(value.to_string().strip("[]").split())


def _distinct_times(times: pa.Array, file: Location) -> tuple[pa.Array, NDArray[np.int32]]:
    kind = times.type
    if not (is_text(kind) or pa.types.is_integer(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind)):
        raise UserError(f"{file} has the time {_shown(times[:1])}, of type {kind}, which is no date", hint=_TIME_HINT)
    if (zone := zone_of(kind)) and not rules_of(zone):
        hint = "write it again with a zone such as America/New_York or UTC"
        raise UserError(f"{file} has times in {zone!r}, which is no known time zone", hint=hint)
    times = pc.dictionary_encode(times)
    return times.dictionary, times.indices.to_numpy()


def _offsets(texts: pa.Array, instants: Times) -> Times | None:
    wall = pc.replace_substring_regex(texts.cast(pa.string()), r"(Z|[+-]\d\d(:?\d\d)?)$", "")
    offsets = nanoseconds(wall.cast(pa.timestamp("ns"))) - instants
    return offsets if offsets.any() else None


def _symbols(symbols: pa.Array, file: Location) -> tuple[pa.Array, NDArray[np.int32]]:
    if not (pa.types.is_dictionary(symbols.type) or is_text(symbols.type) or pa.types.is_integer(symbols.type)):
        message = f"{file} has symbols of type {symbols.type}, such as {_shown(symbols[:1])}"
        raise UserError(message, hint="symbols must be text or whole numbers")
    symbols = symbols if pa.types.is_dictionary(symbols.type) else pc.dictionary_encode(symbols)
    try:
        names = cast(symbols.dictionary, pa.string()) if is_text(symbols.dictionary.type) else symbols.dictionary
        names.validate(full=True)
    except pa.ArrowInvalid:
        raise UserError(f"{file} has a symbol that is not UTF-8 text", hint="write it again as UTF-8") from None
    return names, symbols.indices.to_numpy()


def group_keys(keys: pa.Array) -> pa.Array:
    """Equal where they name the same group, and null where they name none."""
    if not pa.types.is_floating(keys.type):
        return keys
    keys = keys.cast(pa.float32()) if keys.type == pa.float16() else keys
    # Adding 0 turns -0 into 0.
    return pc.if_else(pc.is_finite(keys), pc.add(keys, pa.scalar(0, keys.type)), None)


def nanoseconds(times: pa.Array) -> NDArray[np.int64]:
    zone = zone_of(times.type)
    return np.asarray(cast(times, pa.timestamp("ns", zone)).view(pa.int64()).to_numpy())


def as_times(times: NDArray[np.int64], kind: pa.DataType) -> pa.Array:
    return pa.array(times).cast(pa.timestamp("ns", zone_of(kind))).cast(kind)


def name_time(times: pa.Array, index: int) -> str:
    """In ISO form. By way of microseconds: with nanoseconds, pyarrow's answer depends on whether pandas is there."""
    time = times.slice(index, 1)
    if pa.types.is_timestamp(time.type):
        time = time.cast(pa.timestamp("us", time.type.tz), safe=False)
    return str(time[0].as_py().isoformat())


def _typed_times(values: pa.Array, unit: str | None, file: Location) -> _Times:
    if (typed := _parse(values, unit)) is not None:
        return typed
    for index in range(len(values)):
        if _parse(value := values.slice(index, 1), unit) is None:
            message = f"{file} has the time {_shown(value)!r}, which is no date from 1678 to 2261"
            if unit and pa.types.is_integer(values.type):
                raise UserError(message, hint=f"`time_unit` is {unit}: give all files one unit, and name it there")
            raise UserError(message, hint=_TIME_HINT)
    odd = bisect_left(range(len(values)), True, key=lambda last: _parse(values[: last + 1], unit) is None)
    examples = " and ".join(repr(_shown(values.slice(index, 1))) for index in (0, odd))
    message = f"{file} mixes ways of writing times, as in {examples}"
    raise UserError(message, hint="write them all alike: all with a zone, or all without")


def _parse(values: pa.Array, unit: str | None) -> _Times | None:
    kinds = _ISO_TYPES
    try:
        if pa.types.is_integer(values.type) and unit:
            values, kinds = values.cast(pa.int64()), (pa.timestamp(unit),)
        elif pa.types.is_integer(values.type) or is_text(values.type):
            values = pc.replace_substring_regex(values.cast(pa.string()), r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        else:
            kinds = (values.type if pa.types.is_timestamp(values.type) else pa.date32(),)
    except pa.ArrowInvalid:
        return None
    for kind in kinds:
        try:
            return kind, nanoseconds(cast(values, kind))
        except pa.ArrowInvalid:
            continue
    return None


def common_time_type(files: dict[pa.DataType, Location]) -> pa.DataType:
    """The type of the output's times, from those of the input's, each with a file that has it."""
    stamps = [kind for kind in files if pa.types.is_timestamp(kind)]
    if not stamps:
        return pa.date32()
    zoned = [kind for kind in stamps if kind.tz]
    if zoned and (plain := [kind for kind in files if kind not in zoned]):
        message = (
            f"the times of {files[zoned[0]]} have a zone ({zoned[0].tz}), and those of {files[plain[0]]} have none"
        )
        raise UserError(message, hint="no one order of them is right: write them all with a zone, or all without")
    # Parquet has no unit of seconds.
    unit = max(["ms", *(kind.unit for kind in stamps)], key=["s", "ms", "us", "ns"].index)
    return pa.timestamp(unit, stamps[0].tz)


def common_symbol_type(files: dict[pa.DataType, Location]) -> pa.DataType:
    if pa.string() in files and (numbers := [kind for kind in files if kind != pa.string()]):
        message = f"the symbols of {files[pa.string()]} are text, and those of {files[numbers[0]]} are integers"
        raise UserError(message, hint="1 and '000001' may or may not be one symbol: write them all with one type")
    return next(iter(files)) if len(files) == 1 else pa.int64()
