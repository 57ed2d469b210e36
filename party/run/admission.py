"""Admission control: a run is checked against the policy, the ledger and the approvals."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from duobayes.core.batch import Variables
from duobayes.core.errors import InputError, RefusedError
from duobayes.core.learn.blocks import find_merge_groups
from duobayes.core.learn.catalog import Catalog
from duobayes.core.learn.merge.private_merge import check_merge_size
from duobayes.core.learn.plan import Plan
from duobayes.core.learn.search.structure_search import StructureSearch
from duobayes.party.run.alignment import check_forgotten_batch, check_skipping
from duobayes.party.run.batch_pair import BatchPair, compute_query_digest
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.run.negotiation import Agreement, Run
from duobayes.party.run.resource_quota import ResourceQuota
from duobayes.party.run.run_account import RunAccount
from duobayes.party.store.approvals import Request, RequestedBatch
from duobayes.party.store.statistics import build_storage_key


class Admission(NamedTuple):
    """The run's `account` in the ledger, the `labels` to release, and its resource `quota`."""

    account: RunAccount
    labels: Mapping[str, Sequence[str]]
    quota: ResourceQuota


def admit_run(run: Run, agreement: Agreement) -> Admission:
    """Admit the run that `agreement` describes, or raise. Approval is checked last.

    No record is read, and an exact view only after approval, so a refusal reveals nothing new.
    """
    context, plan, pairs = run.context, agreement.plan, agreement.pairs
    policy, metadata = context.config.policy, [pair.metadata for pair in pairs]
    policy.check_plan(plan)
    context.check_columns_current(plan.variables)
    # This checks the constraints and the required families.
    StructureSearch(plan, Catalog([replace(batch, forgotten=False) for batch in metadata]))
    if plan.structure == "noisy":
        _check_noisy_batches(context, plan, pairs)
    else:
        _check_exact_batches(context, agreement)
    if merge_groups := find_merge_groups(plan, metadata):
        check_merge_size(metadata)
    quota = ResourceQuota(context, run.link, plan, pairs, agreement.has_exact_views)
    quota.check_first_step(partial(_find_missing_sets, context))

    # Noise and a sampling merge use fresh randomness, so each repetition is a new disclosure.
    run_digest = secrets.token_hex(16)
    if plan.structure == "exact" and not merge_groups:
        run_digest = compute_query_digest(agreement.ready.inputs_digest, agreement.offered_pairs)
    names = {pair.name for pair in pairs}
    uids = {pair.name: pair.local.uid for pair in agreement.offered_pairs if pair.name in names}
    account = RunAccount(context, plan, uids, run_digest)
    account.check_funds()
    if plan.structure == "exact" and not (
        agreement.has_exact_views or has_approval(run, agreement)
    ):
        _request_approval(run, agreement)
    labels = context.get_state_labels(plan) if plan.parameters != "none" else {}
    return Admission(account, labels, quota)


def has_approval(run: Run, agreement: Agreement) -> bool:
    """Whether this holder allows the exact study. The guard then watches its approval."""
    policy = run.context.config.policy
    if policy.exact != "approved" or run.guard.approval_digest:
        return policy.exact != "never"
    digest = _compute_request_digest(run, agreement)
    with run.context.open_store() as store:
        if not store.approvals.is_approved(digest, policy.approval_days):
            return False
    run.guard.approval_digest = digest
    run.guard.log_event("approved", request=digest)
    return True


def _check_noisy_batches(context: HolderContext, plan: Plan, pairs: Sequence[BatchPair]) -> None:
    context.check_private_codes([p.local.uid for p in pairs if not p.forgotten], plan.variables)
    context.config.policy.check_total_size([pair.metadata for pair in pairs])
    for pair in pairs:
        if pair.forgotten:
            check_forgotten_batch(context, pair)
    with context.open_store() as store:
        ids_equal = [store.has_equal_ids(pair.local.uid, pair.peer.uid) for pair in pairs]
    check_skipping(pairs, ids_equal)


def _check_exact_batches(context: HolderContext, agreement: Agreement) -> None:
    policy, plan = context.config.policy, agreement.plan
    if plan.parameters == "noisy":
        context.check_declared(plan.variables)
    for pair in agreement.pairs:
        policy.check_row_count(
            replace(pair.metadata, row_count=pair.local.row_count, holder_row_counts={})
        )
        if pair.forgotten and plan.bootstrap:
            raise InputError(
                f"a bootstrap counts the records again, and those of batch {pair.name!r} are "
                "forgotten; use --bootstrap 0, or drop that batch"
            )
        if not agreement.has_exact_views:
            continue
        if pair.forgotten:
            check_forgotten_batch(context, pair)
        elif plan.matching == "open" and pair.local.row_count != pair.peer.row_count:
            policy.check_open_matching(pair.name)


def _find_missing_sets(
    context: HolderContext, pair: BatchPair, variable_sets: Collection[Variables]
) -> list[Variables]:
    with context.open_store() as store:
        stored = store.read_variable_sets(pair.local.uid, pair.common_tags)
    return [
        variables
        for variables in variable_sets
        if build_storage_key(variables, pair.local_cardinalities) not in stored
    ]


def _compute_request_digest(run: Run, agreement: Agreement) -> str:
    sites = run.driver.authenticate_caller(), run.peer
    fingerprints = [site.certificate.fingerprint for site in sites]
    return compute_query_digest(
        agreement.ready.inputs_digest, agreement.offered_pairs, run.start.study, fingerprints
    )


def _request_approval(run: Run, agreement: Agreement) -> None:
    driver, study = run.driver.authenticate_caller(), run.start.study
    digest, min_cell = (
        _compute_request_digest(run, agreement),
        agreement.ready.privacy_parameters.min_cell,
    )
    with run.context.open_store() as store:
        approved = store.approvals.list_approved()
        batches = [_build_requested_batch(run, pair, approved) for pair in agreement.offered_pairs]
        sites, timestamp = (
            (driver.name, run.peer.name),
            datetime.now(UTC).isoformat(timespec="seconds"),
        )
        run.guard.log_event("approval_wanted", request=digest)
        store.approvals.submit_request(
            Request(digest, study, *sites, agreement.plan.to_dict(), batches, min_cell, timestamp)
        )
    raise RefusedError(
        "exact",
        f"exact results need each holder's approval, and the request for the study {study!r} is "
        "waiting; ask both holders to read it with `duobayes approve DIR`, then run this again",
    )


def _build_requested_batch(
    run: Run, pair: BatchPair, approved: Sequence[Request]
) -> RequestedBatch:
    previous_peer_uids = {
        b.peer_uid for request in approved for b in request.batches if b.name == pair.name
    }
    previous_peer_uids |= {tag.peer_uid for tag in pair.local.tags}
    return RequestedBatch(
        pair.name,
        pair.holder_row_counts,
        {run.context.config.name: pair.local_cardinalities, run.peer.name: pair.peer_cardinalities},
        pair.forgotten,
        pair.peer.uid,
        peer_changed=bool(previous_peer_uids - {pair.peer.uid}),
    )
