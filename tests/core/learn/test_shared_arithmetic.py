"""`SharedArithmetic` against `PlaintextArithmetic`, on real score tables."""

import numpy as np
import pytest

from duobayes.core.learn.arithmetic import PlaintextArithmetic
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.scores.brier import Quotients, make_reciprocal_table
from duobayes.core.learn.scores.fixed_point import Domain, ScoreTable
from duobayes.core.learn.scores.score import CountFunction
from duobayes.core.learn.shared_arithmetic import SharedArithmetic
from support.marks import mark_slow
from support.pair import run_pair, share_values


@pytest.mark.parametrize(
    "row_count", [1, 255, 256, 2**14 - 1, 2**14, 100_000, 2**20, mark_slow(2**24)]
)
def test_shared_lookup_matches_plaintext(row_count):
    edge_values = [x for k in range(25) for x in (2**k - 1, 2**k, 2**k + 1) if x <= row_count]
    counts = np.array(
        [*edge_values, row_count, *np.random.default_rng(7).integers(0, row_count + 1, 100)]
    )
    domain, curves = (
        Domain.from_row_count(row_count),
        (CountFunction("ln_gamma", 1), CountFunction("x_ln_x", 0)),
    )
    tables = [*(ScoreTable(curve, domain) for curve in curves), make_reciprocal_table(domain)]
    shares = [party_share.words.astype(np.uint32) for party_share in share_values(counts)]
    a, b = run_pair(
        lambda s: SharedArithmetic(s).evaluate_tables([(t, shares[s.party_id]) for t in tables])
    )
    assert np.array_equal(
        np.add(a, b), PlaintextArithmetic().evaluate_tables([(t, counts) for t in tables])
    )


def test_shared_and_plaintext_argmax_return_the_first_maximum():
    utilities = [np.array(v).astype(np.uint64) for v in ([0, -1, 0], [-3, 2, 2], [-(2**61), -1])]
    shares = [share_values(values) for values in utilities]
    a, b = run_pair(
        lambda s: SharedArithmetic(s).compute_argmax([x[s.party_id].words for x in shares], 63)
    )
    assert np.array_equal(np.add(a, b), PlaintextArithmetic().compute_argmax(utilities, 63))
    assert (a[1] + b[1]).tolist() == [0, 1, 1]


def test_shared_and_plaintext_top_k_rank_only_values_above_index_0():
    inputs = [0, -1, 0], [-3, 2, 5, 2, -3], [0, 1, 2, 3]
    utilities = [np.array(values).astype(np.uint64) for values in inputs]
    shares, arguments = (
        [share_values(values) for values in utilities],
        ([2, 4, 2], Disclosure.RANKINGS, 5),
    )
    a, b = run_pair(
        lambda s: SharedArithmetic(s).reveal_top_k(
            [x[s.party_id].words for x in shares], *arguments
        )
    )
    assert (
        a
        == b
        == PlaintextArithmetic().reveal_top_k(utilities, *arguments)
        == [[], [2, 1, 3], [3, 2]]
    )


@pytest.mark.parametrize("row_count", [1, 255, 2**14 - 1, 100_000, 2**20, 2**24 - 1, 2**24])
def test_shared_quotient_sums_match_plaintext(row_count):
    rng, domain = np.random.default_rng(7), Domain.from_row_count(row_count)
    tables = [
        rng.multinomial(total, rng.dirichlet([concentration] * q * r)).reshape(q, r)
        for q, r in [(1, 1), (1, 2), (3, 64), (200, 3)]
        for total in (0, row_count // 3, row_count)
        for concentration in (0.01, 1)
    ]
    totals = np.concatenate([table.sum(axis=1) for table in tables])
    plaintext_quotients = Quotients.from_tables(tables, make_reciprocal_table(domain)(totals))
    shares = [
        plaintext_quotients._replace(cells=cells.words, reciprocals=reciprocals.words)
        for cells, reciprocals in zip(
            share_values(plaintext_quotients.cells, bit_width=32),
            share_values(plaintext_quotients.reciprocals),
            strict=True,
        )
    ]
    a, b = run_pair(lambda s: SharedArithmetic(s).sum_quotients(shares[s.party_id], domain))
    assert np.array_equal(a + b, PlaintextArithmetic().sum_quotients(plaintext_quotients, domain))


def test_shared_and_plaintext_threshold_counts_match():
    differences = np.array([[-1, 0, 2**62, 5], [-(2**62), -1, 0, 4], [-3, -2, -1, 0]]).astype(
        np.uint64
    )
    shares, disclosure = share_values(differences), Disclosure.EVIDENCE
    a, b = run_pair(
        lambda s: SharedArithmetic(s).reveal_nonnegative_counts(
            shares[s.party_id].words, disclosure
        )
    )
    assert (
        a
        == b
        == PlaintextArithmetic().reveal_nonnegative_counts(differences, disclosure)
        == [0, 1, 2, 3]
    )


def test_shared_and_plaintext_arithmetic_suppress_small_counts():
    counts = np.array([0, 1, 4, 5, 6, 2**24], np.uint32)
    shares = [party_share.words.astype(np.uint32) for party_share in share_values(counts)]
    a, b = run_pair(lambda s: SharedArithmetic(s).suppress_small_counts(shares[s.party_id], 5))
    assert (a + b).tolist() == PlaintextArithmetic().suppress_small_counts(counts, 5).tolist()
    assert (a + b).tolist() == [0, 0, 0, 5, 6, 2**24]
