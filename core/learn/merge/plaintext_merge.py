"""The sampling merge of Zeng, Xiang and Pacekajus (their Fig. 1), in plaintext.

It is random hot-deck imputation: a row that lacks columns copies them from a donor, drawn uniformly
from the rows of the other set that agree with it on all common columns. A row with no such donor is
dropped.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from duobayes.core.batch import Batch, compute_max_cardinalities
from duobayes.core.errors import InputError
from duobayes.core.learn.catalog import BatchMetadata
from duobayes.core.text import format_names

Indices = NDArray[np.intp]

MERGE_ERROR_HINT = "use --merge statistics"
_KEY_SPACE_LIMIT = 1 << 63


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate the rows of `batches`, which must have the same columns."""
    cardinalities = compute_max_cardinalities(batch.cardinalities for batch in batches)
    codes = {
        name: np.concatenate([batch.codes[name] for batch in batches]) for name in cardinalities
    }
    return Batch(sum(batch.row_count for batch in batches), codes, cardinalities)


def run_sampling_merge(first: Batch, second: Batch, seed: int | None) -> Batch:
    """Return the undropped rows of `first`, then those of `second`, with the columns of both."""
    rng = np.random.default_rng(seed)
    first_keys, second_keys = np.split(compute_join_keys(first, second), [first.row_count])
    return concatenate_batches(
        [
            _impute_from_donors(first, first_keys, second, second_keys, rng),
            _impute_from_donors(second, second_keys, first, first_keys, rng),
        ]
    )


def compute_join_keys(first: Batch, second: Batch) -> Indices:
    """Return dense keys for the rows of `first` and `second`, equal iff the common columns are."""
    common_columns = [name for name in first.codes if name in second.codes]
    combined_batch = concatenate_batches(
        [first.select_columns(common_columns), second.select_columns(common_columns)]
    )
    keys, key_space_size = np.zeros(combined_batch.row_count, np.int64), 1
    for name, cardinality in combined_batch.cardinalities.items():
        if key_space_size * cardinality >= _KEY_SPACE_LIMIT:
            keys, key_space_size = _compute_dense_ranks(keys), combined_batch.row_count
        keys *= cardinality
        keys += combined_batch.codes[name]
        key_space_size *= cardinality
    return _compute_dense_ranks(keys)


def group_batches_by_columns(batches: Sequence[BatchMetadata]) -> list[list[int]]:
    """Return the indices of `batches` grouped by their two column sets, or [] if there is one."""
    groups: dict[frozenset[str], list[int]] = {}
    for batch_index, batch in enumerate(batches):
        groups.setdefault(frozenset(batch.cardinalities), []).append(batch_index)
    if len(groups) > 2:
        examples = [batches[batch_indices[0]].name for batch_indices in groups.values()]
        raise InputError(
            "the sampling merge joins two sets of columns, but the batches "
            f"{format_names(examples)} have {len(groups)} different sets; {MERGE_ERROR_HINT}"
        )
    forgotten_names = [batch.name for batch in batches if batch.forgotten]
    if len(groups) == 2 and forgotten_names:
        raise InputError(
            f"the sampling merge needs the records of every batch, but those of "
            f"{format_names(forgotten_names)} were forgotten; {MERGE_ERROR_HINT}"
        )
    return list(groups.values()) if len(groups) == 2 else []


def merge_metadata(batches: Sequence[BatchMetadata], dropped_row_count: int) -> BatchMetadata:
    """Return the metadata of the single batch that results from merging `batches`."""
    row_count = sum(batch.row_count for batch in batches) - dropped_row_count
    if row_count <= 0:
        raise InputError(
            "the sampling merge dropped every row, because no two rows from the two sets agree "
            f"on all common columns; {MERGE_ERROR_HINT}"
        )
    cardinalities = compute_max_cardinalities(batch.cardinalities for batch in batches)
    observed_row_counts = {
        c: sum(batch.row_count for batch in batches if c in batch.cardinalities)
        for c in cardinalities
    }
    total_row_count = row_count + dropped_row_count
    return BatchMetadata(
        " + ".join(batch.name for batch in batches),
        row_count,
        cardinalities,
        missing_states={
            name: state for batch in batches for name, state in batch.missing_states.items()
        },
        imputed_columns=frozenset(
            name
            for name, observed_row_count in observed_row_counts.items()
            if observed_row_count < total_row_count
        ),
        row_weight=_compute_row_weight(
            mean_copy_count=total_row_count
            / min(observed_row_counts.values(), default=total_row_count)
            - 1
        ),
        dropped_row_count=dropped_row_count,
    )


def _compute_row_weight(mean_copy_count: float) -> float:
    """Return Kish's effective sample size per row, E[m] / E[m²].

    A donor's value occurs m = 1 + Poisson(`mean_copy_count`) times, so counts have the sampling
    variance of that fraction of the rows.
    """
    return (1 + mean_copy_count) / ((1 + mean_copy_count) * (1 + mean_copy_count) + mean_copy_count)


def _compute_dense_ranks(keys: NDArray[np.int64]) -> Indices:
    return np.unique(keys, return_inverse=True)[1]


def _impute_from_donors(
    batch: Batch, keys: Indices, donors: Batch, donor_keys: Indices, rng: np.random.Generator
) -> Batch:
    """Return `batch` with its missing columns imputed from `donors`, minus rows with no donor."""
    missing_columns = [name for name in donors.codes if name not in batch.codes]
    if not missing_columns:
        return batch
    pool_sizes = np.bincount(donor_keys, minlength=batch.row_count + donors.row_count)
    pool_starts = np.cumsum(pool_sizes) - pool_sizes
    has_donor = pool_sizes[keys] > 0
    recipients, keys = batch.take_rows(has_donor), keys[has_donor]
    donor_indices = np.argsort(donor_keys, kind="stable")[
        pool_starts[keys] + rng.integers(pool_sizes[keys])
    ]
    imputed_values = donors.select_columns(missing_columns).take_rows(donor_indices)
    return Batch(
        recipients.row_count,
        {**recipients.codes, **imputed_values.codes},
        {**recipients.cardinalities, **imputed_values.cardinalities},
    )
