"""Mutual TLS with pinned certificates. There is no other mode."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import grpc

from duobayes.core.errors import DuobayesError, ProtocolError, RefusedError, UnavailableError
from duobayes.core.site.address import format_proxy_name, get_proxy_url
from duobayes.core.site.identity import Certificate, Identity, load_identity
from duobayes.core.site.messages import sanitize_text
from duobayes.core.site.trust import TrustEntry, TrustList
from duobayes.proto.codec import MAX_MESSAGE_BYTES

KEEPALIVE_SECONDS = 5.0
"""The ping interval on an idle connection. The ping timeout is ten times this value."""
IDLE_TIMEOUT_SECONDS = 300.0
"""How long a holder waits for a driver, or an idle peer, that still answers pings."""
WINDOW_BYTES = 2 << 20
"""The HTTP/2 window. A ping and its ack each queue behind it and a frame: 42 s at 1 Mbit/s."""

_log = logging.getLogger(__name__)


def build_grpc_options() -> list[tuple[str, int | str]]:
    """gRPC answers pings outside Python, so a long computation never looks like a dead link."""
    interval_ms = int(KEEPALIVE_SECONDS * 1000)
    return [
        ("grpc.keepalive_time_ms", interval_ms),
        ("grpc.keepalive_timeout_ms", 10 * interval_ms),
        ("grpc.http2.ping_timeout_ms", 10 * interval_ms),
        # With BDP probing, gRPC mistakes a relay's buffer for bandwidth, and fills it.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
        # Despite its name, this is also the connect timeout.
        ("grpc.min_reconnect_backoff_ms", 4 * interval_ms),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", interval_ms // 2),
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        # A second daemon on the same port must fail, not take half the calls.
        ("grpc.so_reuseport", 0),
        ("grpc.enable_retries", 0),
        # A channel must not inherit the back-off of an earlier one that failed.
        ("grpc.use_local_subchannel_pool", 1),
    ]


def open_channel(identity: Identity, remote: TrustEntry) -> grpc.Channel:
    """Open a channel that accepts only `remote`'s certificate, regardless of the host name."""
    assert remote.address is not None
    credentials = grpc.ssl_channel_credentials(
        remote.certificate.pem, identity.key_pem, identity.certificate.pem
    )
    proxy = get_proxy_url(remote.address)
    channel_options: list[tuple[str, int | str]] = [
        ("grpc.ssl_target_name_override", remote.certificate.tls_name),
        ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
    ]
    return grpc.secure_channel(
        f"dns:///{remote.address}", credentials, build_grpc_options() + channel_options
    )


def create_server_credentials(directory: Path) -> grpc.ServerCredentials:
    """Certificates are reloaded at each handshake, so trusting and renewing need no restart."""

    def load_certificates() -> tuple[Identity, bytes]:
        identity = load_identity(directory)
        # A holder's own certificate has no role, so it can call only the health service.
        trusted_pems = b"".join(
            entry.certificate.pem for entry in TrustList(directory).list_entries()
        )
        return identity, identity.certificate.pem + trusted_pems

    def build_configuration(
        identity: Identity, roots: bytes
    ) -> grpc.ServerCertificateConfiguration:
        key_pairs = [(identity.key_pem, identity.certificate.pem)]
        return grpc.ssl_server_certificate_configuration(key_pairs, roots)

    current = load_certificates()

    def fetch_configuration() -> Any:
        """Return None if unchanged: gRPC can crash if certificates change mid-handshake."""
        nonlocal current
        previous = current
        try:
            current = load_certificates()
        except DuobayesError as error:
            # Each call is checked against the trust list as well, so this grants no access.
            _log.error("%s", error)
        return None if current == previous else build_configuration(*current)

    return grpc.dynamic_ssl_server_credentials(
        build_configuration(*current), fetch_configuration, require_client_authentication=True
    )


def authenticate_caller(
    context: grpc.ServicerContext, directory: Path, roles: Sequence[str]
) -> TrustEntry:
    """Return the caller's entry in the current trust list, or raise unless it is in `roles`."""
    trust_list = TrustList(directory)
    properties = cast(Mapping[str, Sequence[bytes]], context.auth_context())
    for pem in properties.get("x509_pem_cert", ()):
        for role in roles:
            if entry := trust_list.find_entry(pem, role):
                return entry
    name = sanitize_text(b"".join(properties.get("x509_common_name", ())).decode(errors="replace"))
    raise RefusedError(
        "trust",
        f"the certificate of {name} is not trusted as {' or '.join(roles)}; "
        "ask the holder to run `duobayes trust`",
    )


def is_dropped_after_handshake(error: grpc.RpcError) -> bool:
    """In TLS 1.3 the client certificate is verified last, and gRPC sends no alert on rejection."""
    pattern = r"failed to connect.*:\d+: (Socket closed|recvmsg|sendmsg)"
    return bool(re.match(pattern, _get_status(error)[1]))


def translate_rpc_error(error: grpc.RpcError, remote: TrustEntry) -> DuobayesError:
    """Translate the `error` of a call to `remote` into a `DuobayesError` with a remedy."""
    code, details = _get_status(error)
    remote_label = remote.name + (f" at {remote.address}" if remote.address else "")
    if "CERTIFICATE_VERIFY_FAILED" in details or "Hostname Verification" in details:
        return RefusedError(
            "trust",
            remote.certificate.describe_validity_error()
            or f"the certificate shown by {remote_label} is not the one trusted here; check "
            "the address, "
            "or trust their new certificate if they have renewed it",
        )
    if code == grpc.StatusCode.UNAVAILABLE and re.search("failed to connect|resol", details):
        reason = "no TLS handshake" if "handshake" in details.lower() else details.split(": ")[-1]
        if proxy := get_proxy_url(str(remote.address)):
            remote_label += f" through the proxy {format_proxy_name(proxy)}"
            if re.search("remote host|resol", details):
                return UnavailableError(
                    f"cannot reach the proxy {format_proxy_name(proxy)} ({reason}), so "
                    f"{remote.name} was not contacted; correct https_proxy, or add "
                    f"{remote.name}'s host to no_proxy"
                )
        return UnavailableError(
            f"cannot connect to {remote_label} ({reason}); check the address and any firewall, "
            "and that `duobayes serve` runs there"
        )
    if code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNIMPLEMENTED) or "larger" in details:
        return ProtocolError(
            f"{remote_label} and this program do not understand each other: {details!r}"
        )
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return UnavailableError(f"{remote_label} is busy; try again later")
    return create_connection_lost_error(remote)


def create_rejection_error(local_certificate: Certificate, remote: TrustEntry) -> RefusedError:
    proxy = get_proxy_url(str(remote.address))
    return RefusedError(
        "trust",
        local_certificate.describe_validity_error()
        or f"{remote.name} at {remote.address} does not accept the certificate of "
        f"{local_certificate.name}"
        + (f", or the proxy {format_proxy_name(proxy)} disconnects" if proxy else "")
        + "; ask them to run `duobayes trust` on the current one, or to check that their clock is "
        f"past {local_certificate.not_before:%Y-%m-%d %H:%M} UTC",
    )


def create_connection_lost_error(remote: TrustEntry) -> UnavailableError:
    return UnavailableError(
        f"the connection to {remote.name} was lost: it has stopped, or does not answer. "
        "Start the run again when it is back"
    )


def _get_status(error: grpc.RpcError) -> tuple[grpc.StatusCode, str]:
    if isinstance(error, grpc.Call):
        return error.code(), sanitize_text(error.details() or "")
    return grpc.StatusCode.CANCELLED, ""
