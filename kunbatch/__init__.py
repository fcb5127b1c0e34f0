"""Windowed factors from Parquet to Parquet. The command line is the public interface; these modules are internal."""

__version__ = "0.1.0"
