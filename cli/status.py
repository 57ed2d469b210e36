"""`status`: the state of a holder's or a driver's directory, as JSON and as text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from duobayes.coordinator.studies import StudyStore
from duobayes.core.site.identity import Certificate, load_identity
from duobayes.core.site.site_directory import read_site_kind
from duobayes.core.site.trust import TrustList
from duobayes.core.text import format_count, format_names
from duobayes.party.commands.status import get_holder_status

_FORMAT_VERSION = 1


class Status(NamedTuple):
    data: dict[str, Any]
    text: str


def get_site_status(directory: Path) -> Status:
    kind, certificate = read_site_kind(directory), load_identity(directory).certificate
    trusted_sites = TrustList(directory).list_entries()
    data = {
        "format": _FORMAT_VERSION,
        "kind": kind,
        "name": certificate.name,
        "certificate": _describe_certificate(certificate),
        "trusted": [
            {
                "name": t.name,
                "role": t.role,
                "address": t.address,
                **_describe_certificate(t.certificate),
            }
            for t in trusted_sites
        ],
        **(get_holder_status(directory) if kind == "holder" else _get_driver_status(directory)),
    }
    sections = _format_holder_sections(data) if kind == "holder" else _format_driver_sections(data)
    lines = [f"{kind.title()} {certificate}"]
    for title, items in {**sections, "Trusted": list(map(str, trusted_sites))}.items():
        lines += [f"{title}:", *(f"  {item}" for item in items or ["none"])]
    return Status(data, "\n".join(lines))


def _describe_certificate(certificate: Certificate) -> dict[str, str]:
    return {"fingerprint": certificate.fingerprint, "expires": certificate.not_after.isoformat()}


def _get_driver_status(directory: Path) -> dict[str, Any]:
    studies = StudyStore(directory)
    results = ((name, studies.load_study(name).result) for name in studies.list_names())
    return {
        "studies": [
            {
                "name": name,
                "structure": r.privacy.structure,
                "runs": len(r.runs),
                "rows": r.runs[-1].rows,
                "arcs": len(r.arcs),
            }
            for name, r in results
        ]
    }


def _format_driver_sections(data: Mapping[str, Any]) -> dict[str, list[str]]:
    return {
        "Studies": [
            f"{s['name']!r}: {s['structure']}, {format_count(s['arcs'], 'arc')} from "
            f"{'about ' if s['structure'] == 'noisy' else ''}{s['rows']:,} rows, "
            + format_count(s["runs"], "run")
            for s in data["studies"]
        ]
    }


def _format_holder_sections(data: Mapping[str, Any]) -> dict[str, list[str]]:
    policy = data["policy"]
    return {
        "Listens on": [data["listen"]],
        "Batches": [
            f"{b['name']!r}: {b['rows']:,} rows, {len(b['columns'])} columns"
            + (", forgotten" if b["forgotten"] else "")
            + f"; runs used {b['runs_used']} of {policy['runs_per_batch']}"
            + f", epsilon used {b['epsilon_used']:g} of {policy['epsilon_budget']:g}"
            for b in data["batches"]
        ],
        "Columns": [
            f"{name!r}: {column['read_as']}; in noisy runs, "
            f"{format_names(column['private_states'], 8)}"
            + ("" if column["offered"] else " (not offered)")
            + (" (settings edited since)" if column["stale"] else "")
            for name, column in data["columns"].items()
        ],
        "Exact studies": [
            f"{s['study']!r}: {'approved' if s['approved'] else 'waiting'}; "
            f"request {s['request'][:12]} of {s['time']}, from {s['driver']}"
            + (f"; approved by {s['approver']!r} until {s['expires']}" if s["approved"] else "")
            for s in data["exact_studies"]
        ],
    }
