"""Bootstrap replicates against searches on duplicated rows, and private against plaintext."""

import json
from collections import Counter

import numpy as np
import pandas
import pytest

import duobayes
from duobayes import InputError, RefusedError
from duobayes.core.batch import AuxiliaryColumn, Batch
from duobayes.core.learn.counts.bootstrap_groups import (
    assign_bootstrap_groups,
    sample_replicate_masks,
)
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.network.equivalence import find_reversible_arcs
from duobayes.party.commands.erase import forget_batch
from duobayes.party.config.policy import Policy
from support.marks import mark_slow
from support.sites import HOLDERS, Sites, run_cli, write_table

ORDER = list("abcde")
# A multiple of every bootstrap group count used here, so that each replicate has ROW_COUNT rows.
ROW_COUNT = 252


def generate_weakly_dependent_table(row_count=ROW_COUNT, seed=0, missing_fraction=0.0):
    """Some dependencies are near the detection threshold at this `row_count`."""
    rng = np.random.default_rng(seed)
    a, b, c_noise, d_noise, e_noise = rng.random((5, row_count))
    c = (a > 0.5) + (b > 0.5) * (c_noise > 0.5).astype(int)
    table = {"a": a > 0.5, "b": b > 0.5, "c": c, "d": d_noise < 0.4 + 0.1 * c}
    table["e"] = e_noise < 0.4 + 0.15 * table["d"]
    labels = {name: np.take(list("xyz"), codes.astype(int)) for name, codes in table.items()}
    return {
        name: np.where(rng.random(row_count) < missing_fraction, "", x)
        for name, x in labels.items()
    }


def compute_edge_strengths(results, ordered):
    edge_counts, forward_counts = Counter(), Counter()
    for result in results:
        undirected_arcs = set() if ordered else find_reversible_arcs(result.network)
        for arc in result.arcs:
            edge_counts[edge := tuple(sorted(arc))] += 1
            forward_counts[edge] += 0.5 if arc in undirected_arcs else arc == edge
    return [
        (*x, edge_counts[x] / len(results), forward_counts[x] / len(results))
        for x in sorted(edge_counts)
    ]


@pytest.mark.parametrize(
    ("replicate_count", "missing_fraction", "settings"),
    [(70, 0, {"order": ORDER}), (12, 0, {}), (12, 0.1, {}), (12, 0, {"score": "brier"})],
)
def test_replicate_equals_a_search_on_its_duplicated_groups(
    replicate_count, missing_fraction, settings
):
    data = pandas.DataFrame(generate_weakly_dependent_table(missing_fraction=missing_fraction))
    bootstrap_groups = (
        assign_bootstrap_groups(Batch(ROW_COUNT, {}, {}), replicate_count)
        .codes[AuxiliaryColumn.BOOTSTRAP_GROUP]
        .astype(int)
    )
    resampled_frames = (
        pandas.concat([data[replicate_mask >> bootstrap_groups & 1 == 1]] * 2)
        for replicate_mask in sample_replicate_masks(replicate_count)
    )
    expected = compute_edge_strengths(
        [duobayes.local(x, **settings) for x in resampled_frames], "order" in settings
    )
    result, baseline = (duobayes.local(data, bootstrap=n, **settings) for n in (replicate_count, 0))
    assert result.strength == expected and any(0.2 < edge[2] < 0.8 for edge in expected)
    assert (result.moves, result.evidence, baseline.strength) == (
        baseline.moves,
        baseline.evidence,
        [],
    )


@pytest.mark.slow
def test_strengths_agree_with_row_resampling():
    """The input is sorted, which would bias bootstrap groups of contiguous rows."""
    data, settings = (
        pandas.DataFrame(generate_weakly_dependent_table(500)).sort_values(ORDER),
        {"order": ORDER},
    )
    resampled_frames = (data.sample(frac=1, replace=True, random_state=seed) for seed in range(200))
    expected = compute_edge_strengths(
        [duobayes.local(x, **settings) for x in resampled_frames], ordered=True
    )
    actual = {(a, b): s for a, b, s, _ in duobayes.local(data, bootstrap=200, **settings).strength}
    # Each side has a standard error of up to 0.035.
    assert all(abs(actual.get((a, b), 0) - strength) < 0.15 for a, b, strength, _ in expected)
    assert sum(0.15 < strength < 0.85 for _, _, strength, _ in expected) >= 2


