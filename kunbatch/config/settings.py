"""Declares each config key once, with its type, help and default.

The same declaration reads and checks the key, and produces its JSON Schema.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from fractions import Fraction

from kunbatch.config import field_types
from kunbatch.config.field_types import TEXT, TEXTS, FieldType, choice, keys_of, read_section, schema_of, setting, share
from kunbatch.config.yaml_nodes import Text, YamlNode
from kunbatch.errors import Diagnostics, UserError

_RESTATE = field_types.matching(
    r"all|never|[0-9]{1,6}d",
    "all, never or a number of days",
    "5d allows changes up to five days before the last written day",
)
_COMBINE = field_types.named(choice("first", "last", "min", "max", "sum", "mean"))
_COVERAGE = share("0.8 allows a fifth of each window to be missing", may_be_zero=False)
_MIN_SYMBOLS = share("0.9 requires 90% as many symbols as the previous time has", may_be_zero=True)
_MAX_MISSING = share("0.2 allows a fifth of a factor's values to be null", may_be_zero=True)


@dataclass(frozen=True)
class Zones:
    """The time zones of `input.timezone`."""

    stored: str | None = setting(field_types.ZONE, "The time zone of timestamps that are stored without a zone.")
    market: str | None = setting(field_types.ZONE, "The time zone in which days and sessions are counted.")


def _zones(item: YamlNode) -> Zones:
    """Read `input.timezone`, which is the market's zone or a mapping with `market` and an optional `stored`."""
    if not item.is_mapping:
        return Zones(market=field_types.ZONE.read(item))
    diagnostics = Diagnostics()
    zones = read_section(Zones, item.section(keys_of(Zones), diagnostics), diagnostics)
    diagnostics.raise_any()
    if not zones.market:
        raise UserError(f"{item.key} has no `market`", at=item.span, hint="name the zone in which days are counted")
    return zones


_ZONES = FieldType(_zones, {"anyOf": [field_types.ZONE.schema, schema_of(Zones) | {"required": ["market"]}]})


@dataclass(frozen=True)
class TableSettings:
    """The keys that both `input` and a join accept."""

    path: tuple[Text, ...] = setting(
        TEXTS, "A file, folder or glob, or a list of them. They may be s3:// or gs:// URLs.", ()
    )
    time: Text | None = setting(
        TEXT, "The name of the time column. Default: a column with a usual name, such as `date`."
    )
    time_unit: str | None = setting(choice("s", "ms", "us", "ns"), "The unit of times stored as epoch integers.")
    intraday: bool = setting(
        field_types.SWITCH,
        "If midnights appear among other times, read them as times of day rather than as dates.",
        False,
    )
    symbol: Text | None = setting(
        TEXT, "The name of the symbol column. Default: a column with a usual name, such as `symbol`."
    )
    symbol_from: str | None = setting(
        field_types.SYMBOL_FROM,
        'Take the symbol from the name of each file. Write `filename`, or a pattern such as "{symbol}-1d-*".',
    )
    wide: Text | None = setting(
        TEXT, "For a table with one column per symbol: the field in those columns, such as `close`."
    )
    columns: tuple[tuple[Text, Text], ...] = setting(
        field_types.NAMED_TEXTS, "Maps a name in formulas to a column in the files, as in {close: Adj Close}.", ()
    )
    where: Text | None = setting(TEXT, "Read only the rows that meet this condition on their own columns.")
    missing: tuple[tuple[Text | None, tuple[Text, ...]], ...] = setting(
        field_types.MISSING_CODES,
        "Numbers that mean a missing value: one list for all columns, or a list per column.",
        (),
    )
    on_duplicate: str = setting(
        choice("error", "last"),
        "How to treat two rows with the same time and symbol. `error`, the default, refuses them. "
        "`last` keeps the row from the last file in name order.",
        "error",
    )

    def has_no_column(self, key: str) -> bool:
        """Return whether the config says that the table has no column for `key`, which is "time" or "symbol"."""
        return False


@dataclass(frozen=True)
class InputSettings(TableSettings):
    """The keys of `input`, which describe the bars."""

    calendar: Text | None = setting(TEXT, "A Parquet file that lists the valid days.")
    timezone: Zones = setting(
        _ZONES, "The time zone in which days and sessions are counted, or {stored: ..., market: ...}.", Zones()
    )
    stamp: str | None = setting(choice("end", "start"), "Whether a bar's time marks its start or its end.")
    session: tuple[tuple[int, int], ...] = setting(
        field_types.SESSION,
        "The market hours to keep, such as 09:30-16:00. For a day with a break, list several ranges.",
        (),
    )
    resample: int | None = setting(field_types.BAR_LENGTH, "Merge bars into longer bars of this length, such as 5m.")
    combine: tuple[tuple[Text, str], ...] = setting(
        _COMBINE, "How `resample` merges each column, as in {trades: sum}. Default: chosen by the column's name.", ()
    )
    auction: bool = setting(
        field_types.SWITCH, "With `resample`, merge a row at the session's opening time into the first bar.", False
    )


