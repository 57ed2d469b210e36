"""Noisy top-k against the exponential mechanism, and sensitivity bounds against brute force."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare, gumbel_r, kstest, norm

from duobayes import DuobayesError
from duobayes.core.batch import Batch
from duobayes.core.learn.arithmetic import PlaintextArithmetic
from duobayes.core.learn.catalog import BatchMetadata, Catalog
from duobayes.core.learn.counts.shared_moments import SharedMoments
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.core.learn.plan import NOISY_SCORES, Plan
from duobayes.core.learn.privacy import noise
from duobayes.core.learn.privacy.budget import (
    BudgetAllocation,
    PrivacyParameters,
    convert_epsilon_to_rho,
    convert_rho_to_epsilon,
)
from duobayes.core.learn.privacy.noise import sample_discrete_gaussian, sample_gumbel
from duobayes.core.learn.privacy.sensitivity import compute_score_sensitivity
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.queries import CandidateGroup, Selection, SelectionQuery
from duobayes.core.learn.shared_arithmetic import SharedArithmetic
from duobayes.core.mpc.products.rlwe import RlweProducts
from support.brier_slack import compute_brier_slack
from support.marks import mark_slow, mark_slow_except
from support.pair import run_pair

NAMES = "abcd"
RHO = 1 / 8  # At this ρ, the Gumbel scale equals a query's bounded range.


@pytest.mark.parametrize(("epsilon", "rho"), [(1, 0.020), (2, 0.074), (6, 0.55)])
def test_epsilon_converts_to_the_published_rho(epsilon, rho):
    assert convert_epsilon_to_rho(epsilon) == pytest.approx(rho, rel=0.02)
    assert 0.998 * epsilon < convert_rho_to_epsilon(convert_epsilon_to_rho(epsilon)) <= epsilon


def test_the_noise_is_gumbel_and_never_repeats():
    samples = sample_gumbel(2.0**50, 200_000)
    assert kstest(samples / 2.0**50, gumbel_r.cdf).pvalue > 1e-9
    assert len(np.union1d(samples, sample_gumbel(2.0**50, 1000))) == 201_000


@pytest.mark.parametrize("row_count", [255, 2**17, mark_slow(2**24)])
def test_sensitivity_bound_covers_quotient_rounding(row_count):
    assert (
        2 + 2 * compute_brier_slack(row_count)
        < compute_score_sensitivity("brier", row_count, 2) - 0.01
    )


class JointTableCountProvider:
    """A `CountProvider` over a joint table of all variables, which allows arbitrary counts."""

    def __init__(self, names, table):
        self.names, self.table = names, table

    def compute_tables(self, variable_sets):
        axes = (
            tuple(n for n, v in enumerate(self.names) if v not in variables)
            for variables in variable_sets
        )
        return [np.array(self.table.sum(axis=summed_axes), np.uint32) for summed_axes in axes]

    def prefetch_tables(self, variable_sets):
        pass

    def is_local(self, variables):
        return True


class RecordingArithmetic(PlaintextArithmetic):
    def compute_argmax(self, utilities, bit_width):
        self.values = np.concatenate(utilities).view(np.int64).astype(object)
        return super().compute_argmax(utilities, bit_width)

    def reveal_nonnegative_counts(self, differences, disclosure):
        self.values = differences[0].view(np.int64).astype(object)
        return super().reveal_nonnegative_counts(differences, disclosure)


CANDIDATE_GROUPS = {
    "one family": [CandidateGroup("a", ("d",), ("b", "c", "d"))],
    "several families": [CandidateGroup(y, (), (x,)) for x, y in itertools.permutations(NAMES, 2)]
    + [CandidateGroup(y, (x,), (x,)) for x, y in itertools.permutations(NAMES, 2)]
    + [CandidateGroup("a", (y,), (x,)) for x, y in itertools.permutations("bcd", 2)],
}


def compute_neighbor_differences(score, batches, run_query):
    """Return how `run_query`'s values differ between all pairs of neighbors of `batches[-1]`."""
    # Sizes are public and equal for all neighbors, like a noisy size after its release.
    catalog = Catalog(
        [
            BatchMetadata(
                names,
                int(table.sum()) // 2 + 1,
                dict(zip(names, table.shape, strict=True)),
                {"alice": int(table.sum()) + 1},
                noisy=True,
                missing_states={v: 2 for v, r in zip(names, table.shape, strict=True) if r > 2},
            )
            for names, table in batches
        ]
    )
    (names, table), arithmetic = batches[-1], RecordingArithmetic()

    def compute_values(neighbor_table):
        count_providers = [
            JointTableCountProvider(*batch) for batch in (*batches[:-1], (names, neighbor_table))
        ]
        run_query(OperatorSelector(Score(score), catalog, count_providers, arithmetic, RHO))
        return arithmetic.values

    # The neighbors are `table` itself, and `table` with one more record in any cell.
    rows = np.eye(table.size, dtype=int).reshape(-1, *table.shape)
    neighbor_values = [compute_values(table), *(compute_values(table + row) for row in rows)]
    return [a - b for a, b in itertools.combinations(neighbor_values, 2)]


