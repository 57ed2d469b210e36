"""States are removed with their last batch, and stored shares are renumbered to match."""

import numpy as np
import pytest

import duobayes
from duobayes import InputError
from duobayes.cli.formatting.reports import (
    format_add_report,
    format_drop_report,
    format_erase_report,
)
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.learn.batch_descriptor import REMOVED_STATE
from duobayes.core.site.trust import TrustList
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch, erase_people, forget_batch
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.config.policy import Policy
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.server.daemon import Daemon
from duobayes.party.store.holder_store import Store
from support.holders import add_statistics, make_holder, read_all_bytes, write_people
from support.marks import mark_slow
from support.refinement import (
    ORDER,
    add_batch_files,
    forget_at_holders,
    learn_in_plaintext,
    open_sites,
    sample_table,
)
from support.sites import HOLDERS, write_table

K2_SETTINGS = {"order": ORDER, "parameters": "exact"}
IDS = [f"q-{row:05}" for row in range(600)]


def assert_identical(result, expected):
    assert (result.parents, result.states) == (expected.parents, expected.states)
    np.testing.assert_equal(result.counts, expected.counts)


def insert_junk_labels(table):
    """The junk labels sort first, so one of them becomes state 0."""
    junk = [f"junk-{n:02}" for n in range(20)]
    return table | {name: np.array([*junk, *table[name][20:]]) for name in "ab"}


@pytest.mark.parametrize("forgetting_holders", [mark_slow(()), mark_slow(["alice"]), HOLDERS])
def test_corrected_file_removes_junk_states_from_every_batch(
    tmp_path, write_batch, new_batch, multiplied_row_counts, forgetting_holders
):
    corrected_batch = write_batch(sample_table(600, seed=1), ids=IDS)
    with open_sites(
        tmp_path, write_batch(insert_junk_labels(sample_table(600, seed=1)), ids=IDS)
    ) as sites:
        add_batch_files(sites, "new", new_batch)
        settings = {**K2_SETTINGS, "max_parents": 1}
        assert len(sites.driver.learn("study", **settings).states["a"]) == 22
        forget_at_holders(sites, "new", forgetting_holders)
        add_batch_files(sites, "initial", corrected_batch, replace=True)
        multiplied_row_counts.clear()
        assert_identical(
            sites.driver.refine("study"), learn_in_plaintext(corrected_batch, new_batch, **settings)
        )
        assert multiplied_row_counts == {600}
        assert not any(b"junk" in read_all_bytes(sites.root / holder) for holder in HOLDERS)


@pytest.mark.slow
def test_sampling_merge_uses_current_codebook(tmp_path, write_batch, new_batch):
    with open_sites(tmp_path, write_batch(insert_junk_labels(sample_table(600, seed=1)))) as sites:
        add_batch_files(sites, "new", new_batch)
        add_batch_files(
            sites, "partial", write_batch({name: sample_table(300, seed=3)[name] for name in "abc"})
        )
        for holder in HOLDERS:
            drop_batch(sites.root / holder, "initial", confirmed=True)
        merged = sites.driver.learn("study", **K2_SETTINGS, merge="sample")
    assert merged.states["a"] == ["m", "x"] and merged.counts["a"].sum() == 700


def test_replace_reports_removed_states_and_retained_bin_edges(tmp_path):
    holder_directory = make_holder(tmp_path)
    add_batch(
        holder_directory,
        write_people(tmp_path / "b.csv", range(200, 260), town=["Cork"], age=[30]),
        "b",
    )
    file = write_people(tmp_path / "c.csv", range(120), town=["Bath"], age=range(50))
    output = format_add_report(
        add_batch(holder_directory, file, "initial", replace=True, dry_run=True)
    )
    assert "States that go:\n  'town': 'Ayr'\nThe bin edges of 'age' stay" in output
    assert "bin edges of 'age' stay" in format_drop_report(
        drop_batch(holder_directory, "initial", confirmed=False)
    )
    assert "bin edges" not in format_drop_report(drop_batch(holder_directory, "b", confirmed=False))


def test_column_sorts_numerically_after_text_labels_are_removed(tmp_path):
    files = [
        write_people(tmp_path / f"{start}.csv", range(start, start + 60), x=cells)
        for start, cells in ((0, [2, 10, "junk"]), (100, [10, 30, 4]), (1, [2, 10]))
    ]
    init_holder(
        holder_directory := tmp_path / "alice", "alice", files[0], "id", "127.0.0.1:1", None
    )
    add_batch(holder_directory, files[1], "spring", accept=True)
    add_batch(holder_directory, files[2], "initial", replace=True)
    expected = duobayes.local([files[2], files[1]], id="id").states["x"]
    with Store(holder_directory) as store:
        assert list(store.read_encodings()["x"].states) == expected == ["2", "10", "4", "30"]


def test_replacement_batch_is_pooled_like_other_batches(tmp_path):
    holder_directory = make_holder(tmp_path, settings={"town": ColumnSettings(pool_below=10)})
    add_batch(
        holder_directory, write_people(tmp_path / "b.csv", range(200, 260), town=["Cork"]), "spring"
    )
    file = write_people(tmp_path / "c.csv", range(120), town=["Bath", "Wick"])
    add_batch(holder_directory, file, "initial", replace=True, accept=True, force=True)
    with Store(holder_directory) as store:
        assert store.read_encodings()["town"].states == ("Bath", "other", "Cork")


def test_forgotten_batch_is_recognised_after_state_renumbering(tmp_path, write_batch, new_batch):
    with open_sites(tmp_path, write_batch(insert_junk_labels(sample_table(600, seed=1)))) as sites:
        add_batch_files(sites, "new", new_batch)
        sites.driver.learn("study", order=["a", "c"])
        forget_at_holders(sites, "new")
    drop_batch(sites.root / "alice", "initial", confirmed=True)
    assert add_batch(sites.root / "alice", new_batch.alice, "again").ingested.duplicate_of == "new"


