"""Fault injection: a process is killed or paused, or a link fails, at a random point of a run,
and a command is killed, interrupted or hits a full disk while it modifies a site directory.
"""

import collections
import contextlib
import itertools
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from duobayes import Result
from support.command_faults import LEARNING_COMMANDS, MUTATING_COMMANDS, CommandFaultHarness
from support.fault_injection import FAULTS as COMMAND_FAULTS
from support.marks import mark_slow, mark_slow_except
from support.operations import (
    CHAIN_PARENTS,
    ORDER,
    TERMINAL_EVENTS,
    build_patched_command,
    learn_chain_in_plaintext,
    make_chain_sites,
    reset_initial_batch,
    verify_logged_results,
    wait_until,
)
from support.relay import Relay
from support.sites import COMMAND, HOLDERS

LINKS = [("driver", "alice"), ("driver", "bob"), ("alice", "bob")]
FAULTS = [
    *itertools.product(["kill", "pause"], [*HOLDERS, "driver"]),
    *itertools.product(["reset_connections", "drop_traffic"], LINKS),
]
DETECTION_TIMEOUT_SECONDS = 60


class TrialOutcome(NamedTuple):
    fault: str
    status: str
    seconds: float


class RunFaultHarness:
    """Three processes with a relay on each link. Faults are timed by the relayed chunk count."""

    def __init__(self, root, command, stack):
        self.temporary_directory = root / "temporary"
        self.temporary_directory.mkdir(parents=True)
        self.command = ["env", f"TMPDIR={self.temporary_directory}", *command]
        self.on_traffic, self.run_counter = lambda: None, itertools.count()
        self.sites = make_chain_sites(root, processes=True)
        self.sites.command = self.command
        stack.enter_context(self.sites)
        self.relays = {
            link: stack.enter_context(Relay(on_data=lambda: self.on_traffic())) for link in LINKS
        }
        stack.callback(lambda: self.driver.kill())
        self.counts = learn_chain_in_plaintext(self.sites, parameters="exact").counts
        self.configure_relays()
        self.run_without_fault()

    def configure_relays(self):
        for (caller, holder), relay in self.relays.items():
            relay.restore_traffic()
            relay.target = self.sites.addresses[holder]
            self.sites.trust_site(
                caller, holder, "party" if caller == "driver" else "peer", relay.address
            )

    def launch_driver(self):
        self.output_directory = self.sites.root / f"out-{next(self.run_counter)}"
        search_options = ["--order", ",".join(ORDER), "--max-parents", "2", "--parameters", "exact"]
        learn_arguments = [
            "learn",
            self.sites.root / "driver",
            "--study",
            "study",
            "--out",
            self.output_directory,
        ]
        self.driver = subprocess.Popen(
            [*self.command, *learn_arguments, *search_options],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def check_result(self):
        result = Result.from_json((self.output_directory / "result.json").read_text())
        assert result.parents == CHAIN_PARENTS
        assert all((result.counts[name] == self.counts[name]).all() for name in ORDER)

    def run_without_fault(self):
        chunk_counter = itertools.count()
        self.on_traffic = lambda: next(chunk_counter)
        self.launch_driver()
        assert (self.driver.communicate(timeout=120)[1], self.driver.returncode) == ("", 0)
        self.check_result()
        self.chunk_count = getattr(self, "chunk_count", next(chunk_counter))

    def run_trial(self, kind, target, traffic_fraction):
        reset_initial_batch(self.sites)
        chunk_counter, injection_times = itertools.count(), []

        def inject_fault_at_chunk():
            if next(chunk_counter) == int(traffic_fraction * self.chunk_count):
                injection_times.append(time.monotonic())
                self.inject_fault(kind, target)

        self.on_traffic = inject_fault_at_chunk
        self.launch_driver()
        wait_until(lambda: injection_times or self.driver.poll() is not None, 120)
        if not injection_times:
            self.on_traffic = lambda: None
            self.driver.communicate()
            return self.run_trial(kind, target, traffic_fraction * 0.9)

        if target != "driver":
            self.driver.wait(DETECTION_TIMEOUT_SECONDS)
        unaffected_holders = [name for name in HOLDERS if name != target]
        wait_until(lambda: all(map(self.is_idle, unaffected_holders)), DETECTION_TIMEOUT_SECONDS)
        seconds = time.monotonic() - injection_times[0]
        assert seconds < DETECTION_TIMEOUT_SECONDS
        if kind == "pause":
            self.get_process(target).send_signal(signal.SIGCONT)
        status = self.classify_outcome(
            target, self.driver.communicate(timeout=DETECTION_TIMEOUT_SECONDS)[1]
        )

        for name in HOLDERS:
            if (kind, target) == ("kill", name):
                self.sites.stop_daemon(name)
                self.sites.start_daemon(name)
            assert self.sites.daemons[name].poll() is None
            assert "Traceback" not in (self.sites.root / f"{name}.log").read_text()
        self.configure_relays()
        self.run_without_fault()
        verify_logged_results(self.sites)
        assert not any(self.temporary_directory.iterdir())
        return TrialOutcome(kind, status, seconds)

    def get_process(self, name):
        return self.driver if name == "driver" else self.sites.daemons[name]

    def inject_fault(self, kind, target):
        if kind in ("kill", "pause"):
            self.get_process(target).send_signal(
                signal.SIGKILL if kind == "kill" else signal.SIGSTOP
            )
        else:
            getattr(self.relays[target], kind)()

    def is_idle(self, name):
        """Return whether every run that the daemon `name` accepted since its start has ended."""
        active_runs = set()
        for entry in self.sites.read_audit_log(name):
            if entry.event == "serve":
                active_runs.clear()
            elif entry.event == "request":
                active_runs.add(entry.run)
            elif entry.event in TERMINAL_EVENTS:
                active_runs.discard(entry.run)
        return not active_runs

    def classify_outcome(self, target, stderr):
        if self.driver.returncode == -signal.SIGKILL:
            if (self.output_directory / "result.json").exists():
                self.check_result()
            return "driver killed"
        if self.driver.returncode == 0:
            self.check_result()
            return "correct result"
        assert self.driver.returncode == 4, stderr
        assert stderr.startswith("error: ") and stderr.count("\n") == 1, stderr
        assert not self.output_directory.exists()
        if target in HOLDERS:
            # Before the link is up, the peer's connect timeout expires before the keepalive.
            assert f"to {target} " in stderr or f"{target} did not connect" in stderr, stderr
        return "named error"


def run_trials(root, command, trials, worker_count):
    def run_worker(worker_index):
        with contextlib.ExitStack() as stack:
            harness = RunFaultHarness(root / str(worker_index), command, stack)
            return [harness.run_trial(*trial) for trial in trials[worker_index::worker_count]]

    with ThreadPoolExecutor(worker_count) as pool:
        return [
            outcome
            for outcomes in pool.map(run_worker, range(worker_count))
            for outcome in outcomes
        ]


TRIALS_OF_EACH_KIND = [
    ("pause", "bob", 0.5),
    ("drop_traffic", ("alice", "bob"), 0.7),
    ("kill", "bob", 0.4),
    ("pause", "driver", 0.6),
    ("reset_connections", ("driver", "alice"), 0.3),
    ("kill", "driver", 0.5),
]


@pytest.mark.parametrize(
    ("trials", "expected_statuses"),
    [
        (TRIALS_OF_EACH_KIND[1:2], {"named error": 1}),
        mark_slow(TRIALS_OF_EACH_KIND, {"named error": 5, "driver killed": 1}),
    ],
)
def test_each_fault_kind_ends_run_with_specific_error(tmp_path, trials, expected_statuses):
    command = build_patched_command(KEEPALIVE_SECONDS=0.5)
    outcomes = run_trials(tmp_path, command, trials, worker_count=min(2, len(trials)))
    assert collections.Counter(outcome.status for outcome in outcomes) == expected_statuses


@pytest.fixture(scope="module")
def command_harness(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield CommandFaultHarness(tmp_path_factory.mktemp("commands") / "sites", stack)


@pytest.mark.parametrize("command", mark_slow_except(MUTATING_COMMANDS, ["add", "erase"]))
def test_killed_command_is_atomic_and_audit_log_is_consistent(command_harness, command):
    last_point = command_harness.count_fault_points(command) - 1
    statuses = {
        command_harness.run_trial(command, "kill", last_point * n // 4)[0] for n in range(5)
    }
    assert statuses == {"applied", "not applied"}


@pytest.mark.parametrize("command", mark_slow_except(LEARNING_COMMANDS, ["learn"]))
def test_killed_run_writes_no_result_and_can_be_repeated(command_harness, command):
    assert (
        command_harness.run_trial(
            command, "kill", command_harness.count_fault_points(command) // 3
        )[0]
        == "no result"
    )


@pytest.mark.slow
def test_commands_recover_from_850_injected_faults(command_harness):
    """Inject a kill at every fault point of every change, and other faults at random points."""
    rng, statuses = random.Random(1000), collections.Counter()
    trials = [
        (c, "kill", point)
        for c in MUTATING_COMMANDS
        for point in range(command_harness.count_fault_points(c))
    ]
    for command, fault, _ in itertools.product(LEARNING_COMMANDS, COMMAND_FAULTS, range(15)):
        trials.append((command, fault, rng.randrange(command_harness.count_fault_points(command))))
    other_trials = [
        (c, fault, point) for c, _, point in trials for fault in ("interrupt", "full disk")
    ]
    trials += rng.sample(
        [trial for trial in other_trials if trial[0] in MUTATING_COMMANDS], 850 - len(trials)
    )
    for command, fault, point in trials:
        status, reached_point_count = command_harness.run_trial(command, fault, point)
        while reached_point_count <= point:  # The point count varies with the progress reports.
            status, reached_point_count = command_harness.run_trial(
                command, fault, point := reached_point_count - 1
            )
        statuses[command, fault, status] += 1
    for (command, fault, status), count in sorted(statuses.items()):
        print(f"{fault} during {command}: {count} × {status}")
    assert {
        (c, "kill", status) for c in MUTATING_COMMANDS for status in ("applied", "not applied")
    } <= statuses.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "count"),
    [(COMMAND, len(FAULTS)), (build_patched_command(KEEPALIVE_SECONDS=1), 150 - len(FAULTS))],
    ids=["default keepalive", "short keepalive"],
)
def test_runs_recover_from_150_injected_faults(tmp_path, command, count):
    """The default keepalive detects a silent fault in a minute, so most trials shorten it."""
    rng = random.Random(count)
    trials = [(*FAULTS[index % len(FAULTS)], rng.random()) for index in range(count)]
    rng.shuffle(trials)
    outcomes = run_trials(tmp_path, command, trials, worker_count=6)
    for (fault, status), group in itertools.groupby(sorted(outcomes), lambda entry: entry[:2]):
        seconds = [outcome.seconds for outcome in group]
        print(f"{fault}: {len(seconds)} × {status}, within {max(seconds):.1f} s")
    assert sum(outcome.status == "correct result" for outcome in outcomes) < 0.3 * count
