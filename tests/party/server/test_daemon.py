"""Daemon operation: health checks, logs, shutdown, concurrency limits and operator commands."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from duobayes import DuobayesError, InputError, Progress, UnavailableError
from duobayes.cli.diagnostics import check_health
from duobayes.core.progress import SEARCH_STAGE
from duobayes.core.site.identity import load_identity
from duobayes.core.site.trust import TrustList
from duobayes.party.server.daemon import Daemon
from duobayes.proto import tls
from support.interceptors import hook_search_steps
from support.operations import (
    CHAIN_PARENTS,
    PausePoint,
    build_start_instruction,
    get_last_run_id,
    learn_chain,
    make_chain_sites,
    open_run_stream,
    verify_logs,
    wait_for_terminal_entry,
    wait_until,
)
from support.sites import HOLDERS, run_cli


def set_config_value(sites, name, key, value):
    path = sites.root / name / "config.toml"
    path.write_text(re.sub(rf"(?m)^{key} = .*$", f"{key} = {json.dumps(value)}", path.read_text()))


def limit_to_one_concurrent_run(sites):
    for name in HOLDERS:
        sites.stop_daemon(name)
        set_config_value(sites, name, "max_concurrent_runs", 1)
        sites.start_daemon(name)


def test_grpc_health_service_reports_serving(sites):
    alice = TrustList(sites.root / "driver").list_entries()[0]
    with tls.open_channel(load_identity(sites.root / "driver"), alice) as channel:
        for service in ("", "duobayes.v1.Holder"):
            request = health_pb2.HealthCheckRequest(service=service)
            reply = health_pb2_grpc.HealthStub(channel).Check(request)
            assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_health_command_queries_local_daemon(sites):
    address = sites.addresses["bob"]
    set_config_value(sites, "bob", "listen", address.replace("127.0.0.1", "0.0.0.0"))
    assert run_cli("health", sites.root / "bob").stdout == f"bob is serving at {address}.\n"
    sites.stop_daemon("bob")
    with pytest.raises(UnavailableError, match="cannot connect to bob"):
        check_health(sites.root / "bob")


def test_port_in_use_raises_unavailable_error(sites):
    set_config_value(sites, "bob", "listen", sites.addresses["alice"])
    with pytest.raises(
        UnavailableError, match=r"cannot listen on 127.0.0.1:\d+: the port is in use"
    ):
        Daemon(sites.root / "bob")


def test_sigterm_stops_daemon_cleanly_during_run(tmp_path):
    def stop_bob(progress):
        if progress.stage == SEARCH_STAGE and bob.poll() is None:
            bob.send_signal(signal.SIGTERM)
            assert bob.wait(30) == 0

    with make_chain_sites(tmp_path, processes=True) as sites:
        alice, bob = sites.daemons.values()
        learn_chain(sites)
        completed_run_id = get_last_run_id(sites)
        with pytest.raises(UnavailableError, match=r"^bob reports: its daemon is stopping"):
            learn_chain(sites, progress=stop_bob)
        stopped_run_id = get_last_run_id(sites)
        assert "stopping" in wait_for_terminal_entry(sites, "bob", stopped_run_id).details["reason"]
        assert wait_for_terminal_entry(sites, "alice", stopped_run_id).event == "failure"
        alice.send_signal(signal.SIGTERM)
        assert alice.wait(30) == 0
    verify_logs(sites)
    lines = [line.split(" ", 2)[2] for line in (tmp_path / "bob.log").read_text().splitlines()]
    patterns = [
        r"INFO bob is listening on 127.0.0.1:\d+",
        rf"INFO run {completed_run_id}: started by driver for study 'study'",
        rf"INFO run {completed_run_id}: done in [\d.]+ s, \d+ bytes sent",
        rf"INFO run {stopped_run_id}: started by driver for study 'study'",
        rf"WARNING run {stopped_run_id}: bob reports: its daemon is stopping.*",
        "INFO bob has stopped",
    ]
    assert re.fullmatch("\n".join(patterns), "\n".join(lines))


def test_driver_disconnect_cancels_run_at_both_holders(sites, monkeypatch):
    limit_to_one_concurrent_run(sites)

    def interrupt_driver(progress):
        if progress.stage == "at work":
            raise KeyboardInterrupt

    def work_until_cancelled(driver, _):
        while True:
            driver.report_progress(Progress("at work"))
            time.sleep(0.01)

    with hook_search_steps(monkeypatch, "bob", work_until_cancelled):
        with pytest.raises(KeyboardInterrupt):
            learn_chain(sites, progress=interrupt_driver)
        for name in HOLDERS:
            assert (
                "the driver ended it"
                in wait_for_terminal_entry(sites, name, get_last_run_id(sites)).details["reason"]
            )
    assert learn_chain(sites).parents == CHAIN_PARENTS


def test_busy_daemon_rejects_second_run_and_completes_first(sites, monkeypatch):
    limit_to_one_concurrent_run(sites)
    pause_point = PausePoint()
    with hook_search_steps(monkeypatch, "bob", pause_point), ThreadPoolExecutor() as pool:
        first_future = pool.submit(learn_chain, sites)
        assert pause_point.reached.wait(60)
        with pytest.raises(UnavailableError, match=r"reports: it is busy.*try again later"):
            learn_chain(sites, "second")
        pause_point.released.set()
        assert first_future.result().parents == CHAIN_PARENTS


def test_stalled_driver_times_out_and_slot_is_freed(sites, monkeypatch):
    limit_to_one_concurrent_run(sites)
    with monkeypatch.context() as patch, open_run_stream(sites, "bob") as call:
        patch.setattr(tls, "IDLE_TIMEOUT_SECONDS", 0.3)
        instruction = build_start_instruction(sites, "bob")
        call.send_messages(instruction)
        assert "the driver sent nothing for 0.3 seconds" in str(call.receive_error())
        assert (
            "sent nothing"
            in wait_for_terminal_entry(sites, "bob", instruction.start.run_id).details["reason"]
        )
        patch.undo()
        assert learn_chain(sites).parents == CHAIN_PARENTS


@pytest.mark.parametrize("holder", HOLDERS)
def test_root_cause_is_reported_instead_of_peer_disconnect(sites, monkeypatch, holder):
    def disconnect_then_fail(_, link):
        link.close_streams()
        (peer_name,) = set(HOLDERS) - {holder}
        wait_until(lambda: sites.read_audit_log(peer_name)[-1].event == "failure")
        raise InputError("the cause")

    with (
        hook_search_steps(monkeypatch, holder, disconnect_then_fail),
        pytest.raises(InputError, match=f"^{holder} reports: the cause$"),
    ):
        learn_chain(sites)


def test_internal_error_is_logged_with_location_but_without_message(sites, monkeypatch, caplog):
    def raise_value_error(*_):
        raise ValueError(6 * 7_000_001)

    with (
        hook_search_steps(monkeypatch, "bob", raise_value_error),
        pytest.raises(DuobayesError, match=r"^bob reports: an internal error") as exc_info,
    ):
        learn_chain(sites)
    assert re.search(r"internal ValueError.*in raise_value_error", caplog.text, re.DOTALL)
    assert "42000006" not in f"{caplog.text} {exc_info.value}"


def test_check_status_and_audit_report_run_and_detect_log_tampering(sites):
    learn_chain(sites)
    run_id = get_last_run_id(sites)
    alice, driver = sites.root / "alice", sites.root / "driver"
    fingerprint = load_identity(sites.root / "bob").certificate.fingerprint
    report = run_cli("check", alice).stdout
    for fragment in (fingerprint, "This policy discloses:", "bob answers at", "Ready to run."):
        assert fragment in report
    assert "200 rows: 'b', 'd'" in run_cli("check", driver).stdout
    assert "study" in run_cli("status", driver).stdout

    output = run_cli("audit", alice, "--full").stdout
    assert f"result run={run_id}" in output
    assert "entries is intact" in output
    assert "label-" not in output
    log = alice / "audit.jsonl"
    log.write_text(log.read_text().replace('"study":"study"', '"study":"other"'))
    for command in ("audit", "check"):
        completed_process = run_cli(command, alice, check=False)
        assert completed_process.returncode == 2
        assert re.search(
            r"fails verification at line \d+: it was changed", completed_process.stderr
        )
