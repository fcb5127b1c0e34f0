"""Equal expressions are one node, and different ones are not."""

import math
import weakref

from kunbatch import ops
from kunbatch.ops import rolling


def test_attributes_that_python_calls_equal_are_told_apart():
    values = [1, 1.0, True, "1", "1.0", 0.0, -0.0]
    assert len({ops.constant(value=value) for value in values}) == len(values)


def test_nan_is_one_node_and_the_order_of_attributes_does_not_matter():
    assert ops.constant(value=math.nan) is ops.constant(value=float("nan"))
    assert ops.column(column="a", digit=1) is ops.column(digit=1, column="a")


def test_a_node_stays_interned_while_others_come_and_go():
    x = ops.column(column="x")
    kept = rolling.delay(x, n=1)
    for lag in range(2, 20_000):
        assert rolling.delay(rolling.delay(x, n=lag), n=1).args[0].attributes == {"n": lag}
    assert rolling.delay(x, n=1) is kept


def test_a_deep_graph_is_freed_with_its_root():
    node = ops.column(column="used nowhere else")
    leaf = weakref.ref(node)
    for _ in range(20_000):
        node = rolling.delay(node, n=1)
    del node
    assert leaf() is None
