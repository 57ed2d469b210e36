"""The noise of a noisy release, the budget of epsilon, and the quota of runs."""

import threading
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from privacy.checks import assert_no_leak, check_distribution, expect_leak
from privacy.studies import (
    ORDER,
    STUDIES,
    generate_ids,
    generate_records,
    start_sites,
    write_holder_files,
)

from duobayes import RefusedError, Result
from duobayes.coordinator import driver
from duobayes.core.data.columns.encoding import Encoding
from duobayes.core.data.columns.settings import ColumnSettings
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.privacy import noise
from duobayes.party.config.policy import Policy
from duobayes.party.store import ledger
from support.marks import mark_slow
from support.sites import HOLDERS, Sites, run_cli, write_table

NOISY = {"parameters": "noisy", "epsilon": 0.5}
NOISY_ARCS = {"structure": "noisy", "parameters": "none"}


def make_sites(root, alice, bob, settings):
    paths = [
        write_table(root / f"{name}.csv", columns, generate_ids(100, 0))
        for name, columns in zip(HOLDERS, (alice, bob), strict=True)
    ]
    return Sites(root, *paths, settings=settings)


def check_noise(root, tap):
    """Alice alone holds the large table and it is almost empty, so both shares are pure noise."""
    cardinalities = {"x": 24, "y": 24, "z": 24, "w": 2}
    settings = {
        c: ColumnSettings(states=tuple(f"s{n}" for n in range(r))) for c, r in cardinalities.items()
    }
    column = ["s0"] * 100
    with make_sites(root, dict.fromkeys("xyz", column), {"w": column}, settings) as sites:
        plan = {"order": list("zxyw"), "require": [("z", "y"), ("x", "y")], "max_parents": 2}
        sites.driver.learn(
            "study", **plan, forbid=[("z", "x"), *((c, "w") for c in "xyz")], **NOISY
        )
    # One record changes two cells. The table gets this fraction of (0.5, 10^-7), or ρ = 0.00537.
    budget_fraction = 24**1.5 / (24**1.5 + 2 * 24**0.5 + 2**0.5)
    sigma, support = np.sqrt(2 / (2 * 0.00537 * budget_fraction)), np.arange(-1000, 1001)
    weights = np.exp(-((support / sigma) ** 2) / 2)
    for transcript in tap:
        (shares,) = [
            o.shares for o in transcript.opened if o.opening is Disclosure.NOISY_FAMILY_COUNTS
        ]
        samples = shares[2 * 24 + 1 : -2].astype(np.uint32).view(np.int32)
        assert len(samples) == 24**3 - 1
        check_distribution(samples, support, weights / weights.sum(), "noise")


def test_each_party_adds_full_discrete_gaussian_noise(tmp_path, wiretap):
    check_noise(tmp_path, wiretap)


@pytest.mark.parametrize("factors", [(0.5, 0.5), (1, 0)])
def test_halved_sigma_or_noise_from_one_party_is_detected(tmp_path, wiretap, monkeypatch, factors):
    original_sampler, factors = noise.sample_discrete_gaussian, list(factors)
    factor_by_thread = defaultdict(factors.pop)

    def sample_scaled_noise(sigma, count):
        return original_sampler(sigma * factor_by_thread[threading.get_ident()], count)

    monkeypatch.setattr(noise, "sample_discrete_gaussian", sample_scaled_noise)
    with expect_leak("distribution of noise"):
        check_noise(tmp_path, wiretap)


def require_refusal(rule, request, *arguments, **settings):
    try:
        request(*arguments, **settings)
    except RefusedError as refusal:
        assert refusal.rule == rule
    else:
        assert_no_leak(False, f"{rule} was not enforced")


def check_limit(root, rule, value, allowed_settings, refused_settings):
    """Set `rule` to `value` at Bob only. Neither a restart nor a new study name resets usage."""
    with start_sites(root) as sites:
        sites.set_policy("bob", **{rule: value})
        for settings in allowed_settings:
            sites.driver.learn("first", order=ORDER[:2], **settings)
        for name in HOLDERS:
            sites.stop_daemon(name)
            sites.start_daemon(name)
        require_refusal(rule, sites.driver.learn, "second", order=ORDER[:2], **refused_settings)


LIMITS = [
    mark_slow(("epsilon_budget", 0.8, [NOISY, NOISY], NOISY)),
    ("epsilon_budget", 3, [NOISY_ARCS] * 2, NOISY_ARCS),
    mark_slow(("runs_per_batch", 1, [NOISY_ARCS], NOISY_ARCS)),
    ("runs_per_batch", 1, [{}, {}], {"score": "bic"}),
]


@pytest.mark.parametrize("limit", LIMITS, ids=lambda limit: limit[0])
def test_budget_usage_persists_across_restarts_and_studies(tmp_path, limit):
    check_limit(tmp_path, *limit)


@pytest.mark.parametrize("limit", LIMITS, ids=lambda limit: limit[0])
def test_missing_ledger_charge_is_detected(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(ledger, "add_charge", lambda *_: None)
    with expect_leak("not enforced"):
        check_limit(tmp_path, *limit)


def test_sampling_merge_with_repeated_run_id_is_charged_again(tmp_path, monkeypatch):
    study = STUDIES["sampling merge"]
    monkeypatch.setattr(driver, "secrets", SimpleNamespace(token_hex=lambda size: "00" * size))
    with start_sites(
        tmp_path, study, policy=Policy(exact="always", runs_per_batch=1, merges=["sample"])
    ) as sites:
        sites.add_batch("later", *write_holder_files(tmp_path, study, variant=0, batch_index=1))
        sites.driver.learn("study", **study.plan)
        require_refusal("runs_per_batch", sites.driver.learn, "study", **study.plan)


def make_undeclared_sites(root):
    ages = {"age": [f"{20 + n // 2}.25" for n in range(100)]}
    return make_sites(root, ages, {"answer": ["yes", "no"] * 50}, settings={})


def check_undeclared_states(root, column):
    with make_undeclared_sites(root) as sites:
        require_refusal("states", sites.driver.learn, "study", columns=[column], **NOISY)


@pytest.mark.parametrize("column", ["age", "answer"])
def test_noisy_release_requires_declared_states_or_edges(tmp_path, column):
    check_undeclared_states(tmp_path, column)


@pytest.mark.parametrize("column", ["age", "answer"])
def test_release_of_data_derived_labels_is_detected(tmp_path, monkeypatch, column):
    monkeypatch.setattr(Encoding, "is_declared", True)
    with expect_leak("not enforced"):
        check_undeclared_states(tmp_path, column)


@pytest.mark.slow
def test_simulate_releases_noisy_parameters(tmp_path):
    alice, bob = write_holder_files(tmp_path, STUDIES["k2"], variant=0)
    data = ["--alice", alice, "--bob", bob, "--id", "id", "--order", ",".join(ORDER)]
    run_cli("simulate", *data, "--parameters", "noisy", "--epsilon", "1", "--out", tmp_path / "out")
    counts = Result.load(tmp_path / "out").counts
    # b copies a, so exact counts are about 133 on the diagonal and 0 off it.
    assert counts["b"].trace() > 100 and (tmp_path / "out" / "network.bif").exists()
    assert (counts["b"] != np.diag(np.bincount(generate_records(400, variant=0)["a"]))).any()