@dataclass(frozen=True)
class JoinSettings(TableSettings):
    """The keys of one entry of `joins`."""

    columns: tuple[tuple[Text, Text], ...] = setting(
        field_types.CHOSEN_COLUMNS,
        "The columns to join: a list, or a mapping from a name in formulas to a column in the files.",
        (),
    )
    timezone: str | None = setting(
        field_types.ZONE, "The time zone of this table's timestamps, if they are stored without a zone."
    )
    asof: bool = setting(field_types.SWITCH, "Each bar uses the latest row that was known at the bar's time.", False)
    events: bool = setting(
        field_types.SWITCH,
        "Each row applies to one bar, the first at or after its time. Use it for splits and dividends.",
        False,
    )
    lag: int = setting(
        field_types.DURATION, "The delay between a row's time and the moment it becomes known, such as 1d.", 0
    )
    max_age: int | None = setting(
        field_types.DURATION, "Stop using a row once this long has passed since its time, such as 200d."
    )
    period: Text | None = setting(
        TEXT,
        "With `asof`, the column that holds each row's reporting period. "
        "A bar uses the latest known period, in its latest known version.",
    )
    frequency: str | None = setting(
        choice("quarter", "year", "month"), "With `period`, the length of a reporting period. Default: quarter."
    )
    year_to_date: tuple[Text, ...] = setting(
        TEXTS,
        "With `period`, the columns that add up through the calendar year. Formulas see each period's own part.",
        (),
    )
    until: Text | None = setting(
        TEXT, "With `asof`, the column that holds the last day on which each row applies. Null means no end."
    )
    flag: Text | None = setting(TEXT, "The name of a new column that is 1 on the bars that have a row, else 0.")
    combine: str | None = setting(
        choice("sum", "product", "last"), "With `events`, how to merge several rows that apply to the same bar."
    )

    @property
    def counts_periods(self) -> bool:
        """Whether the settings say that the periods are calendar periods, so that dates near one end are one period."""
        return bool(self.frequency or self.year_to_date)

    def has_no_column(self, key: str) -> bool:
        """Return whether the join sets `key`, which is "time" or "symbol", to `none`."""
        given = self.time if key == "time" else self.symbol
        return given is not None and given.value.casefold() == "none"


@dataclass(frozen=True)
class OutputSettings:
    """The keys of `output`."""

    path: Text | None = setting(TEXT, "The local or mounted folder to write to.")
    start: date | None = setting(
        field_types.DATE, "The first day to write. Earlier bars are still used to warm up windows."
    )
    end: date | None = setting(field_types.DATE, "The last day to write, inclusive.")
    select: tuple[Text, ...] | None = setting(
        TEXTS, "Names or patterns of the factors to compute. Default: all factors."
    )
    where: Text | None = setting(TEXT, "A condition or chain that selects the rows to write. Default: all rows.")
    keep: tuple[Text, ...] = setting(TEXTS, "Input columns to copy to the output unchanged.", ())
    mask: int = setting(field_types.COUNT, "The number of rows at the start of the calendar to leave out.", 0)
    every: str | None = setting(
        choice("day"), "With `day`, write only each symbol's last bar of the day, with the date as its time."
    )
    partition: str | None = setting(
        choice("month", "day", "year"), "The period that each file covers. Default: month, or day for intraday rows."
    )
    compression: str = setting(
        choice("none", "snappy", "lz4", "zstd"), "The compression of the Parquet files. Default: none.", "none"
    )
    restate: str = setting(
        _RESTATE,
        "How far into the past a run may change written factors: `all` (the default), `never`, "
        "or a number of days such as 5d.",
        "all",
    )
    state: Text | None = setting(
        TEXT, "The folder for the lock, staged files and the state. Default: the output path followed by `.state`."
    )


@dataclass(frozen=True)
class Checks:
    """The keys of `checks`, which describe the checks that newly computed times must pass."""

    min_symbols: Fraction | None = setting(
        _MIN_SYMBOLS, "The minimum number of symbols at a new time, as a share of those at the previous time."
    )
    max_missing: Fraction = setting(
        _MAX_MISSING, "The largest share of nulls allowed in a factor at a new time. Default: 1.", Fraction(1)
    )
    require: tuple[tuple[Text, Text], ...] = setting(
        field_types.NAMED_TEXTS, "Named conditions that new rows must meet.", ()
    )


@dataclass(frozen=True)
class Settings:
    """The top-level keys that are not sections or definitions."""

    precision: str = setting(
        choice("float32", "float64"), "The type of inputs and results. Default: float32.", "float32"
    )
    # `gaps` and `coverage` are None unless the config sets them, because writing either key has an effect even if its
    # value is the default. Setting `gaps` allows times with very few bars, and setting `coverage` changes alpha101's
    # sparse windows.
    gaps: str | None = setting(
        choice("missing", "skip"),
        "How windows treat a time at which a symbol has no bar. `missing`, the default, counts it as a row with "
        "missing values. `skip` leaves it out.",
    )
    coverage: Fraction | None = setting(
        _COVERAGE, "The share of a window's values that must be present: above 0, and at most 1. Default: 1."
    )
    universe: Text | None = setting(
        TEXT, "A condition or chain that selects the symbols for cross-sections. Default: all symbols."
    )
    include: tuple[Text, ...] = setting(TEXTS, "Names of built-in libraries, and paths of your own formula files.", ())
    post: Text | None = setting(
        TEXT, "A formula that is applied to every factor, with x standing for the factor, as in zscore(x)."
    )

    @property
    def skips_gaps(self) -> bool:
        """Whether windows leave out the times at which a symbol has no bar."""
        return self.gaps == "skip"

    @property
    def gaps_or_default(self) -> str:
        """The value of `gaps`, or "missing" if the config does not set it."""
        return self.gaps or "missing"
