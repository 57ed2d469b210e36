import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import duobayes
from duobayes.core.batch import Batch
from duobayes.core.errors import InputError
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.learn.merge.plaintext_merge import (
    concatenate_batches,
    group_batches_by_columns,
    merge_metadata,
    run_sampling_merge,
)
from support.sites import write_table


def make_batch(**columns):
    codes = {name: np.array(values, np.uint8) for name, values in columns.items()}
    cardinalities = {name: int(values.max(initial=0)) + 1 for name, values in codes.items()}
    return Batch(len(next(iter(codes.values()))), codes, cardinalities)


def list_rows(batch, columns):
    return [tuple(int(batch.codes[c][row]) for c in columns) for row in range(batch.row_count)]


def test_concatenate_keeps_row_order_and_maximum_cardinalities():
    combined_batch = concatenate_batches([make_batch(a=[0, 1], b=[2, 0]), make_batch(b=[1], a=[3])])
    assert list_rows(combined_batch, "ab") == [(0, 2), (1, 0), (3, 1)]
    assert combined_batch.cardinalities == {"a": 4, "b": 3}


@given(st.sets(st.sampled_from("abcd")), st.sets(st.sampled_from("abcd")), st.integers(0, 999))
def test_each_row_is_completed_by_a_matching_donor_or_dropped(first_columns, second_columns, seed):
    rng = np.random.default_rng(seed)
    batches = []
    for columns in (first_columns, second_columns):
        row_count, cardinalities = (
            int(rng.integers(12)),
            {c: int(rng.integers(1, 4)) for c in columns},
        )
        codes = {
            c: rng.integers(cardinality, size=row_count, dtype=np.uint8)
            for c, cardinality in cardinalities.items()
        }
        batches.append(Batch(row_count, codes, cardinalities))
    merged_batch, start = run_sampling_merge(*batches, seed), 0
    common_columns = sorted(first_columns & second_columns)
    for recipients, donors in (batches, batches[::-1]):
        absent_columns = donors.codes.keys() - recipients.codes.keys()
        is_retained = [
            not absent_columns or key in list_rows(donors, common_columns)
            for key in list_rows(recipients, common_columns)
        ]
        segment = merged_batch.take_rows(slice(start, start + sum(is_retained)))
        assert list_rows(segment, recipients.codes) == list_rows(
            recipients.take_rows(np.array(is_retained, bool)), recipients.codes
        )
        if absent_columns:
            assert set(list_rows(segment, donors.codes)) <= set(list_rows(donors, donors.codes))
        start += sum(is_retained)
    assert merged_batch.row_count == start


def test_donors_are_uniform_and_independent():
    donors = make_batch(key=[0, 1, 0, 1, 0], who=[0, 1, 2, 3, 4])
    donor_indices = run_sampling_merge(make_batch(key=[0] * 9000), donors, seed=0).codes["who"][
        :9000
    ]
    assert set(donor_indices) == {0, 2, 4}
    assert (
        chisquare(np.bincount(donor_indices[::2] // 2 * 3 + donor_indices[1::2] // 2)).pvalue
        > 0.001
    )


def test_seed_determines_the_donors():
    batches = make_batch(a=[0] * 50), make_batch(b=range(50))
    assert (
        list_rows(run_sampling_merge(*batches, 1), "b")
        == list_rows(run_sampling_merge(*batches, 1), "b")
        != list_rows(run_sampling_merge(*batches, 2), "b")
    )


def test_keys_wider_than_64_bits_are_distinguished_by_any_column():
    keys = {f"k{index}": np.eye(140, dtype=int)[index] for index in range(140)}
    donors = make_batch(**keys, who=np.arange(140) % 64).take_rows(slice(1, None))
    merged_batch = run_sampling_merge(make_batch(**keys), donors, seed=0)
    assert merged_batch.codes["who"].tolist() == 2 * donors.codes["who"].tolist()


OLD_BATCH = BatchMetadata("old", 10, {"a": 2, "b": 3})
NEW_BATCH = BatchMetadata("new", 5, {"b": 4, "c": 2})
FORGOTTEN_BATCH = BatchMetadata("gone", 7, {"b": 2, "a": 2}, forgotten=True)


def test_batches_are_grouped_by_their_columns():
    assert group_batches_by_columns(
        [OLD_BATCH, NEW_BATCH, BatchMetadata("more", 1, {"b": 5, "a": 2})]
    ) == [[0, 2], [1]]
    assert group_batches_by_columns([OLD_BATCH, FORGOTTEN_BATCH]) == []


@pytest.mark.parametrize(
    ("third_batch", "reason"),
    [
        (FORGOTTEN_BATCH, "'gone' were forgotten"),
        (BatchMetadata("odd", 1, {"a": 2}), "3 different sets"),
    ],
)
def test_unmergeable_batches_are_refused_with_the_alternative(third_batch, reason):
    with pytest.raises(InputError, match=f"{reason}.*--merge statistics"):
        group_batches_by_columns([OLD_BATCH, NEW_BATCH, third_batch])


def test_merged_metadata_has_row_counts_imputed_columns_and_cardinalities():
    metadata = merge_metadata([OLD_BATCH, NEW_BATCH], 3)
    assert (metadata.row_count, metadata.dropped_row_count, metadata.imputed_columns) == (
        12,
        3,
        {"a", "c"},
    )
    assert metadata.cardinalities == {"a": 2, "b": 4, "c": 2}
    with pytest.raises(InputError, match="dropped every row"):
        merge_metadata([OLD_BATCH, NEW_BATCH], 15)


@pytest.mark.parametrize("score", ["k2", "bdeu", "bic"])
def test_imputed_copies_do_not_create_spurious_arcs(tmp_path, score):
    """Ten independent binary columns, of which the old batch lacks five."""
    rng, names = np.random.default_rng(1), [f"c{n}" for n in range(10)]
    old_path = write_table(tmp_path / "old.csv", {c: rng.integers(2, size=5000) for c in names[:5]})
    new_path = write_table(tmp_path / "new.csv", {c: rng.integers(2, size=500) for c in names})
    result = duobayes.local([old_path, new_path], order=names, score=score, merge="sample", seed=1)
    assert len(result.arcs) <= 4
