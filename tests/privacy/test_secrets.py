"""No label, ID or count is in any message, log or output, and each disclosure is logged first."""

import contextlib
import hashlib
import logging

import pytest
from privacy.checks import assert_no_leak, expect_leak
from privacy.studies import ORDER, STATES, STUDIES, generate_ids, run_study, start_sites

from duobayes import DuobayesError, RefusedError
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.operator_selector import OperatorSelector
from duobayes.core.mpc.psi.set_equality import hash_sorted_ids
from duobayes.party.config.policy import Policy
from duobayes.party.run import alignment, disclosure_guard, holder_context
from duobayes.party.server import service
from duobayes.proto.codec import encode_message
from support.marks import mark_slow

IDS = generate_ids(STUDIES["k2"].row_count, variant=0).astype("S")
SECRETS = [b"label-", b"patient-", hash_sorted_ids(IDS), hashlib.sha256(IDS[0]).digest()[:16]]


def collect_outputs(root, tap, caplog):
    """Return everything that leaves a holder, and the logs that it may have to share."""
    driver_files = [path for path in (root / "driver").rglob("*") if path.is_file()]
    return {
        "peer": [m.data for transcript in tap for m in transcript.peer_messages]
        + [
            encode_message("Failure", failure)
            for transcript in tap
            for failure in transcript.failures
        ],
        "driver": [encode_message("Report", r) for transcript in tap for r in transcript.reports]
        + [repr(transcript.progress).encode() for transcript in tap],
        "output": [path.read_bytes() for path in driver_files],
        "audit": [path.read_bytes() for path in root.glob("*/audit.jsonl")],
        "log": [caplog.text.encode()],
    }


def check_no_secrets(outputs, *names):
    for name in names or outputs:
        text = b"".join(outputs[name])
        assert text
        assert_no_leak(not any(secret in text for secret in SECRETS), f"a secret in the {name}")


@pytest.fixture
def run_and_collect(tmp_path, wiretap, caplog):
    def run_and_collect(name, **settings):
        with caplog.at_level(logging.DEBUG, "duobayes"), contextlib.suppress(DuobayesError):
            run_study(tmp_path, STUDIES[name], **settings).save(tmp_path / "driver" / "out")
        return collect_outputs(tmp_path, wiretap, caplog)

    return run_and_collect


@pytest.mark.parametrize(
    "name", ["no order", "intersection", "hidden matching", mark_slow("sampling merge")]
)
def test_no_label_or_id_leaves_a_holder(tmp_path, run_and_collect, name):
    check_no_secrets(run_and_collect(name))
    assert (tmp_path / "driver" / "out" / "report.html").exists()


def test_released_labels_reach_only_driver(run_and_collect):
    outputs = run_and_collect("k2", parameters="exact")
    check_no_secrets(outputs, "peer", "audit", "log")
    for name in ("driver", "output"):
        with expect_leak(f"a secret in the {name}"):
            check_no_secrets(outputs, name)


@pytest.mark.parametrize("serialise_ids", [hash_sorted_ids, bytes])
def test_plaintext_comparison_of_ids_or_digest_is_detected(
    monkeypatch, run_and_collect, serialise_ids
):
    monkeypatch.setattr(
        alignment,
        "reveal_set_equality",
        lambda s, i, _: s.channel.exchange_messages(serialise_ids(i)) == serialise_ids(i),
    )
    with expect_leak("a secret in the peer"):
        check_no_secrets(run_and_collect("k2"), "peer")


def inject_error_with_label(monkeypatch):
    monkeypatch.setattr(OperatorSelector, "select_operators", lambda *_: {}[STATES[0]])


def test_internal_error_message_contains_no_data(monkeypatch, run_and_collect):
    inject_error_with_label(monkeypatch)
    outputs = run_and_collect("k2")
    assert b"an internal error" in b"".join(outputs["driver"])
    check_no_secrets(outputs)


def test_unredacted_internal_error_is_detected(monkeypatch, run_and_collect):
    inject_error_with_label(monkeypatch)
    monkeypatch.setattr(service, "sanitize_error", lambda error, _: DuobayesError(str(error)))
    outputs = run_and_collect("k2")
    for name in outputs:
        with expect_leak(f"a secret in the {name}"):
            check_no_secrets(outputs, name)


