"""Fault injection into a command, at one of the fault points where it writes or blocks."""

import contextlib
import io
import os
import resource
import signal
import sqlite3
import sys
import tempfile

from duobayes.cli.main import main
from support.fork_server import FORK_CONTEXT

_FAULT_POINT_FUNCTIONS = {
    "fsync",
    "replace",
    "rename",
    "unlink",
    "mkdir",
    "rmdir",
    "chmod",
    "flush",
    "fork_exec",
}
_FAULT_POINT_MODULES = {"posix", "_io", "_posixsubprocess"}
_TIMEOUT_SECONDS = 120

FAULTS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "interrupt": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "full disk": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
}


def run_with_fault(arguments, temporary_directory, fault=None, point=-1):
    """Inject `fault` at index `point`; return the exit code and the fault point count."""
    point_count = FORK_CONTEXT.RawValue("i", 0)
    process = FORK_CONTEXT.Process(
        target=_run_child,
        args=([*map(str, arguments)], str(temporary_directory), fault, point, point_count),
    )
    process.start()
    process.join(_TIMEOUT_SECONDS)
    timed_out = process.is_alive()
    process.kill()
    assert not timed_out, f"{arguments} hangs after {fault} at {point}"
    return process.exitcode, point_count.value


def _run_child(arguments, temporary_directory, fault, point, point_count):
    os.environ["TMPDIR"] = tempfile.tempdir = temporary_directory
    connection_states = {}

    def is_fault_point(function):
        owner = getattr(function, "__self__", None)
        if isinstance(owner, sqlite3.Connection):
            # After each statement that changes a row, and after each commit.
            state = owner.total_changes, owner.total_changes and owner.in_transaction
            previous_state = connection_states.get(id(owner), (0, 0))
            if is_new := state[0] != previous_state[0] or (previous_state[1] and not state[1]):
                connection_states[id(owner)] = state
            return is_new
        module_name = getattr(owner, "__name__", type(owner).__module__)
        name = function.__name__
        return (name in _FAULT_POINT_FUNCTIONS and module_name in _FAULT_POINT_MODULES) or (
            name,
            module_name,
        ) == ("get", "_queue")

    def on_profile_event(_, event, function):
        if event == "c_call" and is_fault_point(function):
            point_count.value += 1
            if point_count.value == point + 1:
                FAULTS[fault]()

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        sys.setprofile(on_profile_event)
        try:
            exit_code = main(arguments)
        finally:
            sys.setprofile(None)
    sys.exit(exit_code)
