"""All that decides the output, apart from the bars. Each part goes by the words that tell a user it has changed."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from xxhash import xxh3_128, xxh3_128_hexdigest

from kunbatch.config import Config
from kunbatch.data.dataset.table import Source
from kunbatch.data.dataset.time_meaning import TimeMeaning
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.formula.lower import Program
from kunbatch.ir.nodes import Node, topological
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.provenance import missing_codes
from kunbatch.version import __version__

_PACKAGE = Path(__file__).parent.parent
_CLOCK_KEYS = ("timezone", "stamp", "session", "resample", "auction")
_PLAIN_INPUT_KEYS = (*_CLOCK_KEYS, "intraday", "on_duplicate", "symbol_from")
# An edit of one of these may leave a stored row without its bar.
_PICK_BARS = ("`input.where`", "`input.wide`", "`input.symbol_from`", "`input.auction`")


@cache
def release() -> str:
    """By the code itself, so that no one has to remember which change alters a value."""
    digest = xxh3_128()
    for path in sorted(path for path in _PACKAGE.rglob("*") if path.suffix in (".py", ".h", ".yaml")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def release_name() -> str:
    return f"kunbatch {__version__} (code {release()[:12]})"


def _where(source: Source) -> list[object]:
    """Return all that decides which rows pass a table's `where`."""
    if not source.where:
        return []
    return [source.where, sorted(source.aliases.values()), missing_codes(source.settings)]


def _keys(source: Source) -> list[object]:
    settings = source.settings
    names = [source.time, source.symbol, settings.lacks("time"), settings.lacks("symbol")]
    return [*names, settings.time_unit, settings.symbol_from, settings.wide and settings.wide.value]


def _hours(hours: MarketHours) -> list[object]:
    settings = [getattr(hours.settings, key) for key in _CLOCK_KEYS]
    # Only a night's bars depend on which days are valid.
    valid_days = hours.valid_days.tolist() if hours.has_nights and hours.valid_days is not None else None
    return [*settings, hours.early_closes, valid_days]


def _meaning(meaning: TimeMeaning) -> list[object]:
    return [meaning.kind.name, sorted(meaning.zones), meaning.greatest_offset, meaning.has_one_zone]


def keys_fingerprint(job: Job) -> str:
    """What decides the times and symbols that a file is found to hold."""
    sources = job.tables.sources
    return xxh3_128_hexdigest(
        ascii([(_keys(source), _where(source), _hours(source.hours)) for source in sources]).encode()
    )


def join_rules(visibility: Visibility) -> list[object]:
    """Return the settings that decide which of a joined table's rows each bar gets."""
    source, settings = visibility.join.source, visibility.join.settings
    rules = settings.asof, settings.events, settings.lag, settings.max_age, settings.combine, settings.on_duplicate
    period = settings.period and settings.period.value.casefold()
    values = sorted(source.aliases.values()), missing_codes(settings)
    return [*_keys(source), *_where(source), *rules, period, settings.timezone, *values]


def formulas_fingerprint(program: Program) -> dict[str, str]:
    """Formulas count as their graphs, so comments, spacing, and the names and order of `let` do not."""
    terms: dict[Node, str] = {}
    for node in topological([each.node for each in program.results]):
        term = node.op.name, [terms[arg] for arg in node.args], sorted(node.attributes.items())
        terms[node] = xxh3_128_hexdigest(ascii(term).encode())
    return {
        "`output.where`": ascii(program.where and terms[program.where.node]),
        # They decide no output, but checkpoints and day hashes cover what they read.
        "`checks.require`": ascii([terms[condition.node] for condition in program.conditions]),
        **{f"factor {each.name!r}": terms[each.node] for each in program.factors},
        **{f"label {each.name!r}": terms[each.node] for each in program.labels},
    }


def settings_fingerprint(config: Config) -> dict[str, str]:
    """Those that can be told without the input."""
    settings = {
        "`precision`": config.settings.precision,
        "`gaps`": config.settings.gaps_or_default,
        "`input.columns`": sorted((name.value, column.value) for name, column in config.input.columns),
        "`input.missing`": missing_codes(config.input),
        "`input.combine`": sorted((name.value.casefold(), rule) for name, rule in config.input.combine),
        "`input.wide`": config.input.wide and config.input.wide.value,
        **{f"`input.{key}`": getattr(config.input, key) for key in _PLAIN_INPUT_KEYS},
        **{f"`output.{key}`": getattr(config.output, key) for key in ("every", "start", "mask")},
    }
    return {name: ascii(value) for name, value in settings.items()}


def fingerprint(job: Job) -> dict[str, str]:
    target = job.target
    found = {
        "`input.where`": _where(job.tables.bars),
        "`joins`": list(map(join_rules, job.visibilities)),
        "what a joined table's times mean": [visibility.meaning.kind.name for visibility in job.visibilities],
        "`output.partition`": target.partition,
        "`output.compression`": target.compression,
        "the key columns": [*_keys(job.tables.bars), *_meaning(job.grid.meaning), str(job.grid.time_type)],
        "the table that a column comes from": job.joined_columns,
        "the output's columns": [(field.name, str(field.type)) for field in target.schema],
    }
    of_the_input = {name: ascii(value) for name, value in found.items()}
    return settings_fingerprint(job.config) | of_the_input | formulas_fingerprint(job.program)


def is_filter_edited(now: Mapping[str, str], then: Mapping[str, str]) -> bool:
    """Return whether two fingerprints differ in anything that `output.where` depends on."""
    unrelated = ("factor ", "label ", "`checks.", "`output.", "the output's", "the table that")
    edited = [part for part in now if now[part] != then.get(part)]
    return any(part == "`output.where`" or not part.startswith(unrelated) for part in edited)


def picks_other_bars(now: Mapping[str, str], then: Mapping[str, str]) -> bool:
    """Return whether two fingerprints differ in a setting that decides which of the files' rows are bars."""
    return any(now[part] != then.get(part) for part in _PICK_BARS)
