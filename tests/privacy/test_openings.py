"""Every opening goes through `Session.reveal_shares`, and is in the disclosure table or masked."""

import numpy as np
import pytest
from privacy.checks import PADDING_BITS, assert_no_leak, check_masked, check_uniform, expect_leak
from privacy.studies import STUDIES, run_study
from privacy.wiretap import MASKED

from duobayes.core.learn import shared_arithmetic as arithmetic
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.mpc.shares import ArithmeticShares


def check_selections(transcript):
    """Opened entry and candidate indices start at 1. Index 0 is the no-change option."""
    triples = np.concatenate(transcript.get_selections()).astype(int).reshape(-1, 3)
    indices, ranked = (
        [
            value
            for values in transcript.get_opened_values(opening)
            for value in values.tolist()
            if value
        ]
        for opening in (Disclosure.SELECTIONS, Disclosure.RANKINGS)
    )
    assert_no_leak(indices == (triples[:, 2] + 1).tolist(), "more than the selections")
    # A selection query with one entry has no ranking.
    entries = iter(triples[:, 1].tolist())
    assert_no_leak(all(label / 2 - 1 in entries for label in ranked), "more than the rankings")


def check_reveals(tap, result):
    transcript, last_run = tap["alice"], result.runs[-1]
    check_selections(transcript)
    expected = {
        Disclosure.EVIDENCE: [list(o.grades) for o in transcript.get_outcomes() if o.grades],
        Disclosure.DROPPED_ROWS: [[last_run.dropped_rows]] * (result.settings.merge == "sample"),
        Disclosure.FAMILY_COUNTS: [list(o.counts) for o in transcript.get_outcomes() if o.counts],
    }
    for opening, values in expected.items():
        assert_no_leak(
            [v.tolist() for v in transcript.get_opened_values(opening)] == values,
            f"more than {opening.value}",
        )
    equality_bits = [
        values.tolist() for values in transcript.get_opened_values(Disclosure.IDS_EQUAL)
    ]
    assert_no_leak(
        len(equality_bits) == len(result.batches) and all(e in ([0], [1]) for e in equality_bits),
        "IDs",
    )
    counts = [values.tolist() for values in transcript.get_opened_values(Disclosure.COMMON_COUNT)]
    assert_no_leak(
        counts == [[last_run.rows]] * equality_bits.count([0]), "more than the number of common IDs"
    )
    # First come the shuffled rows of the holder with more IDs, and then the common ones among them.
    row_counts = [values.sum() for values in transcript.get_opened_values(Disclosure.COMMON_IDS)]
    max_row_count = max(result.batches[0].held.values())
    assert_no_leak(
        row_counts == [max_row_count, last_run.rows] * equality_bits.count([0]),
        "more than the common IDs",
    )
    assert transcript.get_opened_values(MASKED)
    for record in transcript.opened:
        if record.opening is MASKED:
            check_masked(record.values, record.bit_width)


def check_other_messages(tap):
    """Outside `reveal_shares`, the sum and the XOR of two exchanged messages must be uniform."""
    for first, second in zip(tap["alice"].exchanged[1:], tap["bob"].exchanged[1:], strict=True):
        if not first.opening and len(first.data) == len(second.data) >= 64:
            a, b = (np.frombuffer(m.data, "<u4", len(m.data) // 4) for m in (first, second))
            for combined in (a ^ b, a + b):
                check_uniform(combined.tobytes(), "sum of two messages", PADDING_BITS)


def inject_count_leak(monkeypatch, leak_shares):
    original = arithmetic.look_up_counts

    def leak_and_look_up(session, requests):
        for _, shares in requests:
            leak_shares(session, np.tile(shares.words.astype(np.uint32), 64))
        return original(session, requests)

    monkeypatch.setattr(arithmetic, "look_up_counts", leak_and_look_up)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("no order", "exact"), ("intersection", "none"), ("sampling merge", "none")],
)
def test_only_listed_disclosures_and_masked_values_are_opened(tmp_path, wiretap, name, parameters):
    check_reveals(wiretap, run_study(tmp_path, STUDIES[name], parameters=parameters))
    check_other_messages(wiretap)


def test_counts_opened_without_reveal_are_detected(tmp_path, wiretap, monkeypatch):
    inject_count_leak(
        monkeypatch, lambda session, shares: session.channel.exchange_messages(shares.tobytes())
    )
    run_study(tmp_path, STUDIES["k2"])
    with expect_leak("sum of two messages"):
        check_other_messages(wiretap)


@pytest.mark.parametrize(
    ("opening", "leak"),
    [(MASKED, "masked opening"), (Disclosure.SELECTIONS, "more than the selections")],
)
def test_counts_opened_under_wrong_disclosure_are_detected(
    tmp_path, wiretap, monkeypatch, opening, leak
):
    def reveal_shares(session, shares):
        if opening is MASKED:
            return session.reveal_masked_shares(ArithmeticShares(shares.astype("u8")), 32)
        return session.reveal_shares(opening, ArithmeticShares(shares.astype("u8")), 32)

    inject_count_leak(monkeypatch, reveal_shares)
    result = run_study(tmp_path, STUDIES["k2"])
    with expect_leak(leak):
        check_reveals(wiretap, result)
