"""Traffic and store quotas refuse a run early, name the rule, and apply only when exceeded."""

import numpy as np
import pytest

from duobayes import RefusedError
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.party.store.holder_store import Store
from support.holders import get_batch_usage
from support.marks import mark_slow
from support.operations import get_last_run_id, wait_for_terminal_entry
from support.refinement import (
    BatchWriter,
    add_batch_files,
    assert_same_result,
    count_rows,
    learn_in_plaintext,
    open_sites,
    sample_table,
)
from support.sites import HOLDERS

NAMES = list("abcdef")
K2_SETTINGS = {"order": NAMES, "max_parents": 2}


def generate_chain_table(row_count, cardinality, seed=0):
    """Each column mostly copies the one before, so that the search takes a second step."""
    random = np.random.default_rng(seed)
    steps = random.integers(cardinality, size=(len(NAMES), row_count))
    steps[1:] *= random.random(steps[1:].shape) < 0.1
    return {
        c: np.char.add("s", (v % cardinality).astype(str))
        for c, v in zip(NAMES, steps.cumsum(0), strict=True)
    }


def get_stored_bytes(sites, holder="bob"):
    wait_for_terminal_entry(sites, holder, get_last_run_id(sites))
    with Store(sites.root / holder) as store:
        return store.get_statistics_bytes(*set(HOLDERS) - {holder}, "exact")


def count_charged_runs(sites, holder="bob"):
    with Store(sites.root / holder) as store:
        return len(get_batch_usage(store, "initial").run_digests)


def get_refusal_rule(sites, **plan):
    with pytest.raises(RefusedError, match="bob refused") as refusal:
        sites.driver.learn("study", **plan)
    return refusal.value.rule


@pytest.mark.parametrize("rule", ["max_traffic_gb", "max_store_gb"])
def test_first_step_over_quota_is_refused_before_spending(tmp_path, rule):
    with open_sites(
        tmp_path, BatchWriter(tmp_path)(generate_chain_table(300, cardinality=30))
    ) as sites:
        sites.set_policy("bob", **{rule: 2e-5})
        assert sites.driver.learn("study", **K2_SETTINGS, dry_run=True).refusals["bob"].rule == rule
        assert get_refusal_rule(sites, **K2_SETTINGS) == rule
        assert not get_stored_bytes(sites)
        assert not count_charged_runs(sites)


@pytest.mark.parametrize(("rule", "limit"), [("max_traffic_gb", 8e-3), ("max_store_gb", 2e-4)])
def test_later_step_over_quota_is_refused_before_it_starts(tmp_path, monkeypatch, rule, limit):
    steps, decide = [], OperatorSelector.select_operators
    monkeypatch.setattr(
        OperatorSelector,
        "select_operators",
        lambda *arguments: steps.append(arguments) or decide(*arguments),
    )
    with open_sites(
        tmp_path, BatchWriter(tmp_path)(generate_chain_table(300, cardinality=35))
    ) as sites:
        for holder in HOLDERS:
            sites.set_policy(holder, **{rule: limit})
        with pytest.raises(RefusedError, match=f"rule: {rule}"):
            sites.driver.learn("study", **K2_SETTINGS)
        first_step_bytes = get_stored_bytes(sites)
        assert 15 * 4 * 34**2 < first_step_bytes < 16 * 4 * 34**2 and len(steps) == len(HOLDERS)
        sites.driver.learn("study", **K2_SETTINGS | {"max_parents": 1})
        assert get_stored_bytes(sites) == first_step_bytes


def test_unestimated_traffic_is_refused_when_it_exceeds_quota(tmp_path):
    write_batch = BatchWriter(tmp_path)
    with open_sites(tmp_path, write_batch(sample_table(3000, seed=1))) as sites:
        add_batch_files(
            sites,
            "partial",
            write_batch({name: sample_table(3000, seed=2)[name] for name in "abc"}),
        )
        sent_bytes = sites.driver.learn("study", **K2_SETTINGS, merge="sample").runs[-1].bytes
        sites.set_policy("bob", max_traffic_gb=sent_bytes / 2e9)
        assert get_refusal_rule(sites, **K2_SETTINGS, merge="sample") == "max_traffic_gb"

        stages = set()
        sites.set_policy("bob", max_traffic_gb=1e-5)
        get_refusal_rule(
            sites,
            **K2_SETTINGS,
            merge="sample",
            progress=lambda progress: stages.add(progress.stage),
        )
        assert count_charged_runs(sites) == 3 and "searching" not in stages


