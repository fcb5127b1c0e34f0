"""Builds the metadata that records how an output file was made, and compares the metadata of two runs.

The metadata is stored in each file's Parquet footer. It contains no path, because a path may contain a secret.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from kunbatch.config import SYNTAXES, Config, Definition, Role
from kunbatch.config.settings import InputSettings, TableSettings
from kunbatch.formula.lower import Formulas

OutputMetadata = Mapping[str, Any]

# This name stands for `output.where` in a set of formula names.
WHERE = "`where`"
# The keys of the metadata that hold named definitions.
_DEFINITION_KEYS = ("params", "let", "factors", "labels")
# The value of every formula may depend on these settings.
_SHARED_SETTINGS = ("precision", "gaps", "coverage", "columns", "input", "syntax")


def provenance(config: Config, formulas: Formulas, partition: str) -> dict[str, object]:
    """Return the settings and formulas to record in each output file, as JSON values."""
    settings = config.settings
    metadata: dict[str, object] = {
        "precision": settings.precision,
        "gaps": settings.gaps_or_default,
        "coverage": float(settings.coverage or 1),
        "partition": partition,
        "columns": {name.value: column.value for name, column in config.input.columns},
    }
    if input_settings := _input_settings(config.input):
        metadata["input"] = input_settings
    metadata["syntax"] = config.syntax
    for key, formula in (("universe", settings.universe), ("post", settings.post), ("where", config.output.where)):
        if formula:
            metadata[key] = formula.value
    if config.output.every:
        metadata["every"] = config.output.every
    if config.output.mask:
        metadata["mask"] = config.output.mask
    metadata["params"] = _as_config_entries(helper for helper in formulas.helpers if helper.role is Role.PARAM)
    metadata["let"] = _as_config_entries(helper for helper in formulas.helpers if helper.role is not Role.PARAM)
    metadata["factors"] = _as_config_entries(factor.definition for factor in formulas.factors)
    metadata["labels"] = _as_config_entries(label.definition for label in formulas.labels)
    return metadata


def missing_codes(settings: TableSettings) -> dict[str, list[str]]:
    """Return a table's `missing` codes by column name, sorted. The name * stands for all columns."""
    by_column = {}
    for name, codes in settings.missing:
        column = name.value if name else "*"
        by_column[column] = sorted(code.value for code in codes)
    return dict(sorted(by_column.items()))


def _input_settings(settings: InputSettings) -> dict[str, object]:
    """Return the settings that say how to read the bars, leaving out those that the config does not set."""
    values = {
        "where": settings.where and settings.where.value,
        "missing": missing_codes(settings),
        "wide": settings.wide and settings.wide.value,
        "symbol_from": None if settings.symbol_from == "filename" else settings.symbol_from,
        "combine": {name.value: rule for name, rule in settings.combine},
        "auction": settings.auction,
        "intraday": settings.intraday,
    }
    return {key: value for key, value in values.items() if value}


def _as_config_entries(definitions: Iterable[Definition]) -> dict[str, object]:
    """Return definitions as a config would state them.

    If a definition comes from a file that does not use the default syntax, its entry names that file's syntax.
    """
    entries: dict[str, object] = {}
    for definition in definitions:
        extras: dict[str, object] = {}
        if definition.bindings:
            extras["for"] = {name: [text.value] for name, text in definition.bindings.items()}
        if definition.post and definition.post.value:
            extras["post"] = definition.post.value
        if definition.syntax != SYNTAXES[0]:
            extras["syntax"] = definition.syntax
        formula = definition.formula.value
        entries[definition.head.value] = {"formula": formula, **extras} if extras else formula
    return entries


def _definitions(metadata: OutputMetadata) -> dict[str, object]:
    """Return the config entries of all the named definitions, by their heads, such as `mom` or `zscore(x, n)`."""
    definitions: dict[str, object] = {}
    for key in _DEFINITION_KEYS:
        definitions.update(metadata.get(key, {}))
    return definitions


def _wordings(metadata: OutputMetadata) -> dict[str, list[object]]:
    """Return the text of each formula, by case-folded name.

    Each value is a list, because a function and a series may have the same name. The settings `where`, `universe` and
    `post` are formulas too, and their names here include the backticks.
    """
    wordings: dict[str, list[object]] = {f"`{key}`": [metadata.get(key)] for key in ("where", "universe", "post")}
    for head, wording in sorted(_definitions(metadata).items()):
        name = head.partition("(")[0].strip().casefold()
        wordings.setdefault(name, []).append([head, wording])
    return wordings


def _differences(now: OutputMetadata, then: OutputMetadata) -> tuple[list[str], list[str]]:
    """Return two lists of names: the settings and the formulas that differ between two runs.

    A setting or formula differs if its text has changed, or if only one run has it.
    """
    settings = [f"`{key}`" for key in _SHARED_SETTINGS if now.get(key) != then.get(key)]
    wordings = _wordings(now)
    earlier = _wordings(then)
    formulas = [name for name in wordings | earlier if wordings.get(name) != earlier.get(name)]
    return settings, formulas


def reworded(now: OutputMetadata, then: OutputMetadata) -> list[str]:
    """Return the names of the settings and formulas whose text differs between two runs, quoted for a message."""
    settings, formulas = _differences(now, then)
    return settings + [name if name.startswith("`") else repr(name) for name in formulas]


def edited_formulas(now: OutputMetadata, then: OutputMetadata) -> set[str]:
    """Return the case-folded names of the formulas whose values may differ between two runs.

    These are the formulas whose text has changed, and all the formulas that mention them, directly or indirectly.
    Comparing text works without the saved state, but it may name a formula whose values have not changed.
    """
    settings, formulas = _differences(now, then)
    mentioned_by = defaultdict(list)
    for name, wording in _wordings(now).items():
        for word in re.findall(r"\w+", str(wording).casefold()):
            mentioned_by[word].append(name)

    edited = set(formulas)
    pending = list(formulas)
    while pending:
        dependants = set(mentioned_by[pending.pop()]) - edited
        edited |= dependants
        pending += dependants

    # The shared settings, `universe` and `post` affect formulas that do not mention them.
    if settings or edited & {"`universe`", "`post`"}:
        edited |= formula_names(now)
    return edited


def formula_names(metadata: OutputMetadata) -> set[str]:
    """Return the case-folded names of all the formulas in the metadata, including WHERE."""
    return set(_wordings(metadata))


def may_be_redefined(now: OutputMetadata, then: OutputMetadata) -> bool:
    """Return whether an unchanged formula may mean something else now, because kunbatch's version has changed.

    This applies only to formulas in another tool's syntax, because a release may correct how it translates them.
    """
    if now["version"] == then.get("version"):
        return False
    if now["syntax"] != SYNTAXES[0]:
        return True
    for key in _DEFINITION_KEYS:
        if any(isinstance(entry, dict) and "syntax" in entry for entry in now.get(key, {}).values()):
            return True
    return False
