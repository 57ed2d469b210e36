"""Background knowledge: the arcs that a plan requires and those that it allows."""

import graphlib
import math

from duobayes.core.batch import Variables
from duobayes.core.errors import InputError
from duobayes.core.learn.plan import Plan
from duobayes.core.text import format_names


class Constraints:
    """The constraints of a resolved `plan`. Contradictory constraints raise an InputError."""

    def __init__(self, plan: Plan) -> None:
        self._forbidden_arcs = set(plan.forbid)
        self._order_index = {name: position for position, name in enumerate(plan.order)}
        self._tier_index = {
            name: tier_index for tier_index, tier in enumerate(plan.tiers) for name in tier
        }
        tiered_names = [name for tier in plan.tiers for name in tier]
        if len(tiered_names) > len(self._tier_index):
            duplicates = {name for name in self._tier_index if tiered_names.count(name) > 1}
            raise InputError(f"{format_names(sorted(duplicates))} is in two tiers; keep it in one")

        self.required_parents: dict[str, Variables] = dict.fromkeys(plan.variables, ())
        for parent, child in plan.require:
            if violation := self._find_violation(parent, child):
                raise InputError(
                    f"the arc {parent!r} → {child!r} is required, but {violation}; change either"
                )
            self.required_parents[child] += (parent,)
        for child, parents in self.required_parents.items():
            if len(parents) > plan.max_parents:
                raise InputError(
                    f"{child!r} has {len(parents)} required parents, but max_parents is "
                    f"{plan.max_parents}; raise it or require fewer"
                )
        try:
            graphlib.TopologicalSorter(self.required_parents).prepare()
        except graphlib.CycleError as error:
            cycle = " → ".join(map(repr, error.args[1]))
            raise InputError(f"the required arcs form the cycle {cycle}; remove one") from None

    def is_arc_allowed(self, parent: str, child: str) -> bool:
        return parent != child and self._find_violation(parent, child) is None

    def can_reverse(self, parent: str, child: str) -> bool:
        return parent not in self.required_parents[child] and self.is_arc_allowed(child, parent)

    def _find_violation(self, parent: str, child: str) -> str | None:
        if (parent, child) in self._forbidden_arcs:
            return "it is also forbidden"
        if self._order_index.get(parent, 0) > self._order_index.get(child, math.inf):
            return "it goes against the order"
        if self._tier_index.get(parent, 0) > self._tier_index.get(child, math.inf):
            return "it points to an earlier tier"
        return None
