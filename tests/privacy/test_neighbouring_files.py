"""Bob's raw files differ in one record. Alice and the driver must not see which file he has."""

import dataclasses
import functools
from typing import NamedTuple

import pytest
from privacy.checks import expect_leak
from privacy.observations import (
    check_indistinguishable,
    find_constant_tokens,
    observe_noisy_run,
    observe_offer,
)

from duobayes.party.commands import add_batch, init_holder
from duobayes.party.config.policy import Policy
from duobayes.party.run import holder_context
from duobayes.party.store import holder_store
from support.commands import format_id, run_in_process
from support.marks import mark_slow, mark_slow_except
from support.noise import seed_noise
from support.sites import Sites, write_table

ROW_COUNT = 900
PLAN = {
    "order": ["outcome", "age", "ward", "hiv", "creatinine", "dose"],
    "max_parents": 1,
    "parameters": "noisy",
}
# The cells of Bob's first record. Without a change, its ID is one that Alice lacks.
CHANGES = {
    "none": {},
    "moved number": {"age": 79},
    "unique label": {"hiv": "positive"},
    "only empty cell": {"ward": ""},
    "stray text": {"creatinine": "<5"},
    "stray decimal comma": {"creatinine": "1,5"},
    "other spelling": {"dose": "100.00"},
    "other ID": {"id": format_id(0)},
    "whole record": {
        **{"id": format_id(0), "age": 79, "hiv": "positive", "ward": ""},
        **{"creatinine": "1,5", "dose": "100.00"},
    },
}
CELL_CHANGES = [name for name in CHANGES if name not in ("none", "other ID")]


class History(NamedTuple):
    """Stopped `sites`, and what was observed of them so far."""

    sites: Sites
    observations: list


def write_bob_file(path, change):
    """Each quartile of the ages is the last of 15 equal values, so one record can move it."""
    rows = range(ROW_COUNT)
    columns = {
        "id": ["stranger", *map(format_id, rows[1:])],
        "age": [20 + row % 60 for row in rows],
        "ward": [("east", "west")[row % 60 < 30] for row in rows],
        "hiv": ["negative"] * ROW_COUNT,
        "creatinine": [f"{1.001 + row % 41 / 10:.3f}" for row in rows],
        "dose": [("100.0", "200.0")[row % 2] for row in rows],
    }
    for name, cell in CHANGES[change].items():
        columns[name][0] = cell
    return write_table(path, columns)


