"""Records every message of in-process daemons, with their audit logs' state at send time."""

import threading
from typing import NamedTuple

from duobayes import Progress
from duobayes.core.mpc.session import Session
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.messages import Failure, Outcome, Selections
from duobayes.party.server.driver_stream import DriverStream
from duobayes.party.server.link import PeerLink
from support.interceptors import DriverInterceptor, PeerInterceptor, intercept_connections
from support.sites import HOLDERS

MASKED = "masked"


class Message(NamedTuple):
    """`opening` is the disclosure that it makes, if any. `logged_disclosures` precede it."""

    data: bytes
    opening: object
    logged_disclosures: list[str]


class OpenedValues(NamedTuple):
    opening: object
    shares: object
    values: object
    bit_width: int


class Transcript:
    """The messages that one holder sent, and the instructions that it received."""

    def __init__(self):
        self.peer_messages, self.exchanged, self.failures, self.opened = [], [], [], []
        self.reports, self.logged_before_outcome, self.progress, self.instructions = [], [], [], []

    def get_opened_values(self, opening):
        return [record.values for record in self.opened if record.opening is opening]

    def get_selections(self):
        return [
            list(report.selections) for report in self.reports if isinstance(report, Selections)
        ]

    def get_outcomes(self):
        return [report for report in self.reports if isinstance(report, Outcome)]


class Wiretap:
    """`wiretap[name]` is that holder's `Transcript` since the last `clear_transcripts`."""

    def __init__(self, monkeypatch):
        self.read_audit = False
        # Each run has a thread of its own.
        self._thread_state = threading.local()
        self._finished_streams = set()
        self.clear_transcripts()
        intercept_connections(monkeypatch, self._wrap_channels)
        for owner, name, listener in [
            (Session, "reveal_shares", self._track_disclosure),
            (Session, "reveal_masked_shares", self._record_opening),
            # These two also carry a run's final status, which the daemon sends, not the run.
            (DriverStream, "send_report", self._record_report),
            (PeerLink, "abort_run", self._record_failure),
        ]:
            monkeypatch.setattr(owner, name, _wrap_method(getattr(owner, name), listener))

    def __getitem__(self, name):
        return self._transcripts[name]

    def __iter__(self):
        return iter(self._transcripts.values())

    def clear_transcripts(self):
        self._transcripts = {name: Transcript() for name in HOLDERS}

    def _wrap_channels(self, context, start, driver, link):
        thread_state, transcript = self._thread_state, self._transcripts[context.config.name]

        def read_logged_disclosures():
            entries = AuditLog(context.directory).read_entries() if self.read_audit else []
            run_entries = (e for e in entries if e.event == "disclosure" and e.run == start.run_id)
            return [entry.details["what"] for entry in run_entries]

        class RecordingDriverTap(DriverInterceptor):
            def receive_instruction(self):
                transcript.instructions.append(instruction := driver.receive_instruction())
                return instruction

            def report_progress(self, progress):
                # Rate limiting decides which of these the driver receives, so record all.
                transcript.progress.append(progress)
                driver.report_progress(progress)

        class RecordingPeerTap(PeerInterceptor):
            def send_bytes(self, message):
                transcript.peer_messages.append(
                    Message(bytes(message), thread_state.opening, read_logged_disclosures())
                )
                link.send_bytes(message)

            def exchange_bounded_messages(self, message, max_bytes):
                reply = super().exchange_bounded_messages(message, max_bytes)
                transcript.exchanged.append(transcript.peer_messages[-1])
                return reply

        thread_state.transcript, thread_state.opening = transcript, None
        thread_state.read_logged_disclosures = read_logged_disclosures
        return RecordingDriverTap(driver), RecordingPeerTap(link)

    def _record_report(self, original, driver_stream, report):
        transcript = self._transcripts[driver_stream.holder]
        # A daemon that stops just after a run queues a failure, which is never sent.
        is_unsent = isinstance(report, Failure) and driver_stream in self._finished_streams
        if not is_unsent and not isinstance(report, Progress):
            transcript.reports.append(report)
        if isinstance(report, Outcome):
            self._finished_streams.add(driver_stream)
            transcript.logged_before_outcome = self._thread_state.read_logged_disclosures()
        original(driver_stream, report)

    def _record_failure(self, original, link, failure):
        (name,) = set(HOLDERS) - {link.peer.name}
        self._transcripts[name].failures.append(failure)
        original(link, failure)

    def _track_disclosure(self, original, session, reason, *rest, **options):
        self._thread_state.opening = reason
        values = original(session, reason, *rest, **options)
        self._thread_state.opening = None
        return values

    def _record_opening(self, original, session, shares, bit_width=64):
        values, reason = original(session, shares, bit_width), self._thread_state.opening or MASKED
        self._thread_state.transcript.opened.append(
            OpenedValues(reason, shares.words.copy(), values.copy(), bit_width)
        )
        return values


def _wrap_method(original, listener):
    return lambda *arguments, **options: listener(original, *arguments, **options)
