"""Sizes past which a config is refused at once. docs/config.md states them."""

FILE_BYTES = 1 << 20
YAML_DEPTH = 16
DEFINITIONS = 10_000
TERMS = 100_000
STEPS = 100
WINDOW = 1_000_000
