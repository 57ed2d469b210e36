"""A blocked peer times out. A slow link or a busy peer does not."""

import time

import pytest

from duobayes import UnavailableError
from duobayes.party.server import heartbeat_monitor
from duobayes.proto import tls
from support.interceptors import PeerInterceptor, intercept_connections
from support.marks import mark_slow
from support.operations import (
    CHAIN_PARENTS,
    PausePoint,
    get_last_run_id,
    learn_chain,
    make_chain_sites,
    wait_for_terminal_entry,
)
from support.relay import BufferingRelay
from support.sites import HOLDERS

TIMEOUT_SECONDS = 1.0


def call_after_connect(monkeypatch, action):
    """Make each holder call `action(name, link)` after it has connected to its peer."""

    def wrap_channels(context, start, driver, link):
        class ActionTap(PeerInterceptor):
            def connect_to_peer(self, *, is_initiator):
                super().connect_to_peer(is_initiator=is_initiator)
                action(context.config.name, link)

        return driver, ActionTap(link)

    intercept_connections(monkeypatch, wrap_channels)


@pytest.fixture
def short_peer_timeout(monkeypatch):
    """Shorten only the timeout for the peer, so that the driver's timeouts have no effect."""
    monkeypatch.setattr(
        heartbeat_monitor, "tls", type("Limits", (), {"IDLE_TIMEOUT_SECONDS": TIMEOUT_SECONDS})
    )
    monkeypatch.setattr("duobayes.coordinator.holder_streams.ROOT_CAUSE_TIMEOUT_SECONDS", 0.1)


def busy_wait(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        sum(range(1000))


@pytest.mark.parametrize(
    ("bits_per_second", "keepalive_seconds"),
    [
        (30e6, tls.KEEPALIVE_SECONDS / 20),
        mark_slow(1e6, tls.KEEPALIVE_SECONDS),
    ],
)
def test_run_completes_over_slow_buffering_link(
    tmp_path, monkeypatch, bits_per_second, keepalive_seconds
):
    monkeypatch.setattr(tls, "KEEPALIVE_SECONDS", keepalive_seconds)
    call_after_connect(monkeypatch, lambda _, link: link.exchange_messages(bytes(12 << 20)))
    with (
        make_chain_sites(tmp_path) as sites,
        BufferingRelay(sites.addresses["bob"], bits_per_second) as relay,
    ):
        sites.trust_site("alice", "bob", "peer", relay.address)
        assert learn_chain(sites).parents == CHAIN_PARENTS
    assert 1 << 20 < relay.peak_queue_bytes < 2.6 * 2**20


def test_large_message_in_transit_does_not_time_out(sites, monkeypatch, short_peer_timeout):
    def transfer_one_way(name, link):
        link.send_message(bytes(12 << 20)) if name == "alice" else link.receive_message(12 << 20)

    call_after_connect(monkeypatch, transfer_one_way)
    with BufferingRelay(sites.addresses["bob"], 8 * (12 << 20) / (2 * TIMEOUT_SECONDS)) as relay:
        sites.trust_site("alice", "bob", "peer", relay.address)
        assert learn_chain(sites).parents == CHAIN_PARENTS


def test_busy_peer_does_not_time_out(sites, monkeypatch, short_peer_timeout):
    learn_chain(sites)
    baseline_run = learn_chain(sites).runs[-1]
    call_after_connect(
        monkeypatch, lambda name, _: name == "bob" and busy_wait(2 * TIMEOUT_SECONDS)
    )
    result = learn_chain(sites)
    assert result.parents == CHAIN_PARENTS
    assert (result.runs[-1].bytes, result.runs[-1].round_trips) == (
        baseline_run.bytes,
        baseline_run.round_trips,
    )


def test_mutual_wait_for_message_times_out(sites, monkeypatch, short_peer_timeout):
    call_after_connect(monkeypatch, lambda _, link: link.receive_message(1))
    with pytest.raises(UnavailableError, match="connected, but has been silent and idle for 1 s"):
        learn_chain(sites)
    for name in HOLDERS:
        assert wait_for_terminal_entry(sites, name, get_last_run_id(sites)).event == "failure"


@pytest.mark.parametrize("blocked_holder", HOLDERS)
def test_blocked_peer_times_out_and_is_named_in_error(
    sites, monkeypatch, short_peer_timeout, blocked_holder
):
    pause_point = PausePoint()
    call_after_connect(monkeypatch, lambda name, _: name == blocked_holder and pause_point())
    with pytest.raises(
        UnavailableError, match=f"{blocked_holder} is connected, but has been silent"
    ):
        learn_chain(sites)
    pause_point.released.set()


def test_busy_peer_times_out_after_max_wait(sites, monkeypatch, short_peer_timeout):
    monkeypatch.setattr(heartbeat_monitor, "MESSAGE_TIMEOUT_SECONDS", 1.5)
    pause_point = PausePoint()

    def spin_until_released(name, _):
        while name == "bob" and not pause_point.released.is_set():
            busy_wait(0.01)

    call_after_connect(monkeypatch, spin_until_released)
    try:
        with pytest.raises(UnavailableError, match=r"bob is connected, but has taken 1.5 seconds"):
            learn_chain(sites)
    finally:
        pause_point.released.set()
