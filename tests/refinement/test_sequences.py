"""Model-based test: after any sequence of batch operations, a run equals `local` on the remaining
records, or fails with an error that a model of the two holders predicts.
"""

import collections
import copy
import itertools
import random
import shutil
from dataclasses import dataclass, field

import numpy as np
import pytest

import duobayes
from duobayes import InputError
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch, erase_people, forget_batch
from duobayes.party.commands.status import get_holder_status
from duobayes.party.store.holder_store import Store
from support.holders import read_all_bytes
from support.marks import mark_slow
from support.sites import HOLDERS, Sites, write_table

ORDER = ["a", "b", "c", "d"]
COLUMNS = {"alice": "ac", "bob": "bd"}
# Rare labels sort before, between and after the common labels, as text and as numbers.
COMMON_LABELS = {"a": ["k", "r"], "b": ["k", "r"], "c": ["3", "20"], "d": ["k", "r"]}
RARE_LABELS = {
    c: ["-77", "7.77", "100.77777"] if c == "c" else ["b-rare", "n-rare", "z-rare"] for c in ORDER
}
ALL_TABLES_SETTINGS = {"order": ORDER, "require": [(p, "d") for p in "abc"], "parameters": "exact"}


@dataclass
class HolderBatch:
    """`complete_peer_versions` holds each (peer version, run) that stored shares of every table."""

    version: int
    records: dict
    forgotten: bool = False
    complete_peer_versions: set = field(default_factory=set)
    superseded: "HolderBatch | None" = None


