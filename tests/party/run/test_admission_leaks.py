"""Whether a holder admits a run depends neither on its peer's order nor on other peers' runs."""

import contextlib
import sqlite3

import pytest

from duobayes import InputError, RefusedError
from duobayes.core.site.trust import TrustList
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.config.policy import Policy
from duobayes.party.server.daemon import Daemon
from support.commands import (
    learn_noisy_arcs,
    make_default_sites,
    run_in_process,
    write_binary_table,
)
from support.marks import mark_slow
from support.sites import HOLDERS


@pytest.mark.parametrize("is_peer_order_reversed", [mark_slow(False), True])
@pytest.mark.parametrize("skipping_holder", [mark_slow("alice"), "bob"])
def test_skipped_batch_is_refused_in_any_order_of_the_peer(
    tmp_path, skipping_holder, is_peer_order_reversed
):
    """One changed ID in the earlier batch would change a row of each batch."""
    (peer,) = set(HOLDERS) - {skipping_holder}

    def add_batch(holder, batch, indices, *options):
        path = write_binary_table(tmp_path / "next.csv", holder[0], indices)
        run_in_process("add", tmp_path / holder, path, "--batch", batch, "--accept", *options)

    with make_default_sites(tmp_path) as sites:
        add_batch(skipping_holder, "later", range(200), "--returning", "skip")
        add_batch(peer, "later", range(100, 200))
        if is_peer_order_reversed:
            run_in_process("drop", tmp_path / peer, "--batch", "initial", "--yes")
            add_batch(peer, "initial", range(100))
        with pytest.raises(InputError, match="--returning skip"):
            learn_noisy_arcs(sites)


def read_statistics_bytes(directory):
    with contextlib.closing(sqlite3.connect(directory / "store.sqlite")) as connection:
        return connection.execute("SELECT sum(bytes) FROM statistics").fetchone()[0]


def test_store_limit_does_not_count_statistics_of_another_peer(tmp_path):
    policy = Policy.create_permissive()
    with make_default_sites(tmp_path, policy=policy) as sites:
        sites.driver.learn("study")
        stored_bytes = read_statistics_bytes(tmp_path / "bob")
        sites.set_policy("bob", max_store_gb=stored_bytes / 1e9)

        data = write_binary_table(tmp_path / "c.csv", "c", range(100))
        init_holder(tmp_path / "carol", "carol", data, "id", "127.0.0.1:0", None, policy=policy)
        for site in ("bob", "driver"):
            TrustList(tmp_path / site).remove_entry("alice")
        sites.trust_site("bob", "carol", "peer")
        sites.trust_site("carol", "bob", "peer", sites.addresses["bob"])
        sites.trust_site("carol", "driver", "driver")
        with Daemon(tmp_path / "carol") as daemon:
            sites.trust_site("driver", "carol", "party", daemon.address)
            assert sites.driver.learn("other", dry_run=True).accepted
            sites.driver.learn("other")
            assert read_statistics_bytes(tmp_path / "bob") > stored_bytes
            # The limit does apply to this peer's own statistics.
            for holder in ("bob", "carol"):
                path = write_binary_table(tmp_path / "next.csv", holder[0], range(100, 200))
                run_in_process("add", tmp_path / holder, path, "--batch", "later", "--accept")
            with pytest.raises(RefusedError, match="rule: max_store_gb"):
                sites.driver.refine("other")
