"""The RLWE and Paillier scalar products against plaintext multiplication."""

import itertools

import numpy as np
import pytest

from duobayes.core.limits import MAX_ROWS
from duobayes.core.mpc.products.paillier import PaillierKeys, PaillierProducts
from duobayes.core.mpc.products.rlwe import MAX_SEGMENT_ROWS, RlweProducts
from duobayes.core.mpc.products.scheduler import ProductScheduler
from duobayes.core.mpc.products.vector_groups import VectorGroup
from support.marks import mark_slow
from support.mpc_inputs import MatrixBitVectors
from support.pair import run_pair


def make_group_pairs(first_sizes, second_sizes):
    """Return all pairs of party 0's groups of `first_sizes` and party 1's of `second_sizes`."""
    party_groups = [
        [VectorGroup(party_id, (), sum(sizes[:n]), size) for n, size in enumerate(sizes)]
        for party_id, sizes in enumerate((first_sizes, second_sizes))
    ]
    return list(itertools.product(*party_groups))


def assert_products_match(bits, steps, make_products=RlweProducts, **options):
    """`bits` holds each party's vectors, and `steps` the group pairs of each call."""

    def run_party(session):
        products = make_products(session, MatrixBitVectors(bits[session.party_id]))
        return [matrix for step in steps for matrix in products.start_products(step)()]

    for pair, a, b in zip(itertools.chain(*steps), *run_pair(run_party, **options), strict=True):
        x, y = (bits[group.owner_id][group.start :][: group.size] for group in pair)
        assert (a + b).tolist() == [np.count_nonzero(row & y, axis=1).tolist() for row in x], pair


# Later steps reuse the messages of earlier ones.
STEPS = [
    make_group_pairs([2], [1, 3]),
    make_group_pairs([2, 1], [1, 3]),
    make_group_pairs([2, 1, 4], [1, 3, 3]),
]


@pytest.mark.parametrize(
    "row_count", [1, 63, 2047, 2048, 2049, 4096, 65_536, 100_000, MAX_SEGMENT_ROWS + 1]
)
def test_lattice_products_match_plaintext(rng, row_count):
    assert_products_match(rng.integers(0, 2, (2, 7, row_count), np.uint8), STEPS)


@pytest.mark.parametrize("capacity_bytes", [0, 15_000, 40_000])
def test_lattice_products_match_with_a_small_cache_and_several_threads(rng, capacity_bytes):
    bits = rng.integers(0, 2, (2, 7, 3000), np.uint8)
    assert_products_match(
        bits,
        STEPS,
        lambda s, local_vectors: RlweProducts(
            s, local_vectors, ProductScheduler(s, capacity_bytes)
        ),
        thread_count=2,
    )


def test_lattice_products_match_when_messages_span_several_rounds(rng):
    bits, reports = rng.integers(0, 2, (2, 18_000, 3), np.uint8), []
    assert_products_match(bits, [make_group_pairs([1], [60] * 300)], progress=reports.append)
    assert any(report.done for report in reports)


def test_lattice_products_match_across_several_tiles(rng):
    bits = rng.integers(0, 2, (2, 540, 9), np.uint8)
    assert_products_match(bits, [make_group_pairs([60] * 9, [60] * 9)])


def test_batches_and_segments_add_no_rounds(rng):
    batches = [
        rng.integers(0, 2, (2, 3, row_count), np.uint8)
        for row_count in (9, 3000, MAX_SEGMENT_ROWS + 1)
    ]

    def run_party(session):
        scheduler, results, round_counts = ProductScheduler(session), [], []
        for batch_subset in (batches[:1], batches):
            initial_rounds = session.channel.round_trips
            multipliers = [
                RlweProducts(session, MatrixBitVectors(bits[session.party_id]), scheduler)
                for bits in batch_subset
            ]
            pending_results = [
                products.start_products(make_group_pairs([3], [3])) for products in multipliers
            ]
            results = [collect()[0] for collect in pending_results]
            round_counts.append(session.channel.round_trips - initial_rounds)
        return results, round_counts

    (first, round_counts), (second, _) = run_pair(run_party)
    assert round_counts == [4, 4]
    for (x, y), a, b in zip(batches, first, second, strict=True):
        assert (a + b == x.astype(int) @ y.T).all()


