"""Conversion between bytes and plain messages, which have the names and fields of holder.proto.

A repeated `Column` maps to a dict, and `Names` to a tuple. The oneof wrappers `Instruction` and
`Report` map to the message that they contain.
"""

from collections.abc import Mapping
from typing import Any, get_args

from google.protobuf.message import DecodeError

from duobayes.core.errors import ProtocolError
from duobayes.core.learn.batch_descriptor import BatchDescriptor, Renumbering, StatisticsTag
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.learn.privacy.budget import PrivacyParameters
from duobayes.core.site.messages import Description, Frame, Instruction, Manifest, Report
from duobayes.proto import holder_pb2 as pb

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["Holder"].full_name
RUN_ID_KEY = "run-id"

MAX_MESSAGE_BYTES = 64 << 20
MAX_REQUEST_BYTES = 8 << 20
"""The largest message that a holder decodes. Decoding can need forty times its size in memory."""

_OTHER_MESSAGE_TYPES = (
    Description,
    Frame,
    Manifest,
    BatchDescriptor,
    StatisticsTag,
    Renumbering,
    BatchMetadata,
    PrivacyParameters,
)
_PLAIN_TYPES_BY_NAME = {
    message_type.__name__: message_type
    for message_type in (*get_args(Instruction | Report), *_OTHER_MESSAGE_TYPES)
}


def encode_message(type_name: str, message: object) -> bytes:
    protobuf_type = getattr(pb, type_name)
    encoded: bytes = protobuf_type(
        **_to_protobuf_fields(protobuf_type.DESCRIPTOR, message)
    ).SerializeToString()
    return encoded


def decode_message(type_name: str, data: bytes, sender: str) -> Any:
    if len(data) > (MAX_MESSAGE_BYTES if type_name == "Report" else MAX_REQUEST_BYTES):
        raise ProtocolError(f"{sender} sent a message that is too long")
    try:
        message = getattr(pb, type_name).FromString(data)
    except DecodeError:
        raise ProtocolError(f"{sender} sent a message that cannot be decoded") from None
    if not message.DESCRIPTOR.oneofs:
        return _to_plain_message(message)
    if (oneof_field := message.WhichOneof("kind")) is None:
        raise ProtocolError(f"{sender} sent a message of no known kind")
    return _to_plain_message(getattr(message, oneof_field))


def _to_protobuf_fields(descriptor: Any, message: Any) -> dict[str, Any]:
    if descriptor.oneofs:
        type_name = type(message).__name__
        values = {f.name: message for f in descriptor.fields if f.message_type.name == type_name}
    elif descriptor.name == "Names":
        values = {descriptor.fields[0].name: message}
    else:
        values = {field.name: getattr(message, field.name) for field in descriptor.fields}
    return {
        name: _to_protobuf_value(descriptor.fields_by_name[name], value)
        for name, value in values.items()
    }


def _to_protobuf_value(field: Any, value: Any) -> Any:
    descriptor = field.message_type
    if descriptor is None or value is None:
        return value
    if descriptor.name == "Column":
        return [{"name": name, "states": states} for name, states in value.items()]
    if isinstance(value, Mapping):
        return {
            key: _to_protobuf_value(descriptor.fields_by_name["value"], value[key]) for key in value
        }
    return (
        [_to_protobuf_fields(descriptor, element) for element in value]
        if field.is_repeated
        else _to_protobuf_fields(descriptor, value)
    )


def _to_plain_message(message: Any) -> Any:
    descriptor = message.DESCRIPTOR
    if descriptor.name == "Names":
        return tuple(getattr(message, descriptor.fields[0].name))
    present_fields = (
        f for f in descriptor.fields if not f.has_presence or message.HasField(f.name)
    )
    return _PLAIN_TYPES_BY_NAME[descriptor.name](
        **{f.name: _to_plain_value(f, getattr(message, f.name)) for f in present_fields}
    )


def _to_plain_value(field: Any, value: Any) -> Any:
    descriptor = field.message_type
    if descriptor is None:
        return tuple(value) if field.is_repeated else value
    if descriptor.name == "Column":
        return {column.name: column.states for column in value}
    if isinstance(value, Mapping):
        return {
            key: _to_plain_value(descriptor.fields_by_name["value"], value[key]) for key in value
        }
    return tuple(map(_to_plain_message, value)) if field.is_repeated else _to_plain_message(value)
