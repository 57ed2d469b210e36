"""Charges a run to the ledger: its place in the quota first, then each part before it is opened."""

import secrets
from collections.abc import Callable
from fractions import Fraction

from duobayes.core.errors import RefusedError
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.privacy.budget import (
    BudgetAllocation,
    PrivacyParameters,
    convert_epsilon_to_rho,
    convert_rho_to_epsilon,
)
from duobayes.core.mpc.session import RevealReason
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.store.ledger import Charge


class RunAccount:
    """The charges of one run of `plan` to the private views `uids`, by batch name."""

    def __init__(
        self, context: HolderContext, plan: Plan, uids: dict[str, str], run_digest: str
    ) -> None:
        self._context, self._uids = context, uids
        self._total_rho, self._spent_rho = (
            Fraction(convert_epsilon_to_rho(plan.epsilon or 0)),
            Fraction(),
        )
        # A repeated run without noise adds to its earlier charge, and so is free.
        charge_id = secrets.token_hex(16) if plan.epsilon else f"run {run_digest}"
        self._charge = Charge(charge_id, run_digest, Fraction())
        budget = BudgetAllocation.from_plan(plan, PrivacyParameters(float(self._total_rho)))
        self._unpaid_parts: dict[RevealReason, float] = {
            Disclosure.NOISY_COMMON_COUNT: budget.size_rho,
            Disclosure.NOISY_SELECTIONS: budget.selection_rho,
            Disclosure.NOISY_EVIDENCE: budget.evidence_rho,
            Disclosure.NOISY_FAMILY_COUNTS: budget.table_rho,
        }

    @property
    def spent_epsilon(self) -> float:
        return round(convert_rho_to_epsilon(float(self._spent_rho)), 2)

    def check_funds(self) -> None:
        """Refuse the run unless the ledger is complete and could pay for all of it."""
        policy = self._context.config.policy
        with self._context.open_store() as store:
            lost = store.receipts.get_lost_spending()
            if lost.rho or (lost.event_count and policy.exact != "always"):
                raise RefusedError(
                    "epsilon_budget",
                    "it was restored from a backup that lacks later runs; ask it to run "
                    "`duobayes recover DIR`",
                )
            charge = self._charge._replace(rho=self._total_rho)
            store.accounts.check_charge([*self._uids.values()], charge, policy)

    def open_run(self) -> bytes:
        """Count the run against the quota, and return a receipt for its whole budget."""
        self.check_funds()
        with self._context.open_store() as store, store.open_transaction(write=True):
            store.accounts.add_charge(
                [*self._uids.values()], self._charge, self._context.config.policy
            )
            return store.receipts.record_spending(float(self._total_rho))

    def pay_for(self, disclosure: RevealReason, log_event: Callable[..., None]) -> None:
        """Charge the part of the budget that `disclosure` opens, unless that is paid already."""
        if disclosure is Disclosure.NOISY_RANKINGS:
            disclosure = Disclosure.NOISY_SELECTIONS
        # Rounding must not take the parts above the total.
        rho = min(
            Fraction(self._unpaid_parts.get(disclosure, 0)), self._total_rho - self._spent_rho
        )
        if not rho:
            return
        with self._context.open_store() as store:
            charge = self._charge._replace(rho=rho)
            store.accounts.add_charge([*self._uids.values()], charge, self._context.config.policy)
        del self._unpaid_parts[disclosure]
        self._spent_rho += rho
        log_event("spend", epsilon=self.spent_epsilon, rho=float(rho), batches=[*self._uids])
