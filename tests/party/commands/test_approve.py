"""Exact results under default policies: approvals, cell suppression and the differencing guard."""

import json
import re

import numpy as np
import pytest

import duobayes
from duobayes import InputError, RefusedError
from duobayes.cli.status import get_site_status
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.progress import SEARCH_STAGE
from duobayes.core.site.site_directory import init_driver
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import forget_batch
from duobayes.party.config.policy import Policy
from support.marks import mark_slow_except
from support.operations import (
    CHAIN_PARENTS,
    ORDER,
    ROW_COUNT,
    learn_chain,
    learn_chain_in_plaintext,
    make_chain_sites,
    write_chain_table,
)
from support.sites import HOLDERS, ExactDriver, run_cli

EXACT_PARAMETERS = {"parameters": "exact"}


@pytest.fixture
def sites(tmp_path):
    with make_chain_sites(
        tmp_path, policy=Policy(parameters=["exact"]), declared=True
    ) as running_sites:
        yield running_sites


def assert_refused(sites, holder_pattern="(alice|bob)", rule="exact", **settings):
    with pytest.raises(RefusedError, match=f"^{holder_pattern} refused") as refusal:
        learn_chain(sites, **settings)
    assert refusal.value.rule == rule


def approve_and_learn(sites, **settings):
    learn_chain(sites, dry_run=True, **settings)
    sites.approve_study()
    return learn_chain(sites, **settings)


def add_chain_batch(sites, batch_name, alice_ids, bob_ids=None, **options):
    files = (
        write_chain_table(sites.root / "a.csv", "ac", alice_ids),
        write_chain_table(sites.root / "b.csv", "bd", bob_ids or alice_ids),
    )
    sites.add_batch(batch_name, *files, **options)


def get_budget_usage(sites, holder):
    (batch,) = json.loads(run_cli("status", sites.root / holder, "--json").stdout)["batches"]
    return batch["runs_used"], batch["epsilon_used"]


@pytest.mark.parametrize("first", mark_slow_except(HOLDERS, ["alice"]))
def test_exact_run_requires_approval_of_both_holders(sites, first):
    (second,) = set(HOLDERS) - {first}
    assert_refused(sites)
    sites.approve_study(holders=[first])
    assert_refused(sites, second)
    for name in HOLDERS:
        disclosures = {
            e.details["what"] for e in sites.read_audit_log(name) if e.event == "disclosure"
        }
        assert disclosures == {Disclosure.OFFER.value}
    assert get_budget_usage(sites, first) == (0, 0)
    sites.approve_study(holders=[second])
    assert learn_chain(sites).parents == learn_chain(sites).parents == CHAIN_PARENTS
    assert [e.details["study"] for e in sites.read_audit_log(first) if e.event == "approve"] == [
        "study"
    ]


def test_approval_is_bound_to_study_plan_driver_and_batches(sites):
    approve_and_learn(sites)
    assert_refused(sites, study="another")
    assert_refused(sites, max_parents=1)
    assert_refused(sites, forbid=[("a", "d")])

    init_driver(sites.root / "other", "other")
    for name in HOLDERS:
        sites.trust_site(name, "other", "driver")
        sites.trust_site("other", name, "party", sites.addresses[name])
    with pytest.raises(RefusedError, match="rule: exact"):
        ExactDriver(sites.root / "other").learn("study", order=ORDER, max_parents=2)
    assert learn_chain(sites).parents == CHAIN_PARENTS

    for change_batches in (
        lambda: add_chain_batch(sites, "later", range(ROW_COUNT, 2 * ROW_COUNT)),
        lambda: add_chain_batch(
            sites,
            "later",
            range(ROW_COUNT, 2 * ROW_COUNT),
            range(ROW_COUNT, 2 * ROW_COUNT - 1),
            replace=True,
        ),
        lambda: forget_batch(sites.root / "bob", "initial", confirmed=True),
    ):
        change_batches()
        assert_refused(sites)
        approve_and_learn(sites)
    duobayes.approve(sites.root / "bob", "study", yes=True, withdraw=True)
    assert_refused(sites, "bob")


