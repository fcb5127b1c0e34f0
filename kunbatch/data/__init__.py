"""Reads the input tables and writes the results. To add an input format, start in storage/.

The folders, in the order in which data passes through them:

- storage/ finds the input files and decodes their columns. Parquet is the only file format so far.
- keys/ converts the time and symbol columns to one form, and applies time zones and market hours.
- dataset/ treats the files as one table, and builds the grid of times and symbols.
- read/ turns the table's rows into chunks for an engine.
- write/ writes the results as Parquet files and publishes them.
"""
