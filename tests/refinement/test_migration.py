"""The migration of formats 1 to 3: private codebooks are added, and exact results stay.

In `format-3-bins`, a has automatic edges, d declared ones, and f has `pool_below`. It has one batch
and one exact study. Never regenerate these fixtures.
"""

import gzip
from contextlib import closing

import numpy as np
import pytest

from duobayes import InputError, RefusedError, Result
from duobayes.core.errors import UnavailableError
from duobayes.core.learn.privacy.budget import CODEBOOK_RHO
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.status import get_holder_status
from duobayes.party.store.database import STORE_FILE, Database
from duobayes.party.store.holder_store import Store
from duobayes.party.store.inspection import find_holder_problems
from support import ROOT
from support.corruption import limit_file_size
from support.holders import edit_config, get_batch_usage
from support.refinement import ORDER
from support.sites import HOLDERS
from support.store_updates import dump_store
from support.stored_directories import approve_and_run, serve_holders, unpack_fixtures

FIXTURES = ROOT / "tests" / "fixtures"
OLD_FORMATS = ["format-1", "format-2", "format-3"]
EXACT_PLAN = {"order": ORDER, "structure": "exact", "parameters": "exact"}


def read_cells(store, batch_name, view):
    """Return the label of each stored cell of a `view` of the batch, by column."""
    batch = store.get_batch_by_name(batch_name, view)
    encodings = store.read_encodings() if view == "exact" else store.read_private_encodings()
    codes = store.read_records(batch.uid, batch.cardinalities).codes
    return {name: np.take(encodings[name].states, codes[name]).tolist() for name in codes}


def get_spent_rho(holder_directory):
    with Store(holder_directory) as store:
        return {b.name: get_batch_usage(store, b.name).rho for b in store.list_batches()}