def measure_bytes_per_step(row_count, steps, **options):
    """Return the bytes that each party sends in each of `steps`."""

    def run_party(session):
        products = RlweProducts(session, MatrixBitVectors(np.zeros((4, row_count))), **options)
        byte_counts = [session.channel.bytes_sent]
        for step in steps:
            products.start_products(step)()
            byte_counts.append(session.channel.bytes_sent)
        return np.diff(byte_counts)

    return np.array(run_pair(run_party))


def test_single_columns_are_encrypted_early_if_their_direction_is_idle():
    local_groups, peer_groups = (
        [VectorGroup(party_id, (name,), 0, 1) for name in "wxyz"] for party_id in (0, 1)
    )
    first_step = list(itertools.product(local_groups[:3], peer_groups))
    second_step = [(VectorGroup(0, ("x", "y"), 0, 4), peer_groups[0])]
    message_counts = measure_bytes_per_step(100_000, [first_step, second_step]) // 330_000
    assert message_counts.tolist() == [[3, 0], [2, 0]]


@pytest.mark.parametrize("max_product", [0, 30, 31, 991, 992, 1500, 1501])
def test_products_are_exact_at_both_ends_of_a_public_bound(max_product):
    """One party's vectors can be all ones, as the larger holder's nearly are after alignment."""
    sparse_vector = np.arange(3000) < max_product
    bits = [
        np.stack([sparse_vector, sparse_vector & False]),
        np.stack([sparse_vector, ~sparse_vector, sparse_vector | True]),
    ]
    for party_vectors, sizes in ((bits, ([2], [3])), (bits[::-1], ([3], [2]))):
        assert_products_match(
            party_vectors,
            [make_group_pairs(*sizes)],
            lambda s, local_vectors: RlweProducts(s, local_vectors, max_product=max_product),
        )


def test_public_product_bound_reduces_traffic():
    bounded_bytes, unbounded_bytes = (
        measure_bytes_per_step(50_000, [make_group_pairs([4], [4])], max_product=m).sum()
        for m in (50, None)
    )
    assert bounded_bytes < 0.75 * unbounded_bytes


@pytest.mark.slow
def test_paillier_products_match_with_more_vectors_than_slots(rng):
    steps = [make_group_pairs([41], [42]), make_group_pairs([41, 1], [42, 1])[1::2]]
    bits = rng.integers(0, 2, (2, 43, 7), np.uint8)
    assert_products_match(
        bits, steps, lambda s, local_vectors: PaillierProducts(s, local_vectors, PaillierKeys(s))
    )


@pytest.mark.parametrize("row_count", [MAX_SEGMENT_ROWS, mark_slow(MAX_ROWS)])
def test_products_of_all_ones_vectors_are_exact(row_count):
    """All-ones vectors maximize both the product and the noise."""
    assert_products_match(
        np.ones((2, 3, row_count), np.uint8), [make_group_pairs([1] * 3, [1] * 3)]
    )


@pytest.mark.parametrize(
    "row_count", [1, 59, 60, 121, 122, 1981, 1982, 1984, 63_485, 63_486, 253_949]
)
def test_products_are_exact_at_the_ends_of_their_range(row_count):
    """Equal and complementary vectors give the extreme values that the count bits must hold."""
    alternating_bits = np.arange(row_count, dtype=np.uint8) % 2
    vectors = np.stack(
        [alternating_bits, 1 - alternating_bits, alternating_bits * 0, alternating_bits | 1]
    )
    assert_products_match([vectors] * 2, [make_group_pairs([4], [4])])
