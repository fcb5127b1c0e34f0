"""Whether the written output is from the config as it stands, which says how far its labels reach."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kunbatch.errors import Problems, UserError, listing
from kunbatch.formula.resolve import Program, resolve
from kunbatch.job import Formulas
from kunbatch.provenance import provenance
from kunbatch.report.stored import RUN_FIRST, Written
from kunbatch.session import Reporter
from kunbatch.state.fingerprint import formulas_fingerprint
from kunbatch.state.manifest import load_manifest
from kunbatch.state.store import Store

_DEFINITIONS = ("params", "let", "factors", "labels")
_HINT = f"{RUN_FIRST}, or give the --set that it was run with"


def check_current(formulas: Formulas, written: Written, reporter: Reporter) -> None:
    """Other factors than the config's can be scored as they are. Other labels would get a wrong t."""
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
    manifest = load_manifest(Store(written.output.state, written.output.staging))
    then = manifest.fingerprint if manifest and manifest.stamps == written.stamps else {}
    doubted = [part for part, graph in formulas_fingerprint(program).items() if then.get(part) != graph]
    if any(f"label {name!r}" in doubted for name in labels):
        unselected = replace(config, output=replace(config.output, select=()))
        if not _is_worded_alike(formulas, resolve(unselected, None, Problems()), written, labels_only=True):
            raise UserError(f"the labels in {folder} are from other formulas than those in {config.file}", hint=_HINT)
    if doubted and not _is_worded_alike(formulas, program, written, labels_only=False):
        reporter.warn(
            f"{config.file} is not what {folder} was written from; this scores what is written\nhint: {_HINT}"
        )


def _is_worded_alike(formulas: Formulas, program: Program, written: Written, *, labels_only: bool) -> bool:
    def definitions(footer: Mapping[str, Any]) -> dict[str, object]:
        return {name: each for key in _DEFINITIONS for name, each in footer.get(key, {}).items()}

    if labels_only:
        program = replace(program, labels=tuple(e for e in program.labels if e.name in written.names("labels")))
    now = json.loads(json.dumps(provenance(formulas.config, program, "")))
    settings = () if labels_only else ("precision", "gaps", "coverage", "columns", "universe", "post", "where")
    return all(
        definitions(now).items() <= definitions(then).items() and all(now.get(e) == then.get(e) for e in settings)
        for then in written.footers
    )
