"""Stored statistics avoid recounting old rows, and remain usable after `forget`."""

from collections import Counter

import pytest

from duobayes import InputError, RefusedError
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import forget_batch
from support.marks import mark_slow
from support.reference_learner import ReferenceLearner
from support.refinement import (
    FAMILIES,
    ORDER,
    add_batch_files,
    assert_same_result,
    drop_columns,
    forget_at_holders,
    get_labelled_counts,
    learn_in_plaintext,
    open_sites,
    sample_table,
)
from support.sites import HOLDERS

K2_SETTINGS = {"order": ORDER, "parameters": "exact"}
HILL_CLIMBING_SETTINGS = {"parameters": "exact"}


@pytest.mark.parametrize(
    ("settings", "forgetting_holders"),
    [
        mark_slow(K2_SETTINGS, ()),
        mark_slow(K2_SETTINGS, ["alice"]),
        (K2_SETTINGS, HOLDERS),
        mark_slow(HILL_CLIMBING_SETTINGS, ()),
        mark_slow(HILL_CLIMBING_SETTINGS, ["bob"]),
    ],
)
def test_unchanged_search_path_recounts_no_old_rows(
    sites, old_batch, write_batch, multiplied_row_counts, settings, forgetting_holders
):
    new_batch = write_batch(sample_table(50, seed=2))
    first = sites.driver.learn("study", **settings)
    assert multiplied_row_counts == {600}
    forget_at_holders(sites, "initial", forgetting_holders)
    add_batch_files(sites, "new", new_batch)
    multiplied_row_counts.clear()
    result = sites.driver.refine("study")
    assert result.parents == first.parents
    assert multiplied_row_counts == {50}
    assert_same_result(result, learn_in_plaintext(old_batch, new_batch, **settings))
    assert result.warnings == []
    assert [batch.forgotten for batch in result.batches] == [bool(forgetting_holders), False]


@pytest.mark.slow
def test_forgotten_batch_supplies_stored_statistics_to_later_runs(
    sites, write_batch, multiplied_row_counts
):
    tables = [sample_table(600, seed=1)]
    reference = ReferenceLearner(tables)
    assert sites.driver.learn("study", **K2_SETTINGS).parents == reference.run_k2(ORDER)
    stored = {0: reference.scored_families}
    forget_at_holders(sites, "initial")
    multiplied_row_counts.clear()

    def check_result(result, order, score="k2"):
        reference = ReferenceLearner(tables, score, stored)
        assert result.parents == reference.run_k2(order)
        for child, counts in get_labelled_counts(result).items():
            assert counts == Counter(reference.select_records((*result.parents[child], child)))
        return reference.scored_families

    changed_families = {**FAMILIES, "f": ["a", "c", "e"]}
    for batch_index, row_count in enumerate((1500, 700, 300), start=1):
        tables.append(
            drop_columns(
                sample_table(row_count, batch_index + 1, changed_families), "d" * (batch_index == 3)
            )
        )
        add_batch_files(sites, f"batch-{batch_index}", write_batch(tables[-1]))
        result = sites.driver.refine("study")
        scored = check_result(result, ORDER)
        assert "forgotten batch 'initial' has no statistics for" in result.warnings[0]
        if batch_index == 1:
            assert result.counts["f"].sum() == 1500
            assert result.counts["e"].sum() == 2100
            forget_at_holders(sites, "batch-1", ["bob"])
            stored[1] = scored
    reversed_settings = {**K2_SETTINGS, "order": ORDER[::-1], "score": "bdeu"}
    check_result(sites.driver.learn("another", **reversed_settings), ORDER[::-1], "bdeu")
    assert 600 not in multiplied_row_counts


