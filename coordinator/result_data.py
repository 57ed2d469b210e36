"""The data of a study's result. `Result` adds serialisation, export and display."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from duobayes.coordinator.arc_support import ArcSupport, compute_network_support
from duobayes.core.errors import InputError
from duobayes.core.learn.choices import StructureKind
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import DELTA
from duobayes.core.learn.search.evidence import Evidence
from duobayes.core.learn.search.queries import Move
from duobayes.core.network.averaging import MAJORITY_THRESHOLD, AveragedNetwork, average_networks
from duobayes.core.network.comparison import Changes
from duobayes.core.network.estimation import Estimates, RowSet
from duobayes.core.network.intervals import Interval
from duobayes.core.network.model import Arc, Network

# result.json is read against these annotations, so a default would hide a missing field.
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class RunCost:
    """One learn or refine. `bytes` is what the two holders sent each other in total."""

    rows: _Count
    dropped_rows: _Count
    seconds: Annotated[float, Meta(ge=0)]
    bytes: _Count
    round_trips: _Count
    run_id: str


@dataclass(frozen=True)
class BatchSummary:
    """`rows` counts the rows in use; `held` is each holder's row count, with unmatched IDs."""

    name: str
    rows: _Count
    columns: list[str]
    held: dict[str, _Count]
    forgotten: bool

    def list_missing_variables(self, variables: Iterable[str]) -> list[str]:
        columns = set(self.columns)
        return [name for name in variables if name not in columns]


@dataclass(frozen=True)
class Privacy:
    """The guarantee of the run's noise, which covers the structure only if that is noisy."""

    structure: StructureKind = "exact"
    epsilon: float | None = None
    delta: float | None = None

    @classmethod
    def from_plan(cls, plan: Plan) -> "Privacy":
        return cls(plan.structure, plan.epsilon, plan.epsilon and DELTA)


@dataclass(frozen=True, eq=False, repr=False)
class ResultData:
    """A learned network with its settings and costs.

    `owners` maps each variable to its holder, and is empty for a network learned in plaintext.
    `states` and `counts` are empty unless parameters were released. A count table has one axis
    for each parent, in order, and a last one for the variable; noisy counts can be negative.
    `changes` are relative to the study's previous run. `disclosed` is what the holders logged in
    the latest run; it is empty for a plaintext run, and for a result saved before runs recorded it.
    `count_noise` has the standard deviation of each noisy table's counts, and `row_sets` say which
    tables were counted on the same rows. An exact count below `min_cell` is 0.
    `evidence` has (parent, child, grade) for each arc. After a bootstrap, `strength` has
    (a, b, fraction of replicates with the edge, fraction with a → b) for each edge that occurs.
    """

    parents: dict[str, list[str]]
    settings: Plan
    runs: list[RunCost]
    batches: list[BatchSummary]
    moves: list[Move]
    owners: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    never_together: list[tuple[str, str]] = field(default_factory=list)
    changes: Changes | None = None
    states: dict[str, list[str]] = field(default_factory=dict)
    counts: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    disclosed: list[Disclosure] = field(default_factory=list)
    privacy: Privacy = field(default_factory=Privacy)
    count_noise: dict[str, float] = field(default_factory=dict)
    row_sets: list[RowSet] = field(default_factory=list)
    min_cell: int = 1
    date: str | None = None
    version: str | None = None
    evidence: Evidence = field(default_factory=list)
    strength: list[tuple[str, str, Fraction, Fraction]] = field(default_factory=list)

    @cached_property
    def estimates(self) -> Estimates:
        graph, prior = Network(self.parents, self.states), self.settings.prior
        return Estimates(graph, self.counts, prior, self.count_noise, self.row_sets, self.min_cell)

    @property
    def network(self) -> Network:
        """The graph, with probability tables if parameters were released."""
        return self.estimates.network

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """For each table, 95% intervals that allow for sampling, noise and `min_cell`.

        There are none after a sampling merge, whose rows are not independent, nor for noisy counts
        of format 1.
        """
        is_merged = self.settings.merge == "sample" and any(
            batch.list_missing_variables(self.parents) for batch in self.batches
        )
        if is_merged or (self.settings.parameters == "noisy" and not self.count_noise):
            return {}
        return {name: self.estimates.compute_table_interval(name) for name in self.counts}

    @property
    def arcs(self) -> list[Arc]:
        """Every (parent, child) pair."""
        return self.estimates.graph.arcs

    @cached_property
    def arc_support(self) -> list[ArcSupport]:
        """Each arc's evidence grade, strength and source of direction, the best supported first."""
        grades = {(parent, child): grade for parent, child, grade in self.evidence}
        return compute_network_support(self.estimates.graph, self.settings, grades, self.strength)

    def averaged_network(self, threshold: float = MAJORITY_THRESHOLD) -> AveragedNetwork:
        """Return the network of edges whose bootstrap strength exceeds `threshold`."""
        if not self.strength:
            raise InputError("the result has no bootstrap strengths; learn it with --bootstrap N")
        return average_networks(self.parents, self.strength, threshold)
