"""Declaring an operator: its signature is checked, and each kind has a spec of its own."""

from __future__ import annotations

import pytest
from polars import Series

from kunbatch import ops
from kunbatch.ir.specs import Kind, ParameterType
from kunbatch.ops.declare import Share, cross_section, pointwise
from kunbatch.ops.group_by import Groups
from kunbatch.ops.views.cross_section import CrossSections


def test_a_declaration_takes_its_parameters_from_the_signature():
    declared = {}

    @cross_section("trim", min_count=3, into=declared)
    def trim(groups: CrossSections, x: Series, q: Share = 0.1): ...

    assert declared == {"trim": trim} and trim.kind is Kind.CROSS_SECTION
    parameters = [(parameter.name, parameter.type, parameter.default) for parameter in trim.parameters]
    assert parameters == [("x", ParameterType.SERIES, None), ("q", ParameterType.SHARE, 0.1)]
    node = Groups().apply(trim, ops.column(column="close"), q=0.2)
    assert (node.min_count, node.compile_time_arguments) == (3, {"q": 0.2})


def unknown_type(groups: CrossSections, x: Series, n: int): ...


def no_annotation(groups: CrossSections, x: Series, n): ...


def no_view(x: Series, y: Series): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unknown_type, "unknown_type: annotate the parameter 'n' with one of Series, "),
        (no_annotation, "no_annotation: annotate the parameter 'n'"),
        (no_view, "no_view: the first parameter must be the view"),
    ],
)
def test_a_wrong_signature_is_refused(function, message):
    declared = {}
    with pytest.raises(TypeError, match=message):
        cross_section("f", into=declared)(function)
    assert not declared


def test_a_pointwise_operator_has_no_view_so_its_first_parameter_is_checked_too():
    def square(x: float): ...

    with pytest.raises(TypeError, match="square: annotate the parameter 'x'"):
        pointwise("{0} * {0}")(square)
    assert "square" not in ops.OPERATORS


def test_a_cross_section_keeps_its_grouping_apart_from_its_series():
    x, y, sector = (ops.column(column=name) for name in ("x", "y", "sector"))
    groups = Groups().split(sector)
    node = groups.apply(ops.cross_section.cs_corr, x, y)
    assert (node.series, node.group_start, node.group_place) == ((x, y), groups.start, groups.place)
    assert node.is_grouped and not Groups().apply(ops.cross_section.cs_corr, x, y).is_grouped
