"""Reads a YAML config into frozen dataclasses. Each text value keeps its position in the file, for error messages."""

from kunbatch.config.definitions import SYNTAXES, Definition, Role, libraries, read_library, read_prelude
from kunbatch.config.load import Config, ConfigSource, Overrides, load_config
from kunbatch.config.paths import Url
from kunbatch.config.yaml_nodes import Text

__all__ = [
    "SYNTAXES",
    "Config",
    "ConfigSource",
    "Definition",
    "Overrides",
    "Role",
    "Text",
    "Url",
    "libraries",
    "load_config",
    "read_library",
    "read_prelude",
]
