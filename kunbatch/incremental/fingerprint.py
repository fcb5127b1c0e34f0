"""Fingerprints the settings and the formulas, so that a run can detect edits since the last run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from xxhash import xxh3_128_hexdigest

from kunbatch.config import Config
from kunbatch.data.dataset.catalog import Tables
from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.table import Source
from kunbatch.data.dataset.time_meaning import TimeMeaning
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.formula.lower import Formulas
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.provenance import missing_codes

_MARKET_HOURS_KEYS = ("timezone", "stamp", "session", "resample", "auction")


class Setting(StrEnum):
    """A part of the fingerprint that belongs to no single factor or label. Most values are config keys."""

    PRECISION = "precision"
    GAPS = "gaps"
    INPUT_COLUMNS = "input.columns"
    INPUT_MISSING = "input.missing"
    INPUT_COMBINE = "input.combine"
    INPUT_WIDE = "input.wide"
    INPUT_TIMEZONE = "input.timezone"
    INPUT_STAMP = "input.stamp"
    INPUT_SESSION = "input.session"
    INPUT_RESAMPLE = "input.resample"
    INPUT_AUCTION = "input.auction"
    INPUT_INTRADAY = "input.intraday"
    INPUT_ON_DUPLICATE = "input.on_duplicate"
    INPUT_SYMBOL_FROM = "input.symbol_from"
    INPUT_WHERE = "input.where"
    JOINS = "joins"
    OUTPUT_EVERY = "output.every"
    OUTPUT_START = "output.start"
    OUTPUT_MASK = "output.mask"
    OUTPUT_PARTITION = "output.partition"
    OUTPUT_COMPRESSION = "output.compression"
    OUTPUT_WHERE = "output.where"
    CHECKS_REQUIRE = "checks.require"
    # The remaining members depend on both the config and the input, so they have no config key.
    JOIN_TIME_MEANINGS = "join_time_meanings"
    KEY_COLUMNS = "key_columns"
    COLUMN_TABLES = "column_tables"
    OUTPUT_SCHEMA = "output_schema"


# Messages use these words for the settings that have no config key.
_DESCRIPTIONS = {
    Setting.JOIN_TIME_MEANINGS: "what a joined table's times mean",
    Setting.KEY_COLUMNS: "the key columns",
    Setting.COLUMN_TABLES: "the table that a column comes from",
    Setting.OUTPUT_SCHEMA: "the output's columns",
}
# These settings decide which input rows are bars, so editing any of them may remove the bar behind a stored output row.
_BAR_SELECTING = (Setting.INPUT_WHERE, Setting.INPUT_WIDE, Setting.INPUT_SYMBOL_FROM, Setting.INPUT_AUCTION)
# The value of `output.where` depends on every setting except these.
_UNRELATED_TO_FILTER = (
    Setting.OUTPUT_EVERY,
    Setting.OUTPUT_START,
    Setting.OUTPUT_MASK,
    Setting.OUTPUT_PARTITION,
    Setting.OUTPUT_COMPRESSION,
    Setting.CHECKS_REQUIRE,
    Setting.COLUMN_TABLES,
    Setting.OUTPUT_SCHEMA,
)
# These settings may change the values that a column is read with, but not which rows are bars. After an edit to one of
# them, the day hashes show whether a value has changed.
READING_SETTINGS = frozenset(
    (
        Setting.INPUT_COLUMNS,
        Setting.INPUT_MISSING,
        Setting.INPUT_COMBINE,
        Setting.JOINS,
        Setting.JOIN_TIME_MEANINGS,
        Setting.COLUMN_TABLES,
    )
)


@dataclass(frozen=True)
class Fingerprint:
    """The settings and formulas of a run, each as a string that changes whenever its meaning changes."""

    settings: Mapping[Setting, str]
    # The hash of each formula's graph, by the name of its output column.
    factors: Mapping[str, str]
    labels: Mapping[str, str]
    # What each of a day's hashes covers, from `hashed_inputs`.
    inputs: Sequence[str] = ()


def _filter_parts(source: Source) -> list[object]:
    """Return the settings that decide which rows pass a table's `where`."""
    if not source.where:
        return []
    return [source.where, sorted(source.aliases.values()), missing_codes(source.settings)]


