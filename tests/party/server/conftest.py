import pytest

from support.operations import make_chain_sites


@pytest.fixture
def sites(tmp_path):
    """In-process daemons with permissive policies, which a test may modify."""
    with make_chain_sites(tmp_path) as running_sites:
        yield running_sites


@pytest.fixture
def short_connect_timeouts(monkeypatch):
    monkeypatch.setattr("duobayes.party.server.link.FALLBACK_CONNECT_DELAY_SECONDS", 0.05)
    monkeypatch.setattr("duobayes.party.server.link.REVERSE_CONNECT_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("duobayes.coordinator.holder_streams.ROOT_CAUSE_TIMEOUT_SECONDS", 0.1)
