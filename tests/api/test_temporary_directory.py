"""A simulation's temporary directory, with its records and keys, is removed on any exit."""

import glob
import os
import shutil
import signal
import subprocess

import pytest

from duobayes.temporary_directory import create_temporary_directory
from support.holders import write_people
from support.marks import mark_slow
from support.operations import wait_until
from support.sites import COMMAND

LONG_RUN = "simulate --alice a.csv --bob b.csv --id id --scalar-product paillier --out p"
RUNNING_MARKER = "*/driver/trust.json"


def glob_paths(directory, pattern):
    return glob.glob(pattern, root_dir=directory)  # noqa: PTH207 (Path.glob races with deletion)


@pytest.fixture
def scratch_directory(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_people(
            tmp_path / f"{name}.csv", range(5000), **{f"{name}{n}": range(n) for n in range(2, 9)}
        )
    return tmp_path / "scratch"


def start_command(scratch_directory, command, marker_pattern):
    process = subprocess.Popen(
        [*COMMAND, *command.split()],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    wait_until(
        lambda: glob_paths(scratch_directory, marker_pattern) or process.poll() is not None,
        interval_seconds=0.005,
    )
    assert process.poll() is None
    return process


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, mark_slow(signal.SIGHUP)])
def test_signal_handler_removes_temporary_directory_before_exit(scratch_directory, signal_number):
    process = start_command(scratch_directory, LONG_RUN, RUNNING_MARKER)
    process.send_signal(signal_number)
    assert process.wait() == 130 and not list(scratch_directory.iterdir())


@pytest.mark.parametrize(
    ("command", "marker_pattern"),
    [
        (LONG_RUN, "*/*/private-key.pem"),
        (LONG_RUN, "*/*/store.sqlite"),
        (LONG_RUN, RUNNING_MARKER),
        ("demo", "*/alice.csv"),
    ],
)
def test_temporary_files_are_removed_after_sigkill(scratch_directory, command, marker_pattern):
    process = start_command(scratch_directory, command, marker_pattern)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    wait_until(lambda: not glob_paths(scratch_directory, "*/*"))


@pytest.mark.skipif(not shutil.which("pgrep"), reason="pgrep is absent")
def test_next_run_removes_stale_directory_of_killed_process_tree(scratch_directory):
    process = start_command(scratch_directory, LONG_RUN, RUNNING_MARKER)
    pgrep_result = subprocess.run(
        ["pgrep", "-P", str(process.pid)], capture_output=True, check=True
    )
    for pid in (*map(int, pgrep_result.stdout.split()), process.pid):
        os.kill(pid, signal.SIGSTOP)
    for pid in (*map(int, pgrep_result.stdout.split()), process.pid):
        os.kill(pid, signal.SIGKILL)
    process.wait()
    assert any(scratch_directory.glob("*/*/store.sqlite"))
    (scratch_directory / "duobayes-mine").mkdir()
    (scratch_directory / "duobayes-mine" / "notes").touch()

    def list_entries_after_cleanup():
        with create_temporary_directory():
            pass
        return [path.name for path in scratch_directory.iterdir()]

    # The killed processes may release the directory's lock with a delay.
    wait_until(lambda: list_entries_after_cleanup() == ["duobayes-mine"])


def test_cleanup_skips_temporary_directory_in_use(scratch_directory):
    with create_temporary_directory() as (first, _):
        (first / "records").touch()
        with create_temporary_directory():
            assert (first / "records").exists()
    assert not list(scratch_directory.iterdir())