def write_holder_files(root, table, name="initial", unmatched_counts=(0, 0)):
    """Yield Alice's and Bob's files. IDs sort in row order, and unmatched IDs sort last."""
    row_count = len(table["a"])
    for holder, names, unmatched_count in zip(
        HOLDERS, ("ace", "bd"), unmatched_counts, strict=True
    ):
        ids = [f"{name}-{n:04}" for n in range(row_count)] + [
            f"z-{holder}-{n}" for n in range(unmatched_count)
        ]
        columns = {
            column: np.resize(table[column], row_count + unmatched_count) for column in names
        }
        yield write_table(root / f"{holder}-{name}.csv", columns, ids)


@pytest.mark.parametrize(
    ("unmatched_counts", "settings"),
    [
        mark_slow((0, 0), {}),
        mark_slow((0, 40), {}),
        ((0, 40), {"order": ORDER, "matching": "open", "score": "brier"}),
    ],
)
def test_private_bootstrap_matches_plaintext_before_and_after_refinement(
    tmp_path, unmatched_counts, settings
):
    tables, settings = (
        [
            generate_weakly_dependent_table(missing_fraction=0.05),
            generate_weakly_dependent_table(100, 1),
        ],
        {"bootstrap": 8, **settings},
    )
    with Sites(
        tmp_path, *write_holder_files(tmp_path, tables[0], unmatched_counts=unmatched_counts)
    ) as sites:
        results = [sites.driver.learn("study", **settings)]
        sites.add_batch("later", *write_holder_files(tmp_path, tables[1], "later"))
        results.append(sites.driver.refine("study"))
    for batch_count, private_result in enumerate(results, start=1):
        plaintext_result = duobayes.local(
            list(map(pandas.DataFrame, tables[:batch_count])), **settings
        )
        assert private_result.strength == plaintext_result.strength != []
        assert (private_result.moves, private_result.evidence) == (
            plaintext_result.moves,
            plaintext_result.evidence,
        )


def test_bootstrap_counts_as_one_approved_run_and_repeats_identically(tmp_path):
    paths, settings = (
        write_holder_files(tmp_path, generate_weakly_dependent_table(), unmatched_counts=(30, 40)),
        {"bootstrap": 8},
    )
    with Sites(tmp_path, *paths, policy=Policy()) as sites:
        sites.driver.learn("study", dry_run=True)
        sites.approve_study()
        with pytest.raises(RefusedError, match="approval"):
            sites.default_driver.learn("study", **settings)
        (request,) = duobayes.approve(tmp_path / "bob")
        assert "repeats the search on 8 halves" in " ".join(str(request).split())
        sites.approve_study()
        first, second = (sites.default_driver.learn("study", **settings) for _ in range(2))
    assert first.privacy.structure == "exact" and Disclosure.REPLICATES in first.disclosed
    assert first.strength == second.strength and any(edge[2] < 1 for edge in first.strength)
    (batch,) = json.loads(run_cli("status", tmp_path / "bob", "--json").stdout)["batches"]
    assert batch["runs_used"] == 1


def test_forgotten_records_cannot_be_resampled(tmp_path):
    with Sites(tmp_path, *write_holder_files(tmp_path, generate_weakly_dependent_table())) as sites:
        first = sites.driver.learn("study", bootstrap=2)
        forget_batch(tmp_path / "alice", "initial", confirmed=True)
        with pytest.raises(InputError, match="'initial' are forgotten; use --bootstrap 0"):
            sites.driver.learn("study", bootstrap=2)
        assert sites.driver.learn("study").parents == first.parents
