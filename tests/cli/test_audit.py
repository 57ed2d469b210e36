"""What the three audit logs prove after real runs, and how `audit` shows it."""

import hashlib
import itertools
import json
import os
import re
import shutil

import pytest

from duobayes import InputError, RefusedError
from duobayes.cli.audit import iter_audit_lines
from duobayes.core.site.audit import AUDIT_FILE, AuditLog
from duobayes.core.site.identity import renew_identity
from duobayes.party.config.policy import Policy
from support import ROOT
from support.forgery import rewrite_log
from support.holders import edit_config
from support.marks import mark_slow
from support.operations import (
    ORDER,
    ROW_COUNT,
    get_last_run_id,
    learn_chain,
    make_chain_sites,
    wait_for_terminal_entry,
    write_chain_table,
)
from support.sites import HOLDERS, run_cli

SITES = (*HOLDERS, "driver")


def run_audit(directory, full=False, against=None, result=None):
    return list(iter_audit_lines(directory, full, against, result))


def filter_events(entries, event):
    return [entry for entry in entries if entry["event"] == event]


def read_entries(directory):
    return [json.loads(line) for line in (directory / AUDIT_FILE).read_text().splitlines()]


@pytest.fixture(scope="module")
def completed_sites(tmp_path_factory):
    """Site directories after every kind of run, policy and settings changes, and a renewal."""
    sites_root = tmp_path_factory.mktemp("sites")
    with make_chain_sites(sites_root, policy=Policy(min_cell=1)) as sites:
        sites.default_driver.learn(
            "first", order=ORDER, require=[("a", "b")], parameters="none", epsilon=1.5
        )
        learn_chain(sites, dry_run=True)
        with pytest.raises(RefusedError):
            learn_chain(sites, parameters="exact")
        for name in HOLDERS:
            wait_for_terminal_entry(sites, name, get_last_run_id(sites))
            sites.set_policy(name, parameters=["exact"])
        edit_config(
            sites_root / "alice", "[columns.a]", '[columns.a]\nformer_names = ["label-old"]'
        )
        renew_identity(sites_root / "alice")
        sites.trust_site("bob", "alice", "peer")
        sites.trust_site("driver", "alice", "party")
        learn_chain(sites, parameters="exact", dry_run=True)
        sites.approve_study()
        learn_chain(sites, parameters="exact").save(sites_root / "out")
        sites.driver.refine("study")
        learn_chain(sites, parameters="exact")
    return sites_root


@pytest.fixture
def sites_root(completed_sites, tmp_path):
    return shutil.copytree(completed_sites, tmp_path / "copy")


def test_history_has_one_line_per_run_and_change(sites_root):
    log = read_entries(sites_root / "alice")
    old, new = (entry["details"]["digest"][:12] for entry in filter_events(log, "policy"))
    approval = filter_events(log, "approve")[0]["details"]["request"][:12]
    run, exact = r"run \w{12}: study", "'study', driver driver, exact"
    approved_run = (
        rf"{run} {exact}, exact parameters, approval {approval} given, policy {new}; rel.*"
    )
    expected = [
        *("init .*", "add .*", "trust .*"),
        rf"policy {old}: exact = 'approved', approval_days = 90, epsilon_budget = 6.0, .*",
        r"configuration digest='\w{12}'",
        "trust .*",
        rf"{run} 'first', driver driver, noisy, epsilon 1.5 spent, policy {old}; released \w{{12}}",
        rf"{run} {exact}, approval \w+ wanted, policy {old}; dry run, would be refused .* exact",
        rf"{run} {exact}, exact parameters, policy {old}; refused: .*rule: parameters.*",
        "renew .*",
        rf"policy {new}: parameters = \['exact'\] \(was \[\]\)",
        r"configuration digest='\w{12}'",
        rf"{run} {exact}, exact parameters, approval {approval} wanted, policy {new}; dry run.*",
        f"approve study='study' driver='driver' request='{approval}' approver='.+'",
        approved_run,
        rf"{run} {exact}, exact parameters, approval {approval} given, policy {new}; nothing new",
        approved_run,
    ]
    *lines, verification_line = run_cli("audit", sites_root / "alice").stdout.splitlines()
    assert re.fullmatch("\n".join(rf"20\S+ {line}" for line in expected), "\n".join(lines))
    assert verification_line.startswith(f"The chain of {len(log)} entries is intact")
    assert len(run_audit(sites_root / "alice", full=True)) == len(log) + 1
    outcomes = [
        line.split("; ")[1].split()[0]
        for line in run_audit(sites_root / "driver")
        if ": st" in line
    ]
    assert outcomes == ["released", "dry", "refused:", "dry", "released", "nothing", "released"]


