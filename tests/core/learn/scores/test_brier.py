from fractions import Fraction

import numpy as np
import pytest

from duobayes.cli.tools.score_file import compute_family_scores
from duobayes.core.data.files.data_source import DataSource
from duobayes.core.learn.arithmetic import PlaintextArithmetic
from duobayes.core.learn.scores.brier import Quotients, make_reciprocal_table
from duobayes.core.learn.scores.fixed_point import FRACTION_BITS, Domain
from duobayes.core.learn.scores.score import Score
from duobayes.core.network.model import Network
from support.brier_slack import compute_brier_slack
from support.sites import write_table

ROW_COUNTS = [255, 2**14 - 1, 2**15 - 1, 100_000, 2**19 - 1, 2**21 - 1, 2**24]


def compute_local_scores(tables, row_count):
    domain = Domain.from_row_count(row_count)
    totals = np.concatenate([table.sum(axis=1) for table in tables])
    quotients = Quotients.from_tables(tables, make_reciprocal_table(domain)(totals))
    return PlaintextArithmetic().sum_quotients(quotients, domain) / 2**FRACTION_BITS


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_quotient_error_is_within_half_the_error_bound(row_count):
    """With one state, the quotient is the count, and its error is largest."""
    counts = np.r_[
        np.random.default_rng(0).integers(0, row_count, 3000), row_count - 200 : row_count + 1
    ]
    errors = abs(compute_local_scores(counts.reshape(-1, 1, 1), row_count) - counts)
    assert (
        compute_brier_slack(row_count) / 4
        < errors.max()
        <= compute_brier_slack(row_count) / 2 + 2**-FRACTION_BITS
    )


def test_rounding_error_bound_is_small():
    assert compute_brier_slack(10_000) < 1e-4 and compute_brier_slack(100_000) < 1e-3
    assert compute_brier_slack(10**6) < 0.003 and compute_brier_slack(2**24) < 0.003


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_local_score_sensitivity_is_below_one_plus_the_error_bound(row_count):
    first_segment = 2 ** Domain.from_row_count(row_count).index_bits
    totals = np.r_[:64, first_segment - 64 : first_segment + 64, row_count - 256 : row_count]
    tables = [
        np.array([[total - cell_count, cell_count], [0, row_count - 1 - total]])
        for total in totals[(totals >= 0) & (totals < row_count)]
        for cell_count in {0, min(1, total), total // 2}
    ]
    records = np.eye(4, dtype=int).reshape(4, 2, 2)
    score_deltas = np.array(
        [
            compute_local_scores([table + record for table in tables], row_count)
            for record in records
        ]
    )
    score_deltas -= compute_local_scores(tables, row_count)
    assert -1 - compute_brier_slack(row_count) < score_deltas.min() < -0.99
    assert 0.99 < score_deltas.max() < 1 + compute_brier_slack(row_count)


def test_local_score_is_the_sum_of_its_quotients():
    table = np.random.default_rng(0).integers(0, 4000, (12, 3)) * (np.arange(12) % 4 > 0)[:, None]
    expected = sum(Fraction(int(row @ row), int(row.sum())) for row in table if row.any())
    assert compute_local_scores([table], 100_000)[0] == pytest.approx(
        float(expected), rel=0, abs=1e-5
    )


def test_brier_score_of_a_file_matches_the_formula(tmp_path):
    data = write_table(tmp_path / "x.csv", {"p": "aaaaabb", "c": "xxxyzxx"})
    network = Network({"p": [], "c": ["p"]})
    score = compute_family_scores(DataSource(data), network, Score("brier"))["c"]
    assert score == pytest.approx((9 + 1 + 1) / 5 + 4 / 2 - np.log(7) / 4 * 2 * 2)
