"""Converts stored keys to a standard form: times to nanoseconds since 1970, and symbols to text or integers."""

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
from kunbatch.data.keys.zones import Times, rules_of, to_local, zone_of
from kunbatch.data.storage.column_types import is_date_or_timestamp, is_float_or_decimal
from kunbatch.data.storage.listing import Location
from kunbatch.data.storage.parquet_file import cast, is_text
from kunbatch.errors import UserError

# Parsed times: the type that they have in the output, and their values in nanoseconds since 1970.
_ParsedTimes = tuple[pa.DataType, Times]

# A time later than any real time.
NEVER = np.iinfo(np.int64).max
# A midnight earlier than any real time. It is the time of every row of a table that has no time column.
ALWAYS = -NEVER // DAY * DAY + 2 * DAY
# The types that ISO text is parsed as, in the order in which they are tried.
_ISO_TYPES = (
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("ns"),
    pa.timestamp("us", "UTC"),
    pa.timestamp("ns", "UTC"),
)
_TIME_HINT = "times may be dates, timestamps, ISO text, yyyymmdd, or epoch integers with `input.time_unit`"
_SYMBOL_HINT = "symbols must be text or whole numbers"
# A file's dictionary comes with every batch, and in a sparse market a batch uses few of its symbols. A dictionary that
# is longer than this is cut down to those.
_MAX_UNCHECKED_DICTIONARY = 1 << 14


@dataclass(frozen=True)
class Keys:
    """The times and symbols of a batch of rows, dictionary-encoded."""

    # The type that the times have in the output.
    time_type: pa.DataType
    # The distinct times, in nanoseconds since 1970.
    times: NDArray[np.int64]
    # For each row, the index of its time in `times`.
    time_codes: NDArray[np.int32]
    # The distinct symbols. The array may be a file's own dictionary, so some of the symbols may have no row.
    symbols: pa.Array
    # For each row, the index of its symbol in `symbols`.
    symbol_codes: NDArray[np.int32]
    # The number of rows that come from each row-group run of the file batch.
    lengths: Sequence[int]
    # For times stored as text: the UTC offset that each distinct time is written with. None if all offsets are zero.
    offsets: Times | None = None

    @property
    def local_times(self) -> Times:
        """The distinct times as local times, in their own zone or at their own offsets."""
        return to_local(self.times, zone_of(self.time_type)) if self.offsets is None else self.times + self.offsets


def read_keys(times: pa.Array | None, symbols: pa.Array | None, unit: str | None, file: Location) -> Keys:
    """Check a batch's time and symbol columns, and convert them to Keys. `unit` is the `time_unit` setting.

    A joined table may lack one of the two columns, which is then None. All its rows get the time ALWAYS, or the empty
    symbol.
    """
    times = _as_integers(times, "time", file)
    symbols = _as_integers(symbols, "symbol", file)
    _refuse_nulls(times, "time", symbols, file)
    _refuse_nulls(symbols, "symbol", times, file)
    rows = len(symbols or ()) if times is None else len(times)
    if symbols is None:
        names = pa.array([""])
        symbol_codes = np.zeros(rows, np.int32)
    else:
        names, symbol_codes = _encode_symbols(symbols, file)
    if times is None:
        return Keys(pa.date32(), np.array([ALWAYS]), np.zeros(rows, np.int32), names, symbol_codes, [rows])
    distinct, time_codes = _encode_times(times, file)
    time_type, instants = _parse_times(distinct, unit, file)
    offsets = _text_offsets(distinct, instants) if is_text(distinct.type) and zone_of(time_type) else None
    return Keys(time_type, instants, time_codes, names, symbol_codes, [rows], offsets)


def _refuse_nulls(values: pa.Array | None, role: str, other_key: pa.Array | None, file: Location) -> None:
    """Raise a UserError if a key column has a null. The message identifies the row by its time or its symbol."""
    if values is not None and values.null_count:
        row = pc.index(values.is_null(), True).as_py()
        beside = "" if other_key is None else f", beside {_show_value(other_key.slice(row, 1))}"
        raise UserError(f"{file} has a row with a null {role}{beside}", hint="remove or repair that row")