def test_policy_is_logged_in_full_but_column_settings_are_not(sites_root):
    rules = [
        entry["details"]["rules"]
        for entry in filter_events(read_entries(sites_root / "alice"), "policy")
    ]
    assert rules == [Policy(min_cell=1, parameters=p).to_dict() for p in ([], ["exact"])]
    assert "label-" not in (sites_root / "alice" / AUDIT_FILE).read_text()
    assert len(filter_events(read_entries(sites_root / "bob"), "configuration")) == 1


def test_all_sites_log_documented_result_digest(sites_root):
    manual = (ROOT / "docs" / "internals" / "audit-log.md").read_text()
    snippet = re.search(r"```python\n(.*?)```", manual.partition("## Release")[2], re.S)[1]
    result_json = json.loads((sites_root / "out" / "result.json").read_text())
    exec(snippet, namespace := {"result": result_json, "json": json, "hashlib": hashlib})
    for site in SITES:
        releases = {
            e["run"]: e["details"]
            for e in filter_events(read_entries(sites_root / site), "release")
        }
        assert releases[result_json["runs"][-1]["run_id"]]["digest"] == namespace["digest"]
        assert run_audit(sites_root / site, result=sites_root / "out")[-1].endswith(" released.")


@pytest.mark.parametrize(
    "settings",
    [
        {"order": [], "score": "bic", "parameters": "exact"},
        mark_slow({"merge": "sample"}),
        mark_slow({"structure": "noisy", "parameters": "none"}),
        mark_slow({"matching": "open", "parameters": "exact"}),
    ],
)
def test_result_digest_matches_all_logs_for_each_plan(tmp_path, settings):
    with make_chain_sites(tmp_path, bob=range(20, ROW_COUNT)) as sites:
        second_batch_rows = range(ROW_COUNT, 2 * ROW_COUNT)
        sites.add_batch(
            "b",
            write_chain_table(tmp_path / "c.csv", "a", second_batch_rows),
            write_chain_table(tmp_path / "d.csv", "bd", second_batch_rows),
        )
        learn_chain(sites, **settings).save(tmp_path / "out")
    for site in SITES:
        assert run_audit(tmp_path / site, result=tmp_path / "out")[-1].endswith(" released.")


EDITS = {
    "counts": (lambda r: r["counts"]["a"].append(r["counts"]["a"].pop(0) + 1), SITES),
    "moves": (lambda r: r["moves"].reverse(), SITES),
    "rows": (lambda r: r["batches"][0].update(rows=199), SITES),
    "evidence": (lambda r: r["evidence"].append(["a", "b", "weak"]), SITES),
    "strength": (lambda r: r["strength"].append(["a", "b", 1, 0.5]), SITES),
    "labels": (lambda r: r["states"]["b"].reverse(), ("bob", "driver")),
}


@pytest.mark.parametrize("field", EDITS)
def test_edited_result_is_detected(sites_root, field):
    (edit, detecting_sites), path = EDITS[field], sites_root / "out" / "result.json"
    edit(result_json := json.loads(path.read_text()))
    path.write_text(json.dumps(result_json))
    for site in detecting_sites:
        with pytest.raises(InputError, match="is not what the run"):
            run_audit(sites_root / site, result=path)


def test_logs_cross_verify_after_certificate_renewal(sites_root):
    for site, other_site in itertools.permutations(SITES, 2):
        *_, first, second = run_audit(sites_root / site, against=sites_root / other_site)
        assert re.search(
            rf"log of {site} are as it signed them: {other_site} has \d+ signed", first
        )
        assert f"log of {other_site} are" in second
    entry_count = len(read_entries(sites_root / "alice"))
    output = run_cli(
        "audit", sites_root / "driver", "--against", sites_root / "alice" / AUDIT_FILE
    ).stdout
    assert f"The first {entry_count} of {entry_count} entries in the log of alice" in output


