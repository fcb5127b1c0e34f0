"""Pushes the later part of a market to `kunbatch.Live`, and compares the results with a run over all of it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import assert_bit_identical, read_folder

import kunbatch


def by_time(table):
    """Return a table for each time, in order. The first column is the time."""
    times = table.column(0)
    return [table.filter(pc.equal(times, time)) for time in times.unique().sort()]


def with_column(table, name, values):
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def disturb(live, bars, earlier, later, rng):
    """Make a random push that must change nothing: a preview, or a push that is refused."""
    match rng.integers(7):
        case 0:
            live.push(with_column(bars, "close", rng.random(len(bars)) * 1e6), final=False)
        case 1:
            live.push(later.take(rng.permutation(len(later))[: 1 + rng.integers(len(later))]), final=False)
        case 2:
            strangers = [f"never listed {number}" for number in rng.permutation(200)[: len(bars)]]
            live.push(with_column(bars[: len(strangers)], "symbol", strangers), final=False)
        case 3:
            with pytest.raises(kunbatch.UserError, match="is twice"):
                live.push(pa.concat_tables([bars, bars[:1]]))
        case 4:
            with pytest.raises(kunbatch.UserError, match="not later than"):
                live.push(earlier)
        case 5:
            with pytest.raises(kunbatch.UserError, match="no column 'close'"):
                live.push(bars.drop_columns("close"))
        case 6:
            with pytest.raises(kunbatch.UserError, match="no plain decimal number"):
                live.push(with_column(bars, "close", ["n/a"] * len(bars)))


def assert_pushes_match_run(project, engine, market, stored, *, has_state=False, seed=0):
    """Store a market's first `stored` times, and push the others. Then store those too, run, and compare.

    The rows of a push are often shuffled, and previews and refused pushes come between. Return the factors.
    """
    rng = np.random.default_rng(seed)
    times = by_time(market)
    project.bars(pa.concat_tables(times[:stored]))
    if has_state:
        project.night(engine=engine)
    results = []
    with kunbatch.Live(project.file, engine=engine) as live:
        assert live.engine == engine
        for number, bars in enumerate(times[stored:], stored):
            while rng.random() < 0.3:
                disturb(live, bars, times[rng.integers(number)], times[rng.integers(number, len(times))], rng)
            if rng.random() < 0.5:
                bars = bars.take(rng.permutation(len(bars)))
            preview = live.push(bars, final=False) if rng.random() < 0.2 else None
            results.append(live.push(bars))
            assert results[-1].select([0, 1]).equals(bars.select([0, 1]))
            if preview:
                assert_bit_identical(preview, results[-1])

    project.bars(pa.concat_tables(times[stored:]), "later.parquet")
    project.night("--full", engine=engine)
    pushed = pa.concat_tables(results)
    pushed = pushed.sort_by([(name, "ascending") for name in pushed.column_names[:2]])
    written = read_folder(project.out).select(pushed.column_names)
    # The output may store the times in another type.
    written = written[len(written) - len(pushed) :].set_column(0, pushed.column_names[0], pushed.column(0))
    assert_bit_identical(pushed, written)
    return pushed
