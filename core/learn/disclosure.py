"""The complete list of what a holder can disclose about its records.

A holder logs each disclosure before it sends its part. `check`, `result.json`, the report and the
table in docs/security.md are all derived from this list.
"""

import enum
from typing import NamedTuple, Self

from duobayes.core.learn.plan import Plan


class Audience(NamedTuple):
    peer: bool = True
    driver: bool = True

    def __str__(self) -> str:
        return " and ".join(
            (["the peer"] if self.peer else []) + (["the driver"] if self.driver else [])
        )


class Disclosure(enum.Enum):
    """Audit logs and results store the value, so it never changes. `description` is for display."""

    description: str
    audience: Audience

    def __new__(cls, value: str, description: str = "", audience: Audience = Audience()) -> Self:  # noqa: B008
        member = object.__new__(cls)
        member._value_, member.description, member.audience = value, description, audience
        return member

    @property
    def sentence(self) -> str:
        return f"To {self.audience}: {self.description}."

    OFFER = (
        "columns, numbers of states and rows",
        "The names of the offered columns. For each batch: its name and columns, the numbers of "
        "states of their private codebooks and which state means missing, the number of rows in "
        "each holder's file, whether it is forgotten, and how it was added and read",
    )
    NOISY_COMMON_COUNT = (
        "how many record IDs are common, with noise",
        "How many record IDs are common, with noise from each holder",
    )
    NOISY_SELECTIONS = (
        "the winner of each contest, with noise",
        "The arcs that the search selects to add or delete, and their order, with noise from each "
        "holder",
    )
    NOISY_RANKINGS = (
        "the best few changes of each step, with noise",
        "For each search step, a ranking of the few families (a variable with its parents) that "
        "have the best arc changes, with noise from each holder",
    )
    NOISY_EVIDENCE = (
        "the grade of each arc, with noise",
        "For each arc, one of four grades of evidence, with noise from each holder",
    )
    NOISY_FAMILY_COUNTS = (
        "the counts of the final families, with noise",
        "The counts of each variable with its parents, with noise from each holder",
    )
    EXACT_CODEBOOKS = (
        "the exact numbers of states and rows",
        "For each batch: the columns that the exact codebooks can read, their numbers of states, "
        "which state means missing, how they were renumbered, each holder's exact number of rows, "
        "and whether its records changed",
    )
    IDS_EQUAL = (
        "whether the two sets of record IDs are equal",
        "Whether the two sets of record IDs are equal",
    )
    COMMON_COUNT = "how many record IDs are common", "Exactly how many record IDs are common"
    COMMON_IDS = (
        "which record IDs are common",
        "Which record IDs are common",
        Audience(driver=False),
    )
    DROPPED_ROWS = (
        "the number of rows that a sampling merge drops",
        "How many rows the sampling merge drops",
    )
    ROWS_IN_USE = (
        "the rows in use",
        "The number of rows in use, as already revealed, and which count tables are stored for a "
        "forgotten batch",
    )
    SELECTIONS = (
        "the winner of each contest",
        "The arcs that the search selects to add or delete by their exact scores, and their order",
    )
    RANKINGS = (
        "the best changes of each step, and which kicks gain",
        "For each step of the search and of its perturbations (new searches around one variable), "
        "the exact ranking of the families (a variable with its parents) whose arc changes improve "
        "the score most; and the ranking of the perturbations that improve it",
    )
    REPLICATES = (
        "the contests of each bootstrap replicate",
        "The exact arc selections and rankings of each bootstrap replicate, which uses half of the "
        "rows",
    )
    EVIDENCE = (
        "the grade of each arc",
        "For each arc, one of four grades of evidence, from the exact loss of score without it",
    )
    FAMILY_COUNTS = (
        "the counts of the final families",
        "The exact counts of each variable with its parents",
    )
    LABELS = "state labels", "The state labels, with the edges of bins", Audience(peer=False)


def get_allowed_disclosures(plan: Plan) -> list[Disclosure]:
    """Return all that a run of `plan` may disclose. A holder aborts a run that reveals more."""
    is_exact = plan.structure == "exact"
    conditions = {
        Disclosure.NOISY_COMMON_COUNT: not is_exact,
        Disclosure.NOISY_SELECTIONS: not is_exact,
        Disclosure.NOISY_RANKINGS: not is_exact and not plan.order,
        Disclosure.RANKINGS: is_exact and not plan.order,
        Disclosure.NOISY_EVIDENCE: not is_exact,
        Disclosure.NOISY_FAMILY_COUNTS: plan.parameters == "noisy",
        Disclosure.REPLICATES: plan.bootstrap > 0,
        Disclosure.COMMON_IDS: plan.matching == "open",
        Disclosure.DROPPED_ROWS: plan.merge == "sample",
        Disclosure.FAMILY_COUNTS: plan.parameters == "exact",
        Disclosure.LABELS: plan.parameters != "none",
        Disclosure.OFFER: True,
        Disclosure.ROWS_IN_USE: True,
    }
    return [disclosure for disclosure in Disclosure if conditions.get(disclosure, is_exact)]