def test_approval_is_bound_to_statistics_of_forgotten_batch(sites):
    def count_and_forget(**settings):
        approve_and_learn(sites, **settings)
        forget_batch(sites.root / "bob", "initial", confirmed=True)

    count_and_forget(max_parents=0)
    assert not any(approve_and_learn(sites).parents.values())
    add_chain_batch(sites, "initial", range(ROW_COUNT), replace=True)
    count_and_forget(max_parents=3)
    assert_refused(sites)
    assert approve_and_learn(sites).parents == learn_chain(sites).parents == CHAIN_PARENTS
    assert get_budget_usage(sites, "alice")[0] == 4


@pytest.mark.parametrize("holder", HOLDERS)
def test_no_disclosure_follows_withdrawal_of_approval(sites, holder):
    def withdraw_approval(progress):
        if progress.stage == SEARCH_STAGE and not withdrawn:
            withdrawn.extend(
                duobayes.approve(sites.root / holder, "study", yes=True, withdraw=True)
            )

    withdrawn = []
    learn_chain(sites, dry_run=True, **EXACT_PARAMETERS)
    sites.approve_study()
    assert_refused(sites, holder, progress=withdraw_approval, **EXACT_PARAMETERS)
    events = [entry.event for entry in sites.read_audit_log(holder)]
    assert "disclosure" not in events[events.index("withdraw") :]


def test_request_changed_after_review_is_not_approved(sites):
    assert_refused(sites)
    (request,) = duobayes.approve(sites.root / "alice")
    assert "max_parents = 2" in str(request)
    assert_refused(sites, max_parents=3)
    with pytest.raises(InputError, match=r"(?s)has changed since.*max_parents = 3"):
        sites.approve_study(holders=["alice"])
    sites.approve_study(holders=["bob"])
    assert_refused(sites, "alice", max_parents=3)


def test_approve_command_describes_request(sites):
    approve_and_learn(sites)
    add_chain_batch(sites, "initial", range(ROW_COUNT), range(ROW_COUNT - 1), replace=True)
    assert_refused(sites, **EXACT_PARAMETERS)
    output = " ".join(run_cli("approve", sites.root / "alice").stdout.split())
    for fragment in (
        "driver asks for the exact study 'study', with bob",
        "alice has 200 rows, and these columns: 'a', 'c'.",
        "bob has 199 rows, and these columns: 'b', 'd'.",
        "bob may have changed its half",
        "can give single people away",
        "Counts below 5 are released as 0, but totals",
    ):
        assert fragment in output
    # Alice's records are the same, which her new version does not show.
    assert "alice may have changed its half" in run_cli("approve", sites.root / "bob").stdout
    assert run_cli("approve", sites.root / "bob", "--yes", check=False).returncode == 2
    assert "Approved" in run_cli("approve", sites.root / "bob", "--study", "study", "--yes").stdout
    assert "No request" in run_cli("approve", sites.root / "bob").stdout


def test_request_mentions_no_change_of_peer_that_has_not_replaced_its_half(sites):
    approve_and_learn(sites)
    add_batch(sites.root / "bob", sites.root / "b.csv", "initial", replace=True)
    assert_refused(sites)
    for name, is_mentioned in (("alice", True), ("bob", False)):
        (request,) = duobayes.approve(sites.root / name)
        assert ("may have changed" in str(request)) == is_mentioned


def test_status_lists_approvals_until_they_are_withdrawn(sites):
    def list_approvals():
        return re.findall(r"'(\w+)': (approved|waiting);", get_site_status(sites.root / "bob").text)

    approve_and_learn(sites)
    assert_refused(sites, study="other")
    assert list_approvals() == [("study", "approved"), ("other", "waiting")]
    duobayes.approve(sites.root / "bob", "study", yes=True, withdraw=True)
    assert list_approvals() == [("other", "waiting")]
    assert "'study': exact, " in get_site_status(sites.root / "driver").text