def check_invalid_config_error(root, tap, caplog):
    with start_sites(root) as sites:
        path = root / "bob" / "config.toml"
        path.write_text(f"{path.read_text()}\n[columns.e]\nprefix = {STATES[0]!r}\n")
        with pytest.raises(DuobayesError, match="bob reports"):
            sites.driver.learn("study")
    check_no_secrets(collect_outputs(root, tap, caplog), "driver", "output", "audit")


def test_holder_config_error_is_redacted(tmp_path, wiretap, caplog):
    check_invalid_config_error(tmp_path, wiretap, caplog)


def test_unredacted_holder_config_error_is_detected(tmp_path, wiretap, caplog, monkeypatch):
    monkeypatch.setattr(holder_context, "redact_errors", contextlib.nullcontext)
    with expect_leak("a secret in the driver"):
        check_invalid_config_error(tmp_path, wiretap, caplog)


def check_default_policy(root, tap):
    """One holder's default policy prevents the release, regardless of the other's policy."""
    with start_sites(root, policy=Policy(exact="always")) as sites:
        sites.set_policy("alice", parameters=["noisy", "exact"], epsilon_budget=10)
        assert sites.driver.learn("study", order=ORDER).parents["b"] == ["a"]
        for settings in ({"parameters": "exact"}, {"parameters": "noisy", "epsilon": 1}):
            with contextlib.suppress(RefusedError):
                sites.driver.learn("study", order=ORDER, **settings)
    outcomes = [outcome for transcript in tap for outcome in transcript.get_outcomes()]
    assert_no_leak(
        not any(outcome.counts or outcome.states for outcome in outcomes), "labels or counts"
    )
    assert_no_leak(not tap["bob"].get_opened_values(Disclosure.FAMILY_COUNTS), "labels or counts")


def test_default_policy_discloses_no_label_or_count_to_driver(tmp_path, wiretap):
    check_default_policy(tmp_path, wiretap)


def test_skipped_policy_check_is_detected(tmp_path, wiretap, monkeypatch):
    monkeypatch.setattr(Policy, "check_plan", lambda *_: None)
    with expect_leak("labels or counts"):
        check_default_policy(tmp_path, wiretap)


def check_write_ahead_audit(root, tap, name):
    """When a message is passed to the link, its disclosure must already be in the audit log."""
    tap.read_audit = True
    run_study(root, STUDIES[name], parameters="exact")
    for transcript in tap:
        expected = [(transcript.peer_messages[0], "columns, numbers of states and rows")]
        expected += [(m, m.opening.value) for m in transcript.peer_messages if m.opening]
        for message, disclosure in expected:
            assert_no_leak(
                message.logged_disclosures[-1:] == [disclosure], "disclosed before it was logged"
            )
        assert_no_leak(
            "state labels" in transcript.logged_before_outcome, "disclosed before it was logged"
        )


@pytest.mark.parametrize(
    "name", ["intersection", mark_slow("hidden matching"), mark_slow("sampling merge")]
)
def test_disclosure_is_logged_before_it_is_sent(tmp_path, wiretap, name):
    check_write_ahead_audit(tmp_path, wiretap, name)


@pytest.mark.parametrize(
    "delayed_disclosure",
    [
        mark_slow(Disclosure.COMMON_COUNT.value),
        Disclosure.COMMON_IDS.value,
        mark_slow(Disclosure.SELECTIONS.value),
        "state labels",
    ],
)
def test_logging_after_disclosure_is_detected(tmp_path, wiretap, monkeypatch, delayed_disclosure):
    audit, pending_entries = disclosure_guard.record_audit_event, {}

    def audit_with_delay(directory, *arguments, **details):
        if details.get("what") == delayed_disclosure:
            pending_entries[directory] = (arguments, details)
            return "0" * 64
        last_hash = audit(directory, *arguments, **details)
        if directory in pending_entries and details.get("what"):
            pending_arguments, pending_details = pending_entries.pop(directory)
            audit(directory, *pending_arguments, **pending_details)
        return last_hash

    monkeypatch.setattr(disclosure_guard, "record_audit_event", audit_with_delay)
    with expect_leak("before it was logged"):
        check_write_ahead_audit(tmp_path, wiretap, "intersection")
