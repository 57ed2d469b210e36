"""The commands that administer a holder's or a driver's directory."""

import json
import logging
import shlex
from argparse import Namespace
from pathlib import Path

from duobayes.cli import options as shared
from duobayes.core.errors import InputError


def add_commands(commands: shared.Commands) -> None:
    parser = shared.add_directory_command(commands, "trust", run_trust)
    parser.add_argument("certificate", type=Path, metavar="CERT")
    parser.add_argument("--as", dest="role", choices=("peer", "driver", "party"), required=True)
    parser.add_argument("--address", metavar="HOST:PORT", help="the address to connect to")
    shared.add_directory_command(commands, "untrust", run_untrust).add_argument(
        "name", metavar="NAME"
    )
    for name, handler in (
        ("renew", run_renew),
        ("serve", run_serve),
        ("health", run_health),
        ("check", run_check),
    ):
        shared.add_directory_command(commands, name, handler)
    add_argument = shared.add_directory_command(commands, "audit", run_audit).add_argument
    add_argument("--full", action="store_true", help="show every entry")
    add_argument(
        "--against", type=Path, metavar="OTHER_LOG", help="check it and another site's together"
    )
    add_argument(
        "--result", type=Path, metavar="FILE", help="check that a result.json is what was released"
    )
    shared.add_directory_command(commands, "status", run_status).add_argument(
        "--json", action="store_true"
    )

    parser = shared.add_directory_command(commands, "approve", run_approve)
    parser.add_argument("--study", metavar="NAME", help="without it, list the pending requests")
    parser.add_argument("--yes", action="store_true", help="do it; otherwise only show the request")
    parser.add_argument("--approver", metavar="NAME", help="who approves; default your account")
    parser.add_argument("--withdraw", action="store_true", help="revoke the study's approvals")


def run_trust(options: Namespace) -> None:
    """accept another site's certificate"""
    from duobayes.core.site.identity import Certificate
    from duobayes.core.site.trust import TrustList

    certificate = Certificate.from_file(options.certificate)
    print(
        "Trusted "
        f"{TrustList(options.directory).add_entry(certificate, options.role, options.address)}"
    )


def run_untrust(options: Namespace) -> None:
    """stop accepting a site's certificate, at once"""
    from duobayes.core.site.trust import TrustList

    print(f"Stopped trusting {TrustList(options.directory).remove_entry(options.name)}")


def run_renew(options: Namespace) -> None:
    """replace this site's key and certificate"""
    from duobayes.core.site.identity import get_certificate_path, renew_identity
    from duobayes.core.site.site_directory import read_site_name

    path = get_certificate_path(options.directory, read_site_name(options.directory))
    print(f"Renewed {renew_identity(options.directory).certificate}")
    print(f"Hand {path} to the others; runs fail until they trust it.")


def run_serve(options: Namespace) -> None:
    """run a holder's daemon until it is stopped"""
    from duobayes.party.server import daemon

    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", force=True
    )
    daemon.run_daemon(options.directory)


def run_health(options: Namespace) -> None:
    """ask a holder's own daemon whether it is serving"""
    from duobayes.cli.diagnostics import check_health

    print(check_health(options.directory))


def run_check(options: Namespace) -> None:
    """test connections and data, and say what the policy discloses"""
    from duobayes.cli.diagnostics import check_site

    diagnostics = check_site(options.directory)
    print(diagnostics, end="\n\n", flush=True)
    if error := diagnostics.build_error():
        raise error
    print(diagnostics.format_readiness())


def run_approve(options: Namespace) -> None:
    """read the requests for exact results, and approve one"""
    from duobayes.party.commands import approve

    study, withdraw = options.study, options.withdraw
    requests = approve.approve(
        options.directory, study, yes=options.yes, withdraw=withdraw, approver=options.approver
    )
    print("\n\n".join(map(str, requests)) or "No request is waiting.")
    if withdraw and options.yes:
        print(f"\nWithdrawn: the study {study!r} has no approval now.")
    elif withdraw:
        raise InputError("nothing was withdrawn; add --yes to withdraw it")
    elif requests and requests[0].approved:
        print(
            f"\nApproved: the study {study!r} can run until its plan or a batch changes, or the "
            "approval expires."
        )
    elif requests:
        command = [
            "duobayes",
            "approve",
            str(options.directory),
            "--study",
            study or "NAME",
            "--yes",
        ]
        print(f"\nTo approve {'it' if study else 'one'}: {shlex.join(command)}")


def run_audit(options: Namespace) -> None:
    """show the runs and changes in the audit log, and verify it"""
    from duobayes.cli.audit import iter_audit_lines

    for line in iter_audit_lines(options.directory, options.full, options.against, options.result):
        print(line)


def run_status(options: Namespace) -> None:
    """show a holder's batches, quotas and approvals, or a driver's studies"""
    from duobayes.cli.status import get_site_status

    status = get_site_status(options.directory)
    print(json.dumps(status.data, indent=2) if options.json else status.text)
