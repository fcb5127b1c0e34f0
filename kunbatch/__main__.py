"""Runs the command line for `python -m kunbatch`."""

from kunbatch.cli import main

main()
