"""Checks an engine, and the stored output, against the polars reference."""
