"""A column's codebook entry: fixed by its first file, and applied to later files."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import msgspec

from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.text import format_count, format_names

MISSING = "missing"
OTHER = "other"

# Changing one of these would give the states of earlier batches another meaning.
FIXED_SETTINGS = ("type", "edges", "prefix", "date_unit", "pool_below")

Kind = Literal["text", "codes", "number", "bins", "date"]


class UnusableColumnError(Exception):
    """A column cannot be encoded. The message gives the reason and the setting that resolves it."""


class FixedSettingError(UnusableColumnError):
    """A setting was edited that cannot change while batches with the column are stored."""


@dataclass(frozen=True)
class Encoding:
    """The mapping from one column's cells to state indices; `states` holds each index's label.

    The kind "number" has a state for each value. For "bins", state i holds the values above edge i
    − 1 up to and including edge i. "codes" are text that only looks numeric. The `decimal` mark and
    the `date_format` are those detected in a file, if no setting gives them.
    """

    name: str
    states: tuple[str, ...]
    settings: ColumnSettings = field(default_factory=ColumnSettings)
    kind: Kind = "text"
    edges: tuple[float, ...] = ()
    decimal: str | None = None
    date_format: str | None = None

    @property
    def is_declared(self) -> bool:
        """Whether the labels come from the holder's settings rather than from its records."""
        return bool(self.settings.states or self.settings.edges)

    @property
    def declaration(self) -> ColumnSettings:
        """The settings that declare exactly these states or edges."""
        settings = self.settings
        if self.kind == "bins":
            return dataclasses.replace(settings, edges=self.edges)
        return dataclasses.replace(
            settings,
            type="number" if self.kind == "number" else settings.type,
            states=settings.states or self.states,
            otherwise=OTHER if settings.pool_below and OTHER in self.states else settings.otherwise,
            pool_below=None,
        )

    @property
    def pooled_state(self) -> str | None:
        """The state of the values that have none of their own."""
        has_other = OTHER in self.states and not self.settings.states
        return OTHER if has_other else self.settings.otherwise

    @property
    def formats(self) -> dict[str, str]:
        """The detected formats, keyed by the setting that would declare each."""
        detected_formats = {"decimal": self.decimal, "date_format": self.date_format}
        return {
            setting: detected_format
            for setting, detected_format in detected_formats.items()
            if detected_format
        }

    @property
    def missing_state(self) -> int | None:
        """The index of the state for empty cells, or None if the column has none."""
        fold = str.casefold if self.settings.case == "ignore" else str
        return next((n for n, state in enumerate(self.states) if fold(state) == MISSING), None)

    def check_settings(self, new_settings: ColumnSettings) -> None:
        """Reject `new_settings` that change the states rather than only declare them."""
        old_settings, declaration = self.settings, self.declaration
        changed_keys = [
            key
            for key in FIXED_SETTINGS
            if getattr(new_settings, key) != getattr(old_settings, key)
            if getattr(new_settings, key) != getattr(declaration, key)
            or not (new_settings.states or new_settings.edges)
        ]
        if (old_settings.states and not new_settings.states) or (
            new_settings.states and self.kind == "bins"
        ):
            changed_keys.append("states")
        elif new_settings.states and declaration.otherwise:  # A value that was pooled must stay so.
            if new_settings.otherwise != declaration.otherwise:
                changed_keys.append("otherwise")
            if not set(new_settings.states) <= {MISSING, *declaration.states}:
                changed_keys.append("states")
        if changed_keys:
            raise FixedSettingError(
                f"its setting {format_names(changed_keys)} was fixed when it first arrived; "
                "restore it, or drop the batches that have the column and add them again"
            )

    def is_compatible_with(self, previous: Self) -> bool:
        """Whether every value that had a state in the `previous` encoding keeps its label."""
        pools_more = self.settings.pool_below and not set(previous.states) <= {
            *self.states,
            MISSING,
        }
        return (
            (self.kind, self.edges) == (previous.kind, previous.edges)
            and self.formats.items() <= previous.formats.items()
            and not pools_more
        )

    def format_summary(self) -> str:
        """Return a one-line, human-readable summary of the encoding."""
        if not self.states:
            return "no codebook yet"
        settings = self.settings
        description = {
            "text": "text",
            "codes": "codes",
            "number": "numbers",
            "bins": f"numbers in {'declared' if settings.edges else 'automatic'} bins",
            "date": f"dates by {settings.date_unit}",
        }[self.kind]
        if settings.prefix:
            description = f"the first {settings.prefix} characters"
        description += "".join(
            f', {setting} = "{detected_format}"'
            for setting, detected_format in self.formats.items()
        )
        if settings.case == "ignore":
            description += ", ignoring case"
        if settings.pool_below:
            description += f", rare values pooled as {OTHER!r}"
        if settings.otherwise:
            description += f", further values pooled as {settings.otherwise!r}"
        state_count_text = format_count(
            len(self.states), "declared state" if settings.states else "state"
        )
        return f"{description}; {state_count_text}: {format_names(self.states, 8)}"

    def to_dict(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if value is not None}
        return fields | {"settings": self.settings.to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return msgspec.convert(stored, cls)


def get_missing_states(
    encodings: Mapping[str, Encoding], cardinalities: Mapping[str, int]
) -> dict[str, int]:
    """Map each column to its missing state, if a batch with `cardinalities` has that state."""
    states = ((name, encodings[name].missing_state) for name in cardinalities)
    return {
        name: state for name, state in states if state is not None and state < cardinalities[name]
    }
