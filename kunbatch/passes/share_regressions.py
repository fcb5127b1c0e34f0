"""Merges the regressions that differ only in y, so that a kernel prepares their other side once for several."""

from __future__ import annotations

from collections.abc import Sequence

from kunbatch.ir.specs import Kind
from kunbatch.ops.cross_section import neutralize
from kunbatch.passes.fusion import Group, PackedKernel

# One thread block computes a merged group's regressions in turn, so a larger group would leave a short chunk too few
# jobs to fill the device.
_MAX_MERGED = 16


def is_shared_regression(group: Group) -> bool:
    """Return whether all of a group's nodes are regressions of stored series, and differ only in those series."""
    return all(node.op is neutralize and node.args[0].kind is not Kind.CONSTANT for node in group) and all(
        node.args[1:] == group[0].args[1:] and node.min_count == group[0].min_count for node in group
    )


def share_regressions(kernels: Sequence[PackedKernel]) -> list[PackedKernel]:
    """Return the kernels, with each kernel's like regressions merged into groups."""
    return [PackedKernel(kernel.stage, _merged(kernel.groups)) for kernel in kernels]


def _merged(groups: Sequence[Group]) -> list[Group]:
    merged: list[Group] = []
    # For each kind of regression, the index of the group that takes the next of that kind.
    open_groups: dict[object, int] = {}
    for group in groups:
        if not is_shared_regression(group):
            merged.append(group)
            continue
        kind = group[0].args[1:], group[0].min_count
        if kind in open_groups and len(merged[open_groups[kind]]) < _MAX_MERGED:
            merged[open_groups[kind]] += group
        else:
            open_groups[kind] = len(merged)
            merged.append(group)
    return merged
