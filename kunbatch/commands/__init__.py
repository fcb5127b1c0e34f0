"""The commands' work, apart from validate/ and report/. `cli.py` parses the arguments and `display.py` prints."""
