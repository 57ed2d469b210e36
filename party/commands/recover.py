"""Charging what a holder has lost by restoring a backup."""

from pathlib import Path

from duobayes.party.store.atomic_change import commit_change, open_locked_store
from duobayes.party.store.receipts import LostSpending


def recover_spending(holder_directory: Path, confirmed: bool) -> LostSpending:
    """Charge the spending that other sites' receipts have shown. Unless `confirmed`, preview.

    All approvals are withdrawn too, since the backup can have some that were withdrawn after it.
    """
    with open_locked_store(holder_directory) as store:
        lost = store.receipts.get_lost_spending()
        if confirmed and lost.event_count:
            with commit_change(
                holder_directory, store, "recover", events=lost.event_count, rho=lost.rho
            ):
                store.receipts.charge_lost_spending()
                for request in store.approvals.list_approved():
                    store.approvals.withdraw_study(request.study)
    return lost
