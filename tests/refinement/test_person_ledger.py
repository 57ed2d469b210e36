"""No sequence of commands lets anyone's privacy loss at a holder exceed the default budget.

The ledger here is kept per person, from the records that each mechanism used and the noise that it
drew. It does not read the holder's accounts. Bob only mirrors the names of Alice's batches.
"""

import copy
import itertools
import random
import re
import shutil
import threading
from collections import Counter
from dataclasses import dataclass, field

import pytest
from privacy.checks import assert_no_leak, expect_leak

from duobayes import InputError, RefusedError
from duobayes.core.data.columns import private_codebook
from duobayes.core.learn import release
from duobayes.core.learn.disclosure import Disclosure
from duobayes.core.learn.privacy.budget import convert_epsilon_to_rho
from duobayes.party.commands import lineage
from duobayes.party.config.policy import Policy
from duobayes.party.store import ledger, receipts
from duobayes.party.store.holder_store import Store
from support.commands import (
    BINARY_STATES,
    DECLARED_SETTINGS,
    learn_noisy_arcs,
    run_in_process,
    set_id_column,
)
from support.interceptors import intercept_connections
from support.marks import mark_slow
from support.noise import seed_noise
from support.sites import Sites, write_table

BUDGET_RHO = convert_epsilon_to_rho(Policy().epsilon_budget)
SIZE_BUDGET_FRACTION, EVIDENCE_BUDGET_FRACTION = 0.02, 0.1
GROUP_SIZE, GROUP_COUNT = 60, 6
ID_COLUMNS = ["id", "id:text", "number"]


def list_people(groups):
    return [GROUP_SIZE * group + index for group in groups for index in range(GROUP_SIZE)]


@dataclass
class DirectoryState:
    """What a backup of Alice's directory has. `codebooks` has (key, people, ρ) of each one."""

    people_by_batch: dict = field(default_factory=dict)
    forgotten: set = field(default_factory=set)
    codebooks: list = field(default_factory=list)
    id_column: str = "id"


