from concurrent.futures import Future
from threading import Event
from types import SimpleNamespace

import pytest
from helpers import one_symbol

from kunbatch import memory
from kunbatch.errors import UserError
from kunbatch.stream import read_ahead, stream


def test_reading_and_writing_overlap_computing_and_few_chunks_are_held():
    read = [Event() for _ in range(11)]
    unwritten, held = set(), []

    def chunks():
        for number in range(10):
            read[number].set()
            yield SimpleNamespace(start=number, rows=1, bars=3)
        read[10].set()

    def compute(chunk):
        assert read[chunk.start + 1].wait(60)
        assert not any(event.is_set() for event in read[chunk.start + 2 :])
        held.append(len(unwritten))

    class Writing(Future):
        def result(self):
            unwritten.remove(self)
            return 2

    def write(chunk, results):
        unwritten.add(writing := Writing())
        return [writing]

    done = []
    with read_ahead(chunks()) as ahead:
        assert stream(ahead, compute, SimpleNamespace(write=write), done.append) == (30, 20)
    assert max(held) == memory.WRITES_IN_FLIGHT and sum(done) == 10


@pytest.mark.parametrize(("text", "size"), [("512MB", 512 << 20), ("1.5 GiB", 3 << 29), ("2g", 2 << 30), ("100", 100)])
def test_sizes(text, size):
    assert memory.parse_size(text) == size


@pytest.mark.parametrize("text", ["", "lots", "-1GB", "0", "1,5GB"])
def test_what_is_not_a_size(text):
    with pytest.raises(UserError, match="not a size"):
        memory.parse_size(text)


def test_a_chunk_is_the_largest_that_fits_the_budget(project):
    needs = memory.footprint(project.config(include="alpha158").formulas().plan, 5000, 2520, 0)
    rows = memory.chunk_rows(needs, 2520, asked=None, budget=1 << 30, default=0)
    assert needs.of(rows) <= 1 << 30 < needs.of(rows + 1)


def test_by_default_a_far_label_at_most_doubles_the_work(project):
    needs = memory.footprint(project.config(include="alpha101").formulas().plan, 5000, 2520, 250)
    assert memory.chunk_rows(needs, 2520, asked=None, budget=None, default=memory.DEFAULT_BUDGET) == 250


def test_too_little_memory_says_how_much_is_enough(project):
    project.bars(one_symbol(x=[1, 2]))
    message = project.config(factors=["ts_sum(x, 50)"]).refusal("--memory", "1KB")
    assert len(project.run("--memory", message.partition("at least ")[2].partition(",")[0])) == 2
