"""Sizes past which a config is refused at once. docs/config.md states them."""

FILE_BYTES = 4 << 20
YAML_DEPTH = 16
DEFINITIONS = 20_000
TERMS = 500_000
WINDOW = 1_000_000