def _as_integers(values: pa.Array | None, role: str, file: Location) -> pa.Array | None:
    """Convert a key column of floats or decimals to integers, and return any other column unchanged.

    Exports from R, Stata and SQL store identifiers in such types. `role` is "time" or "symbol".
    """
    if values is None or not is_float_or_decimal(values.type):
        return values
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        is_null = np.isnan(numbers)
        # From this magnitude on, several integers round to the same float, so two symbols may have been merged.
        is_rounded = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        is_bad = ~is_null & (is_rounded | (numbers != np.floor(numbers)))
        if not is_bad.any():
            return pa.array(np.where(is_null, 0, numbers).astype(np.int64), mask=is_null)
    else:
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
        is_bad = [value is not None and (value % 1 != 0 or abs(value) >= NEVER) for value in values.to_pylist()]
    example = _show_value(values.slice(int(np.argmax(is_bad)), 1))
    message = f"{file} has the {role} {example}, of type {values.type}, which is no exact whole number"
    raise UserError(message, hint=_TIME_HINT if role == "time" else _SYMBOL_HINT)


def _show_value(value: pa.Array) -> str:
    """Format the only element of an array for a message, whatever its type."""
    try:
        return str(value.cast(pa.string())[0].as_py())
    except pa.ArrowException:
        return " ".join(value.to_string().strip("[]").split())


def _encode_times(times: pa.Array, file: Location) -> tuple[pa.Array, NDArray[np.int32]]:
    """Return the distinct values of a time column, still unparsed, and each row's index into them."""
    kind = times.type
    if not (is_text(kind) or pa.types.is_integer(kind) or is_date_or_timestamp(kind)):
        message = f"{file} has the time {_show_value(times[:1])}, of type {kind}, which can hold no date"
        raise UserError(message, hint=_TIME_HINT)
    if (zone := zone_of(kind)) and not rules_of(zone):
        hint = "write it again with a zone such as America/New_York or UTC"
        raise UserError(f"{file} has times in {zone!r}, which is not a known time zone", hint=hint)
    if len(times) == 1:
        return times, np.zeros(1, np.int32)
    if not is_text(kind):
        numbers = (times if pa.types.is_integer(kind) else times.view(f"int{kind.bit_width}")).to_numpy()
        if (numbers[1:] >= numbers[:-1]).all():
            # Hashing takes several times as long, above all if most of the times are distinct.
            starts = np.flatnonzero(np.append(True, numbers[1:] != numbers[:-1])[: len(numbers)])
            return times.take(starts), np.arange(len(starts), dtype=np.int32).repeat(np.diff(starts, append=len(times)))
    encoded = pc.dictionary_encode(times)
    return encoded.dictionary, encoded.indices.to_numpy()


def _text_offsets(texts: pa.Array, instants: Times) -> Times | None:
    """Return the UTC offset that each text is written with, or None if all the offsets are zero."""
    without_offsets = pc.replace_substring_regex(texts.cast(pa.string()), r"(Z|[+-]\d\d(:?\d\d)?)$", "")
    offsets = nanoseconds(without_offsets.cast(pa.timestamp("ns"))) - instants
    return offsets if offsets.any() else None


def _encode_symbols(symbols: pa.Array, file: Location) -> tuple[pa.Array, NDArray[np.int32]]:
    """Return the distinct values of a symbol column, and each row's index into them."""
    if not (pa.types.is_dictionary(symbols.type) or is_text(symbols.type) or pa.types.is_integer(symbols.type)):
        message = f"{file} has symbols of type {symbols.type}, such as {_show_value(symbols[:1])}"
        raise UserError(message, hint=_SYMBOL_HINT)
    encoded = symbols if pa.types.is_dictionary(symbols.type) else pc.dictionary_encode(symbols)
    names = encoded.dictionary
    codes = encoded.indices.to_numpy()
    if len(names) > _MAX_UNCHECKED_DICTIONARY:
        is_used = np.zeros(len(names), bool)
        is_used[codes] = True
        names = names.filter(is_used)
        codes = (is_used.cumsum(dtype=np.int32) - 1).take(codes)
    try:
        names = cast(names, pa.string()) if is_text(names.type) else names
        names.validate(full=True)
    except pa.ArrowInvalid:
        raise UserError(f"{file} has a symbol that is not UTF-8 text", hint="write it again as UTF-8") from None
    return names, codes


def group_keys(keys: pa.Array) -> pa.Array:
    """Normalise the values of a group column, so that rows of one group have equal keys.

    In a column of floats, -0 becomes 0. NaN and infinities become null, which means that the row is in no group.
    """
    if not pa.types.is_floating(keys.type):
        return keys
    keys = keys.cast(pa.float32()) if keys.type == pa.float16() else keys
    # Adding 0 turns -0 into 0.
    return pc.if_else(pc.is_finite(keys), pc.add(keys, pa.scalar(0, keys.type)), None)


