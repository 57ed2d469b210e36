"""`audit`: verify a site's log, and cross-check it against another site's log or a result."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from duobayes.core.errors import InputError
from duobayes.core.files import make_damaged_file_error
from duobayes.core.site.attestation import cross_check_logs
from duobayes.core.site.audit import AuditLog, format_token
from duobayes.core.site.history import format_history
from duobayes.core.site.site_directory import read_site_kind, read_site_name

if TYPE_CHECKING:
    from duobayes import Result


def iter_audit_lines(
    directory: Path, full: bool, other_log_path: Path | None, result_path: Path | None
) -> Iterator[str]:
    read_site_kind(directory)
    log = AuditLog(directory)
    yield from map(str, log.read_entries()) if full else format_history(log.read_entries())
    if not (verification := log.verify_chain()).entry_count:
        raise make_damaged_file_error(log.path)
    yield str(verification)
    if other_log_path:
        other_log = (
            AuditLog(other_log_path)
            if other_log_path.is_dir()
            else AuditLog(other_log_path.parent, other_log_path.name)
        )
        yield from cross_check_logs(log, other_log)
    if result_path:
        yield _check_result(directory, result_path)


def _check_result(directory: Path, path: Path) -> str:
    from duobayes.coordinator.driver import describe_release
    from duobayes.coordinator.result.result import Result

    result, site_name = Result.load(path), read_site_name(directory)
    run_id = result.runs[-1].run_id if result.runs else ""
    entries = [entry for entry in AuditLog(directory).read_entries() if entry.run == run_id]
    # A driver chooses the IDs, and may reuse one.
    requests_and_releases = [e for e in entries if e.event in ("request", "release")]
    runs = [pair for pair in pairwise(requests_and_releases) if pair[1].event == "release"]
    if not runs:
        raise InputError(
            f"the log of {site_name} has no digest for the run {format_token(run_id)} of {path}"
        )
    is_driver = read_site_kind(directory) == "driver"
    labels = {
        c: s for c, s in result.states.items() if is_driver or result.owners.get(c) == site_name
    }
    expected_details = describe_release(result, labels)
    for request, release in runs:
        names = {"digest", "labels", "terms"}
        # Without `terms`, a holder's digest of labels can include a missing state that is skipped.
        if "terms" not in release.details:
            names -= (
                {"terms"}
                if is_driver or result.settings.missing == "state"
                else {"terms", "labels"}
            )
        if _has_privacy_of(result, request.details.get("plan")) and all(
            release.details.get(name) == expected_details[name] for name in names
        ):
            is_partial = (
                "labels" not in names and release.details["labels"] != expected_details["labels"]
            )
            caveat = " This older entry cannot confirm its labels." if is_partial else ""
            return f"{path} is what the run {format_token(run_id)} released.{caveat}"
    raise InputError(
        f"{path} is not what the run {format_token(run_id)} released, by the log of {site_name}"
    )


def _has_privacy_of(result: "Result", logged_plan: object) -> bool:
    """Whether `result` claims the noise that the logged plan had."""
    from duobayes.coordinator.result_data import Privacy
    from duobayes.core.learn.plan import Plan

    if not isinstance(logged_plan, dict):
        return False
    plan, settings = Plan.from_stored(logged_plan), result.settings
    return (
        result.privacy == Privacy.from_plan(plan) == Privacy.from_plan(settings)
        and plan.parameters == settings.parameters
    )
