"""Listing, approving and withdrawing a holder's requests for exact results."""

import getpass
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from duobayes.core.errors import InputError
from duobayes.core.learn.disclosure import get_allowed_disclosures
from duobayes.core.learn.plan import Plan
from duobayes.core.limits import MAX_COLUMNS
from duobayes.core.text import format_count, format_names, format_paragraph
from duobayes.core.validation import check_flags, make_invalid_value_error, to_path
from duobayes.party.config.holder_config import load_config
from duobayes.party.store.approvals import Request
from duobayes.party.store.atomic_change import commit_change, open_locked_store


@dataclass(frozen=True)
class ExactRequest:
    """A driver's request for an exact study. `str()` describes its plan, data and disclosures."""

    request: Request
    approved: bool = False

    @property
    def study(self) -> str:
        return self.request.study

    def __str__(self) -> str:
        request = self.request
        heading = (
            f"{request.driver} asks for the exact study {request.study!r}, with {request.peer} "
            f"(request {request.digest[:12]}, {request.time})."
        )
        return format_paragraph(heading, _describe_request(request))


def approve(
    folder: str | Path,
    study: str | None = None,
    *,
    yes: bool = False,
    withdraw: bool = False,
    approver: str | None = None,
) -> list[ExactRequest]:
    """Return the pending requests of the holder in `folder`, or the request for `study`.

    If `study` has no pending request, return its latest approved one. With `yes`, approve the
    pending request for `study`. With `yes` and `withdraw`, delete the study's request and all its
    approvals instead. Raises InputError if `study` has no request, or if the request to approve has
    changed since it was last shown. `approver` is recorded with the approval; the default is the
    name of the user's account.
    """
    folder = to_path("folder", folder)
    check_flags(yes=yes, withdraw=withdraw)
    if not isinstance(study, str | None):
        raise make_invalid_value_error("study", study, "a study's name")
    if approver is not None and not (isinstance(approver, str) and approver.strip()):
        raise make_invalid_value_error("approver", approver, "a name")
    if (yes or withdraw) and study is None:
        raise InputError("say which study, with --study NAME; without --yes, all are listed")
    with open_locked_store(folder) as store:
        approvals = store.approvals
        pending, approved = approvals.list_pending(), approvals.list_approved()
        selected = [request for request in pending if study in (None, request.study)]
        granted = [request for request in approved if request.study == study]
        if study is not None and not selected + granted:
            studies = [request.study for request in pending]
            raise InputError(
                f"no request for the study {study!r} is waiting; its driver submits one with "
                "`duobayes learn --structure exact --dry-run`"
                + (f". Requests wait for {format_names(studies)}" if studies else "")
            )
        if withdraw:
            if yes and study is not None:
                with commit_change(folder, store, "withdraw", study=study):
                    approvals.withdraw_study(study)
            return [ExactRequest(r, r in granted and not yes) for r in selected + granted]
        if not selected:
            valid_days = load_config(folder).policy.approval_days
            if granted and not approvals.is_approved(granted[-1].digest, valid_days):
                raise InputError(
                    f"the approval of the study {study!r} has expired; its driver submits a new "
                    "request with `duobayes refine --dry-run`"
                )
            return [ExactRequest(request, approved=True) for request in granted[-1:]]
        # A driver could replace its request between the holder's review and its approval.
        unchanged = [approvals.mark_shown(request) for request in selected]
        if yes and not all(unchanged):
            raise InputError(
                f"the request for {study!r} has changed since it was last shown, and nothing was "
                f"approved; read it, and if you agree, ask again.\n{ExactRequest(selected[0])}"
            )
        if yes:
            request = msgspec.structs.replace(
                selected[0],
                approver=approver or _get_account_name(),
                approval_time=datetime.now(UTC).isoformat(timespec="seconds"),
            )
            details = {"study": study, "driver": request.driver, "request": request.digest}
            details["approver"] = request.approver
            with commit_change(folder, store, "approve", **details, plan=request.plan):
                approvals.approve_request(request)
    return [ExactRequest(request, approved=yes) for request in selected]


def _get_account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user need not have a name.
        return f"user {os.getuid()}"


def _describe_request(request: Request) -> Iterator[str]:
    plan, defaults = Plan.from_dict(request.plan), Plan().to_dict()
    required_keys = ("score", "max_parents", "parameters")
    displayed_settings = {
        k: v for k, v in request.plan.items() if k in required_keys or v != defaults.get(k)
    }
    assignments = (
        f"{k} = {v!r}" for k, v in displayed_settings.items() if k not in ("columns", "prior")
    )
    yield f"Plan: {'; '.join(assignments)}."
    for batch in request.batches:
        yield f"Batch {batch.name!r}{', forgotten' if batch.forgotten else ''}:"
        for holder, columns in batch.columns.items():
            row_count_text = format_count(batch.held[holder], "row")
            column_list = format_names(columns, MAX_COLUMNS)
            yield f"  {holder} has {row_count_text}, and these columns: {column_list}."
        if batch.peer_changed:
            yield (
                f"  {request.peer} may have changed its half since an earlier run or approval. "
                "The two results can be compared, which shows what that change did."
            )
    yield "A run can reveal:"
    for disclosure in get_allowed_disclosures(plan):
        yield f"  {disclosure.sentence}"
    yield (
        "Exact results can give single people away. A peer that makes a column for one person, or "
        "two columns that differ in one person, reads that person's values from the arcs; and the "
        "exact size of a match can show whether you hold someone. Approve only if the peer's "
        "columns and rows are those that you agreed on."
    )
    if plan.parameters == "exact":
        yield "A small count can single out a person. " + (
            f"Counts below {request.min_cell} are released as 0, but totals and the other tables "
            "can restore them."
            if request.min_cell > 1
            else "All are released, since min_cell is 1 at both holders."
        )
    if plan.bootstrap:
        yield (
            f"The bootstrap repeats the search on {plan.bootstrap:,} halves of the rows, and opens "
            "as much of each as of a whole run. It counts as one run, but gives a peer that many "
            "more answers about the same people."
        )
    if plan.merge == "sample":
        yield "The rows that a merge drops can be the people in a state that one batch lacks."
