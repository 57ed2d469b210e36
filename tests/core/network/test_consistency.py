import itertools

import numpy as np
import pytest
from scipy.optimize import nnls

from duobayes.core.network.consistency import NoisyTable, enforce_consistency, estimate_row_count

CARDINALITIES = {"a": 2, "b": 3, "c": 2, "d": 3, "e": 1, "f": 2}
FAMILIES = ["a", "ab", "bac", "dcb", "ead", "f"]


def compute_marginal(cells, variables, retained_variables):
    return np.einsum(f"{variables}->{''.join(sorted(retained_variables))}", cells).ravel()


def solve_least_squares(tables, row_count):
    """Reference solution: one NNLS problem, with the equality constraints as large penalties."""
    end_offsets = np.cumsum([table.counts.size for table in tables])

    def compute_residuals(flat_cells):
        cells = [
            x.reshape(t.counts.shape)
            for x, t in zip(np.split(flat_cells, end_offsets), tables, strict=False)
        ]
        labelled_tables = [(x, t.variables) for x, t in zip(cells, tables, strict=True)]
        equations = [[x.sum() - row_count for x in cells]] + [
            compute_marginal(x, u, set(u) & set(v)) - compute_marginal(y, v, set(u) & set(v))
            for (x, u), (y, v) in itertools.combinations(labelled_tables, 2)
        ]
        weighted_errors = [
            ((x - t.counts) / t.sigma).ravel() for x, t in zip(cells, tables, strict=True)
        ]
        return np.concatenate([*weighted_errors, 1e3 * np.concatenate(equations)])

    intercept = compute_residuals(np.zeros(end_offsets[-1]))
    matrix = np.transpose([compute_residuals(unit) - intercept for unit in np.eye(end_offsets[-1])])
    return nnls(matrix, -intercept)[0]


@pytest.mark.parametrize("seed", range(5))
def test_reconciled_tables_are_the_nearest_consistent_nonnegative_tables(seed):
    rng = np.random.default_rng(seed)
    tables = [
        NoisyTable(
            family, rng.integers(-60, 150, [CARDINALITIES[v] for v in family]), rng.uniform(5, 50)
        )
        for family in FAMILIES
    ]
    actual = np.concatenate([cells.ravel() for cells in enforce_consistency(tables, 400)])
    assert (actual == 0).any()
    assert actual == pytest.approx(solve_least_squares(tables, 400), abs=0.05)


def test_total_is_weighted_by_inverse_variance():
    tables = [NoisyTable("a", np.array([40, 60]), 1), NoisyTable("b", np.array([200, 0]), 3)]
    assert estimate_row_count(tables) == pytest.approx(110)
