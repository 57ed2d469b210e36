"""A simulated holder: `init`, `serve` and `add` in a child process, and the parent's handle."""

import contextlib
import gc
import logging
import os
import pickle
import select
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from duobayes.core.data.columns.id_parts import IdColumns
from duobayes.core.errors import DuobayesError, UnavailableError
from duobayes.core.learn.plan import Plan
from duobayes.core.memory import retain_freed_memory
from duobayes.core.names import find_name

if TYPE_CHECKING:
    from duobayes.core.data.files.data_source import Source
    from duobayes.core.data.ingestion import IngestedBatch, ReturningIdPolicy

_log = logging.getLogger(__name__)


class HolderSpec(NamedTuple):
    directory: Path
    batches: Mapping[str, "Source"]
    id_column: IdColumns
    plan: Plan
    returning: "ReturningIdPolicy"
    column_settings: Mapping[str, Mapping[str, Any]]


class BatchStoredReply(NamedTuple):
    """The daemon's `address`, and the `columns`, `notes` and `ids_digest` of the stored batch."""

    address: str
    columns: Sequence[str]
    notes: Sequence[str]
    ids_digest: bytes

    @staticmethod
    def from_ingested_batch(
        address: str, ingested: "IngestedBatch", plan: Plan
    ) -> "BatchStoredReply":
        from duobayes.core.mpc.psi.set_equality import hash_sorted_ids

        columns = [*ingested.codebooks, *ingested.unusable_columns, *ingested.ignored_columns]
        return BatchStoredReply(
            address,
            columns,
            ingested.list_warnings(plan.structure == "noisy") + ingested.id_warnings,
            hash_sorted_ids(ingested.ids) if len(ingested.ids) else b"",
        )


class SimulatedHolder:
    """`start_daemon` stores the first batch, and each call of `add_next_batch` the next one."""

    def __init__(self, lock_descriptor: int) -> None:
        self.columns: list[str] = []
        program = f"import {__name__} as holder; holder.{run_holder_process.__name__}()"
        command, pipe = [sys.executable, "-P", "-c", program], subprocess.PIPE
        # In a new session the child gets no SIGINT from the terminal; the parent handles cleanup.
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, start_new_session=True, pass_fds=[lock_descriptor]
        )

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process:
            pass

    def start_daemon(self, spec: HolderSpec) -> None:
        self.directory = spec.directory
        _send_message(spec, self._process.stdin)

    def add_next_batch(self) -> None:
        _send_message(None, self._process.stdin)

    def wait_until_stored(self) -> str:
        """Block until the current batch is stored, and return the daemon's address."""
        assert self._process.stdout is not None
        try:
            reply: DuobayesError | BatchStoredReply = pickle.load(self._process.stdout)
        except EOFError:
            raise UnavailableError(
                f"the daemon of {self.directory.name} stopped; try again"
            ) from None
        if isinstance(reply, DuobayesError):
            raise reply
        self.columns += reply.columns
        self.ids_digest = reply.ids_digest
        for note in reply.notes:
            _log.warning("%s: %s", self.directory.name, note)
        return reply.address


def run_holder_process() -> None:
    # As in the CLI: imports and the search allocate many small objects and almost no cycles.
    gc.set_threshold(100_000)
    retain_freed_memory()
    # The driver reports every failure but an internal one, whose details only this log has.
    logging.basicConfig(level=logging.ERROR)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        try:
            for reply in _serve_batches(pickle.load(sys.stdin.buffer)):
                _send_message(reply, sys.stdout.buffer)
                pickle.load(sys.stdin.buffer)
        except DuobayesError as error:
            _send_message(error, sys.stdout.buffer)


def _exit_with_parent() -> None:
    """Exit when stdin closes, even mid-read: the directory is removed only after holders exit."""
    poller = select.poll()
    poller.register(sys.stdin, select.POLLHUP)
    poller.poll()
    os._exit(0)


def _serve_batches(spec: HolderSpec) -> Iterator[BatchStoredReply]:
    # Only the child needs these, and the parent should start it without waiting for them.
    from duobayes.core.data.batch_reader import BatchReader
    from duobayes.core.data.columns.settings import parse_settings
    from duobayes.party.commands.add_batch import add_batch
    from duobayes.party.commands.init_holder import init_holder
    from duobayes.party.config.policy import Policy
    from duobayes.party.server.daemon import Daemon

    directory, batches, id_column, plan, returning, column_settings = spec
    requested_columns, ((_, source), *remaining_batches) = plan.variables or None, batches.items()
    parsed_settings = parse_settings(column_settings)
    exact_only = plan.structure == "exact"
    if exact_only and plan.parameters == "noisy":
        # A real holder declares its states first. Here they are those that `local` would find.
        reader = BatchReader(id_column, requested_columns, column_settings, returning)
        for batch_source in batches.values():
            reader.read_batch(batch_source)
        declared_settings = {
            column: encoding.declaration for column, encoding in reader.encodings.items()
        }
        parsed_settings = {
            c: parsed_settings[c] for c in parsed_settings if not find_name(c, declared_settings)
        } | declared_settings
    policy = Policy.create_permissive()
    init_arguments = directory, directory.name, source, id_column, "127.0.0.1:0"
    first_batch = init_holder(
        *init_arguments,
        offer=None,
        policy=policy,
        settings=parsed_settings,
        requested_columns=requested_columns,
        exact_only=exact_only,
    ).ingested
    with Daemon(directory) as daemon:
        yield BatchStoredReply.from_ingested_batch(daemon.address, first_batch, plan)
        del first_batch  # A run reads the records from the store.
        add_to_holder = partial(
            add_batch,
            directory,
            accept=True,
            returning=returning,
            force=True,
            new_columns=requested_columns,
            exact_only=exact_only,
        )
        for name, source in remaining_batches:
            yield BatchStoredReply.from_ingested_batch(
                daemon.address, add_to_holder(source, name).ingested, plan
            )


def _send_message(message: HolderSpec | BatchStoredReply | DuobayesError | None, pipe: Any) -> None:
    with contextlib.suppress(BrokenPipeError):
        pickle.dump(message, pipe)
        pipe.flush()
