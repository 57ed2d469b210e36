"""A daemon's side of the stream with the driver of one run."""

import queue
import threading
import time
from collections.abc import Iterator

from duobayes.core.errors import UnavailableError
from duobayes.core.progress import Progress
from duobayes.core.site.messages import Failure, Instruction, Report
from duobayes.core.site.trust import TrustEntry
from duobayes.party.run.holder_context import redact_errors
from duobayes.party.server.deadline import Deadline
from duobayes.proto import tls
from duobayes.proto.server import IncomingCall

_PROGRESS_INTERVAL_SECONDS = 0.2
_CANCEL_GRACE_SECONDS = 1
_DRIVER_DISCONNECTED_MESSAGE = (
    "the run was cancelled: the driver ended it, or the connection to it was lost"
)


class DriverStream:
    def __init__(self, holder: str, call: IncomingCall) -> None:
        self.holder = holder
        self._call = call
        self._instructions: Iterator[Instruction] = call.iter_messages("Instruction", "the driver")
        self._reports: queue.SimpleQueue[Report | None] = queue.SimpleQueue()
        self._next_progress_time = 0.0
        self._end_reason = _DRIVER_DISCONNECTED_MESSAGE
        self.ended = threading.Event()
        self.add_done_callback = call.add_done_callback
        self.add_done_callback(self.ended.set)

    def interrupt_run(self, reason: str) -> None:
        """Cancel the run from another thread, and report `reason` to the driver."""
        self._end_reason = reason
        self.send_report(Failure.from_error(self.build_cancellation_error(), self.holder))
        self.close()
        Deadline(_CANCEL_GRACE_SECONDS, self._call.cancel).start()

    def build_cancellation_error(self) -> UnavailableError:
        return UnavailableError(self._end_reason)

    def authenticate_caller(self) -> TrustEntry:
        with redact_errors():
            return self._call.authenticate_caller(["driver"])

    def receive_instruction(self) -> Instruction:
        timeout_seconds = tls.IDLE_TIMEOUT_SECONDS
        reason = f"the driver sent nothing for {timeout_seconds:g} seconds; start the run again"
        with Deadline(timeout_seconds, lambda: self.interrupt_run(reason)):
            if (instruction := next(self._instructions, None)) is None:
                raise self.build_cancellation_error()
        return instruction

    def send_report(self, report: Report) -> None:
        self._reports.put(report)

    def report_progress(self, progress: Progress) -> None:
        if self.ended.is_set():
            raise self.build_cancellation_error()
        if time.monotonic() >= self._next_progress_time and self._reports.empty():
            self._next_progress_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            self.send_report(progress)

    def close(self) -> None:
        self._reports.put(None)

    def iter_reports(self) -> Iterator[Report]:
        """Iterate over the queued reports for the driver, until `close` is called."""
        return iter(self._reports.get, None)
