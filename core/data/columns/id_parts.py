"""The columns that make up a record's ID, each with its normalisation: `name:text`, `born:date`."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from duobayes.core.errors import InputError
from duobayes.core.validation import make_invalid_value_error

IdColumns: TypeAlias = str | Sequence[str]

EXACT = "exact"
_PART = re.compile(r"(.+):(?:(exact|text|digits|date)|date:(.*%.*))", re.S)


class IdPart(NamedTuple):
    column: str
    kind: str = EXACT
    date_format: str | None = None

    def __str__(self) -> str:
        if self.kind == EXACT and not _PART.fullmatch(self.column):
            return self.column
        return ":".join(filter(None, self))


def parse_id_parts(columns: object, setting: str = "id") -> tuple[IdPart, ...]:
    """Parse the user's ID specification `columns`. `setting` names it in error messages."""
    texts = [columns] if isinstance(columns, str) else columns
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts)):
        raise make_invalid_value_error(
            setting, columns, "the name of the column of IDs, or a list of names"
        )
    parts = tuple(map(_parse_part, texts))
    if len({part.column for part in parts}) < len(parts):
        raise InputError(f"{setting} names a column twice; name each part of the ID once")
    return parts


def get_part_kinds(parts: Sequence[IdPart]) -> tuple[str, ...]:
    return tuple(part.kind for part in parts)


def are_id_parts_compatible(first: Sequence[IdPart], second: Sequence[IdPart]) -> bool:
    """Whether `first` and `second` produce the same IDs: columns may be renamed, not reordered."""
    index_by_column = {part.column.casefold(): index for index, part in enumerate(first)}
    is_moved = (
        index_by_column.get(part.column.casefold(), n) != n for n, part in enumerate(second)
    )
    return get_part_kinds(first) == get_part_kinds(second) and (
        first == second or not any(is_moved)
    )


def _parse_part(text: str) -> IdPart:
    if part_match := _PART.fullmatch(text):
        return IdPart(part_match[1].strip(), part_match[2] or "date", part_match[3])
    return IdPart(text.strip())