def _key_parts(source: Source) -> list[object]:
    """Return the settings that decide where a table's times and symbols come from."""
    settings = source.settings
    names = [source.time, source.symbol, settings.has_no_column("time"), settings.has_no_column("symbol")]
    return [*names, settings.time_unit, settings.symbol_from, settings.wide and settings.wide.value]


def _market_hours_parts(hours: MarketHours) -> list[object]:
    """Return the settings and calendar entries that decide which bar each input time belongs to."""
    settings = [getattr(hours.settings, key) for key in _MARKET_HOURS_KEYS]
    # The list of trading days affects only the bars of a night session.
    valid_days = hours.valid_days.tolist() if hours.has_nights and hours.valid_days is not None else None
    return [*settings, hours.early_closes, valid_days]


def _time_meaning_parts(meaning: TimeMeaning) -> list[object]:
    """Return the facts that decide how a table's times are interpreted."""
    return [meaning.kind.name, sorted(meaning.zones), meaning.greatest_offset, meaning.has_one_zone]


def keys_fingerprint(tables: Tables) -> str:
    """Return a hash of the settings that decide which times and symbols a scan finds in each file."""
    parts = [
        (_key_parts(source), _filter_parts(source), _market_hours_parts(source.hours)) for source in tables.sources
    ]
    return xxh3_128_hexdigest(ascii(parts).encode())


def join_rules(visibility: Visibility) -> list[object]:
    """Return the settings that decide which of a joined table's rows each bar gets."""
    source = visibility.join.source
    settings = visibility.join.settings
    rules = settings.asof, settings.events, settings.lag, settings.max_age, settings.combine, settings.on_duplicate
    period = settings.period and settings.period.value.casefold()
    values = sorted(source.aliases.values()), missing_codes(settings)
    further = {
        "frequency": settings.frequency,
        "year_to_date": sorted(name.value.casefold() for name in settings.year_to_date),
        "until": settings.until and settings.until.value.casefold(),
        "flag": settings.flag and settings.flag.value.casefold(),
    }
    return [*_key_parts(source), *_filter_parts(source), *rules, period, settings.timezone, *values, *_given(further)]


def _given(settings: Mapping[str, object]) -> list[tuple[str, object]]:
    """Return the settings that have a value. Leaving out the others keeps the stored fingerprints valid."""
    return [(name, value) for name, value in settings.items() if value not in (None, [])]


def column_key(column: Column, *, is_kept: bool = False) -> str:
    """Return a text that identifies an input column, and the way in which it is read."""
    reading = str(column.type), column.is_exact, column.equals, column.rule, column.digit
    further = {"date_part": column.dates and column.dates.part, "period_lag": column.period_lag}
    return ascii((column.name.casefold(), is_kept, *reading, *_given(further)))


def hashed_inputs(dataset: Dataset) -> list[str]:
    """Return a text for each of a day's hashes, which is the same in any run that hashes the same thing."""
    wanted = map(column_key, dataset.wanted)
    kept = (column_key(column, is_kept=True) for column in dataset.kept.values())
    joins = (ascii((number, join_rules(visibility))) for number, visibility in enumerate(dataset.visibilities))
    return ["keys", *wanted, *kept, *joins]


def node_hashes(roots: Iterable[Node]) -> dict[Node, str]:
    """Return a hash of the graph of each root, and of each node that they depend on."""
    hashes: dict[Node, str] = {}
    for node in topological(roots):
        term = node.op.name, [hashes[arg] for arg in node.args], sorted(node.attributes.items())
        hashes[node] = xxh3_128_hexdigest(ascii(term).encode())
    return hashes


def formulas_fingerprint(formulas: Formulas) -> Fingerprint:
    """Return the fingerprint of the factors, the labels, `output.where` and `checks.require`.

    It hashes each formula's graph. Comments, spacing, and the names and order of `let` entries have no effect.
    """
    hashes = node_hashes(result.node for result in formulas.results)
    settings = {
        Setting.OUTPUT_WHERE: ascii(formulas.where and hashes[formulas.where.node]),
        # These conditions do not affect the output, but checkpoints and day hashes include the series that they read.
        Setting.CHECKS_REQUIRE: ascii([hashes[condition.node] for condition in formulas.conditions]),
    }
    factors = {factor.name: hashes[factor.node] for factor in formulas.factors}
    labels = {label.name: hashes[label.node] for label in formulas.labels}
    return Fingerprint(settings, factors, labels)


