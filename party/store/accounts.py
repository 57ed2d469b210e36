"""The accounts of the privacy ledger, one per private view, and which of them a charge reaches."""

import secrets
from collections.abc import Collection, Sequence
from fractions import Fraction

import msgspec

from duobayes.party.config.policy import Policy
from duobayes.party.store import ledger
from duobayes.party.store.database import Database
from duobayes.party.store.ledger import BudgetUsage, Charge
from duobayes.party.store.origin import Origin
from duobayes.party.store.receipts import Receipts
from duobayes.party.store.stored_batch import (
    StoredBatch,
    list_stored_batches,
    require_stored_batch,
)


class Accounts:
    def __init__(self, database: Database) -> None:
        self._db = database

    def get_usage(self, uid: str) -> BudgetUsage:
        with self._db.open_transaction():
            return ledger.get_budget_usage(self._db, uid)

    def set_origin(self, name: str, origin: Origin) -> None:
        with self._db.open_transaction(write=True):
            text = msgspec.json.encode(origin).decode()
            self._db.execute("UPDATE batches SET origin = ? WHERE name = ?", (text, name))

    def open_account(self, uid: str) -> None:
        """Start the account `uid` with the largest use of any batch that may have its people."""
        with self._db.open_transaction(write=True):
            batch = require_stored_batch(self._db, uid)
            sources = self._find_sources(batch.name, batch.origin, batch.ids_digest)
            ledger.inherit_charges(self._db, uid, [s for s in sources if s != uid])

    def can_new_version_pay(self, name: str, origin: Origin, rho: float, policy: Policy) -> bool:
        """Whether a new version of batch `name`, with `origin`, could be charged `rho`."""
        with self._db.open_transaction():
            usages = [self.get_usage(uid) for uid in self._find_sources(name, origin, None)]
        empty_usage = BudgetUsage(frozenset(), Fraction())
        return all(usage.has_budget_for(rho, policy) for usage in (empty_usage, *usages))

    def can_pay(self, uids: Sequence[str], rho: float, policy: Policy) -> bool:
        with self._db.open_transaction():
            batches = self._find_overlapping_batches(uids)
            return all(self.get_usage(b.uid).has_budget_for(rho, policy) for b in batches)

    def check_charge(self, uids: Sequence[str], charge: Charge, policy: Policy) -> None:
        with self._db.open_transaction():
            for batch in self._find_overlapping_batches(uids):
                self.get_usage(batch.uid).check_charge(batch.name, charge, policy)

    def add_charge(self, uids: Sequence[str], charge: Charge, policy: Policy) -> None:
        """Add `charge` to `uids` and all overlapping batches, or refuse and charge none."""
        with self._db.open_transaction(write=True):
            self.check_charge(uids, charge, policy)
            charged_uids = [batch.uid for batch in self._find_overlapping_batches(uids)]
            ledger.add_charge(self._db, charged_uids, charge)

    def charge_codebooks(self, name: str, rho: float, policy: Policy) -> None:
        """Charge batch `name` the `rho` that selected private codebooks from its records."""
        if rho:
            with self._db.open_transaction(write=True):
                uids = [b.uid for b in list_stored_batches(self._db, "private") if b.name == name]
                self.add_charge(uids, Charge(secrets.token_hex(16), "", Fraction(rho)), policy)
                Receipts(self._db).record_spending(rho)

    def _find_sources(self, name: str, origin: Origin, ids_digest: str | None) -> list[str]:
        """Return the accounts whose people may be in a batch `name` with `origin`."""
        batches = list_stored_batches(self._db, "private")
        sources = [b.uid for b in _select_overlapping(batches, {name}, origin.overlaps)]
        if not origin.other_people:
            sources += [batch.uid for batch in batches if batch.name == name]
        return sources + [
            uid
            for uid, retired_digest in ledger.read_retired_batches(self._db).items()
            if retired_digest == ids_digest or not origin.other_people
        ]

    def _find_overlapping_batches(self, uids: Sequence[str]) -> list[StoredBatch]:
        """Return the batches `uids`, and all batches that may have people in common with them."""
        requested = [require_stored_batch(self._db, uid) for uid in uids]
        overlaps = {name for batch in requested for name in batch.origin.overlaps}
        batches = list_stored_batches(self._db, "private")
        return requested + _select_overlapping(batches, {b.name for b in requested}, overlaps)


def _select_overlapping(
    batches: Sequence[StoredBatch], names: set[str], overlaps: Collection[str]
) -> list[StoredBatch]:
    """Return the other `batches` that are among `overlaps`, or that list one of `names`."""
    return [
        batch
        for batch in batches
        if batch.name not in names
        and (batch.name in overlaps or not names.isdisjoint(batch.origin.overlaps))
    ]
