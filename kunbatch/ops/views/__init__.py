"""Polars views of windows, histories and cross-sections, in which the reference of each operator is written."""
