"""Score deltas of arc operators: the difference of two local scores, minus a public penalty."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, starmap
from typing import NamedTuple

from duobayes.core.batch import Variables
from duobayes.core.learn.arithmetic import Arithmetic
from duobayes.core.learn.catalog import Catalog, RowSubset
from duobayes.core.learn.counts.moments import CountProvider
from duobayes.core.learn.local_scores import Family, LocalScoreCache
from duobayes.core.learn.scores.fixed_point import FRACTION_BITS, to_fixed_point
from duobayes.core.learn.scores.score import Score
from duobayes.core.learn.search.queries import ArcOperator, CandidateGroup, QueryEntry

# A score delta must exceed this, so that rounding cannot turn an exact tie into an improvement.
_TIE_TOLERANCE = to_fixed_point(2**-18)
# This bounds the memory of a step over very many columns.
_OPERATOR_CHUNK_SIZE = 1 << 15


class PublicTerms(NamedTuple):
    """The public quantities of a score delta. `magnitude_bound` bounds its absolute value."""

    row_subset: RowSubset
    row_count: int
    penalty: int
    magnitude_bound: int


class ScoreDelta(NamedTuple):
    """`value` is the score delta, or a share of it, with FRACTION_BITS fractional bits."""

    value: int
    terms: PublicTerms


class ScoreDeltaCache:
    """Computes each score delta once, on the row subset that can supply the larger family."""

    def __init__(
        self,
        score: Score,
        catalog: Catalog,
        count_providers: Sequence[CountProvider],
        arithmetic: Arithmetic,
    ) -> None:
        self._score = score
        self._catalog = catalog
        self._arithmetic = arithmetic
        self._local_scores = LocalScoreCache(score, catalog, count_providers, arithmetic)
        self._get_public_terms = functools.cache(self._make_public_terms)
        self._deltas = defaultdict[tuple[int, str, Variables], dict[str, ScoreDelta]](dict)

    def compute_deltas(self, entries: Iterable[tuple[int, QueryEntry]]) -> None:
        """Compute and cache the score deltas of `entries`, batched into common rounds.

        Each entry is paired with a bootstrap replicate mask, or with 0 for all rows.
        """
        uncached_operators = self._iter_uncached_operators(entries)
        while operators := dict.fromkeys(islice(uncached_operators, _OPERATOR_CHUNK_SIZE)):
            family_pairs = list(starmap(self._make_family_pair, operators))
            local_scores = self._local_scores.compute_local_scores(
                [family for pair in family_pairs for family in pair]
            )
            for (replicate_mask, operator), (
                family,
                _,
            ), score_with_parent, score_without_parent in zip(
                operators, family_pairs, local_scores[::2], local_scores[1::2], strict=True
            ):
                score_delta = self._make_score_delta(
                    operator, family.row_subset, score_with_parent - score_without_parent
                )
                self._deltas[replicate_mask, operator.child, operator.parents][operator.parent] = (
                    score_delta
                )

    def get_deltas(self, replicate_mask: int, entry: QueryEntry) -> Sequence[Sequence[ScoreDelta]]:
        """Return the operators' score deltas for each candidate of the already computed `entry`."""
        if isinstance(entry, CandidateGroup):
            cached_deltas = self._deltas[replicate_mask, entry.child, entry.parents]
            return [(cached_deltas[name],) for name in entry.candidate_parents]
        return [
            [
                self._deltas[replicate_mask, child, parents][z]
                for child, parents, z in entry.operators
            ]
        ]

    def _iter_uncached_operators(
        self, entries: Iterable[tuple[int, QueryEntry]]
    ) -> Iterator[tuple[int, ArcOperator]]:
        for replicate_mask, entry in entries:
            groups = (
                [entry]
                if isinstance(entry, CandidateGroup)
                else [(*c[:2], c[2:]) for c in entry.operators]
            )
            for child, parents, candidate_parents in groups:
                cached_deltas = self._deltas[replicate_mask, child, parents]
                yield from (
                    (replicate_mask, ArcOperator(child, parents, z))
                    for z in candidate_parents
                    if z not in cached_deltas
                )

    def _make_family_pair(
        self, replicate_mask: int, operator: ArcOperator
    ) -> tuple[Family, Family]:
        """Return the family with `operator.parent`, then the family without it."""
        row_subset, other_parents = (
            self._catalog.get_row_subset(operator.family),
            tuple(sorted(operator.other_parents)),
        )
        if replicate_mask:
            row_subset = row_subset._replace(replicate_mask=replicate_mask)
        all_parents = tuple(sorted((*other_parents, operator.parent)))
        return Family(operator.child, all_parents, row_subset), Family(
            operator.child, other_parents, row_subset
        )

    def _make_score_delta(
        self, operator: ArcOperator, row_subset: RowSubset, score_difference: int
    ) -> ScoreDelta:
        cardinalities, share_constant = self._catalog.cardinalities, self._arithmetic.share_constant
        configuration_count = self._catalog.count_cells(operator.other_parents)
        terms = self._get_public_terms(
            row_subset,
            configuration_count,
            cardinalities[operator.parent],
            cardinalities[operator.child],
        )
        score_delta = score_difference - share_constant(terms.penalty)
        return ScoreDelta(
            (score_delta if operator.is_addition else -score_delta)
            - share_constant(_TIE_TOLERANCE),
            terms,
        )

    def _make_public_terms(
        self,
        row_subset: RowSubset,
        configuration_count: int,
        parent_cardinality: int,
        child_cardinality: int,
    ) -> PublicTerms:
        row_count, max_row_count = (
            self._catalog.get_row_count(row_subset),
            self._catalog.get_max_row_count(row_subset),
        )
        parameter_count = configuration_count * (parent_cardinality - 1) * (child_cardinality - 1)
        penalty = parameter_count * to_fixed_point(
            self._score.compute_penalty_per_parameter(row_count)
        )
        bound_per_row = (
            self._score.compute_bound_per_row(
                configuration_count * parent_cardinality * child_cardinality, max_row_count
            )
            + 1
        )
        return PublicTerms(
            row_subset,
            row_count,
            penalty,
            (bound_per_row * max_row_count << FRACTION_BITS) + penalty,
        )
