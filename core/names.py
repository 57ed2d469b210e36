"""Resolution of user-supplied column names against the existing ones."""

import difflib
from collections.abc import Collection

from duobayes.core.errors import InputError
from duobayes.core.text import format_names


def find_name(requested_name: str, names: Collection[str]) -> str | None:
    """Return the match for `requested_name` in `names`, ignoring case if that is unambiguous."""
    requested_name = requested_name.strip()
    if requested_name in names:
        return requested_name
    matches = [name for name in names if name.casefold() == requested_name.casefold()]
    if len(matches) > 1:
        raise InputError(
            f"{requested_name!r} could mean {format_names(matches)}; give its exact case"
        )
    return matches[0] if matches else None


def require_name(requested_name: str, names: Collection[str], location: str) -> str:
    """Like `find_name`, but raise an InputError that names `location` if there is no match."""
    match = find_name(requested_name, names)
    if match is not None:
        return match
    close_matches = difflib.get_close_matches(requested_name, names, n=1)
    hint = (
        f"did you mean {close_matches[0]!r}?"
        if close_matches
        else f"the columns are {format_names(names)}"
    )
    raise InputError(f"there is no column {requested_name!r} {location}; {hint}")
