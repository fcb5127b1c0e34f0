"""The work that each command does, in a module of its own. `cli.py` parses the arguments and `display.py` prints."""
