"""Runs on partly overlapping ID sets are compared with `local` on the joined rows."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from privacy.checks import check_uniform, expect_leak

import duobayes
from duobayes import InputError, RefusedError
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.mpc.products import paillier
from duobayes.party.store.holder_store import Store
from support.marks import mark_slow, mark_slow_except
from support.refinement import (
    ORDER,
    BatchFiles,
    add_batch_files,
    assert_same_result,
    forget_at_holders,
    learn_in_plaintext,
    open_sites,
    sample_table,
)
from support.sites import HOLDERS

K2_SETTINGS = {"order": ORDER, "parameters": "exact"}
NOISY_SETTINGS = {"structure": "noisy", "parameters": "none", "epsilon": 1000}


def write_overlapping_batch(
    write_batch, common_count, alice_only_count, bob_only_count, seed, missing_fraction=0.0
):
    """Write each holder's file, and a joined file of the `common_count` rows that both hold."""
    row_count, random = (
        common_count + alice_only_count + bob_only_count,
        np.random.default_rng(seed),
    )
    table = sample_table(row_count, seed)
    table = {
        c: np.where(random.random(row_count) < missing_fraction, "", cells)
        for c, cells in table.items()
    }
    ids = np.array([f"p{seed}-{n}" for n in random.permutation(row_count)])
    row_indices = (
        np.r_[: common_count + alice_only_count],
        np.r_[:common_count, common_count + alice_only_count : row_count],
        np.r_[:common_count],
    )
    alice, bob, both = (
        write_batch({c: table[c][p] for c in table}, ids=ids[p].tolist() or None)
        for p in row_indices
    )
    return BatchFiles(alice.alice, bob.bob, both.joined)


def make_declared_settings(has_missing=False):
    """Unmatched rows also contribute states to a holder's codebook, so states are declared."""
    return {
        name: {"states": [*"xmp"[: 2 + (name == "e")], *["missing"] * has_missing]}
        for name in ORDER
    }


@pytest.mark.parametrize("seed", mark_slow_except(range(60), [1]))
def test_exact_run_with_hidden_matching_equals_plaintext(tmp_path, write_batch, monkeypatch, seed):
    random = np.random.default_rng(seed)
    sizes = [(400, 100, 50), (30, 2000, 0), (300, 0, 1), (1, 3, 700), (120, 120, 120), (900, 0, 40)]
    common_count, alice_only_count, bob_only_count = (
        sizes[seed] if seed < 6 else random.choice([1, 9, 80, 700, 20_000], 3)
    )
    missing_fraction = 0.1 * (seed % 3 == 1)
    files = write_overlapping_batch(
        write_batch, common_count, alice_only_count, bob_only_count, seed, missing_fraction
    )
    settings = {
        "order": ORDER * (seed % 2),
        "parameters": "exact",
        "column_settings": make_declared_settings(missing_fraction > 0),
    }
    settings["score"] = ["bic", "k2", "brier", "bdeu"][seed % 4]
    result = duobayes.simulate(files.alice, files.bob, id="id", intersect=True, **settings)
    assert_same_result(result, learn_in_plaintext(files, **settings))
    assert result.batches[0].held == {
        "alice": common_count + alice_only_count,
        "bob": common_count + bob_only_count,
    }
    assert Disclosure.COMMON_IDS not in result.disclosed
    assert any("found a match" in w for w in result.warnings) == (
        common_count < 0.7 * (common_count + min(alice_only_count, bob_only_count))
    )


def test_hidden_matching_supports_paillier_and_refuses_empty_intersection(
    tmp_path, write_batch, monkeypatch
):
    monkeypatch.setattr(paillier, "KEY_BITS", 1024)
    files = write_overlapping_batch(write_batch, 20, 5, 8, seed=1)
    with open_sites(tmp_path, files) as sites:
        plan = {"order": ORDER[:3], "parameters": "exact", "scalar_product": "paillier"}
        assert_same_result(sites.driver.learn("study", **plan), learn_in_plaintext(files, **plan))
        add_batch_files(
            sites,
            "apart",
            BatchFiles(
                write_batch(sample_table(60, 2)).alice, write_batch(sample_table(60, 3)).bob, None
            ),
        )
        with pytest.raises(RefusedError, match="too few IDs in common in batch 'apart'"):
            sites.driver.learn("study")


