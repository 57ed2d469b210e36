"""The driver's two streams, one to each holder, used in lockstep."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Self, TypeVar

from msgspec.structs import replace

from duobayes.core.errors import DuobayesError, ProtocolError, UnavailableError
from duobayes.core.progress import Progress, ProgressCallback
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import Identity
from duobayes.core.site.messages import (
    Accepted,
    Failure,
    Instruction,
    Outcome,
    Receipt,
    Report,
    sanitize_text,
)
from duobayes.core.site.trust import TrustEntry
from duobayes.proto import tls
from duobayes.proto.client import HolderConnection

ROOT_CAUSE_TIMEOUT_SECONDS = 2
# Below 1, so that the unresponsive holder is reported before the other times out on the driver.
REPLY_TIMEOUT_FRACTION = 0.8

_R = TypeVar("_R")
_StreamEvent = Report | DuobayesError
"""A holder's report, or the error with which its stream ended."""


class HolderStreams:
    """Leaving the `with` block disconnects, which cancels any work in progress at the holders."""

    def __init__(
        self,
        identity: Identity,
        holders: Sequence[TrustEntry],
        progress: ProgressCallback,
        on_signed_hash: Callable[[TrustEntry, bytes], None],
        audit_log: AuditLog,
    ) -> None:
        self._audit_log = audit_log
        self._holders = holders
        self._on_signed_hash = on_signed_hash
        self._progress = progress
        self._connections = [HolderConnection(identity, holder) for holder in holders]
        self._send_queues = [queue.SimpleQueue[Instruction | None]() for _ in holders]
        # Bounded, so that a holder cannot send faster than the driver reads.
        self._event_queue: queue.Queue[tuple[int, _StreamEvent]] = queue.Queue(len(holders))
        self._closing = False
        self._receipt_senders: set[int] = set()
        self._close_errors: dict[int, DuobayesError] = {}

    def __enter__(self) -> Self:
        for holder_index, connection in enumerate(self._connections):
            reports = connection.open_run_stream(iter(self._send_queues[holder_index].get, None))
            threading.Thread(
                target=self._forward_reports, args=(holder_index, reports), daemon=True
            ).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        for send_queue, connection in zip(self._send_queues, self._connections, strict=True):
            connection.close()
            send_queue.put(None)

    def find_receipt(self, holder: TrustEntry) -> bytes:
        return self._audit_log.find_receipt(holder.name)

    def request_reports(
        self, instructions: Sequence[Instruction], report_type: type[_R]
    ) -> list[_R]:
        """Send `instructions[i]` to holder i, and return both reports, of type `report_type`."""
        for send_queue, instruction in zip(self._send_queues, instructions, strict=True):
            send_queue.put(instruction)
        if self._close_errors:
            raise self._close_errors[min(self._close_errors)]
        reports: dict[int, _R] = {}
        # No timeout until the first report: a step can take any time, but ends at both holders
        # at about the same moment.
        deadline = math.inf
        while len(reports) < len(self._holders):
            try:
                holder_index, event = self._receive_event(deadline)
            except queue.Empty:
                (unresponsive_holder,) = (
                    holder for i, holder in enumerate(self._holders) if i not in reports
                )
                raise UnavailableError(
                    f"{unresponsive_holder.name} is connected but does not reply; ask it to look "
                    "at its log"
                ) from None
            if isinstance(event, _StreamClosedError) and holder_index in reports:
                self._close_errors[holder_index] = event
            elif isinstance(event, DuobayesError | Failure):
                raise self._find_root_cause(holder_index, event, reports)
            elif isinstance(event, Progress):
                self._progress(event._replace(stage=sanitize_text(event.stage)))
            elif isinstance(event, report_type) and holder_index not in reports:
                reports[holder_index] = event
                if isinstance(event, Accepted | Outcome):
                    self._on_signed_hash(self._holders[holder_index], event.signed_hash)
                deadline = time.monotonic() + REPLY_TIMEOUT_FRACTION * tls.IDLE_TIMEOUT_SECONDS
            else:
                raise ProtocolError(f"{self._holders[holder_index].name} sent an unexpected report")
        return [reports[holder_index] for holder_index in sorted(reports)]

    def _find_root_cause(
        self, holder_index: int, event: _StreamEvent, replied_indices: Collection[int]
    ) -> DuobayesError:
        """Return the root cause of `event`. Both holders fail, and either may report first."""
        other_index, events = 1 - holder_index, {holder_index: event}
        deadline = time.monotonic() + ROOT_CAUSE_TIMEOUT_SECONDS
        with contextlib.suppress(queue.Empty):
            while other_index not in replied_indices and other_index not in events:
                sender_index, next_event = self._receive_event(deadline)
                if not isinstance(next_event, Progress):
                    events.setdefault(sender_index, next_event)
        # Prefer non-transient errors, and then errors that the driver observed directly.
        causes = [
            (isinstance(error, UnavailableError), error is not sender_event, sender_index, error)
            for sender_index, sender_event in events.items()
            if (error := self._convert_to_error(sender_index, sender_event))
        ]
        return min(causes)[-1]

    def _convert_to_error(self, holder_index: int, event: _StreamEvent) -> DuobayesError | None:
        if isinstance(event, DuobayesError):
            return event
        if not isinstance(event, Failure):
            return None
        if event.holder not in (holder.name for holder in self._holders):
            event = replace(event, holder=self._holders[holder_index].name)
        return event.to_error()

    def _receive_event(self, deadline: float) -> tuple[int, _StreamEvent]:
        if (timeout_seconds := deadline - time.monotonic()) <= 0:
            raise queue.Empty
        holder_index, event = self._event_queue.get(
            timeout=None if timeout_seconds == math.inf else timeout_seconds
        )
        # A receipt is kept even if the run fails.
        if isinstance(event, Receipt) and holder_index not in self._receipt_senders:
            self._receipt_senders.add(holder_index)
            self._audit_log.record_receipt(self._holders[holder_index].name, event.content)
            return self._receive_event(deadline)
        return holder_index, event

    def _forward_reports(self, holder_index: int, reports: Iterator[Report]) -> None:
        try:
            for report in reports:
                self._enqueue_event(holder_index, report)
            self._enqueue_event(
                holder_index,
                _StreamClosedError(tls.create_connection_lost_error(self._holders[holder_index])),
            )
        except DuobayesError as error:
            self._enqueue_event(holder_index, error)

    def _enqueue_event(self, holder_index: int, event: _StreamEvent) -> None:
        while not self._closing:
            with contextlib.suppress(queue.Full):
                return self._event_queue.put((holder_index, event), timeout=1)


class _StreamClosedError(UnavailableError):
    """A stream closed normally. That is a failure only if a report was still pending."""
