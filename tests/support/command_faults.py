"""Fault injection into each command that writes to disk, and checks of its postconditions."""

import contextlib
import itertools
import shutil
import signal

from msgspec.structs import replace

from duobayes import InputError, Result
from duobayes.cli.status import get_site_status
from duobayes.core.files import STAGING_DIRECTORY_GLOB
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.identity import load_identity
from duobayes.core.site.site_directory import SITE_METADATA_FILE, init_driver
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch
from duobayes.party.store.holder_store import Store
from support.fault_injection import run_with_fault
from support.holders import read_all_bytes
from support.operations import (
    CHAIN_PARENTS,
    ORDER,
    ROW_COUNT,
    learn_chain,
    learn_chain_in_plaintext,
    make_chain_sites,
    verify_logged_results,
    wait_until,
    write_chain_table,
)
from support.sites import HOLDERS, write_table
from support.store_updates import dump_store

MUTATING_COMMANDS = (
    "init",
    "trust",
    "untrust",
    "renew",
    "add",
    "replace",
    "forget",
    "drop",
    "erase",
)
MUTATING_COMMANDS += ("approve", "withdraw")
LEARNING_COMMANDS = ("learn", "refine", "simulate")
_STORE_COMMANDS = MUTATING_COMMANDS[4:]
_EXIT_CODES = {
    "kill": {-signal.SIGKILL},
    "interrupt": {128 + signal.SIGINT},
    "full disk": {0, 2, 4},
}
_SEARCH_OPTIONS = ["--order", ",".join(ORDER), "--max-parents", "2", "--parameters", "exact"]


