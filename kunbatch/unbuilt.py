"""Names that are reserved for features this release lacks. They are refused by name, never ignored."""

from kunbatch.errors import UserError


def refusal(feature: str) -> UserError:
    return UserError(
        f"{feature} is not supported by this release",
        hint="leave it out; `kunbatch ops` and `kunbatch --help` list what there is",
    )