def record_noise_scales(monkeypatch, sampler_name):
    scales = []
    monkeypatch.setattr(noise, sampler_name, lambda s, n: scales.append(s) or np.zeros(n, int))
    return scales


def measure_max_range(monkeypatch, score, candidate_groups, batches):
    """Return the largest range of utility differences between neighbors, in Gumbel scales."""
    scales = record_noise_scales(monkeypatch, "sample_gumbel")
    differences = compute_neighbor_differences(
        score,
        batches,
        lambda r: r.select_operators([SelectionQuery(candidate_groups, budget_fraction=1)]),
    )
    return max(map(np.ptp, differences)) / scales[0]


def make_adversarial_table(max_count):
    """A high-sensitivity input for several families, found by a longer search."""
    table = np.zeros(16, int)
    table[[1, 2, 3, 13]], table[7] = max_count, 1
    return table.reshape((2,) * 4)


def make_extreme_table(rng, shape, max_count):
    """One or two cells of `max_count`, a few small ones, and sometimes log-uniform others."""
    table = np.exp(rng.uniform(0, math.log(max_count), shape)).astype(int)
    table *= rng.random(shape) < rng.choice([0, 0, 0.3])
    cells = rng.permutation(table.size)
    table.flat[cells[:5]] = rng.choice([1, 4], 5)
    table.flat[cells[: rng.choice([1, 1, 2])]] = max_count
    return table


