"""A config file as frozen dataclasses that remember where each value was written."""

from kunbatch.config.definitions import Definition, Role, libraries, read_library, read_operator_formulas
from kunbatch.config.settings import Config, Overrides, load_config
from kunbatch.config.yamlfile import Text

__all__ = [
    "Config",
    "Definition",
    "Overrides",
    "Role",
    "Text",
    "libraries",
    "load_config",
    "read_library",
    "read_operator_formulas",
]
