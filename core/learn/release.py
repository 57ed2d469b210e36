"""Release of family count tables and match sizes, exactly or by the discrete Gaussian mechanism."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from duobayes.core.learn.arithmetic import Arithmetic
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.counts.moments import CountProvider
from duobayes.core.learn.counts.pooling import compute_pooled_tables
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy import sensitivity
from duobayes.core.learn.privacy.budget import BudgetAllocation, PrivacyParameters
from duobayes.core.learn.privacy.noise import (
    add_gaussian_noise,
    compute_combined_sigma,
    compute_gaussian_sigma,
)


def release_family_counts(
    parents: Mapping[str, Sequence[str]],
    catalog: Catalog,
    count_providers: Sequence[CountProvider],
    arithmetic: Arithmetic,
    rho: float,
    min_cell: int,
) -> dict[str, NDArray[np.int64]]:
    """Reveal each variable's count table, over the batches that can supply its family.

    A table has the axes of the variable's `parents` first. If `rho` > 0, the discrete Gaussian
    mechanism is applied, and all tables together are `rho`-zCDP. Otherwise the counts are exact,
    except that those below `min_cell` are revealed as 0.
    """
    families = [(*parents[child], child) for child in parents]
    variable_sets = [tuple(sorted(family)) for family in families]
    tables = compute_pooled_tables(
        catalog, count_providers, [(s, catalog.get_row_subset(s)) for s in variable_sets]
    )
    flat_counts = np.concatenate(
        [
            table.transpose([variables.index(name) for name in family]).ravel()
            for family, variables, table in zip(families, variable_sets, tables, strict=True)
        ]
    )
    if rho:
        cell_counts = [table.size for table in tables]
        parts = zip(
            np.split(flat_counts, np.cumsum(cell_counts)[:-1]),
            compute_table_sigmas(cell_counts, rho),
            strict=True,
        )
        flat_counts = np.concatenate(
            [add_gaussian_noise(part, sigma, arithmetic.holder_count) for part, sigma in parts]
        )
    elif min_cell > 1:
        flat_counts = arithmetic.suppress_small_counts(flat_counts, min_cell)
    disclosure = Disclosure.NOISY_FAMILY_COUNTS if rho else Disclosure.FAMILY_COUNTS
    return split_family_tables(arithmetic.reveal_counts(flat_counts, disclosure), parents, catalog)


def compute_table_sigmas(cell_counts: Sequence[int], rho: float) -> list[float]:
    """Return one holder's noise sigma for each table, given their `cell_counts` and total `rho`.

    A larger table has smaller counts, so its fraction of `rho` is proportional to the square root
    of its number of cells.
    """
    weights = list(map(math.sqrt, cell_counts))
    rho_per_weight = rho / math.fsum(weights)
    return [
        compute_gaussian_sigma(sensitivity.TABLE_L2_SENSITIVITY, rho_per_weight * weight)
        for weight in weights
    ]


def compute_count_noise(
    counts: Mapping[str, NDArray[np.int64]], plan: Plan, privacy_parameters: PrivacyParameters
) -> dict[str, float]:
    """Return the standard deviation of both holders' noise in each of the released `counts`."""
    rho = BudgetAllocation.from_plan(plan, privacy_parameters).table_rho
    sigmas = compute_table_sigmas([table.size for table in counts.values()], rho) if rho else []
    return dict(zip(counts, map(compute_combined_sigma, sigmas), strict=False))


def release_match_sizes(
    count_providers: Sequence[CountProvider],
    max_sizes: Sequence[int],
    arithmetic: Arithmetic,
    rho: float,
) -> list[int]:
    """Reveal each count provider's row count, clipped to its entry in `max_sizes`.

    If `rho` > 0, the discrete Gaussian mechanism is applied, and results are at least 1. A record
    is in only one batch, so by parallel composition each count uses all of `rho`.
    """
    sizes = np.array(
        [count_provider.compute_tables([()])[0] for count_provider in count_providers], np.uint32
    )
    if rho:
        sizes = add_gaussian_noise(
            sizes,
            compute_gaussian_sigma(sensitivity.ROW_COUNT_SENSITIVITY, rho),
            arithmetic.holder_count,
        )
    disclosure = Disclosure.NOISY_COMMON_COUNT if rho else Disclosure.COMMON_COUNT
    clipped_sizes: list[int] = (
        arithmetic.reveal_counts(sizes, disclosure).clip(int(rho > 0), max_sizes).tolist()
    )
    return clipped_sizes


def split_family_tables(
    flat_counts: NDArray[np.int64], parents: Mapping[str, Sequence[str]], catalog: Catalog
) -> dict[str, NDArray[np.int64]]:
    """Split `flat_counts` into one table per variable, in the order of `parents`."""
    tables = {}
    for child in parents:
        family = (*parents[child], child)
        cells, flat_counts = np.split(flat_counts, [catalog.count_cells(family)])
        tables[child] = cells.reshape([catalog.cardinalities[name] for name in family])
    return tables
