"""The K2, Stirling, BDeu, BIC and Brier scores: an unpenalised local score minus a public penalty.

The Brier local score is Σ_j (Σ_k N_jk²) / N_j. The others are Σ T1[N_jk] − Σ T2[N_j], for public
count functions T1 and T2.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from duobayes.core.learn.scores.portable_math import (
    Floats,
    approximate_ln_factorial,
    compute_ln,
    compute_ln_gamma,
    compute_x_ln_x,
)

EQUIVALENT_SCORES = ("bdeu", "bic")
"""The score-equivalent scores, which are equal on Markov equivalent graphs."""

_PENALTY_WEIGHTS = {"bic": 1 / 2, "brier": 1 / 4}
_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "ln_gamma": compute_ln_gamma,
    "stirling": approximate_ln_factorial,
    "x_ln_x": compute_x_ln_x,
    "reciprocal": lambda x: 1 / np.where(x > 0, x, np.inf),
}


class CountFunction(NamedTuple):
    """The function f(x + offset) − f(offset) of a count x. It is 0 at 0.

    x is first multiplied by `row_weight`, and the result is divided by it.
    """

    kind: Literal["ln_gamma", "stirling", "x_ln_x", "reciprocal"]
    offset: float
    row_weight: float = 1.0

    def __call__(self, x: Floats) -> Floats:
        f = _FUNCTIONS[self.kind]
        return (
            f(x * self.row_weight + self.offset) - f(np.array([float(self.offset)]))
        ) / self.row_weight


@dataclass(frozen=True)
class Score:
    """A decomposable score. `ess` is BDeu's equivalent sample size.

    In the methods, `configuration_count` is a family's number of parent configurations, and
    `cardinality` is its child's number of states.
    """

    name: str
    ess: float = 1.0
    row_weight: float = 1.0

    def get_count_functions(
        self, configuration_count: int, cardinality: int
    ) -> tuple[CountFunction, CountFunction]:
        """Return T1, for the family's cells, and T2, for its parents' cells. Brier uses neither."""
        row_weight = self.row_weight
        match self.name:
            case "k2":
                return CountFunction("ln_gamma", 1, row_weight), CountFunction(
                    "ln_gamma", cardinality, row_weight
                )
            case "stirling":
                return CountFunction("stirling", 0, row_weight), CountFunction(
                    "stirling", cardinality - 1, row_weight
                )
            case "bdeu":
                cell_prior = self.ess / (configuration_count * cardinality)
                return CountFunction("ln_gamma", cell_prior, row_weight), CountFunction(
                    "ln_gamma", self.ess / configuration_count, row_weight
                )
            case _:
                return CountFunction("x_ln_x", 0, row_weight), CountFunction(
                    "x_ln_x", 0, row_weight
                )

    def compute_penalty_per_parameter(self, row_count: int) -> float:
        """Return the penalty per free parameter, divided by `row_weight` as T1 and T2 are."""
        weight = _PENALTY_WEIGHTS.get(self.name)
        return (
            weight * _compute_cached_ln(math.ceil(row_count * self.row_weight)) / self.row_weight
            if weight
            else 0.0
        )

    def compute_bound_per_row(self, cell_count: int, row_count: int) -> int:
        """Return a public bound on |x| / `row_count`, x a local score or a difference of two."""
        if self.name == "brier":
            return 1
        # Within the limits, a local score exceeds −43 · rows and −(rows · ln 64 + 64 · cells).
        return math.ceil(min(43, 5 + 64 * cell_count // row_count) / self.row_weight)

    def is_penalty_prohibitive(
        self, added_configuration_count: int, cardinality: int, row_count: int
    ) -> bool:
        """Return whether a new parent's penalty exceeds any possible rise of the local score."""
        penalty = (
            self.compute_penalty_per_parameter(row_count)
            * added_configuration_count
            * (cardinality - 1)
        )
        return penalty > row_count * (
            1 - 1 / cardinality if self.name == "brier" else _compute_cached_ln(cardinality)
        )

    def compute_penalized_score(
        self,
        cell_indices: NDArray[np.integer],
        configuration_indices: NDArray[np.integer],
        configuration_count: int,
        cardinality: int,
        row_count: int,
    ) -> float:
        """Return a family's score, from each record's cell index and parent configuration index.

        The penalty uses `row_count`, which includes skipped rows.
        """
        counts, totals = (
            np.bincount(keys).astype(float) for keys in (cell_indices, configuration_indices)
        )
        if self.name == "brier":
            local_score = (counts[cell_indices] / totals[configuration_indices]).sum()
        else:
            cell_function, parent_function = self.get_count_functions(
                configuration_count, cardinality
            )
            local_score = cell_function(counts).sum() - parent_function(totals).sum()
        return float(local_score) - self.compute_penalty_per_parameter(
            row_count
        ) * configuration_count * (cardinality - 1)


@functools.lru_cache(maxsize=1024)
def _compute_cached_ln(x: int) -> float:
    return float(compute_ln(x))
