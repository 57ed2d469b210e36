"""A directed acyclic graph over named variables, with or without probability tables."""

import graphlib
import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duobayes.core.errors import InputError
from duobayes.core.text import format_names

Arc = tuple[str, str]
"""A (parent, child) pair."""

ProbabilityTable = NDArray[np.float64]
"""One axis for each parent, in order, and a last one for the variable itself."""

# Published networks round their probabilities, some to two decimals.
_ROUNDING_TOLERANCE = 0.025


@dataclass(frozen=True, eq=False)
class Network:
    """Every variable is a key of `parents`. `states` and `tables` cover all of them, or none."""

    parents: Mapping[str, Sequence[str]]
    states: Mapping[str, Sequence[str]] = field(default_factory=dict)
    tables: Mapping[str, ProbabilityTable] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for child, parents in self.parents.items():
            require_distinct(parents, f"the parents of {child!r}")
            if unknown := [parent for parent in parents if parent not in self.parents]:
                raise InputError(f"{child!r} has the parent {unknown[0]!r}, which is no variable")
        try:
            graphlib.TopologicalSorter(self.parents).prepare()
        except graphlib.CycleError as error:
            cycle = format_names(error.args[1][1:])
            raise InputError(f"the arcs form a cycle through {cycle}; remove one of them") from None
        if self.states or self.tables:
            self._require_all_variables(self.states, "states")
            for name, states in self.states.items():
                require_distinct(states, f"the states of {name!r}")
                if not states:
                    raise InputError(f"{name!r} has no states")
        if self.tables:
            self.check_shapes(self.tables)
            for name in self.parents:
                self._check_table(name)

    @property
    def arcs(self) -> list[Arc]:
        return [(parent, child) for child, parents in self.parents.items() for parent in parents]

    def get_children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {name: [] for name in self.parents}
        for parent, child in self.arcs:
            children[parent].append(child)
        return children

    def get_table_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of the conditional probability table of the variable `name`."""
        return tuple(len(self.states[member]) for member in (*self.parents[name], name))

    def sort_topologically(self) -> list[str]:
        """Return the variables in topological order, breaking ties by their order in `parents`."""
        names = list(self.parents)
        position = {name: index for index, name in enumerate(names)}
        in_degrees = {name: len(parents) for name, parents in self.parents.items()}
        ready_heap = [position[name] for name in names if not in_degrees[name]]
        children = self.get_children()
        order = []
        while ready_heap:
            order.append(names[heapq.heappop(ready_heap)])
            for child in children[order[-1]]:
                in_degrees[child] -= 1
                if not in_degrees[child]:
                    heapq.heappush(ready_heap, position[child])
        return order

    def check_shapes(self, tables: Mapping[str, NDArray[Any]]) -> None:
        self._require_all_variables(self.states, "states")
        self._require_all_variables(tables, "probabilities")
        for name, table in tables.items():
            if table.shape != self.get_table_shape(name):
                raise InputError(
                    f"the table of {name!r} has shape {table.shape}, but its states and its "
                    f"parents' states require {self.get_table_shape(name)}"
                )

    def _require_all_variables(self, entries: Mapping[str, object], description: str) -> None:
        if missing := [name for name in self.parents if name not in entries]:
            raise InputError(f"there are no {description} for {format_names(missing)}")
        if unknown := [name for name in entries if name not in self.parents]:
            raise InputError(f"there are {description} for {unknown[0]!r}, which is no variable")

    def _check_table(self, name: str) -> None:
        table = self.tables[name]
        in_range = ((table >= 0) & (table <= 1 + _ROUNDING_TOLERANCE)).all()
        if not in_range or (abs(table.sum(axis=-1) - 1) > _ROUNDING_TOLERANCE).any():
            raise InputError(
                f"each row in the table of {name!r} must hold probabilities that add up to 1"
            )


def require_distinct(names: Iterable[str], description: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{repeated[0]!r} occurs twice among {description}")
