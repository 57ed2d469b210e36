"""Secret-shared local scores against plaintext ones, bit for bit."""

import itertools

import numpy as np
import pytest

from duobayes.core.batch import Batch
from duobayes.core.learn.arithmetic import PlaintextArithmetic
from duobayes.core.learn.catalog import BatchMetadata, Catalog, RowSubset
from duobayes.core.learn.choices import SCORES
from duobayes.core.learn.counts.moments import make_plaintext_count_provider
from duobayes.core.learn.counts.shared_moments import SharedMoments
from duobayes.core.learn.local_scores import Family, LocalScoreCache
from duobayes.core.learn.scores.fixed_point import FRACTION_BITS
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.shared_arithmetic import SharedArithmetic
from duobayes.core.mpc.products.rlwe import RlweProducts
from support.marks import mark_slow
from support.pair import run_pair


def make_skewed_batch(row_count, cardinalities):
    rng = np.random.default_rng(row_count)
    codes = {v: (rng.random(row_count) ** 4 * r).astype(np.uint8) for v, r in cardinalities.items()}
    return Batch(row_count, codes, cardinalities)


def make_catalog(batch):
    return Catalog([BatchMetadata("x", batch.row_count, batch.cardinalities)])


def list_families(names):
    return [
        Family(child, parents, RowSubset((0,)))
        for size in range(3)
        for parents in itertools.combinations(names, size)
        for child in names
        if child not in parents
    ]


def make_plaintext_score_cache(score, batch):
    return LocalScoreCache(
        Score(score),
        make_catalog(batch),
        [make_plaintext_count_provider(batch)],
        PlaintextArithmetic(),
    )


@pytest.mark.parametrize("row_count", [mark_slow(300), 40_000])
@pytest.mark.parametrize("score", SCORES)
def test_shared_local_scores_match_plaintext_and_are_cached(score, row_count):
    batch, families = (
        make_skewed_batch(row_count, {"a": 2, "b": 3, "c": 1, "d": 4}),
        list_families("abcd"),
    )

    def run_party(session):
        local_batch, peer_batch = (
            batch.select_columns("abcd"[party_id::2])
            for party_id in (session.party_id, 1 - session.party_id)
        )
        count_provider = SharedMoments(
            session, local_batch, peer_batch.cardinalities, RlweProducts(session, local_batch)
        ).make_count_provider()
        score_cache = LocalScoreCache(
            Score(score), make_catalog(batch), [count_provider], SharedArithmetic(session)
        )
        shares, rounds = score_cache.compute_local_scores(families), session.channel.round_trips
        assert score_cache.compute_local_scores(families[::-1]) == shares[::-1]
        assert session.channel.round_trips == rounds
        return np.array(shares, np.uint64)

    assert np.add(*run_pair(run_party)).tolist() == make_plaintext_score_cache(
        score, batch
    ).compute_local_scores(families)


@pytest.mark.parametrize("name", ["k2", "brier"])
def test_local_scores_are_correct_across_several_chunks(name):
    batch, families = make_skewed_batch(2000, dict.fromkeys("abcdef", 50)), list_families("abcdef")
    score, codes = Score(name), {v: column.astype(int) for v, column in batch.codes.items()}
    for family, local_score in zip(
        families,
        make_plaintext_score_cache(name, batch).compute_local_scores(families),
        strict=True,
    ):
        configurations = (
            sum(codes[v] * 50**n for n, v in enumerate(family.parents)) + 0 * codes["a"]
        )
        expected = score.compute_penalized_score(
            configurations * 50 + codes[family.child], configurations, 0, 50, 2000
        )
        assert np.uint64(local_score).view(np.int64) / 2**FRACTION_BITS == pytest.approx(
            expected, abs=1e-3
        )


def test_evicted_sums_are_recomputed(monkeypatch):
    monkeypatch.setattr("duobayes.core.learn.local_scores.MAX_CACHED_SUMS", 5)
    batch, families = (
        make_skewed_batch(300, {"a": 2, "b": 3, "c": 2, "d": 4}),
        list_families("abcd"),
    )

    def run_party(session):
        local_batch, peer_batch = (
            batch.select_columns("abcd"[party_id::2])
            for party_id in (session.party_id, 1 - session.party_id)
        )
        count_provider = SharedMoments(
            session, local_batch, peer_batch.cardinalities, RlweProducts(session, local_batch)
        ).make_count_provider()
        score_cache = LocalScoreCache(
            Score("k2"), make_catalog(batch), [count_provider], SharedArithmetic(session)
        )
        first, second = (
            score_cache.compute_local_scores(families),
            score_cache.compute_local_scores(families),
        )
        assert first != second
        return np.array(second, np.uint64)

    assert np.add(*run_pair(run_party)).tolist() == make_plaintext_score_cache(
        "k2", batch
    ).compute_local_scores(families)