def settings_fingerprint(config: Config) -> dict[Setting, str]:
    """Return the fingerprints of the settings that are known without opening the input."""
    values = {
        Setting.PRECISION: config.settings.precision,
        Setting.GAPS: config.settings.gaps_or_default,
        Setting.INPUT_COLUMNS: sorted((name.value, column.value) for name, column in config.input.columns),
        Setting.INPUT_MISSING: missing_codes(config.input),
        Setting.INPUT_COMBINE: sorted((name.value.casefold(), rule) for name, rule in config.input.combine),
        Setting.INPUT_WIDE: config.input.wide and config.input.wide.value,
        Setting.INPUT_TIMEZONE: config.input.timezone,
        Setting.INPUT_STAMP: config.input.stamp,
        Setting.INPUT_SESSION: config.input.session,
        Setting.INPUT_RESAMPLE: config.input.resample,
        Setting.INPUT_AUCTION: config.input.auction,
        Setting.INPUT_INTRADAY: config.input.intraday,
        Setting.INPUT_ON_DUPLICATE: config.input.on_duplicate,
        Setting.INPUT_SYMBOL_FROM: config.input.symbol_from,
        Setting.OUTPUT_EVERY: config.output.every,
        Setting.OUTPUT_START: config.output.start,
        Setting.OUTPUT_MASK: config.output.mask,
    }
    return {setting: ascii(value) for setting, value in values.items()}


def fingerprint(job: Job) -> Fingerprint:
    """Return the fingerprint of all the job's settings and formulas."""
    dataset = job.dataset
    output = job.output
    values = {
        Setting.INPUT_WHERE: _filter_parts(dataset.tables.bars),
        Setting.JOINS: list(map(join_rules, dataset.visibilities)),
        Setting.JOIN_TIME_MEANINGS: [visibility.meaning.kind.name for visibility in dataset.visibilities],
        Setting.OUTPUT_PARTITION: output.partition,
        Setting.OUTPUT_COMPRESSION: output.compression,
        Setting.KEY_COLUMNS: [
            *_key_parts(dataset.tables.bars),
            *_time_meaning_parts(dataset.grid.meaning),
            str(dataset.grid.time_type),
            str(dataset.grid.symbols.type),
        ],
        Setting.COLUMN_TABLES: dataset.joined_columns,
        Setting.OUTPUT_SCHEMA: [(field.name, str(field.type)) for field in output.schema],
    }
    from_input = {setting: ascii(value) for setting, value in values.items()}
    formulas = formulas_fingerprint(job.program.formulas)
    settings = {**settings_fingerprint(job.program.config), **from_input, **formulas.settings}
    return Fingerprint(settings, formulas.factors, formulas.labels, hashed_inputs(dataset))


def changed_settings(now: Mapping[Setting, str], then: Mapping[Setting, str]) -> list[Setting]:
    """Return the settings in `now` that have a different fingerprint, or none, in `then`."""
    return [setting for setting, value in now.items() if value != then.get(setting)]


def is_filter_edited(now: Fingerprint, then: Fingerprint) -> bool:
    """Return whether two fingerprints differ in anything that `output.where` depends on."""
    return any(setting not in _UNRELATED_TO_FILTER for setting in changed_settings(now.settings, then.settings))


def picks_other_bars(now: Fingerprint, then: Fingerprint) -> bool:
    """Return whether two fingerprints differ in a setting that decides which input rows are bars."""
    return any(setting in _BAR_SELECTING for setting in changed_settings(now.settings, then.settings))


def describe_setting(setting: Setting) -> str:
    """Return the words that name a setting in a message."""
    return _DESCRIPTIONS.get(setting, f"`{setting}`")


def describe_changes(now: Fingerprint, then: Fingerprint) -> list[str]:
    """Name each difference for a message: first the settings, then new or edited columns, then removed columns."""
    settings = [describe_setting(setting) for setting in changed_settings(now.settings, then.settings)]
    edited = []
    removed = []
    for kind, graphs, earlier in (("factor", now.factors, then.factors), ("label", now.labels, then.labels)):
        edited += [f"{kind} {name!r}" for name, graph in graphs.items() if graph != earlier.get(name)]
        removed += [f"{kind} {name!r}" for name in earlier if name not in graphs]
    changes = settings + edited + removed
    return changes or (["the type of an input column"] if now.inputs != then.inputs else [])
