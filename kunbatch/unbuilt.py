"""Names that are reserved for features this release lacks. They are refused by name, never ignored."""

from kunbatch.errors import Place, UserError

KEYS = frozenset(
    {"joins", "checks"}
    | {f"input.{key}" for key in ("on_duplicate", "calendar", "timezone", "stamp", "session", "resample")}
    | {f"output.{key}" for key in ("every", "restate")}
)
# What those keys mean when left out, and so may be said aloud.
DEFAULTS = {"input.on_duplicate": "error", "output.restate": "all"}


def refusal(feature: str, at: Place | None = None) -> UserError:
    return UserError(
        f"{feature} is not supported by this release",
        at=at,
        hint="leave it out; `kunbatch ops` and `kunbatch --help` list what there is",
    )
