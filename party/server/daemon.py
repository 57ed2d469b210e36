"""The lifecycle of a holder's daemon."""

import logging
import signal
import threading
from pathlib import Path
from typing import Self

from threadpoolctl import threadpool_limits

from duobayes.core.memory import release_freed_memory, retain_freed_memory
from duobayes.core.site.audit import AuditLog
from duobayes.party.config.holder_config import load_config, log_configuration
from duobayes.party.server.service import HolderService
from duobayes.proto.server import Server

_POLL_INTERVAL_SECONDS = 0.5
_SHUTDOWN_GRACE_SECONDS = 2
_WORKER_JOIN_TIMEOUT_SECONDS = 5

_log = logging.getLogger(__name__)


class Daemon:
    """Serves for the duration of a `with` block. On exit, active runs are cancelled."""

    def __init__(self, holder_directory: Path) -> None:
        config = load_config(holder_directory)
        self._directory, self._config = holder_directory, config
        self._service = HolderService(holder_directory, config.name, config.max_concurrent_runs)
        # Each run holds two calls open. The other 16 are for refusals and health checks.
        max_concurrent_calls = 2 * config.max_concurrent_runs + 16
        self._server = Server(holder_directory, config.listen, self._service, max_concurrent_calls)
        self.name = config.name
        self.address = self._server.address

    def __enter__(self) -> Self:
        # The `threads` setting decides how many cores a run uses, not the BLAS library.
        threadpool_limits(1)
        log_configuration(self._directory, self._config)
        AuditLog(self._directory).record_event("serve", address=self.address)
        self._server.start_serving()
        _log.info("%s is listening on %s", self.name, self.address)
        return self

    def __exit__(self, *_: object) -> None:
        stopped = self._server.stop_serving(_SHUTDOWN_GRACE_SECONDS)
        self._service.interrupt_runs()
        stopped.wait()
        self._service.join_workers(_WORKER_JOIN_TIMEOUT_SECONDS)
        _log.info("%s has stopped", self.name)

    def release_memory_if_idle(self) -> None:
        """Return freed memory to the operating system after the last active run has ended."""
        if self._service.poll_idle_transition():
            release_freed_memory()


def run_daemon(holder_directory: Path) -> None:
    """Run a daemon for `holder_directory` until SIGTERM or SIGINT."""
    retain_freed_memory()
    stop = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop.set())
    with Daemon(holder_directory) as daemon:
        # Poll, since a signal delivered to a gRPC thread does not interrupt this thread's wait.
        while not stop.wait(_POLL_INTERVAL_SECONDS):
            daemon.release_memory_if_idle()
