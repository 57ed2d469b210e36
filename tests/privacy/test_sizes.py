"""Data with the same public outcome gives the same sequence of message sizes."""

import numpy as np
import pytest
from privacy.checks import assert_no_leak, expect_leak
from privacy.studies import STUDIES, run_study

from duobayes.core.learn.counts.shared_moments import SharedMoments
from duobayes.core.learn.merge import private_merge as merge
from duobayes.core.progress import Progress
from duobayes.party.run import alignment
from duobayes.proto.codec import encode_message
from support.marks import mark_slow, mark_slow_except


def check_sizes(root, tap, name):
    outcomes, peer_sizes, driver_sizes = [], [], []
    for variant in (0, 1):
        tap.clear_transcripts()
        result = run_study(root / str(variant), STUDIES[name], variant)
        outcomes.append((tap["alice"].get_selections(), [run.dropped_rows for run in result.runs]))
        peer_sizes.append(
            [[len(message.data) for message in transcript.peer_messages] for transcript in tap]
        )
        driver_sizes.append(
            [
                (
                    [len(encode_message("Instruction", m)) for m in s.instructions],
                    [len(encode_message("Report", m)) for m in s.reports],
                    s.progress,
                )
                for s in tap
            ]
        )
    assert outcomes[0] == outcomes[1] and result.parents["b"] == ["a"]
    assert_no_leak(peer_sizes[0] == peer_sizes[1], "the peer's messages depend on the data")
    assert_no_leak(driver_sizes[0] == driver_sizes[1], "the driver's messages depend on the data")


def inject_leak_before(monkeypatch, owner, name, leak):
    original = getattr(owner, name)

    def leak_and_call(*arguments):
        leak(*arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, leak_and_call)


def count_observed_states(batch):
    return sum(len(np.unique(codes)) for codes in batch.codes.values())


@pytest.mark.parametrize(
    "name", mark_slow_except(STUDIES, ["k2", "intersection", "hidden matching", "sampling merge"])
)
def test_message_sizes_depend_only_on_public_outcome(tmp_path, wiretap, name):
    check_sizes(tmp_path, wiretap, name)


@pytest.mark.parametrize(
    "name", ["k2", mark_slow("no order"), mark_slow("refinement"), mark_slow("paillier")]
)
def test_message_size_dependent_on_observed_states_is_detected(
    tmp_path, wiretap, monkeypatch, name
):
    def leak_state_count(_, session, own_batch, *rest):
        session.channel.exchange_bounded_messages(bytes(count_observed_states(own_batch)), 100)

    inject_leak_before(monkeypatch, SharedMoments, "__init__", leak_state_count)
    with expect_leak("the peer's messages"):
        check_sizes(tmp_path, wiretap, name)


def test_message_size_dependent_on_id_length_is_detected(tmp_path, wiretap, monkeypatch):
    def leak_id_bytes(session, ids, *rest):
        session.channel.exchange_bounded_messages(bytes(ids.nbytes), 1 << 20)

    inject_leak_before(monkeypatch, alignment, "reveal_intersection", leak_id_bytes)
    with expect_leak("the peer's messages"):
        check_sizes(tmp_path, wiretap, "intersection")


def test_message_size_dependent_on_merge_group_count_is_detected(tmp_path, wiretap, monkeypatch):
    def leak_group_count(session, keys, *rest):
        session.channel.exchange_bounded_messages(bytes(len(np.unique(keys))), 1000)

    inject_leak_before(monkeypatch, merge, "DonorGroups", leak_group_count)
    with expect_leak("the peer's messages"):
        check_sizes(tmp_path, wiretap, "sampling merge")


def test_data_dependent_progress_is_detected(tmp_path, wiretap, monkeypatch):
    def leak_state_count(_, session, own_batch, *rest):
        session.progress(Progress("counting", 0, count_observed_states(own_batch)))

    inject_leak_before(monkeypatch, SharedMoments, "__init__", leak_state_count)
    with expect_leak("the driver's messages"):
        check_sizes(tmp_path, wiretap, "k2")
