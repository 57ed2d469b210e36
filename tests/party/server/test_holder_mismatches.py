"""Holders with mismatched records, columns or batches, or with a corrupt directory."""

import random

import pytest

from duobayes import DuobayesError, InputError, RefusedError
from duobayes.cli.diagnostics import check_site
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.config.policy import Policy
from support.marks import mark_slow
from support.operations import (
    CHAIN_PARENTS,
    ROW_COUNT,
    get_last_run_id,
    learn_chain,
    learn_chain_in_plaintext,
    make_chain_sites,
    wait_for_terminal_entry,
    write_chain_table,
)
from support.sites import HOLDERS, Sites


def get_count_lists(result):
    return {name: cells.tolist() for name, cells in result.counts.items()}


def test_record_order_does_not_affect_counts(tmp_path):
    alice, bob = (random.Random(seed).sample(range(ROW_COUNT), ROW_COUNT) for seed in (1, 2))
    with make_chain_sites(tmp_path, alice, bob) as sites:
        result = learn_chain(sites, parameters="exact")
    assert get_count_lists(result) == get_count_lists(
        learn_chain_in_plaintext(sites, parameters="exact")
    )


@pytest.mark.parametrize("bob", [mark_slow(range(20, ROW_COUNT + 20)), range(20, ROW_COUNT + 50)])
def test_open_matching_requires_consent_of_both_holders(tmp_path, bob):
    with make_chain_sites(
        tmp_path, bob=bob, policy=Policy(exact="always", min_cell=1, parameters=["exact"])
    ) as sites:
        for holder in HOLDERS:
            with pytest.raises(RefusedError, match=rf"^{holder} refused.*different IDs.*intersec"):
                learn_chain(sites, matching="open")
            sites.set_policy(holder, intersection=True)
        disclosures = [
            e.details
            for name in HOLDERS
            for e in sites.read_audit_log(name)
            if e.event == "disclosure"
        ]
        assert "are common" not in str(disclosures)

        sites.set_policy("bob", min_overlap=ROW_COUNT - 19)
        with pytest.raises(RefusedError, match=r"^bob refused.*\(rule: min_overlap\)"):
            learn_chain(sites, matching="open")
        sites.set_policy("bob", min_overlap=ROW_COUNT - 20)
        result = learn_chain(sites, matching="open", parameters="exact")
    assert get_count_lists(result) == get_count_lists(
        learn_chain_in_plaintext(sites, range(20, ROW_COUNT), parameters="exact")
    )
    (batch,) = result.batches
    assert (batch.rows, batch.held) == (ROW_COUNT - 20, {"alice": ROW_COUNT, "bob": len(bob)})


def test_empty_intersection_is_reported_at_both_holders(tmp_path):
    with make_chain_sites(tmp_path, [1, 2], [3, 4]) as sites:
        with pytest.raises(RefusedError, match="too few IDs in common"):
            learn_chain(sites)
        for holder in HOLDERS:
            reason = wait_for_terminal_entry(sites, holder, get_last_run_id(sites)).details[
                "reason"
            ]
            assert "too few IDs in common in batch 'initial'" in reason


def test_different_id_formats_raise_input_error(sites):
    config = sites.root / "bob" / "config.toml"
    config.write_text(config.read_text().replace('id_column = "id"', 'id_column = "id:digits"'))
    add_batch(sites.root / "bob", sites.root / "b.csv", "initial", replace=True)
    with pytest.raises(InputError, match=r"IDs as '(exact|digits)' and \w+ as '(exact|digits)'"):
        learn_chain(sites)


def test_column_offered_by_both_holders_is_rejected(tmp_path):
    with Sites(
        tmp_path,
        write_chain_table(tmp_path / "a.csv", "abc"),
        write_chain_table(tmp_path / "b.csv", "bd"),
    ) as sites:
        with pytest.raises(InputError, match=r"both holders offer 'b'.*rename"):
            learn_chain(sites)
        assert "both holders offer 'b'" in str(check_site(tmp_path / "driver").build_error())


def test_batch_at_only_one_holder_is_rejected_until_peer_adds_it(sites):
    later_ids = range(ROW_COUNT, 2 * ROW_COUNT)
    add_batch(
        sites.root / "bob", write_chain_table(sites.root / "b2.csv", "bd", later_ids), "spring"
    )
    with pytest.raises(InputError, match="only bob has the batch 'spring'; alice must add"):
        learn_chain(sites)
    assert "only bob has" in str(check_site(sites.root / "alice").build_error())
    add_batch(
        sites.root / "alice", write_chain_table(sites.root / "a2.csv", "ac", later_ids), "spring"
    )
    assert learn_chain(sites).runs[-1].rows == 2 * ROW_COUNT


@pytest.mark.parametrize(
    ("file", "corrupt_content"),
    [
        mark_slow("config.toml", lambda text: b"confidential = 1\n" + text),
        mark_slow("config.toml", lambda text: text + b"\n[confidential"),
        ("config.toml", lambda text: text + b'\nprefix = "confidential"\n'),
        ("store.sqlite", lambda _: b"confidential" * 100),
        ("trust.json", lambda _: b"confidential"),
    ],
)
def test_corrupt_directory_error_is_redacted_for_other_sites(sites, caplog, file, corrupt_content):
    path = sites.root / "bob" / file
    intact_bytes = path.read_bytes()
    path.write_bytes(corrupt_content(intact_bytes))
    with pytest.raises(
        DuobayesError, match=r"^bob reports: its (configuration|directory)"
    ) as exc_info:
        learn_chain(sites)
    wait_for_terminal_entry(sites, "alice", get_last_run_id(sites))
    remote_output = (
        f"{exc_info.value} {sites.read_audit_log('alice')} "
        f"{check_site(sites.root / 'driver').build_error()}"
    )
    for secret in ("confidential", "label-", str(sites.root), file):
        assert secret not in remote_output
    assert any(record.levelname == "ERROR" for record in caplog.records)
    path.write_bytes(intact_bytes)
    assert learn_chain(sites).parents == CHAIN_PARENTS