@pytest.mark.slow
def test_refine_after_forget_handles_new_states_and_constant_column(tmp_path, write_batch):
    table = sample_table(600, seed=1)
    table["a"][:] = "x"
    old_batch, new_batch = (
        write_batch(table),
        write_batch(sample_table(500, 2, cardinalities={"c": 4})),
    )
    settings = {**K2_SETTINGS, "max_parents": 1}
    with open_sites(tmp_path, old_batch) as sites:
        sites.driver.learn("study", **settings)
        forget_at_holders(sites, "initial")
        add_batch_files(sites, "new", new_batch)
        assert_same_result(
            sites.driver.refine("study"), learn_in_plaintext(old_batch, new_batch, **settings)
        )


def test_plan_needing_missing_statistics_warns_or_fails(sites):
    sites.driver.learn("study", order=list("abde"), max_parents=1)
    assert forget_batch(sites.root / "alice", "initial", confirmed=True).lost_columns == ["c"]
    result = sites.driver.learn("deeper", order=list("abde"))
    assert len(result.parents["e"]) == 1
    assert "forgotten batch 'initial'" in result.warnings[0]
    with pytest.raises(InputError, match="no batch can supply the counts of 'c'"):
        sites.driver.learn("wider")


def test_forget_refuses_a_batch_that_no_run_has_counted(sites, write_batch):
    def assert_refused(batch):
        for holder in HOLDERS:
            with pytest.raises(InputError, match="no statistics that both holders have confirmed"):
                forget_at_holders(sites, batch, [holder])

    assert_refused("initial")
    add_batch_files(sites, "partial", write_batch(drop_columns(sample_table(200, seed=2), "f")))
    sites.driver.learn("sampled", order=ORDER, merge="sample")
    assert_refused("initial")
    sites.driver.learn("narrow", order=["f"])
    assert_refused("partial")
    sites.driver.refine("sampled", merge="statistics")
    forget_at_holders(sites, "partial")


def test_forget_refuses_statistics_of_a_batch_that_the_peer_has_replaced(sites, write_batch):
    sites.driver.learn("study", **K2_SETTINGS)
    add_batch(
        sites.root / "bob", write_batch(sample_table(600, seed=3)).bob, "initial", replace=True
    )
    with pytest.raises(RefusedError, match="too few IDs in common"):
        sites.driver.refine("study")
    with pytest.raises(InputError, match="no statistics that both holders have confirmed"):
        forget_at_holders(sites, "initial", ["alice"])


def test_forgotten_records_can_be_added_again(sites, old_batch, write_batch):
    sites.driver.learn("study", **K2_SETTINGS)
    forget_at_holders(sites, "initial", ["alice"])
    table = sample_table(600, seed=1)
    corrected = write_batch({**table, "f": table["a"]}, ids=[f"p0-{row:05}" for row in range(600)])
    add_batch(sites.root / "bob", corrected.bob, "initial", replace=True)
    with pytest.raises(InputError, match=r"'initial' are forgotten, and bob lacks.*--replace"):
        sites.driver.refine("study")
    assert add_batch(sites.root / "alice", old_batch.alice, "initial", replace=True).changed
    assert_same_result(sites.driver.refine("study"), learn_in_plaintext(corrected, **K2_SETTINGS))


def test_skipping_returning_ids_of_forgotten_batch_requires_accept(sites, write_batch):
    sites.driver.learn("study", **K2_SETTINGS)
    forget_at_holders(sites, "initial")
    cumulative = write_batch(sample_table(900, seed=1), ids=[f"p0-{row:05}" for row in range(900)])
    with pytest.raises(InputError, match="forgotten 'initial' cannot be skipped"):
        add_batch_files(sites, "new", cumulative, returning="skip", accept=False)


def test_released_table_not_counted_by_search_is_available_after_forget(sites, old_batch):
    plan = {**K2_SETTINGS, "require": [("a", "f"), ("b", "f")], "max_parents": 2}
    sites.driver.learn("study", **plan)
    forget_at_holders(sites, "initial")
    assert_same_result(sites.driver.learn("study", **plan), learn_in_plaintext(old_batch, **plan))
