"""Writes results to Parquet files, compares them with stored files, and publishes them as one change."""
