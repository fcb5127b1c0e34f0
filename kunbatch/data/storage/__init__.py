"""Finds and reads input files, on disk and in object stores. A new input format is added here, beside parquet_file.py.

Parquet is the only file format so far, and there is no registry of formats. Another format needs four changes:

1. file_names.py: `is_parquet` decides which files of a folder are input. It must accept the new files too.
2. file_footers.py: read the schema and the row counts of such a file into a `Footer`.
3. A new module: subclass `InputFile` and `RowGroupRun` of parquet_file.py, and override `group_runs` and
   `_stored_batches` to yield Arrow batches. dataset/memory_table.py does this for a table in memory, and is the example
   to follow. `Layouts.file` in layouts.py must then create the subclass.
4. file_batches.py: small files are read together by Arrow's Parquet reader. `_batching_key` must keep the new files
   out of such batches.

The file of `input.calendar` is read separately, as Parquet, by keys/trading_days.py.
"""
