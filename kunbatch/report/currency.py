"""Whether the written output is from the config as it stands, which says how far its labels reach."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kunbatch.config import Config, Role
from kunbatch.errors import Problems, UserError, listing, some_of
from kunbatch.formula.resolve import Program, resolve
from kunbatch.job import Formulas
from kunbatch.provenance import provenance
from kunbatch.report.stored import RUN_FIRST, Written
from kunbatch.state.fingerprint import formulas_fingerprint, settings_fingerprint
from kunbatch.state.manifest import load_manifest
from kunbatch.state.store import Store

_DEFINITIONS = ("params", "let", "factors", "labels")
# A footer's keys that go into the graph, and those that the state knows by themselves.
_FORMULA_KEYS, _OTHER_KEYS = ("syntax", "coverage", "universe", "post", "where"), ("precision", "gaps", "columns")
_HINT = f"{RUN_FIRST}, or give the --set that it was run with"


def check_current(formulas: Formulas, written: Written) -> list[str]:
    """Gives warnings. Other factors than the config's can be scored as they are. Other labels would get a wrong t."""
    config, program, folder = formulas.config, formulas.program, written.output.folder
    labels, now = written.names("labels"), [each.name for each in program.labels]
    if not labels:
        add = "add one, such as `labels: {next_day: 'lead(close, 2) / lead(close, 1) - 1'}`, and run the config again"
        raise UserError(f"{folder} has no label to score the factors against", hint=RUN_FIRST if now else add)
    if not written.names("factors"):
        raise UserError(f"{folder} has labels, but no factor to score", hint="add one under `factors`, and run again")
    if gone := [name for name in labels if name not in now]:
        raise UserError(f"{folder} has labels that {config.file} has not: {listing(gone)}", hint=RUN_FIRST)
    if written.footers[-1].get("every") != config.output.every:
        raise UserError(f"{folder} was written with another `output.every`", hint=RUN_FIRST)

    # A run keeps its files, and so their footers, when a formula is only worded anew. Its state knows that.
    manifest = load_manifest(Store.of(written.output))
    then = manifest.fingerprint if manifest and manifest.stamps == written.stamps else {}
    doubted = [part for part, graph in formulas_fingerprint(program).items() if then.get(part) != graph]
    is_label_doubted = any(f"label {name!r}" in doubted for name in labels)
    if is_label_doubted and _reworded(config, _labels_alone(config, labels), written, ()):
        raise UserError(f"the labels in {folder} are from other formulas than those in {config.file}", hint=_HINT)

    changed = [part for part, value in settings_fingerprint(config).items() if then and then.get(part) != value]
    if doubted:
        changed += _reworded(config, program, written, _FORMULA_KEYS + _OTHER_KEYS * (not then))
        # Without its definition, a name may now mean a column.
        known = {each.head.value for each in (*program.helpers, *(each.definition for each in program.columns))}
        changed += [repr(name) for name in _definitions(written.footers[-1]) if name not in known]
    if not changed:
        return []
    return [
        f"changed since the last run: {some_of(changed, 5)}; these scores are of what that run wrote\nhint: {_HINT}"
    ]


def _labels_alone(config: Config, names: Sequence[str]) -> Program:
    own = tuple(each for each in config.own if each.role is not Role.LABEL or each.head.value in names)
    program = resolve(replace(config, own=own, output=replace(config.output, select=())), None, Problems())
    return replace(program, labels=tuple(each for each in program.labels if each.name in names))


def _definitions(footer: Mapping[str, Any]) -> dict[str, object]:
    return {name: each for key in _DEFINITIONS for name, each in footer.get(key, {}).items()}


def _reworded(config: Config, program: Program, written: Written, keys: Sequence[str]) -> list[str]:
    """The definitions, and of these keys those, that any file's footer has in other words."""
    now, changed = json.loads(json.dumps(provenance(config, program, ""))), list[str]()
    for then in written.footers:
        earlier = _definitions(then)
        changed += [repr(name) for name, each in _definitions(now).items() if earlier.get(name) != each]
        changed += [f"`{key}`" for key in keys if now.get(key) != then.get(key)]
    return list(dict.fromkeys(changed))