@pytest.mark.parametrize("format_name", OLD_FORMATS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_private_codebooks_are_selected_from_stored_codes_and_charged_once(
    tmp_path, format_name, holder
):
    directory = unpack_fixtures(FIXTURES / format_name, tmp_path) / holder
    initial_rho = get_spent_rho(directory)
    status = get_holder_status(directory)
    assert get_holder_status(directory) == status
    with Store(directory) as store:
        store.verify_integrity()
        (name,) = (batch.name for batch in store.list_batches() if not batch.forgotten)
        exact_cells, private_cells = (read_cells(store, name, v) for v in ("exact", "private"))
        encodings = store.read_private_encodings()
    assert private_cells.keys() == exact_cells.keys()
    for column, cells in exact_cells.items():
        states = encodings[column].states
        assert states[-1] == "missing" and set(states) <= {*cells, "other", "missing"}
        pooled_state = "other" if "other" in states else "missing"
        assert private_cells[column] == [c if c in states else pooled_state for c in cells]
    assert get_spent_rho(directory)[name] - initial_rho[name] == pytest.approx(CODEBOOK_RHO)


@pytest.mark.parametrize("format_name", ["format-2", "format-3", "format-3-bins"])
def test_migrated_directories_give_the_stored_exact_result(
    tmp_path, format_name, multiplied_row_counts
):
    expected = Result.load(FIXTURES / format_name / "exact")
    with serve_holders(unpack_fixtures(FIXTURES / format_name, tmp_path)) as driver:
        result = approve_and_run(tmp_path, driver.refine, "exact")
    assert len(result.runs) == 2 and not multiplied_row_counts
    assert (result.parents, result.states) == (expected.parents, expected.states)
    assert (result.moves, result.evidence) == (expected.moves, expected.evidence)
    np.testing.assert_equal(result.counts, expected.counts)


def test_codebooks_are_not_selected_until_the_budget_allows_it(tmp_path):
    directory = unpack_fixtures(FIXTURES / "format-3", tmp_path) / "alice"
    edit_config(directory, "epsilon_budget = 2000.0", "epsilon_budget = 5.1")
    initial_rho = get_spent_rho(directory)
    assert not any(c["private_states"] for c in get_holder_status(directory)["columns"].values())
    assert get_spent_rho(directory) == initial_rho
    edit_config(directory, "epsilon_budget = 5.1", "epsilon_budget = 6")
    assert all(c["private_states"] for c in get_holder_status(directory)["columns"].values())


def test_automatic_edges_and_pooling_need_the_file_before_a_noisy_run(
    tmp_path, multiplied_row_counts
):
    fixture_directory = FIXTURES / "format-3-bins"
    unread_columns = {"alice": "a", "bob": "f"}

    def find_offer_problems(holder):
        return [p for p in find_holder_problems(tmp_path / holder) if p.rule == "offer"]

    def dump_exact_view(holder):
        """The ledger is left out, since the new private codebook is charged."""
        snapshot = dump_store(tmp_path / holder, ["exact"])
        with Store(tmp_path / holder) as store:
            usage = get_batch_usage(store, "initial")
            return store.list_batches()[0].uid, [part for part in snapshot if part != usage]

    with serve_holders(unpack_fixtures(fixture_directory, tmp_path)) as driver:
        for holder, column in unread_columns.items():
            with pytest.raises(RefusedError, match=f"^{holder} refused: '{column}' cannot be used"):
                driver.learn("noisy", order=[column, "b", "c"], parameters="none")
            (problem,) = find_offer_problems(holder)
            assert problem.warning and f"no private codes for '{column}'" in problem.message
            assert get_spent_rho(tmp_path / holder) == {"initial": pytest.approx(CODEBOOK_RHO)}
        assert driver.learn("others", order=list("bcde"), parameters="none").parents["c"] == ["b"]
        with Store(tmp_path / "bob") as store:
            exact, private = (read_cells(store, "initial", v) for v in ("exact", "private"))
        assert private["d"] == exact["d"]

        for holder in HOLDERS:
            before = dump_exact_view(holder)
            add_batch(tmp_path / holder, fixture_directory / "initial.csv", "initial", replace=True)
            assert dump_exact_view(holder) == before
            assert not find_offer_problems(holder)
        assert list(driver.learn("noisy", order=ORDER, parameters="none").parents) == ORDER
        multiplied_row_counts.clear()
        result = approve_and_run(tmp_path, driver.learn, "again", **EXACT_PLAN)
    expected = Result.load(fixture_directory / "exact")
    assert (result.parents, result.states) == (expected.parents, expected.states)
    np.testing.assert_equal(result.counts, expected.counts)
    assert not multiplied_row_counts


@pytest.fixture(params=OLD_FORMATS)
def store_path(request, tmp_path):
    content = (FIXTURES / request.param / "alice" / f"{STORE_FILE}.gz").read_bytes()
    (tmp_path / STORE_FILE).write_bytes(gzip.decompress(content))
    return tmp_path / STORE_FILE


@pytest.mark.parametrize(
    "statement",
    ["UPDATE encodings SET encoding = '{}'", "UPDATE batches SET arities = 'no JSON'"],
)
def test_store_with_unknown_content_is_left_unchanged(store_path, statement):
    with closing(Database(store_path.parent)) as database:
        if database.format_version == 1:  # It has no table checksum.
            database.execute(statement)
        else:
            with database.open_transaction(write=True):
                database.execute(statement)
    content = store_path.read_bytes()
    with pytest.raises(InputError, match=r"cannot be migrated from format \d.*it is unchanged"):
        Store(store_path.parent)
    assert store_path.read_bytes() == content
    assert list(store_path.parent.iterdir()) == [store_path]


def test_migration_is_rolled_back_on_full_disk(store_path):
    content = store_path.read_bytes()
    with limit_file_size(len(content)), pytest.raises(UnavailableError, match="disk"):
        Store(store_path.parent)
    Database(store_path.parent).close()  # SQLite rolls back a hot journal at the next access.
    assert store_path.read_bytes() == content
    with Store(store_path.parent) as store:
        store.verify_integrity()