def test_dry_run_spends_no_budget_and_reports_decision_per_holder(sites):
    sites.set_policy("bob", epsilon_budget=1)
    forecast = sites.default_driver.learn("study", dry_run=True, parameters="none")
    assert not forecast.accepted and forecast.refusals["alice"] is None
    assert forecast.refusals["bob"].rule == "epsilon_budget"
    assert Disclosure.NOISY_SELECTIONS in forecast.disclosures
    output = " ".join(
        run_cli(
            "learn", sites.root / "driver", "--study", "s", "--parameters", "none", "--dry-run"
        ).stdout.split()
    )
    for fragment in (
        "alice would accept",
        "bob would refuse",
        "ε = 2",
        "few arcs survive",
        "duobayes approve",
    ):
        assert fragment in output
    assert get_budget_usage(sites, "alice") == get_budget_usage(sites, "bob") == (0, 0)
    assert not duobayes.approve(sites.root / "alice")


def test_default_run_is_labelled_noisy_and_refetched_without_charge(sites, tmp_path):
    output = run_cli(
        "learn",
        sites.root / "driver",
        "--study",
        "s",
        "--parameters",
        "none",
        "--out",
        tmp_path / "out",
    ).stdout
    result = duobayes.Result.load(tmp_path / "out")
    privacy = json.loads(result.to_json())["privacy"]
    assert privacy == {"structure": "noisy", "epsilon": 2.0, "delta": 1e-7}
    assert result.settings.score == "brier"
    for text in (output, (tmp_path / "out" / "report.html").read_text()):
        assert "This network is noisy" in text and "--structure exact" in " ".join(text.split())
    assert "few arcs survive" in result.warnings[0]
    assert not any("--structure exact" in warning for warning in result.warnings)
    assert "'s': noisy, " in get_site_status(sites.root / "driver").text
    refined = sites.default_driver.refine("s")
    assert (refined.parents, refined.runs) == (result.parents, result.runs)
    # The part for the arcs' grades is charged only if there is an arc.
    assert get_budget_usage(sites, "alice") == (1, 2 if result.arcs else 1.89)


def test_larger_min_cell_of_both_holders_suppresses_small_counts(sites):
    sites.set_policy("bob", min_cell=15)
    settings = {**EXACT_PARAMETERS, "require": [("a", "d"), ("b", "d")]}
    result, unsuppressed = (
        approve_and_learn(sites, **settings),
        learn_chain_in_plaintext(sites, **settings),
    )
    assert any(((counts > 0) & (counts < 15)).any() for counts in unsuppressed.counts.values())
    for name, counts in unsuppressed.counts.items():
        assert np.array_equal(result.counts[name], counts * (counts >= 15))
    assert result.min_cell == 15


def test_output_mentions_no_suppression_if_min_cell_is_1(sites):
    for name in HOLDERS:
        sites.set_policy(name, min_cell=1)
    forecast = learn_chain(sites, dry_run=True, **EXACT_PARAMETERS)
    request, policy = (
        run_cli(command, sites.root / "bob").stdout for command in ("approve", "check")
    )
    for text in (str(forecast), request, policy):
        assert "below 1" not in " ".join(text.split())
    assert "All are released" in " ".join(request.split())


def test_changing_prior_requires_no_new_approval_or_charge(sites):
    first = approve_and_learn(sites, **EXACT_PARAMETERS)
    assert learn_chain(sites, **EXACT_PARAMETERS, prior=3).settings.prior == 3
    refined = sites.driver.refine("study", prior=50)
    assert "Nothing is new" in refined.warnings[-1]
    for name, counts in first.counts.items():
        assert np.array_equal(refined.counts[name], counts)
        smoothed = np.where(counts, counts, 2) + 50 / counts.size
        assert np.allclose(refined.network.tables[name], smoothed / smoothed.sum(-1, keepdims=True))
    assert sites.driver.refine("study").settings.prior == 50
    assert get_budget_usage(sites, "alice") == (1, 0)


def test_approval_is_checked_before_differencing_guard(sites):
    approve_and_learn(sites, **EXACT_PARAMETERS)
    add_chain_batch(sites, "initial", range(1, ROW_COUNT), replace=True)
    assert_refused(sites, **EXACT_PARAMETERS)
    sites.approve_study()
    assert_refused(sites, rule="min_rows", **EXACT_PARAMETERS)
    assert approve_and_learn(sites).parents.keys() == CHAIN_PARENTS.keys()