class HolderPairModel:
    def __init__(self, root, seed):
        self.root, self.rng, self.counter = root, random.Random(seed), itertools.count()
        self.equal_ids, self.event_counts = seed % 2 == 0, collections.Counter()
        self.plan = {"missing": self.rng.choice(["skip", "state"]), "score": "bdeu"}
        self.plan |= {"order": ORDER} if seed % 4 < 2 else {}
        first = self.generate_records(self.generate_ids())
        self.holder_batches = {
            holder: {"initial": self.make_holder_batch(first[holder])} for holder in HOLDERS
        }
        files = [self.write_records(first[holder], COLUMNS[holder]) for holder in HOLDERS]
        self.sites, self.backups = Sites(root / "sites", *files), []

    def generate_ids(self):
        batch_index = next(self.counter)
        return [f"person-{batch_index}-{row:03}" for row in range(self.rng.randrange(40, 80))]

    def generate_records(self, people):
        """Return each holder's records. A column may lack a common label, or have rare ones."""
        rng, rows = self.rng, {person: {} for person in people}
        values = {person: rng.randrange(2) for person in people}
        for column in ORDER:
            common_labels = rng.choice(
                [COMMON_LABELS[column]] * 3 + [COMMON_LABELS[column][1:] * 2]
            )
            for person in people:
                values[person] ^= rng.random() < 0.15
                rows[person][column] = common_labels[values[person]]
            for label in rng.sample([*RARE_LABELS[column], ""], rng.randrange(3)):
                for person in rng.sample(people, 6 if label == "" else rng.choice([1, 4])):
                    rows[person][column] = label
        return {
            holder: {
                person: tuple(rows[person][column] for column in COLUMNS[holder])
                for person in people
                if self.equal_ids or rng.random() < 0.85
            }
            for holder in HOLDERS
        }

    def make_holder_batch(self, records):
        return HolderBatch(next(self.counter), records)

    def write_records(self, records, columns):
        cells = {c: [row[n] for row in records.values()] for n, c in enumerate(columns)}
        path = write_table(self.root / f"{next(self.counter)}.csv", cells, list(records))
        # A first row of rare labels looks like a second row of the header.
        return duobayes.DataSource(path, odd_rows="keep")

    def get_holder_directory(self, holder):
        return self.sites.root / holder

    def store_batch(self, holder, name, records):
        old_batch = self.holder_batches[holder].get(name)
        file = self.write_records(records, COLUMNS[holder])
        add_batch(
            self.get_holder_directory(holder),
            file,
            name,
            accept=True,
            force=True,
            readmit=True,
            replace=old_batch is not None,
        )
        new_batch = self.make_holder_batch(records)
        if old_batch and (
            identical_batches := [
                h for h in (old_batch, old_batch.superseded) if h and h.records == records
            ]
        ):
            new_batch.version, new_batch.complete_peer_versions = (
                identical_batches[0].version,
                identical_batches[0].complete_peer_versions,
            )
            self.event_counts["brought back"] += bool(new_batch.complete_peer_versions)
            if identical_batches[0] is old_batch:
                new_batch.superseded = old_batch.superseded
        elif old_batch:
            new_batch.superseded = (
                old_batch if old_batch.complete_peer_versions else old_batch.superseded
            )
        self.holder_batches[holder][name] = new_batch

    def choose_batch(self):
        """Return a random batch name, and one or both of the holders that have it."""
        name = self.rng.choice(sorted({*self.holder_batches["alice"], *self.holder_batches["bob"]}))
        holders = [holder for holder in HOLDERS if name in self.holder_batches[holder]]
        return name, self.rng.sample(holders, self.rng.randint(1, len(holders)))

    # Operations

    def apply_add(self):
        name, records = f"batch-{next(self.counter)}", self.generate_records(self.generate_ids())
        for holder in HOLDERS:
            self.store_batch(holder, name, records[holder])

    def apply_replace(self):
        name, holders = self.choose_batch()
        for holder in holders:
            people = list(self.holder_batches[holder][name].records)
            self.store_batch(holder, name, self.generate_records(people)[holder])

    def apply_renumber(self):
        """A new label in the first batch renumbers a later one, which a run has counted."""
        self.apply_refine()
        self.apply_add()
        self.apply_refine()
        holder = self.rng.choice(HOLDERS)
        name, holder_batch = next(iter(self.holder_batches[holder].items()))
        person, (_, cell) = next(iter(holder_batch.records.items()))
        self.store_batch(
            holder, name, holder_batch.records | {person: (f"a-{next(self.counter)}", cell)}
        )
        self.apply_refine()

    def apply_revert(self):
        name, holders = self.choose_batch()
        for holder in holders:
            holder_batch = self.holder_batches[holder][name]
            self.store_batch(holder, name, (holder_batch.superseded or holder_batch).records)

    def apply_drop(self, name=None):
        name = name or self.choose_batch()[0]
        if any(list(holder_batches) == [name] for holder_batches in self.holder_batches.values()):
            self.apply_add()
        for holder in HOLDERS:
            if self.holder_batches[holder].pop(name, None):
                drop_batch(self.get_holder_directory(holder), name, confirmed=True)

    def apply_erase(self):
        name, holders = self.choose_batch()
        records = self.holder_batches[holders[0]][name].records
        rare_label_ids = [
            person for person, row in records.items() if any(len(cell) > 2 for cell in row)
        ]
        people = {*rare_label_ids[: self.rng.randrange(8)], self.rng.choice(list(records))}
        for holder in holders:
            file = self.write_records(dict.fromkeys(people, ()), "")
            report = erase_people(self.get_holder_directory(holder), file, confirmed=True)
            holder_batches = self.holder_batches[holder]
            assert report.forgotten == [
                name for name in holder_batches if holder_batches[name].forgotten
            ]
            for name, holder_batch in holder_batches.items():
                holder_batch.superseded = None
                if not holder_batch.forgotten and people & holder_batch.records.keys():
                    remaining_records = {
                        p: row for p, row in holder_batch.records.items() if p not in people
                    }
                    holder_batches[name] = self.make_holder_batch(remaining_records)
            directory_bytes = read_all_bytes(self.get_holder_directory(holder))
            assert not [person for person in people if person.encode() in directory_bytes]

    def apply_forget(self):
        if self.run_study(
            self.sites.driver.learn, "every table", {**self.plan, **ALL_TABLES_SETTINGS}
        ):
            for name, own in self.holder_batches["alice"].items():
                peer = self.holder_batches["bob"][name]
                if not (own.forgotten or peer.forgotten):
                    own.complete_peer_versions.add((peer.version, run := next(self.counter)))
                    peer.complete_peer_versions.add((own.version, run))
            name, holders = self.choose_batch()
            for holder in holders:
                forget_batch(self.get_holder_directory(holder), name, confirmed=True)
                self.holder_batches[holder][name].forgotten = True

    def apply_backup(self):
        for holder in HOLDERS:
            backup_directory = shutil.copytree(
                self.get_holder_directory(holder), self.root / str(next(self.counter))
            )
            self.backups.append(
                (holder, backup_directory, copy.deepcopy(self.holder_batches[holder]))
            )

    def apply_restore(self):
        holder, backup_directory, holder_batches = self.rng.choice(self.backups[-4:])
        shutil.copytree(backup_directory, self.get_holder_directory(holder), dirs_exist_ok=True)
        self.holder_batches[holder] = copy.deepcopy(holder_batches)

    def apply_refine(self):
        plan = {**self.plan, "matching": self.rng.choice(["hidden", "hidden", "open"])}
        while not self.run_study(
            self.sites.driver.refine, "study", {**plan, "parameters": "exact"}
        ):
            self.repair_batch(self.find_unusable_batches()[0])

    def repair_batch(self, name):
        """As the error advises, drop the batch `name` or add it at the holder that lacks it."""
        missing_holders = [holder for holder in HOLDERS if name not in self.holder_batches[holder]]
        if not missing_holders or self.rng.random() < 0.3:
            return self.apply_drop(name)
        (holder_batch,) = (
            holder_batches[name]
            for holder_batches in self.holder_batches.values()
            if name in holder_batches
        )
        return self.store_batch(
            *missing_holders,
            name,
            self.generate_records(list(holder_batch.records))[missing_holders[0]],
        )

    # Invariants

    def find_unusable_batches(self):
        """Return batches that only one holder has, or that may lack forgotten statistics."""
        alice, bob = self.holder_batches.values()
        return sorted(alice.keys() ^ bob.keys()) or [
            name
            for name in alice
            if alice[name].forgotten or bob[name].forgotten
            if not any(
                version == bob[name].version
                and (alice[name].version, run) in bob[name].complete_peer_versions
                for version, run in alice[name].complete_peer_versions
            )
        ]

    def run_study(self, request, study, plan):
        try:
            result = request(study, **plan)
        except InputError as error:
            assert any(f"batch {name!r}" in str(error) for name in self.find_unusable_batches()), (
                error
            )
            self.event_counts["refused"] += 1
            return False
        for holder_batch in itertools.chain(
            *(holder_batches.values() for holder_batches in self.holder_batches.values())
        ):
            holder_batch.superseded = None
        if any("has no statistics for" in warning for warning in result.warnings):
            assert self.find_unusable_batches()
            return False
        self.compare_with_plaintext(result, plan)
        return not self.find_unusable_batches()

    def compare_with_plaintext(self, result, plan):
        alice, bob = self.holder_batches.values()
        files, has_equal_ids = [], list(alice) == list(bob)
        for name, holder_batch in alice.items():
            own, peer = holder_batch.records, bob[name].records
            files.append(
                self.write_records({p: own[p] + peer[p] for p in own if p in peer}, "acbd")
            )
            has_equal_ids &= own.keys() == peer.keys()
        # Rows that only one holder has also contribute states.
        declared = (
            {} if has_equal_ids else {c: {"states": s} for c, s in self.compute_states().items()}
        )
        expected = duobayes.local(files, id="id", column_settings=declared, **plan)
        assert (result.parents, result.moves) == (expected.parents, expected.moves)
        assert result.states == expected.states
        np.testing.assert_equal(result.counts, expected.counts)
        self.event_counts["compared"] += 1
        self.event_counts["with forgotten batches"] += any(
            batch.forgotten for batch in result.batches
        )
        with (
            Store(self.get_holder_directory("alice")) as alice_store,
            Store(self.get_holder_directory("bob")) as bob_store,
        ):
            self.event_counts["with moved states"] += any(
                tag.confirmed and tag.revision < batch.revision
                for store in (alice_store, bob_store)
                for batch in store.list_batches()
                for tag in store.list_statistics_tags(batch.uid)
            )

    def compute_states(self):
        states = {}
        for holder, holder_batches in self.holder_batches.items():
            files = [
                self.write_records(holder_batch.records, COLUMNS[holder])
                for holder_batch in holder_batches.values()
            ]
            states |= duobayes.local(files, id="id", missing="state", max_parents=0).states
        return states

    def check_directories(self):
        states = self.compute_states()
        for holder, columns in COLUMNS.items():
            status, directory_bytes = (
                get_holder_status(self.get_holder_directory(holder)),
                read_all_bytes(self.get_holder_directory(holder)),
            )
            assert {c: status["columns"][c]["states"] for c in columns} == {
                c: len(states[c]) for c in columns
            }
            removed_labels = {r for c in columns for r in RARE_LABELS[c]} - {
                s for c in columns for s in states[c]
            }
            assert not [
                label for label in removed_labels if f'"{label}"'.encode() in directory_bytes
            ]
            assert not [
                label for label in removed_labels if f"'{label}'".encode() in directory_bytes
            ]


