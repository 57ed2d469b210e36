"""Secret-shared count tables against plaintext counts."""

import itertools

import numpy as np
import pytest

from duobayes.core.batch import Batch
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.counts.pooling import compute_pooled_tables
from duobayes.core.learn.counts.shared_moments import SharedMoments
from duobayes.core.mpc.products.rlwe import MAX_SEGMENT_ROWS, RlweProducts
from duobayes.core.mpc.products.scheduler import ProductScheduler
from support.pair import run_pair


def make_random_batch(row_count, cardinalities):
    rng = np.random.default_rng(row_count)
    return Batch(
        row_count,
        {v: rng.integers(0, r, row_count, np.uint8) for v, r in cardinalities.items()},
        cardinalities,
    )


def assert_counts_match(batch, party_columns, steps):
    def run_party(session):
        local_batch, peer_batch = (
            batch.select_columns(party_columns[party_id])
            for party_id in (session.party_id, 1 - session.party_id)
        )
        count_provider = SharedMoments(
            session, local_batch, peer_batch.cardinalities, RlweProducts(session, local_batch)
        ).make_count_provider()
        return [
            table
            for variable_sets in steps
            for table in count_provider.compute_tables(variable_sets)
        ]

    for variables, a, b in zip(itertools.chain(*steps), *run_pair(run_party), strict=True):
        assert (np.add(a, b) == batch.compute_count_table(variables)).all(), variables


@pytest.mark.parametrize("row_count", [1, 63, 2049, MAX_SEGMENT_ROWS + 1])
def test_shared_tables_match_plaintext_for_any_variables(row_count):
    cardinalities = {"a": 3, "b": 2, "c": 1, "d": 4, "e": 2}
    steps = [list(itertools.combinations(cardinalities, size)) for size in (2, 3, 5)]
    assert_counts_match(make_random_batch(row_count, cardinalities), ("ace", "bd"), steps)


@pytest.mark.parametrize("party_columns", [("ac", "b"), ("b", "ac")])
def test_shared_tables_match_plaintext_across_several_vector_groups(party_columns):
    assert_counts_match(
        make_random_batch(500, {"a": 20, "b": 3, "c": 20}), party_columns, [[("a", "b", "c")]]
    )


def test_round_count_is_independent_of_batch_count():
    batches = [make_random_batch(40 + n, {"a": 3, "b": 2 + n % 2, "c": 4}) for n in range(6)]
    catalog = Catalog(
        [
            BatchMetadata(str(entry.row_count), entry.row_count, entry.cardinalities)
            for entry in batches
        ]
    )
    variables = ("a", "b", "c")

    def run_party(session):
        scheduler, count_providers, initial_rounds = (
            ProductScheduler(session),
            [],
            session.channel.round_trips,
        )
        for batch in batches:
            local_batch, peer_batch = (
                batch.select_columns(columns)
                for columns in ("ac", "b")[:: 1 - 2 * session.party_id]
            )
            products = RlweProducts(session, local_batch, scheduler)
            count_providers.append(
                SharedMoments(
                    session, local_batch, peer_batch.cardinalities, products
                ).make_count_provider()
            )
        (table,) = compute_pooled_tables(
            catalog, count_providers, [(variables, catalog.get_row_subset(variables))]
        )
        return table, session.channel.round_trips - initial_rounds

    (first, round_count), (second, _) = run_pair(run_party)
    expected = np.zeros((3, 3, 4), int)
    for batch in batches:
        expected[:, : batch.cardinalities["b"]] += batch.compute_count_table(variables)
    assert round_count == 4 and (first + second == expected).all()
