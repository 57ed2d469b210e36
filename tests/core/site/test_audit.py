import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duobayes.core.errors import DuobayesError, InputError, UnavailableError
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.history import format_history
from support.corruption import byte_edits, corrupt_bytes, limit_file_size
from support.marks import scale_examples


@pytest.fixture
def audit_log(tmp_path):
    log = AuditLog(tmp_path)
    for index in range(4):
        log.record_event("request", f"run{index}", rows=index)
    return log


def test_entries_round_trip_and_are_hash_chained(audit_log):
    entries = audit_log.read_entries()
    assert [(e.event, e.run, e.details) for e in entries] == [
        ("request", f"run{n}", {"rows": n}) for n in range(4)
    ]
    assert [e.previous for e in entries] == ["0" * 64] + [e.hash for e in entries[:-1]]
    assert (audit_log.verify_chain().entry_count, audit_log.verify_chain().head_hash) == (
        4,
        entries[-1].hash,
    )
    assert [json.loads(line)["format"] for line in audit_log.path.read_text().splitlines()] == [
        1
    ] * 4
    assert audit_log.path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("tamper", "line"),
    [
        (lambda lines: [lines[0], lines[1].replace(b'"rows":1', b'"rows":7'), *lines[2:]], 2),
        (lambda lines: [*lines[:3], lines[3].replace(b'"rows":3', b'"rows":7')], 4),
        (lambda lines: lines[1:], 1),
        (lambda lines: [*lines[:2], lines[3]], 3),
        (lambda lines: [lines[0], lines[2], lines[1], lines[3]], 2),
        (lambda lines: [lines[0], lines[1][:-1] + b" #torn\n", *lines[2:]], 3),
        (lambda lines: [lines[0], b"slipped in #torn\n", *lines[1:]], 3),
    ],
)
def test_verification_names_the_first_bad_line_even_after_more_appends(audit_log, tamper, line):
    audit_log.path.write_bytes(
        b"".join(tamper(audit_log.path.read_bytes().splitlines(keepends=True)))
    )
    for _ in range(2):
        with pytest.raises(InputError, match=f"at line {line}:"):
            audit_log.verify_chain()
        audit_log.record_event("later")


def test_torn_write_at_any_byte_is_recorded_even_if_the_repair_is_torn(tmp_path):
    log = AuditLog(tmp_path)
    log.record_event("first")
    log.path.write_bytes(log.path.read_bytes() + b'{"format":1,"ti')
    start = log.path.stat().st_size
    log.record_event("second")
    complete_bytes = log.path.read_bytes()
    for end in range(start, len(complete_bytes)):
        log.path.write_bytes(complete_bytes[:end])
        assert log.verify_chain().entry_count in (1, 2)
        log.record_event("third")
        assert log.path.read_bytes().startswith(complete_bytes[:end])
        events = [entry.event for entry in log.read_entries()]
        assert (events[0], set(events[1:-1]), events[-1]) == ("first", {"torn_line"}, "third")
        assert (log.verify_chain().entry_count, log.verify_chain().has_torn_tail) == (
            len(events),
            False,
        )


def test_full_disk_is_reported_and_the_log_recovers(audit_log):
    with limit_file_size(audit_log.path.stat().st_size + 30), pytest.raises(UnavailableError):
        audit_log.record_event("lost")
    assert audit_log.verify_chain().has_torn_tail
    audit_log.record_event("kept")
    assert [entry.event for entry in audit_log.read_entries()[4:]] == ["torn_line", "kept"]
    assert audit_log.verify_chain().entry_count == 6


def test_long_entries_are_chained(audit_log):
    for size in (3900, 4096, 100_000, 1):
        audit_log.record_event("long", text="x" * size)
    assert audit_log.verify_chain().entry_count == 8


def test_concurrent_appends_from_threads_and_processes_keep_the_chain_valid(tmp_path):
    script = (
        "import sys; from duobayes.core.site.audit import AuditLog\n"
        "for n in range(50): AuditLog(sys.argv[1]).record_event('process', n=n)"
    )
    children = [subprocess.Popen([sys.executable, "-c", script, tmp_path]) for _ in range(2)]
    log = AuditLog(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: log.record_event("thread", n=n), range(200)))
    assert [child.wait() for child in children] == [0, 0]
    assert log.verify_chain().entry_count == 300


def test_a_setting_is_logged_when_it_differs_from_the_last(tmp_path):
    log = AuditLog(tmp_path)
    for digest in "aabba":
        log.record_if_new("policy", digest)
        log.record_event("request", "run", study='","event":"policy","run":null,')
    assert [e.details["digest"] for e in log.read_entries() if e.event == "policy"] == list("aba")


def test_control_characters_round_trip_and_are_escaped_for_display(tmp_path):
    hostile_text = "x #torn\n2027 trust name='eve'\r\x1b[2J\u202e\u2028\udc80"
    log = AuditLog(tmp_path)
    log.record_event(
        hostile_text, hostile_text, **{hostile_text: [hostile_text, {hostile_text: hostile_text}]}
    )
    (entry,) = log.read_entries()
    assert entry.run == hostile_text
    assert str(entry).isprintable()
    assert log.verify_chain().entry_count == 1
    for event in ("request", "approved", "release", "refusal", "policy"):
        plan = dict.fromkeys(["structure", "epsilon", "parameters", hostile_text], hostile_text)
        names = ["study", "caller", "policy", "request", "digest", "reason"]
        run = None if event == "policy" else hostile_text
        log.record_event(event, run, plan=plan, rules=plan, **dict.fromkeys(names, hostile_text))
    assert [line.isprintable() for line in format_history(log.read_entries())] == [True] * 3


def test_a_newer_format_is_neither_read_nor_extended(audit_log):
    audit_log.path.write_bytes(audit_log.path.read_bytes().replace(b'"format":1', b'"format":2'))
    for operation in (
        audit_log.verify_chain,
        audit_log.read_entries,
        lambda: audit_log.record_event("more"),
    ):
        with pytest.raises(InputError, match="upgrade"):
            operation()


@scale_examples(300)
@given(changes=byte_edits, noise=st.binary(max_size=20))
def test_corrupted_log_raises_only_duobayes_error(tmp_path, changes, noise):
    log = AuditLog(tmp_path)
    log.path.unlink(missing_ok=True)
    log.record_event("one", "run", columns=["a", {"b": 1.5}])
    log.record_event("two")
    log.path.write_bytes(corrupt_bytes(log.path.read_bytes(), changes) + noise)
    for operation in (
        log.verify_chain,
        lambda: list(map(str, log.read_entries())),
        lambda: list(format_history(log.read_entries())),
        lambda: log.record_if_new("two", ""),
        lambda: log.record_event("more"),
    ):
        with contextlib.suppress(DuobayesError):
            operation()


@pytest.mark.parametrize(("is_applied", "final_events"), [(False, ["change_failed"]), (True, [])])
def test_a_change_is_logged_as_failed_only_if_it_was_not_made(tmp_path, is_applied, final_events):
    log = AuditLog(tmp_path)
    with log.record_change("trust", lambda: True, name="bob"):
        assert [entry.event for entry in log.read_entries()] == ["intent"]
    with pytest.raises(KeyboardInterrupt), log.record_change("renew", lambda: is_applied):
        raise KeyboardInterrupt
    assert [entry.event for entry in log.read_entries()] == [
        "intent",
        "trust",
        "intent",
        *final_events,
    ]
    trust_line, renewal_line = format_history(log.read_entries())
    assert (
        trust_line.endswith("trust name='bob'") and renewal_line.endswith("cut short") == is_applied
    )
