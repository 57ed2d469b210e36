"""`check` says "Ready to run" only if a run would not be refused based on public metadata."""

from datetime import UTC, datetime, timedelta

import pytest
import tomlkit

from duobayes import DuobayesError, InputError, RefusedError
from duobayes.cli.diagnostics import check_site
from duobayes.core.site import identity
from duobayes.core.site.trust import TrustList
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.config.policy import Policy
from duobayes.party.store.holder_store import Store
from support.holders import charge_batches, edit_config
from support.operations import learn_chain, make_chain_sites
from support.sites import HOLDERS, run_cli

SITES = (*HOLDERS, "driver")


@pytest.fixture
def running_sites(tmp_path, monkeypatch):
    monkeypatch.setattr("duobayes.coordinator.holder_streams.ROOT_CAUSE_TIMEOUT_SECONDS", 0.1)
    with make_chain_sites(
        tmp_path, bob=range(100), policy=Policy(exact="always"), declared=True
    ) as started_sites:
        started_sites.trust_site("bob", "alice", "peer", started_sites.addresses["alice"])
        yield started_sites


def get_check_conclusion(sites, name):
    diagnostics = check_site(sites.root / name)
    return str(diagnostics.build_error() or diagnostics.format_readiness())


def test_exhausted_run_quota_is_reported_at_every_site(running_sites):
    learn_chain(running_sites)
    assert [get_check_conclusion(running_sites, name) for name in SITES] == ["Ready to run."] * 3
    running_sites.set_policy("bob", runs_per_batch=1)
    with pytest.raises(RefusedError, match="runs_per_batch"):
        learn_chain(running_sites, max_parents=1)
    assert "has had all its distinct runs" in get_check_conclusion(running_sites, "bob")
    for name in ("alice", "driver"):
        assert "bob would refuse a new run by its rule 'runs_per_batch'" in get_check_conclusion(
            running_sites, name
        )


def test_refusal_names_rule_once(running_sites):
    identity.renew_identity(running_sites.root / "bob")
    assert get_check_conclusion(running_sites, "driver").count("(rule: trust)") == 1


def test_low_budget_warns_and_exhausted_budget_blocks(running_sites):
    def get_refusal(**settings):
        settings |= {"parameters": "none", "dry_run": True}
        return running_sites.default_driver.learn("study", **settings).refusals["bob"]

    with Store(running_sites.root / "bob") as store:
        charge_batches(store, ["initial"], "earlier", 5.8, Policy())
    assert get_refusal().rule == "epsilon_budget"
    output = run_cli("check", running_sites.root / "bob").stdout
    assert "Ready to run" not in output
    assert all(
        get_check_conclusion(running_sites, name).startswith("Ready for some runs only")
        for name in SITES
    )
    remaining_epsilon = float(output.partition("has epsilon ")[2].split()[0])
    assert get_refusal(epsilon=remaining_epsilon + 0.02) and not get_refusal(
        epsilon=remaining_epsilon
    )
    running_sites.set_policy("bob", epsilon_budget=5.8, exact="never")
    assert all(get_check_conclusion(running_sites, name).startswith("not ready") for name in SITES)


@pytest.mark.parametrize("rule", ["min_rows", "min_overlap"])
def test_peer_batch_below_row_minimum_is_reported(running_sites, rule):
    running_sites.set_policy("alice", **{rule: 101})
    with pytest.raises(RefusedError, match=rule):
        learn_chain(running_sites)
    assert f"has 100 rows at bob and {rule} is 101" in get_check_conclusion(running_sites, "alice")


def test_id_format_mismatch_is_reported_at_every_site(running_sites):
    edit_config(running_sites.root / "bob", 'id_column = "id"', 'id_column = "id:digits"')
    add_batch(running_sites.root / "bob", running_sites.root / "b.csv", "initial", replace=True)
    assert all(
        "reads the parts of its IDs as" in get_check_conclusion(running_sites, name)
        for name in SITES
    )


def test_empty_offers_are_reported_at_every_site(running_sites):
    for path in (running_sites.root / name / "config.toml" for name in HOLDERS):
        path.write_text(tomlkit.dumps({**tomlkit.parse(path.read_text()), "offer": []}))
    assert all(
        "neither holder offers a column" in get_check_conclusion(running_sites, name)
        for name in SITES
    )


@pytest.mark.parametrize("skewed_site", ["bob", "driver"])
def test_not_yet_valid_certificate_is_reported_at_every_site(
    running_sites, monkeypatch, skewed_site
):
    class FutureDatetime(datetime):
        @staticmethod
        def now(_):
            return datetime.now(UTC) + timedelta(days=3)

    with monkeypatch.context() as patch:
        patch.setattr(identity, "datetime", FutureDatetime)
        certificate = identity.renew_identity(running_sites.root / skewed_site).certificate
        for other_site in set(SITES) - {skewed_site}:
            role = (
                "party" if other_site == "driver" else "peer" if skewed_site == "bob" else "driver"
            )
            running_sites.trust_site(other_site, skewed_site, role)
    expected_message = f"the certificate of {skewed_site} is not valid until"
    with pytest.raises(DuobayesError, match=expected_message):
        learn_chain(running_sites)
    assert all(expected_message in get_check_conclusion(running_sites, name) for name in SITES)
    with pytest.raises(InputError, match=expected_message):
        TrustList(running_sites.root / "alice").add_entry(
            certificate, "peer" if skewed_site == "bob" else "driver"
        )