def tighten_policy(entries):
    filter_events(entries, "policy")[0]["details"]["rules"]["epsilon_budget"] = 1


def remove_last_release(entries):
    del entries[entries.index(filter_events(entries, "release")[-1]) :]


def remove_first_run(entries):
    run_id = filter_events(entries, "request")[0]["run"]
    entries[:] = [entry for entry in entries if entry["run"] != run_id]


@pytest.mark.parametrize(
    ("forger", "edit"),
    [
        ("alice", tighten_policy),
        ("alice", remove_last_release),
        ("bob", remove_last_release),
        ("bob", remove_first_run),
        ("driver", remove_first_run),
    ],
)
def test_rewritten_or_truncated_log_is_detected_by_both_sites(sites_root, forger, edit):
    rewrite_log(sites_root / forger / AUDIT_FILE, edit)
    assert "is intact" in run_audit(sites_root / forger)[-1]
    for other_site in set(SITES) - {forger}:
        for site, against in itertools.permutations([sites_root / forger, sites_root / other_site]):
            with pytest.raises(InputError, match=f"{forger}/audit.jsonl was rewritten or short"):
                run_audit(site, against=against)


def test_forged_witness_entry_is_attributed_to_forger(sites_root):
    def forge_witness_hash(entries):
        filter_events(entries, "witness")[-1]["details"]["last_hash"] = "0" * 64

    rewrite_log(sites_root / "bob" / AUDIT_FILE, forge_witness_hash)
    with pytest.raises(InputError, match=r"bob/audit.jsonl was rewritten: the signature"):
        run_audit(sites_root / "alice", against=sites_root / "bob")


def test_driver_and_holder_release_mismatch_is_detected(sites_root):
    rewrite_log(
        sites_root / "driver" / AUDIT_FILE,
        lambda e: filter_events(e, "release")[-1]["details"].update(digest=""),
    )
    with pytest.raises(InputError, match="disagree on what the run"):
        run_audit(sites_root / "alice", against=sites_root / "driver")


def test_cross_check_rejects_identical_missing_or_unrelated_log(sites_root):
    for other_site, expected_message in [
        ("alice", "both logs are those of alice"),
        ("none", "no audit log at"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            run_audit(sites_root / "alice", against=sites_root / other_site)
    rewrite_log(
        sites_root / "bob" / AUDIT_FILE, lambda entries: entries[0]["details"].update(name="carol")
    )
    with pytest.raises(InputError, match="no hash that carol signed"):
        run_audit(sites_root / "alice", against=sites_root / "bob")


def test_format_1_logs_verify_and_display():
    fixture_directory = ROOT / "tests" / "fixtures" / "format-1"
    for site in SITES:
        *lines, verification_line = run_audit(fixture_directory / site)
        runs = [line for line in lines if " run " in line]
        assert len(runs) == 2 and "is intact" in verification_line
        assert all(r.endswith("driver driver, exact, exact parameters; done") for r in runs)
    with pytest.raises(InputError, match="proves nothing"):
        run_audit(fixture_directory / "alice", against=fixture_directory / "bob")
    with pytest.raises(InputError, match="has no digest for the run"):
        run_audit(fixture_directory / "alice", result=fixture_directory / "result.json")


def test_each_search_step_syncs_log_once(tmp_path, monkeypatch):
    synced_inodes, fsync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced_inodes.append(os.fstat(fd).st_ino) or fsync(fd)
    )
    with make_chain_sites(tmp_path) as sites:
        log_inode, costs = AuditLog(tmp_path / "bob").path.stat().st_ino, []
        for max_parents in (1, 1, 2):
            synced_inodes.clear()
            learn_chain(sites, max_parents=max_parents)
            run_entries = [
                e for e in sites.read_audit_log("bob") if e.run == get_last_run_id(sites)
            ]
            costs.append(
                (synced_inodes.count(log_inode), sum(e.event == "disclosure" for e in run_entries))
            )
    (short_run_syncs, short_run_disclosures), (long_run_syncs, long_run_disclosures) = costs[1:]
    assert long_run_syncs - short_run_syncs == long_run_disclosures - short_run_disclosures > 0
