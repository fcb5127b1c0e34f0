"""The config's keys, each declared once: for reading and checking it, and for the JSON Schema."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from fractions import Fraction

from kunbatch.config import field_types
from kunbatch.config.field_types import TEXT, TEXTS, FieldType, choice, keys_of, read_section, schema_of, setting, share
from kunbatch.config.yaml_nodes import Text, YamlNode
from kunbatch.errors import Diagnostics, UserError

_RESTATE = field_types.matching(
    r"all|never|[0-9]{1,6}d", "all, never or a number of days", "5d reaches five days back from the last written one"
)
_COMBINE = field_types.named(choice("first", "last", "min", "max", "sum", "mean"))
_COVERAGE = share("0.8 lets a fifth of each window be missing", may_be_zero=False)
_MIN_SYMBOLS = share("0.9 asks for 90% of the time before", may_be_zero=True)
_MAX_MISSING = share("0.2 lets a fifth of a factor be null", may_be_zero=True)


@dataclass(frozen=True)
class Zones:
    stored: str | None = setting(field_types.ZONE, "The zone of timestamps that are stored without one")
    market: str | None = setting(field_types.ZONE, "The zone in which days and sessions are counted")


def _zones(item: YamlNode) -> Zones:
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
    """What the bars and a joined table share."""

    path: tuple[Text, ...] = setting(TEXTS, "A file, folder or glob, or a list of them; s3:// and gs:// too", ())
    time: Text | None = setting(TEXT, "The time column, if it has none of the usual names")
    time_unit: str | None = setting(choice("s", "ms", "us", "ns"), "For times stored as epoch integers")
    intraday: bool = setting(
        field_types.SWITCH, "Says that midnights among other times are times of day, not dates", False
    )
    symbol: Text | None = setting(TEXT, "The symbol column, if it has none of the usual names")
    symbol_from: str | None = setting(field_types.SYMBOL_FROM, "`filename`, or a pattern of it such as {symbol}-1d-*")
    wide: Text | None = setting(TEXT, "For a table with a column for each symbol: the field that they hold")
    columns: tuple[tuple[Text, Text], ...] = setting(
        field_types.NAMED_TEXTS, "Name in formulas to column in the files", ()
    )
    where: Text | None = setting(TEXT, "A condition on a row's own columns; other rows are passed over")
    missing: tuple[tuple[Text | None, tuple[Text, ...]], ...] = setting(
        field_types.MISSING_CODES, "Numbers that stand for missing: a list, or column to list", ()
    )
    on_duplicate: str = setting(choice("error", "last"), "With `last`, the last file in name order wins", "error")

    def lacks(self, key: str) -> bool:
        """Return whether the config says that the table has no `time`, or no `symbol`."""
        return False


@dataclass(frozen=True)
class InputSettings(TableSettings):
    calendar: Text | None = setting(TEXT, "A Parquet file of the valid days")
    timezone: Zones = setting(_ZONES, "Where days and sessions are counted", Zones())
    stamp: str | None = setting(choice("end", "start"), "Which end of a bar its time marks")
    session: tuple[tuple[int, int], ...] = setting(field_types.SESSION, "The hours to keep, such as 09:30-16:00", ())
    resample: int | None = setting(field_types.WIDTH, "Merges bars into longer ones, such as 5m")
    combine: tuple[tuple[Text, str], ...] = setting(_COMBINE, "For `resample`: how each column's rows are merged", ())
    auction: bool = setting(field_types.SWITCH, "A row at a session's opening joins its first resampled bar", False)


@dataclass(frozen=True)
class JoinSettings(TableSettings):
    columns: tuple[tuple[Text, Text], ...] = setting(
        field_types.CHOSEN_COLUMNS, "The columns to take: a list, or name in formulas to column in the files", ()
    )
    timezone: str | None = setting(
        field_types.ZONE, "The zone of this table's timestamps, if they are stored without one"
    )
    asof: bool = setting(field_types.SWITCH, "Each bar gets the latest row that was known by then", False)
    events: bool = setting(field_types.SWITCH, "A row without a bar moves to the symbol's next bar", False)
    lag: int = setting(field_types.DURATION, "How long after its time a row becomes known, such as 1d", 0)
    max_age: int | None = setting(field_types.DURATION, "How long after its time a row is still used, such as 200d")
    period: Text | None = setting(TEXT, "A column: the latest period wins, then its latest version")
    combine: str | None = setting(choice("sum", "product", "last"), "What to do with several events on one bar")

    def lacks(self, key: str) -> bool:
        given = self.time if key == "time" else self.symbol
        return given is not None and given.value.casefold() == "none"


@dataclass(frozen=True)
class OutputSettings:
    path: Text | None = setting(TEXT, "A local or mounted folder")
    start: date | None = setting(field_types.DATE, "The first day to write; earlier bars still warm the windows up")
    end: date | None = setting(field_types.DATE, "The last day to write")
    select: tuple[Text, ...] | None = setting(TEXTS, "Names or patterns of the factors to compute")
    where: Text | None = setting(TEXT, "A condition or chain: the rows to write")
    keep: tuple[Text, ...] = setting(TEXTS, "Input columns to copy unchanged", ())
    mask: int = setting(field_types.COUNT, "Leaves out the calendar's first rows", 0)
    every: str | None = setting(choice("day"), "Writes only each symbol's last bar of the day, under its date")
    partition: str | None = setting(choice("month", "day", "year"), "The period of one file")
    compression: str = setting(choice("none", "snappy", "lz4", "zstd"), "Of the Parquet files", "none")
    restate: str = setting(_RESTATE, "How far back written factors may change: all, never or such as 5d", "all")
    state: Text | None = setting(TEXT, "The folder for the lock, staged files and the state")


@dataclass(frozen=True)
class Checks:
    min_symbols: Fraction | None = setting(_MIN_SYMBOLS, "The fewest symbols, as a share of the time before")
    max_missing: Fraction = setting(_MAX_MISSING, "The largest share of nulls in a factor", Fraction(1))
    require: tuple[tuple[Text, Text], ...] = setting(
        field_types.NAMED_TEXTS, "Named conditions that new rows must meet", ()
    )


@dataclass(frozen=True)
class Settings:
    precision: str = setting(choice("float32", "float64"), "Of inputs and results", "float32")
    # These two are None unless the config states them, which changes more than their value.
    gaps: str | None = setting(choice("missing", "skip"), "Whether a time without a bar is a row of a window")
    coverage: Fraction | None = setting(_COVERAGE, "The share of a window that must be present")
    universe: Text | None = setting(TEXT, "A condition or chain: who takes part in cross-sections")
    include: tuple[Text, ...] = setting(TEXTS, "Built-in libraries by name, and files by path", ())
    post: Text | None = setting(TEXT, "A formula in x that wraps every factor")

    @property
    def skips_gaps(self) -> bool:
        return self.gaps == "skip"

    @property
    def gaps_or_default(self) -> str:
        return self.gaps or "missing"
