"""Directories in formats 2 to 4 must always open and refine. Never regenerate these fixtures.

A noisy study used hidden matching on `initial`. Alice then erased the only person with the first
state of a, whom Bob lacks. An exact study was approved and run, another awaits approval, and both
holders forgot `spring`. In format 4, an exact run came before the erasure, and the noisy one after.
"""

import json
from contextlib import closing

import pytest

import duobayes
from duobayes import RefusedError, Result
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.trust import TrustList
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import erase_people
from duobayes.party.commands.status import get_holder_status
from duobayes.party.store import migrated_codebooks
from duobayes.party.store.holder_store import Store
from duobayes.party.store.schema import open_database
from support import ROOT
from support.reference_learner import ReferenceLearner
from support.refinement import FAMILIES, ORDER, sample_table
from support.sites import HOLDERS, set_policy_rules, write_table
from support.stored_directories import (
    approve_and_run,
    assert_matches_reference,
    read_joined_table,
    serve_holders,
    unpack_fixtures,
)

FORMAT_4_DIRECTORY = ROOT / "tests" / "fixtures" / "format-4"


@pytest.fixture(params=["format-2", "format-3", "format-4"])
def fixture_directory(request):
    return ROOT / "tests" / "fixtures" / request.param


@pytest.fixture
def fixture_tables(fixture_directory):
    return [read_joined_table(fixture_directory, batch) for batch in ("initial", "spring")]


@pytest.fixture
def sites_directory(fixture_directory, tmp_path):
    return unpack_fixtures(fixture_directory, tmp_path / "sites")


def test_stored_results_load(fixture_directory, fixture_tables, tmp_path):
    noisy, exact = (Result.load(fixture_directory / study) for study in ("noisy", "exact"))
    assert_matches_reference(exact, ReferenceLearner(fixture_tables))
    assert exact.batches[0].held == {"alice": 309, "bob": 320}
    assert (noisy.settings.structure, noisy.settings.epsilon) == ("noisy", 5)
    for study, result in (("noisy", noisy), ("exact", exact)):
        stored = json.loads((fixture_directory / study / "result.json").read_text())
        assert result.parents == stored["parents"]
        assert [*map(list, result.evidence)] == stored["evidence"]
        assert "report.html" in [path.name for path in result.save(tmp_path / study)]


def test_stored_directories_open(fixture_directory, sites_directory, run_command):
    run_count = 3 if fixture_directory == FORMAT_4_DIRECTORY else 2
    for holder, row_count in {"alice": 309, "bob": 320}.items():
        # The stored approvals must not expire with the age of the fixture.
        set_policy_rules(sites_directory / holder, approval_days=36_500)
        batches = json.loads(run_command("status", sites_directory / holder, "--json"))["batches"]
        fields = ("name", "rows", "forgotten", "runs_used", "epsilon_used")
        assert [tuple(batch[field] for field in fields) for batch in batches] == [
            ("initial", row_count, False, run_count, 5.2),  # It paid for the private codebooks.
            ("spring", 200, True, run_count, 5),
        ]
        with Store(sites_directory / holder) as store:
            store.verify_integrity()
        assert [request.study for request in duobayes.approve(sites_directory / holder)] == [
            "waiting"
        ]
        assert [
            request.approved for request in duobayes.approve(sites_directory / holder, "exact")
        ] == [True]
    studies = json.loads(run_command("status", sites_directory / "driver", "--json"))["studies"]
    assert {study["name"]: study["runs"] for study in studies} == {"exact": 1, "noisy": 1}
    assert "erase" in [entry.event for entry in AuditLog(sites_directory / "alice").read_entries()]
    for name in (*HOLDERS, "driver"):
        assert AuditLog(sites_directory / name).verify_chain().entry_count > 3
        assert len(TrustList(sites_directory / name).list_entries()) == 2


