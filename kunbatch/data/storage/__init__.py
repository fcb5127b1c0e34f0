"""Finds and opens input files, on disk and in object stores. A new input format starts here."""
