"""The peer link: large messages, keepalive, and missing or wrong addresses."""

import hashlib
import random
import time

import pytest

from duobayes import InputError, RefusedError, UnavailableError
from duobayes.cli.diagnostics import check_site
from duobayes.core.site.trust import TrustList
from duobayes.party.server.prefetch import MAX_FRAME_BYTES
from duobayes.proto import tls
from support.interceptors import PeerInterceptor, hook_search_steps, intercept_connections
from support.marks import mark_slow
from support.operations import (
    CHAIN_PARENTS,
    learn_chain,
    learn_chain_in_plaintext,
    make_chain_sites,
)
from support.relay import Relay
from support.sites import find_free_port


def remove_peer_address(sites):
    TrustList(sites.root / "alice").remove_entry("bob")
    sites.trust_site("alice", "bob", "peer")


def test_run_over_ip_addresses_equals_plaintext_result(sites):
    assert all(address.startswith("127.0.0.1:") for address in sites.addresses.values())
    assert learn_chain(sites).parents == learn_chain_in_plaintext(sites).parents == CHAIN_PARENTS


def test_large_messages_are_exchanged_in_full_duplex(sites, monkeypatch):
    sizes = [0, MAX_FRAME_BYTES, MAX_FRAME_BYTES + 1, (4 << 20) + 1, tls.MAX_MESSAGE_BYTES + 1]
    sent, received = {}, {}

    class LargeMessageTap(PeerInterceptor):
        def connect_to_peer(self, *, is_initiator):
            super().connect_to_peer(is_initiator=is_initiator)
            for size in sizes:
                message = (random.Random(is_initiator).randbytes(1009) * (size // 1000 + 1))[:size]
                sent[is_initiator, size] = hashlib.sha256(message).digest()
                received[not is_initiator, size] = hashlib.sha256(
                    self.exchange_messages(message)
                ).digest()

    intercept_connections(
        monkeypatch, lambda context, start, driver, link: (driver, LargeMessageTap(link))
    )
    assert learn_chain(sites).parents == CHAIN_PARENTS
    assert received == sent
    assert len(set(sent.values())) == 2 * len(sizes) - 1


def test_keepalive_pings_maintain_idle_link(tmp_path, monkeypatch):
    monkeypatch.setattr(tls, "KEEPALIVE_SECONDS", 0.5)
    pings = []

    def sleep_and_count_pings(*_):
        relay.on_data = lambda: pings.append(True)
        time.sleep(4.5 * tls.KEEPALIVE_SECONDS)
        relay.on_data = lambda: None

    with make_chain_sites(tmp_path) as sites, Relay(sites.addresses["bob"]) as relay:
        sites.trust_site("alice", "bob", "peer", relay.address)
        with hook_search_steps(monkeypatch, "bob", sleep_and_count_pings):
            assert learn_chain(sites, max_parents=1).parents == CHAIN_PARENTS
    assert len(pings) >= 4


def test_unreachable_holder_error_includes_its_address(sites):
    sites.stop_daemon("bob")
    with pytest.raises(UnavailableError, match=r"^cannot connect to bob at 127.0.0.1:\d+ .*serve"):
        learn_chain(sites)
    assert isinstance(check_site(sites.root / "driver").build_error(), UnavailableError)


def test_tunnel_to_closed_port_is_reported_as_unavailable(sites):
    with Relay(f"127.0.0.1:{find_free_port()}") as tunnel:
        sites.trust_site("driver", "bob", "party", tunnel.address)
        with pytest.raises(UnavailableError, match=r"^cannot connect to bob"):
            learn_chain(sites)


def test_run_succeeds_if_only_bob_has_peer_address(sites):
    remove_peer_address(sites)
    sites.trust_site("bob", "alice", "peer", sites.addresses["alice"])
    assert learn_chain(sites).parents == CHAIN_PARENTS


def test_run_fails_if_neither_holder_has_peer_address(sites):
    remove_peer_address(sites)
    with pytest.raises(InputError, match="neither holder has the other's address"):
        learn_chain(sites)
    assert "neither holder has" in str(check_site(sites.root / "driver").build_error())


def test_run_fails_if_only_peer_address_is_wrong(sites, short_connect_timeouts):
    sites.trust_site("alice", "bob", "peer", f"127.0.0.1:{find_free_port()}")
    with pytest.raises(UnavailableError, match=r"^alice reports: cannot connect to bob.*address"):
        learn_chain(sites)
    sites.trust_site("alice", "bob", "peer", sites.addresses["alice"])
    with pytest.raises(RefusedError, match=r"^alice refused: the certificate shown by bob"):
        learn_chain(sites)
    assert isinstance(check_site(sites.root / "alice").build_error(), RefusedError)


@pytest.mark.parametrize("fault", ["closed port", "another daemon", "black hole"])
def test_reverse_connection_is_used_if_first_connection_fails(sites, monkeypatch, caplog, fault):
    monkeypatch.setattr("duobayes.party.server.link.FALLBACK_CONNECT_DELAY_SECONDS", 0.05)
    monkeypatch.setattr(tls, "KEEPALIVE_SECONDS", 0.5)
    with Relay(sites.addresses["bob"]) as relay:
        relay.drop_traffic()
        wrong_addresses = {
            "closed port": f"127.0.0.1:{find_free_port()}",
            "another daemon": sites.addresses["alice"],
            "black hole": relay.address,
        }
        sites.trust_site("alice", "bob", "peer", wrong_addresses[fault])
        sites.trust_site("bob", "alice", "peer", sites.addresses["alice"])
        assert learn_chain(sites).parents == CHAIN_PARENTS
    assert "connecting to the peer failed" in caplog.text


@pytest.mark.parametrize("second", ["right", mark_slow("black hole")])
def test_slow_first_connection_takes_precedence_over_reverse_connection(sites, monkeypatch, second):
    monkeypatch.setattr("duobayes.party.server.link.FALLBACK_CONNECT_DELAY_SECONDS", 0)
    delays = [0.2]
    with (
        Relay(sites.addresses["bob"], lambda: delays and time.sleep(delays.pop())) as slow_relay,
        Relay(sites.addresses["alice"]) as reverse_relay,
    ):
        if second == "black hole":
            reverse_relay.drop_traffic()
        sites.trust_site("alice", "bob", "peer", slow_relay.address)
        sites.trust_site("bob", "alice", "peer", reverse_relay.address)
        for _ in range(3):
            assert learn_chain(sites).parents == CHAIN_PARENTS
    assert not [entry for entry in sites.read_audit_log("alice") if entry.event == "failure"]
