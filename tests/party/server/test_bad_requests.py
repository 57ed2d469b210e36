"""A daemon under a memory limit rejects protocol violations by a trusted driver or peer."""

import contextlib
import itertools
import random
import resource
import sys

import grpc
import pytest

from duobayes import DuobayesError, InputError, ProtocolError, RefusedError, UnavailableError
from duobayes.party.run import alignment
from duobayes.party.server.link import PeerLink
from duobayes.party.server.prefetch import MAX_FRAME_BYTES
from duobayes.proto import codec
from duobayes.proto import holder_pb2 as pb
from support.marks import mark_slow
from support.operations import (
    CHAIN_PARENTS,
    RawStreamCall,
    build_start_instruction,
    get_last_run_id,
    learn_chain,
    make_chain_sites,
    open_run_stream,
    read_process_status,
    reset_initial_batch,
    verify_logs,
    wait_for_terminal_entry,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit and /proc")

MEMORY_LIMIT_BYTES = 1 << 30
RANDOM_BYTES = random.Random(4).randbytes(1000)
CONNECT = pb.Instruction(connect=pb.Connect())
EMPTY_BATCH = pb.Manifest(batches=[{}]).SerializeToString()


@pytest.fixture(scope="module")
def shared_sites(tmp_path_factory):
    """Bob is a subprocess with one run slot. Alice runs in-process, so that tests can patch her."""
    sites = make_chain_sites(tmp_path_factory.mktemp("sites"), processes=True)
    config = sites.root / "bob" / "config.toml"
    config.write_text(config.read_text().replace("concurrent_runs = 4", "concurrent_runs = 1"))
    sites.start_daemon("bob")
    bob = sites.daemons["bob"]
    resource.prlimit(bob.pid, resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    sites.processes = False
    sites.start_daemon("alice")
    yield sites
    sites.stop_daemon("alice")
    bob.kill()
    bob.wait()


@pytest.fixture
def sites(shared_sites):
    yield shared_sites
    assert learn_chain(shared_sites).parents == CHAIN_PARENTS
    log = (shared_sites.root / "bob.log").read_text()
    assert not any(marker in log for marker in ("Traceback", "internal", "out of memory"))
    assert (
        read_process_status(shared_sites.daemons["bob"].pid, "VmHWM") << 10
        < MEMORY_LIMIT_BYTES * 2 // 3
    )
    verify_logs(shared_sites)


def split_into_frames(message, message_index=0):
    offsets = range(0, len(message), MAX_FRAME_BYTES)
    return [
        pb.Frame(
            message_index=message_index,
            data=message[offset : offset + MAX_FRAME_BYTES],
            has_more=offset != offsets[-1],
        )
        for offset in offsets
    ]


@contextlib.contextmanager
def connect_as_driver_and_peer(sites):
    instruction = build_start_instruction(sites, "bob")
    run_id = instruction.start.run_id
    with open_run_stream(sites, "bob") as run:
        run.send_messages(instruction, CONNECT)
        assert next(run.replies).HasField("accepted")
        with RawStreamCall(sites, "alice", "bob", "Link", pb.Frame, run_id) as link:
            assert next(link.replies) == pb.Frame()
            yield run, link, run_id


def test_invalid_instructions_are_rejected_with_specific_errors(sites):
    def make_start_instruction(**fields):
        return build_start_instruction(sites, "bob", **fields)

    decide = pb.Instruction(decide={"digest": b"1"}).SerializeToString()
    repeated_fields = decide * (codec.MAX_REQUEST_BYTES // len(decide))
    cases = [
        ([RANDOM_BYTES], ProtocolError, "cannot be decoded"),
        ([make_start_instruction().SerializeToString()[:-5]], ProtocolError, "cannot be decoded"),
        ([b""], ProtocolError, "no known kind"),
        ([CONNECT], ProtocolError, "connect where start was expected"),
        (
            [make_start_instruction(), make_start_instruction()],
            ProtocolError,
            "start where connect was expected",
        ),
        ([repeated_fields], ProtocolError, "decide where start was expected"),
        ([repeated_fields * 7], ProtocolError, "too long"),
        ([make_start_instruction(protocol=0)], InputError, "install the same duobayes"),
        ([make_start_instruction(run_id="../\n")], ProtocolError, "malformed"),
        ([make_start_instruction(study="x" * 10**6)], ProtocolError, "malformed"),
        ([make_start_instruction(plan="[" * 10**6)], ProtocolError, "not a JSON object"),
        ([make_start_instruction(plan='{"max_parents": 1e99}')], InputError, "whole number"),
        ([make_start_instruction(plan='{"\\ud800": 1}')], InputError, "unknown setting"),
        ([make_start_instruction(signed_hash=bytes(96))], ProtocolError, "has not signed"),
        ([make_start_instruction(peer_fingerprint="")], RefusedError, "rule: trust"),
        (
            [make_start_instruction(), pb.Instruction(connect={"is_initiator": True})],
            ProtocolError,
            "no address",
        ),
        ([make_start_instruction(), None], UnavailableError, "the driver ended it"),
    ]
    for messages, error_type, expected_text in cases:
        with open_run_stream(sites, "bob") as call:
            call.send_messages(*messages)
            error = call.receive_error()
        assert (type(error), expected_text in str(error)) == (error_type, True), error


def test_instruction_above_grpc_size_limit_is_rejected(sites):
    with open_run_stream(sites, "bob") as call, pytest.raises(grpc.RpcError) as refusal:
        call.send_messages(bytes(codec.MAX_MESSAGE_BYTES + 1))
        call.receive_error()
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_link_with_duplicate_or_unknown_run_id_is_rejected(sites):
    with connect_as_driver_and_peer(sites) as (_, _, run_id):
        for rejected_run_id in (run_id, "another"):
            with RawStreamCall(sites, "alice", "bob", "Link", pb.Frame, rejected_run_id) as second:
                assert "no run there is waiting" in str(second.receive_error())


def test_invalid_frames_are_rejected_with_specific_errors(sites):
    full_frame = pb.Frame(data=bytes(MAX_FRAME_BYTES), has_more=True)
    repeated_fields = EMPTY_BATCH * (codec.MAX_REQUEST_BYTES // len(EMPTY_BATCH))
    oversized_manifest = pb.Manifest(
        batches=[{"name": "initial", "row_count": 2**32 - 1, "uid": "u"}]
    )
    forged_failure = {"holder": "bob", "message": "\x1b[2J\n" * 10**5}
    cases = [
        ([RANDOM_BYTES], "cannot be decoded"),
        (split_into_frames(RANDOM_BYTES), "cannot be decoded"),
        (split_into_frames(b"x", message_index=1), "out of order"),
        ([pb.Frame(data=b"x", has_more=True)], "truncated frame"),
        ([full_frame] * 20, "exceeds its size limit"),
        ([pb.Frame(data=bytes(50 << 20))], "too long"),
        (split_into_frames(repeated_fields), "described with 0 rows"),
        (
            split_into_frames(oversized_manifest.SerializeToString()),
            "described with 4294967295 rows",
        ),
        ([pb.Frame()], "impossible min_cell"),
        (split_into_frames(pb.Manifest(min_cell=1).SerializeToString()), "different plans"),
        ([full_frame, None], "connection to alice was lost"),
        ([pb.Frame(failure=forged_failure)], "alice reports: \\x1b[2J\\n"),
    ]
    for messages, expected_text in cases:
        with connect_as_driver_and_peer(sites) as (run, link, _):
            link.send_messages(*messages)
            assert expected_text in str(run.receive_error())


@pytest.mark.parametrize("messages", [[], [pb.Frame(data=bytes(MAX_FRAME_BYTES), has_more=True)]])
def test_driver_disconnect_frees_slot_held_by_stalled_peer(sites, messages):
    with connect_as_driver_and_peer(sites) as (run, link, run_id):
        link.send_messages(*messages)
        run.__exit__()
        assert (
            "the driver ended it" in wait_for_terminal_entry(sites, "bob", run_id).details["reason"]
        )
        assert learn_chain(sites).parents == CHAIN_PARENTS


def test_driver_disconnect_frees_slot_if_peer_never_connects(sites):
    instruction = build_start_instruction(sites, "bob")
    with open_run_stream(sites, "bob") as run:
        run.send_messages(instruction, CONNECT)
        assert next(run.replies).HasField("accepted")
    assert wait_for_terminal_entry(sites, "bob", instruction.start.run_id).event == "failure"


def test_peer_on_different_protocol_branch_raises_protocol_error(sites, monkeypatch):
    """Bob takes the branch for equal ID sets, while Alice starts the set intersection."""
    reset_initial_batch(sites)
    same_ids = alignment.reveal_set_equality
    monkeypatch.setattr(
        alignment, "reveal_set_equality", lambda *arguments: not same_ids(*arguments)
    )
    with pytest.raises(
        ProtocolError, match=r"the peer sent|peer message \d+ exceeds its size limit"
    ):
        learn_chain(sites)
    monkeypatch.undo()


CORRUPTIONS = {
    "truncated": lambda message, _: message[:-1] if message else b"x",
    "oversized": lambda message, _: message + bytes(3 * MAX_FRAME_BYTES),
    "random": lambda message, rng: rng.randbytes(len(message)),
}


def run_with_corrupt_message(sites, monkeypatch, corruption, message_index):
    """Corrupt Alice's message `message_index`. Return the error and her message count."""
    message_counter, send = itertools.count(), PeerLink.send_bytes

    def send_corrupted(link, message):
        is_corrupted = next(message_counter) == message_index
        send(
            link,
            CORRUPTIONS[corruption](message, random.Random(message_index))
            if is_corrupted
            else message,
        )

    with monkeypatch.context() as patch:
        patch.setattr(PeerLink, "send_bytes", send_corrupted)
        try:
            learn_chain(sites, parameters="exact")
        except DuobayesError as error:
            return error, next(message_counter)
        finally:
            for name in ("alice", "bob"):
                wait_for_terminal_entry(sites, name, get_last_run_id(sites))
            # Corrupt shares are indistinguishable from valid ones, so they may have been stored.
            reset_initial_batch(sites)
    return None, next(message_counter)


@pytest.mark.parametrize(
    ("corruption", "sample_size"),
    [("truncated", 2), ("oversized", 2), *(mark_slow(name, 1000) for name in CORRUPTIONS)],
)
def test_corrupt_message_at_any_index_causes_no_internal_error(
    sites, monkeypatch, corruption, sample_size
):
    reset_initial_batch(sites)
    error, message_count = run_with_corrupt_message(sites, monkeypatch, corruption, None)
    assert error is None
    errors = [
        run_with_corrupt_message(sites, monkeypatch, corruption, message_index)[0]
        for message_index in random.Random(corruption).sample(
            range(message_count), min(sample_size, message_count)
        )
    ]
    assert not any("internal" in str(error) for error in errors)
    if corruption != "random":
        assert all(isinstance(error, ProtocolError | RefusedError) for error in errors), errors
