"""Random formulas on ragged markets: values match the reference on every path, and depend only on the past."""

import random
import re
import shutil

import pyarrow.compute as pc
import pytest
from helpers import assert_bit_identical, compute_in_market, day, ragged_market, read_folder
from strategies import Draw, functions, library_functions, named_series

from kunbatch.commands import ops
from kunbatch.config import SYNTAXES, libraries
from kunbatch.formula.scope import prelude
from kunbatch.ir.analysis import topological
from kunbatch.ir.specs import Kind
from kunbatch.ops import INTERNAL, OPERATORS, STEPS
from kunbatch.ops.calendar import TIME_PARTS

# What each round draws from: the operators, a syntax's functions, or a library.
SOURCES = ["operators", "more-operators", *(f"{name}-syntax" for name in SYNTAXES[1:]), *libraries()]


def draw_config(source, seed):
    rng = random.Random(f"{source} {seed}")
    draw, look_ahead = Draw(rng), Draw(rng, may_lead=True)
    # Between them, the two rounds of operators take both values of both settings.
    flip = (seed + (source == "more-operators")) % 2
    keys = {
        "gaps": ["missing", "skip"][flip],
        "precision": ["float32", "float64"][(flip + seed // 2) % 2],
        "coverage": rng.choice([1, 0.5]),
    }
    let = {"open": "delay(close, 1)", "high": "close + abs(signed)", "low": "close - 1", "vwap": "close + signed"}
    let |= {"amount": "volume * close", "cap": "abs(wild)", "industry": "signed", "subindustry": "sector"}
    let |= {"index_open": "cs_mean(open)", "index_close": "cs_mean(close)"}
    let |= {"mkt": "cs_mean(signed)", "smb": "cs_std(signed)", "hml": "cs_mean(volume)"}
    if source in libraries():
        return keys | {"include": [source], "let": let, "factors": [*map(draw.function, library_functions(source))]}
    if source.endswith("-syntax"):
        syntax = source.removesuffix("-syntax")
        entries = prelude(syntax).values()
        factors = [*map(draw.function, functions(entries)), *(entry.name for entry in named_series(entries))]
        return keys | {"syntax": syntax, "let": let, "factors": factors}
    labels = [
        look_ahead.operator(OPERATORS["lead"]),
        "ema(rank(lead(close, 2)), 3)",
        *(look_ahead.formula(4) for _ in range(6)),
    ]
    universe = {"universe": rng.choice(["volume > 3e5", "sector >> top(close, 7)"])} if flip else {}
    return keys | universe | {"factors": draw.every_operator(), "labels": {f"l{k}": v for k, v in enumerate(labels)}}


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_random_formulas(project, engine, source, seed):
    rng, keys = random.Random(f"market {source} {seed}"), draw_config(source, seed)
    market = ragged_market(90, rng.choice([11, 33, 18] if seed < 2 else [1, 2, 11, 33, 70]), rng.randrange(1000))
    project.bars(market)
    project.config(**keys).validate(engine, "--chunk-rows", 70, status=0)
    whole = project.run("--threads", 1, engine=engine)
    assert_bit_identical(project.run("--chunk-rows", rng.randint(1, 30), "--threads", 3, engine=engine), whole)

    # The precompiled operators give the same values as the fused kernels.
    assert_bit_identical(compute_in_market(project, engine), whole)

    # Nightly runs produce the same output. The last one starts from a checkpoint.
    shutil.rmtree(project.out)
    nights = [project.night("--until", day(row), engine=engine) for row in (20, 84, 89)]
    assert nights[-1]["rows_computed"] < len(market)
    assert_bit_identical(read_folder(project.out), whole)

    # Early values do not depend on later rows, on symbols that list later, or on which factors are selected.
    early = pc.field("date") < day(60)
    project.bars(market.filter(early))
    project.bars(ragged_market(75, 40, seed).filter(~early), "later.parquet")
    some = [name for name in whole.column_names[2:] if name not in keys.get("labels", ())][::5]
    project.config(**keys | {"labels": {}, "output": {"select": some}})
    assert_bit_identical(project.run("--full", engine=engine).filter(early), whole.filter(early))


def test_every_operator_has_a_reference_and_a_description():
    assert not [
        op for op in (*OPERATORS.values(), *STEPS.values(), *INTERNAL.values()) if not (op.reference and op.doc)
    ]


def test_the_random_formulas_cover_all_that_ops_lists(project):
    """Check names in the formulas' text, and operators in the graph, which also covers the internal operators."""
    computed, words = set(), {}
    for source in SOURCES:
        program = project.config(**draw_config(source, 0)).program()
        computed |= {node.op for node in topological(program.roots)}
        results = program.formulas.results
        texts = [result.definition.formula.value for result in results if not result.definition.built_in]
        words[source] = {*re.findall(r"\w+|>>", " ".join(texts)), *(result.name for result in results)}
        words[source] |= {helper.head.value for helper in program.formulas.helpers}

    with_nodes = {op for op in (*OPERATORS.values(), *INTERNAL.values()) if op.kind not in (Kind.STEP, Kind.PERIOD)}
    # Without an input, no column is known to be the time.
    assert with_nodes - computed == set(TIME_PARTS)
    for entry in ops.help_entries():
        if entry.kind in ("library", "syntax"):
            members = [member for member in ops.members(entry.name) if ": _refuse(" not in member.details[0]]
            assert members and {member.name for member in members} - words[entry.name] == set()
        elif entry.name not in OPERATORS:
            assert entry.name in words["operators"]
