import numpy as np
import pytest

from duobayes.core.mpc.psi import circuit_psi, parameters
from duobayes.core.mpc.psi.circuit_psi import build_row_alignment
from duobayes.core.mpc.psi.errors import HashingFailureError
from duobayes.core.mpc.psi.parameters import PsiParameters
from support.marks import mark_slow_except
from support.pair import run_pair


def make_id_sets(first_count, second_count, common_count):
    """Return two sorted ID arrays of different item sizes that overlap in `common_count` IDs."""
    id_ranges = (
        range(first_count),
        range(first_count - common_count, first_count - common_count + second_count),
    )
    return [
        np.sort(np.array([f"id-{id_value}" for id_value in id_range], f"S{item_size}"))
        for id_range, item_size in zip(id_ranges, (11, 40), strict=True)
    ]


def run_alignment(id_sets, **options):
    return run_pair(
        lambda s: build_row_alignment(s, id_sets[s.party_id], len(id_sets[1 - s.party_id])),
        **options,
    )


def assert_alignment_correct(id_sets, **options):
    """Joining `id_sets` on their aligned row indices must equal the plaintext join on IDs."""
    first, second = run_alignment(id_sets, **options)
    assert (
        first.row_count
        == second.row_count
        == PsiParameters.from_set_sizes(*map(len, id_sets)).row_count
    )
    for ids, indices in zip(id_sets, (first.row_indices, second.row_indices), strict=True):
        assert len(indices) == len(ids) == len(set(indices) & set(range(first.row_count)))
    aligned_pairs, expected_pairs = (
        set(zip(*np.intersect1d(*keys, return_indices=True)[1:], strict=True))
        for keys in ((first.row_indices, second.row_indices), id_sets)
    )
    assert aligned_pairs == expected_pairs


@pytest.mark.parametrize(
    "sizes",
    [
        *[(0, 0, 0), (0, 3, 0), (1, 1, 0), (1, 1, 1), (1, 3000, 1), (3000, 2, 1)],
        *[(500, 500, 0), (500, 500, 500), (499, 500, 499), (20_000, 20_000, 12_000)],
    ],
)
def test_only_common_ids_are_aligned_to_the_same_row(sizes):
    assert_alignment_correct(make_id_sets(*sizes))


@pytest.mark.parametrize("seed", mark_slow_except(range(8), [0, 1]))
def test_alignment_is_correct_with_several_partitions(monkeypatch, seed):
    monkeypatch.setattr(parameters, "IDS_PER_PARTITION", 64)
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([rng.integers(65, 400), int(2 ** rng.uniform(0, 8))]).tolist()
    assert_alignment_correct(make_id_sets(*sizes, int(rng.integers(min(sizes) + 1))), seed=seed)


@pytest.mark.slow
def test_alignment_is_correct_for_large_id_sets():
    assert_alignment_correct(make_id_sets(300_000, 280_000, 150_000))


def test_alignment_length_has_small_overhead():
    assert PsiParameters.from_set_sizes(1, 1).row_count == 41
    assert PsiParameters.from_set_sizes(100_000, 100_000).row_count < 207_000
    assert (
        PsiParameters.from_set_sizes(5000, 10**6).row_count
        == PsiParameters.from_set_sizes(10**6, 5000).row_count
        < 1_008_000
    )


def test_repeated_alignments_assign_different_rows():
    id_sets = make_id_sets(100, 100, 100)
    for first, second in run_pair(
        lambda s: [build_row_alignment(s, id_sets[s.party_id], 100) for _ in "12"]
    ):
        assert (first.row_indices == second.row_indices).sum() < 10


def test_tag_collision_raises_hashing_failure(monkeypatch):
    original_compare_tags = circuit_psi.compute_tag_equality
    monkeypatch.setattr(
        circuit_psi,
        "compute_tag_equality",
        lambda session, bits: original_compare_tags(session, bits[:4]),
    )
    with pytest.raises(HashingFailureError):
        run_alignment(make_id_sets(100, 100, 50))


def test_partition_overflow_raises_hashing_failure(monkeypatch):
    monkeypatch.setattr(parameters, "IDS_PER_PARTITION", 64)
    monkeypatch.setattr(
        circuit_psi,
        "compute_partition_capacity",
        lambda id_count, partition_count: id_count // partition_count,
    )
    with pytest.raises(HashingFailureError):
        run_alignment(make_id_sets(101, 101, 50))