def nanoseconds(times: pa.Array) -> NDArray[np.int64]:
    """Convert an array of dates or timestamps to nanoseconds since 1970."""
    zone = zone_of(times.type)
    return np.asarray(cast(times, pa.timestamp("ns", zone)).view(pa.int64()).to_numpy())


def as_times(times: NDArray[np.int64], kind: pa.DataType) -> pa.Array:
    """Convert nanoseconds since 1970 to an array of the date or timestamp type `kind`."""
    return pa.array(times).cast(pa.timestamp("ns", zone_of(kind))).cast(kind)


def iso_time(times: pa.Array, index: int) -> str:
    """Return `times[index]` as ISO text, with microsecond precision."""
    time = times.slice(index, 1)
    if pa.types.is_timestamp(time.type):
        # How pyarrow converts nanoseconds to Python depends on whether pandas is installed.
        time = time.cast(pa.timestamp("us", time.type.tz), safe=False)
    return str(time[0].as_py().isoformat())


def _parse_times(values: pa.Array, unit: str | None, file: Location) -> _ParsedTimes:
    """Parse distinct stored times. If they cannot be parsed, raise a UserError that shows the offending values."""
    if (parsed := _try_parse(values, unit)) is not None:
        return parsed
    for index in range(len(values)):
        value = values.slice(index, 1)
        if _try_parse(value, unit) is None:
            message = f"{file} has the time {_show_value(value)!r}, which matches no date from 1678 to 2261"
            if unit and pa.types.is_integer(values.type):
                raise UserError(message, hint=f"`time_unit` is {unit}: give all files one unit, and name it there")
            raise UserError(message, hint=_TIME_HINT)
    # Each value can be parsed by itself, so the values mix formats. Find the first value that conflicts with those
    # before it.
    conflict = bisect_left(range(len(values)), True, key=lambda last: _try_parse(values[: last + 1], unit) is None)
    examples = " and ".join(repr(_show_value(values.slice(index, 1))) for index in (0, conflict))
    message = f"{file} mixes ways of writing times, as in {examples}"
    raise UserError(message, hint="write them all in the same way: all with a zone, or all without")


def _try_parse(values: pa.Array, unit: str | None) -> _ParsedTimes | None:
    """Parse stored times as the first type that suits all of them. Return None if no type does."""
    candidates: Sequence[pa.DataType]
    try:
        if pa.types.is_integer(values.type) and unit:
            values = values.cast(pa.int64())
            candidates = [pa.timestamp(unit)]
        elif pa.types.is_integer(values.type) or is_text(values.type):
            # Rewrite yyyymmdd as an ISO date.
            values = pc.replace_substring_regex(values.cast(pa.string()), r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
            candidates = _ISO_TYPES
        else:
            candidates = [values.type if pa.types.is_timestamp(values.type) else pa.date32()]
    except pa.ArrowInvalid:
        return None
    for kind in candidates:
        try:
            return kind, nanoseconds(cast(values, kind))
        except pa.ArrowInvalid:
            continue
    return None


def common_time_type(files: dict[pa.DataType, Location]) -> pa.DataType:
    """Return the type of the output's time column. `files` maps each input time type to a file of that type."""
    timestamp_types = [kind for kind in files if pa.types.is_timestamp(kind)]
    if not timestamp_types:
        return pa.date32()
    zoned = [kind for kind in timestamp_types if kind.tz]
    naive = [kind for kind in files if kind not in zoned]
    if zoned and naive:
        raise UserError(
            f"the times of {files[zoned[0]]} have a zone ({zoned[0].tz}), and those of {files[naive[0]]} have none",
            hint="such times cannot be sorted together: write them all with a zone, or all without",
        )
    # Use the finest unit of the input, but at least milliseconds, as Parquet has no unit of seconds.
    units = ["ms", *(kind.unit for kind in timestamp_types)]
    finest = max(units, key=["s", "ms", "us", "ns"].index)
    return pa.timestamp(finest, timestamp_types[0].tz)


def common_symbol_type(files: dict[pa.DataType, Location]) -> pa.DataType:
    """Return the type of the output's symbol column. `files` maps each symbol type to a file of that type."""
    integer_types = [kind for kind in files if kind != pa.string()]
    if pa.string() in files and integer_types:
        message = f"the symbols of {files[pa.string()]} are text, and those of {files[integer_types[0]]} are integers"
        raise UserError(message, hint="1 and '000001' may or may not be one symbol: write them all with one type")
    return next(iter(files)) if len(files) == 1 else pa.int64()
