"""A floating-point reference for the statistics merge. It shares no code with the product."""

from collections import Counter
from math import lgamma, log, pi, prod

from support.refinement import count_rows


def approximate_log_factorial(x):
    return log(2 * pi * x) / 2 + x * log(x) - x if x else 0


class ReferenceLearner:
    """`stored_families` maps each forgotten table's index to the families scored on it."""

    def __init__(self, tables, score="k2", stored_families=None):
        self.tables, self.score, self.stored_families, self.scored_families = (
            tables,
            score,
            stored_families or {},
            set(),
        )
        names = {name for table in tables for name in table}
        self.cardinalities = {
            v: len({cell for t in tables for cell in t.get(v, ())}) for v in names
        }

    def select_records(self, family):
        def can_supply(index, table):
            available_families = self.stored_families.get(index, [table])
            return set(family) <= set(table) and any(
                set(family) <= set(available_family) for available_family in available_families
            )

        return [
            tuple(str(table[name][row]) for name in family)
            for index, table in enumerate(self.tables)
            if can_supply(index, table)
            for row in range(count_rows(table))
        ]

    def compute_score_delta(self, child, other_parents, parent):
        """Return the per-record score delta of adding `parent`; None if no table has the family."""
        records = self.select_records((parent, *other_parents, child))
        if not records:
            return None
        self.scored_families.add(frozenset((parent, *other_parents, child)))
        score_with_parent = self._compute_local_score(records, child, (parent, *other_parents))
        score_without_parent = self._compute_local_score(
            [record[1:] for record in records], child, other_parents
        )
        return (score_with_parent - score_without_parent) / len(records)

    def run_k2(self, order, max_parents=3):
        parents = {child: [] for child in order}
        for index, (child, selected_parents) in enumerate(parents.items()):
            while len(selected_parents) < max_parents:
                score_deltas = {
                    z: self.compute_score_delta(child, selected_parents, z)
                    for z in order[:index]
                    if z not in selected_parents
                }
                best = max(score_deltas, key=lambda z: score_deltas[z] or 0, default=None)
                if (score_deltas.get(best) or 0) < 1e-8:
                    break
                selected_parents.append(best)
        return parents

    def _compute_local_score(self, records, child, parents):
        r, q = self.cardinalities[child], prod(self.cardinalities[name] for name in parents)
        cell_counts, row_totals = (
            Counter(records).values(),
            Counter(x[:-1] for x in records).values(),
        )
        if self.score == "brier":
            totals = Counter(x[:-1] for x in records)
            unpenalized_score = sum(
                n * n / totals[cell[:-1]] for cell, n in Counter(records).items()
            )
            return unpenalized_score - log(len(records)) / 4 * q * (r - 1)
        if self.score == "bic":
            unpenalized_score = sum(n * log(n) for n in cell_counts) - sum(
                n * log(n) for n in row_totals
            )
            return unpenalized_score - log(len(records)) / 2 * q * (r - 1)
        if self.score == "stirling":
            return sum(map(approximate_log_factorial, cell_counts)) - sum(
                approximate_log_factorial(n + r - 1) - approximate_log_factorial(r - 1)
                for n in row_totals
            )
        a = 1 if self.score == "k2" else 1 / (q * r)
        unpenalized_score = sum(lgamma(n + a) - lgamma(a) for n in cell_counts)
        return unpenalized_score - sum(lgamma(n + a * r) - lgamma(a * r) for n in row_totals)
