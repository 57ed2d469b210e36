"""A temporary directory that is removed however its process terminates.

Every process that may write to it shares one `flock` on it. This file is also the script of the
cleanup process, which acquires the lock and removes the directory, so it imports only the standard
library.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PREFIX, _SUFFIX = "duobayes-", ".throwaway"


class LockedDirectory(NamedTuple):
    """A child process that writes to `directory` must inherit `lock_descriptor`."""

    directory: Path
    lock_descriptor: int


@contextlib.contextmanager
def create_temporary_directory() -> Iterator[LockedDirectory]:
    _remove_stale_directories()
    with contextlib.ExitStack() as stack:
        directory = tempfile.TemporaryDirectory(_SUFFIX, _PREFIX)
        stack.callback(directory.cleanup)
        lock_descriptor = stack.enter_context(_lock_directory(directory.name, fcntl.LOCK_EX))
        # In a new session, the cleanup process receives no signals from the terminal.
        cleanup_process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, directory.name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.enter_context(cleanup_process)
        stack.callback(cleanup_process.kill)
        # Registered again, so that removal starts while the cleanup process can still finish it.
        stack.callback(directory.cleanup)
        yield LockedDirectory(Path(directory.name), lock_descriptor)


def _remove_stale_directories() -> None:
    """Remove unlocked directories that remain after a cleanup process was killed, or a crash."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            # An empty directory may have just been created, and not be locked yet.
            if directory.lstat().st_uid == os.getuid() and any(directory.iterdir()):
                _remove_directory(str(directory), fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_directory(directory: str, lock_operation: int) -> None:
    with _lock_directory(directory, lock_operation):
        shutil.rmtree(directory)


@contextlib.contextmanager
def _lock_directory(directory: str, lock_operation: int) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, lock_operation)
        yield descriptor
    finally:
        os.close(descriptor)


if __name__ == "__main__":
    # A service manager signals all of a command's processes simultaneously.
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    with contextlib.suppress(FileNotFoundError):
        _remove_directory(sys.argv[1], fcntl.LOCK_EX)
