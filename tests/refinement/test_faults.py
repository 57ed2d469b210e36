"""After a kill, a full disk or a restore, the next run is correct or names the missing data."""

import contextlib
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest

from duobayes import InputError, UnavailableError
from duobayes.cli.formatting.reports import format_forget_report
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.messages import Decide, Finish
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import forget_batch
from duobayes.party.store.holder_store import Store
from support import crashing_daemon
from support.interceptors import DriverInterceptor, intercept_connections
from support.marks import mark_slow, mark_slow_except
from support.operations import get_last_run_id, wait_for_terminal_entry
from support.refinement import (
    ORDER,
    add_batch_files,
    assert_same_result,
    forget_at_holders,
    learn_in_plaintext,
    sample_table,
)
from support.sites import HOLDERS

K2_SETTINGS = {"order": ORDER, "parameters": "exact"}
ONE_PARENT_SETTINGS = {**K2_SETTINGS, "max_parents": 1}
CRASH_POINTS = [("before", "save_statistics"), ("after", "save_statistics")]
CRASH_POINTS += [("before", "confirm_statistics"), ("after", "confirm_statistics")]


def get_peer_name(holder):
    return HOLDERS[1 - HOLDERS.index(holder)]


@contextlib.contextmanager
def run_crashing_daemon(sites, holder, timing="before", method="forget_batch"):
    """Run `holder` in a subprocess that crashes at `timing` of `method`; by default, never."""
    sites.stop_daemon(holder)
    command = [sys.executable, "-P", crashing_daemon.__file__, sites.root / holder, timing, method]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            address = process.stdout.readline().decode().strip()
            sites.trust_site("driver", holder, "party", address)
            sites.trust_site(get_peer_name(holder), holder, "peer", address)
            yield process
        finally:
            process.kill()
    sites.start_daemon(holder)
    sites.trust_site(get_peer_name(holder), holder, "peer", sites.addresses[holder])


class Backup:
    def __init__(self, sites, holder, label):
        self._store_path = sites.root / holder / "store.sqlite"
        self._backup_path = shutil.copy(self._store_path, sites.root / f"{holder}-{label}.sqlite")

    def restore_store(self):
        shutil.copy(self._backup_path, self._store_path)


@pytest.mark.parametrize("case", mark_slow_except(range(8), [3]))
def test_refine_recovers_from_kill_while_saving_statistics(
    sites, old_batch, new_batch, multiplied_row_counts, case
):
    (timing, method), holder = CRASH_POINTS[case // 2], HOLDERS[case % 2]
    sites.driver.learn("study", **K2_SETTINGS)
    forget_at_holders(sites, "initial", ["alice"])
    add_batch_files(sites, "new", new_batch)
    with run_crashing_daemon(sites, holder, timing, method) as process:
        with pytest.raises(UnavailableError):
            sites.driver.refine("study")
        assert process.wait() == -9
    if (timing, method) != ("after", "confirm_statistics"):
        with pytest.raises(InputError, match="confirmed"):
            forget_at_holders(sites, "new", [holder])

    multiplied_row_counts.clear()
    result = sites.driver.refine("study")
    assert_same_result(result, learn_in_plaintext(old_batch, new_batch, **K2_SETTINGS))
    assert len(result.runs) == 2
    if method == "confirm_statistics":
        assert not multiplied_row_counts, "both had saved, so nothing needs counting again"
    forget_at_holders(sites, "new")
    assert_same_result(sites.driver.learn("again", **K2_SETTINGS), result)
    for name in HOLDERS:
        assert AuditLog(sites.root / name).verify_chain().entry_count


def test_forget_is_refused_until_interrupted_run_is_repeated(sites, old_batch):
    sites.driver.learn("study", **ONE_PARENT_SETTINGS)
    with (
        run_crashing_daemon(sites, "bob", "before", "confirm_statistics"),
        pytest.raises(UnavailableError),
    ):
        sites.driver.refine("study", max_parents=3)
    with pytest.raises(InputError, match="cut short"):
        forget_at_holders(sites, "initial", ["bob"])
    sites.driver.refine("study", max_parents=3)
    forget_at_holders(sites, "initial", ["bob"])
    assert_same_result(
        sites.driver.learn("again", **K2_SETTINGS), learn_in_plaintext(old_batch, **K2_SETTINGS)
    )


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("holder", [mark_slow("alice"), "bob"])
def test_refine_recovers_from_full_disk(sites, old_batch, new_batch, holder):
    sites.driver.learn("study", **K2_SETTINGS)
    forget_at_holders(sites, "initial")
    add_batch_files(sites, "new", new_batch)
    with run_crashing_daemon(sites, holder) as process:
        hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)[1]

        def set_file_size_limit(size):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, hard_limit))

        # Writes past the limit fail: first the audit log's, then the journal's, then the store's.
        for stage, size in [
            (s, n) for s in ("connecting", "searching") for n in (0, 30_000, 99_000)
        ]:
            with pytest.raises(UnavailableError, match=f"{holder} reports"):
                sites.driver.refine(
                    "study",
                    progress=lambda progress, s=stage, n=size: (
                        progress.stage == s and set_file_size_limit(n)
                    ),
                )
            set_file_size_limit(hard_limit)
        assert_same_result(
            sites.driver.refine("study"), learn_in_plaintext(old_batch, new_batch, **K2_SETTINGS)
        )
    assert AuditLog(sites.root / holder).verify_chain().entry_count
    forget_at_holders(sites, "new")


