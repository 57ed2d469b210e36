"""A daemon's listen address, and connections through an HTTP proxy."""

import contextlib
import os
import socket

import pytest

from duobayes import DuobayesError, UnavailableError
from duobayes.core.site.address import get_proxy_url
from support.holders import edit_config
from support.operations import CHAIN_PARENTS, learn_chain
from support.relay import Relay
from support.sites import find_free_port


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6")


@needs_ipv6
@pytest.mark.parametrize(("host", "accepts_ipv6"), [("0.0.0.0", False), ("[::]", True)])
@pytest.mark.parametrize("is_fixed_port", [False, True])
def test_daemon_listens_on_reported_address(sites, host, accepts_ipv6, is_fixed_port):
    sites.stop_daemon("bob")
    edit_config(sites.root / "bob", "127.0.0.1:0", f"{host}:{find_free_port() * is_fixed_port}")
    sites.start_daemon("bob")
    listen_host, _, port = sites.addresses["bob"].rpartition(":")
    assert listen_host == host
    socket.create_connection(("127.0.0.1", port)).close()
    with contextlib.nullcontext() if accepts_ipv6 else pytest.raises(ConnectionRefusedError):
        socket.create_connection(("::1", port)).close()


class Proxy(Relay):
    """An HTTP CONNECT proxy that replies with `status` and, on 200, always relays to `target`."""

    def __init__(self, target, status=200):
        self.requests, self.status = [], status
        super().__init__(target)

    def _relay_connection(self, client):
        self.requests.append(client.recv(4096).decode())
        if self.status:
            client.sendall(b"HTTP/1.1 %d Answer\r\n\r\n" % self.status)
        super()._relay_connection(client) if self.status == 200 else client.close()


@pytest.fixture(autouse=True)
def proxy_free_environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def non_loopback_address(sites, short_connect_timeouts):
    """Bob's address, in IPv4-mapped form, so that the loopback proxy bypass does not apply."""
    address = sites.addresses["bob"].replace("127.0.0.1", "[::ffff:127.0.0.1]")
    sites.trust_site("driver", "bob", "party", address)
    sites.trust_site("alice", "bob", "peer", address)
    return address


@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY"])
def test_run_connects_through_https_proxy(sites, non_loopback_address, monkeypatch, variable):
    with Proxy(sites.addresses["bob"]) as proxy:
        monkeypatch.setenv(variable, f"http://user:secret@{proxy.address}")
        assert learn_chain(sites).parents == CHAIN_PARENTS
    assert [request.split()[:2] for request in proxy.requests] == [
        ["CONNECT", non_loopback_address]
    ] * 2
    assert "Basic dXNlcjpzZWNyZXQ=" in proxy.requests[0]


def test_unreachable_proxy_is_reported_instead_of_holder(sites, non_loopback_address, monkeypatch):
    unreachable_address = f"127.0.0.1:{find_free_port()}"
    monkeypatch.setenv("https_proxy", f"http://user:secret@{unreachable_address}")
    with pytest.raises(
        UnavailableError, match=f"^cannot reach the proxy {unreachable_address} "
    ) as exc_info:
        learn_chain(sites)
    assert "secret" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("status", "pattern"), [(407, ".*407"), (502, ".*502"), (None, "disconnects")]
)
def test_proxy_refusal_error_names_proxy_and_status(
    sites, non_loopback_address, monkeypatch, status, pattern
):
    with Proxy(None, status) as proxy:
        monkeypatch.setenv("https_proxy", f"http://{proxy.address}")
        with pytest.raises(DuobayesError, match=f"bob at .* the proxy {proxy.address} {pattern}"):
            learn_chain(sites)


@pytest.mark.parametrize(
    ("address", "no_proxy", "is_direct"),
    [
        ("bob.example:1", "", False),
        ("bob.example.:1", "", False),
        ("bob.example:1", "a.test, .Example", True),
        ("bob.example:1", "ample,b.example", False),
        ("bob:1", "*", True),
        ("192.0.2.7:1", "192.0.2.0/24", True),
        ("192.0.2.7:1", "192.0.2.8,localhost", False),
        *((f"{host}:1", "", True) for host in ("localhost", "127.0.0.2", "[::1]")),
    ],
)
def test_loopback_and_no_proxy_addresses_bypass_proxy(monkeypatch, address, no_proxy, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert get_proxy_url(address) == (None if is_direct else "http://proxy.example:3128")