def test_released_table_not_counted_by_search_is_subject_to_store_quota(tmp_path):
    plan = {**K2_SETTINGS, "order": list("abc"), "parameters": "exact"}
    with open_sites(
        tmp_path, BatchWriter(tmp_path)(generate_chain_table(300, cardinality=30))
    ) as sites:
        sites.set_policy("bob", max_store_gb=5e-5)
        assert get_refusal_rule(sites, **plan, require=[("a", "c"), ("b", "c")]) == "max_store_gb"
        assert 0 < get_stored_bytes(sites) < 50_000


def write_batch_files(write_batch, table, name, bob_has_extra_rows=False):
    """`bob_has_extra_rows` makes the ID sets differ, which selects hidden matching."""
    row_count = count_rows(table)
    files = write_batch(table, ids=[f"{name}-{row}" for row in range(row_count)])
    doubled_table = {column: np.tile(cells, 2) for column, cells in table.items()}
    if bob_has_extra_rows:
        return files._replace(
            bob=write_batch(doubled_table, ids=[f"{name}-{n}" for n in range(2 * row_count)]).bob
        )
    return files


@pytest.mark.parametrize(
    ("row_count", "cardinality", "hidden", "plan"),
    [
        mark_slow(60, 8, False, {"score": "brier"}),
        mark_slow(60, 4, False, {"order": NAMES, "max_parents": 1, "bootstrap": 10}),
        mark_slow(20_000, 2, False, {"order": NAMES}),
        (60, 12, True, {"order": NAMES, "max_parents": 1}),
        mark_slow(60, 3, True, {"order": NAMES, "max_parents": 1, "scalar_product": "paillier"}),
    ],
)
def test_run_exactly_within_quota_is_not_refused(tmp_path, row_count, cardinality, hidden, plan):
    """This implies that the cost estimate never exceeds the actual usage."""
    files = write_batch_files(
        BatchWriter(tmp_path), generate_chain_table(row_count, cardinality), "p", hidden
    )
    with open_sites(tmp_path / "free", files) as sites:
        sent_bytes, stored_bytes = (
            sites.driver.learn("study", **plan).runs[-1].bytes,
            get_stored_bytes(sites),
        )
    with open_sites(tmp_path, files) as sites:
        sites.set_policy(
            "bob", max_traffic_gb=(sent_bytes + 100) / 1e9, max_store_gb=stored_bytes / 1e9
        )
        sites.driver.learn("study", **plan)
        sites.set_policy("bob", max_store_gb=0)
        sites.driver.learn("again", **plan)


@pytest.mark.slow
def test_moments_evicted_from_cache_are_not_recomputed(tmp_path, monkeypatch):
    write_batch, plan = BatchWriter(tmp_path), {**K2_SETTINGS, "parameters": "exact"}
    batches = [
        write_batch_files(
            write_batch, generate_chain_table(300, 4, seed), seed, bob_has_extra_rows=seed == 1
        )
        for seed in (1, 2)
    ]
    variable_sets = []
    for index, capacity_bytes in enumerate([None, 2000]):
        if capacity_bytes:
            monkeypatch.setattr("duobayes.party.run.share_cache.MAX_UNSAVED_BYTES", capacity_bytes)
            monkeypatch.setattr("duobayes.party.run.share_cache.MAX_LOADED_BYTES", capacity_bytes)
            monkeypatch.setattr(
                "duobayes.party.run.batch_provider.MOMENT_CACHE_BYTES", capacity_bytes
            )
        with open_sites(tmp_path / str(index), batches[0]) as sites:
            add_batch_files(sites, "second", batches[1])
            assert_same_result(
                sites.driver.learn("study", **plan), learn_in_plaintext(*batches, **plan)
            )
            with Store(sites.root / "bob") as store:
                uid = store.list_batches()[0].uid
                variable_sets.append(
                    [store.read_variable_sets(uid, [tag]) for tag in store.get_used_row_counts(uid)]
                )
    assert (
        sum(map(len, variable_sets[1]))
        == len(set().union(*variable_sets[1]))
        == sum(map(len, variable_sets[0]))
    )
    assert len(variable_sets[1]) > len(variable_sets[0])
