"""All that decides the output, apart from the bars. Each part goes by the words that tell a user it has changed."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from xxhash import xxh3_128, xxh3_128_hexdigest

from kunbatch.ir import Node, topological
from kunbatch.job import Job

_PACKAGE = Path(__file__).parent.parent


@cache
def release() -> str:
    """By the code itself, so that no one has to remember which change alters a value. Libraries are in the graph."""
    digest = xxh3_128()
    for path in sorted(path for path in _PACKAGE.rglob("*") if path.suffix in (".py", ".h")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def keys_fingerprint(job: Job) -> str:
    """What decides the times and symbols that a file is found to hold."""
    source = job.source
    return repr([source.time, source.symbol, source.time_unit, job.config.input.symbol_from])


def fingerprint(job: Job) -> dict[str, str]:
    """Formulas count as their graphs, so comments, spacing, and the names and order of `let` do not."""
    config, program, target = job.config, job.program, job.target
    terms: dict[Node, str] = {}
    for node in topological(job.roots):
        term = node.op.name, [terms[arg] for arg in node.args], sorted(node.settings.items())
        terms[node] = xxh3_128_hexdigest(ascii(term).encode())
    settings = {
        "`precision`": config.settings.precision,
        "`gaps`": config.settings.gaps,
        "`input.columns`": sorted(job.source.aliases.values()),
        "`input.on_duplicate`": config.input.on_duplicate,
        "`output.start`": config.output.start,
        "`output.mask`": config.output.mask,
        "`output.partition`": target.partition,
        "`output.compression`": target.compression,
        "`output.where`": program.where and terms[program.where.node],
        "the key columns": keys_fingerprint(job),
        "the output's columns": [(field.name, str(field.type)) for field in target.schema],
    }
    return {
        **{name: ascii(value) for name, value in settings.items()},
        **{f"factor {each.name!r}": terms[each.node] for each in program.factors},
        **{f"label {each.name!r}": terms[each.node] for each in program.labels},
    }
