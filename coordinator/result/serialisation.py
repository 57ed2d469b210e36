"""Serialisation of a result to and from result.json."""

import dataclasses
import json
from typing import Any, TypeVar

import msgspec
import numpy as np

from duobayes.coordinator.result_data import Privacy, ResultData
from duobayes.core.errors import InputError
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.search.queries import Move, MoveKind
from duobayes.core.network.formats.result_json import (
    FORMAT_VERSION,
    StoredNetwork,
    make_corrupt_result_error,
)
from duobayes.core.network.formats.safe_names import compute_safe_names

_ResultT = TypeVar("_ResultT", bound=ResultData)


class _StoredMove(msgspec.Struct):
    kind: MoveKind
    parent: str
    child: str


_STORED_TYPES: dict[str, Any] = {
    "settings": dict[str, Any],
    "moves": list[_StoredMove],
    "privacy": Privacy | None,
}
_REQUIRED_SINCE_FORMAT_1 = ("owners", "warnings", "changes", "never_together")


def _describe_stored_field(field: dataclasses.Field[Any]) -> tuple[str, Any, Any]:
    """Return the name, type and default with which `field` of `ResultData` is read."""
    is_required = field.name in _REQUIRED_SINCE_FORMAT_1 or (
        field.default is field.default_factory is dataclasses.MISSING
    )
    default = msgspec.NODEFAULT if is_required else msgspec.UNSET
    return field.name, _STORED_TYPES.get(field.name, field.type), default


_StoredResult: Any = msgspec.defstruct(
    "_StoredResult",
    [
        _describe_stored_field(field)
        for field in dataclasses.fields(ResultData)
        if field.name not in StoredNetwork.__struct_fields__
    ],
    bases=(StoredNetwork,),
    kw_only=True,
)


def to_json(result: ResultData) -> str:
    export_names = compute_safe_names(result.network) if result.counts else {}
    document = {
        "format": FORMAT_VERSION,
        **{field.name: getattr(result, field.name) for field in dataclasses.fields(ResultData)},
        "settings": result.settings.to_dict(),
        "moves": [move._asdict() for move in result.moves],
        "safe_names": {name: export_name._asdict() for name, export_name in export_names.items()},
    }
    fields = ",\n".join(
        f'  "{key}": {_format_json_value(value)}' for key, value in document.items()
    )
    return f"{{\n{fields}\n}}\n"


def _format_json_value(value: object) -> str:
    """Encode `value` with one top-level entry per line; full indentation has a line per count."""
    value, encode = msgspec.to_builtins(value, enc_hook=np.ndarray.tolist), json.dumps
    if isinstance(value, dict) and value:
        lines = (f"    {encode(key)}: {encode(entry)}" for key, entry in value.items())
        return "{\n" + ",\n".join(lines) + "\n  }"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(f"    {encode(entry)}" for entry in value) + "\n  ]"
    return encode(value)


def from_json(text: str, result_type: type[_ResultT]) -> _ResultT:
    stored = _StoredResult.from_json(text)
    fields = {k: v for k, v in msgspec.structs.asdict(stored).items() if v is not msgspec.UNSET}
    fields["moves"] = [Move(move.kind, move.parent, move.child) for move in stored.moves]
    try:
        plan = fields["settings"] = Plan.from_stored(stored.settings)
        # Format 1 had only Laplace noise on the counts, for which δ is 0.
        fields["privacy"] = fields.get("privacy") or Privacy(
            "exact", plan.epsilon, plan.epsilon and 0.0
        )
        result = result_type(**fields)
        variables = result.network.parents
        if result.owners and result.owners.keys() != variables.keys():
            raise InputError('"owners" does not list the variables')
        pairs = [{a, b} & variables.keys() for a, b, *_ in result.strength]
        if any(len(pair) < 2 for pair in pairs):
            raise InputError('"strength" has an edge that does not join two of the variables')
    except InputError as error:
        raise make_corrupt_result_error(str(error)) from None
    return result
