"""The work of each command, one module for each. `cli.py` parses the arguments and `display.py` prints."""
