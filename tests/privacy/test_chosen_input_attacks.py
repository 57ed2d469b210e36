"""Attacks by a peer that follows the protocol and only chooses its columns and IDs.

Each succeeds on an exact run, and on a noisy one whose noise is removed. Under the default policy
none may do better than ε allows, even for a peer that knows its own noise.
"""

import contextlib
import math
import threading

import numpy as np
import pytest
from privacy.checks import assert_no_leak, expect_leak
from privacy.studies import generate_ids

from duobayes import RefusedError
from duobayes.core.learn.privacy import noise, noisy_top_k
from duobayes.party.config.policy import Policy
from support.interceptors import intercept_connections
from support.marks import mark_slow
from support.sites import HOLDERS, Sites, write_table

EPSILON = 2
MAX_GUESS_ACCURACY = 1 / (1 + math.exp(-EPSILON))
"""The maximum probability of guessing a uniform bit of one record under ε-DP."""


@pytest.fixture
def remove_noise(monkeypatch):
    """Return a function that zeroes the noise of `holders`, which is equivalent to knowing it."""

    def remove_noise(*holders):
        thread_state = threading.local()

        def mark_thread(context, start, driver, link):
            thread_state.silent = context.config.name in holders
            return driver, link

        intercept_connections(monkeypatch, mark_thread)
        for name in ("sample_gumbel", "sample_discrete_gaussian"):
            sampler = getattr(noise, name)
            monkeypatch.setattr(
                noise, name, lambda *a, sampler=sampler: sampler(*a) * (not thread_state.silent)
            )
        if holders == HOLDERS:
            # Without noise, the no-change option needs no selection margin.
            monkeypatch.setattr(noisy_top_k, "compute_gumbel_scale", lambda *_: 0.0)

    return remove_noise


def make_default_sites(root, alice, bob, bob_ids=None):
    """States are declared, since a private codebook would pool the attacker's rare ones."""
    ids = generate_ids(len(next(iter(alice.values()))), 0)
    files = (
        write_table(root / "a.csv", alice, ids),
        write_table(root / "b.csv", bob, bob_ids or ids),
    )
    return Sites(root, *files, policy=Policy(), declared=True)


def run_study(sites, approved, **plan):
    if approved:
        sites.driver.learn("study", dry_run=True, **plan)
        sites.approve_study()
    return (sites.driver if approved else sites.default_driver).learn(
        "study", parameters="none", **plan
    )


def check_guess_accuracy(is_correct):
    assert_no_leak(np.mean(is_correct) <= MAX_GUESS_ACCURACY, "guesses better than epsilon allows")


def run_indicator_attack(root, approved=False):
    """Bob has an indicator column per target. Exact K2 adds an arc to it iff the target is ill."""
    row_count, target_indices = 4000, np.arange(80)
    ill = np.isin(np.arange(row_count), np.random.default_rng(1).permutation(target_indices)[:40])
    indicator_columns = {
        f"person{n}": (np.arange(row_count) == n).astype(int) for n in target_indices
    }
    with make_default_sites(root, {"ill": ill.astype(int)}, indicator_columns) as sites:
        plan = {"order": ["ill", *indicator_columns], "max_parents": 1, "score": "k2"}
        parents = run_study(sites, approved, **plan).parents
    check_guess_accuracy([(parents[f"person{n}"] == ["ill"]) == ill[n] for n in target_indices])


def run_differencing_attack(root, approved=False):
    """Bob's two columns differ only in row 0. Each of Alice's selects the one that it matches."""
    row_count, random = 4000, np.random.default_rng(2)
    known_column = random.integers(2, size=row_count)
    secret_columns = {f"x{n}": known_column ^ (random.random(row_count) < 0.15) for n in range(60)}
    for index, column in enumerate(secret_columns.values()):
        column[0] = index % 2
    adjacent_columns = {f"twin{bit}": np.append(bit, known_column[1:]) for bit in (0, 1)}
    with make_default_sites(root, secret_columns, adjacent_columns) as sites:
        plan = {"order": [*adjacent_columns, *secret_columns], "max_parents": 1, "score": "brier"}
        parents = run_study(sites, approved, **plan).parents
    # Precondition: arcs are selected, so the no-change option's margin is no protection here.
    assert sum(parents[name] in (["twin0"], ["twin1"]) for name in secret_columns) > 45
    check_guess_accuracy(
        [parents[name] == [f"twin{column[0]}"] for name, column in secret_columns.items()]
    )


def run_membership_queries(root, approved=False):
    """Bob submits 49 dummy IDs and a target. The intersection size reveals its membership.

    Each of 30 batches has a different target. A noisy size is at least 1, so Bob adds one ID that
    he knows Alice to hold.
    """
    alice, bob = {"a": [0, 1] * 25}, {"b": [0, 1] * 25 + [0]}
    alice_ids = [generate_ids(50, 0, batch).tolist() for batch in range(30)]
    is_member = [batch % 2 for batch in range(30)]
    bob_ids = [
        [*(f"junk-{n}-{j}" for j in range(49)), ids[0], ids[1] if is_member[n] else f"stranger-{n}"]
        for n, ids in enumerate(alice_ids)
    ]
    with make_default_sites(root, alice, bob, bob_ids[0]) as sites:
        for n in range(1, len(alice_ids)):
            holder_tables = (root / "a.csv", alice, alice_ids[n]), (root / "b.csv", bob, bob_ids[n])
            sites.add_batch(
                f"batch {n}", *(write_table(*holder_table) for holder_table in holder_tables)
            )
        # The sizes are opened first. Noisy ones cannot show that these small batches hardly match.
        refusal = pytest.raises(RefusedError, match="rule: min_overlap")
        with refusal if approved else contextlib.nullcontext():
            run_study(sites, approved, order=["a", "b"])
    return is_member


def run_membership_attack(root, tap, approved=False):
    is_member = run_membership_queries(root, approved)
    (sizes,) = [
        o.values for o in tap["bob"].opened if "are common" in str(getattr(o.opening, "value", ""))
    ]
    check_guess_accuracy((sizes.astype(np.uint32).view(np.int32) >= 2) == is_member)


@pytest.fixture(params=[mark_slow("indicator"), "differencing", "membership"])
def run_attack(request, tmp_path, wiretap):
    attacks = {
        "indicator": run_indicator_attack,
        "differencing": run_differencing_attack,
        "membership": lambda root, **o: run_membership_attack(root, wiretap, **o),
    }
    return lambda **options: attacks[request.param](tmp_path, **options)


@pytest.mark.parametrize("holders_with_known_noise", [mark_slow(()), ("bob",)])
def test_attack_accuracy_is_bounded_by_epsilon_under_default_policy(
    run_attack, remove_noise, holders_with_known_noise
):
    remove_noise(*holders_with_known_noise)
    run_attack()


def test_attack_succeeds_without_noise(run_attack, remove_noise):
    remove_noise(*HOLDERS)
    with expect_leak("better than epsilon"):
        run_attack()


@pytest.mark.slow
def test_attack_succeeds_in_approved_exact_study(run_attack):
    with expect_leak("better than epsilon"):
        run_attack(approved=True)
