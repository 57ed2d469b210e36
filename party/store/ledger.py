"""The privacy ledger: each batch's distinct runs and spent zCDP budget (rho).

Accounting is per person: a batch's account includes every charge on anyone who may be in it.

These functions run inside the store's transactions.
"""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from duobayes.core.errors import RefusedError
from duobayes.core.learn.privacy.budget import convert_epsilon_to_rho, convert_rho_to_epsilon
from duobayes.party.config.policy import Policy
from duobayes.party.store.database import Database


class Charge(NamedTuple):
    """`rho` for the run `run_digest`, or for a codebook if that is empty.

    `charge_id` is the same for all batches, so a batch that inherits from several pays once.
    """

    charge_id: str
    run_digest: str
    rho: Fraction


@dataclass(frozen=True)
class BudgetUsage:
    run_digests: frozenset[str]
    rho: Fraction

    def has_remaining_runs(self, policy: Policy) -> bool:
        return len(self.run_digests) < policy.runs_per_batch

    def has_budget_for(self, rho: float | Fraction, policy: Policy) -> bool:
        return self.rho + Fraction(rho) <= convert_epsilon_to_rho(policy.epsilon_budget)

    def check_charge(self, batch_name: str, charge: Charge, policy: Policy) -> None:
        is_new_run = charge.run_digest and charge.run_digest not in self.run_digests
        if is_new_run and not self.has_remaining_runs(policy):
            raise RefusedError(
                "runs_per_batch",
                f"batch {batch_name!r} has had all the distinct runs that the policy allows; "
                "repeat an earlier exact plan, or ask the holder to raise the quota",
            )
        if charge.rho and not self.has_budget_for(charge.rho, policy):
            raise RefusedError(
                "epsilon_budget",
                f"epsilon {convert_rho_to_epsilon(float(charge.rho)):.3g} is more than batch "
                f"{batch_name!r} has left; ask for less, ask the holder to raise the budget, or "
                "add --structure exact and ask for approval",
            )


def get_budget_usage(database: Database, uid: str) -> BudgetUsage:
    charges = database.execute("SELECT run_digest, rho FROM charges WHERE uid = ?", (uid,))
    rows = charges.fetchall()
    total = sum((Fraction(rho) for _, rho in rows), Fraction())
    return BudgetUsage(frozenset(digest for digest, _ in rows if digest), total)


def add_charge(database: Database, uids: Iterable[str], charge: Charge) -> None:
    """Add `charge` to the accounts `uids`. Parts with the same `charge_id` accumulate."""
    for uid in uids:
        query = "SELECT rho FROM charges WHERE uid = ? AND charge = ?"
        (paid_rho,) = database.execute(query, (uid, charge.charge_id)).fetchone() or (0,)
        database.execute(
            "REPLACE INTO charges VALUES (?, ?, ?, ?)",
            (uid, charge.charge_id, charge.run_digest, str(Fraction(paid_rho) + charge.rho)),
        )


def retire_batch(database: Database, uid: str) -> None:
    """Record batch `uid` as retired before it is dropped or replaced, if it has any charges."""
    database.execute(
        "REPLACE INTO dropped SELECT uid, name, ids_digest FROM batches"
        " WHERE uid = ? AND uid IN (SELECT uid FROM charges)",
        (uid,),
    )


def read_retired_batches(database: Database) -> dict[str, str]:
    """Map the uid of each dropped or replaced batch that had runs to the digest of its IDs."""
    return dict(database.execute("SELECT uid, ids_digest FROM dropped").fetchall())


def clear_id_digests(database: Database) -> None:
    """Clear the retired ID digests, which with the remaining IDs would allow a membership test.

    Only the largest use of the retired accounts matters then, so they become one.
    """
    if retired_uids := list(read_retired_batches(database)):
        inherit_charges(database, uid := secrets.token_hex(16), retired_uids)
        database.execute("DELETE FROM dropped")
        database.execute(
            "DELETE FROM charges WHERE uid NOT IN (SELECT uid FROM batches UNION SELECT ?)", (uid,)
        )
        database.insert_row("dropped", uid=uid, name="", ids_digest="")


def inherit_charges(database: Database, uid: str, sources: Sequence[str]) -> None:
    """Initialise the account of `uid` with the maximum rho and run count among `sources`."""
    usage = {source: get_budget_usage(database, source) for source in sources}
    max_rho_source = max(usage, key=lambda source: usage[source].rho, default=None)
    max_runs_source = max(usage, key=lambda source: len(usage[source].run_digests), default=None)
    query = "SELECT ?, charge, run_digest, {} FROM charges WHERE uid = ?"
    charges = database.execute(query.format("rho"), (uid, max_rho_source)).fetchall()
    charges += database.execute(query.format("'0'"), (uid, max_runs_source)).fetchall()
    database.connection.executemany("INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?)", charges)
