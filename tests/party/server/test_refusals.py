"""Each rule of a policy, from the driver's request to the three audit logs."""

import json

import pytest

from duobayes import RefusedError
from duobayes.core.data.columns.settings import parse_settings
from duobayes.core.learn.disclosure import Disclosure
from duobayes.party.config.policy import Policy
from support.operations import (
    CHAIN_PARENTS,
    ORDER,
    ROW_COUNT,
    get_last_run_id,
    learn_chain,
    make_chain_sites,
    verify_logs,
    wait_for_terminal_entry,
)
from support.sites import HOLDERS, run_cli

NOISY = {"parameters": "noisy", "epsilon": 1.0}
CASES = [
    ("max_parents", 1, {}),
    ("exact", "never", {}),
    ("exact", "approved", {}),
    ("epsilon_budget", 1.9, {"structure": "noisy", "parameters": "none"}),
    ("scores", ["bic"], {}),
    ("scores", [], {}),
    ("ess", [1.0], {"score": "bdeu", "ess": 2.0}),
    ("merges", ["statistics"], {"merge": "sample"}),
    ("scalar_products", ["lattice"], {"scalar_product": "paillier"}),
    ("parameters", ["noisy"], {"parameters": "exact"}),
    ("parameters", [], NOISY),
    ("epsilon_budget", 0.5, NOISY),
    ("min_rows", ROW_COUNT + 1, {}),
    ("runs_per_batch", 0, {}),
]


@pytest.fixture(scope="module")
def shared_sites(tmp_path_factory):
    declared = parse_settings({name: {"states": ["label-no", "label-yes"]} for name in ORDER})
    with make_chain_sites(tmp_path_factory.mktemp("sites"), settings=declared) as sites:
        yield sites


@pytest.fixture
def sites(shared_sites):
    for name in HOLDERS:
        shared_sites.set_policy(name, **Policy.create_permissive().to_dict())
    return shared_sites


def get_refusal_rule(sites, study="study", **settings):
    with pytest.raises(RefusedError) as exc_info:
        learn_chain(sites, study, **settings)
    return exc_info.value.rule


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(("rule", "value", "settings"), CASES)
def test_refusal_names_violated_rule_at_every_site(sites, holder, rule, value, settings):
    sites.set_policy(holder, **{rule: value})
    with pytest.raises(RefusedError, match=rf"^{holder} refused: .*\(rule: {rule}\)$") as exc_info:
        learn_chain(sites, **settings)
    assert exc_info.value.exit_code == 3
    run_id, allowed_disclosures = get_last_run_id(sites), {Disclosure.OFFER.value}
    # These rules are checked on the exact views, which both holders have agreed to exchange.
    if rule in ("epsilon_budget", "min_rows", "runs_per_batch") and "structure" not in settings:
        allowed_disclosures.add(Disclosure.EXACT_CODEBOOKS.value)
    for name in ("driver", holder):
        entry = wait_for_terminal_entry(sites, name, run_id)
        assert (entry.event, entry.details) == ("refusal", {"reason": str(exc_info.value)})
    for name in HOLDERS:
        assert wait_for_terminal_entry(sites, name, run_id).event != "result"
        entries = [entry for entry in sites.read_audit_log(name) if entry.run == run_id]
        assert entries[0].event == "request"
        disclosed = {entry.details["what"] for entry in entries if entry.event == "disclosure"}
        assert disclosed <= allowed_disclosures
    verify_logs(sites)


def test_refused_learn_command_exits_with_3_and_writes_nothing(sites, tmp_path):
    output_directory, driver_directory = tmp_path / "out", sites.root / "driver"
    completed_process = run_cli(
        "learn",
        driver_directory,
        "--study",
        "s",
        "--order",
        "a,id",
        "--out",
        output_directory,
        check=False,
    )
    assert completed_process.returncode == 3
    assert completed_process.stderr.startswith(
        "error: alice refused: there is no column 'id' on offer"
    )
    assert completed_process.stderr.endswith("(rule: offer)\n")
    assert not output_directory.exists()


def test_noisy_release_requires_declared_states(tmp_path):
    with make_chain_sites(tmp_path) as sites:
        assert get_refusal_rule(sites, **NOISY) == "states"


def test_empty_offer_exposes_no_columns(tmp_path):
    with make_chain_sites(tmp_path) as sites:
        config = tmp_path / "bob" / "config.toml"
        prefix, _, suffix = config.read_text().partition("\noffer = [")
        config.write_text(f"{prefix}\noffer = []{suffix.partition(']')[2]}")
        assert get_refusal_rule(sites) == "offer"
        assert learn_chain(sites, order=()).parents.keys() == {"a", "c"}


@pytest.mark.slow
def test_run_quota_persists_across_restarts_and_study_names(tmp_path):
    with make_chain_sites(tmp_path, policy=Policy(exact="always", runs_per_batch=2)) as sites:
        for study in ("first", "first", "renamed"):
            assert learn_chain(sites, study).parents == CHAIN_PARENTS
        assert learn_chain(sites, max_parents=1).parents == CHAIN_PARENTS
        assert get_refusal_rule(sites, max_parents=3) == "runs_per_batch"
    with sites:
        assert get_refusal_rule(sites, "another", max_parents=3) == "runs_per_batch"
        assert learn_chain(sites, "another").parents == CHAIN_PARENTS
    status = json.loads(run_cli("status", tmp_path / "bob", "--json").stdout)
    assert [batch["runs_used"] for batch in status["batches"]] == [2]
