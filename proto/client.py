"""The gRPC client for holder.proto. Its calls raise only `DuobayesError`.

Messages arrive as bytes and are decoded here, not by gRPC. So their size is checked first, and
one that cannot be decoded is not mistaken for a lost connection.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse

from duobayes.core.errors import DuobayesError
from duobayes.core.site.identity import Identity
from duobayes.core.site.messages import Description, Frame, Instruction, Report
from duobayes.core.site.trust import TrustEntry
from duobayes.proto import tls
from duobayes.proto.codec import RUN_ID_KEY, SERVICE_NAME, decode_message, encode_message

_HEALTH_CHECK_METHOD = "/grpc.health.v1.Health/Check"
_UNARY_TIMEOUT_SECONDS = 15


class HolderConnection:
    """A channel to a holder's daemon. Closing it, from any thread, cancels pending calls."""

    def __init__(self, identity: Identity, holder: TrustEntry) -> None:
        self._identity = identity
        self._holder = holder
        self._channel = tls.open_channel(identity, holder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def fetch_description(self) -> Description:
        reply = self._call_method(f"/{SERVICE_NAME}/Describe")
        description: Description = decode_message("Description", reply, self._holder.name)
        return description

    def is_serving(self) -> bool:
        """Whether the standard gRPC health service reports SERVING."""
        reply = HealthCheckResponse.FromString(self._call_method(_HEALTH_CHECK_METHOD))
        return bool(reply.status == HealthCheckResponse.SERVING)

    def open_run_stream(self, instructions: Iterator[Instruction]) -> Iterator[Report]:
        call = self._channel.stream_stream(
            f"/{SERVICE_NAME}/Run", partial(encode_message, "Instruction"), bytes
        )
        return self._decode_replies("Report", call(instructions))

    def open_link_stream(self, frames: Iterator[Frame], run_id: str) -> Iterator[Frame]:
        call = self._channel.stream_stream(
            f"/{SERVICE_NAME}/Link", partial(encode_message, "Frame"), bytes
        )
        return self._decode_replies("Frame", call(frames, metadata=((RUN_ID_KEY, run_id),)))

    def _call_method(self, method: str) -> bytes:
        try:
            return _call_unary(self._channel, method)
        except grpc.RpcError as error:
            raise self._translate_error(error) from None

    def _decode_replies(self, type_name: str, replies: Iterator[bytes]) -> Iterator[Any]:
        try:
            for reply in replies:
                yield decode_message(type_name, reply, self._holder.name)
        except grpc.RpcError as error:
            raise self._translate_error(error) from None

    def _translate_error(self, error: grpc.RpcError) -> DuobayesError:
        # A daemon rejects a certificate by closing the connection, which a kill at that moment
        # also does. Only a running daemon does it again on a retry.
        if tls.is_dropped_after_handshake(error) and self._is_dropped_on_retry():
            return tls.create_rejection_error(self._identity.certificate, self._holder)
        return tls.translate_rpc_error(error, self._holder)

    def _is_dropped_on_retry(self) -> bool:
        try:
            with tls.open_channel(self._identity, self._holder) as channel:
                _call_unary(channel, _HEALTH_CHECK_METHOD)
        except grpc.RpcError as error:
            return tls.is_dropped_after_handshake(error)
        return False


def _call_unary(channel: grpc.Channel, method: str) -> bytes:
    """Call the unary `method` with an empty request."""
    call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
    return call(b"", timeout=_UNARY_TIMEOUT_SECONDS)