class Scenario:
    """Applies commands at Alice. One that she rejects is a valid step, and changes nothing."""

    def __init__(self, root, monkeypatch):
        self.root, self.alice, self.history = root, root / "alice", []
        self.spent_rho = Counter()
        self._state, self._backup = DirectoryState(), None
        self._bob_batches, self._bob_id_column = {"initial": set(list_people([0]))}, "id"
        self._seen_people, self._exposed_codebooks = set(list_people([0])), set()
        self._codebook_rhos, self._size_rhos, self._strangers = [], [], itertools.count(1000)
        seed_noise(monkeypatch)
        self._record_mechanisms(monkeypatch)
        files = (self._write_file(column, list_people([0]), ["id"]) for column in "ab")
        self.sites = Sites(root, *files, policy=Policy(), settings=DECLARED_SETTINGS)
        self.sites.set_policy("bob", epsilon_budget=10**6, runs_per_batch=10**6)
        self._read_stored_people()

    def _record_mechanisms(self, monkeypatch):
        thread_state = threading.local()
        select_encoding, add_noise = private_codebook.select_encoding, release.add_gaussian_noise

        def mark_thread(context, start, driver, link):
            thread_state.holder = context.config.name
            return driver, link

        def record_codebook(name, cells, row_count, rho, delta):
            self._codebook_rhos.append(rho)
            return select_encoding(name, cells, row_count, rho, delta)

        def record_size_noise(shares, sigma, holder_count):
            if thread_state.holder == "alice":
                self._size_rhos.append(1 / (2 * sigma**2))
            return add_noise(shares, sigma, holder_count)

        intercept_connections(monkeypatch, mark_thread)
        monkeypatch.setattr(private_codebook, "select_encoding", record_codebook)
        monkeypatch.setattr(release, "add_gaussian_noise", record_size_noise)

    def _write_file(self, column_names, people, id_names=("id", "number")):
        """Both ID columns have the person's index, in different IDs."""
        columns = {name: [f"{name}-{person:05}" for person in people] for name in id_names}
        columns |= {name: [BINARY_STATES[person % 2] for person in people] for name in column_names}
        return write_table(self.root / f"{''.join(column_names)}.csv", columns)

    def _run_command(self, command, *arguments):
        process = run_in_process(command, self.alice, *arguments, check=False)
        assert process.returncode in (0, 2), process.stderr
        self.history.append((command, *map(str, arguments), process.stderr[:80]))
        self._read_stored_people()
        return process.returncode == 0

    def _read_stored_people(self):
        """A forgotten batch keeps the people that it had."""
        with Store(self.alice) as store:
            batches = store.list_batches()
            self._state.forgotten = {batch.name for batch in batches if batch.forgotten}
            self._state.people_by_batch = {
                batch.name: self._state.people_by_batch[batch.name]
                if batch.forgotten
                else {int(re.sub(rb"\D", b"", i)) for i in store.read_ids(batch.uid).tolist()}
                for batch in batches
            }

    def list_batches(self):
        return list(self._state.people_by_batch)

    def add_batch(self, name, groups, *options, new_column=None):
        """Add or replace the batch `name`. `--other-people` is stated whenever that is true."""
        people, column_names = list_people(groups), ["a", *filter(None, [new_column])]
        options += ("--replace", "--force") * (name in self.list_batches())
        options += ("--other-people",) * self._seen_people.isdisjoint(people)
        options += ("--offer", new_column) * bool(new_column)
        self._codebook_rhos.clear()
        path = self._write_file(column_names, people)
        self.history.append(("groups", groups))
        if self._run_command("add", path, "--batch", name, "--accept", *options):
            self._seen_people.update(people)
            if name in self.list_batches() and self._codebook_rhos:
                codebook = len(self.history), self._state.people_by_batch[name]
                self._state.codebooks.append((*codebook, sum(self._codebook_rhos)))

    def erase_people(self, people):
        self._run_command("erase", "--ids", self._write_file([], people), "--yes")

    def drop_batch(self, name):
        self._run_command("drop", "--batch", name, "--yes")

    def forget_batch(self, name):
        self._run_command("forget", "--batch", name, "--yes")

    def edit_id_column(self, id_column):
        self.history.append(("id_column", id_column))
        self._state.id_column = id_column
        set_id_column(self.alice, id_column)

    def reread_batches(self):
        for name, people in self._state.people_by_batch.items():
            if name not in self._state.forgotten:
                groups = sorted({person // GROUP_SIZE for person in people})
                self.add_batch(name, groups or [0], "--returning", "new")

    def back_up_directory(self):
        self.history.append(("backup",))
        shutil.rmtree(self.root / "backup", ignore_errors=True)
        shutil.copytree(self.alice, self.root / "backup")
        self._backup = copy.deepcopy(self._state)

    def restore_directory(self):
        if self._backup:
            self.history.append(("restore",))
            self.sites.stop_daemon("alice")
            shutil.rmtree(self.alice)
            shutil.copytree(self.root / "backup", self.alice)
            self.sites.start_daemon("alice")
            self._state = copy.deepcopy(self._backup)

    def _mirror_batches(self):
        """Give Bob the same batches. He has each person once, so he asks for no extra noise."""
        bob, state = self.root / "bob", self._state
        if is_edited := state.id_column != self._bob_id_column:
            set_id_column(bob, state.id_column)
        for name, people in list(self._bob_batches.items()):
            if is_edited or state.people_by_batch.get(name) != people:
                run_in_process("drop", bob, "--batch", name, "--yes")
                del self._bob_batches[name]
        for name, people in state.people_by_batch.items():
            if name not in self._bob_batches:
                new_people = people.difference(*self._bob_batches.values())
                path = self._write_file("b", [*new_people, next(self._strangers)])
                options = "--batch", name, "--accept", "--offer", "b"
                if run_in_process("add", bob, path, *options, check=False).returncode:
                    path = self._write_file("b", [next(self._strangers)])
                    run_in_process("add", bob, path, *options)
                self._bob_batches[name] = people
        self._bob_id_column = state.id_column

    def request_run(self, epsilon, dry_run=False):
        """Request a run, and again after `recover` if Alice asks for that. Return its success."""
        self._mirror_batches()
        self._size_rhos.clear()
        result, message = None, ""
        try:
            result = learn_noisy_arcs(self.sites, epsilon=epsilon, dry_run=dry_run)
        except (InputError, RefusedError) as error:
            message = str(error)
        self.history.append(("dry run" if dry_run else "run", epsilon, message[:80]))
        if "its configuration or data has a problem" not in message:
            self._charge_codebooks()
        if self._size_rhos:
            self._charge_run(result)
        self._check_budgets()
        if "duobayes recover" in message:
            assert self._run_command("recover", "--yes")
            return self.request_run(epsilon)
        return bool(result)

    def _charge_codebooks(self):
        """The numbers of states are in every manifest, so a request exposes each codebook."""
        for key, people, rho in self._state.codebooks:
            if key not in self._exposed_codebooks:
                self._exposed_codebooks.add(key)
                self.spent_rho.update(dict.fromkeys(people, rho))

    def _charge_run(self, result):
        """By group privacy, a person with k records in the run loses k² times a record's ρ."""
        (record_rho,), people_by_batch = self._size_rhos, self._state.people_by_batch
        batch_names = people_by_batch.keys() - self._state.forgotten
        if result:
            has_evidence = Disclosure.NOISY_EVIDENCE in result.disclosed
            record_rho /= SIZE_BUDGET_FRACTION
            record_rho *= 1 if has_evidence else 1 - EVIDENCE_BUDGET_FRACTION
            batch_names = [batch.name for batch in result.batches]
        record_counts = Counter(person for name in batch_names for person in people_by_batch[name])
        self.spent_rho.update({p: count**2 * record_rho for p, count in record_counts.items()})

    def _check_budgets(self):
        for person, rho in self.spent_rho.most_common(1):
            steps = "\n".join(map(str, self.history))
            assert_no_leak(
                rho <= BUDGET_RHO * (1 + 1e-9),
                f"person {person} has lost rho {rho:.4f} of {BUDGET_RHO:.4f}, after:\n{steps}",
            )

    def spend_remaining_budget(self):
        for epsilon in (5, 3, 2, 1):
            while self.request_run(epsilon):
                pass


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    scenario = Scenario(tmp_path, monkeypatch)
    with scenario.sites:
        yield scenario


def apply_random_step(scenario, source, step_index):
    stored_name = source.choice(scenario.list_batches() or ["initial"])
    groups = sorted(source.sample(range(GROUP_COUNT), source.randint(1, 2)))
    options = source.choice(
        [(), (), ("--readmit",), ("--returning", "new"), ("--returning", "skip")]
    )
    new_column = f"c{step_index}" if source.random() < 0.3 else None

    def edit_and_replace():
        scenario.edit_id_column(source.choice(ID_COLUMNS))
        if source.random() < 0.5:
            scenario.reread_batches()
        else:
            scenario.add_batch(stored_name, groups)

    def add_batch(name):
        scenario.add_batch(name, groups, *options, new_column=new_column)

    steps = [
        (6, lambda: scenario.request_run(source.choice([3, 5, 5]))),
        (4, lambda: add_batch(f"batch {step_index}")),
        (3, lambda: add_batch(stored_name)),
        (3, lambda: scenario.drop_batch(stored_name)),
        (2, lambda: scenario.forget_batch(stored_name)),
        (2, lambda: scenario.erase_people(list_people(groups)[:: source.choice([1, 7])])),
        (2, edit_and_replace),
        (1, scenario.back_up_directory),
        (2, scenario.restore_directory),
    ]
    weights, actions = zip(*steps, strict=True)
    source.choices(actions, weights)[0]()
    if not scenario.list_batches():
        add_batch(f"batch {step_index}")


@pytest.mark.parametrize(
    ("seed", "step_count"), [(0, 12), *(mark_slow(n, 10 + n) for n in range(1, 31))]
)
def test_no_person_exceeds_budget_in_random_sequence(scenario, seed, step_count):
    source = random.Random(seed)
    scenario.back_up_directory()
    for step_index in range(step_count):
        apply_random_step(scenario, source, step_index)
    scenario.reread_batches()
    scenario.request_run(5)
    # Batches whose budget is spent would shield the others.
    while len(scenario.list_batches()) > 1:
        scenario.drop_batch(scenario.list_batches()[0])
        scenario.request_run(5)
    scenario.spend_remaining_budget()
    assert scenario.spent_rho


def replace_batch(scenario):
    scenario.add_batch("initial", [0, 1])


def restore_backup(scenario):
    scenario.restore_directory()


def move_people_under_other_ids(scenario):
    scenario.add_batch("later", [1])
    scenario.edit_id_column("id:text")
    scenario.add_batch("later", [0, 1])
    scenario.drop_batch("initial")


@pytest.mark.parametrize(
    ("reset_budget", "owner", "name", "replacement"),
    [
        (replace_batch, ledger, "inherit_charges", lambda *_: None),
        mark_slow(restore_backup, receipts.Receipts, "check_receipt", lambda *_: None),
        mark_slow(move_people_under_other_ids, lineage, "_has_comparable_ids", lambda *_: True),
    ],
    ids=["replace", "restore", "id_column"],
)
def test_reset_of_budget_is_detected(scenario, monkeypatch, reset_budget, owner, name, replacement):
    monkeypatch.setattr(owner, name, replacement)
    scenario.back_up_directory()
    assert scenario.request_run(5)
    reset_budget(scenario)
    with expect_leak("has lost rho"):
        scenario.request_run(5)


@pytest.mark.slow
def test_codebook_that_only_a_dry_run_exposed_is_charged_after_a_restore(scenario):
    """The backup lacks the codebook, and no run has followed its selection."""
    scenario.back_up_directory()
    scenario.add_batch("initial", [0], new_column="c")
    scenario.request_run(2, dry_run=True)
    scenario.restore_directory()
    scenario.spend_remaining_budget()


@pytest.mark.slow
def test_codebook_selected_before_recovery_is_not_exposed_beyond_the_budget(scenario):
    """The restored ledger pays for a codebook, although the real budget is spent."""
    scenario.back_up_directory()
    scenario.spend_remaining_budget()
    scenario.restore_directory()
    scenario.add_batch("initial", [0], new_column="c")
    scenario.request_run(2)
