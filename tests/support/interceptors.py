"""Interceptors for a run's driver and peer channels, for daemons in this process."""

import contextlib

from duobayes.core.site.messages import Decide
from duobayes.party.run.channels import PeerChannel
from duobayes.party.server import service


class DriverInterceptor:
    """Forwards every call to `channel`. Subclasses override the calls to observe or modify."""

    def __init__(self, channel):
        self.channel, self.authenticate_caller = channel, channel.authenticate_caller

    def receive_instruction(self):
        return self.channel.receive_instruction()

    def send_report(self, report):
        self.channel.send_report(report)

    def report_progress(self, progress):
        self.channel.report_progress(progress)


class PeerInterceptor(PeerChannel):
    def __init__(self, channel):
        super().__init__()
        self.channel = channel

    def connect_to_peer(self, *, is_initiator):
        self.channel.connect_to_peer(is_initiator=is_initiator)

    def send_bytes(self, message):
        self.channel.send_bytes(message)

    def receive_bytes(self, max_bytes):
        return self.channel.receive_bytes(max_bytes)


def intercept_connections(monkeypatch, wrap_connections):
    """Make runs use the channels from `wrap_connections(context, start, driver, peer_channel)`."""
    original_execute_run = service.execute_run

    def execute_intercepted_run(context, start, peer, driver, peer_channel):
        return original_execute_run(
            context, start, peer, *wrap_connections(context, start, driver, peer_channel)
        )

    monkeypatch.setattr(service, "execute_run", execute_intercepted_run)


@contextlib.contextmanager
def hook_search_steps(monkeypatch, holder_name, action):
    """Make `holder_name` call `action(driver, peer_channel)` on each `Decide` instruction."""

    def wrap_connections(context, start, driver, peer_channel):
        class StepInterceptor(DriverInterceptor):
            def receive_instruction(self):
                if isinstance(instruction := driver.receive_instruction(), Decide):
                    action(driver, peer_channel)
                return instruction

        return StepInterceptor(
            driver
        ) if context.config.name == holder_name else driver, peer_channel

    with monkeypatch.context() as patch:
        intercept_connections(patch, wrap_connections)
        yield
