"""Names that are reserved for features this release lacks. They are refused by name, never ignored."""

from kunbatch.errors import Place, UserError

KEYS = frozenset({"joins", "output.every", *(f"input.{key}" for key in ("timezone", "stamp", "session", "resample"))})


def refusal(feature: str, at: Place | None = None) -> UserError:
    return UserError(
        f"{feature} is not supported by this release",
        at=at,
        hint="leave it out; `kunbatch ops` and `kunbatch --help` list what there is",
    )
