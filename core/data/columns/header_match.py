"""Matching a table's header to the names in a holder's settings and earlier batches."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.id_parts import IdColumns, parse_id_parts
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.data.text_table import TextTable
from duobayes.core.errors import InputError
from duobayes.core.names import find_name, require_name


class MatchedColumn(NamedTuple):
    """A column's canonical name, its settings, and its encoding in previous batches."""

    name: str
    settings: ColumnSettings
    known_encoding: Encoding | None = None


class HeaderMatch:
    """`columns` maps each name in the table's header to the column that it denotes."""

    def __init__(
        self,
        table: TextTable,
        settings: Mapping[str, ColumnSettings],
        known_encodings: Mapping[str, Encoding],
    ) -> None:
        # Maps every alias of a column to its canonical name.
        canonical_names = {name: name for name in known_encodings}
        for name, encoding in known_encodings.items():
            canonical_names = dict.fromkeys(encoding.settings.former_names, name) | canonical_names
        columns = {name: MatchedColumn(name, e.settings, e) for name, e in known_encodings.items()}
        settings_matches = _resolve_canonical_names(settings, canonical_names, "the settings")
        for current_name, column_settings in settings.items():
            former_matches = (
                _resolve_alias(alias, canonical_names) for alias in column_settings.former_names
            )
            name = settings_matches.get(current_name) or next(
                (n for n in former_matches if n and n in known_encodings), current_name
            )
            if name != current_name and name in settings:
                raise _make_alias_conflict_error(name, current_name, name)
            columns[name] = MatchedColumn(name, column_settings, known_encodings.get(name))
            for alias in (current_name, *column_settings.former_names):
                if canonical_names.setdefault(alias, name) != name:
                    raise _make_alias_conflict_error(alias, current_name, canonical_names[alias])

        header_matches = _resolve_canonical_names(
            table.names, canonical_names, f"the header of {table.origin}"
        )
        self.columns = {header: MatchedColumn(header, ColumnSettings()) for header in table.names}
        for header, name in header_matches.items():
            if name not in known_encodings and name.casefold() == header.casefold():
                columns[name] = MatchedColumn(header, columns[name].settings)
            self.columns[header] = columns[name]

        header_by_name = {name: header for header, name in header_matches.items()}
        self._headers = {alias: header_by_name.get(name) for alias, name in canonical_names.items()}
        self._headers |= {header: header for header in table.names}
        self.location = f"in {table.origin}"

    def find_headers(self, names: Collection[str]) -> set[str]:
        """Return the headers of the columns called `names`, omitting those the table lacks."""
        return {header for name in names if (header := _resolve_alias(name, self._headers))}

    def require_header(self, name: str) -> str:
        """Return the header of the column `name`, or raise `InputError` if the table lacks it."""
        return _resolve_alias(name, self._headers) or require_name(
            name, self.columns, self.location
        )


def list_candidate_headers(
    id_column: IdColumns | None,
    requested_columns: Collection[str] | None,
    settings: Mapping[str, ColumnSettings],
) -> list[str] | None:
    """List the headers, up to case, that the ID and the `requested_columns` may have.

    Return None, meaning any header, if no columns are requested.
    """
    aliases = [n for c, s in settings.items() if s.former_names for n in (c, *s.former_names)]
    ids = [part.column for part in parse_id_parts(id_column)] if id_column else []
    return [*ids, *requested_columns, *aliases] if requested_columns else None


def _make_alias_conflict_error(alias: str, first: str, second: str) -> InputError:
    return InputError(
        f"{alias!r} is a name of both {first!r} and {second!r}; remove it from former_names"
    )


def _resolve_canonical_names(
    names: Collection[str], canonical_names: Mapping[str, str], location: str
) -> dict[str, str]:
    """Map each of `names` that has a canonical name to it. Exact matches take precedence."""
    exact_matches = {canonical_names[name] for name in names if name in canonical_names}
    unmatched_aliases = {
        alias: name for alias, name in canonical_names.items() if name not in exact_matches
    }
    name_by_column: dict[str, str] = {}
    for name in names:
        column = canonical_names.get(name) or _resolve_alias(name, unmatched_aliases)
        if column is not None and name_by_column.setdefault(column, name) != name:
            raise InputError(
                f"{name_by_column[column]!r} and {name!r} in {location} are both the column "
                f"{column!r}; rename or remove one"
            )
    return {name: column for column, name in name_by_column.items()}


def _resolve_alias(name: str, aliases: Mapping[str, str | None]) -> str | None:
    """Look up `name` in `aliases`. Case variants are unambiguous if they have the same target."""
    if name in aliases:
        return aliases[name]
    folded = name.strip().casefold()
    candidates = {target: s for s, target in aliases.items() if s.casefold() == folded}
    matched_alias = find_name(name, candidates.values())
    return None if matched_alias is None else aliases[matched_alias]
