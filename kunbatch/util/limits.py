"""The size limits above which a config or an input is refused at once. docs/config.md lists them for users."""

# The size in bytes of a config file or an included file.
FILE_BYTES = 1 << 20
# The depth of YAML nesting, and of `<<` merges inside other merges.
YAML_DEPTH = 16
# The length of the text that a file's YAML aliases expand to.
ALIAS_CHARACTERS = 4_000_000
INCLUDES = 1_000
JOINS = 100
# The number of definitions in a file, and the total length of their names, after expanding every `for`.
DEFINITIONS = 10_000
NAME_CHARACTERS = 4_000_000
# The number of terms in all formulas, after expanding every function call and `for`.
TERMS = 100_000
# The depth of nested brackets in a formula.
FORMULA_DEPTH = 100_000
# The number of steps in a grouping chain.
STEPS = 100
# A window length, a lag or a count.
WINDOW = 1_000_000
# The number of reporting periods that a formula reads back, and the terms that one call over periods expands to.
PERIODS = 600
PERIOD_TERMS = 10_000
SYMBOLS = 2_000_000
REPORT_GROUPS = 1_000
