"""Authentication with wrong, untrusted and renewed certificates, without a daemon restart."""

import pytest

from duobayes import RefusedError
from duobayes.cli.diagnostics import check_site
from duobayes.core.site.identity import renew_identity
from duobayes.core.site.trust import TrustList
from duobayes.proto import holder_pb2 as pb
from support.interceptors import hook_search_steps
from support.operations import (
    CHAIN_PARENTS,
    RawStreamCall,
    build_start_instruction,
    get_last_run_id,
    learn_chain,
    open_run_stream,
    wait_for_terminal_entry,
)
from support.sites import run_cli


def assert_trust_refusal(sites, pattern):
    with pytest.raises(RefusedError, match=pattern) as exc_info:
        learn_chain(sites)
    assert (exc_info.value.rule, exc_info.value.exit_code) == ("trust", 3)


def test_renewed_holder_certificate_is_refused_until_trusted(sites):
    run_cli("renew", sites.root / "bob")
    assert_trust_refusal(sites, "^the certificate shown by bob at .* is not the one trusted here")
    sites.trust_site("driver", "bob", "party")
    assert_trust_refusal(
        sites, "^alice refused: the driver's other party does not have the certificate"
    )
    assert "alice trusts another peer" in str(check_site(sites.root / "driver").build_error())
    sites.trust_site("alice", "bob", "peer")
    assert learn_chain(sites).parents == CHAIN_PARENTS


def test_renewed_driver_certificate_is_refused_until_trusted(sites):
    renew_identity(sites.root / "driver")
    assert_trust_refusal(
        sites, "^alice at .* does not accept the certificate of driver; .*duobayes trust"
    )
    sites.trust_site("alice", "driver", "driver")
    assert_trust_refusal(sites, "^bob at .* does not accept the certificate of driver")
    sites.trust_site("bob", "driver", "driver")
    assert learn_chain(sites).parents == CHAIN_PARENTS


def test_empty_trust_list_rejects_every_caller(sites):
    for name in ("driver", "alice"):
        run_cli("untrust", sites.root / "bob", name)
    assert_trust_refusal(sites, "^bob at .* does not accept the certificate of driver")
    error = check_site(sites.root / "alice").build_error()
    assert error.exit_code == 3
    assert "does not accept the certificate of alice" in str(error)


def test_holder_without_trusted_peer_refuses_run(sites):
    TrustList(sites.root / "bob").remove_entry("alice")
    assert_trust_refusal(sites, "^bob refused: it trusts no valid peer")


@pytest.mark.parametrize("caller", ["alice", "bob"])
def test_only_trusted_driver_can_start_run(sites, caller):
    with open_run_stream(sites, "bob", caller) as call:
        call.send_messages(build_start_instruction(sites, "bob"))
        assert f"certificate of {caller} is not trusted as driver" in str(call.receive_error())
    assert sites.read_audit_log("bob")[-1].event == "refusal"


def test_only_trusted_peer_can_open_link(sites):
    instruction = build_start_instruction(sites, "bob")
    with open_run_stream(sites, "bob") as run:
        run.send_messages(instruction, pb.Instruction(connect=pb.Connect()))
        assert next(run.replies).HasField("accepted")
        with RawStreamCall(
            sites, "driver", "bob", "Link", pb.Frame, instruction.start.run_id
        ) as link:
            assert "certificate of driver is not trusted as peer" in str(link.receive_error())


@pytest.mark.parametrize("untrusted_name", ["driver", "alice"])
def test_removing_trust_during_step_prevents_its_disclosure(sites, monkeypatch, untrusted_name):
    with hook_search_steps(
        monkeypatch, "bob", lambda *_: TrustList(sites.root / "bob").remove_entry(untrusted_name)
    ):
        assert_trust_refusal(sites, "^bob refused: .*trust")
    assert wait_for_terminal_entry(sites, "bob", get_last_run_id(sites)).event == "refusal"
    assert not [entry for entry in sites.read_audit_log("bob") if "winner" in str(entry.details)]