OPERATION_WEIGHTS = {"add": 3, "replace": 3, "revert": 2, "drop": 2, "erase": 3, "forget": 3}
OPERATION_WEIGHTS |= {"backup": 1, "restore": 1, "refine": 7}


def run_sequence(root, seed, step_count):
    """Run `step_count` random operations, including each operation at least once."""
    model = HolderPairModel(root, seed)
    with model.sites:
        assert model.run_study(
            model.sites.driver.learn, "study", {**model.plan, "parameters": "exact"}
        )
        model.apply_add()
        model.apply_backup()
        operations = [*OPERATION_WEIGHTS, "renumber"]
        operations += model.rng.choices(
            [*OPERATION_WEIGHTS], OPERATION_WEIGHTS.values(), k=step_count - len(operations) - 1
        )
        model.rng.shuffle(operations)
        for operation in [*operations, "refine"]:
            print(operation)
            getattr(model, f"apply_{operation}")()
            model.check_directories()
    return model.event_counts


@pytest.mark.parametrize("seed", [0, mark_slow(3)])
def test_short_operation_sequence_matches_model(tmp_path, seed):
    assert run_sequence(tmp_path, seed, step_count=12)["with moved states"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 112))
def test_long_operation_sequence_matches_model(tmp_path, monkeypatch, seed):
    if seed % 3 == 0:
        monkeypatch.setattr("duobayes.party.run.share_cache.MAX_UNSAVED_BYTES", 3000)
        monkeypatch.setattr("duobayes.party.run.share_cache.MAX_LOADED_BYTES", 3000)
        monkeypatch.setattr("duobayes.party.run.batch_provider.MOMENT_CACHE_BYTES", 6000)
    event_counts = run_sequence(tmp_path, seed, step_count=60)
    print(dict(event_counts))
    assert event_counts["compared"] >= 10 and event_counts["with moved states"]
