"""What an output file's footer says of how it was made, and how two footers differ.

A footer names no path, as one may hold a secret.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from kunbatch.config import SYNTAXES, Config, Definition, Role
from kunbatch.config.settings import InputSettings, TableSettings
from kunbatch.formula.lower import Program

OutputMetadata = Mapping[str, Any]

# Stands for `output.where` among the names of definitions.
WHERE = "`where`"
_SECTIONS = ("params", "let", "factors", "labels")
# Every formula's value may depend on these.
_SHARED_SETTINGS = ("precision", "gaps", "coverage", "columns", "input", "syntax")


def provenance(config: Config, program: Program, partition: str) -> dict[str, object]:
    settings = config.settings
    formulas = {"universe": settings.universe, "post": settings.post, "where": config.output.where}
    return {
        "precision": settings.precision,
        "gaps": settings.gaps_or_default,
        "coverage": float(settings.coverage or 1),
        "partition": partition,
        "columns": {name.value: column.value for name, column in config.input.columns},
        **({"input": stated} if (stated := _input_settings(config.input)) else {}),
        "syntax": config.syntax,
        **{key: formula.value for key, formula in formulas.items() if formula},
        **({"every": config.output.every} if config.output.every else {}),
        **({"mask": config.output.mask} if config.output.mask else {}),
        "params": _written(each for each in program.helpers if each.role is Role.PARAM),
        "let": _written(each for each in program.helpers if each.role is not Role.PARAM),
        "factors": _written(each.definition for each in program.factors),
        "labels": _written(each.definition for each in program.labels),
    }


def missing_codes(settings: TableSettings) -> dict[str, list[str]]:
    """Return a table's `missing` by column, where * stands for all."""
    codes = {name.value if name else "*": sorted(code.value for code in own) for name, own in settings.missing}
    return dict(sorted(codes.items()))


def _input_settings(settings: InputSettings) -> dict[str, object]:
    """Return the settings that say how to read the bars, as far as the config states them."""
    given = {
        "where": settings.where and settings.where.value,
        "missing": missing_codes(settings),
        "wide": settings.wide and settings.wide.value,
        "symbol_from": settings.symbol_from != "filename" and settings.symbol_from,
        "combine": {name.value: rule for name, rule in settings.combine},
        "auction": settings.auction,
        "intraday": settings.intraday,
    }
    return {key: value for key, value in given.items() if value}


def _written(definitions: Iterable[Definition]) -> dict[str, object]:
    """As a config would say them, and with their file's syntax."""
    written: dict[str, object] = {}
    for each in definitions:
        extras = {
            "for": {name: [text.value] for name, text in each.bindings.items()},
            "post": each.post and each.post.value,
            "syntax": each.syntax != SYNTAXES[0] and each.syntax,
        }
        given = {key: value for key, value in extras.items() if value}
        written[each.head.value] = {"formula": each.formula.value, **given} if given else each.formula.value
    return written


def _wordings(footer: OutputMetadata) -> dict[str, list[object]]:
    """Return the wording of a footer's formulas, by case-folded name. A function and a series may share one."""
    wordings: dict[str, list[object]] = {f"`{key}`": [footer.get(key)] for key in ("where", "universe", "post")}
    definitions = {head: wording for section in _SECTIONS for head, wording in footer.get(section, {}).items()}
    for head, wording in sorted(definitions.items()):
        wordings.setdefault(head.partition("(")[0].strip().casefold(), []).append([head, wording])
    return wordings


def _reworded(now: OutputMetadata, then: OutputMetadata) -> tuple[list[str], list[str]]:
    """Return the settings, and the formulas, that two footers have in other words or that only one has."""
    wordings, earlier = _wordings(now), _wordings(then)
    settings = [f"`{key}`" for key in _SHARED_SETTINGS if now.get(key) != then.get(key)]
    return settings, [name for name in wordings | earlier if wordings.get(name) != earlier.get(name)]


def reworded(now: OutputMetadata, then: OutputMetadata) -> list[str]:
    """Return the settings and formulas that differ between two footers, as a message names them."""
    settings, formulas = _reworded(now, then)
    return settings + [name if name.startswith("`") else repr(name) for name in formulas]


def edited_formulas(now: OutputMetadata, then: OutputMetadata) -> set[str]:
    """Return the case-folded names of the formulas that may give other values now than they did then.

    It goes by their wording, and by the names in it, so it needs no state and errs towards naming too many.
    """
    settings, pending = _reworded(now, then)
    readers = defaultdict(list)
    for name, wording in _wordings(now).items():
        for word in re.findall(r"\w+", str(wording).casefold()):
            readers[word].append(name)
    edited = set(pending)
    while pending:
        fresh = set(readers[pending.pop()]) - edited
        edited |= fresh
        pending += fresh
    return edited | formula_names(now) if settings or edited & {"`universe`", "`post`"} else edited


def formula_names(footer: OutputMetadata) -> set[str]:
    """Return the case-folded names of a footer's formulas, and WHERE."""
    return set(_wordings(footer))


def may_be_redefined(now: OutputMetadata, then: OutputMetadata) -> bool:
    """Return whether the footers are of two releases and use a foreign syntax, whose words a release may correct."""
    wordings = (wording for section in _SECTIONS for wording in now.get(section, {}).values())
    is_foreign = now["syntax"] != SYNTAXES[0] or any(isinstance(each, dict) and "syntax" in each for each in wordings)
    return is_foreign and now["version"] != then.get("version")
