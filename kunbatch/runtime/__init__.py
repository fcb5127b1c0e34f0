"""Runs a plan on chunks: the Engine and Executor protocols, the kernel cache, and the polars engine."""
