"""A human-readable summary of an audit log: one line per run, and one per change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from duobayes.core.site.audit import AuditEntry, format_token

# Outside a run these events change no state: the daemon started, described its offer or kept a
# receipt.
_ROUTINE_EVENTS = ("serve", "request", "disclosure", "receipt")
_DIGEST_PREFIX_LENGTH = 12


def format_history(entries: Sequence[AuditEntry]) -> Iterator[str]:
    """The log may have been tampered with, so the details of `entries` are untrusted."""
    runs: dict[str, dict[str, AuditEntry]] = {}
    site_name = entries[0].details.get("name") if entries else None
    rules: dict[str, Any] = {}
    lines: list[str | dict[str, AuditEntry]] = []
    resolved_intents = {str(entry.details.get("intent")) for entry in entries}
    for entry in entries:
        if entry.run is not None:
            # A driver chooses the IDs, and may reuse one.
            if entry.event == "request" or entry.run not in runs:
                runs[entry.run] = {}
                lines.append(runs[entry.run])
            runs[entry.run][entry.event] = entry
        elif entry.event == "policy":
            previous_rules, rules = rules, _coerce_to_dict(entry.details.get("rules"))
            lines.append(_format_policy(entry, previous_rules, rules))
        elif entry.event == "intent":
            if entry.hash not in resolved_intents:
                lines.append(f"{_format_change(entry)}: cut short")
        elif entry.event not in _ROUTINE_EVENTS:
            lines.append(_format_change(entry))
    for line in lines:
        yield line if isinstance(line, str) else _format_run(line, site_name)


def _format_run(events: Mapping[str, AuditEntry], site_name: object) -> str:
    def get_detail(event: str, name: str) -> Any:
        return events[event].details.get(name) if event in events else None

    first_entry, plan = next(iter(events.values())), _coerce_to_dict(get_detail("request", "plan"))
    parts = [
        f"study {get_detail('request', 'study')!r}",
        f"driver {format_token(get_detail('request', 'caller') or site_name)}",
        format_token(plan.get("structure", "exact")),
    ]
    if plan.get("parameters", "none") != "none":
        parts.append(f"{format_token(plan['parameters'])} parameters")
    if "spend" in events and plan.get("epsilon"):
        parts.append(f"epsilon {format_token(get_detail('spend', 'epsilon'))} spent")
    elif plan.get("epsilon"):
        parts.append(f"epsilon {format_token(plan['epsilon'])}")
    for event, state in (("approved", "given"), ("approval_wanted", "wanted")):
        if event in events:
            parts.append(f"approval {_abbreviate_digest(get_detail(event, 'request'))} {state}")
    if policy := get_detail("request", "policy"):
        parts.append(f"policy {_abbreviate_digest(policy)}")

    rule = get_detail("dry_run", "rule")
    outcomes = {
        "release": f"released {_abbreviate_digest(get_detail('release', 'digest'))}",
        "nothing_new": "nothing new",
        "dry_run": "dry run"
        + (f", would be refused by the rule {format_token(rule)}" if rule else ""),
        "refusal": f"refused: {get_detail('refusal', 'reason')!r}",
        "failure": f"failed: {get_detail('failure', 'reason')!r}",
    }
    outcome = ", then ".join(outcomes[event] for event in events if event in outcomes)
    outcome = outcome or ("done" if "result" in events else "no end is recorded")
    return (
        f"{format_token(first_entry.time)} run {_abbreviate_digest(first_entry.run)}: "
        f"{', '.join(parts)}; {outcome}"
    )


def _format_policy(
    entry: AuditEntry, previous_rules: Mapping[str, object], rules: Mapping[str, object]
) -> str:
    changes = (
        f"{format_token(rule)} = {value!r}"
        + (f" (was {previous_rules[rule]!r})" if rule in previous_rules else "")
        for rule, value in rules.items()
        if rule not in previous_rules or previous_rules[rule] != value
    )
    return (
        f"{format_token(entry.time)} policy {_abbreviate_digest(entry.details.get('digest'))}: "
        f"{', '.join(changes)}"
    )


def _format_change(entry: AuditEntry) -> str:
    details = {
        name: value[:_DIGEST_PREFIX_LENGTH]
        if name in ("digest", "request") and type(value) is str
        else value
        for name, value in entry.details.items()
        if name not in ("plan", "intent")
    }
    return str(replace(entry, details=details))


def _coerce_to_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _abbreviate_digest(digest: object) -> str:
    return format_token(str(digest)[:_DIGEST_PREFIX_LENGTH])
