"""A holder's RPC handlers: authorisation of callers, and the lifecycle of a run."""

import contextlib
import logging
import re
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from duobayes.core.errors import (
    DuobayesError,
    InputError,
    ProtocolError,
    RefusedError,
    UnavailableError,
)
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.plan import Plan
from duobayes.core.site.messages import (
    MAX_NAME_LENGTH,
    PROTOCOL_VERSION,
    Description,
    Failure,
    Frame,
    Report,
    Start,
)
from duobayes.party.run.channels import receive_expected
from duobayes.party.run.holder_context import HolderContext, record_audit_event, redact_errors
from duobayes.party.run.stages import execute_run
from duobayes.party.server.driver_stream import DriverStream
from duobayes.party.server.link import PeerAbortedError, PeerLink
from duobayes.party.store.inspection import find_rule_problems
from duobayes.proto.server import IncomingCall

_log = logging.getLogger(__name__)


class HolderService:
    def __init__(self, holder_directory: Path, name: str, max_concurrent_runs: int) -> None:
        self._directory = holder_directory
        self._name = name
        self._run_slots = threading.Semaphore(max_concurrent_runs)
        self._links: dict[str, PeerLink] = {}
        self._workers: dict[DriverStream, threading.Thread] = {}
        self._was_busy = False

    def handle_describe(self, call: IncomingCall) -> Description:
        try:
            with redact_errors():
                caller = call.authenticate_caller(["driver", "peer"])
            context = self._begin_request(None, caller=caller.name, what="describe")
            peer, descriptors = context.get_peer(), context.describe_offer()
            with redact_errors():
                problems = find_rule_problems(self._directory)
            record_audit_event(self._directory, "disclosure", what=Disclosure.OFFER.value)
        except Exception as error:
            return Description(failure=self._record_failure(error, None))
        return Description(
            batches=descriptors,
            peer_fingerprint=peer.certificate.fingerprint,
            can_connect=bool(peer.address),
            id_format=context.config.id_format,
            refusing_rules={
                p.rule: all(q.warning for q in problems if q.rule == p.rule) for p in problems
            },
        )

    def handle_run(self, call: IncomingCall) -> Iterator[Report]:
        # The run gets a worker thread, so that this thread can stream its reports.
        driver = DriverStream(self._name, call)
        worker = threading.Thread(target=self._serve_run, args=(driver,), name="run", daemon=True)
        self._workers[driver] = worker
        self._was_busy = True
        worker.start()
        return driver.iter_reports()

    def handle_link(self, call: IncomingCall) -> Iterator[Frame]:
        try:
            with redact_errors():
                call.authenticate_caller(["peer"])
        except DuobayesError as error:
            return iter([Frame(failure=self._record_failure(error, None))])
        link = self._links.get(call.run_id)
        if link and (
            frames := link.accept_stream(call.iter_messages("Frame", "the peer"), call.cancel)
        ):
            return frames
        # Not logged as a local failure: the run has ended, or its link is already connected.
        no_run_error = UnavailableError(
            "no run there is waiting for this link; start the run again"
        )
        return iter([Frame(failure=Failure.from_error(no_run_error, self._name))])

    def poll_idle_transition(self) -> bool:
        """Return True once after each transition from active runs to none."""
        if became_idle := self._was_busy and not self._workers:
            self._was_busy = False
        return became_idle

    def interrupt_runs(self) -> None:
        for driver in list(self._workers):
            driver.interrupt_run("its daemon is stopping; start the run again when it is back")

    def join_workers(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for interrupted runs to write their last audit entries."""
        deadline = time.monotonic() + timeout_seconds
        for worker in list(self._workers.values()):
            worker.join(max(0, deadline - time.monotonic()))

    def _serve_run(self, driver: DriverStream) -> None:
        run_id, link, start_time = None, None, time.monotonic()
        try:
            with contextlib.ExitStack() as resources:
                caller = driver.authenticate_caller().name
                start = _validate_start(receive_expected(driver, Start))
                run_id = start.run_id
                plan = Plan.from_json(start.plan).to_dict()
                _log.info("run %s: started by %s for study %r", run_id, caller, start.study)
                context = self._begin_request(run_id, caller=caller, study=start.study, plan=plan)
                resources.enter_context(self._acquire_run_slot())
                pending_link = PeerLink(context.identity, context.get_peer(), run_id)
                link = resources.enter_context(self._register_link(run_id, pending_link, driver))
                final_report = execute_run(context, start, link.peer, driver, link)
                # The driver disconnects after the final report, so the link must close first.
                link.close()
            elapsed_seconds = time.monotonic() - start_time
            _log.info(
                "run %s: done in %.1f s, %d bytes sent", run_id, elapsed_seconds, link.bytes_sent
            )
            driver.send_report(final_report)
        except Exception as error:
            # Losing the driver also closes the link, so report that as the root cause.
            cancelled = driver.ended.is_set() and isinstance(error, UnavailableError)
            failure = self._record_failure(
                driver.build_cancellation_error() if cancelled else error, run_id
            )
            if link is not None:
                link.abort_run(failure)
            driver.send_report(failure)
        finally:
            driver.close()
            if link is not None:
                link.close()
            del self._workers[driver]

    def _begin_request(self, run_id: str | None, **details: object) -> HolderContext:
        """Load the context and log the request, with the configuration's digests if it loads."""
        try:
            context = HolderContext(self._directory)
            details |= context.log_config_digests()
        finally:
            record_audit_event(self._directory, "request", run_id, **details)
        return context

    @contextlib.contextmanager
    def _acquire_run_slot(self) -> Iterator[None]:
        if not self._run_slots.acquire(timeout=1):
            raise UnavailableError("it is busy with as many runs as it allows; try again later")
        try:
            yield
        finally:
            self._run_slots.release()

    @contextlib.contextmanager
    def _register_link(
        self, run_id: str, link: PeerLink, driver: DriverStream
    ) -> Iterator[PeerLink]:
        if self._links.setdefault(run_id, link) is not link:
            raise ProtocolError("another run has this run ID")
        try:
            driver.add_done_callback(
                lambda: link.abort_run(
                    Failure.from_error(driver.build_cancellation_error(), self._name)
                )
            )
            yield link
        finally:
            del self._links[run_id]

    def _record_failure(self, error: Exception, run_id: str | None) -> Failure:
        """Log `error`, and return the sanitised failure to send to other sites."""
        prefix = f"run {run_id}: " if run_id else ""
        if isinstance(error, PeerAbortedError):
            failure = error.failure
        else:
            failure = Failure.from_error(sanitize_error(error, prefix), self._name)
        public_error = failure.to_error()
        _log.warning("%s%s", prefix, public_error)
        event = "refusal" if isinstance(public_error, RefusedError) else "failure"
        # If the disk is full the failure is in the log above, and must still reach the driver.
        with contextlib.suppress(DuobayesError):
            record_audit_event(self._directory, event, run_id, reason=str(public_error))
        return failure


def sanitize_error(error: Exception, prefix: str) -> DuobayesError:
    """Return a form of `error` that may be sent to other sites. `prefix` starts the log line."""
    if isinstance(error, DuobayesError):
        return error
    if isinstance(error, MemoryError):
        return UnavailableError("it ran out of memory; try again, or ask it to provide more")
    # The error's own text could quote a count or a share.
    stack_trace = "".join(traceback.format_tb(error.__traceback__))
    _log.error("%sinternal %s\n%s", prefix, type(error).__name__, stack_trace)
    return DuobayesError("an internal error ended the run; its log has the details")


def _validate_start(start: Start) -> Start:
    if start.protocol != PROTOCOL_VERSION:
        raise InputError(
            f"it speaks protocol {PROTOCOL_VERSION} and the driver {start.protocol}; "
            "install the same duobayes at all three sites"
        )
    if not re.fullmatch("[0-9a-f]{32}", start.run_id) or len(start.study) > MAX_NAME_LENGTH:
        raise ProtocolError("the run ID or the study's name is malformed")
    return start
