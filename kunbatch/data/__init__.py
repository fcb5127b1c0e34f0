"""Parquet in and Parquet out. Nothing here knows of formulas."""
