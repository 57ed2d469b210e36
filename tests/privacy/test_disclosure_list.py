"""The audit log, the result, the report and docs/security.md agree with `Disclosure`."""

import html
import re

import pytest
from privacy.checks import assert_no_leak, expect_leak
from privacy.studies import STUDIES, run_study

from duobayes import Result
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.mpc.channel import Channel
from duobayes.core.site.audit import AuditLog
from support import ROOT
from support.marks import mark_slow
from support.sites import HOLDERS

# Document a module's messages in docs/internals/cryptography.md before adding it here.
SENDERS = {
    *("stages", "channel", "session", "base_ot", "extension", "gates", "shuffle"),
    *("scheduler", "paillier", "lookup", "oprf", "opprf", "circuit_psi"),
    *("ot_lookup", "soft_spoken", "ferret", "reusable_ot", "interleaving", "negotiation"),
}
SEND_PATTERN = re.compile(r"\.(exchange|start_exchange|send_message|send_bytes)")


def check_senders(*directories):
    modules = [path for directory in directories for path in directory.rglob("*.py")]
    senders = {p.stem for p in modules if SEND_PATTERN.search(p.read_text())}
    assert_no_leak(senders == SENDERS, f"unreviewed senders {senders ^ SENDERS}")


def test_only_reviewed_modules_send_to_the_peer():
    check_senders(ROOT / "core", ROOT / "party")


@pytest.mark.parametrize(
    "method",
    [
        Channel.exchange_messages,
        Channel.exchange_bounded_messages,
        Channel.start_exchange,
        Channel.send_message,
        Channel.send_bytes,
    ],
)
def test_unreviewed_sender_module_is_detected(tmp_path, method):
    (tmp_path / "operator_selector.py").write_text(f"session.channel.{method.__name__}(counts)")
    with expect_leak("unreviewed senders {'operator_selector'}"):
        check_senders(ROOT / "core", ROOT / "party", tmp_path)


def test_security_doc_has_row_for_each_disclosure():
    manual = (ROOT / "docs" / "security.md").read_text()
    table = manual.partition("## What is disclosed\n\n")[2].partition("\n\n")[0]
    rows = [tuple(line.split(" | ")[:2]) for line in table.splitlines()[2:]]
    assert rows == [
        (f"| {disclosure.description}", str(disclosure.audience)) for disclosure in Disclosure
    ]


@pytest.mark.parametrize(
    ("study", "settings", "expected_disclosure", "absent_disclosure"),
    [
        mark_slow("k2", {}, Disclosure.IDS_EQUAL, Disclosure.LABELS),
        ("k2", {"parameters": "exact"}, Disclosure.FAMILY_COUNTS, Disclosure.COMMON_IDS),
        mark_slow("no order", {}, Disclosure.RANKINGS, Disclosure.NOISY_RANKINGS),
        (
            "no order",
            {"structure": "noisy", "parameters": "none"},
            Disclosure.NOISY_RANKINGS,
            Disclosure.RANKINGS,
        ),
        ("intersection", {}, Disclosure.COMMON_IDS, Disclosure.FAMILY_COUNTS),
        mark_slow("hidden matching", {}, Disclosure.COMMON_COUNT, Disclosure.COMMON_IDS),
        mark_slow(
            "k2",
            {"structure": "noisy", "parameters": "none"},
            Disclosure.NOISY_SELECTIONS,
            Disclosure.IDS_EQUAL,
        ),
        ("sampling merge", {}, Disclosure.DROPPED_ROWS, Disclosure.COMMON_COUNT),
        # Batches with equal columns need no merge, regardless of the plan's `merge`.
        mark_slow(
            "refinement", {"merge": "sample"}, Disclosure.SELECTIONS, Disclosure.DROPPED_ROWS
        ),
    ],
)
def test_report_disclosures_match_audit_logs(
    tmp_path, study, settings, expected_disclosure, absent_disclosure
):
    run_study(tmp_path, STUDIES[study], **settings).save(tmp_path / "out")
    result, page = Result.load(tmp_path / "out"), (tmp_path / "out" / "report.html").read_text()
    reported_disclosures = sorted(
        map(html.unescape, re.findall(r'data-disclosure="([^"]*)"', page))
    )
    assert (
        expected_disclosure.value in reported_disclosures
        and absent_disclosure.value not in reported_disclosures
    )
    for holder in HOLDERS:
        entries = AuditLog(tmp_path / holder).read_entries()
        run_entries = [
            e for e in entries if e.event == "disclosure" and e.run == result.runs[-1].run_id
        ]
        assert reported_disclosures == sorted({entry.details["what"] for entry in run_entries})
