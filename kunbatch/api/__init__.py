"""The Python interface: kunbatch's `run`, `report`, `compute`, `Market`, `Live` and `AlphaGenCalculator`.

Nothing here prints, exits or changes a setting of the process. Each function imports the rest of kunbatch only when it
is called, because the command line loads this package too and must start quickly.
"""