class CommandFaultHarness:
    """A holder with two batches, statistics and a request, and daemons for the runs."""

    def __init__(self, root, stack):
        root.mkdir()
        self.root, self.temporary_directory, self.trial_counter = (
            root,
            root / "temporary",
            itertools.count(),
        )
        self.temporary_directory.mkdir()
        self.sites = sites = stack.enter_context(make_chain_sites(root))
        self.second_batch_files = [
            write_chain_table(root / f"{c}.csv", c, range(ROW_COUNT, 2 * ROW_COUNT))
            for c in ("ac", "bd")
        ]
        self.expected_counts = {
            batch_count: learn_chain_in_plaintext(
                sites, range(batch_count * ROW_COUNT), parameters="exact"
            ).counts
            for batch_count in (1, 2)
        }
        learn_chain(sites)
        sites.set_policy("alice", exact="approved")
        learn_chain(sites, "pending", dry_run=True)
        sites.set_policy("alice", exact="always")
        self.template_directory = shutil.copytree(root / "alice", root / "template")
        add_batch(
            self.template_directory,
            self._write_batch_file("rare", "only-in-rare"),
            "rare",
            accept=True,
        )
        new_certificate_path = init_driver(root / "stranger", "stranger").certificate_path
        new_batch_path, erasure_ids_path = (
            self._write_batch_file("new", "fresh", e="uv"),
            root / "request.csv",
        )
        write_table(erasure_ids_path, {}, ["7", "rare-00"])
        init_options = [
            "--name",
            "alice",
            "--data",
            new_batch_path,
            "--id",
            "id",
            "--listen",
            "127.0.0.1:1",
        ]
        self.command_arguments = {
            "init": ["init", *init_options, "--offer-all"],
            "trust": ["trust", new_certificate_path, "--as", "driver"],
            "untrust": ["untrust", "bob"],
            "renew": ["renew"],
            "add": [
                "add",
                new_batch_path,
                "--batch",
                "new",
                "--accept",
                "--offer",
                "e",
                "--declare-states",
            ],
            "replace": ["add", new_batch_path, "--batch", "rare", "--accept", "--replace"],
            "forget": ["forget", "--batch", "initial", "--yes"],
            "drop": ["drop", "--batch", "rare", "--yes"],
            "erase": ["erase", "--ids", erasure_ids_path, "--yes"],
            "approve": ["approve", "--study", "pending", "--yes"],
            "withdraw": ["approve", "--study", "pending", "--withdraw", "--yes"],
        }
        self.initial_state, self.final_states, self._fault_point_counts = (
            self.snapshot_state(self.template_directory),
            {},
            {},
        )

    def _write_batch_file(self, name, label, **extra_columns):
        """With 600 rows, every trial selects the same private codebooks."""
        columns = {
            "a": [label] + ["label-no"] * 599,
            **{c: v * 300 for c, v in extra_columns.items()},
        }
        return write_table(
            self.root / f"{name}.csv", columns, [f"{name}-{n:02}" for n in range(600)]
        )

    def count_fault_points(self, command):
        if command not in self._fault_point_counts:
            self._fault_point_counts[command] = self.run_trial(command)[1]
        return self._fault_point_counts[command]

    def run_trial(self, command, fault=None, point=-1):
        """Run `command` with `fault` at `point`; return the outcome and the fault point count."""
        directory = self.root / f"trial-{next(self.trial_counter)}"
        trial_function = (
            self._run_mutation_trial if command in MUTATING_COMMANDS else self._run_learning_trial
        )
        outcome = trial_function(command, directory, fault, point)
        wait_until(lambda: not any(self.temporary_directory.iterdir()))
        shutil.rmtree(directory, ignore_errors=True)
        return outcome

    def _run_command(self, arguments, fault=None, point=-1):
        exit_code, point_count = run_with_fault(arguments, self.temporary_directory, fault, point)
        assert exit_code in (_EXIT_CODES[fault] if 0 <= point < point_count else {0}), (
            arguments,
            exit_code,
            point,
        )
        return exit_code, point_count

    def _run_mutation_trial(self, command, directory, fault, point):
        if command != "init":
            shutil.copytree(self.template_directory, directory)
        name, *options = self.command_arguments[command]
        initial_entry_count = len(AuditLog(directory).read_entries())
        exit_code, point_count = self._run_command([name, directory, *options], fault, point)

        def read_new_events():
            return [
                entry.event for entry in AuditLog(directory).read_entries()[initial_entry_count:]
            ]

        events_before_recovery, state = read_new_events(), self.snapshot_state(directory)
        is_applied = state == self.final_states.setdefault(command, state)
        assert is_applied or (
            exit_code and state == (None if command == "init" else self.initial_state)
        )
        if command != "init":
            assert AuditLog(directory).verify_chain().entry_count
            assert (
                command if not is_applied else "change_failed"
            ) not in events_before_recovery + read_new_events()
        if command in _STORE_COMMANDS:
            assert read_new_events().count(command) == is_applied
        if not is_applied:
            self._run_command([name, directory, *options])
            assert (
                self.snapshot_state(directory) == self.final_states[command] != self.initial_state
            )
            assert not [*directory.glob(STAGING_DIRECTORY_GLOB)]
        if command in ("replace", "drop", "erase"):
            assert not any(trace in read_all_bytes(directory) for trace in (b"rare-00", b"only-in"))
        return "applied" if is_applied else "not applied", point_count

    def snapshot_state(self, directory):
        """Return the observable state of `directory`, excluding random values and the time."""
        if not (directory / SITE_METADATA_FILE).exists():
            return None
        status = get_site_status(directory).data
        certificate = load_identity(directory).certificate
        status["certificate"] = certificate == load_identity(self.template_directory).certificate
        assert (directory / "alice.crt").read_bytes() == certificate.pem
        with Store(directory) as store:
            store.verify_integrity()
            approved = [replace(r, approval_time="") for r in store.approvals.list_approved()]
            requests = store.approvals.list_pending(), approved
        for study in status["exact_studies"]:
            del study["expires"]
        return status, (directory / "config.toml").read_text(), dump_store(directory), requests

    def _run_learning_trial(self, command, output_directory, fault, point):
        sites, batch_count = self.sites, 1 + (command == "refine")
        if command == "simulate":
            input_arguments = (
                "--alice",
                self.root / "a.csv",
                "--bob",
                self.root / "b.csv",
                "--id",
                "id",
            )
        else:
            input_arguments = self.root / "driver", "--study", "study"
            self._reset_batches(batch_count)
        exit_code, point_count = self._run_command(
            [command, *input_arguments, "--out", output_directory, *_SEARCH_OPTIONS], fault, point
        )
        has_result = (output_directory / "result.json").exists()
        assert has_result or exit_code
        results = [Result.load(output_directory)] if has_result else []
        if command != "simulate":
            results.append(sites.driver.refine("study", parameters="exact"))
            verify_logged_results(sites)
        for result in results:
            assert result.parents == CHAIN_PARENTS
            assert all(
                (result.counts[name] == self.expected_counts[batch_count][name]).all()
                for name in ORDER
            )
        return "correct result" if has_result else "no result", point_count

    def _reset_batches(self, batch_count):
        """Drop the second batch; if `batch_count` is 2, add it again without statistics."""
        for holder in HOLDERS:
            with contextlib.suppress(InputError):
                drop_batch(self.root / holder, "later", confirmed=True)
        if batch_count == 2:
            self.sites.add_batch("later", *self.second_batch_files)
