"""The state of a holder, as `status` reports it."""

from pathlib import Path
from typing import Any

from duobayes.core.learn.privacy.budget import convert_rho_to_epsilon
from duobayes.party.config.holder_config import load_config
from duobayes.party.store.approvals import Request
from duobayes.party.store.atomic_change import recover_pending_change
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_stale_columns
from duobayes.party.store.stored_batch import StoredBatch


def get_holder_status(holder_directory: Path) -> dict[str, Any]:
    """Return the holder's fields of `status --json`."""
    recover_pending_change(holder_directory)
    config = load_config(holder_directory)
    with Store(holder_directory) as store:
        codebooks, stale = store.read_codebooks(), find_stale_columns(config, store)
        batches = [_get_batch_status(store, batch) for batch in store.list_batches()]
        requests = [
            *(
                _get_request_status(request, True, config.policy.approval_days)
                for request in store.approvals.list_approved()
            ),
            *(
                _get_request_status(request, False, config.policy.approval_days)
                for request in store.approvals.list_pending()
            ),
        ]
    offered = config.select_offered_columns(codebooks)
    columns = {
        name: {
            "states": len(exact.states) if exact else 0,
            "read_as": exact.format_summary() if exact else "unusable",
            "private_states": list(private.states),
            "offered": name in offered,
            "stale": name in stale,
        }
        for name, (exact, private) in codebooks.items()
    }
    return {
        "listen": config.listen,
        "batches": batches,
        "columns": columns,
        "policy": config.policy.to_dict(),
        "exact_studies": requests,
    }


def _get_request_status(request: Request, approved: bool, valid_days: int) -> dict[str, Any]:
    return {
        "study": request.study,
        "driver": request.driver,
        "request": request.digest,
        "time": request.time,
        "approved": approved,
        "approver": request.approver or None,
        "expires": request.get_expiry(valid_days).isoformat() if approved else None,
    }


def _get_batch_status(store: Store, batch: StoredBatch) -> dict[str, Any]:
    private_view = store.get_batch_by_name(batch.name, "private")
    usage = store.accounts.get_usage(private_view.uid)
    tags = [tag for view in (batch, private_view) for tag in store.list_statistics_tags(view.uid)]
    return {
        "name": batch.name,
        "rows": batch.row_count,
        "announced_rows": private_view.row_count,
        "columns": list(dict.fromkeys([*batch.columns, *private_view.columns])),
        "forgotten": batch.forgotten,
        "has_statistics": any(tag.confirmed for tag in tags),
        "runs_used": len(usage.run_digests),
        "epsilon_used": round(convert_rho_to_epsilon(float(usage.rho)), 2),
    }