def test_stored_exact_and_noisy_studies_can_be_refined(
    fixture_directory,
    sites_directory,
    fixture_tables,
    write_batch,
    multiplied_row_counts,
    monkeypatch,
):
    # With this budget, the migration selects every state.
    monkeypatch.setattr(migrated_codebooks, "CODEBOOK_RHO", 10)
    earlier_reference, summer_table = ReferenceLearner(fixture_tables), sample_table(500, seed=3)
    with serve_holders(sites_directory) as driver:
        repeated_result = approve_and_run(
            sites_directory, driver.learn, "again", order=ORDER, structure="exact"
        )
        assert (
            repeated_result.parents == earlier_reference.run_k2(ORDER) and not multiplied_row_counts
        )

        new_batch = write_batch(summer_table)
        for holder in HOLDERS:
            add_batch(
                sites_directory / holder, getattr(new_batch, holder), "summer", other_people=True
            )
        exact = approve_and_run(sites_directory, driver.refine, "exact")
        assert [run.rows for run in exact.runs] == [500, 1000]
        assert_matches_reference(
            exact,
            ReferenceLearner(
                [*fixture_tables, summer_table],
                stored_families={1: earlier_reference.scored_families},
            ),
        )

        noisy = driver.refine("noisy", epsilon=1000)
        # Only in format 4 does the forgotten batch have statistics under private codebooks.
        has_spring = fixture_directory == FORMAT_4_DIRECTORY
        assert (
            len(noisy.runs) == 2 and abs(noisy.runs[-1].rows - (1000 if has_spring else 800)) < 10
        )
        assert any("'spring' is left out" in text for text in noisy.warnings) != has_spring
        assert {(p, child) for child in FAMILIES for p in FAMILIES[child]} <= set(noisy.arcs)


def test_stored_exact_release_triggers_differencing_guard(sites_directory, tmp_path):
    request_path = write_table(tmp_path / "ids.csv", {}, ["initial-50"])
    assert erase_people(sites_directory / "bob", request_path, confirmed=True).matched_id_count == 1
    with serve_holders(sites_directory) as driver, pytest.raises(RefusedError, match="subtracting"):
        approve_and_run(sites_directory, driver.refine, "exact")


def test_stored_exact_release_can_be_repeated(sites_directory):
    with serve_holders(sites_directory) as driver:
        repeated_result = approve_and_run(
            sites_directory, driver.learn, "again", order=ORDER, parameters="exact"
        )
    assert repeated_result.counts.keys() == set(ORDER)


def test_format_4_keeps_private_codebooks_approver_and_erased_id(tmp_path):
    alice = unpack_fixtures(FORMAT_4_DIRECTORY, tmp_path) / "alice"
    status = get_holder_status(alice)
    assert {name: column["private_states"] for name, column in status["columns"].items()} == {
        "a": ["m", "x", "missing"],
        "c": ["m", "x", "missing"],
        "e": ["m", "p", "x", "missing"],
    }
    assert [batch["announced_rows"] for batch in status["batches"]] == [310, 200]
    approvers = {study["approver"] for study in status["exact_studies"] if study["approved"]}
    assert approvers == {"officer of alice"}
    later_path = write_table(tmp_path / "later.csv", {"a": "mx"}, ["initial-0", "later-0"])
    ingested = add_batch(alice, later_path, "later").ingested
    assert (ingested.erased_row_count, ingested.ids.tolist()) == (1, [b"later-0"])


@pytest.mark.parametrize("keeper", ["bob", "driver"])
def test_format_4_receipt_shows_the_spending_that_a_store_lacks(tmp_path, keeper):
    alice = unpack_fixtures(FORMAT_4_DIRECTORY, tmp_path) / "alice"

    def count_lost_events():
        with Store(alice) as store:
            store.receipts.check_receipt(AuditLog(tmp_path / keeper).find_receipt("alice"))
            return store.receipts.get_lost_spending().event_count

    assert count_lost_events() == 0
    with (
        closing(open_database(alice, create=False)) as database,
        database.open_transaction(write=True),
    ):
        database.execute("DELETE FROM spending")
    assert count_lost_events() == 4  # The codebooks and three runs.