def create_history(root, change, with_run=True):
    outcomes = [("mild", "severe")[row % 60 < 30] for row in range(ROW_COUNT)]
    root.mkdir(exist_ok=True)
    files = (
        write_table(root / "a.csv", {"outcome": outcomes}, map(format_id, range(ROW_COUNT))),
        write_bob_file(root / "b.csv", change),
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        seed_noise(monkeypatch)
        sites = Sites(root, *files, policy=Policy(parameters=("noisy",)))
    with sites:
        observations = observe_offer(sites)
        return History(sites, observations + (observe_noisy_run(sites, **PLAN) if with_run else []))


@pytest.fixture(scope="module")
def get_history(tmp_path_factory):
    """Return the history of a change. Another `repetition` has the same files and new keys."""

    @functools.cache
    def get_history(change, repetition=0):
        return create_history(tmp_path_factory.mktemp("sites"), change)

    return get_history


def check_neighbours(baseline, repeated_baseline, neighbour):
    constant_tokens = find_constant_tokens(baseline.observations, repeated_baseline.observations)
    check_indistinguishable(baseline.observations, neighbour.observations, constant_tokens)


@pytest.mark.parametrize("change", mark_slow_except(list(CHANGES)[1:], ["whole record"]))
def test_neighbouring_files_are_indistinguishable(get_history, change):
    check_neighbours(get_history("none"), get_history("none", 1), get_history(change))


@pytest.mark.parametrize("change", mark_slow_except(CELL_CHANGES, ["unique label"]))
def test_offering_exact_codebook_is_detected(tmp_path, monkeypatch, change):
    original = init_holder.ingest_table

    def ingest_with_exact_view_only(*arguments):
        ingested = original(*arguments)
        private = dataclasses.replace(
            ingested.private, batch=ingested.batch, encodings=ingested.encodings
        )
        return dataclasses.replace(ingested, private=private)

    monkeypatch.setattr(init_holder, "ingest_table", ingest_with_exact_view_only)
    # These changes leave the numbers of states, so only a run's labels and counts show them.
    with_run = change in ("moved number", "stray decimal comma")
    first, second = (create_history(tmp_path / name, name, with_run) for name in ("none", change))
    with expect_leak("noisy run" if with_run else "description"):
        check_indistinguishable(first.observations, second.observations)


@pytest.mark.slow
def test_offer_with_digest_of_ids_is_detected(tmp_path, monkeypatch):
    original = holder_context._describe_batch

    def describe_with_digest(store, batch, *arguments):
        descriptor = original(store, batch, *arguments)
        return dataclasses.replace(descriptor, overlaps=[batch.ids_digest])

    monkeypatch.setattr(holder_context, "_describe_batch", describe_with_digest)
    histories = [
        create_history(tmp_path / str(index), change, with_run=False)
        for index, change in enumerate(["none", "none", "other ID"])
    ]
    with expect_leak("description.*token"):
        check_neighbours(*histories)


def erase_person(sites, person_id=None):
    path = write_table(sites.root / "erased.csv", {}, [person_id or format_id(0)])
    return run_in_process("erase", sites.root / "bob", "--ids", path, "--yes")


def replace_batch(sites, change="whole record"):
    path = write_bob_file(sites.root / "b.csv", change)
    return run_in_process(
        "add", sites.root / "bob", path, "--batch", "initial", "--replace", "--accept"
    )


def erase_person_and_replace_batch(sites):
    erase_person(sites)
    replace_batch(sites, "other ID")


def continue_history(root, history, run_command, with_run=False):
    with history.sites.copy_to(root) as sites:
        run_command(sites)
        observations = history.observations + observe_offer(sites)
        return observations + (observe_noisy_run(sites, refine=True) if with_run else [])


@pytest.mark.parametrize(
    "run_command",
    [erase_person, mark_slow(replace_batch), mark_slow(erase_person_and_replace_batch)],
)
def test_command_looks_the_same_with_and_without_the_person(tmp_path, get_history, run_command):
    """Only the second file has the person. It is also the file that replaces both."""
    first, second = (
        continue_history(tmp_path / name, get_history(name), run_command, with_run=True)
        for name in ("none", "whole record")
    )
    check_indistinguishable(first, second)


def check_commands(root, history, *commands):
    """Compare what follows each of two `commands` on copies of the same directories."""
    observations = (
        continue_history(root / str(index), history, command)
        for index, command in enumerate(commands)
    )
    check_indistinguishable(*observations)


@pytest.fixture(scope="module")
def history_without_run(tmp_path_factory):
    return create_history(tmp_path_factory.mktemp("sites"), "none", with_run=False)


def check_erasure(root, history):
    erase_held_person = functools.partial(erase_person, person_id=format_id(7))
    check_commands(root, history, erase_held_person, erase_person)


def check_replacement(root, history):
    check_commands(
        root,
        history,
        functools.partial(replace_batch, change="none"),
        functools.partial(replace_batch, change="other ID"),
    )


def test_erasing_held_and_absent_id_look_the_same(tmp_path, history_without_run):
    check_erasure(tmp_path, history_without_run)


def test_replacing_with_and_without_a_change_look_the_same(tmp_path, history_without_run):
    check_replacement(tmp_path, history_without_run)


def test_row_count_that_shows_an_erasure_is_detected(tmp_path, history_without_run, monkeypatch):
    original = holder_store.private_view.renew_private_view

    def renew_without_padding(database, batch, records, unread_columns):
        batch = dataclasses.replace(batch, row_count=records.row_count)
        return original(database, batch, records, unread_columns)

    monkeypatch.setattr(holder_store.private_view, "renew_private_view", renew_without_padding)
    with expect_leak("description.*899"):
        check_erasure(tmp_path, history_without_run)


@pytest.mark.slow
def test_version_that_shows_an_erasure_is_detected(tmp_path, history_without_run, monkeypatch):
    original = holder_store.Store.erase_rows
    monkeypatch.setattr(
        holder_store.Store, "erase_rows", lambda store, masks: masks and original(store, masks)
    )
    with expect_leak("noisy dry run.*uid"):
        check_erasure(tmp_path, history_without_run)


def test_version_that_shows_a_changed_cell_is_detected(tmp_path, history_without_run, monkeypatch):
    def find_duplicate(addition, ingested):
        return addition.name if addition._has_same_records(ingested) else None

    monkeypatch.setattr(add_batch._Addition, "find_duplicate", find_duplicate)
    with expect_leak("noisy dry run.*uid"):
        check_replacement(tmp_path, history_without_run)