@pytest.mark.parametrize("holder", [mark_slow("alice"), "bob"])
def test_backup_without_latest_batch_fails_until_batch_is_readded(
    sites, old_batch, new_batch, holder
):
    sites.driver.learn("study", **K2_SETTINGS)
    backup = Backup(sites, holder, "learned")
    add_batch_files(sites, "new", new_batch)
    expected = sites.driver.refine("study")
    backup.restore_store()
    with pytest.raises(InputError, match=f"only {get_peer_name(holder)} has the batch 'new'"):
        sites.driver.refine("study")
    add_batch(sites.root / holder, getattr(new_batch, holder), "new")
    assert_same_result(sites.driver.refine("study"), expected)
    assert_same_result(expected, learn_in_plaintext(old_batch, new_batch, **K2_SETTINGS))


@pytest.mark.parametrize("holder", [mark_slow("alice"), "bob"])
def test_backup_without_statistics_of_forgotten_batch_is_rejected(sites, old_batch, holder):
    backups = [Backup(sites, holder, "empty")]
    sites.driver.learn("study", **ONE_PARENT_SETTINGS)
    backups.append(Backup(sites, holder, "shallow"))
    sites.driver.learn("study", **K2_SETTINGS)
    complete = Backup(sites, holder, "complete")
    forget_at_holders(sites, "initial")
    for backup in backups:
        backup.restore_store()
        with pytest.raises(InputError, match=f"'initial' are forgotten, and {holder} lacks"):
            sites.driver.learn("study", **K2_SETTINGS)
    complete.restore_store()
    assert_same_result(
        sites.driver.learn("study", **K2_SETTINGS), learn_in_plaintext(old_batch, **K2_SETTINGS)
    )


def test_unpaired_shares_after_restore_leave_forgotten_batch_usable(sites, old_batch):
    backup = Backup(sites, "bob", "empty")
    sites.driver.learn("deep", **K2_SETTINGS)
    backup.restore_store()
    sites.driver.learn("study", **ONE_PARENT_SETTINGS)
    report = forget_batch(sites.root / "alice", "initial", confirmed=True)
    assert report.unpaired_set_count > 0
    assert "the peer lacks its half" in format_forget_report(report)
    assert_same_result(
        sites.driver.learn("study", **ONE_PARENT_SETTINGS),
        learn_in_plaintext(old_batch, **ONE_PARENT_SETTINGS),
    )


@pytest.mark.slow
def test_refine_without_new_data_recomputes_shares_lost_by_restore(sites, old_batch):
    backup = Backup(sites, "bob", "empty")
    sites.driver.learn("study", **K2_SETTINGS)
    backup.restore_store()
    sites.driver.refine("study")
    forget_at_holders(sites, "initial")
    assert_same_result(
        sites.driver.learn("again", **K2_SETTINGS), learn_in_plaintext(old_batch, **K2_SETTINGS)
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_results_are_correct_after_random_restores(sites, old_batch, write_batch, seed):
    """Whichever runs each store contains, shares from different runs are never combined."""
    random, new_batch = np.random.default_rng(seed), write_batch(sample_table(200, seed=5))
    add_batch_files(sites, "new", new_batch)
    plans = [ONE_PARENT_SETTINGS, K2_SETTINGS, {**K2_SETTINGS, "order": ORDER[::-1]}]
    expected = [learn_in_plaintext(old_batch, new_batch, **plan) for plan in plans]
    backups = [Backup(sites, holder, "empty") for holder in HOLDERS]
    for step in range(8):
        plan_index = random.integers(len(plans))
        assert_same_result(sites.driver.learn("study", **plans[plan_index]), expected[plan_index])
        backups += [Backup(sites, holder, step) for holder in HOLDERS]
        backups[random.integers(len(backups) - 2)].restore_store()
    tags = []
    for holder in HOLDERS:
        with Store(sites.root / holder) as store:
            tags.append(
                {entry.tag for entry in store.list_statistics_tags(store.list_batches()[0].uid)}
            )
    assert tags[0] != tags[1], "the stores never diverged, so this test is vacuous"


@pytest.mark.parametrize("failing_instruction_type", [Decide, Finish])
def test_failed_run_persists_computed_statistics(
    sites, old_batch, monkeypatch, multiplied_row_counts, failing_instruction_type
):
    """The run fails after its first step, which is all the second plan needs, or its last."""

    class FailingDriverTap(DriverInterceptor):
        decided = False

        def receive_instruction(self):
            if (
                isinstance(instruction := super().receive_instruction(), failing_instruction_type)
                and self.decided
            ):
                raise UnavailableError("injected connection failure")
            self.decided = isinstance(instruction, Decide)
            return instruction

    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="injected"):
        intercept_connections(patch, lambda _, __, driver, link: (FailingDriverTap(driver), link))
        sites.driver.learn("study", **K2_SETTINGS)
    for holder in HOLDERS:
        wait_for_terminal_entry(sites, holder, get_last_run_id(sites))
    multiplied_row_counts.clear()
    plan = K2_SETTINGS if failing_instruction_type is Finish else ONE_PARENT_SETTINGS
    assert_same_result(sites.driver.learn("study", **plan), learn_in_plaintext(old_batch, **plan))
    assert not multiplied_row_counts
