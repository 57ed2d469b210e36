"""Directories in format 1 must always open and refine. Never regenerate these fixtures."""

import gzip
import json
import shutil
import signal
from collections import Counter

import numpy as np
import pytest

import duobayes
from duobayes import Result
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.site.audit import AuditLog
from duobayes.core.site.trust import TrustList
from duobayes.party.commands.add_batch import add_batch
from duobayes.party.commands.erase import drop_batch, erase_people
from duobayes.party.commands.status import get_holder_status
from duobayes.party.store.holder_store import Store
from support import ROOT
from support.fault_injection import run_with_fault
from support.holders import get_batch_usage, read_all_bytes
from support.marks import mark_slow
from support.reference_learner import ReferenceLearner
from support.refinement import ORDER, get_labelled_counts, open_sites, sample_table
from support.sites import HOLDERS, write_table
from support.store_updates import dump_store
from support.stored_directories import (
    approve_and_run,
    assert_matches_reference,
    read_joined_table,
    serve_holders,
    unpack_fixtures,
)

FIXTURES = ROOT / "tests" / "fixtures" / "format-1"
EXPECTED_PARENTS = {"a": [], "b": ["a"], "c": ["b"], "d": ["c", "a"], "e": ["b", "d"], "f": ["a"]}


@pytest.fixture
def sites_directory(tmp_path):
    return unpack_fixtures(FIXTURES, tmp_path / "sites")


def load_fixture_table(name):
    return read_joined_table(FIXTURES, name)


def test_format_1_result_loads(tmp_path):
    result = Result.load(FIXTURES / "result.json")
    assert result.parents == EXPECTED_PARENTS
    assert_matches_reference(
        result, ReferenceLearner([load_fixture_table("initial"), load_fixture_table("spring")])
    )
    assert [run.rows for run in result.runs] == [300, 400]
    assert result.batches[1].held == {"alice": 110, "bob": 110}
    for network in (result.network, read_network(FIXTURES / "result.json")):
        for name, counts in result.counts.items():
            assert np.array_equal(network.tables[name], counts / counts.sum(-1, keepdims=True))
    assert "network.bif" in [path.name for path in result.save(tmp_path)]


def test_format_1_directories_open(sites_directory, run_command):
    for holder in HOLDERS:
        batches = json.loads(run_command("status", sites_directory / holder, "--json"))["batches"]
        assert [(b["name"], b["rows"], b["forgotten"], b["runs_used"]) for b in batches] == [
            ("initial", 300, True, 2),
            ("spring", 110, False, 1),
        ]
        events = [entry.event for entry in AuditLog(sites_directory / holder).read_entries()]
        assert events[-3:] == ["forget", "intent", "private_codebook"]
    (study,) = json.loads(run_command("status", sites_directory / "driver", "--json"))["studies"]
    assert (study["name"], study["runs"], study["arcs"]) == ("study", 2, 7)
    for name in (*HOLDERS, "driver"):
        assert AuditLog(sites_directory / name).verify_chain().entry_count > 3
        assert len(TrustList(sites_directory / name).list_entries()) == 2


@pytest.mark.parametrize("stride", [mark_slow(1), 12])
def test_kill_during_upgrade_loses_no_data(sites_directory, tmp_path, stride):
    def run_upgrade(point):
        holder_directory = shutil.copytree(sites_directory / "alice", tmp_path / str(point))
        exit_code, point_count = run_with_fault(
            ["status", holder_directory], tmp_path, "kill", point
        )
        assert exit_code == (0 if point < 0 else -signal.SIGKILL)
        with Store(holder_directory) as store:
            store.verify_integrity()
        status = get_holder_status(holder_directory)
        # The selected states are random, but every column has some, and they are paid for once.
        assert all(column.pop("private_states") for column in status["columns"].values())
        return point_count, (status, dump_store(holder_directory, ["exact"]))

    point_count, expected_state = run_upgrade(-1)
    assert point_count > 24
    for point in range(0, point_count, stride):
        assert run_upgrade(point)[1] == expected_state


