"""The driver rejects reports from a trusted holder that violates the protocol."""

import itertools
import random
import time

import pytest

from duobayes import DuobayesError, ProtocolError, UnavailableError
from duobayes.party.server.driver_stream import DriverStream
from duobayes.proto import codec, server, tls
from duobayes.proto import holder_pb2 as pb
from support.marks import mark_slow
from support.operations import CHAIN_PARENTS, learn_chain, make_chain_sites


@pytest.fixture(scope="module")
def shared_sites(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            server,
            "encode_message",
            lambda k, message: (
                message if type(message) is bytes else codec.encode_message(k, message)
            ),
        )
        with make_chain_sites(tmp_path_factory.mktemp("sites")) as sites:
            yield sites


@pytest.fixture
def sites(shared_sites, monkeypatch):
    monkeypatch.setattr("duobayes.coordinator.holder_streams.ROOT_CAUSE_TIMEOUT_SECONDS", 0.1)
    yield shared_sites
    monkeypatch.undo()
    assert learn_chain(shared_sites).parents == CHAIN_PARENTS


def substitute_reports(monkeypatch, kind, substitute, holders=("bob",)):
    """Make `holders` send `substitute(report)` instead of each report that has the field `kind`."""
    original_iter_reports = DriverStream.iter_reports

    def iter_reports(driver_stream):
        for message in original_iter_reports(driver_stream):
            report = pb.Report.FromString(codec.encode_message("Report", message))
            is_substituted = driver_stream.holder in holders and report.HasField(kind)
            for substituted_report in substitute(report) if is_substituted else [report]:
                yield (
                    substituted_report
                    if type(substituted_report) is bytes
                    else substituted_report.SerializeToString()
                )

    monkeypatch.setattr(DriverStream, "iter_reports", iter_reports)


def make_editing_substitute(edit):
    def substitute_report(report):
        edit(report)
        return [report]

    return substitute_report


@pytest.mark.parametrize(
    ("kind", "substitute", "pattern"),
    [
        ("accepted", lambda _: [random.Random(4).randbytes(1000)], "bob sent .* cannot be decoded"),
        mark_slow("ready", lambda r: [r.SerializeToString()[:-3]], "bob sent .* cannot be decoded"),
        ("ready", lambda _: [bytes(codec.MAX_MESSAGE_BYTES + 1)], "bob at .* larger than max"),
        mark_slow("accepted", lambda _: [pb.Report()], "bob sent a message of no known kind"),
        ("accepted", lambda r: [r, r], "bob sent an unexpected report"),
        mark_slow("ready", lambda _: [pb.Report(outcome={})], "bob sent an unexpected report"),
        mark_slow(
            "ready", make_editing_substitute(lambda r: r.ready.ClearField("batches")), "disagree"
        ),
        (
            "selections",
            make_editing_substitute(lambda r: r.selections.selections.append(0)),
            "disagree",
        ),
        ("outcome", make_editing_substitute(lambda r: r.outcome.counts.pop()), "disagree"),
        mark_slow(
            "outcome", make_editing_substitute(lambda r: r.outcome.disclosed.pop()), "disagree"
        ),
        (
            "outcome",
            make_editing_substitute(lambda r: r.outcome.ClearField("signed_hash")),
            "bob .* not signed",
        ),
        mark_slow(
            "outcome", make_editing_substitute(lambda r: r.outcome.states.clear()), "do not match"
        ),
        ("ready", lambda _: [pb.Report(failure={"message": "\x1b\n"})], r"^bob reports: \\x1b\\n$"),
    ],
)
def test_invalid_report_from_one_holder_raises_protocol_error(
    sites, monkeypatch, kind, substitute, pattern
):
    substitute_reports(monkeypatch, kind, substitute)
    with pytest.raises(ProtocolError, match=pattern):
        learn_chain(sites, parameters="exact")


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        mark_slow("ready", lambda r: r.ready.ClearField("batches")),
        mark_slow("ready", lambda r: r.ready.ClearField("plan")),
        mark_slow("ready", lambda r: r.ready.batches[0].cardinalities.pop()),
        ("ready", lambda r: r.ready.batches[0].MergeFrom(pb.BatchMetadata(row_count=2**32 - 1))),
        mark_slow("ready", lambda r: r.ready.MergeFrom(pb.Ready(merged=True, dropped_rows=10**6))),
        ("selections", lambda r: r.selections.CopyFrom(pb.Selections(selections=[99] * 3))),
        ("outcome", lambda r: r.outcome.counts.pop()),
        mark_slow("outcome", lambda r: r.outcome.grades.append(0)),
        mark_slow(
            "outcome", lambda r: [labels.names.pop() for labels in r.outcome.states.values()]
        ),
    ],
)
def test_same_invalid_report_from_both_holders_is_rejected(sites, monkeypatch, kind, edit):
    substitute_reports(monkeypatch, kind, make_editing_substitute(edit), holders=("alice", "bob"))
    with pytest.raises(DuobayesError):
        learn_chain(sites, parameters="exact")


def test_missing_report_times_out_and_error_names_holder(sites, monkeypatch):
    monkeypatch.setattr(
        "duobayes.coordinator.holder_streams.REPLY_TIMEOUT_FRACTION", 0.5 / tls.IDLE_TIMEOUT_SECONDS
    )
    substitute_reports(monkeypatch, "accepted", lambda _: [])
    with pytest.raises(UnavailableError, match=r"^bob is connected but does not reply"):
        learn_chain(sites)


def test_slow_progress_callback_applies_backpressure_to_reports(sites, monkeypatch):
    sent_counter, large_report = itertools.count(), pb.Report(progress={"stage": "flood" * 200_000})

    def render_progress_slowly(progress):
        if progress.stage.startswith("flood"):
            time.sleep(0.5)
            raise KeyboardInterrupt

    substitute_reports(monkeypatch, "ready", lambda _: (large_report for _ in sent_counter))
    with pytest.raises(KeyboardInterrupt):
        learn_chain(sites, progress=render_progress_slowly)
    assert next(sent_counter) < 64
