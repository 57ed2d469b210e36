"""Budget usage is tracked per person: no operation on batches resets it."""

import pytest

from duobayes import InputError, RefusedError
from duobayes.core.learn.batch_descriptor import compute_max_records_per_person
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch, forget_batch
from duobayes.party.config.policy import Policy
from duobayes.party.run.holder_context import HolderContext
from duobayes.party.store.holder_store import Store
from support.holders import (
    COLUMNS,
    DECLARED_SETTINGS,
    add_statistics,
    charge_batches,
    make_holder,
    write_people,
)

POLICY = Policy(epsilon_budget=2)


@pytest.fixture
def holder_directory(tmp_path):
    return make_holder(tmp_path, settings=DECLARED_SETTINGS)


def add_records(holder_directory, name, id_numbers, **options):
    add_batch(
        holder_directory,
        write_people(holder_directory.parent / "new.csv", id_numbers, **COLUMNS),
        name,
        accept=True,
        **options,
    )


def try_charge(holder_directory, name):
    """Charge a run at ε = 2 to the batch `name` alone, and return whether it was allowed."""
    with Store(holder_directory) as store:
        try:
            charge_batches(store, [name], "run", 2, POLICY)
        except RefusedError as refusal:
            assert refusal.rule == "epsilon_budget"
            return False
    return True


def drop_named_batch(holder_directory, name="initial"):
    drop_batch(holder_directory, name, confirmed=True)


def forget_initial_batch(holder_directory):
    add_statistics(holder_directory)
    forget_batch(holder_directory, "initial", confirmed=True)


def drop_two_batches(holder_directory):
    drop_named_batch(holder_directory)
    add_records(holder_directory, "between", range(500, 600), other_people=True)
    drop_named_batch(holder_directory, "between")


@pytest.mark.parametrize(
    ("prepare_batches", "name", "id_numbers", "options"),
    [
        (drop_named_batch, "initial", range(120), {}),
        (drop_named_batch, "renamed", range(121), {}),
        (drop_named_batch, "renamed", range(120), {"other_people": True}),
        (drop_two_batches, "renamed", range(121), {}),
        (forget_initial_batch, "later", range(121), {}),
        (None, "initial", range(121), {"replace": True}),
        (None, "later", range(119, 200), {"returning": "new"}),
        (None, "later", range(119, 200), {"returning": "new", "other_people": True}),
    ],
)
def test_batch_changes_never_reset_budget(
    holder_directory, prepare_batches, name, id_numbers, options
):
    assert try_charge(holder_directory, "initial")
    if prepare_batches:
        prepare_batches(holder_directory)
    add_records(holder_directory, name, id_numbers, **options)
    assert not try_charge(holder_directory, name)


@pytest.mark.parametrize("prepare_batches", [None, drop_named_batch, forget_initial_batch])
def test_disjoint_people_have_separate_budget(holder_directory, prepare_batches):
    assert try_charge(holder_directory, "initial")
    if prepare_batches:
        prepare_batches(holder_directory)
    add_records(holder_directory, "later", range(200, 300), other_people=bool(prepare_batches))
    assert try_charge(holder_directory, "later")


def test_other_people_option_is_rejected_if_false_and_audited_if_true(holder_directory):
    with pytest.raises(InputError, match=r"1 of the IDs .* not other people"):
        add_records(holder_directory, "initial", range(119, 240), replace=True, other_people=True)
    add_records(holder_directory, "initial", range(120, 240), replace=True, other_people=True)
    assert '"other_people":true' in (holder_directory / "audit.jsonl").read_text().splitlines()[-1]


@pytest.mark.parametrize(("first", "second"), [("initial", "later"), ("later", "initial")])
def test_possibly_overlapping_batches_share_budget_usage(holder_directory, first, second):
    add_records(holder_directory, "later", range(100, 200), returning="new")
    assert try_charge(holder_directory, first)
    assert not try_charge(holder_directory, second)


def test_max_records_per_person_depends_only_on_add_options(holder_directory):
    def get_max_records_per_person():
        return compute_max_records_per_person(
            HolderContext(holder_directory).describe_offer(for_peer="bob")
        )

    add_records(holder_directory, "second", range(200, 300))
    assert get_max_records_per_person() == 1
    forget_initial_batch(holder_directory)
    for start in (300, 400):
        add_records(holder_directory, f"from {start}", range(start, start + 100))
        assert get_max_records_per_person() == 2
    drop_named_batch(holder_directory)
    assert get_max_records_per_person() == 1
    add_records(holder_directory, "strangers", range(900, 1000), returning="new")
    assert get_max_records_per_person() == 4
