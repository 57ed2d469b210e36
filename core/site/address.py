"""HOST:PORT addresses: validation, binding and proxy selection."""

import contextlib
import ipaddress
import os
import re
import socket
from collections.abc import Iterator

from duobayes.core.errors import InputError

_ADDRESS_PATTERN = re.compile(
    r"(?:\[(?P<ipv6>[^\]]+)\]|\w[\w.-]{0,252}):(?P<port>\d{1,5})", re.ASCII
)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.0/8", "::1")


def check_address(address: str, *, listening: bool = False) -> None:
    """Raise unless `address` is HOST:PORT. With `listening`, port 0 (ephemeral) is allowed."""
    match = _ADDRESS_PATTERN.fullmatch(address)
    if not (
        match
        and (0 if listening else 1) <= int(match["port"]) <= 65535
        and (match["ipv6"] is None or _is_ipv6(match["ipv6"]))
    ):
        raise InputError(
            f"{address!r} is not an address; write HOST:PORT, such as example.org:7001, "
            "192.0.2.1:7001 or [::1]:7001"
        )


@contextlib.contextmanager
def prevent_dual_stack(address: str) -> Iterator[str]:
    """Yield the address to bind. gRPC binds 0.0.0.0 dual-stack unless the IPv6 port is in use."""
    host, _, port = address.rpartition(":")
    with contextlib.ExitStack() as stack:
        if host == "0.0.0.0":
            # If this fails, so does gRPC's own attempt.
            with contextlib.suppress(OSError):
                ipv6_socket = socket.create_server(("::", int(port)), family=socket.AF_INET6)
                port = stack.enter_context(ipv6_socket).getsockname()[1]
        yield f"{host}:{port}"


def get_proxy_url(address: str) -> str | None:
    """Return the HTTP proxy URL for `address`, from lower- or upper-case environment variables."""
    host = address.rpartition(":")[0].strip("[].").lower()
    proxy = _get_environment_variable("grpc_proxy", "https_proxy", "http_proxy")
    no_proxy_entries = [
        *_get_environment_variable("no_grpc_proxy", "no_proxy").lower().split(","),
        *_LOOPBACK_HOSTS,
    ]
    if not proxy or any(_matches_no_proxy_entry(entry.strip(), host) for entry in no_proxy_entries):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    return proxy if proxy.startswith("http://") else None


def format_proxy_name(url: str) -> str:
    """Return `url` without its scheme and credentials."""
    return url.removeprefix("http://").rpartition("@")[2].rstrip("/")


def _get_environment_variable(*names: str) -> str:
    values = (os.environ.get(spelling) for name in names for spelling in (name, name.upper()))
    return next(filter(None, values), "")


def _matches_no_proxy_entry(entry: str, host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))


def _is_ipv6(host: str) -> bool:
    try:
        ipaddress.IPv6Address(host)
    except ValueError:
        return False
    return host.isprintable()
