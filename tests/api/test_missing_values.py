"""`--missing skip` is compared with direct counting on the observed rows."""

import math
from collections import Counter

import numpy as np
import pytest

import duobayes
from duobayes.cli.tools.score_file import compute_family_scores
from duobayes.core.data.files.data_source import DataSource
from duobayes.core.learn.scores.score import Score
from support.marks import mark_slow
from support.refinement import (
    ORDER,
    BatchWriter,
    assert_same_result,
    drop_columns,
    get_labelled_counts,
    learn_in_plaintext,
    sample_table,
)


def insert_missing_values(table, fraction, seed, names=ORDER):
    random = np.random.default_rng(seed)
    missing_masks = {c: (c in names) & (random.random(len(table[c])) < fraction) for c in table}
    return {c: np.where(missing_masks[c], "", table[c]) for c in table}


def select_observed_rows(table, names):
    return [row for row in zip(*(table[name] for name in names), strict=True) if "" not in row]


def compute_k2_score(rows, cardinality):
    """The last value of each of `rows` is the child's, which has `cardinality` states."""
    totals = Counter(row[:-1] for row in rows).values()
    log_factorial_sum = sum(math.lgamma(count + 1) for count in Counter(rows).values())
    return log_factorial_sum - sum(
        math.lgamma(total + cardinality) - math.lgamma(cardinality) for total in totals
    )


def run_reference_k2(table, child):
    cardinality, parents = len(set(table[child]) - {""}), []

    def compute_score_delta(parent):
        rows = select_observed_rows(table, [parent, *parents, child])
        return compute_k2_score(rows, cardinality) - compute_k2_score(
            [row[1:] for row in rows], cardinality
        )

    while len(parents) < 3:
        score_deltas = {
            z: compute_score_delta(z) for z in ORDER[: ORDER.index(child)] if z not in parents
        }
        if max(score_deltas.values(), default=0) <= 0:
            break
        parents.append(max(score_deltas, key=score_deltas.get))
    return parents


@pytest.mark.parametrize("seed", range(4))
def test_k2_scores_each_candidate_on_rows_where_family_is_observed(tmp_path, seed):
    table = insert_missing_values(sample_table(300, seed), 0.3, seed, names="abde")
    files = BatchWriter(tmp_path)(table)
    result = learn_in_plaintext(files, order=ORDER)
    assert result.parents == {child: run_reference_k2(table, child) for child in ORDER}
    scores = compute_family_scores(DataSource(files.joined), result.network, Score("k2"))
    for child, counts in get_labelled_counts(result).items():
        rows = select_observed_rows(table, [*result.parents[child], child])
        assert counts == Counter(rows) and "missing" not in result.states[child]
        assert scores[child] == pytest.approx(compute_k2_score(rows, len(result.states[child])))


@pytest.mark.parametrize("order", [(), ("a", "b")])
def test_columns_missing_in_same_rows_get_no_arc(tmp_path, order):
    table = sample_table(5000, 1, {"a": [], "b": []})
    missing_mask = np.random.default_rng(2).random(5000) < 0.3
    files = BatchWriter(tmp_path)({name: np.where(missing_mask, "", table[name]) for name in table})
    assert learn_in_plaintext(files, order=order).arcs == []
    assert len(learn_in_plaintext(files, order=order, missing="state").arcs) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"order": ORDER},
        mark_slow({"score": "brier"}),
        mark_slow({"score": "bdeu"}),
        mark_slow({"order": ORDER, "missing": "state"}),
    ],
)
def test_private_equals_plaintext_when_later_batch_has_missing_values(tmp_path, settings):
    write_batch = BatchWriter(tmp_path)
    old_batch = write_batch(
        insert_missing_values(drop_columns(sample_table(500, 1), "c"), 0.2, 1, names="ad")
    )
    later_table = insert_missing_values(sample_table(400, 2), 0.2, 2, names="abce")
    new_batch = write_batch(later_table | {"f": np.full(400, "")})
    holder_files = [old_batch.alice, new_batch.alice], [old_batch.bob, new_batch.bob]
    result = duobayes.simulate(*holder_files, id="id", parameters="exact", **settings)
    assert_same_result(result, learn_in_plaintext(old_batch, new_batch, **settings))
