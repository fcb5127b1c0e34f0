"""The passes that `plan.make_plan` runs over the graph: simplification, copy insertion and fusion into kernels."""
