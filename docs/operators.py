"""Prints operators.md, from the operators' declarations."""

from textwrap import fill

from kunbatch.commands.ops import HelpEntry, help_entries

_INTRODUCTION = """\
# Operators

<!-- Generated from the operators' declarations, by operators.py. -->

`kunbatch ops` prints the same list, and `kunbatch ops NAME` one entry. [Formulas](formulas.md) has the syntax, and
[Missing values](missing.md) the rules that all operators share."""

_SECTIONS = {
    "pointwise": ("Pointwise", "On one row of one symbol."),
    "window": (
        "Windows",
        "Over a symbol's last n rows, the current one included. `lead` is for [labels](sections.md#labels), "
        "and `now` and `age` for [custom reductions](formulas.md#custom-reductions). "
        "Those from `ts_sum` on take `min_periods=`.",
    ),
    "running": (
        "Running",
        "Since the symbol's first bar. They depend on the whole history, so `output.start` saves no work with one, "
        "nor does it with `gaps: skip`. Days and months are [the market's](intraday.md#time-zones).",
    ),
    "cross-section": (
        "Cross-sections",
        "Over the [members](sections.md#members) at one time. Each takes `by=` and `min_count=`.",
    ),
    "step": ("Steps", "Of a [grouping](sections.md#groups)."),
    "formula": ("Shorthands", "Each stands for a formula of the others, which `kunbatch ops NAME` shows."),
}


def _row(article: HelpEntry) -> str:
    description = article.description.replace("|", r"\|").replace("*", r"\*")
    return f"| `{article.usage}` | {description} |"


if __name__ == "__main__":
    print(_INTRODUCTION)
    for kind, (heading, about) in _SECTIONS.items():
        print(f"\n## {heading}\n\n{fill(about, 120, break_on_hyphens=False)}\n\n| operator | gives |\n|---|---|")
        print(*(_row(each) for each in help_entries() if each.kind == kind), sep="\n")