@pytest.mark.parametrize(
    ("first_mode", "second_mode"),
    [
        ("hidden", "open"),
        *(mark_slow("equal", "noisy"), mark_slow("noisy", "hidden"), mark_slow("open", "noisy")),
        *(mark_slow("hidden", "hidden"), mark_slow("noisy", "open"), mark_slow("open", "hidden")),
    ],
)
def test_stored_shares_are_reusable_across_matching_modes_and_after_forget(
    tmp_path, write_batch, first_mode, second_mode
):
    """With these seeds, the scores of e's two parents differ by far more than the noise."""
    unmatched_counts = (0, 0) if first_mode == "equal" else (100, 50)
    old_batch, new_batch = (
        write_overlapping_batch(write_batch, 600, *unmatched_counts, seed=1),
        write_overlapping_batch(write_batch, 400, 30, 90, seed=5),
    )
    settings_by_mode = {
        "open": {"matching": "open"},
        "noisy": NOISY_SETTINGS | {"epsilon": 50},
    }
    with open_sites(tmp_path, old_batch, declared=True) as sites:
        sites.driver.learn(
            "first", order=ORDER[::-1], max_parents=1, **settings_by_mode.get(first_mode, {})
        )
        sites.driver.learn("second", order=ORDER, **settings_by_mode.get(second_mode, {}))
        assert_same_result(
            sites.driver.learn("study", **K2_SETTINGS), learn_in_plaintext(old_batch, **K2_SETTINGS)
        )
        # Noisy runs have shares of their own, under the private codebooks.
        sites.driver.learn("noisy", order=ORDER, **NOISY_SETTINGS)
        forget_at_holders(sites, "initial")
        add_batch_files(sites, "new", new_batch)
        assert_same_result(
            sites.driver.refine("study"), learn_in_plaintext(old_batch, new_batch, **K2_SETTINGS)
        )
        noisy = sites.driver.learn("noisy", order=ORDER, **NOISY_SETTINGS)
        assert (
            noisy.parents
            == learn_in_plaintext(old_batch, new_batch, order=ORDER, score="brier").parents
        )
        assert abs(noisy.runs[-1].rows - 1000) < 10


def test_forgotten_batch_with_equal_ids_serves_noisy_runs_only_after_one(tmp_path, old_batch):
    with open_sites(tmp_path, old_batch, declared=True) as sites:
        sites.driver.learn("study", order=ORDER, score="brier")
        forget_at_holders(sites, "initial")
        with pytest.raises(RefusedError, match=r"'initial' is left out.* noisy runs.*--replace"):
            sites.driver.learn("noisy", order=ORDER, **NOISY_SETTINGS)
        add_batch_files(sites, "initial", old_batch, replace=True)
        sites.driver.learn("noisy", order=ORDER, **NOISY_SETTINGS)
        forget_at_holders(sites, "initial")
        noisy = sites.driver.learn("again", order=ORDER, **NOISY_SETTINGS)
    assert noisy.parents == learn_in_plaintext(old_batch, order=ORDER, score="brier").parents


def check_stored_shares(tmp_path, write_batch, matching):
    with open_sites(tmp_path, write_overlapping_batch(write_batch, 300, 300, 300, seed=1)) as sites:
        sites.driver.learn("study", matching=matching, max_parents=5, score="k2")
    for holder in HOLDERS:
        with Store(sites.root / holder) as store:
            (batch,) = store.list_batches()
            tags = store.get_used_row_counts(batch.uid)
            moments = {k: v for tag in tags for k, v in store.read_moments(batch.uid, tag).items()}
        own_column_shares = [
            shares for key, shares in moments.items() if set(key) <= set(batch.cardinalities)
        ]
        check_uniform(
            np.concatenate([*map(np.ravel, own_column_shares)]).tobytes(), "stored counts"
        )
        with closing(sqlite3.connect(sites.root / holder / "store.sqlite")) as database:
            kinds = {kind for (kind,) in database.execute("SELECT kind FROM blobs")}
        assert kinds == {"ids", "codes", "layout", "moments"} and set(tags.values()) == {None}


def test_store_of_one_holder_does_not_reveal_intersection(tmp_path, write_batch):
    check_stored_shares(tmp_path, write_batch, "hidden")


def test_plaintext_counts_stored_by_open_matching_are_detected(tmp_path, write_batch):
    with expect_leak("stored counts"):
        check_stored_shares(tmp_path, write_batch, "open")


@pytest.mark.parametrize("learn_first", [True, False])
def test_returning_skip_is_refused_if_it_could_lose_matches(tmp_path, write_batch, learn_first):
    table, ids = sample_table(300, 1), [f"p{n}" for n in range(300)]
    prefix_batches = [
        write_batch({c: table[c][:end] for c in table}, ids=ids[:end]) for end in (200, 150, 300)
    ]
    with open_sites(
        tmp_path, BatchFiles(prefix_batches[0].alice, prefix_batches[1].bob, None)
    ) as sites:
        with pytest.raises(InputError, match=r"--returning skip.*--replace"):
            if learn_first:
                sites.driver.learn("study")
            add_batch_files(sites, "later", prefix_batches[2], returning="skip")
            sites.driver.learn("study")
        if learn_first:
            add_batch_files(sites, "initial", prefix_batches[2], replace=True)
            assert_same_result(
                sites.driver.learn("study", **K2_SETTINGS),
                learn_in_plaintext(prefix_batches[2], **K2_SETTINGS),
            )
        else:
            with pytest.raises(InputError, match="--returning skip"):
                sites.default_driver.learn("study", parameters="none")
