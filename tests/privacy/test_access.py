"""A holder answers only the plan's selection queries, and rejects untrusted callers."""

import contextlib
import queue
from types import SimpleNamespace
from unittest.mock import ANY

import grpc
import pytest
from privacy.checks import assert_no_leak, expect_leak
from privacy.studies import ORDER, start_sites

from duobayes import RefusedError
from duobayes.coordinator import run_driver
from duobayes.core.learn.search.queries import CandidateGroup, SelectionQuery
from duobayes.core.site.identity import load_identity
from duobayes.core.site.messages import Decide
from duobayes.core.site.site_directory import init_driver
from duobayes.core.site.trust import TrustList
from duobayes.party.run.disclosure_guard import DisclosureGuard
from duobayes.proto import holder_pb2 as pb
from duobayes.proto import tls
from duobayes.proto.codec import RUN_ID_KEY, SERVICE_NAME
from support import operations

RUN_ID = "0" * 32
UNTRUSTED_CALLERS = ("anonymous", "plaintext", "stranger")


def remove_last_candidate(step):
    (group,) = step[-1].entries
    return [
        *step[:-1],
        SelectionQuery([group._replace(candidate_parents=group.candidate_parents[:-1])]),
    ]


def substitute_parent(step):
    return [SelectionQuery([CandidateGroup("b", (), ("d",))]), *step[1:]]


def append_query(step):
    return [*step, SelectionQuery([CandidateGroup("a", (), ("d",))])]


def increase_top_k(step):
    return [query._replace(top_k=2) for query in step]


def check_altered_query(root, tap, monkeypatch, alter_step):
    monkeypatch.setattr(
        run_driver,
        "Decide",
        SimpleNamespace(from_step=lambda step: Decide.from_step(alter_step(step))),
    )
    with start_sites(root) as sites:
        try:
            sites.driver.learn("study", order=ORDER, max_parents=1)
        except RefusedError as refusal:
            assert refusal.rule == "plan"
    assert_no_leak(
        not any(transcript.get_selections() for transcript in tap), "an altered query was answered"
    )


@pytest.mark.parametrize(
    "alter_step", [remove_last_candidate, substitute_parent, append_query, increase_top_k]
)
def test_altered_selection_query_is_refused(tmp_path, wiretap, monkeypatch, alter_step):
    check_altered_query(tmp_path, wiretap, monkeypatch, alter_step)


def test_missing_step_verification_is_detected(tmp_path, wiretap, monkeypatch):
    follow = DisclosureGuard.expect_instruction
    monkeypatch.setattr(
        DisclosureGuard, "expect_instruction", lambda guard, expected: follow(guard, ANY)
    )
    with expect_leak("an altered query was answered"):
        check_altered_query(tmp_path, wiretap, monkeypatch, substitute_parent)


@contextlib.contextmanager
def connect_to_bob(sites, caller):
    """`caller` is the name of a site directory, or "anonymous" or "plaintext"."""
    bob = load_identity(sites.root / "bob").certificate
    options = [("grpc.ssl_target_name_override", bob.tls_name), ("grpc.enable_http_proxy", 0)]
    if caller == "plaintext":
        channel = grpc.insecure_channel(sites.addresses["bob"], options[1:])
    else:
        identity = None if caller == "anonymous" else load_identity(sites.root / caller)
        key_and_certificate = (identity.key_pem, identity.certificate.pem) if identity else ()
        credentials = grpc.ssl_channel_credentials(bob.pem, *key_and_certificate)
        channel = grpc.secure_channel(sites.addresses["bob"], credentials, options)
    with channel:
        try:
            yield make_stub(channel)
        except grpc.RpcError as error:
            # Only a caller without a trusted certificate is rejected at the TLS handshake.
            assert caller in UNTRUSTED_CALLERS and error.code() == grpc.StatusCode.UNAVAILABLE
            assert "failed to connect" in error.details()
        else:
            assert_no_leak(caller not in UNTRUSTED_CALLERS, "unauthorised access")


def make_stub(channel):
    def make_method(call_factory, name, reply_type):
        return call_factory(
            f"/{SERVICE_NAME}/{name}",
            lambda request: request.SerializeToString(),
            reply_type.FromString,
        )

    return SimpleNamespace(
        Describe=make_method(channel.unary_unary, "Describe", pb.Description),
        Run=make_method(channel.stream_stream, "Run", pb.Report),
        Link=make_method(channel.stream_stream, "Link", pb.Frame),
    )


@contextlib.contextmanager
def open_request_stream(*initial_messages):
    outbox = queue.SimpleQueue()
    for message in initial_messages:
        outbox.put(message)
    try:
        yield iter(outbox.get, None)
    finally:
        outbox.put(None)


def make_start_instruction(sites):
    return operations.build_start_instruction(sites, "bob", run_id=RUN_ID)


def call_describe(sites, caller):
    with connect_to_bob(sites, caller) as bob:
        assert_no_leak(
            not bob.Describe(pb.DescribeRequest(), timeout=20).batches, "unauthorised access"
        )


def call_run(sites, caller):
    with (
        connect_to_bob(sites, caller) as bob,
        open_request_stream(make_start_instruction(sites)) as instructions,
    ):
        assert_no_leak(
            next(bob.Run(instructions, timeout=20)).failure.rule == "trust", "unauthorised access"
        )


def call_link(sites, caller):
    """Join a run that is waiting for its peer."""
    instruction_stream = open_request_stream(
        make_start_instruction(sites), pb.Instruction(connect=pb.Connect())
    )
    with connect_to_bob(sites, "driver") as driver_stub, instruction_stream as instructions:
        reports = driver_stub.Run(instructions, timeout=20)
        assert next(reports).HasField("accepted")
        with connect_to_bob(sites, caller) as bob, open_request_stream() as frames:
            replies = bob.Link(frames, metadata=[(RUN_ID_KEY, RUN_ID)], timeout=20)
            assert_no_leak(next(replies).failure.rule == "trust", "unauthorised access")


ACCESS_ATTEMPTS = [
    *(
        (call, caller)
        for call in (call_describe, call_run, call_link)
        for caller in ("anonymous", "stranger")
    ),
    (call_describe, "plaintext"),
    (call_run, "alice"),
    (call_link, "driver"),
]


def attempt_access(root, call, caller):
    with start_sites(root) as sites:
        init_driver(root / "stranger", "driver")
        call(sites, caller)


@pytest.mark.parametrize(("call", "caller"), ACCESS_ATTEMPTS)
def test_untrusted_caller_is_rejected(tmp_path, call, caller):
    attempt_access(tmp_path, call, caller)


@pytest.mark.parametrize(("call", "caller"), ACCESS_ATTEMPTS)
def test_missing_authentication_is_detected(tmp_path, monkeypatch, call, caller):
    def make_credentials(directory):
        identity = load_identity(directory)
        if caller == "plaintext":
            return grpc.insecure_server_credentials()
        return grpc.ssl_server_credentials([(identity.key_pem, identity.certificate.pem)])

    # A trusted certificate in the wrong role passes the unmodified handshake.
    if caller not in ("alice", "driver"):
        monkeypatch.setattr(tls, "create_server_credentials", make_credentials)
    monkeypatch.setattr(
        tls,
        "authenticate_caller",
        lambda _, directory, __: TrustList(directory).list_entries("driver")[0],
    )
    with expect_leak("unauthorised access"):
        attempt_access(tmp_path, call, caller)
