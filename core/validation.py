"""Validation of user input against the annotations of a frozen dataclass.

A field is a `Literal` or a tuple of them, or is `Annotated` with a `msgspec.Meta` whose description
completes the sentence "it must be".
"""

import contextlib
import dataclasses
import json
import os
from collections.abc import Collection, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from duobayes.core.errors import InputError
from duobayes.core.text import format_names

BooleanFlag = Annotated[bool, msgspec.Meta(description="true or false")]


def make_integer_constraint(min_value: int, max_value: int) -> msgspec.Meta:
    return msgspec.Meta(
        ge=min_value, le=max_value, description=f"a whole number from {min_value} to {max_value}"
    )


def check_field_names(
    dataclass_type: type[Any], table: object, field_noun: str, excluded_fields: Collection[str] = ()
) -> None:
    """Raise if `table` has a key that is no field of `dataclass_type`, or lacks a required one."""
    if not isinstance(table, Mapping):
        raise make_invalid_value_error(f"the {field_noun}s", table, "a table")
    fields = {
        field.name: field
        for field in dataclasses.fields(dataclass_type)
        if field.name not in excluded_fields
    }
    if unknown_names := [name for name in table if name not in fields]:
        raise InputError(
            f"unknown {field_noun} {format_names(unknown_names)}; the {field_noun}s are "
            f"{format_names(fields)}"
        )
    for name, field in fields.items():
        if name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{name} is missing; set it to {_describe_annotation(field.type)}")


def check_fields(instance: Any, excluded_fields: Collection[str] = ()) -> None:
    """Validate the fields of `instance` and convert them to their annotated types.

    For use in `__post_init__`. Lists become tuples and integers become floats, where annotated so.
    """
    for field in dataclasses.fields(instance):
        if (
            value := getattr(instance, field.name)
        ) is not field.default and field.name not in excluded_fields:
            object.__setattr__(instance, field.name, convert_value(field.name, value, field.type))


def convert_value(name: str, value: object, annotation: Any) -> Any:
    try:
        # The JSON round trip rejects sets, which msgspec would accept as lists in arbitrary order.
        return msgspec.convert(json.loads(json.dumps(value)), annotation)
    except (TypeError, ValueError, msgspec.ValidationError):
        raise make_invalid_value_error(name, value, _describe_annotation(annotation)) from None


def to_path(name: str, value: object) -> Path:
    with contextlib.suppress(TypeError):
        if isinstance(value, str | os.PathLike) and "\0" not in (text := os.fsdecode(value)):
            return Path(text)
    raise make_invalid_value_error(name, value, "a path")


def check_flags(**flags: object) -> None:
    """Reject non-boolean `flags`, since a string such as "no" would be truthy."""
    for name, value in flags.items():
        if not isinstance(value, Hashable) or value not in (True, False, None):
            raise make_invalid_value_error(name, value, "True or False")


def check_callback(name: str, value: object) -> None:
    if not callable(value):
        raise make_invalid_value_error(name, value, "a function, such as print")


def make_invalid_value_error(name: str, value: object, expected: str) -> InputError:
    return InputError(f"{name} must be {expected}, not {value!r:.200}")


@contextlib.contextmanager
def prefix_input_errors(location: object) -> Iterator[None]:
    """Prefix the message of an InputError raised in the block with `location`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def _describe_annotation(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return f"one of {format_names(get_args(annotation))}"
    first, *_, last = get_args(annotation)
    if get_origin(annotation) is tuple:
        return f"a list drawn from {format_names(get_args(first))}"
    return str(last.description) if isinstance(last, msgspec.Meta) else _describe_annotation(first)