@pytest.mark.parametrize("score", NOISY_SCORES)
@pytest.mark.parametrize("kind", [*CANDIDATE_GROUPS, "changing columns", "missing values"])
@pytest.mark.parametrize("attempt_count", [6, mark_slow(300)])
def test_score_sensitivity_bound_holds_and_is_tight_within_a_factor_of_2(
    monkeypatch, score, kind, attempt_count
):
    rng, max_range = np.random.default_rng(3), 0
    for attempt in range(attempt_count):
        max_count = int(rng.choice([3, 50_000, 2**24 // 40])) if attempt else 50_000
        batches = [
            (
                NAMES,
                make_extreme_table(rng, (2,) * 4, max_count)
                if attempt
                else make_adversarial_table(max_count),
            )
        ]
        if kind == "changing columns":
            batches.insert(
                0, ("abd", make_extreme_table(rng, (2,) * 3, max_count if attempt else 3))
            )
        if kind == "missing values":
            # The last state of b is the missing state. Those rows count only for candidate c.
            missing_counts = (
                make_extreme_table(rng, (2, 1, 2, 2), max_count)
                if attempt
                else np.zeros((2, 1, 2, 2), int)
            )
            batches = [(NAMES, np.concatenate([batches[0][1], missing_counts], axis=1))]
        all_groups = CANDIDATE_GROUPS.get(
            kind, CANDIDATE_GROUPS["one family"] + CANDIDATE_GROUPS["several families"]
        )
        # On different row subsets, even one family's candidates share no local score.
        for candidate_groups in [all_groups] + [CANDIDATE_GROUPS["one family"]] * (
            kind not in CANDIDATE_GROUPS
        ):
            max_range = max(
                max_range, measure_max_range(monkeypatch, score, candidate_groups, batches)
            )
    assert 0.5 < max_range <= 1


@pytest.mark.parametrize("score", NOISY_SCORES)
def test_l2_sensitivity_bound_of_losses_holds(monkeypatch, score):
    rng, max_ratio = np.random.default_rng(4), 0
    # Where c is 0, a rare row lowers the score of b → a; where c is 1, it raises it.
    adversarial_table = np.zeros((2,) * 4, int)
    adversarial_table[0, 0, :, 0], adversarial_table[1, 1, :, 0] = 50_000, (50_000, 1)
    tables = [
        adversarial_table,
        *(make_extreme_table(rng, (2,) * 4, max_count) for max_count in [3, 50_000] * 8),
    ]
    for table, graph in itertools.product(tables, [{"a": ("b", "c")}, {"a": ("b",), "d": ("a",)}]):
        sigmas = record_noise_scales(monkeypatch, "sample_discrete_gaussian")
        # At ρ = ½, sigma equals the L2 sensitivity.
        differences = compute_neighbor_differences(
            score, [(NAMES, table)], lambda r, g=graph: r.grade_arcs(g, rho=0.5)
        )
        max_ratio = max(
            max_ratio, *(math.hypot(*difference) / sigmas[0] for difference in differences)
        )
    assert 0.5 < max_ratio <= 1


def sample_grades_with_single_holder_noise(monkeypatch, noise_factor):
    """Grade 5,000 arcs between constant columns on shares, with sigma times `noise_factor`.

    Return the observed and the expected frequencies of weak and of higher grades.
    """
    graph = {f"v{index}": ("a",) for index in range(5000)}
    batch = Batch(
        1, dict.fromkeys(["a", *graph], np.zeros(1, np.uint8)), dict.fromkeys(["a", *graph], 1)
    )
    monkeypatch.setattr(
        noise,
        "sample_discrete_gaussian",
        lambda s, n: sample_discrete_gaussian(s * noise_factor, n),
    )

    def run_party(session):
        arithmetic = SharedArithmetic(session)
        arithmetic.holder_count = session.party_id
        local_batch, peer_batch = (
            batch.select_columns([["a"], graph][r])
            for r in (session.party_id, 1 - session.party_id)
        )
        count_provider = SharedMoments(
            session, local_batch, peer_batch.cardinalities, RlweProducts(session, local_batch)
        ).make_count_provider()
        catalog = Catalog([BatchMetadata("x", 1, batch.cardinalities)])
        return OperatorSelector(Score("brier"), catalog, [count_provider], arithmetic).grade_arcs(
            graph, RHO
        )

    sigma = 4.2 * math.sqrt(len(graph) / (2 * RHO))
    # The thresholds allow for both holders' noise.
    weak_probability = norm.cdf((0.5 + 2 * sigma) / sigma)
    observed = run_pair(run_party)[0].count(0)
    return [observed, len(graph) - observed], [
        len(graph) * weak_probability,
        len(graph) * (1 - weak_probability),
    ]


def test_each_holder_adds_the_full_noise_to_a_loss(monkeypatch):
    assert (
        chisquare(*sample_grades_with_single_holder_noise(monkeypatch, noise_factor=1)).pvalue
        > 1e-9
    )


def test_loss_noise_split_between_holders_is_detected(monkeypatch):
    assert (
        chisquare(
            *sample_grades_with_single_holder_noise(monkeypatch, noise_factor=0.5**0.5)
        ).pvalue
        < 1e-9
    )


@pytest.mark.parametrize("parameters", ["none", "noisy"])
def test_budget_allocation_sums_to_rho(parameters):
    budget = BudgetAllocation.from_plan(
        Plan(structure="noisy", parameters=parameters), PrivacyParameters(RHO)
    )
    assert sum(budget) == pytest.approx(RHO) and budget.evidence_rho > 0


def sample_selections_with_single_holder_noise(monkeypatch, candidate_groups, top_k, noise_factor):
    """Run 10,000 equal `top_k` queries on shares, with the Gumbel scale times `noise_factor`.

    Return the observed and the expected frequency of each ranking.
    """
    cells = np.array([[[44, 16], [24, 16]], [[16, 24], [16, 44]]])
    codes = np.repeat(np.indices(cells.shape).reshape(3, -1), cells.ravel(), axis=1)
    codes[2, :12] ^= 1
    batch = Batch(
        200, dict(zip("abc", codes.astype(np.uint8), strict=True)), dict.fromkeys("abc", 2)
    )
    catalog, query_count, scale = (
        Catalog([BatchMetadata("x", 200, batch.cardinalities)]),
        10_000,
        0.8,
    )
    monkeypatch.setattr(noise, "sample_gumbel", lambda s, n: sample_gumbel(s * noise_factor, n))
    # Brier's range is 4.2 in one family, and ε₀ = range / scale costs ε₀² / 8 per selection.
    rho = query_count * top_k * ((4.2 if len(candidate_groups) == 1 else 8.4) / scale) ** 2 / 8

    def run_party(session):
        local_batch, peer_batch = (
            batch.select_columns(["a", "bc"][r]) for r in (session.party_id, 1 - session.party_id)
        )
        count_provider = SharedMoments(
            session, local_batch, peer_batch.cardinalities, RlweProducts(session, local_batch)
        ).make_count_provider()
        arithmetic = SharedArithmetic(session)
        arithmetic.holder_count = session.party_id
        selector = OperatorSelector(Score("brier"), catalog, [count_provider], arithmetic, rho)
        return selector.select_operators(
            [SelectionQuery(candidate_groups, top_k, 1 / query_count)] * query_count
        )

    def compute_brier_score(*family):
        table = batch.compute_count_table(family).reshape(2, -1)
        return (table**2).sum(axis=0) @ (1 / table.sum(axis=0)) - math.log(200) / 4 * table.shape[1]

    selection_margin = (
        1.5
        * scale
        * (math.log(sum(len(group.candidate_parents) for group in candidate_groups)) + 3)
    )
    weights = {
        Selection(group_index, candidate_index): math.exp(
            (compute_brier_score(child, *{*parents} ^ {z}) - compute_brier_score(child, *parents))
            / scale
            + (0.3 if z in parents else -1) * selection_margin / scale
        )
        for group_index, (child, parents, candidates) in enumerate(candidate_groups)
        for candidate_index, z in enumerate(candidates)
    }

    def iter_ranking_probabilities(prefix, probability):
        """Extend `prefix` by sampling groups without replacement; the no-change option ends it."""
        remaining_weights = {
            w: x
            for w, x in weights.items()
            if all(w.entry_index != previous.entry_index for previous in prefix)
        }
        total = 1 + sum(remaining_weights.values()) if len(prefix) < top_k else 1
        yield prefix, probability / total
        for selection in remaining_weights if len(prefix) < top_k else ():
            yield from iter_ranking_probabilities(
                (*prefix, selection), probability * remaining_weights[selection] / total
            )

    observed, expected = (
        Counter(map(tuple, run_pair(run_party)[0])),
        dict(iter_ranking_probabilities((), query_count)),
    )
    assert observed.keys() <= expected.keys()
    # Pool the rarest rankings, so that the chi-squared approximation holds.
    rankings = sorted(expected, key=expected.get)
    starts = [0, *(n for n, ranking in enumerate(rankings) if n and expected[ranking] > 50)]
    return [
        np.add.reduceat([frequencies[r] for r in rankings], starts)
        for frequencies in (observed, expected)
    ]


TOP_K_CASES = {
    "top 1": ([CandidateGroup("a", (), ("b", "c"))], 1),
    "top 2": (
        [
            CandidateGroup("a", (), ("b", "c")),
            CandidateGroup("c", (), ("a",)),
            CandidateGroup("b", ("c",), ("c",)),
        ],
        2,
    ),
}


@pytest.mark.parametrize("kind", mark_slow_except(TOP_K_CASES, ["top 2"]))
def test_selections_follow_the_exponential_mechanism(monkeypatch, kind):
    observed, expected = sample_selections_with_single_holder_noise(
        monkeypatch, *TOP_K_CASES[kind], noise_factor=1
    )
    assert min(expected) > 40 and len(expected) >= 3
    assert chisquare(observed, expected).pvalue > 1e-9


@pytest.mark.parametrize("kind", mark_slow_except(TOP_K_CASES, ["top 2"]))
def test_insufficient_selection_noise_is_detected(monkeypatch, kind):
    """A factor of 1/√2 is the noise if two selections were charged the budget of one."""
    observed, expected = sample_selections_with_single_holder_noise(
        monkeypatch, *TOP_K_CASES[kind], noise_factor=0.5**0.5
    )
    assert chisquare(observed, expected).pvalue < 1e-9


def test_search_cannot_exceed_its_privacy_budget():
    catalog = Catalog([BatchMetadata("x", 16, dict.fromkeys(NAMES, 2))])
    count_providers = [JointTableCountProvider(NAMES, np.ones((2,) * 4, int))]
    selector = OperatorSelector(Score("bic"), catalog, count_providers, PlaintextArithmetic(), RHO)
    selector.select_operators(
        [SelectionQuery(CANDIDATE_GROUPS["one family"], budget_fraction=0.5)] * 2
    )
    with pytest.raises(DuobayesError, match="more than its privacy budget"):
        selector.select_operators(
            [SelectionQuery(CANDIDATE_GROUPS["one family"], budget_fraction=0.01)]
        )
