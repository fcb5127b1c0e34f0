"""Passes over the graph: exact simplification, and fusion of nodes into kernels."""