def test_format_1_study_can_be_refined(sites_directory, write_batch, multiplied_row_counts):
    tables, scored = (
        [load_fixture_table("initial"), load_fixture_table("spring"), sample_table(500, seed=3)],
        set(),
    )
    for count in (1, 2):
        earlier_reference = ReferenceLearner(tables[:count])
        earlier_reference.run_k2(ORDER)
        scored |= earlier_reference.scored_families
    new_batch = write_batch(tables[2])
    with serve_holders(sites_directory) as driver:
        with pytest.raises(duobayes.RefusedError, match="rule: exact"):
            driver.refine("study", max_parents=2)
        assert (
            approve_and_run(
                sites_directory, driver.learn, "again", order=ORDER, structure="exact"
            ).parents
            == EXPECTED_PARENTS
        )
        assert not multiplied_row_counts

        for holder in HOLDERS:
            config = sites_directory / holder / "config.toml"
            config.write_text(config.read_text().replace("[policy]\n", "[policy]\nmin_cell = 1\n"))
            add_batch(sites_directory / holder, getattr(new_batch, holder), "summer")
        result = approve_and_run(sites_directory, driver.refine, "study")
        assert (result.settings.structure, result.settings.score) == ("exact", "k2")
        assert result.settings.prior == 0
        assert [run.rows for run in result.runs] == [300, 400, 900]
        assert_matches_reference(result, ReferenceLearner(tables, stored_families={0: scored}))

        # No run has counted this family, so it requires the stored records and their intersection.
        arcs = [(parent, "e") for parent in "abcd"]
        wide_result = approve_and_run(
            sites_directory,
            driver.learn,
            "wide",
            order=ORDER,
            require=arcs,
            max_parents=4,
            parameters="exact",
        )
        assert get_labelled_counts(wide_result)["e"] == Counter(
            ReferenceLearner(tables[1:]).select_records("abcde")
        )


def test_format_1_store_supports_erase_and_drop(sites_directory, tmp_path):
    request_path = write_table(tmp_path / "ids.csv", {}, ["spring-50", "initial-7"])
    for holder in HOLDERS:
        report = erase_people(sites_directory / holder, request_path, confirmed=True)
        assert (report.matched_id_count, report.forgotten) == (1, ["initial"])
        drop_batch(sites_directory / holder, "initial", confirmed=True)
        assert b"spring-50" not in read_all_bytes(sites_directory / holder)
        with Store(sites_directory / holder) as store:
            store.verify_integrity()
            (batch,) = store.list_batches()
            assert (batch.row_count, len(get_batch_usage(store, "spring").run_digests)) == (109, 1)


def test_format_1_forgotten_batch_is_recognised_as_duplicate(sites_directory):
    report = add_batch(sites_directory / "bob", FIXTURES / "initial.csv", "again")
    assert report.ingested.duplicate_of == "initial"


def test_upgrade_removes_orphaned_states(tmp_path, old_batch, multiplied_row_counts):
    """In version 0.1.0, `initial` had 20 junk labels in a and b when `new` was learned. Alice then
    forgot `new`, both replaced `initial` with a corrected file, and refining released 22 states.
    """
    junk_directory, plan = FIXTURES.with_name("format-1-junk"), {"order": ORDER, "max_parents": 1}
    with open_sites(tmp_path, old_batch) as sites:
        for holder in HOLDERS:
            content = gzip.decompress((junk_directory / f"{holder}.sqlite.gz").read_bytes())
            assert b"junk-07" in content
            (sites.root / holder / "store.sqlite").write_bytes(content)
        result = sites.driver.learn("study", **plan, parameters="exact")
        assert not multiplied_row_counts
        assert not any(b"junk" in read_all_bytes(sites.root / holder) for holder in HOLDERS)
    expected = duobayes.local(
        [junk_directory / "initial.csv", junk_directory / "new.csv"], id="id", **plan
    )
    assert (result.states, get_labelled_counts(result)) == (
        expected.states,
        get_labelled_counts(expected),
    )
