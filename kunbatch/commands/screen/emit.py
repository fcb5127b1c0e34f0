"""Writes a screening's picks as the text of a formula file, which the screened config can `include`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from pathlib import Path

import yaml

from kunbatch.commands.screen.holdout import Sample
from kunbatch.commands.screen.picks import Pick
from kunbatch.config import Config, Definition, Text
from kunbatch.errors import UserError
from kunbatch.formula.lower import is_no_post
from kunbatch.formula.parse import parse
from kunbatch.formula.terms import Form
from kunbatch.market.candidates import Candidate

# The first line of the file. It tells a later screening that the file may be replaced.
MARKER = "# Picked by kunbatch screen.\n"


def free_names(file: Path, config: Config, columns: Collection[str]) -> Iterator[str]:
    """Yield names for the picks, such as picks_1 and picks_2 for picks.yaml, that no definition or column has.

    Naming them after their file lets a config include the files of several screenings.
    """
    definitions = [*config.own, *itertools.chain.from_iterable(config.included)]
    # The definitions of the file itself are about to be replaced.
    sources = {definition.head.span.file for definition in definitions}
    replaced = {source for source in sources if Path(source).resolve() == file.resolve()}
    defined = [definition.head.value for definition in definitions if definition.head.span.file not in replaced]
    taken = {name.casefold() for name in (*defined, *columns)}
    stem = "_".join(re.findall(r"[^\W_]+", file.stem))
    if not stem[:1].isalpha():
        stem = f"pick_{stem}".rstrip("_")
    for number in itertools.count(1):
        if (name := f"{stem}_{number}").casefold() not in taken:
            yield name


def formula_file(
    config: Config,
    picks: Sequence[tuple[Candidate, Pick]],
    names: Iterator[str],
    sample: Sample,
    holdout: date | None,
) -> str:
    """Return the YAML text that defines a factor for each pick, with its sign applied and its scores described."""
    description = f"Scored against {sample.label.name} from {sample.first} to {sample.last}"
    if holdout:
        description += f", and held out from {holdout}"
    if config.overrides.params:
        description += ", with " + " ".join(f"--set {assignment}" for assignment in config.overrides.params)
    copies = {}
    factors = {}
    for (candidate, pick), name in zip(picks, names, strict=False):
        own = candidate.factor.definition if candidate.factor else None
        if own is None:
            formula = candidate.formula.value
        elif _is_a_name(own.head, config.syntax):
            # A factor's name stands for its value before `post`, whatever its syntax and its library's own functions.
            formula = candidate.name
        else:
            # Under `let`, the copy's `for` variables cannot hide a name that the config's `post` uses.
            formula = f"{name}_formula"
            copies[formula] = {"formula": own.formula.value, **_context(own, config)}
        factors[name] = _signed_factor(formula, pick.sign, own, config) | {"description": _describe(pick)}
    keys: dict[str, object] = {"description": description, "syntax": config.syntax}
    if copies:
        keys["let"] = copies
    keys["factors"] = factors
    return MARKER + yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, width=math.inf)


def _signed_factor(formula: str, sign: int, own: Definition | None, config: Config) -> dict[str, object]:
    """Return the keys of a factor whose value is the formula's value, after its `post`, times the sign.

    `own` is the definition of the config's factor that the formula stands for, if it stands for one.
    """
    keys: dict[str, object] = {"formula": formula}
    post = config.settings.post
    if own and own.post:
        post = own.post
        keys["post"] = post.value
        if not is_no_post(post):
            keys |= _context(own, config)
    if sign < 0 and post and not is_no_post(post):
        # The sign must go outside the post, because one such as abs(x) or max(x, 0) would not pass it on.
        keys["post"] = f"-({post.value.strip()})"
    elif sign < 0:
        keys["formula"] = f"-({formula})"
    return keys


def _context(own: Definition, config: Config) -> dict[str, object]:
    """Return the `for` that gives text copied from this definition its meaning. Refuse text in another syntax."""
    if own.syntax != config.syntax:
        message = f"--emit cannot copy {own.head.value!r} from `syntax: {own.syntax}` to `syntax: {config.syntax}`"
        hint = "give the factor a name of letters, digits and _, and write its `post` into its formula"
        raise UserError(message, at=own.head.span, hint=hint)
    return {"for": {variable: [text.value] for variable, text in own.bindings.items()}} if own.bindings else {}


def _is_a_name(head: Text, syntax: str) -> bool:
    """Return whether a formula can refer to the factor with this head. Any text may name a factor, as mom_0.5 does."""
    try:
        term = parse(head, syntax)
    except UserError:
        return False
    return term.form is Form.NAME and term.text == head.value


def _describe(pick: Pick) -> str:
    text = f"rank IC {pick.rank_ic:.4f} (t {pick.rank_ic_t:.2f}) in sample"
    if not math.isnan(pick.holdout_rank_ic):
        text += f", {pick.holdout_rank_ic:.4f}"
        if not math.isnan(pick.holdout_rank_ic_t):
            text += f" (t {pick.holdout_rank_ic_t:.2f})"
        text += " held out"
    return text
