"""Receipts, by which a holder notices that it was restored from a backup, and what it lost.

A receipt lists the holder's latest spending events, encrypted under its own key and padded to a
fixed size. The peer and the driver keep the latest one, and return it at the start of each run.
"""

import secrets
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from duobayes.party.store import ledger
from duobayes.party.store.database import Database

_EVENT = np.dtype([("id", "S16"), ("rho", "<f8")])
# The last slot has the total of all earlier events, under an ID of its own.
_SLOT_COUNT = 32
_NONCE_BYTES, _TAG_BYTES = 12, 16
RECEIPT_BYTES = _NONCE_BYTES + _SLOT_COUNT * _EVENT.itemsize + _TAG_BYTES


class LostSpending(NamedTuple):
    event_count: int
    rho: float


class Receipts:
    def __init__(self, database: Database) -> None:
        self._db = database

    def record_spending(self, rho: float) -> bytes:
        """Record an event that can cost up to `rho`, and return the new receipt."""
        with self._db.open_transaction(write=True):
            self._db.insert_row("spending", event=secrets.token_hex(8), rho=rho, lost=False)
            events = self._read_events()
            slots = np.zeros(_SLOT_COUNT, _EVENT)
            recent_events = events[: _SLOT_COUNT - 1]
            slots[: len(recent_events)] = recent_events
            slots[-1] = secrets.token_hex(8), sum(rho for _, rho in events[len(recent_events) :])
            nonce = secrets.token_bytes(_NONCE_BYTES)
            return nonce + self._get_cipher().encrypt(nonce, slots.tobytes(), None)

    def check_receipt(self, receipt: bytes) -> None:
        """Mark the events of `receipt` that the store lacks as lost. A foreign one is ignored."""
        if len(receipt) != RECEIPT_BYTES:
            return
        with self._db.open_transaction(write=True):
            try:
                content = self._get_cipher().decrypt(
                    receipt[:_NONCE_BYTES], receipt[_NONCE_BYTES:], None
                )
            except InvalidTag:
                return
            slots = [(key.decode(), rho) for key, rho in np.frombuffer(content, _EVENT).tolist()]
            known_events, (total_id, earlier_rho) = dict(self._read_events()), slots.pop()
            lost_events = [slot for slot in slots if slot[0] and slot[0] not in known_events]
            if slots[-1] in lost_events:
                lost_events.append((total_id, max(0, earlier_rho - sum(known_events.values()))))
            for event, rho in reversed(lost_events):
                self._db.insert_row("spending", event=event, rho=rho, lost=True)

    def get_lost_spending(self) -> LostSpending:
        with self._db.open_transaction():
            query = "SELECT count(*), total(rho) FROM spending WHERE lost"
            return LostSpending(*self._db.execute(query).fetchone())

    def charge_lost_spending(self) -> None:
        """Charge the lost events to every account, since it is unknown whom they concerned."""
        with self._db.open_transaction(write=True):
            query = "SELECT uid FROM batches WHERE view = 'private' UNION SELECT uid FROM dropped"
            uids = [uid for (uid,) in self._db.execute(query).fetchall()]
            if not uids:
                self._db.insert_row(
                    "dropped", uid=(uid := secrets.token_hex(16)), name="", ids_digest=""
                )
                uids.append(uid)
            for event, rho in self._db.execute(
                "SELECT event, rho FROM spending WHERE lost"
            ).fetchall():
                ledger.add_charge(self._db, uids, ledger.Charge(event, event, Fraction(rho)))
            # Batches that were lost with the events can be added again, and must inherit them.
            for uid in uids:
                ledger.retire_batch(self._db, uid)
            self._db.execute("UPDATE spending SET lost = 0")

    def _read_events(self) -> list[tuple[str, float]]:
        return self._db.execute("SELECT event, rho FROM spending ORDER BY rowid DESC").fetchall()

    def _get_cipher(self) -> AESGCM:
        return AESGCM(self._db.read_key("receipts"))
