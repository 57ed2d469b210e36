"""A holder's settings for reading one column."""

import dataclasses
import datetime
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from duobayes.core.errors import InputError
from duobayes.core.limits import MAX_STATES
from duobayes.core.validation import (
    check_field_names,
    check_fields,
    make_invalid_value_error,
    prefix_input_errors,
)

# The bins and the state "missing" must fit within the limit.
_EDGES = f"a list of 1 to {MAX_STATES - 2} rising numbers, such as [18, 65]"
_STATES = f"a list of 1 to {MAX_STATES} different labels, none of them empty"
_MAPPING = 'a table of texts, such as { M = "male" }'

_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Texts = Annotated[tuple[str, ...], Meta(description='a list of texts, such as ["a", "b"]')]
_Count = Annotated[int, Meta(ge=1, lt=1 << 31, description="a whole number, 1 or more")]

# The types that a setting applies to. The first such setting that is given implies its first type.
_APPLICABLE_TYPES = {
    "edges": ("number",),
    "decimal": ("number",),
    "date_unit": ("date",),
    "date_format": ("date",),
    "prefix": ("category",),
    "states": ("category", "date", "number"),
    "pool_below": ("category", "date"),
}
# The settings that `Encoding.declaration` sets.
DECLARATION_SETTINGS = ("type", "edges", "states", "otherwise", "pool_below")


@dataclass(frozen=True)
class ColumnSettings:
    """docs/data.md explains each setting."""

    type: Literal["auto", "category", "number", "date"] = "auto"
    edges: Annotated[
        tuple[_Finite, ...], Meta(min_length=1, max_length=MAX_STATES - 2, description=_EDGES)
    ] = ()
    states: Annotated[
        tuple[str, ...], Meta(min_length=1, max_length=MAX_STATES, description=_STATES)
    ] = ()
    otherwise: Annotated[str, Meta(description="one of the states, in quotes")] | None = None
    missing: _Texts = ()
    mapping: Annotated[dict[str, str], Meta(description=_MAPPING)] = field(
        default_factory=dict, hash=False
    )
    prefix: _Count | None = None
    date_unit: Literal["year", "quarter", "month", "day", "month_of_year", "weekday"] | None = None
    date_format: Annotated[str, Meta(description="text in quotes")] | None = None
    decimal: Literal[".", ","] | None = None
    pool_below: _Count | None = None
    former_names: _Texts = ()
    case: Literal["auto", "keep", "ignore"] = "auto"

    def __post_init__(self) -> None:
        for key in ("states", "otherwise", "missing", "mapping", "date_format", "former_names"):
            object.__setattr__(self, key, _to_cell_texts(getattr(self, key)))
        if isinstance(self.mapping, dict) and not all(type(old) is str for old in self.mapping):
            raise make_invalid_value_error("mapping", self.mapping, _MAPPING)
        check_fields(self)
        if list(self.edges) != sorted(set(self.edges)):
            raise make_invalid_value_error("edges", list(self.edges), _EDGES)
        if len(set(self.states) - {""}) < len(self.states):
            raise make_invalid_value_error("states", list(self.states), _STATES)
        column_type = self.implied_type
        for key in self.to_dict():
            if key in _APPLICABLE_TYPES and column_type not in _APPLICABLE_TYPES[key]:
                raise InputError(
                    f"{key} does not apply to a {column_type} column; remove a setting"
                )
        if column_type == "date" and not self.date_unit:
            raise InputError('a date needs a unit, such as date_unit = "year"')
        if self.states and (self.pool_below or self.edges):
            conflicting_key = "edges" if self.edges else "pool_below"
            raise InputError(
                f"states and {conflicting_key} both decide which states there are; remove one"
            )
        if self.otherwise is not None and self.otherwise not in self.states:
            raise InputError(f"otherwise must be one of the states; list {self.otherwise!r} there")

    @classmethod
    def from_dict(cls, column_name: str, table: Mapping[str, Any]) -> Self:
        with prefix_input_errors(f"column {column_name!r}"):
            check_field_names(cls, table, "setting")
            return cls(**table)

    def to_dict(self) -> dict[str, Any]:
        """The settings that differ from the defaults, as TOML and JSON hold them."""
        return {
            setting.name: list(value) if isinstance(value, tuple) else value
            for setting in dataclasses.fields(self)
            if (value := getattr(self, setting.name)) not in (setting.default, {})
        }

    def is_equivalent_to(self, other: Self) -> bool:
        """Whether `other` encodes every cell identically; `former_names` do not affect that."""
        return dataclasses.replace(self, former_names=other.former_names) == other

    @property
    def replacements(self) -> dict[str, str]:
        """The replacement of each text that `missing` or `mapping` lists."""
        return dict.fromkeys(self.missing, "") | self.mapping

    @property
    def implied_type(self) -> str:
        """`type`, or else the type that the other settings imply, or else "auto"."""
        if self.type != "auto":
            return self.type
        explicit_settings = self.to_dict()
        return next(
            (_APPLICABLE_TYPES[key][0] for key in _APPLICABLE_TYPES if key in explicit_settings),
            "auto",
        )


def parse_settings(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, ColumnSettings]:
    if not isinstance(tables, Mapping) or not all(isinstance(name, str) for name in tables):
        raise make_invalid_value_error(
            "columns", tables, "a table for each column, such as [columns.age]"
        )
    return {name: ColumnSettings.from_dict(name, table) for name, table in tables.items()}


def _to_cell_texts(value: object) -> object:
    match value:
        case [_, *_]:
            return [_to_cell_text(item) for item in value]
        case Mapping():
            return {_to_cell_text(old): _to_cell_text(new) for old, new in value.items()}
    return _to_cell_text(value)


def _to_cell_text(value: object) -> object:
    """Convert `value` to cell text: strip strings, and format numbers, booleans and dates."""
    match value:
        case bool():
            return str(value).lower()
        case str() | Integral() | datetime.date():
            return str(value).strip()
        case float():
            return "" if math.isnan(value) else str(value).removesuffix(".0")
    return value
