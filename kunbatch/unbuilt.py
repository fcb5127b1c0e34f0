"""Names that are reserved for features this release lacks. They are refused by name, never ignored."""

from kunbatch.errors import Place, UserError

KEYS = frozenset(
    {"joins", "checks", "universe", "post", "labels", "syntax"}
    | {f"input.{key}" for key in ("on_duplicate", "calendar", "timezone", "stamp", "session", "resample")}
    | {f"output.{key}" for key in ("where", "every", "restate")}
    | {"gaps", "factors.post"}
)
# What those keys mean when left out, and so may be said aloud.
DEFAULTS = {
    "gaps": "missing",
    "post": "none",
    "factors.post": "none",
    "input.on_duplicate": "error",
    "output.restate": "all",
}
OPERATORS = frozenset(
    {"lead", "in_universe", "new_day", "new_month", "minute_of_day"}
    | {"ema", "cumsum", "cumprod", "cummax", "cummin", "recur", "prev", "sar", "ffill", "hold", "bars_since"}
    | {"rank", "demean", "zscore", "scale", "winsorize", "winsorize_mad", "neutralize", "bucket", "only", "top", ">>"}
    | {f"cs_{name}" for name in ("sum", "mean", "std", "min", "max", "median", "count", "quantile", "corr")}
)
LIBRARIES = frozenset({"alpha101", "alpha360", "ta"})


def refusal(feature: str, at: Place | None = None) -> UserError:
    return UserError(
        f"{feature} is not supported by this release",
        at=at,
        hint="leave it out; `kunbatch ops` and `kunbatch --help` list what there is",
    )
