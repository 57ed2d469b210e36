"""Crash recovery and concurrency of `init`."""

import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from duobayes.core.errors import InputError
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import load_identity
from duobayes.core.site.site_directory import SITE_METADATA_FILE, init_driver
from duobayes.party.commands.init_holder import init_holder
from duobayes.party.commands.status import get_holder_status
from support.holders import write_people

# For each index on stdin, forks a child that is killed at that fsync, and prints its exit code.
KILL_AT_FSYNC_SCRIPT = f"""
import itertools, os, sys
from pathlib import Path
from duobayes.party.commands.init_holder import init_holder
for line in sys.stdin:
    if not (child := os.fork()):
        writes, fatal = itertools.count(), int(line)
        os.fsync = lambda _: next(writes) == fatal and os.kill(os.getpid(), {signal.SIGKILL:d})
        init_holder(Path(sys.argv[1], str(fatal)), "alice", sys.argv[2], "id", "h:1", None)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_init_can_be_repeated_after_a_kill_at_any_write(tmp_path):
    data = write_people(tmp_path / "a.csv", range(60), x="ab")
    command, pipe = (
        [sys.executable, "-P", "-c", KILL_AT_FSYNC_SCRIPT, tmp_path, data],
        subprocess.PIPE,
    )
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        for write_index in itertools.count():
            print(write_index, file=process.stdin, flush=True)
            assert int(process.stdout.readline()) == -signal.SIGKILL
            if ((directory := tmp_path / str(write_index)) / SITE_METADATA_FILE).exists():
                break
            init_holder(directory, "alice", data, "id", "h:1", None)
            assert get_holder_status(directory)["batches"][0]["rows"] == 60
            assert [entry.event for entry in AuditLog(directory).read_entries()] == ["init", "add"]
            assert len(list(directory.iterdir())) == 6
    assert write_index >= 8


def test_init_removes_only_files_of_an_unfinished_init(tmp_path):
    first = init_driver(tmp_path, "dora")
    (tmp_path / SITE_METADATA_FILE).unlink()
    with pytest.raises(InputError, match="not an empty directory"):
        init_driver(tmp_path, "dora")
    for name in ("folder.json.unfinished", "patients.csv"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="not an empty directory"):
        init_driver(tmp_path, "dora")
    assert load_identity(tmp_path).certificate == first.certificate


def test_exactly_one_of_concurrent_inits_succeeds(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(init_driver, tmp_path / "site", "dora") for _ in range(4)]
    (site,) = (
        future.result() for future in futures if not isinstance(future.exception(), InputError)
    )
    assert load_identity(site.directory).certificate == site.certificate
