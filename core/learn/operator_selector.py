"""Selection of arc operators and grading of arcs by their score deltas, in plaintext or on shares.

A noisy run selects with `privacy.noisy_top_k`, and grades after the discrete Gaussian mechanism.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from duobayes.core.batch import Variables
from duobayes.core.errors import DuobayesError
from duobayes.core.learn.arithmetic import Arithmetic
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.counts.moments import CountProvider
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.privacy import sensitivity
from duobayes.core.learn.privacy.noise import (
    add_gaussian_noise,
    compute_combined_sigma,
    compute_gaussian_sigma,
)
from duobayes.core.learn.privacy.noisy_top_k import NoisyTopKQuery, reveal_noisy_top_k
from duobayes.core.learn.score_deltas import ScoreDeltaCache
from duobayes.core.learn.scores.fixed_point import FRACTION_BITS, to_fixed_point
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.evidence import compute_grade_thresholds, list_arc_additions
from duobayes.core.learn.search.queries import (
    CandidateGroup,
    QueryEntry,
    Selection,
    SelectionQuery,
    Step,
)
from duobayes.core.learn.top_k import (
    UTILITY_BITS,
    GroupMaximum,
    TopKQuery,
    compute_group_maxima,
    reveal_selections,
)
from duobayes.core.mpc.shares import Words

# An addition must beat the no-change option by 1.5 · (ln candidates + 3) Gumbel scales, so that
# noise seldom adds an arc. A deletion gets a fraction of that margin as a bonus; otherwise a
# spurious arc, whose penalty is small, would never be deleted.
_SELECTION_MARGIN_FACTOR, _SELECTION_MARGIN_OFFSET, _DELETION_MARGIN_FRACTION = 1.5, 3, 0.3


class _WeightedEntry(NamedTuple):
    """All that an exact utility depends on. `weights` has (row count, integer weight) pairs."""

    replicate_mask: int
    entry: QueryEntry
    weights: tuple[tuple[int, int], ...]


class OperatorSelector:
    """Ranks candidates by utility. If `rho` > 0, all queries together are `rho`-zCDP.

    An exact utility is the score delta per row of the subset that it is counted on. A noisy one is
    the score delta itself: the weight of a small subset would scale every candidate's noise.
    """

    def __init__(
        self,
        score: Score,
        catalog: Catalog,
        count_providers: Sequence[CountProvider],
        arithmetic: Arithmetic,
        rho: float = 0.0,
    ) -> None:
        self._score = score
        self._catalog = catalog
        self._arithmetic = arithmetic
        self._rho, self._remaining_budget_fraction = rho, 1.0
        self._make_delta_cache = functools.partial(
            ScoreDeltaCache, score, catalog, count_providers, arithmetic
        )
        self._reset_caches(set())

    def select_operators(self, step: Step) -> list[list[Selection]]:
        """Return the selections of each query in `step`, in descending order of utility."""
        replicate_masks = {query.replicate_mask for query in step}
        if not replicate_masks <= self._replicate_masks:
            self._reset_caches(replicate_masks)
        entries = ((query.replicate_mask, entry) for query in step for entry in query.entries)
        self._delta_cache.compute_deltas(key for key in entries if key not in self._bound_cache)
        if self._rho:
            return reveal_noisy_top_k(self._arithmetic, list(map(self._build_noisy_query, step)))
        return self._select_exactly(step)

    def grade_arcs(self, graph: Mapping[str, Variables], rho: float = 0.0) -> list[int]:
        """Reveal the grade index of each arc of `graph`, from the score delta of adding it last.

        If `rho` > 0, the discrete Gaussian mechanism is first applied to the score deltas, and all
        grades together are `rho`-zCDP.
        """
        if not (arcs := list_arc_additions(graph)):
            return []
        arithmetic, sigma = self._arithmetic, 0.0
        self._delta_cache.compute_deltas((0, arc) for arc in arcs)
        score_deltas = np.array(
            [self._delta_cache.get_deltas(0, arc)[0][0].value % 2**64 for arc in arcs], np.uint64
        )
        if rho:
            l2_sensitivity = sensitivity.compute_l2_sensitivity(self._score_sensitivity, len(arcs))
            sigma = compute_gaussian_sigma(l2_sensitivity, rho)
            score_deltas = add_gaussian_noise(
                score_deltas, sigma * (1 << FRACTION_BITS), arithmetic.holder_count
            )
        thresholds = compute_grade_thresholds(self._score, compute_combined_sigma(sigma))
        threshold_shares = np.array(
            [arithmetic.share_constant(to_fixed_point(t)) for t in thresholds], np.uint64
        )
        disclosure = Disclosure.NOISY_EVIDENCE if rho else Disclosure.EVIDENCE
        return arithmetic.reveal_nonnegative_counts(
            score_deltas - threshold_shares[:, None], disclosure
        )

    def _reset_caches(self, replicate_masks: set[int]) -> None:
        """Discard all caches, which are useless once a bootstrap moves to other replicates."""
        self._replicate_masks, self._delta_cache = replicate_masks, self._make_delta_cache()
        self._bound_cache: dict[tuple[int, QueryEntry], dict[int, int]] = {}
        self._maximum_cache: dict[_WeightedEntry, GroupMaximum] = {}

    @functools.cached_property
    def _score_sensitivity(self) -> float:
        max_cardinality = max(self._catalog.cardinalities.values())
        return sensitivity.compute_score_sensitivity(
            self._score.name, self._catalog.get_max_row_count(), max_cardinality
        )

    def _build_noisy_query(self, query: SelectionQuery) -> NoisyTopKQuery:
        """Deduct the budget fraction of `query`, and return its utilities and their sensitivity."""
        groups = [entry for entry in query.entries if isinstance(entry, CandidateGroup)]
        assert len(groups) == len(query.entries), "the sensitivity assumes single operators"
        self._remaining_budget_fraction -= query.budget_fraction
        if self._remaining_budget_fraction < -1e-9:
            raise DuobayesError("the search asked for more than its privacy budget")
        deltas = [[d for (d,) in self._delta_cache.get_deltas(0, group)] for group in groups]
        baselines = [
            (group.child, group.parents, delta.terms.row_subset)
            for group, group_deltas in zip(groups, deltas, strict=True)
            for delta in group_deltas
        ]
        is_addition = [z not in group.parents for group in groups for z in group.candidate_parents]
        margin = _SELECTION_MARGIN_FACTOR * (math.log(len(is_addition)) + _SELECTION_MARGIN_OFFSET)
        bounded_range = sensitivity.compute_bounded_range(self._score_sensitivity, baselines)
        return NoisyTopKQuery(
            [np.array([delta.value % 2**64 for delta in group], np.uint64) for group in deltas],
            max(delta.terms.magnitude_bound for group in deltas for delta in group),
            bounded_range * (1 << FRACTION_BITS),
            np.where(is_addition, margin, -margin * _DELETION_MARGIN_FRACTION),
            query.top_k,
            self._rho * query.budget_fraction,
        )

    def _select_exactly(self, step: Step) -> list[list[Selection]]:
        """Reveal the exact top-k. An entry's maximum is reused while its weights are unchanged."""
        entries_by_query, bit_widths = zip(*map(self._weigh_entries, step), strict=True)
        cache, bit_width = self._maximum_cache, max(bit_widths)
        uncached_entries = dict.fromkeys(
            entry for entries in entries_by_query for entry in entries if entry not in cache
        )
        utilities = list(map(self._compute_utilities, uncached_entries))
        maxima = compute_group_maxima(self._arithmetic, utilities, bit_width)
        cache.update(zip(uncached_entries, maxima, strict=True))
        queries = [
            TopKQuery(0, [cache[entry] for entry in entries], query.top_k)
            for entries, query in zip(entries_by_query, step, strict=True)
        ]
        return reveal_selections(
            self._arithmetic, queries, bit_width, Disclosure.RANKINGS, Disclosure.SELECTIONS
        )

    def _compute_utilities(self, weighted_entry: _WeightedEntry) -> Words:
        """Return 0 for the no-change option, then each candidate's weighted score delta."""
        weights = dict(weighted_entry.weights)
        utilities = [
            sum([value * weights[terms.row_count] for value, terms in score_deltas]) % 2**64
            for score_deltas in self._delta_cache.get_deltas(*weighted_entry[:2])
        ]
        return np.array([0, *utilities], np.uint64)

    def _weigh_entries(self, query: SelectionQuery) -> tuple[list[_WeightedEntry], int]:
        """Return the entries with weights proportional to 1 / row count, and their bit width."""
        mask = query.replicate_mask
        bounds_by_entry = [self._get_magnitude_bounds(mask, entry) for entry in query.entries]
        bounds: dict[int, int] = {}
        for entry_bounds in bounds_by_entry:
            for row_count, bound in entry_bounds.items():
                bounds[row_count] = max(bound, bounds.get(row_count, 0))
        weights = dict.fromkeys(bounds, 1)
        if len(bounds) > 1:
            scale = min((n << UTILITY_BITS - 1) // bound for n, bound in bounds.items())
            weights = {row_count: max(1, scale // row_count) for row_count in bounds}
        entries = [
            _WeightedEntry(mask, entry, tuple([(n, weights[n]) for n in entry_bounds]))
            for entry, entry_bounds in zip(query.entries, bounds_by_entry, strict=True)
        ]
        return entries, 1 + max(bound * weights[n] for n, bound in bounds.items()).bit_length()

    def _get_magnitude_bounds(self, replicate_mask: int, entry: QueryEntry) -> dict[int, int]:
        """Return, by row count, a bound on the magnitude of the unweighted utilities of `entry`."""
        if (replicate_mask, entry) not in self._bound_cache:
            bounds = self._bound_cache[replicate_mask, entry] = {}
            for score_deltas in self._delta_cache.get_deltas(replicate_mask, entry):
                for _, terms in score_deltas:
                    bounds[terms.row_count] = max(
                        len(score_deltas) * terms.magnitude_bound, bounds.get(terms.row_count, 0)
                    )
        return self._bound_cache[replicate_mask, entry]
