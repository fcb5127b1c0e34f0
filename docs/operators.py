"""Prints the manual's page operators.md, generated from the operators' declarations."""

from textwrap import fill

from kunbatch.commands.ops import HelpEntry, help_entries

_INTRODUCTION = """\
# Operators

<!-- Generated from the operators' declarations, by operators.py. -->

This page lists every operator that you can use in a formula, with its arguments and its result. For example, the factor
`rank(ts_mean(close / open, 20), by=sector)` uses three kinds of operator:

- `close / open` is [pointwise](#pointwise): it reads one row of one symbol.
- `ts_mean` is a [window](#windows): it averages that ratio over the symbol's last 20 rows.
- `rank` is a [cross-section](#cross-sections): it compares that average with those of the other symbols in the sector.

`kunbatch ops` prints the same list, and `kunbatch ops NAME` describes one operator. [Formulas](formulas.md) explains
the syntax, and [Missing values](missing.md) explains the rules that all operators share."""

# The heading and the introduction for each kind of help entry.
_SECTIONS = {
    "pointwise": (
        "Pointwise",
        "A pointwise operator reads only the current row of one symbol. A condition counts as true if it is non-zero.",
    ),
    "window": (
        "Windows",
        "A window operator reads a symbol's last n rows, including the current row. `ts_sum` and all the operators "
        "below it also accept `min_periods=`, the number of present values that the window requires. Use `lead` in "
        "[labels](sections.md#labels), and `now` and `age` in [custom reductions](formulas.md#custom-reductions). "
        "[Formulas](formulas.md#half-lives-and-regressions) explains `halflife=`, which is optional.",
    ),
    "recursive": (
        "Recursive",
        "A recursive operator keeps a state over a symbol's whole history, starting at its first bar. So if a config "
        "uses one, kunbatch must still compute the rows before `output.start`. The same is true with `gaps: skip`. "
        "Days and months are those of [the market's time zone](intraday.md#time-zones).",
    ),
    "cross-section": (
        "Cross-sections",
        "A cross-section compares the symbols that are its [members](sections.md#members) at one time. Each of these "
        "operators also accepts `by=`, to compute within groups, and `min_count=`, the number of members that a group "
        "requires. Without `by=`, all members form one group.",
    ),
    "step": (
        "Steps",
        "A step splits or filters the symbols of a [grouping](sections.md#groups), as in "
        "`rank(x, by=sector >> top(volume, 10))`.",
    ),
    "period": (
        "Reporting periods",
        "These operators read [earlier periods of a joined table](joins.md#earlier-periods), each in the latest "
        "version that was known at the bar. x is a column of a join that has `period`, or arithmetic on such columns.",
    ),
    "formula": (
        "Shorthands",
        "A shorthand stands for a formula of other operators. `kunbatch ops NAME` shows that formula.",
    ),
}


def _row(entry: HelpEntry) -> str:
    description = entry.description.replace("|", r"\|").replace("*", r"\*")
    return f"| `{entry.usage}` | {description} |"


if __name__ == "__main__":
    print(_INTRODUCTION)
    for kind, (heading, introduction) in _SECTIONS.items():
        print(
            f"\n## {heading}\n\n{fill(introduction, 120, break_on_hyphens=False)}\n\n| operator | result |\n|---|---|"
        )
        print(*(_row(entry) for entry in help_entries() if entry.kind == kind), sep="\n")
