"""Offline checks of a holder's or a driver's directory."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from duobayes.core.errors import DuobayesError
from duobayes.core.files import make_damaged_file_error, translate_os_errors
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import Certificate, load_identity
from duobayes.core.site.site_directory import read_site_kind
from duobayes.core.site.trust import TrustList

_EXPIRY_WARNING_PERIOD = timedelta(days=30)
_MIN_TRUST_ENTRIES = {"holder": {"peer": 1, "driver": 1}, "driver": {"party": 2}}


@dataclass(frozen=True)
class Problem:
    """A cause and its remedy. If `warning` is set, at least some runs are still possible.

    `rule` names the rule that would refuse runs. It may be sent to other sites; `message` may not.
    """

    message: str
    warning: bool = False
    rule: str = ""

    def __str__(self) -> str:
        return self.message


SiteCheck = Callable[[Path], Iterator[Problem]]


def find_site_problems(directory: Path, *extra_checks: SiteCheck) -> list[Problem]:
    """Run `extra_checks` and the common checks. One that raises is reported, and the rest run."""
    read_site_kind(directory)
    problems: list[Problem] = []
    for check in (
        *extra_checks,
        _check_permissions,
        _check_site_certificate,
        _check_trust_list,
        _check_audit_log,
    ):
        try:
            problems.extend(check(Path(directory)))
        except DuobayesError as error:
            problems.append(Problem(str(error)))
    return list(dict.fromkeys(problems))


def _check_permissions(directory: Path) -> Iterator[Problem]:
    with translate_os_errors(directory):
        for path in (directory, *sorted(directory.iterdir())):
            if path.suffix != ".crt" and path.exists() and path.stat().st_mode & 0o077:
                yield Problem(
                    f"other users have access to {path}; run chmod go= {shlex.quote(str(path))}"
                )


def _check_site_certificate(directory: Path) -> Iterator[Problem]:
    remedy = "renew it, and have the others trust the new one"
    yield from _check_validity(load_identity(directory).certificate, remedy)


def _check_trust_list(directory: Path) -> Iterator[Problem]:
    entries = TrustList(directory).list_entries()
    for role, min_count in _MIN_TRUST_ENTRIES[read_site_kind(directory)].items():
        if (count := sum(entry.role == role for entry in entries)) < min_count:
            yield Problem(
                f"{'only one' if count else 'no'} {role} is trusted; "
                f"run duobayes trust {shlex.quote(str(directory))} CERT --as {role}"
                + ("" if role == "driver" else " --address HOST:PORT")
            )
    for entry in entries:
        yield from _check_validity(entry.certificate, "ask them to renew it, and trust the new one")


def _check_validity(certificate: Certificate, remedy: str) -> Iterator[Problem]:
    if validity_error := certificate.describe_validity_error():
        yield Problem(validity_error)
    elif certificate.not_after < datetime.now(UTC) + _EXPIRY_WARNING_PERIOD:
        expiry = (
            f"the certificate of {certificate.name} expires on {certificate.not_after:%Y-%m-%d}"
        )
        yield Problem(f"{expiry}; {remedy}", warning=True)


def _check_audit_log(directory: Path) -> Iterator[Problem]:
    log = AuditLog(directory)
    if not log.verify_chain().entry_count:
        yield Problem(str(make_damaged_file_error(log.path)))