@pytest.mark.parametrize("declared", [True, False])
def test_peer_learns_states_of_batch_only_from_codebook(tmp_path, declared):
    """Declared states are independent of the records, so no renumbering may be visible."""
    settings = {"town": ColumnSettings(states=["Ayr", "Bath", "Cork"])} if declared else {}
    holder_directory = make_holder(tmp_path, settings=settings)
    files = [write_people(tmp_path / t, range(200, 260), town=[t]) for t in ("Cork", "Bath")]
    add_batch(holder_directory, files[0], "spring")
    add_statistics(holder_directory)
    drop_batch(holder_directory, "initial", confirmed=True)
    for file in reversed(files):
        add_batch(holder_directory, file, "spring", replace=True, accept=True)
    context = HolderContext(holder_directory)
    offer = context.describe_offer(for_peer="bob")
    assert not offer[0].renumberings
    (descriptor,) = context.describe_exact_views(offer, ["town"], "bob", with_missing=False)
    assert descriptor.tags
    assert [renumbering.new_indices for renumbering in descriptor.renumberings] == [
        bytes([REMOVED_STATE, REMOVED_STATE, 0])
    ][declared:]


def write_corrected_batch(write_batch, ids=IDS):
    table = sample_table(600, seed=1)
    return write_batch({**table, "f": table["a"], "b": np.char.upper(table["b"])}, ids=ids)


@pytest.mark.parametrize("matching", ["hidden", mark_slow("open")])
def test_replace_is_reversible_if_peer_has_forgotten_batch(tmp_path, write_batch, matching):
    table = sample_table(600, seed=1)
    old_batch = write_batch(table, ids=IDS)
    subset_batch = write_batch({name: cells[:500] for name, cells in table.items()}, ids=IDS[:500])
    with open_sites(tmp_path, old_batch._replace(alice=subset_batch.alice)) as sites:
        sites.driver.learn("study", **K2_SETTINGS, matching=matching)
        forget_at_holders(sites, "initial", ["alice"])
        bob, replacement_path = sites.root / "bob", write_corrected_batch(write_batch).bob
        output = format_add_report(
            add_batch(bob, replacement_path, "initial", replace=True, accept=True)
        )
        assert "cannot if the peer has forgotten its half" in output
        with pytest.raises(InputError, match=r"bob lacks .* put a replaced file back"):
            sites.driver.refine("study")
        add_batch(bob, old_batch.bob, "initial", replace=True, accept=True)
        assert_identical(
            sites.driver.learn("study", **K2_SETTINGS),
            learn_in_plaintext(subset_batch, **K2_SETTINGS),
        )

        with pytest.raises(InputError, match="the peer has forgotten its half"):
            add_batch(bob, replacement_path, "initial", replace=True)
        preview = erase_people(bob, write_table(tmp_path / "ids.csv", {}, IDS[:1]), confirmed=False)
        assert "The peer has forgotten its half, so exact runs are refused" in format_erase_report(
            preview
        )

        # Alice no longer knows which rows matched, so a new table needs the match again.
        add_batch(sites.root / "alice", subset_batch.alice, "initial", replace=True)
        reversed_settings = {**K2_SETTINGS, "order": ORDER[::-1]}
        result = sites.driver.learn("study", **reversed_settings, matching=matching)
        assert_identical(result, learn_in_plaintext(subset_batch, **reversed_settings))


def test_superseded_statistics_are_deleted_after_recount(sites, write_batch):
    sites.driver.learn("study", order=ORDER)
    with Store(sites.root / "bob") as store:
        (replaced,) = store.list_batches()
    ids = [f"p0-{row:05}" for row in range(600)]
    add_batch(
        sites.root / "bob",
        write_corrected_batch(write_batch, ids).bob,
        "initial",
        replace=True,
        accept=True,
    )
    assert replaced.content_digest.encode() in read_all_bytes(sites.root / "bob")
    sites.driver.learn("study", order=ORDER)
    assert replaced.content_digest.encode() not in read_all_bytes(sites.root / "bob")


@pytest.mark.slow
def test_forgotten_batch_is_usable_with_each_previous_peer(sites, old_batch, write_batch):
    table = sample_table(600, seed=1)
    carol_path = write_batch(
        {"g": table["b"], "h": table["d"]}, ids=[f"p0-{row:05}" for row in range(600)]
    ).bob
    root, policy = sites.root, Policy.create_permissive()
    init_holder(root / "carol", "carol", carol_path, "id", "127.0.0.1:0", None, policy=policy)
    sites.trust_site("carol", "alice", "peer")
    sites.trust_site("carol", "driver", "driver")

    def switch_peer(old_peer, new_peer, address):
        for site, role in (("alice", "peer"), ("driver", "party")):
            TrustList(root / site).remove_entry(old_peer)
            sites.trust_site(site, new_peer, role, address)

    sites.driver.learn("with bob", **K2_SETTINGS)
    with Daemon(root / "carol") as carol:
        switch_peer("bob", "carol", carol.address)
        with_carol = sites.driver.learn("with carol")
        assert not forget_batch(root / "alice", "initial", confirmed=True).unpaired_set_count
        switch_peer("carol", "bob", sites.addresses["bob"])
        assert_identical(
            sites.driver.learn("with bob", **K2_SETTINGS),
            learn_in_plaintext(old_batch, **K2_SETTINGS),
        )
        switch_peer("bob", "carol", carol.address)
        assert sites.driver.learn("with carol").parents == with_carol.parents
