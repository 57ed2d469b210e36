"""The gRPC server for holder.proto and the standard health service."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from duobayes.core.errors import UnavailableError
from duobayes.core.site.address import prevent_dual_stack
from duobayes.core.site.messages import Description, Frame, Report
from duobayes.core.site.trust import TrustEntry
from duobayes.proto import tls
from duobayes.proto.codec import RUN_ID_KEY, SERVICE_NAME, decode_message, encode_message


class IncomingCall:
    """One incoming RPC."""

    def __init__(self, directory: Path, requests: Any, context: grpc.ServicerContext) -> None:
        self._directory, self._requests, self._context = directory, requests, context
        self.run_id = str(dict(context.invocation_metadata()).get(RUN_ID_KEY))
        self.cancel = context.cancel

    def authenticate_caller(self, roles: Sequence[str]) -> TrustEntry:
        return tls.authenticate_caller(self._context, self._directory, roles)

    def iter_messages(self, type_name: str, sender: str) -> Iterator[Any]:
        """Yield the requests, decoded as `type_name`, until the caller disconnects or is lost."""
        with contextlib.suppress(grpc.RpcError):
            for request in self._requests:
                yield decode_message(type_name, request, sender)

    def add_done_callback(self, callback: Callable[[], None]) -> None:
        """Invoke `callback` when the call terminates, for any reason. It must not block."""
        if not self._context.add_callback(callback):
            callback()


class Service(Protocol):
    def handle_describe(self, call: IncomingCall) -> Description: ...

    def handle_run(self, call: IncomingCall) -> Iterator[Report]: ...

    def handle_link(self, call: IncomingCall) -> Iterator[Frame]: ...


class Server:
    def __init__(
        self, directory: Path, address: str, service: Service, max_concurrent_calls: int
    ) -> None:
        def create_handler(
            handler_factory: Any,
            handle_call: Callable[[IncomingCall], object],
            reply_type_name: str,
        ) -> Any:
            return handler_factory(
                lambda *call: handle_call(IncomingCall(directory, *call)),
                None,
                partial(encode_message, reply_type_name),
            )

        unary_factory, stream_factory = (
            grpc.unary_unary_rpc_method_handler,
            grpc.stream_stream_rpc_method_handler,
        )
        handlers = {
            "Describe": create_handler(unary_factory, service.handle_describe, "Description"),
            "Run": create_handler(stream_factory, service.handle_run, "Report"),
            "Link": create_handler(stream_factory, service.handle_link, "Frame"),
        }
        self._server = grpc.server(
            ThreadPoolExecutor(max_concurrent_calls),
            [grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)],
            options=tls.build_grpc_options(),
            maximum_concurrent_rpcs=max_concurrent_calls,
        )
        self._health = health.HealthServicer()
        self._health.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        try:
            with prevent_dual_stack(address) as bind_address:
                port = self._server.add_secure_port(
                    bind_address, tls.create_server_credentials(directory)
                )
        except RuntimeError:
            raise UnavailableError(
                f"cannot listen on {address}: the port is in use, or the address is not "
                "this machine's; stop the other program, or change `listen` in config.toml"
            ) from None
        self.address = f"{address.rpartition(':')[0]}:{port}"
        self.start_serving = self._server.start

    def stop_serving(self, grace_seconds: float) -> threading.Event:
        self._health.enter_graceful_shutdown()
        return self._server.stop(grace_seconds)
