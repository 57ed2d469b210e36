"""Budget accounting in zero-concentrated differential privacy (zCDP), where ρ composes by sum."""

import functools
import math
from typing import NamedTuple

from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.noise import compute_combined_sigma, compute_gaussian_sigma
from duobayes.core.learn.privacy.sensitivity import ROW_COUNT_SENSITIVITY

DELTA = 1e-7
CODEBOOK_RHO, CODEBOOK_DELTA = 0.03, 1e-11
"""The cost of selecting the private codebooks of all columns that are new in one batch."""
# The rest of δ covers those selections, the truncated tails of the noise, and hashing failures.
_ZCDP_DELTA = 0.99 * DELTA
_GRID_STEPS_PER_DOUBLING = 1024
# OpenDP's conversion overflows beyond this. The bound of Bun and Steinke (2016) holds for any ρ.
_OPENDP_RHO_LIMIT = 512

_SIZE_BUDGET_FRACTION = 0.02
_EVIDENCE_BUDGET_FRACTION = 0.1
_TABLE_BUDGET_FRACTION = 0.3


class PrivacyParameters(NamedTuple):
    """The privacy parameters that both holders' policies require of a run.

    `rho` is the run's zCDP budget per record. Exact counts below `min_cell` are revealed as 0.
    """

    rho: float = 0.0
    min_cell: int = 1

    @classmethod
    def from_plan(
        cls, plan: Plan, max_records_per_person: int, min_cell: int = 1
    ) -> "PrivacyParameters":
        """Convert `plan.epsilon` to ρ per record. By group privacy, k records cost k² times ρ."""
        return cls(convert_epsilon_to_rho(plan.epsilon or 0) / max_records_per_person**2, min_cell)


class BudgetAllocation(NamedTuple):
    """A run's ρ, divided among its mechanisms before anything is revealed. Exact ones get 0.

    The parts pay for the numbers of rows in use, the search, the arcs' grades and the tables.
    """

    size_rho: float
    selection_rho: float
    evidence_rho: float
    table_rho: float

    @property
    def match_count_sigma(self) -> float:
        """The standard deviation of both holders' noise in a batch's number of rows in use."""
        if not self.size_rho:
            return 0.0
        return compute_combined_sigma(compute_gaussian_sigma(ROW_COUNT_SENSITIVITY, self.size_rho))

    @classmethod
    def from_plan(cls, plan: Plan, privacy_parameters: PrivacyParameters) -> "BudgetAllocation":
        rho = privacy_parameters.rho
        if plan.structure == "exact":
            return cls(0, 0, 0, rho)
        size_rho, evidence_rho = rho * _SIZE_BUDGET_FRACTION, rho * _EVIDENCE_BUDGET_FRACTION
        table_rho = rho * _TABLE_BUDGET_FRACTION * (plan.parameters == "noisy")
        return cls(size_rho, rho - size_rho - evidence_rho - table_rho, evidence_rho, table_rho)


@functools.cache
def convert_epsilon_to_rho(epsilon: float) -> float:
    """Return the largest ρ that implies (`epsilon`, DELTA)-DP, on a grid so that holders agree."""
    low, high = -60 * _GRID_STEPS_PER_DOUBLING, 40 * _GRID_STEPS_PER_DOUBLING
    while epsilon and high - low > 1:
        middle = (low + high) // 2
        low, high = (
            (middle, high)
            if convert_rho_to_epsilon(_compute_grid_rho(middle)) <= epsilon
            else (low, middle)
        )
    return _compute_grid_rho(low) if epsilon else 0.0


def convert_rho_to_epsilon(rho: float) -> float:
    """Return an ε for which `rho`-zCDP implies (ε, DELTA)-DP.

    OpenDP converts the privacy loss of a Gaussian mechanism with that `rho`.
    """
    if not 0 < rho < _OPENDP_RHO_LIMIT:
        return rho + 2 * math.sqrt(rho * -math.log(_ZCDP_DELTA))
    from opendp import combinators, domains, measurements, metrics, mod

    mod.enable_features("contrib")
    space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64")
    gaussian = measurements.make_gaussian(*space, math.sqrt(0.5 / rho))
    return float(combinators.make_zCDP_to_approxDP(gaussian).map(1).epsilon(_ZCDP_DELTA))


def _compute_grid_rho(grid_index: int) -> float:
    exponent, remainder = divmod(grid_index, _GRID_STEPS_PER_DOUBLING)
    return math.ldexp(1 + remainder / _GRID_STEPS_PER_DOUBLING, exponent)
